//! `spirit._native`: a thin layer over `spirit-loader`. `spirit.loader` is its public face.

#![warn(clippy::undocumented_unsafe_blocks)]

mod augment;
mod loader;
mod signals;
mod source;

use std::path::PathBuf;

use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;
use spirit_loader::Error;

pyo3::create_exception!(
    spirit.loader,
    LoaderError,
    PyException,
    "A file or frame cannot be read. The message names the file, the frame and the cause."
);

fn raise(error: Error) -> PyErr {
    match error {
        Error::Invalid(message) => PyValueError::new_err(message),
        error => LoaderError::new_err(error.to_string()),
    }
}

/// The version, licence and decoders of the linked FFmpeg, if there is one.
#[pyfunction]
fn ffmpeg() -> Option<(String, &'static str, Vec<&'static str>)> {
    #[cfg(feature = "video")]
    return Some(spirit_loader::ffmpeg()).map(|f| (f.version, f.licence, f.decoders));
    #[cfg(not(feature = "video"))]
    None
}

#[pyfunction]
fn default_threads() -> usize {
    spirit_loader::default_threads()
}

#[pyfunction]
fn frame_files(py: Python<'_>, folder: PathBuf) -> PyResult<Vec<PathBuf>> {
    py.detach(|| spirit_loader::frame_files(&folder)).map_err(raise)
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        LoaderError, default_threads, ffmpeg, frame_files,
        loader::{Batches, Labels, Loader},
        source::{PictureFinder, Source, resize},
    };

    #[cfg(feature = "video")]
    #[pymodule_export]
    use super::source::pack_together;

    #[pymodule_export]
    const OPTIMISED: bool = !cfg!(debug_assertions);
}
