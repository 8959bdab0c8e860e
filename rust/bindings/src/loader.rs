//! Labels, the loader and its batches.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::task::Poll;

use numpy::ndarray::ArrayViewMut1;
use numpy::{PyArray1, PyArrayMethods, PyReadonlyArray1};
use pyo3::exceptions::PyBaseException;
use pyo3::prelude::*;
use spirit_loader::{Anchor, Ontology, Pixels, Track, Weights};

use crate::augment::Augment;
use crate::errors::{LoaderError, raise};
use crate::signals::{PATIENCE, interruptible};
use crate::source::Source;

type Array<'py, T> = Bound<'py, PyArray1<T>>;

#[derive(FromPyObject)]
pub struct Triplets([usize; 3], Vec<[usize; 3]>, Vec<Vec<i64>>);

#[pyclass(frozen, module = "spirit._native")]
pub struct Labels(spirit_loader::Labels);

#[pymethods]
impl Labels {
    #[new]
    fn new(
        numbers: Option<PyReadonlyArray1<i64>>,
        triplets: Option<Triplets>,
        rows: Vec<(String, usize, PyReadonlyArray1<u8>)>,
    ) -> PyResult<Self> {
        let mut labels = match numbers {
            Some(numbers) => spirit_loader::Labels::new(numbers.to_vec()?).map_err(raise)?,
            None => spirit_loader::Labels::of_whole_source(),
        };
        if let Some(Triplets(counts, parts, ids)) = triplets {
            let ontology = Ontology::new(counts, &parts).map_err(raise)?;
            labels = labels.with_triplets(&ontology, &ids).map_err(raise)?;
        }
        for (name, width, bytes) in rows {
            labels = labels.with_rows(&name, width, bytes.to_vec()?).map_err(raise)?;
        }
        Ok(Self(labels))
    }
}

#[derive(FromPyObject)]
enum Weight {
    PerClip(Vec<f64>),
    PerSource(f64),
}

