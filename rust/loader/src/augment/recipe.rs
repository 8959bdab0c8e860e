//! One clip's augmentation, once it is drawn: what it does to pixels, and where it takes points.

use super::colour::{self, Table};
use super::step::Step;
use super::surround::Surround;
use super::warp::Affine;
use crate::framing::{Geometry, Margins, Window};
use crate::hash::hash;
use crate::scale::Scaler;
use crate::sink::Fill;
use crate::{ResizedCrop, Result, Size};

/// One thread's buffers.
#[derive(Default)]
pub(crate) struct Buffers {
    spare: Vec<u8>,
    canvas: Vec<u8>,
    scaler: Scaler,
}

pub(crate) struct Recipe {
    window: Option<Window>,
    surround: Option<Surround>,
    steps: Vec<Step>,
}

impl Recipe {
    pub(crate) const NONE: Self = Self { window: None, surround: None, steps: Vec::new() };

    /// A random `crop` and then the `steps`, for a source that perhaps `crops_to_fit`.
    pub(super) fn new(
        crop: Option<ResizedCrop>,
        mut steps: Vec<Step>,
        seed: u64,
        size: Size,
        crops_to_fit: bool,
    ) -> Self {
        let is_cropped = crop.is_some() || crops_to_fit;
        let surround = is_cropped.then(|| Surround::take_from(&mut steps, size)).flatten();
        let margins = surround.as_ref().map_or(Margins::default(), |surround| surround.margins);
        // The others' draws hash two or three numbers, and this one four, so it moves none.
        let window = Window { crop, seed: hash([seed, 0, 0, 0]), margins };
        let has_window = crop.is_some() || surround.is_some();
        Self { window: has_window.then_some(window), surround, steps }
    }

    /// Whether [`Recipe::fill`] gives anything but the source's own frame.
    pub(crate) fn has_window(&self) -> bool {
        self.window.is_some()
    }

    /// Take this clip's part of a decoded picture. [`Recipe::apply`] comes next.
    pub(crate) fn fill(
        &self,
        fill: Fill,
        frame: &mut [u8],
        size: Size,
        buffers: &mut Buffers,
    ) -> Result<Geometry> {
        let Some(Surround { canvas, colours, forward, .. }) = &self.surround else {
            return fill(self.window, frame);
        };
        let mut pixels = std::mem::take(&mut buffers.canvas);
        pixels.resize(canvas.bytes(), 0);
        let geometry = fill(self.window, &mut pixels)?;
        apply(colours, &mut pixels, *canvas, 0, buffers);
        forward.inverse().interpolate_within((&pixels, *canvas), geometry.picture, frame, size);
        buffers.canvas = pixels;
        Ok(geometry)
    }

    /// Augment the frame at `position` of its source, which seeds its noise.
    pub(crate) fn apply(
        &self,
        frame: &mut [u8],
        size: Size,
        position: usize,
        buffers: &mut Buffers,
    ) {
        apply(&self.steps, frame, size, position, buffers);
    }

    fn warps(&self, size: Size) -> impl Iterator<Item = Affine> {
        let of_surround = self.surround.iter().map(|surround| Affine(surround.forward.0));
        of_surround.chain(self.steps.iter().filter_map(move |step| step.forward(size)))
    }

    /// Where the recording's points lie in the end, given what [`Recipe::fill`] returned.
    pub(crate) fn transform(&self, geometry: Geometry, size: Size) -> [[f32; 3]; 3] {
        let Geometry { scale, shift, .. } = geometry;
        let filled = Affine([scale[0], 0.0, shift[0], 0.0, scale[1], shift[1]].map(f64::from));
        let forward = self.warps(size).fold(filled, |all, warp| all.then(&warp));
        let [a, b, c, d, e, f] = forward.0.map(|entry| entry as f32);
        [[a, b, c], [d, e, f], [0.0, 0.0, 1.0]]
    }

    /// The edges at which the picture was cut, each as a map from the clip to the unit square:
    /// those of the picture as it was read, and those of the frame after each warp.
    pub(crate) fn bounds(&self, geometry: Geometry, size: Size) -> Vec<[f32; 6]> {
        let frame = [0.0, 0.0, size.width as f64, size.height as f64];
        let mut boxes = vec![Affine::onto(geometry.picture.map(f64::from))];
        for warp in self.warps(size) {
            boxes.iter_mut().for_each(|onto| *onto = onto.then(&warp));
            boxes.push(Affine::onto(frame));
        }
        boxes.iter().map(|onto| onto.inverse().0.map(|entry| entry as f32)).collect()
    }
}

fn apply(
    steps: &[Step],
    frame: &mut [u8],
    size: Size,
    position: usize,
    Buffers { spare, scaler, .. }: &mut Buffers,
) {
    // Neighbouring point operations fold into one table and one pass over the frame.
    for steps in steps.chunk_by(|a, b| matches!((a, b), (Step::Tone(_), Step::Tone(_)))) {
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
                Step::Flip(ref affine) | Step::Warp(ref affine) => {
                    frame.clone_into(spare);
                    affine.apply(spare, size, frame, size);
                }
                Step::WarpOnto(ref affine, canvas) => {
                    spare.resize(canvas.bytes(), 0);
                    affine.apply(frame, size, spare, canvas);
                    scaler.scale(spare, canvas, frame, size).expect("the sizes fit the buffers");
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
