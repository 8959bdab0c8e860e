//! Exact, parallel loading of causal clips from videos, image folders and frame stores.
//!
//! Open a [`Source`] per recording, describe a pass with [`Settings`], and iterate over the
//! [`Batch`]es of a [`Loader`]. `examples/clips.rs` is a whole program.

#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

mod augment;
mod batch;
mod clips;
mod crop;
mod error;
mod folder;
mod gather;
mod geometry;
mod hash;
mod image;
mod labels;
mod options;
mod order;
mod pack;
mod pipeline;
mod scale;
mod series;
mod settings;
mod sink;
mod source;
mod stamp;
mod store;
mod stream;
mod threads;
#[cfg(feature = "video")]
mod video;

pub use augment::{Operation, Policy, Transform, Transforms};
pub use batch::{Batch, Pixels};
pub use clips::slot;
pub use crop::{Crop, PictureFinder, Region, SURVEYED_FRAMES};
pub use error::{Error, Result};
pub use folder::frame_files;
pub use geometry::{Rate, Size};
pub use labels::{Labels, Ontology};
pub use options::{Details, Options, Shown};
#[cfg(feature = "video")]
pub use pack::pack_together;
pub use pipeline::{Batches, Loader, Track};
pub use scale::resize;
pub use settings::Settings;
pub use source::{Kind, Source};
pub use store::Encoding;
pub use threads::{Cancel, default_threads};
#[cfg(feature = "video")]
pub use video::{Ffmpeg, ffmpeg};
