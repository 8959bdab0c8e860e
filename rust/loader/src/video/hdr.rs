//! High dynamic range to the ordinary kind, by ITU-R BT.2100's curves and BT.2408's white.

use std::sync::OnceLock;

use ffmpeg_next::color::{Primaries, TransferCharacteristic};
use ffmpeg_next::frame;

/// Reference white, which becomes an ordinary picture's white.
const WHITE_NITS: f32 = 203.0;
/// The display that HLG is rendered for.
const HLG_NITS: f32 = 1000.0;
/// Light up to this share of white is kept as it is. All above it is squeezed into the rest.
const KNEE: f32 = 0.75;
const BT2020_TO_BT709: [[f32; 3]; 3] =
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]];
const STEPS: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Curve {
    Hlg,
    Pq,
}

/// Functions from 0 to 1, in [`STEPS`] steps.
struct Tables {
    /// From a signal to the display's light, in whites.
    hlg: Vec<f32>,
    pq: Vec<f32>,
    /// From the square root of light to a level, for a display of gamma 2.4.
    levels: Vec<f32>,
}

fn tables() -> &'static Tables {
    static TABLES: OnceLock<Tables> = OnceLock::new();
    let table = |f: fn(f32) -> f32| (0..STEPS).map(|k| f(k as f32 / (STEPS - 1) as f32)).collect();
    TABLES.get_or_init(|| Tables {
        // HLG's gamma is applied to each channel and not to luminance, as FFmpeg's zscale does.
        hlg: table(|signal| {
            let scene = match signal {
                ..=0.5 => signal * signal / 3.0,
                _ => (((signal - 0.559_910_7) / 0.178_832_77).exp() + 0.284_668_92) / 12.0,
            };
            scene.powf(1.2) * HLG_NITS / WHITE_NITS
        }),
        pq: table(|signal| {
            let power = signal.powf(1.0 / 78.843_75);
            let ratio = (power - 0.835_937_5).max(0.0) / (18.851_562 - 18.6875 * power);
            ratio.powf(1.0 / 0.159_301_76) * 10_000.0 / WHITE_NITS
        }),
        levels: table(|root| 255.0 * root.powf(2.0 / 2.4) + 0.5),
    })
}

impl Curve {
    pub(super) fn of(frame: &frame::Video) -> Option<Self> {
        match frame.color_transfer_characteristic() {
            TransferCharacteristic::ARIB_STD_B67 => Some(Self::Hlg),
            TransferCharacteristic::SMPTE2084 => Some(Self::Pq),
            _ => None,
        }
    }

    /// Convert a row of 16-bit, little-endian RGB to 8-bit BT.709.
    pub(super) fn convert(self, primaries: Primaries, from: &[u8], to: &mut [u8]) {
        let Tables { hlg, pq, levels } = tables();
        let curve = if self == Self::Pq { pq } else { hlg };
        let dot = |a: [f32; 3], b: [f32; 3]| a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
        let from = from.as_chunks::<2>().0.as_chunks::<3>().0;
        for (pixel, out) in from.iter().zip(to.as_chunks_mut::<3>().0) {
            let mut light = pixel.map(|bytes| curve[usize::from(u16::from_le_bytes(bytes) >> 4)]);
            if primaries != Primaries::BT709 {
                light = BT2020_TO_BT709.map(|row| dot(row, light).max(0.0));
            }
            // All channels are dimmed alike, which keeps a highlight's hue.
            let peak = light.into_iter().fold(0.0, f32::max);
            if peak > KNEE {
                let squeezed = 1.0 - (1.0 - KNEE) * ((KNEE - peak) / (1.0 - KNEE)).exp();
                light = light.map(|channel| channel * squeezed / peak);
            }
            *out =
                light.map(|channel| levels[(channel.sqrt() * (STEPS - 1) as f32) as usize] as u8);
        }
    }
}
