//! Which part of a full-size frame goes where in the frame that is read.

use crate::error::require;
use crate::hash::{hash, uniform};
use crate::{Region, Result, Size};

/// How often a random crop is drawn before the middle is taken instead, as in torchvision.
const ATTEMPTS: u64 = 10;

/// How a picture meets a size of another aspect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fit {
    /// Scale each side by itself.
    #[default]
    Stretch,
    /// Scale until the size is covered, and keep the middle.
    Crop,
    /// Scale until the picture is held, and fill the rest with black on both sides.
    Pad,
}

/// A random box of the full-size picture, scaled to the size: torchvision's `RandomResizedCrop`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResizedCrop {
    /// Its least and greatest share of the picture's area.
    pub area: (f64, f64),
    /// Its least and greatest width over height, as a multiple of the size's.
    pub ratio: (f64, f64),
}

impl ResizedCrop {
    pub(crate) fn check(&self) -> Result<()> {
        let is_range = |(least, most), limit: f64| 0.0 < least && least <= most && most <= limit;
        require!(
            is_range(self.area, 1.0),
            "resized_crop must be the least and greatest share of the area, such as (0.3, 1.0), \
             not {:?}",
            self.area
        );
        require!(
            is_range(self.ratio, 100.0),
            "resized_crop_ratio must rise from above 0 to at most 100, not {:?}",
            self.ratio
        );
        Ok(())
    }
}

/// Pixels that are added on each side of a frame.
#[derive(Clone, Copy, Default)]
pub(crate) struct Margins {
    pub(crate) top: usize,
    pub(crate) bottom: usize,
    pub(crate) left: usize,
    pub(crate) right: usize,
}

impl Margins {
    pub(crate) fn around(self, size: Size) -> Size {
        Size {
            height: self.top + size.height + self.bottom,
            width: self.left + size.width + self.right,
        }
    }
}

/// What one clip takes of a picture. It becomes a box once the picture's size is known.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    /// A random crop, which takes the place of the fit.
    pub(crate) crop: Option<ResizedCrop>,
    pub(crate) seed: u64,
    /// How much of what lies around the crop to take with it, in the frame's pixels.
    pub(crate) margins: Margins,
}

/// Even edges fall between chroma samples, where a video is cropped before it becomes RGB.
fn grid(picture: Region) -> usize {
    if picture.height.min(picture.width) >= 16 { 2 } else { 1 }
}

impl Window {
    /// `aspect` is the width over height, in the picture's pixels, that would not distort.
    fn random_box(self, picture: Region, aspect: f64) -> Option<Region> {
        let (ResizedCrop { area, ratio }, grid) = (self.crop?, grid(picture));
        let attempt = |attempt: u64| {
            let between = |k: u64, least: f64, most: f64| {
                least + (most - least) * uniform(hash([self.seed, attempt, k]))
            };
            let area = between(0, area.0, area.1) * (picture.height * picture.width) as f64;
            let aspect = aspect * between(1, ratio.0.ln(), ratio.1.ln()).exp();
            let span = |k: u64, length: f64, side: usize| {
                let length = ((length / grid as f64).round() as usize).max(1) * grid;
                let starts = side.checked_sub(length)? / grid + 1;
                Some((between(k, 0.0, starts as f64) as usize * grid, length))
            };
            let (top, height) = span(2, (area / aspect).sqrt(), picture.height)?;
            let (left, width) = span(3, (area * aspect).sqrt(), picture.width)?;
            Some(Region { top: picture.top + top, left: picture.left + left, height, width })
        };
        (0..ATTEMPTS).find_map(attempt).or_else(|| {
            let nearest = picture.size().aspect().clamp(aspect * ratio.0, aspect * ratio.1);
            Some(middle(picture, nearest, grid))
        })
    }
}

/// The largest box of this width over height in the middle of `whole`, with edges on a `grid`.
fn middle(whole: Region, aspect: f64, grid: usize) -> Region {
    let span = |wanted: f64, side: usize| {
        let length = (((wanted / grid as f64).round() as usize).max(1) * grid).min(side);
        let length = if wanted.round() >= side as f64 { side } else { length };
        ((side - length) / 2 / grid * grid, length)
    };
    let (top, height) = span(whole.width as f64 / aspect, whole.height);
    let (left, width) = span(whole.height as f64 * aspect, whole.width);
    Region { top: whole.top + top, left: whole.left + left, height, width }
}

/// Takes (x, y) in the upright recording to (x * scale_x + shift_x, y * scale_y + shift_y).
#[derive(Clone, Copy, Debug)]
pub(crate) struct Geometry {
    pub(crate) scale: [f32; 2],
    pub(crate) shift: [f32; 2],
    /// The left, top, right and bottom of the part of the frame that shows the recording.
    pub(crate) picture: [f32; 4],
}

impl Geometry {
    pub(crate) const UNKNOWN: Self =
        Self { scale: [f32::NAN; 2], shift: [f32::NAN; 2], picture: [f32::NAN; 4] };

