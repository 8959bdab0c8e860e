//! `spirit._native`: a thin layer over `spirit-loader`. `spirit.loader` is its public face.

#![warn(clippy::undocumented_unsafe_blocks)]

mod augment;
mod content;
mod errors;
mod loader;
mod rules;
mod signals;
mod source;

use std::path::PathBuf;

use pyo3::prelude::*;

use errors::raise;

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
        content::stop_reading,
        default_threads,
        errors::LoaderError,
        ffmpeg, frame_files,
        loader::{Batches, Labels, Loader},
        rules::{PictureFinder, clip_slots, follow_crop, resize},
        source::Source,
    };

    #[cfg(feature = "video")]
    #[pymodule_export]
    use super::source::pack_together;

    #[pymodule_export]
    const SURVEYED_FRAMES: usize = spirit_loader::SURVEYED_FRAMES;

    #[pymodule_export]
    const OPTIMISED: bool = !cfg!(debug_assertions);
}
