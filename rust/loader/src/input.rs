//! Where a recording's bytes are: in a file, in memory, or behind the caller's own reader.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::Error;

/// Bytes that several threads can read at once. They must not change.
pub trait Content: Send + Sync {
    /// How many there are.
    fn length(&self) -> io::Result<u64>;

    /// Fill `buffer` from `offset` on, or fail with [`io::ErrorKind::UnexpectedEof`].
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    /// How many bytes to ask for at once, where each call is slow.
    fn least_read(&self) -> usize {
        0
    }
}

impl Content for File {
    fn length(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }
}

/// Anything that is bytes in memory, such as a `Vec<u8>`, as [`Content`].
pub struct InMemory<T>(pub T);

impl<T: AsRef<[u8]> + Send + Sync> Content for InMemory<T> {
    fn length(&self) -> io::Result<u64> {
        Ok(self.0.as_ref().len() as u64)
    }

    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let rest = self.0.as_ref().get(offset as usize..).unwrap_or_default();
        io::Read::read_exact(&mut &*rest, buffer)
    }
}

/// A file or folder, or a video that is given as its content.
#[derive(Clone)]
pub struct Input {
    /// For content, a name for messages.
    pub(crate) path: PathBuf,
    pub(crate) content: Option<Arc<dyn Content>>,
}

impl Input {
    /// What lies at `path`.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), content: None }
    }

    /// A video that messages call `name`.
    pub fn content(name: impl Into<PathBuf>, content: impl Content + 'static) -> Self {
        Self { path: name.into(), content: Some(Arc::new(content)) }
    }

    pub(crate) fn fault(&self, cause: impl std::fmt::Display) -> Error {
        Error::file(&self.path, cause)
    }

    pub(crate) fn changed(&self) -> Error {
        self.fault("has changed since it was opened; call open_frames again")
    }
}