    pub(crate) fn between(from: Region, to: Region) -> Self {
        let axis = |(start, length): (usize, usize), (to_start, to_length): (usize, usize)| {
            let scale = to_length as f64 / length as f64;
            (scale as f32, (to_start as f64 - scale * start as f64) as f32)
        };
        let x = axis((from.left, from.width), (to.left, to.width));
        let y = axis((from.top, from.height), (to.top, to.height));
        let picture = [to.left, to.top, to.left + to.width, to.top + to.height];
        Self { scale: [x.0, y.0], shift: [x.1, y.1], picture: picture.map(|edge| edge as f32) }
    }

    pub(crate) fn then(self, next: Self) -> Self {
        let edge = |k: usize| {
            let moved = self.picture[k] * next.scale[k % 2] + next.shift[k % 2];
            moved.max(next.picture[k % 2]).min(next.picture[2 + k % 2])
        };
        Self {
            scale: [0, 1].map(|k| self.scale[k] * next.scale[k]),
            shift: [0, 1].map(|k| self.shift[k] * next.scale[k] + next.shift[k]),
            picture: [0, 1, 2, 3].map(edge),
        }
    }
}

/// How a source's frames become those that are read.
#[derive(Clone, Copy)]
pub(crate) struct Framing {
    /// A region, and the size of the frame that it was chosen in.
    pub(crate) crop: Option<(Region, Size)>,
    pub(crate) size: Size,
    pub(crate) fit: Fit,
    /// An upright pixel's width over its height.
    pub(crate) pixel_aspect: f64,
}

impl Framing {
    pub(crate) fn whole(size: Size) -> Self {
        Self { crop: None, size, fit: Fit::Stretch, pixel_aspect: 1.0 }
    }

    /// For a frame of this size.
    pub(crate) fn place(&self, frame: Size, window: Option<Window>) -> Placement {
        let cropped = self.crop.map(|(region, first)| region.scaled(first, frame));
        let picture = cropped.unwrap_or(Region::all_of(frame));
        let (mut from, mut to) = (picture, Region::all_of(self.size));
        let aspect = self.size.aspect() / self.pixel_aspect;
        match (window.and_then(|window| window.random_box(picture, aspect)), self.fit) {
            (Some(random_box), _) => from = random_box,
            (None, Fit::Stretch) => {}
            (None, Fit::Crop) => {
                // Even edges are faster, and move a halved picture by half a pixel at most.
                let is_halved = from.height >= 2 * to.height && from.width >= 2 * to.width;
                from = middle(from, aspect, if is_halved { 2 } else { 1 });
            }
            (None, Fit::Pad) => to = middle(to, from.size().aspect() * self.pixel_aspect, 1),
        }
        let placement = Placement { from, to, frame, size: self.size };
        window.map_or(placement, |window| placement.widened(picture, window.margins))
    }
}

/// A box of a full-size `frame`, and the box that it fills in a frame of the wanted `size`.
#[derive(Clone, Copy)]
pub(crate) struct Placement {
    from: Region,
    to: Region,
    frame: Size,
    size: Size,
}

impl Placement {
    /// With `margins` around the frame, which show more of the `picture` as far as that reaches.
    fn widened(mut self, picture: Region, margins: Margins) -> Self {
        let Self { from, to, .. } = self;
        let (down, across) =
            (to.height as f64 / from.height as f64, to.width as f64 / from.width as f64);
        // How far a side moves out in the picture, and how far in the frame.
        let grow = |margin: usize, room: usize, scale: f64| {
            let wanted = ((margin as f64 / scale).ceil() as usize).next_multiple_of(grid(picture));
            if wanted <= room {
                (wanted, margin)
            } else {
                (room, margin.min((room as f64 * scale).round() as usize))
            }
        };
        let (above, before) = (from.top - picture.top, from.left - picture.left);
        let top = grow(margins.top, above, down);
        let bottom = grow(margins.bottom, picture.height - above - from.height, down);
        let left = grow(margins.left, before, across);
        let right = grow(margins.right, picture.width - before - from.width, across);
        self.from = Region {
            top: from.top - top.0,
            left: from.left - left.0,
            height: top.0 + from.height + bottom.0,
            width: left.0 + from.width + right.0,
        };
        self.to = Region {
            top: margins.top + to.top - top.1,
            left: margins.left + to.left - left.1,
            height: top.1 + to.height + bottom.1,
            width: left.1 + to.width + right.1,
        };
        self.size = margins.around(self.size);
        self
    }

    /// What to keep of the frame, unless that is all of it.
    pub(crate) fn kept(&self) -> Option<Region> {
        Some(self.from).filter(|&kept| kept != Region::all_of(self.frame))
    }

    /// The size to scale it to.
    pub(crate) fn scaled(&self) -> Size {
        self.to.size()
    }

    /// Move the scaled picture from the start of `out` to its place, with black around it.
    pub(crate) fn settle(&self, out: &mut [u8]) -> Geometry {
        if self.scaled() != self.size {
            let (length, mut free) = (3 * self.to.width, out.len());
            for row in (0..self.to.height).rev() {
                let start = 3 * ((self.to.top + row) * self.size.width + self.to.left);
                out.copy_within(row * length..(row + 1) * length, start);
                out[start + length..free].fill(0);
                free = start;
            }
            out[..free].fill(0);
        }
        Geometry::between(self.from, self.to)
    }
}
