//! Colour operations. Those that use statistics take them from each frame, as torchvision does.

use multiversion::multiversion;

use crate::Size;
use crate::hash::hash;

/// ITU-R 601 luma weights, in 1/65536.
const LUMA: [u32; 3] = [19_595, 38_470, 7_471];
/// Fractional bits of a fixed-point blend factor.
const POINT: u32 = 12;

/// An operation that maps each channel's levels on their own.
pub(super) enum Tone {
    Brightness(f32),
    Contrast(f32),
    /// Low bits to clear.
    Posterize(u32),
    /// Levels from this one up are inverted.
    Solarize(f32),
    AutoContrast,
    Equalize,
}

type Histogram = [u32; 256];

/// Per channel, the level that each level of the frame becomes.
pub(super) struct Table([[u8; 256]; 3]);

fn levels(map: impl Fn(f32) -> f32) -> [u8; 256] {
    std::array::from_fn(|level| map(level as f32) as u8)
}

impl Table {
    pub(super) fn new() -> Self {
        Self([levels(|level| level); 3])
    }

    /// Follow what the table does so far with `tone`.
    pub(super) fn then(&mut self, tone: &Tone, frame: &[u8]) {
        let next = match *tone {
            Tone::Brightness(factor) => [levels(|v| v * factor); 3],
            Tone::Posterize(bits) => [levels(|v| f32::from(v as u8 >> bits << bits)); 3],
            Tone::Solarize(from) => [levels(|v| if v >= from { 255.0 - v } else { v }); 3],
            Tone::AutoContrast => self.histograms(frame).map(|counts| stretch(&counts)),
            Tone::Equalize => self.histograms(frame).map(|counts| equalize(&counts)),
            Tone::Contrast(factor) => {
                let sums = self.histograms(frame).map(|counts| {
                    (0..).zip(counts).map(|(level, n)| level * u64::from(n)).sum::<u64>()
                });
                let luma: u64 = sums.iter().zip(LUMA).map(|(sum, w)| sum * u64::from(w)).sum();
                let mean = (luma as f64 / 65_536.0 / (frame.len() / 3) as f64).round() as f32;
                [levels(|v| mean + factor * (v - mean)); 3]
            }
        };
        for (channel, next) in self.0.iter_mut().zip(next) {
            *channel = channel.map(|level| next[usize::from(level)]);
        }
    }

    /// The histograms that the frame would have after this table.
    fn histograms(&self, frame: &[u8]) -> [Histogram; 3] {
        // Neighbours are often equal, and would wait for each other on a shared counter.
        let mut before = [[0; 256]; 12];
        let (blocks, rest) = frame.as_chunks::<12>();
        for block in blocks {
            (0..12).for_each(|k| before[k][usize::from(block[k])] += 1);
        }
        rest.iter().enumerate().for_each(|(k, &level)| before[k][usize::from(level)] += 1);
        let mut after = [[0; 256]; 3];
        for (k, counts) in before.into_iter().enumerate() {
            let (table, after) = (&self.0[k % 3], &mut after[k % 3]);
            table.iter().zip(counts).for_each(|(&to, n)| after[usize::from(to)] += n);
        }
        after
    }

    pub(super) fn apply(&self, frame: &mut [u8]) {
        // Four pixels are three words. A word is put together from tables that are shifted already.
        let shifted: [[u32; 256]; 12] =
            std::array::from_fn(|k| self.0[k % 3].map(|level| u32::from(level) << (k % 4 * 8)));
        let (blocks, rest) = frame.as_chunks_mut::<12>();
        for block in blocks {
            for (word, tables) in
                block.as_chunks_mut::<4>().0.iter_mut().zip(shifted.as_chunks::<4>().0)
            {
                let parts =
                    word.iter().zip(tables).map(|(&level, table)| table[usize::from(level)]);
                *word = parts.fold(0, |all, part| all | part).to_le_bytes();
            }
        }
        for (k, level) in rest.iter_mut().enumerate() {
            *level = self.0[k % 3][usize::from(*level)];
        }
    }
}

fn stretch(counts: &Histogram) -> [u8; 256] {
    let low = counts.iter().position(|&n| n > 0).unwrap_or(0) as f32;
    let high = counts.iter().rposition(|&n| n > 0).unwrap_or(0) as f32;
    levels(|v| if high > low { (v - low) * 255.0 / (high - low) } else { v })
}

