//! One file of a recording.

use std::sync::{Arc, Mutex};

use super::index::Index;
use crate::{Cancel, Input, Options, Result};

pub(super) struct Part {
    pub(super) input: Input,
    /// Tells a waiting session which file it is for.
    pub(super) identity: Arc<()>,
    pub(super) index: Index,
    /// The index can be had again without reading the file through.
    pub(super) is_quick_to_open: bool,
    last_read: Mutex<Option<Read>>,
}

/// Where one call read.
#[derive(Clone, Copy)]
struct Read {
    first_rank: u32,
    /// The keyframe of its last frame, by its place among all.
    last_entry: usize,
    /// It began shortly after the call before it.
    followed: bool,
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
            last_read: Mutex::default(),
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

    /// Note that a call wants these packets, given in display order, and return whether the next
    /// call is likely to go on from them. It is if this call or the last followed the one before.
    pub(super) fn begin_read(&self, wanted: &[u32]) -> bool {
        let timeline = &self.index.timeline;
        // Never wait: in a forked child the lock's holder may not exist.
        let (Some(&first), Some(&last), Ok(mut last_read)) =
            (wanted.first(), wanted.last(), self.last_read.try_lock())
        else {
            return false;
        };
        let (before, first_rank) = (*last_read, timeline.packets[first as usize].rank);
        let followed = before.is_some_and(|before| {
            first_rank >= before.first_rank && timeline.entry(first) <= before.last_entry + 1
        });
        *last_read = Some(Read { first_rank, last_entry: timeline.entry(last), followed });
        followed || before.is_some_and(|before| before.followed)
    }
}
