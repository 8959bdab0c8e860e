//! One file of a recording.

use std::path::PathBuf;
use std::sync::Arc;

use super::index::Index;

pub(super) struct Part {
    pub(super) path: PathBuf,
    /// Tells a thread's cached reader which file it is for.
    pub(super) identity: Arc<()>,
    pub(super) index: Index,
}
