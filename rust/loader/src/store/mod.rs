//! The frame store: a source's frames, decoded once and memory-mapped.

mod format;
mod reader;
mod writer;

pub use format::Encoding;
pub(crate) use format::Header;
pub(crate) use reader::{Store, is_store};
pub(crate) use writer::{Writer, encode};
