//! Augmentations that each happen by chance, as the published triplet baselines use them.

use super::colour::Tone;
use super::step::Step;
use super::warp::Affine;
use crate::error::require;
use crate::hash::{hash, uniform};
use crate::{Result, Size};

/// One augmentation. Its amounts are drawn evenly, once per clip, from minus to plus each limit.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Transform {
    /// Mirror left and right.
    Flip,
    /// Mirror top and bottom.
    VerticalFlip,
    /// Stretch each channel to the full range.
    AutoContrast,
    /// Rotate onto a black canvas that holds the whole frame, and scale that to the frame's size.
    Rotate { degrees: f64 },
    /// Shift by a share of each side, scale by a share, and rotate. Edges are mirrored.
    ShiftScaleRotate { shift: f64, scale: f64, degrees: f64 },
    /// Add to each, in OpenCV's units: 180 to a turn of hue, and 255 for the other two.
    Hsv { hue: f64, saturation: f64, value: f64 },
    /// Add Gaussian noise, new in each frame. Its variance, in levels squared, is from this range.
    Noise { variance: (f64, f64) },
}

/// Transforms in order, each with its probability.
#[derive(Clone, Debug, Default)]
pub struct Transforms {
    /// (probability, transform).
    pub chances: Vec<(f64, Transform)>,
    /// A clip gets at most one of them. The probabilities then add up to at most 1.
    pub one_of: bool,
}

impl Transforms {
    pub(crate) fn check(&self) -> Result<()> {
        for (chance, transform) in &self.chances {
            require!(
                (0.0..=1.0).contains(chance),
                "{transform:?} needs a probability, not {chance}"
            );
            transform.check()?;
        }
        let total: f64 = self.chances.iter().map(|(chance, _)| chance).sum();
        require!(!self.one_of || total < 1.0 + 1e-9, "one_of's probabilities add up to over 1");
        Ok(())
    }

    pub(super) fn draw(&self, seed: u64, size: Size) -> Vec<Step> {
        // RandAugment's draws hash two numbers and these three, so neither moves the other.
        let mut lot = uniform(hash([seed, 0, 0]));
        let mut steps = Vec::new();
        for (place, (chance, transform)) in (1..).zip(&self.chances) {
            if !self.one_of {
                lot = uniform(hash([seed, place, 0]));
            }
            if (0.0..*chance).contains(&lot) {
                steps.push(transform.step(hash([seed, place, 1]), size));
            }
            lot -= chance;
        }
        steps
    }
}

impl Transform {
    fn check(self) -> Result<()> {
        let within = |name: &str, limit: f64, most: f64| {
            require!((0.0..=most).contains(&limit), "{name} must be from 0 to {most}, not {limit}");
            Ok(())
        };
        match self {
            Self::Flip | Self::VerticalFlip | Self::AutoContrast => Ok(()),
            Self::Rotate { degrees } => within("a rotation's limit", degrees, 180.0),
            Self::ShiftScaleRotate { shift, scale, degrees } => {
                within("a shift's limit", shift, 1.0)?;
                within("a scale's limit", scale, 0.9)?;
                within("a rotation's limit", degrees, 180.0)
            }
            Self::Hsv { hue, saturation, value } => {
                within("the hue's limit", hue, 180.0)?;
                within("the saturation's limit", saturation, 255.0)?;
                within("the value's limit", value, 255.0)
            }
            Self::Noise { variance: (least, most) } => {
                within("the noise's highest variance", most, 65_025.0)?;
                within("the noise's lowest variance", least, most)
            }
        }
    }

    fn step(self, seed: u64, size: Size) -> Step {
        let amount = |k: u64, limit: f64| limit * (2.0 * uniform(hash([seed, k])) - 1.0);
        match self {
            Self::Flip => Step::Flip(Affine::mirror(size)),
            Self::VerticalFlip => Step::Flip(Affine::upside_down(size)),
            Self::AutoContrast => Step::Tone(Tone::AutoContrast),
            Self::Rotate { degrees } => {
                let (affine, canvas) = Affine::expanding_rotation(amount(0, degrees), size);
                Step::WarpOnto(affine, canvas)
            }
            Self::ShiftScaleRotate { shift, scale, degrees } => {
                let shift_x = amount(0, shift) * size.width as f64;
                let shift_y = amount(1, shift) * size.height as f64;
                let (scale, degrees) = (1.0 + amount(2, scale), amount(3, degrees));
                Step::SmoothWarp(Affine::similarity((shift_x, shift_y), scale, degrees, size))
            }
            Self::Hsv { hue, saturation, value } => Step::ShiftHsv {
                turns: (amount(0, hue) / 180.0) as f32,
                saturation: (amount(1, saturation) / 255.0) as f32,
                value: amount(2, value) as f32,
            },
            Self::Noise { variance: (least, most) } => {
                let variance = least + (most - least) * uniform(hash([seed, 0]));
                Step::Noise { deviation: variance.sqrt() as f32, seed }
            }
        }
    }
}
