//! The numbers of a source's frames.

use std::sync::Arc;

/// Strictly ascending frame numbers.
#[derive(Clone, Debug, PartialEq)]
pub enum Numbers {
    /// This many, from 0 on. They take no memory.
    Counted(usize),
    /// Any, perhaps with gaps.
    Listed(Arc<[i64]>),
}

impl Numbers {
    /// How many there are.
    pub fn len(&self) -> usize {
        match self {
            Self::Counted(count) => *count,
            Self::Listed(numbers) => numbers.len(),
        }
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// All of them, in order.
    pub fn iter(&self) -> impl Iterator<Item = i64> {
        (0..self.len()).map(|position| self.at(position))
    }

    /// The position of the first that is `wanted` or later.
    pub fn slot(&self, wanted: i64) -> usize {
        match self {
            Self::Counted(count) => wanted.clamp(0, *count as i64) as usize,
            Self::Listed(numbers) => slot(numbers, wanted),
        }
    }

    pub(crate) fn at(&self, position: usize) -> i64 {
        match self {
            Self::Counted(_) => position as i64,
            Self::Listed(numbers) => numbers[position],
        }
    }

    pub(crate) fn position_of(&self, number: i64) -> Option<usize> {
        Some(self.slot(number)).filter(|&found| found < self.len() && self.at(found) == number)
    }
}

/// The position, among ascending `numbers`, that stands for an earlier frame of a clip.
pub fn slot(numbers: &[i64], wanted: i64) -> usize {
    numbers.partition_point(|&number| number < wanted)
}
