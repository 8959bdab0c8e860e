//! Telling whether a recording's files have changed.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::hash::hash;
use crate::{Error, Result, series};

/// A hash of a file's length and time of modification.
pub(crate) fn stamp_of(about: &Metadata) -> u64 {
    hash([about.len(), about.mtime() as u64, about.mtime_nsec() as u64])
}

/// The stamp of a file, of several, or of a folder's frames.
pub(crate) fn stamp(paths: &[PathBuf]) -> Result<u64> {
    let of_file = |path: &Path| {
        path.metadata().map(|about| stamp_of(&about)).map_err(|cause| Error::file(path, cause))
    };
    match paths {
        [folder] if folder.is_dir() => {
            series::list(folder)?.frames.iter().try_fold(0, |state, (number, name)| {
                Ok(hash([state, *number as u64, of_file(&folder.join(&**name))?]))
            })
        }
        [file] => of_file(file),
        files => files.iter().try_fold(0, |state, file| Ok(hash([state, of_file(file)?]))),
    }
}
