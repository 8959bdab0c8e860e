//! Which part of a frame is kept, and finding the endoscope's picture among black borders.

use std::fmt;

use crate::error::require;
use crate::{Result, Size};

/// Frames that are looked at to find the picture.
pub const SURVEYED_FRAMES: usize = 12;
/// Borders are no brighter than this, even where black was stored as 16.
const BLACK: u8 = 24;
/// Lettering in a border is thinner than a block: this share of the frame's height.
const BLOCKS_DOWN: usize = 60;

/// A box in an upright frame, in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Region {
    pub top: usize,
    pub left: usize,
    pub height: usize,
    pub width: usize,
}

/// What to keep of each frame, before it is scaled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Crop {
    /// All of it.
    #[default]
    Whole,
    /// This box of the first frame. In frames of another size it is scaled along.
    Region(Region),
    /// The picture, as [`PictureFinder`] finds it in frames from all over each file.
    Auto,
}

impl Region {
    pub(crate) fn all_of(size: Size) -> Self {
        Self { top: 0, left: 0, height: size.height, width: size.width }
    }

    pub(crate) fn size(self) -> Size {
        Size { height: self.height, width: self.width }
    }

    /// Whether it is a box of some area within a frame of this size.
    pub fn fits(self, frame: Size) -> bool {
        let fits =
            |start: usize, length, side: usize| (1..=side.saturating_sub(start)).contains(&length);
        fits(self.top, self.height, frame.height) && fits(self.left, self.width, frame.width)
    }

    /// Follow a change of resolution, from the `first` size to that of a later `frame`.
    pub fn scaled(self, first: Size, frame: Size) -> Self {
        let scaled = |start: usize, length: usize, from: usize, to: usize| {
            let begin = start * to / from;
            (begin, ((start + length) * to).div_ceil(from) - begin)
        };
        let (top, height) = scaled(self.top, self.height, first.height, frame.height);
        let (left, width) = scaled(self.left, self.width, first.width, frame.width);
        Self { top, left, height, width }
    }

    /// Move the region's pixels to the start of a frame, and return them.
    pub(crate) fn cut(self, pixels: &mut [u8], frame: Size) -> &mut [u8] {
        let channels = pixels.len() / (frame.height * frame.width);
        let length = self.width * channels;
        for row in 0..self.height {
            let start = ((self.top + row) * frame.width + self.left) * channels;
            pixels.copy_within(start..start + length, row * length);
        }
        &mut pixels[..self.height * length]
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({}, {}, {}, {})", self.top, self.left, self.height, self.width)
    }
}

/// The positions of the frames to look at, from the middles of equal stretches of `count`.
pub(crate) fn spread(count: usize) -> impl Iterator<Item = usize> {
    let taken = count.min(SURVEYED_FRAMES);
    (0..taken).map(move |k| (2 * k + 1) * count / (2 * taken))
}

/// Finds the box around what is lit in at least a quarter of the frames that are not dark all over.
/// Lettering, logos and small insets in the borders are left out.
pub struct PictureFinder {
    size: Size,
    frames: u32,
    /// Per pixel, the frames in which it was lit.
    lit: Vec<u32>,
}

impl PictureFinder {
    /// For frames of this size.
    pub fn new(size: Size) -> Self {
        Self { size, frames: 0, lit: vec![0; size.height * size.width] }
    }

    /// Look at one more RGB frame.
    pub fn add(&mut self, pixels: &[u8]) -> Result<()> {
        require!(pixels.len() == self.size.bytes(), "expected {} bytes of RGB", self.size.bytes());
        let lit = || pixels.as_chunks::<3>().0.iter().map(|&[r, g, b]| r.max(g).max(b) > BLACK);
        if lit().filter(|&lit| lit).count() * 20 >= self.lit.len() {
            self.lit.iter_mut().zip(lit()).for_each(|(count, lit)| *count += u32::from(lit));
            self.frames += 1;
        }
        Ok(())
    }

    /// `None` while no picture has been seen. Edges inside the frame are at even pixels.
    pub fn region(&self) -> Option<Region> {
        let Size { height, width } = self.size;
        let enough = self.frames.div_ceil(4).max(1);
        let is_lit = |y: usize, x: usize| self.lit[y * width + x] >= enough;
        let block = (height / BLOCKS_DOWN).max(4).min(height).min(width);
        let columns = width / block;
        let solid = (0..height / block * columns).map(|k| {
            let (top, left) = (k / columns * block, k % columns * block);
            let lit = (0..block * block).filter(|n| is_lit(top + n / block, left + n % block));
            lit.count() * 10 >= block * block * 9
        });
        let patches = patches(solid.collect(), columns);
        let largest = patches.iter().map(Vec::len).max()?;
        let kept = || patches.iter().filter(|patch| patch.len() * 5 >= largest).flatten();
        let span = |place: &dyn Fn(usize) -> usize| {
            let places = || kept().map(|&k| place(k) * block);
            Some((places().min()?, places().max()? + block))
        };
        let (down, across) = (span(&|k| k / columns)?, span(&|k| k % columns)?);
        // Whole blocks stop short of the edge, and of a round picture's tips.
        let lit_row = |y| (across.0..across.1).filter(|&x| is_lit(y, x)).count() >= block;
        let lit_column = |x| (down.0..down.1).filter(|&y| is_lit(y, x)).count() >= block;
        let (top, bottom) = fit(down, height, 2 * block, lit_row);
        let (left, right) = fit(across, width, 2 * block, lit_column);
        Some(Region { top, left, height: bottom - top, width: right - left })
    }
}

/// Move each end of a span to where the lit lines end, by at most `reach`, and in to an even line.
fn fit(
    span: (usize, usize),
    side: usize,
    reach: usize,
    lit: impl Fn(usize) -> bool,
) -> (usize, usize) {
    let first = (span.0..span.1).find(|&line| lit(line)).unwrap_or(span.0);
    let last = (span.0..span.1).rfind(|&line| lit(line)).unwrap_or(span.1 - 1);
    let start = first - (0..first).rev().take(reach).take_while(|&line| lit(line)).count();
    let end = last + 1 + (last + 1..side).take(reach).take_while(|&line| lit(line)).count();
    let even = (start.next_multiple_of(2), if end == side { end } else { end / 2 * 2 });
    if even.0 < even.1 { even } else { (start, end) }
}

/// The groups of solid blocks that touch each other, in a grid of this many `columns`.
fn patches(mut solid: Vec<bool>, columns: usize) -> Vec<Vec<usize>> {
    let mut patches = Vec::new();
    for seed in 0..solid.len() {
        let (mut patch, mut open) = (Vec::new(), vec![seed]);
        while let Some(k) = open.pop() {
            if solid.get_mut(k).is_some_and(std::mem::take) {
                patch.push(k);
                open.extend([k.wrapping_sub(columns), k + columns]);
                open.extend((k % columns > 0).then(|| k - 1));
                open.extend((k % columns + 1 < columns).then_some(k + 1));
            }
        }
        patches.extend((!patch.is_empty()).then_some(patch));
    }
    patches
}
