//! What an augmentation does to a frame, once its amounts are drawn.

use super::colour::Tone;
use super::warp::Affine;
use crate::Size;

pub(super) enum Step {
    Warp(Affine),
    Tone(Tone),
    Saturate(f32),
    Sharpen(f32),
    /// Onto a canvas of this size, which is then scaled to the frame's.
    WarpOnto(Affine, Size),
    SmoothWarp(Affine),
    ShiftHsv {
        turns: f32,
        saturation: f32,
        value: f32,
    },
    Noise {
        deviation: f32,
        seed: u64,
    },
}
