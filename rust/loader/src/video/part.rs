//! One file of a recording.

use std::sync::Arc;

use super::index::Index;
use crate::{Cancel, Input, Options, Result};

pub(super) struct Part {
    pub(super) input: Input,
    /// Tells a thread's cached reader which file it is for.
    pub(super) identity: Arc<()>,
    pub(super) index: Index,
    /// The index can be had again without reading the file through.
    pub(super) is_quick_to_open: bool,
}

impl Part {
    /// Use the index that is `given`, or the one that was kept, or else make one.
    pub(super) fn open(
        input: &Input,
        given: Option<&[u8]>,
        options: &Options,
        cancel: &Cancel,
    ) -> Result<Self> {
        let with = |index: Index, is_kept: bool| Self {
            input: input.clone(),
            identity: Arc::default(),
            is_quick_to_open: is_kept || index.unread,
            index,
        };
        let folder = options.index_folder.as_deref().filter(|_| input.content.is_none());
        if let Some(index) = given.and_then(|bytes| Index::from_bytes(bytes, input, options.stream))
        {
            return Ok(with(index, false));
        } else if let Some(index) = folder.and_then(|at| Index::kept(at, input, options.stream)) {
            return Ok(with(index, true));
        }
        let index = Index::build(input, options.stream, cancel)?;
        let is_kept = !index.unread && folder.is_some_and(|folder| index.keep(folder, &input.path));
        Ok(with(index, is_kept))
    }
}
