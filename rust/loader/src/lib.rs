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
mod pipeline;
mod scale;
mod series;
mod source;
mod store;
mod stream;
mod threads;
#[cfg(feature = "video")]
mod video;

pub use augment::{Operation, Policy, Transform, Transforms};
pub use batch::{Batch, Pixels};
pub use crop::{Crop, PictureFinder, Region};
pub use error::{Error, Result};
pub use folder::frame_files;
pub use geometry::{Rate, Size};
pub use labels::{Labels, Ontology};
pub use options::{Details, Options, Shown};
pub use pipeline::{Batches, Loader, Settings, Track};
pub use scale::resize;
pub use source::{Kind, Source};
pub use store::Encoding;
pub use threads::{Cancel, default_threads};
#[cfg(feature = "video")]
pub use video::{Ffmpeg, ffmpeg, pack_together};
