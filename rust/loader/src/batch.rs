//! What a loader yields.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, Weak};

/// As many batches as a pass has in hand: two in the making, two waiting and one handed out.
const SPARE: usize = 5;

/// B clips of T frames, holding each of their U distinct frames once.
#[derive(Debug, Default)]
pub struct Batch {
    /// RGB, `[U, H, W, 3]`.
    pub frames: Pixels,
    /// `[U]`: the source and the position in it of each distinct frame.
    pub origin: Vec<(usize, usize)>,
    /// `[B, T]`, into the distinct frames.
    pub index: Vec<i64>,
    /// `[B]`: the position of each clip's source.
    pub video: Vec<i64>,
    /// `[B]`: the number of each clip's anchor, by default its last frame.
    pub frame: Vec<i64>,
    /// `[B, 3, 3]`: takes (x, y, 1) in the upright recording to the clip. Empty without pixels.
    pub transform: Vec<[[f32; 3]; 3]>,
    /// Pairs of a clip and a 2x3 matrix. A point of a clip shows the recording, where `transform`
    /// says, if each of the clip's matrices takes it into the unit square.
    pub bounds: Vec<(usize, [f32; 6])>,
    /// For each target, one row per clip.
    pub labels: BTreeMap<String, Vec<u8>>,
    /// The clips that were left out, with [`Settings::skip_broken`](crate::Settings::skip_broken).
    pub skipped: Vec<Skipped>,
}

/// A clip that could not be read.
#[derive(Clone, Debug)]
pub struct Skipped {
    /// The position of its source.
    pub source: usize,
    /// The number of its anchor, unless the source could not be opened.
    pub frame: Option<i64>,
    /// Why not.
    pub error: crate::Error,
}

/// Bytes that go back to their loader when dropped, which saves a page fault per 4 KiB.
#[derive(Debug, Default)]
pub struct Pixels {
    bytes: Vec<u8>,
    home: Weak<Mutex<Vec<Vec<u8>>>>,
}

#[derive(Default)]
pub(crate) struct Pool(Arc<Mutex<Vec<Vec<u8>>>>);

impl Pool {
    /// A buffer with stale contents, which the caller overwrites.
    pub(crate) fn take(&self, length: usize) -> crate::Result<Pixels> {
        // Never wait: in a forked child the lock's holder may not exist.
        let mut bytes =
            self.0.try_lock().ok().and_then(|mut spare| spare.pop()).unwrap_or_default();
        bytes.try_reserve_exact(length.saturating_sub(bytes.len())).map_err(|_| {
            crate::Error::Invalid(format!("no memory for a batch of {length} bytes"))
        })?;
        bytes.resize(length, 0);
        Ok(Pixels { bytes, home: Arc::downgrade(&self.0) })
    }
}

impl Drop for Pixels {
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade()
            && let Ok(mut spare) = home.try_lock()
            && spare.len() < SPARE
        {
            spare.push(std::mem::take(&mut self.bytes));
        }
    }
}

impl Deref for Pixels {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl DerefMut for Pixels {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}
