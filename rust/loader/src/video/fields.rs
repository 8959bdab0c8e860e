//! Field-coded H.264, in which a frame is two pictures that may come in two packets.
//!
//! Only as much of the headers is read as tells a field from a frame (H.264, 7.3.2.1 and 7.3.3).

use serde::{Deserialize, Serialize};

/// One field's place in the stream.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Field {
    frame_number: u32,
    bottom: bool,
}

impl Field {
    pub(super) fn completes(self, first: Self) -> bool {
        self.frame_number == first.frame_number && self.bottom != first.bottom
    }
}

/// What a slice's header depends on, in a sequence that may hold fields.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub(super) struct Sequence {
    separate_planes: bool,
    frame_number_bits: u32,
}

impl Sequence {
    /// From a sequence parameter set. `None` if the sequence holds frames only.
    pub(super) fn parse(unit: &[u8]) -> Option<Self> {
        let mut bits = Bits::after_header(unit, 1024);
        let profile = bits.fixed(8)?;
        bits.fixed(16)?;
        bits.golomb()?;
        let mut separate_planes = false;
        if !matches!(profile, 66 | 77 | 88) {
            let full_chroma = bits.golomb()? == 3;
            separate_planes = full_chroma && bits.flag()?;
            bits.skip_golombs(2)?;
            bits.flag()?;
            if bits.flag()? {
                bits.skip_scaling_lists(if full_chroma { 12 } else { 8 })?;
            }
        }
        let frame_number_bits = bits.golomb()?.min(12) + 4;
        match bits.golomb()? {
            0 => bits.skip_golombs(1)?,
            1 => {
                bits.flag()?;
                bits.skip_golombs(2)?;
                let cycle = bits.golomb()?;
                bits.skip_golombs(cycle)?;
            }
            _ => {}
        }
        bits.golomb()?;
        bits.flag()?;
        bits.skip_golombs(2)?;
        let frames_only = bits.flag()?;
        (!frames_only).then_some(Self { separate_planes, frame_number_bits })
    }

    /// The field that a slice belongs to, unless it belongs to a frame.
    pub(super) fn field(self, slice: &[u8]) -> Option<Field> {
        let mut bits = Bits::after_header(slice, 24);
        bits.skip_golombs(3)?;
        if self.separate_planes {
            bits.fixed(2)?;
        }
        let frame_number = bits.fixed(self.frame_number_bits)?;
        bits.flag()?.then_some(Field { frame_number, bottom: bits.flag()? })
    }
}

struct Bits {
    bytes: Vec<u8>,
    at: usize,
}

impl Bits {
    /// The start of a unit, without the 3s that keep start codes out of it.
    fn after_header(unit: &[u8], most: usize) -> Self {
        let kept = (1..unit.len().min(most)).filter(|&k| !unit[..=k].ends_with(&[0, 0, 3]));
        Self { bytes: kept.map(|k| unit[k]).collect(), at: 0 }
    }

    fn flag(&mut self) -> Option<bool> {
        let bit = self.bytes.get(self.at / 8)? >> (7 - self.at % 8) & 1;
        self.at += 1;
        Some(bit == 1)
    }

    fn fixed(&mut self, count: u32) -> Option<u32> {
        (0..count).try_fold(0, |value, _| Some(value << 1 | u32::from(self.flag()?)))
    }

    fn golomb(&mut self) -> Option<u32> {
        let zeros = (0..32).find(|_| self.flag() == Some(true))?;
        Some((1 << zeros) - 1 + self.fixed(zeros)?)
    }

    fn skip_golombs(&mut self, count: u32) -> Option<()> {
        (0..count).try_for_each(|_| self.golomb().map(drop))
    }

    fn skip_scaling_lists(&mut self, count: usize) -> Option<()> {
        for list in 0..count {
            if !self.flag()? {
                continue;
            }
            let mut scale = 8u8;
            for _ in 0..if list < 6 { 16 } else { 64 } {
                let code = self.golomb()?;
                let step = code.div_ceil(2) as u8;
                scale =
                    if code % 2 == 1 { scale.wrapping_add(step) } else { scale.wrapping_sub(step) };
                if scale == 0 {
                    break;
                }
            }
        }
        Some(())
    }
}
