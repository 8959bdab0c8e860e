//! Geometric operations.

use crate::Size;

/// x' = m0 x + m1 y + m2, y' = m3 x + m4 y + m5. A warp maps an output point to its input.
pub(super) struct Affine(pub(super) [f64; 6]);

/// Fractional bits of a fixed-point coordinate.
const POINT: u32 = 32;
const HALF: i64 = 1 << (POINT - 1);

impl Affine {
    pub(super) fn then(&self, next: &Self) -> Self {
        let ([a, b, c, d, e, f], [g, h, i, j, k, l]) = (self.0, next.0);
        Self([
            g * a + h * d,
            g * b + h * e,
            g * c + h * f + i,
            j * a + k * d,
            j * b + k * e,
            j * c + k * f + l,
        ])
    }

    pub(super) fn inverse(&self) -> Self {
        let [a, b, c, d, e, f] = self.0;
        Self([e, -b, b * f - c * e, -d, a, c * d - a * f].map(|entry| entry / (a * e - b * d)))
    }

    pub(super) fn at(&self, [x, y]: [f64; 2]) -> [f64; 2] {
        let [a, b, c, d, e, f] = self.0;
        [a * x + b * y + c, d * x + e * y + f]
    }

    pub(super) fn shift(x: f64, y: f64) -> Self {
        Self([1.0, 0.0, x, 0.0, 1.0, y])
    }

    /// From the unit square to a box: left, top, right and bottom.
    pub(super) fn onto([left, top, right, bottom]: [f64; 4]) -> Self {
        Self([right - left, 0.0, left, 0.0, bottom - top, top])
    }

    pub(super) fn scaling(from: Size, to: Size) -> Self {
        let (x, y) = (to.width as f64 / from.width as f64, to.height as f64 / from.height as f64);
        Self([x, 0.0, 0.0, 0.0, y, 0.0])
    }

    pub(super) fn mirror(size: Size) -> Self {
        Self([-1.0, 0.0, size.width as f64, 0.0, 1.0, 0.0])
    }

    pub(super) fn upside_down(size: Size) -> Self {
        Self([1.0, 0.0, 0.0, 0.0, -1.0, size.height as f64])
    }

    /// About the frame's centre.
    pub(super) fn rotation(degrees: f64, size: Size) -> Self {
        let (sin, cos) = degrees.to_radians().sin_cos();
        let (x, y) = (size.width as f64 / 2.0, size.height as f64 / 2.0);
        Self([cos, sin, x - cos * x - sin * y, -sin, cos, y + sin * x - cos * y])
    }

    /// A rotation onto the smallest canvas that holds the frame and shares its centre.
    pub(super) fn expanding_rotation(degrees: f64, size: Size) -> (Self, Size) {
        let Self([cos, sin, c, _, _, f]) = Self::rotation(degrees, size);
        let margin = |side: usize, other: usize| {
            let reach = side as f64 * cos.abs() + other as f64 * sin.abs();
            ((reach - side as f64) / 2.0).ceil()
        };
        let (left, top) = (margin(size.width, size.height), margin(size.height, size.width));
        let canvas = Size {
            height: (size.height as f64 + 2.0 * top) as usize,
            width: (size.width as f64 + 2.0 * left) as usize,
        };
        (
            Self([cos, sin, c - cos * left - sin * top, -sin, cos, f + sin * left - cos * top]),
            canvas,
        )
    }

    /// Scale and rotate about the frame's centre, and then shift by pixels.
    pub(super) fn similarity(shift: (f64, f64), scale: f64, degrees: f64, size: Size) -> Self {
        let (sin, cos) = degrees.to_radians().sin_cos();
        let (sin, cos) = (sin / scale, cos / scale);
        let (x, y) = (size.width as f64 / 2.0, size.height as f64 / 2.0);
        let (to_x, to_y) = (x + shift.0, y + shift.1);
        Self([cos, sin, x - cos * to_x - sin * to_y, -sin, cos, y + sin * to_x - cos * to_y])
    }

    /// Bilinear, with the frame mirrored about its outermost pixels.
    pub(super) fn interpolate(&self, from: &[u8], to: &mut [u8], size: Size) {
        let [a, b, c, d, e, f] = self.0;
        let (from, Size { height, width }) = (from.as_chunks::<3>().0, size);
        for (row, out) in to.as_chunks_mut::<3>().0.chunks_exact_mut(width).enumerate() {
            let centre = row as f64 + 0.5;
            let mut x = fixed(a * 0.5 + b * centre + c - 0.5);
            let mut y = fixed(d * 0.5 + e * centre + f - 0.5);
            let (dx, dy) = (fixed(a), fixed(d));
            for pixel in out {
                let [left, right] = [0, 1].map(|k| reflect((x >> POINT) + k, width));
                let [upper, lower] = [0, 1].map(|k| reflect((y >> POINT) + k, height) * width);
                *pixel = blend(from, [left, right], [upper, lower], [x, y]);
                (x, y) = (x + dx, y + dy);
            }
        }
    }

