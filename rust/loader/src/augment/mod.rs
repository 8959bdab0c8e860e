//! A clip's augmentation: RandAugment, with torchvision's operations and magnitudes, and then
//! any further transforms.

mod colour;
mod step;
mod transform;
mod warp;

use std::str::FromStr;

use crate::error::require;
use crate::framing::{Geometry, Window};
use crate::hash::{hash, uniform};
use crate::scale::Scaler;
use crate::{Error, ResizedCrop, Result, Size};
use colour::{Table, Tone};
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

/// One clip's augmentation.
pub(crate) struct Recipe {
    window: Option<Window>,
    steps: Vec<Step>,
}

impl Policy {
    pub(crate) fn check(&self) -> Result<()> {
        require!(self.magnitude <= MAX_MAGNITUDE, "magnitude must be from 0 to {MAX_MAGNITUDE}");
        require!((0.0..=1.0).contains(&self.flip), "flip must be a probability");
        require!(self.count <= 64, "count must be at most 64");
        require!(self.count == 0 || !self.operations.is_empty(), "operations is empty");
        self.resized_crop.as_ref().map_or(Ok(()), ResizedCrop::check)
    }

    fn draw(&self, seed: u64, size: Size) -> Vec<Step> {
        let flipped = uniform(hash([seed, 0])) < self.flip;
        let steps = (1..=self.count as u64).filter_map(|k| {
            let bits = hash([seed, k]);
            let operation = self.operations[(bits >> 1) as usize % self.operations.len()];
            let level = f64::from(self.magnitude) / f64::from(MAX_MAGNITUDE);
            step(operation, level, if bits & 1 == 0 { level } else { -level }, size)
        });
        flipped.then(|| Step::Warp(Affine::mirror(size))).into_iter().chain(steps).collect()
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

/// One thread's buffers.
#[derive(Default)]
pub(crate) struct Buffers {
    spare: Vec<u8>,
    scaler: Scaler,
}

impl Recipe {
    pub(crate) const NONE: Self = Self { window: None, steps: Vec::new() };

    /// The policy's steps, and then the transforms.
    pub(crate) fn draw(policy: &Policy, transforms: &Transforms, seed: u64, size: Size) -> Self {
        // The others' draws hash two or three numbers, and this one four, so it moves none.
        let window = policy.resized_crop.map(|crop| Window { crop, seed: hash([seed, 0, 0, 0]) });
        let steps = policy.draw(seed, size).into_iter().chain(transforms.draw(seed, size));
        Self { window, steps: steps.collect() }
    }

    pub(crate) fn window(&self) -> Option<Window> {
        self.window
    }

    /// Where the recording's points lie after the steps, given where they lay before.
    pub(crate) fn transform(
        &self,
        Geometry { scale, shift }: Geometry,
        size: Size,
    ) -> [[f32; 3]; 3] {
        let mut forward = Affine([scale[0], 0.0, shift[0], 0.0, scale[1], shift[1]].map(f64::from));
        for step in &self.steps {
            match step {
                Step::Warp(back) | Step::SmoothWarp(back) => {
                    forward = forward.then(&back.inverse())
                }
                Step::WarpOnto(back, canvas) => {
                    forward = forward.then(&back.inverse()).then(&Affine::scaling(*canvas, size));
                }
                _ => {}
            }
        }
        let [a, b, c, d, e, f] = forward.0.map(|entry| entry as f32);
        [[a, b, c], [d, e, f], [0.0, 0.0, 1.0]]
    }

    /// Augment the frame at `position` of its source, which seeds its noise.
    pub(crate) fn apply(
        &self,
        frame: &mut [u8],
        size: Size,
        position: usize,
        Buffers { spare, scaler }: &mut Buffers,
    ) {
        // Neighbouring point operations fold into one table and one pass over the frame.
        for steps in self.steps.chunk_by(|a, b| matches!((a, b), (Step::Tone(_), Step::Tone(_)))) {
            let mut table = None;
            for step in steps {
                match *step {
                    Step::Tone(ref tone) => table.get_or_insert_with(Table::new).then(tone, frame),
                    Step::Saturate(factor) => colour::saturate(frame, factor),
                    Step::Sharpen(factor) => {
                        frame.clone_into(spare);
                        colour::sharpen(spare, frame, size, factor);
                    }
                    Step::ShiftHsv { turns, saturation, value } => {
                        colour::shift_hsv(frame, turns, saturation, value);
                    }
                    Step::Noise { deviation, seed } => {
                        colour::add_noise(frame, deviation, hash([seed, position as u64]));
                    }
                    Step::Warp(ref affine) => {
                        frame.clone_into(spare);
                        affine.apply(spare, size, frame, size);
                    }
                    Step::WarpOnto(ref affine, canvas) => {
                        spare.resize(canvas.bytes(), 0);
                        affine.apply(frame, size, spare, canvas);
                        scaler
                            .scale(spare, canvas, frame, size)
                            .expect("the sizes fit the buffers");
                    }
                    Step::SmoothWarp(ref affine) => {
                        frame.clone_into(spare);
                        affine.interpolate(spare, frame, size);
                    }
                }
            }
            if let Some(table) = table {
                table.apply(frame);
            }
        }
    }
}
