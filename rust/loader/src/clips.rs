//! The rule that turns a clip's last frame into all its frames.

/// Positions of the `length` frames of the clip that ends at position `end`.
///
/// Each slot takes the first frame at or after the number it wants. That is edge-repeat at the
/// start and the treatment of gaps in one rule, and it never leaves the clip's window.
pub(crate) fn clip(
    numbers: &[i64],
    end: usize,
    length: usize,
    stride: usize,
) -> impl Iterator<Item = usize> {
    (0..length)
        .rev()
        .map(move |back| slot(&numbers[..end], numbers[end].saturating_sub((back * stride) as i64)))
}

/// The position, among ascending `numbers`, that stands for an earlier frame of a clip.
pub fn slot(numbers: &[i64], wanted: i64) -> usize {
    numbers.partition_point(|&number| number < wanted)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    #[test]
    fn the_start_repeats_and_gaps_take_the_next_frame() {
        let numbers = [3, 4, 7, 8];
        assert_eq!(clip(&numbers, 1, 4, 1).collect::<Vec<_>>(), [0, 0, 0, 1]);
        assert_eq!(clip(&numbers, 3, 5, 1).collect::<Vec<_>>(), [1, 2, 2, 2, 3]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..Default::default() })]
        #[test]
        fn a_clip_is_ordered_and_inside_its_window(
            numbers in prop::collection::btree_set(0..200i64, 1..60),
            end: prop::sample::Index,
            length in 1..10usize,
            stride in 1..5usize,
        ) {
            let numbers: Vec<_> = numbers.into_iter().collect();
            let end = end.index(numbers.len());
            let positions: Vec<_> = clip(&numbers, end, length, stride).collect();
            prop_assert!(positions.is_sorted());
            prop_assert_eq!(positions[length - 1], end);
            prop_assert!(numbers[end] - numbers[positions[0]] <= ((length - 1) * stride) as i64);
        }
    }
}