impl From<Weight> for Weights {
    fn from(weight: Weight) -> Self {
        match weight {
            Weight::PerClip(weights) => Self::PerClip(weights),
            Weight::PerSource(weight) => Self::PerSource(weight),
        }
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Settings {
    clip_len: usize,
    stride: usize,
    anchor: String,
    per_source: Option<usize>,
    weights: Vec<Weight>,
    batch_size: usize,
    shuffle: bool,
    drop_last: bool,
    run_len: usize,
    augment: Option<Augment>,
    seed: u64,
    threads: usize,
    rank: usize,
    world_size: usize,
    decode: bool,
    #[pyo3(default)]
    skip_broken: bool,
}

#[derive(FromPyObject)]
pub struct Input<'py>(PyRef<'py, Source>, Option<PyRef<'py, Labels>>, Option<Vec<i64>>);

#[pyclass(frozen, module = "spirit._native")]
pub struct Loader {
    inner: spirit_loader::Loader,
    calls_python: bool,
}

#[pymethods]
impl Loader {
    #[new]
    fn new(py: Python<'_>, inputs: Vec<Input>, settings: Settings) -> PyResult<Self> {
        let calls_python = inputs.iter().any(|input| input.0.calls_python);
        let tracks = inputs.into_iter().map(|Input(source, labels, ends)| Track {
            source: source.inner.clone(),
            labels: labels.map(|labels| labels.0.clone()),
            ends,
        });
        let transforms = settings.augment.as_ref().map(Augment::transforms).unwrap_or_default();
        let settings = spirit_loader::Settings {
            clip_len: settings.clip_len,
            stride: settings.stride,
            anchor: match &*settings.anchor {
                "start" => Anchor::Start,
                "centre" => Anchor::Centre,
                _ => Anchor::End,
            },
            per_source: settings.per_source,
            weights: settings.weights.into_iter().map(Into::into).collect(),
            batch_size: settings.batch_size,
            shuffle: settings.shuffle,
            drop_last: settings.drop_last,
            run_len: settings.run_len,
            augment: settings.augment.as_ref().map(Augment::policy).transpose()?,
            seed: settings.seed,
            threads: settings.threads,
            rank: settings.rank,
            world_size: settings.world_size,
            decode: settings.decode,
            skip_broken: settings.skip_broken,
        };
        let tracks = tracks.collect();
        let inner = interruptible(py, |cancel| {
            spirit_loader::Loader::with_transforms(tracks, settings, transforms, cancel)
        })?;
        Ok(Self { inner, calls_python })
    }

    fn clips(&self) -> usize {
        self.inner.clips()
    }

    fn size(&self) -> (usize, usize) {
        self.inner.size().shape()
    }

    fn steps(&self) -> usize {
        self.inner.steps()
    }

    fn batches(&self, epoch: u64, skip: usize) -> Batches {
        let inner = Some(Mutex::new(self.inner.batches(epoch, skip)));
        Batches { inner, owner: std::process::id(), calls_python: self.calls_python }
    }
}

/// Keeps a batch's pixels alive for as long as NumPy, or torch, refers to them.
#[pyclass(frozen)]
struct Buffer(#[allow(dead_code)] Pixels);

fn share(py: Python<'_>, mut pixels: Pixels) -> PyResult<Array<'_, u8>> {
    let (start, length) = (pixels.as_mut_ptr(), pixels.len());
    let owner = Bound::new(py, Buffer(pixels))?.into_any();
    // SAFETY: the bytes are on the heap, `owner` neither moves nor touches them, and the array
    // keeps `owner` alive.
    unsafe { Ok(PyArray1::borrow_from_array(&ArrayViewMut1::from_shape_ptr(length, start), owner)) }
}

#[derive(IntoPyObject)]
pub struct Batch<'py> {
    frames: Array<'py, u8>,
    origin: Array<'py, i64>,
    index: Array<'py, i64>,
    video: Array<'py, i64>,
    frame: Array<'py, i64>,
    transform: Array<'py, f32>,
    /// Rows of a clip's place and a 2x3 matrix.
    bounds: Array<'py, f32>,
    labels: BTreeMap<String, Array<'py, u8>>,
    /// (anchor, error).
    skipped: Vec<(Option<i64>, Py<PyBaseException>)>,
}

#[pyclass(module = "spirit._native")]
pub struct Batches {
    /// The mutex only makes the class `Sync`; `&mut self` is what excludes other callers.
    inner: Option<Mutex<spirit_loader::Batches>>,
    /// The process that has the threads.
    owner: u32,
    calls_python: bool,
}

#[pymethods]
impl Batches {
    fn __iter__(this: PyRef<'_, Self>) -> PyRef<'_, Self> {
        this
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Batch<'py>>> {
        if self.owner != std::process::id() {
            return Err(LoaderError::new_err("an iterator does not survive fork; start a new one"));
        }
        let Some(Ok(batches)) = self.inner.as_mut().map(Mutex::get_mut) else { return Ok(None) };
        let batch = loop {
            match py.detach(|| batches.poll(PATIENCE)) {
                Poll::Pending => py.check_signals()?,
                Poll::Ready(None) => return Ok(None),
                Poll::Ready(Some(batch)) => break batch.map_err(raise)?,
            }
        };
        let origin = batch.origin.iter().flat_map(|&(source, at)| [source as i64, at as i64]);
        let bounds =
            batch.bounds.iter().flat_map(|&(clip, edges)| [clip as f32].into_iter().chain(edges));
        let (labels, skipped) = (batch.labels.into_iter(), batch.skipped.into_iter());
        Ok(Some(Batch {
            frames: share(py, batch.frames)?,
            origin: PyArray1::from_iter(py, origin),
            index: PyArray1::from_vec(py, batch.index),
            video: PyArray1::from_vec(py, batch.video),
            frame: PyArray1::from_vec(py, batch.frame),
            transform: PyArray1::from_vec(py, batch.transform.into_flattened().into_flattened()),
            bounds: PyArray1::from_iter(py, bounds),
            skipped: skipped.map(|clip| (clip.frame, raise(clip.error).into_value(py))).collect(),
            labels: labels.map(|(name, rows)| (name, PyArray1::from_vec(py, rows))).collect(),
        }))
    }
}

impl Drop for Batches {
    fn drop(&mut self) {
        // A forked child has none of the threads, and would wait for them for ever.
        if self.owner != std::process::id() {
            std::mem::forget(self.inner.take());
        } else if self.calls_python {
            // Its threads may be waiting for the GIL, or for a lock that this thread holds.
            let running = self.inner.take();
            std::thread::spawn(move || drop(running));
        }
    }
}
