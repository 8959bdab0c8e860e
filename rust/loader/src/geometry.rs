//! Frame sizes and sampling rates, with their limits.

use std::fmt;

use crate::error::{Result, require};

const MAX_SIDE: usize = 16_384;
/// Twice an 8K frame.
pub(crate) const MAX_PIXELS: usize = 1 << 26;

/// The size of a frame in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub(crate) height: usize,
    pub(crate) width: usize,
}

impl Size {
    /// A size of at most 16,384 pixels a side and 2^26 in all.
    pub fn new(height: usize, width: usize) -> Result<Self> {
        let sides = 1..=MAX_SIDE;
        require!(
            sides.contains(&height) && sides.contains(&width) && height * width <= MAX_PIXELS,
            "a frame size of {width}x{height} is outside the limits \
             (1 to {MAX_SIDE} pixels a side, {MAX_PIXELS} in all)"
        );
        Ok(Self { height, width })
    }

    /// Height and width.
    pub fn shape(self) -> (usize, usize) {
        (self.height, self.width)
    }

    /// Width over height.
    pub(crate) fn aspect(self) -> f64 {
        self.width as f64 / self.height as f64
    }

    /// Bytes of one RGB frame.
    pub fn bytes(self) -> usize {
        self.height * self.width * 3
    }
}

/// Samples per second, as an exact fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub(crate) samples: u32,
    pub(crate) seconds: u32,
}

impl Rate {
    /// `samples` samples every `seconds` seconds; at most 1,000 a second.
    pub fn new(samples: u32, seconds: u32) -> Result<Self> {
        require!(
            samples > 0 && seconds > 0 && u64::from(samples) <= 1000 * u64::from(seconds),
            "fps must be above 0 and at most 1000, not {samples}/{seconds}"
        );
        Ok(Self { samples, seconds })
    }

    /// As a number.
    pub fn per_second(self) -> f64 {
        f64::from(self.samples) / f64::from(self.seconds)
    }

    /// Numerator and denominator.
    pub fn fraction(self) -> (u32, u32) {
        (self.samples, self.seconds)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.per_second())
    }
}
