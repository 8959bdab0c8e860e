//! The hash behind every random choice. Stores and resumed runs depend on its exact values.

/// SplitMix64's step: a bijection that spreads each bit over all others.
fn mix(value: u64) -> u64 {
    let mut x = value.wrapping_add(0x9E37_79B9_7F4A_7C15);
    x = (x ^ (x >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    x ^ (x >> 31)
}

/// Hash a sequence; unlike a sum, (seed 1, epoch 0) and (seed 0, epoch 1) are unrelated.
pub(crate) fn hash(parts: impl IntoIterator<Item = u64>) -> u64 {
    parts.into_iter().fold(0, |state, part| mix(mix(state) ^ part))
}

/// From 0 up to 1.
pub(crate) fn uniform(bits: u64) -> f64 {
    (bits >> 11) as f64 / (1u64 << 53) as f64
}
