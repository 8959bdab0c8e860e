//! The rule that turns one frame of a clip, its anchor, into all its frames.

use crate::Numbers;

/// Where in its clip the frame lies that names it and gives it its labels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Anchor {
    /// Last, so that the clip is causal.
    #[default]
    End,
    /// At `length / 2`.
    Centre,
    /// First.
    Start,
}

/// The form of all clips of a loader.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) length: usize,
    pub(crate) stride: usize,
    pub(crate) anchor: Anchor,
}

impl Shape {
    /// The anchor's place in a clip.
    pub(crate) fn anchor_slot(self) -> usize {
        match self.anchor {
            Anchor::End => self.length - 1,
            Anchor::Centre => self.length / 2,
            Anchor::Start => 0,
        }
    }

    /// How many frame numbers a clip reaches before its anchor, and after it.
    pub(crate) fn reach(self) -> (i64, i64) {
        let before = self.anchor_slot();
        ((before * self.stride) as i64, ((self.length - 1 - before) * self.stride) as i64)
    }

    /// Positions of the frames of the clip whose anchor is at position `anchor`.
    ///
    /// A slot whose frame does not exist takes the nearest toward the anchor. That is edge-repeat
    /// and the treatment of gaps in one rule, and it never leaves the clip's window.
    pub(crate) fn clip(self, numbers: &Numbers, anchor: usize) -> impl Iterator<Item = usize> {
        (0..self.length).map(move |slot| {
            let offset = (slot * self.stride) as i64 - self.reach().0;
            let wanted = numbers.at(anchor).saturating_add(offset);
            match offset {
                ..=0 => numbers.slot(wanted),
                _ => numbers.position_of(wanted).unwrap_or_else(|| numbers.slot(wanted) - 1),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    #[test]
    fn the_edges_repeat_and_gaps_take_the_frame_toward_the_anchor() {
        let numbers = Numbers::Listed([3, 4, 7, 8].into());
        let clip = |anchor, length, at| {
            Shape { length, stride: 1, anchor }.clip(&numbers, at).collect::<Vec<_>>()
        };
        assert_eq!(clip(Anchor::End, 4, 1), [0, 0, 0, 1]);
        assert_eq!(clip(Anchor::End, 5, 3), [1, 2, 2, 2, 3]);
        assert_eq!(clip(Anchor::Start, 6, 1), [1, 1, 1, 2, 3, 3]);
        assert_eq!(clip(Anchor::Centre, 4, 1), [0, 0, 1, 1]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..Default::default() })]
        #[test]
        fn a_clip_is_ordered_and_inside_its_window(
            numbers in prop::collection::btree_set(0..200i64, 1..60),
            at: prop::sample::Index,
            length in 1..10usize,
            stride in 1..5usize,
            anchor in prop::sample::select(&[Anchor::End, Anchor::Centre, Anchor::Start]),
        ) {
            let numbers = Numbers::Listed(numbers.into_iter().collect());
            let (at, shape) = (at.index(numbers.len()), Shape { length, stride, anchor });
            let positions: Vec<_> = shape.clip(&numbers, at).collect();
            let (before, after) = shape.reach();
            prop_assert!(positions.is_sorted());
            prop_assert_eq!(positions[shape.anchor_slot()], at);
            prop_assert!(numbers.at(at) - numbers.at(positions[0]) <= before);
            prop_assert!(numbers.at(positions[length - 1]) - numbers.at(at) <= after);
        }
    }
}
