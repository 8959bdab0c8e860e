//! What a caller can say about a pass over the clips.

use crate::clips::Shape;
use crate::error::require;
use crate::{Anchor, Policy, Result, default_threads};

const MAX_COUNT: usize = 1 << 20;

/// How often a source's clips are drawn, beside others.
#[derive(Clone, Debug)]
pub enum Weights {
    /// The same for each of its clips. With [`Settings::per_source`], the weight of the source.
    PerSource(f64),
    /// One for each clip, in the order of the track's ends, or else its labels, or else its frames.
    PerClip(Vec<f64>),
}

/// How a pass over the clips is made.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Frames per clip.
    pub clip_len: usize,
    /// Step between the frame numbers that a clip wants.
    pub stride: usize,
    /// Where in its clip the frame lies that names it and gives it its labels.
    pub anchor: Anchor,
    /// Take this many clips of each source in an epoch, and not all: at random if shuffled, and
    /// otherwise evenly spread.
    pub per_source: Option<usize>,
    /// For each track, or for none. Clips are then drawn in proportion, which needs `shuffle`.
    pub weights: Vec<Weights>,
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
    /// Leave out the clips that cannot be read, and list them in their batches, instead of failing.
    /// All other clips keep their batches, so a batch may be short or empty. Where ranks must
    /// take equally many steps, an empty batch repeats a later clip instead.
    pub skip_broken: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            clip_len: 8,
            stride: 1,
            anchor: Anchor::End,
            per_source: None,
            weights: Vec::new(),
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
            skip_broken: false,
        }
    }
}

impl Settings {
    pub(crate) fn shape(&self) -> Shape {
        Shape { length: self.clip_len, stride: self.stride, anchor: self.anchor }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self { rank, world_size, .. } = *self;
        for (name, value, most) in [
            ("clip_len", self.clip_len, 4096),
            ("stride", self.stride, MAX_COUNT),
            ("per_source", self.per_source.unwrap_or(1), MAX_COUNT),
            ("batch_size", self.batch_size, MAX_COUNT),
            ("run_len", self.run_len, MAX_COUNT),
            ("threads", self.threads, 1024),
            ("world_size", world_size, MAX_COUNT),
        ] {
            require!((1..=most).contains(&value), "{name} must be from 1 to {most}, not {value}");
        }
        require!(rank < world_size, "rank {rank} is outside a world of {world_size}");
        require!(
            self.shuffle || self.weights.is_empty(),
            "weights decide how often a clip is drawn, which needs shuffle"
        );
        self.augment.as_ref().map_or(Ok(()), Policy::check)
    }
}
