//! Exact, parallel loading of clips from videos, image folders and frame stores.
//!
//! Open a [`Source`] per recording, describe a pass with [`Settings`], and iterate over the
//! [`Batch`]es of a [`Loader`]. `examples/clips.rs` is a whole program.

#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

mod augment;
mod batch;
mod choice;
mod clips;
mod crop;
mod error;
mod folder;
mod framing;
mod gather;
mod geometry;
mod hash;
mod image;
mod input;
mod kind;
mod labels;
mod numbers;
mod options;
mod order;
mod pack;
mod pass;
mod pipeline;
mod reader;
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
pub use batch::{Batch, Pixels, Skipped};
pub use clips::Anchor;
pub use crop::{Crop, PictureFinder, Region, SURVEYED_FRAMES};
pub use error::{Error, Result};
pub use folder::frame_files;
pub use framing::{Fit, ResizedCrop};
pub use geometry::{Rate, Size};
pub use input::{Content, InMemory, Input};
pub use kind::Kind;
pub use labels::{Labels, Ontology};
pub use numbers::{Numbers, slot};
pub use options::{About, Details, Options, SLACK, Shown};
#[cfg(feature = "video")]
pub use pack::pack_together;
pub use pipeline::{Batches, Loader, Track};
pub use scale::resize;
pub use settings::{Settings, Weights};
pub use source::Source;
pub use store::Encoding;
pub use threads::{Cancel, default_threads};
#[cfg(feature = "video")]
pub use video::{Ffmpeg, ffmpeg};
