//! What can go wrong, worded for the person whose file it is.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// The result of any loader call.
pub type Result<T> = std::result::Result<T, Error>;

/// A result whose cause does not yet name its file.
pub(crate) type Outcome<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A failure. No frame is ever substituted instead.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    /// A file or folder cannot be used at all.
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    /// One frame cannot be had; others may be fine.
    #[error("{}: frame {number} {cause}", path.display())]
    Frame { path: PathBuf, number: i64, cause: String },
    /// As [`Error::Frame`], in a video that is sampled at a rate, so that `number` counts samples.
    #[error("{}: sample {number} {cause}", path.display())]
    Sample { path: PathBuf, number: i64, cause: String },
    /// One of a loader's sources is at fault: the one at this index among its tracks.
    #[error("{error} (source {index})")]
    Source { index: usize, error: Box<Error> },
    /// The caller's arguments make no sense.
    #[error("{0}")]
    Invalid(String),
    /// The work was stopped through its [`Cancel`](crate::Cancel).
    #[error("cancelled")]
    Cancelled,
    /// A worker thread panicked, which is a bug in this crate.
    #[error("a loader thread panicked: {0}")]
    Panic(String),
}

impl Error {
    /// The file or folder that is at fault, if one is.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::File { path, .. } | Self::Frame { path, .. } | Self::Sample { path, .. } => {
                Some(path)
            }
            Self::Source { error, .. } => error.path(),
            _ => None,
        }
    }

    /// Say which of a loader's sources the file is, if a file is at fault.
    pub(crate) fn in_source(self, index: usize) -> Self {
        match self {
            Self::File { .. } | Self::Frame { .. } | Self::Sample { .. } => {
                Self::Source { index, error: self.into() }
            }
            other => other,
        }
    }

    /// The error as it is apart from any loader.
    pub fn without_source(self) -> Self {
        if let Self::Source { error, .. } = self { *error } else { self }
    }

    pub(crate) fn file(path: &Path, cause: impl Display) -> Self {
        Self::File { path: path.into(), cause: cause.to_string() }
    }

    pub(crate) fn frame(path: &Path, number: i64, cause: impl Display) -> Self {
        Self::Frame { path: path.into(), number, cause: cause.to_string() }
    }
}

/// Return [`Error::Invalid`] with a formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use require;
