//! The loader's rules for clips, crops and scaling, for frames that come from elsewhere.

use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

use crate::errors::raise;
use crate::source::{Edges, edges, region, size};

/// For each `wanted` number, the position among ascending `numbers` that stands for it.
#[pyfunction]
pub fn clip_slots<'py>(
    py: Python<'py>,
    numbers: PyReadonlyArray1<i64>,
    wanted: PyReadonlyArray1<i64>,
) -> PyResult<Bound<'py, PyArray1<i64>>> {
    let numbers = numbers.as_slice()?;
    let slot = |&number: &i64| spirit_loader::slot(numbers, number) as i64;
    Ok(PyArray1::from_iter(py, wanted.as_slice()?.iter().map(slot)))
}

/// Where a box of the `first` frame lies in one of another `shape`. `None` if it does not fit.
#[pyfunction]
pub fn follow_crop(
    crop: Edges,
    first: (usize, usize),
    shape: (usize, usize),
) -> PyResult<Option<Edges>> {
    let (region, first, shape) = (region(crop), size(first)?, size(shape)?);
    Ok(region.fits(first).then(|| edges(region.scaled(first, shape))))
}

#[pyfunction]
pub fn resize<'py>(
    py: Python<'py>,
    pixels: PyReadonlyArray1<u8>,
    shape: (usize, usize),
    wanted: (usize, usize),
) -> PyResult<Bound<'py, PyArray1<u8>>> {
    let (pixels, from, to) = (pixels.as_slice()?, size(shape)?, size(wanted)?);
    let resized = py.detach(|| spirit_loader::resize(pixels, from, to)).map_err(raise)?;
    Ok(PyArray1::from_vec(py, resized))
}

#[pyclass(module = "spirit._native")]
pub struct PictureFinder(spirit_loader::PictureFinder);

#[pymethods]
impl PictureFinder {
    #[new]
    fn new(shape: (usize, usize)) -> PyResult<Self> {
        Ok(Self(spirit_loader::PictureFinder::new(size(shape)?)))
    }

    fn add(&mut self, pixels: PyReadonlyArray1<u8>) -> PyResult<()> {
        self.0.add(pixels.as_slice()?).map_err(raise)
    }

    fn region(&self) -> Option<Edges> {
        self.0.region().map(edges)
    }
}
