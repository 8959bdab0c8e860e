//! Telling videos, folders and stores apart.

use std::path::Path;

use crate::store::is_store;
use crate::{Error, Result};

/// What holds a source's frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A video file, sampled at a rate.
    Video,
    /// A folder of numbered images.
    Folder,
    /// A frame store, written by [`Source::pack`](crate::Source::pack).
    Store,
}

impl Kind {
    pub(crate) fn of(path: &Path) -> Result<Self> {
        let about = path.metadata().map_err(|cause| Error::file(path, cause))?;
        if about.is_dir() {
            Ok(Self::Folder)
        } else if !about.is_file() {
            Err(Error::file(path, "is neither a plain file nor a folder"))
        } else if about.len() == 0 {
            Err(Error::file(path, "is empty"))
        } else {
            Ok(if is_store(path)? { Self::Store } else { Self::Video })
        }
    }
}
