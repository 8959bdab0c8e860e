//! Sources.

use std::path::{Path, PathBuf};
use std::time::Duration;

use numpy::{PyArray1, PyReadonlyArray1, PyReadwriteArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use spirit_loader::{Cancel, Crop, Encoding, Fit, Kind, Options, Rate, Region, Size};

use crate::content::input;
use crate::errors::raise;
use crate::signals::{interruptible, interruptible_in_place};

const FITS: [(&str, Fit); 3] = [("stretch", Fit::Stretch), ("crop", Fit::Crop), ("pad", Fit::Pad)];

pub fn size((height, width): (usize, usize)) -> PyResult<Size> {
    Size::new(height, width).map_err(raise)
}

/// (top, left, height, width).
pub type Edges = (usize, usize, usize, usize);

pub fn edges(Region { top, left, height, width }: Region) -> Edges {
    (top, left, height, width)
}

pub fn region((top, left, height, width): Edges) -> Region {
    Region { top, left, height, width }
}

/// Read from the attributes of a `spirit.loader._arguments.Opening`.
#[derive(FromPyObject)]
pub struct Opening {
    rate: Option<(u32, u32)>,
    size: Option<(usize, usize)>,
    short_side: Option<usize>,
    fit: String,
    #[pyo3(attribute("box"))]
    crop: Option<Edges>,
    finds_box: bool,
    stream: Option<usize>,
    microseconds_early: u64,
}

impl Opening {
    fn options(&self) -> PyResult<Options> {
        let fit = FITS.iter().find(|(name, _)| *name == self.fit);
        let mut options = Options::default();
        options.every_frame = self.rate.is_none();
        options.size = self.size.map(size).transpose()?;
        options.short_side = self.short_side;
        options.fit = fit.ok_or_else(|| PyValueError::new_err("no such fit"))?.1;
        options.crop = match self.crop {
            Some(edges) => Crop::Region(region(edges)),
            None if self.finds_box => Crop::Auto,
            None => Crop::Whole,
        };
        options.stream = self.stream;
        options.tolerance = Duration::from_micros(self.microseconds_early);
        Ok(options)
    }
}

/// The fields of `spirit.loader._frames._About`.
#[derive(IntoPyObject)]
pub struct About {
    length: usize,
    rate: (u32, u32),
    every_frame: bool,
    tolerance: f64,
    size: (usize, usize),
    fit: &'static str,
    crops: Vec<Edges>,
    ignored: usize,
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
    rate: (u32, u32),
    duration: f64,
    size: (usize, usize),
    pixel_aspect: f64,
}

type Shown<'py> = (Bound<'py, PyArray1<i64>>, Bound<'py, PyArray1<f64>>);

#[pyclass(frozen, module = "spirit._native")]
pub struct Source {
    pub inner: spirit_loader::Source,
    /// Its threads need the GIL, to read a file object.
    pub calls_python: bool,
}

impl Source {
    fn opened(&self, py: Python<'_>) -> PyResult<&spirit_loader::About> {
        let known = self.inner.about_so_far();
        known.map_or_else(|| interruptible(py, |cancel| self.inner.about(cancel)), Ok)
    }

    fn reading(
        &self,
        py: Python<'_>,
        read: impl FnOnce(&Cancel) -> spirit_loader::Result<()> + Send,
    ) -> PyResult<()> {
        if self.calls_python { interruptible(py, read) } else { interruptible_in_place(py, read) }
    }
}

#[pymethods]
impl Source {
    #[new]
    #[pyo3(signature = (inputs, opening, *, lazy, index_folder, indexes=vec![], found_crops=vec![]))]
    fn new(
        py: Python<'_>,
        inputs: Vec<Bound<PyAny>>,
        opening: Opening,
        lazy: bool,
        index_folder: Option<PathBuf>,
        indexes: Vec<Bound<PyBytes>>,
        found_crops: Vec<Edges>,
    ) -> PyResult<Self> {
        let (samples, seconds) = opening.rate.unwrap_or((1, 1));
        let rate = Rate::new(samples, seconds).map_err(raise)?;
        let mut options = opening.options()?;
        options.lazy = lazy;
        options.index_folder = index_folder;
        options.indexes = indexes.iter().map(|index| index.as_bytes().into()).collect();
        options.found_crops = found_crops.into_iter().map(region).collect();
        let (inputs, calls): (Vec<_>, Vec<_>) =
            inputs.iter().map(input).collect::<PyResult<_>>()?;
        let open = |cancel: &_| spirit_loader::Source::open_inputs(inputs, rate, &options, cancel);
        // Starting a thread would take longer than opening a video lazily.
        let inner = if lazy {
            py.detach(|| open(&Default::default())).map_err(raise)?
        } else {
            interruptible(py, open)?
        };
        Ok(Self { inner, calls_python: calls.contains(&true) })
    }

    fn paths(&self) -> Vec<&Path> {
        self.inner.paths().collect()
    }

    fn recording_paths(&self) -> Vec<&Path> {
        self.inner.recording_paths()
    }

    fn kind(&self) -> &'static str {
        match self.inner.kind() {
            Kind::Video => "video",
            Kind::Folder => "folder",
            Kind::Store => "store",
        }
    }

    fn is_open(&self) -> bool {
        self.inner.about_so_far().is_some()
    }

    fn about(&self, py: Python<'_>) -> PyResult<About> {
        let about = self.opened(py)?;
        Ok(About {
            length: about.numbers.len(),
            rate: about.rate.fraction(),
            every_frame: about.every_frame,
            tolerance: about.tolerance.as_secs_f64(),
            size: about.size.shape(),
            fit: FITS.iter().find(|(_, fit)| *fit == about.fit).expect("all are listed").0,
            crops: about.crops.iter().copied().map(edges).collect(),
            ignored: about.ignored,
        })
    }

    fn numbers<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray1<i64>>> {
        Ok(PyArray1::from_iter(py, self.opened(py)?.numbers.iter()))
    }

    /// Each sample's own frame, and the second at which that starts.
    fn shown<'py>(&self, py: Python<'py>) -> PyResult<Option<Shown<'py>>> {
        Ok(interruptible(py, |cancel| self.inner.shown(cancel))?.map(|shown| {
            let frames = PyArray1::from_iter(py, shown.iter().map(|one| one.frame as i64));
            (frames, PyArray1::from_iter(py, shown.iter().map(|one| one.seconds)))
        }))
    }

    fn details(&self, py: Python<'_>) -> PyResult<Option<Details>> {
        Ok(interruptible(py, |cancel| self.inner.details(cancel))?.map(|video| Details {
            frames: video.frames,
            tracks: video.tracks,
            track: video.track,
            interlaced: video.interlaced,
            hdr: video.hdr,
            audio_lead: video.audio_lead,
            cut_off: video.cut_off,
            rate: video.rate.fraction(),
            duration: video.duration,
            size: video.size.shape(),
            pixel_aspect: video.pixel_aspect,
        }))
    }

    fn indexes(&self) -> Vec<Vec<u8>> {
        self.inner.indexes()
    }

    fn stamp(&self, py: Python<'_>) -> PyResult<u64> {
        py.detach(|| self.inner.stamp()).map_err(raise)
    }

    fn check_fresh(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.inner.check_fresh()).map_err(raise)
    }

    fn select(
        &self,
        py: Python<'_>,
        positions: PyReadonlyArray1<usize>,
        numbers: PyReadonlyArray1<i64>,
    ) -> PyResult<Self> {
        self.opened(py)?;
        let inner = self.inner.select(positions.as_slice()?, numbers.as_slice()?).map_err(raise)?;
        Ok(Self { inner, ..*self })
    }

    fn read_into(
        &self,
        py: Python<'_>,
        positions: PyReadonlyArray1<usize>,
        mut out: PyReadwriteArray1<u8>,
        threads: usize,
    ) -> PyResult<()> {
        let (positions, out) = (positions.as_slice()?, out.as_slice_mut()?);
        self.reading(py, |cancel| self.inner.read_into(positions, out, threads, cancel))
    }

    fn read_at_into(
        &self,
        py: Python<'_>,
        seconds: PyReadonlyArray1<f64>,
        mut out: PyReadwriteArray1<u8>,
        threads: usize,
    ) -> PyResult<()> {
        let (seconds, out) = (seconds.as_slice()?, out.as_slice_mut()?);
        self.reading(py, |cancel| self.inner.read_at_into(seconds, out, threads, cancel))
    }

    fn pack(
        &self,
        py: Python<'_>,
        path: PathBuf,
        quality: Option<u8>,
        threads: usize,
    ) -> PyResult<()> {
        let encoding = quality.map_or(Encoding::Raw, Encoding::Jpeg);
        interruptible(py, |cancel| self.inner.pack(&path, encoding, threads, cancel))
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
        (&source.inner, path.as_path(), quality.map_or(Encoding::Raw, Encoding::Jpeg))
    });
    let stores: Vec<_> = stores.collect();
    interruptible(py, |cancel| spirit_loader::pack_together(&stores, threads, cancel))
}