    /// Bilinear, from the `picture` in a `canvas`, and black outside that.
    pub(super) fn interpolate_within(
        &self,
        (from, canvas): (&[u8], Size),
        picture: [f32; 4],
        to: &mut [u8],
        size: Size,
    ) {
        let [a, b, c, d, e, f] = self.0;
        let (from, (dx, dy)) = (from.as_chunks::<3>().0, (fixed(a), fixed(d)));
        let [left, top, right, bottom] = picture.map(|edge| fixed(edge.into()));
        let is_inside = |x, y| (left..right).contains(&x) && (top..bottom).contains(&y);
        // The pixels that the picture touches.
        let pixels = |from: i64, to: i64, side: usize| {
            (from >> POINT).max(0)..(((to - 1) >> POINT) + 1).min(side as i64)
        };
        let (across, down) =
            (pixels(left, right, canvas.width), pixels(top, bottom, canvas.height));
        // The two pixels whose centres lie around a coordinate.
        let around = |at: i64, span: &std::ops::Range<i64>| {
            let first = (at - HALF) >> POINT;
            [first.max(span.start) as usize, (first + 1).min(span.end - 1) as usize]
        };
        for (row, out) in to.as_chunks_mut::<3>().0.chunks_exact_mut(size.width).enumerate() {
            let centre = row as f64 + 0.5;
            let (mut x, mut y) = (fixed(a * 0.5 + b * centre + c), fixed(d * 0.5 + e * centre + f));
            for pixel in out {
                *pixel = if is_inside(x, y) {
                    let lines = around(y, &down).map(|line| line * canvas.width);
                    blend(from, around(x, &across), lines, [x - HALF, y - HALF])
                } else {
                    [0; 3]
                };
                (x, y) = (x + dx, y + dy);
            }
        }
    }

    /// Nearest neighbour, black outside the frame.
    pub(super) fn apply(&self, from: &[u8], size: Size, to: &mut [u8], canvas: Size) {
        let [a, b, c, d, e, f] = self.0;
        let (from, Size { height, width }) = (from.as_chunks::<3>().0, size);
        let (dx, dy) = (fixed(a), fixed(d));
        for (row, out) in to.as_chunks_mut::<3>().0.chunks_exact_mut(canvas.width).enumerate() {
            let centre = row as f64 + 0.5;
            let (mut x, mut y) = (fixed(a * 0.5 + b * centre + c), fixed(d * 0.5 + e * centre + f));
            if (dx, dy) == (1 << POINT, 0) && canvas == size {
                shifted_row(from, out, x >> POINT, (y >> POINT) as usize);
                continue;
            }
            // A negative coordinate wraps to a huge one.
            let inside = |k: &i64| {
                (((x + k * dx) >> POINT) as usize) < width
                    && (((y + k * dy) >> POINT) as usize) < height
            };
            // A line enters and leaves the frame once.
            let first = (0..canvas.width as i64).find(inside).unwrap_or(0);
            let stop = (first..canvas.width as i64).rfind(inside).map_or(0, |last| last + 1);
            out.as_flattened_mut().fill(0);
            (x, y) = (x + first * dx, y + first * dy);
            for pixel in &mut out[first as usize..stop as usize] {
                *pixel = from[(y >> POINT) as usize * width + (x >> POINT) as usize];
                (x, y) = (x + dx, y + dy);
            }
        }
    }
}

/// Four pixels, given by their columns and the starts of their lines, mixed by a point's fractions.
#[inline(always)]
fn blend(from: &[[u8; 3]], columns: [usize; 2], lines: [usize; 2], point: [i64; 2]) -> [u8; 3] {
    let [across, down] = point.map(|at| (at >> (POINT - 8)) as u32 & 255);
    let [upper, lower] = lines.map(|line| columns.map(|column| from[line + column]));
    std::array::from_fn(|channel| {
        let line = |[left, right]: [[u8; 3]; 2]| {
            u32::from(left[channel]) * (256 - across) + u32::from(right[channel]) * across
        };
        ((line(upper) * (256 - down) + line(lower) * down + (1 << 15)) >> 16) as u8
    })
}

fn fixed(value: f64) -> i64 {
    (value * (1u64 << POINT) as f64).round() as i64
}

/// The pixel that stands at `at` when a line of `length` is mirrored at both ends.
fn reflect(at: i64, length: usize) -> usize {
    if (at as usize) < length {
        return at as usize;
    }
    let period = (2 * length as i64 - 2).max(1);
    let folded = at.rem_euclid(period);
    folded.min(period - folded) as usize
}

/// Translations and horizontal shears move whole rows.
fn shifted_row(from: &[[u8; 3]], out: &mut [[u8; 3]], shift: i64, line: usize) {
    out.as_flattened_mut().fill(0);
    let width = out.len();
    if let Some(row) = from.chunks_exact(width).nth(line) {
        let lost = width.min(shift.unsigned_abs() as usize);
        if shift >= 0 {
            out[..width - lost].copy_from_slice(&row[lost..]);
        } else {
            out[lost..].copy_from_slice(&row[..width - lost]);
        }
    }
}
