//! What an augmentation does to a frame, once its amounts are drawn.

use super::colour::Tone;
use super::warp::Affine;
use crate::Size;

pub(super) enum Step {
    /// A warp that keeps the whole frame, and shows nothing else.
    Flip(Affine),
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

impl Step {
    /// Where it takes the points of a frame of this size, if it moves them.
    pub(super) fn forward(&self, size: Size) -> Option<Affine> {
        match self {
            Self::Flip(back) | Self::Warp(back) | Self::SmoothWarp(back) => Some(back.inverse()),
            Self::WarpOnto(back, canvas) => {
                Some(back.inverse().then(&Affine::scaling(*canvas, size)))
            }
            _ => None,
        }
    }
}
