//! What a caller can say about a pass over the clips.

use crate::{Policy, default_threads};

/// How a pass over the clips is made.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Frames per clip.
    pub clip_len: usize,
    /// Step between the frame numbers that a clip wants.
    pub stride: usize,
    /// Clips per batch on this rank.
    pub batch_size: usize,
    /// Shuffled ranks take equally many steps; unshuffled ones hold each clip exactly once.
    pub shuffle: bool,
    /// Leave out a last batch that is not full.
    pub drop_last: bool,
    /// Keep this many consecutive clips together, under one augmentation.
    pub run_len: usize,
    /// Drawn once per clip.
    pub augment: Option<Policy>,
    /// With the epoch, decides order and augmentation.
    pub seed: u64,
    /// Decoding threads. Results do not depend on it.
    pub threads: usize,
    /// This process's place among `world_size`.
    pub rank: usize,
    /// Processes that share the epoch.
    pub world_size: usize,
    /// If false, batches have everything but pixels.
    pub decode: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            clip_len: 8,
            stride: 1,
            batch_size: 16,
            shuffle: false,
            drop_last: false,
            run_len: 1,
            augment: None,
            seed: 0,
            threads: default_threads(),
            rank: 0,
            world_size: 1,
            decode: true,
        }
    }
}
