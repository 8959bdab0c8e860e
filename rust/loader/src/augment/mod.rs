//! A clip's augmentation: RandAugment, with torchvision's operations and magnitudes, and then
//! any further transforms.

mod colour;
mod recipe;
mod step;
mod surround;
mod transform;
mod warp;

use std::str::FromStr;

use crate::error::require;
use crate::hash::{hash, uniform};
use crate::{Error, ResizedCrop, Result, Size};
use colour::Tone;
pub(crate) use recipe::{Buffers, Recipe};
use step::Step;
pub use transform::{Transform, Transforms};
use warp::Affine;

const MAX_MAGNITUDE: u32 = 30;

/// One of RandAugment's operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Operation {
    Identity,
    ShearX,
    ShearY,
    TranslateX,
    TranslateY,
    Rotate,
    Brightness,
    Color,
    Contrast,
    Sharpness,
    Posterize,
    Solarize,
    AutoContrast,
    Equalize,
}

use Operation::*;

const ALL: [Operation; 14] = [
    Identity,
    ShearX,
    ShearY,
    TranslateX,
    TranslateY,
    Rotate,
    Brightness,
    Color,
    Contrast,
    Sharpness,
    Posterize,
    Solarize,
    AutoContrast,
    Equalize,
];

impl FromStr for Operation {
    type Err = Error;

    /// From torchvision's name, such as `ShearX`.
    fn from_str(name: &str) -> Result<Self> {
        let found = ALL.into_iter().find(|operation| format!("{operation:?}") == name);
        found.ok_or_else(|| Error::Invalid(format!("no operation {name}; there are {ALL:?}")))
    }
}

/// What to draw from. The default is RandAugment with N = 2 and M = 9.
#[derive(Clone, Debug)]
pub struct Policy {
    /// Operations per clip.
    pub count: usize,
    /// Their strength, from 0 to 30.
    pub magnitude: u32,
    /// The operations to choose among.
    pub operations: Vec<Operation>,
    /// The chance of mirroring left and right, before the operations.
    pub flip: f64,
    /// Comes before all else, and takes the place of the source's [`Fit`](crate::Fit).
    pub resized_crop: Option<ResizedCrop>,
}

impl Default for Policy {
    fn default() -> Self {
        Self { count: 2, magnitude: 9, operations: ALL.into(), flip: 0.0, resized_crop: None }
    }
}

impl Policy {
    pub(crate) fn check(&self) -> Result<()> {
        require!(self.magnitude <= MAX_MAGNITUDE, "magnitude must be from 0 to {MAX_MAGNITUDE}");
        require!((0.0..=1.0).contains(&self.flip), "flip must be a probability");
        require!(self.count <= 64, "count must be at most 64");
        require!(self.count == 0 || !self.operations.is_empty(), "operations is empty");
        self.resized_crop.as_ref().map_or(Ok(()), ResizedCrop::check)
    }

    /// One clip's augmentation: this policy's steps, and then the transforms.
    pub(crate) fn recipe(
        &self,
        transforms: &Transforms,
        seed: u64,
        size: Size,
        crops_to_fit: bool,
    ) -> Recipe {
        let mut steps = self.draw(seed, size);
        steps.extend(transforms.draw(seed, size));
        Recipe::new(self.resized_crop, steps, seed, size, crops_to_fit)
    }

    fn draw(&self, seed: u64, size: Size) -> Vec<Step> {
        let flipped = uniform(hash([seed, 0])) < self.flip;
        let steps = (1..=self.count as u64).filter_map(|k| {
            let bits = hash([seed, k]);
            let operation = self.operations[(bits >> 1) as usize % self.operations.len()];
            let level = f64::from(self.magnitude) / f64::from(MAX_MAGNITUDE);
            step(operation, level, if bits & 1 == 0 { level } else { -level }, size)
        });
        flipped.then(|| Step::Flip(Affine::mirror(size))).into_iter().chain(steps).collect()
    }
}

/// `level` is the magnitude in 0..1, and `signed` the same with a random sign.
fn step(operation: Operation, level: f64, signed: f64, size: Size) -> Option<Step> {
    let factor = (1.0 + 0.9 * signed) as f32;
    let shift = |side: usize| (150.0 / 331.0 * side as f64 * signed).trunc();
    Some(match operation {
        Identity => return None,
        ShearX => Step::Warp(Affine([1.0, 0.3 * signed, 0.0, 0.0, 1.0, 0.0])),
        ShearY => Step::Warp(Affine([1.0, 0.0, 0.0, 0.3 * signed, 1.0, 0.0])),
        TranslateX => Step::Warp(Affine([1.0, 0.0, shift(size.width), 0.0, 1.0, 0.0])),
        TranslateY => Step::Warp(Affine([1.0, 0.0, 0.0, 0.0, 1.0, shift(size.height)])),
        Rotate => Step::Warp(Affine::rotation(30.0 * signed, size)),
        Brightness => Step::Tone(Tone::Brightness(factor)),
        Color => Step::Saturate(factor),
        Contrast => Step::Tone(Tone::Contrast(factor)),
        Sharpness => Step::Sharpen(factor),
        Posterize => Step::Tone(Tone::Posterize((4.0 * level).round_ties_even() as u32)),
        Solarize => Step::Tone(Tone::Solarize((255.0 * (1.0 - level)) as f32)),
        AutoContrast => Step::Tone(Tone::AutoContrast),
        Equalize => Step::Tone(Tone::Equalize),
    })
}
