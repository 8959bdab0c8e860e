//! Sources.

use std::path::{Path, PathBuf};

use numpy::{PyArray1, PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use spirit_loader::{Crop, Encoding, Kind, Options, Rate, Region, Size};

use crate::errors::raise;
use crate::signals::interruptible;

pub fn size((height, width): (usize, usize)) -> PyResult<Size> {
    Size::new(height, width).map_err(raise)
}

/// (top, left, height, width).
pub type Edges = (usize, usize, usize, usize);

pub fn edges(Region { top, left, height, width }: Region) -> Edges {
    (top, left, height, width)
}

/// The arguments of `spirit.loader.VideoDetails`.
#[derive(IntoPyObject)]
pub struct Details {
    frames: usize,
    tracks: usize,
    track: usize,
    interlaced: bool,
    hdr: bool,
    audio_lead: f64,
    cut_off: bool,
}

#[pyclass(frozen, module = "spirit._native")]
pub struct Source(pub spirit_loader::Source);

#[pymethods]
impl Source {
    #[new]
    #[pyo3(signature = (path, rate, shape, *, later=vec![], crop=None, auto_crop=false, stream=None, index_folder=None, indexes=vec![]))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        rate: (u32, u32),
        shape: Option<(usize, usize)>,
        later: Vec<PathBuf>,
        crop: Option<Edges>,
        auto_crop: bool,
        stream: Option<usize>,
        index_folder: Option<PathBuf>,
        indexes: Vec<Bound<PyBytes>>,
    ) -> PyResult<Self> {
        let rate = Rate::new(rate.0, rate.1).map_err(raise)?;
        let mut options = Options::default();
        options.size = shape.map(size).transpose()?;
        options.crop = match crop {
            Some((top, left, height, width)) => Crop::Region(Region { top, left, height, width }),
            None if auto_crop => Crop::Auto,
            None => Crop::Whole,
        };
        options.stream = stream;
        options.index_folder = index_folder;
        options.indexes = indexes.iter().map(|index| index.as_bytes().into()).collect();
        let paths = [vec![path], later].concat();
        let open = |cancel: &_| spirit_loader::Source::open_with(&paths, rate, &options, cancel);
        interruptible(py, open).map(Self)
    }

    fn paths(&self) -> Vec<PathBuf> {
        self.0.paths().into()
    }

    fn crop(&self) -> Option<Edges> {
        self.0.crop().map(edges)
    }

    fn times<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyArray1<f64>>> {
        Some(PyArray1::from_iter(py, self.0.shown()?.iter().map(|shown| shown.seconds)))
    }

    fn source_frames<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyArray1<i64>>> {
        Some(PyArray1::from_iter(py, self.0.shown()?.iter().map(|shown| shown.frame as i64)))
    }

    fn details(&self) -> Option<Details> {
        self.0.details().map(|video| Details {
            frames: video.frames,
            tracks: video.tracks,
            track: video.track,
            interlaced: video.interlaced,
            hdr: video.hdr,
            audio_lead: video.audio_lead,
            cut_off: video.cut_off,
        })
    }

    fn indexes(&self) -> Vec<Vec<u8>> {
        self.0.indexes()
    }

    fn numbers<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<i64>> {
        PyArray1::from_slice(py, self.0.numbers())
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn kind(&self) -> &'static str {
        match self.0.kind() {
            Kind::Video => "video",
            Kind::Folder => "folder",
            Kind::Store => "store",
        }
    }

    fn rate(&self) -> (u32, u32) {
        self.0.rate().fraction()
    }

    fn shape(&self) -> (usize, usize) {
        self.0.size().shape()
    }

    fn ignored(&self) -> usize {
        self.0.ignored()
    }

    fn check_fresh(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.check_fresh()).map_err(raise)
    }

    fn select(
        &self,
        positions: PyReadonlyArray1<usize>,
        numbers: PyReadonlyArray1<i64>,
    ) -> PyResult<Self> {
        self.0.select(positions.as_slice()?, numbers.as_slice()?).map(Self).map_err(raise)
    }

    fn read_into(
        &self,
        py: Python<'_>,
        positions: PyReadonlyArray1<usize>,
        mut out: PyReadwriteArray1<u8>,
        threads: usize,
    ) -> PyResult<()> {
        let (positions, out) = (positions.as_slice()?, out.as_slice_mut()?);
        interruptible(py, |cancel| self.0.read_into(positions, out, threads, cancel))
    }

    fn pack(
        &self,
        py: Python<'_>,
        path: PathBuf,
        quality: Option<u8>,
        threads: usize,
    ) -> PyResult<()> {
        let encoding = quality.map_or(Encoding::Raw, Encoding::Jpeg);
        interruptible(py, |cancel| self.0.pack(&path, encoding, threads, cancel))
    }
}

/// Only a build with video can have opened the sources.
#[cfg(feature = "video")]
#[pyfunction]
pub fn pack_together(
    py: Python<'_>,
    stores: Vec<(PyRef<Source>, PathBuf, Option<u8>)>,
    threads: usize,
) -> PyResult<()> {
    let stores = stores.iter().map(|(source, path, quality)| {
        (&source.0, path.as_path(), quality.map_or(Encoding::Raw, Encoding::Jpeg))
    });
    let stores: Vec<_> = stores.collect();
    interruptible(py, |cancel| spirit_loader::pack_together(&stores, threads, cancel))
}