fn equalize(counts: &Histogram) -> [u8; 256] {
    let brightest = counts.iter().rfind(|&&n| n > 0).unwrap_or(&0);
    let step = (counts.iter().sum::<u32>() - brightest) / 255;
    if step == 0 {
        return levels(|v| v);
    }
    let mut below = step / 2;
    counts.map(|n| {
        let level = (below / step).min(255);
        below += n;
        level as u8
    })
}

fn fixed(factor: f32) -> i32 {
    (factor * (1 << POINT) as f32).round() as i32
}

#[inline(always)]
fn blend(base: i32, value: u8, factor: i32) -> u8 {
    (base + (((i32::from(value) - base) * factor) >> POINT)).clamp(0, 255) as u8
}

/// Move each pixel away from its grey.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn saturate(frame: &mut [u8], factor: f32) {
    let factor = fixed(factor);
    for [r, g, b] in frame.as_chunks_mut::<3>().0 {
        let luma = u32::from(*r) * LUMA[0] + u32::from(*g) * LUMA[1] + u32::from(*b) * LUMA[2];
        let grey = ((luma + 32_768) >> 16) as i32;
        (*r, *g, *b) = (blend(grey, *r, factor), blend(grey, *g, factor), blend(grey, *b, factor));
    }
}

/// Move each inner pixel away from a 3x3 blur that weighs the centre five times.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn sharpen(from: &[u8], to: &mut [u8], size: Size, factor: f32) {
    if size.height < 3 || size.width < 3 {
        return;
    }
    let (pitch, factor) = (size.width * 3, fixed(factor));
    let (inner, mut columns) = (pitch - 6, vec![0u16; pitch]);
    for y in 1..size.height - 1 {
        let [above, row, below] = [y - 1, y, y + 1].map(|y| &from[y * pitch..][..pitch]);
        for x in 0..pitch {
            columns[x] = u16::from(above[x]) + u16::from(row[x]) + u16::from(below[x]);
        }
        let [left, middle, right] = [0, 3, 6].map(|x| &columns[x..][..inner]);
        let (centre, out) = (&row[3..][..inner], &mut to[y * pitch + 3..][..inner]);
        for x in 0..inner {
            let blur = (left[x] + middle[x] + right[x] + 4 * u16::from(centre[x]) + 6) / 13;
            out[x] = blend(i32::from(blur), centre[x], factor);
        }
    }
}

/// Add to each pixel's hue (in turns), saturation (of 1) and value (of 255). Greys stay grey.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn shift_hsv(frame: &mut [u8], turns: f32, saturation: f32, value: f32) {
    for pixel in frame.as_chunks_mut::<3>().0 {
        let [r, g, b] = pixel.map(f32::from);
        let brightest = r.max(g).max(b);
        let chroma = brightest - r.min(g).min(b);
        let (primary, lean) = if brightest == r {
            (0.0, g - b)
        } else if brightest == g {
            (2.0, b - r)
        } else {
            (4.0, r - g)
        };
        let sixths = primary + lean / chroma.max(1.0) + 6.0 * turns;
        let shifted = (chroma / brightest.max(1.0) + saturation).clamp(0.0, 1.0);
        let saturation = if chroma > 0.0 { shifted } else { 0.0 };
        let value = (brightest + value).clamp(0.0, 255.0);
        *pixel = [5.0, 3.0, 1.0].map(|phase| {
            let at = sixths + phase;
            let at = at - 6.0 * (at / 6.0).floor();
            (value * (1.0 - saturation * at.min(4.0 - at).clamp(0.0, 1.0)) + 0.5) as u8
        });
    }
}

/// Add Gaussian noise to each channel of each pixel.
pub(super) fn add_noise(frame: &mut [u8], deviation: f32, seed: u64) {
    // Twelve random bits choose among 4,096 equally likely amounts, so one hash serves five levels.
    let amounts = normal_quantiles().map(|quantile| (quantile * deviation).round() as i16);
    for (k, levels) in (0..).zip(frame.chunks_mut(5)) {
        let mut bits = hash([seed.wrapping_add(k)]);
        for level in levels {
            *level = (i16::from(*level) + amounts[bits as usize % 4096]).clamp(0, 255) as u8;
            bits >>= 12;
        }
    }
}

/// The standard normal's quantiles, by Tukey's lambda approximation: within 0.02 up to 2.5.
fn normal_quantiles() -> [f32; 4096] {
    thread_local! {
        static QUANTILES: [f32; 4096] = std::array::from_fn(|k| {
            let share = (k as f32 + 0.5) / 4096.0;
            4.91 * (share.powf(0.14) - (1.0 - share).powf(0.14))
        });
    }
    QUANTILES.with(|quantiles| *quantiles)
}
