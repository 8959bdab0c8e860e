//! Which clips go into which batch of which rank.

use std::ops::Range;

use crate::Settings;
use crate::hash::hash;

// Separate the streams of random choices.
const PLACE: u64 = 0;
const CUT: u64 = 1;
const AUGMENT: u64 = 2;

/// One clip of an epoch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub(crate) source: usize,
    /// Its place among the clips that the source gives in this epoch.
    pub(crate) place: usize,
    /// Seeds the augmentation. The clips of a run share it.
    pub(crate) draw: u64,
}

/// The global order of an epoch, given each source's count of clips.
pub(crate) fn order(counts: &[usize], settings: &Settings, epoch: u64) -> Vec<Sample> {
    let key = |stream, source: usize, end: usize| {
        hash([settings.seed, epoch, stream, source as u64, end as u64])
    };
    let length = settings.run_len;
    let mut runs = Vec::new();
    for (source, &count) in counts.iter().enumerate() {
        // The cuts between runs move from epoch to epoch.
        let mut start = 0;
        let mut stop = 1 + (key(CUT, source, 0) % length as u64) as usize;
        while start < count {
            runs.push((source, start..stop.min(count)));
            (start, stop) = (stop, stop + length);
        }
    }
    if settings.shuffle {
        // Short runs go last, so that whole ones are not split between batches.
        runs.sort_by_cached_key(|(source, ends)| {
            (ends.len() < length, key(PLACE, *source, ends.start))
        });
    }
    let samples = runs.into_iter().flat_map(|(source, ends)| {
        let draw = key(AUGMENT, source, ends.start);
        ends.map(move |place| Sample { source, place, draw })
    });
    samples.collect()
}

/// This rank's batches, as ranges of the global order. A range past `count` wraps round.
pub(crate) fn steps(count: usize, settings: &Settings) -> Vec<Range<usize>> {
    let &Settings { batch_size, rank, world_size, .. } = settings;
    let share = |all: Range<usize>| {
        all.start + all.len() * rank / world_size..all.start + all.len() * (rank + 1) / world_size
    };
    let cut = |all: Range<usize>, size: usize| -> Vec<_> {
        let pieces = all.clone().step_by(size).map(|start| start..all.end.min(start + size));
        pieces.filter(|piece| !settings.drop_last || piece.len() == size).collect()
    };
    if !settings.shuffle {
        return cut(share(0..count), batch_size);
    }
    let mut global = cut(0..count, batch_size * world_size);
    // Every rank needs a clip in the last step: borrow from the step before, or else repeat.
    let lacking = global.last().map_or(0, |last| world_size.saturating_sub(last.len()));
    match global.as_mut_slice() {
        [.., before, last] if batch_size > 1 => {
            before.end -= lacking;
            last.start -= lacking;
        }
        [.., last] => last.end += lacking,
        [] => {}
    }
    global.into_iter().map(share).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..Default::default() })]
        #[test]
        fn ranks_cover_each_clip_once(
            count in 6..90usize, batch_size in 2..9usize, world_size in 1..6usize, shuffle: bool,
        ) {
            let ranks: Vec<_> = (0..world_size)
                .map(|rank| Settings { batch_size, rank, world_size, shuffle, ..Default::default() })
                .map(|settings| steps(count, &settings))
                .collect();
            let mut seen: Vec<_> = ranks.iter().flatten().cloned().flatten().collect();
            seen.sort_unstable();
            prop_assert_eq!(seen, (0..count).collect::<Vec<_>>());
            prop_assert!(ranks.iter().flatten().all(|step| (1..=batch_size).contains(&step.len())));
            prop_assert!(!shuffle || ranks.iter().all(|rank| rank.len() == ranks[0].len()));
        }

        #[test]
        fn runs_leave_an_epoch_whole(
            counts in prop::collection::vec(0..30usize, 1..5), run_len in 1..6usize, epoch: u64,
        ) {
            let settings = Settings { shuffle: true, run_len, ..Default::default() };
            let mut seen: Vec<_> =
                order(&counts, &settings, epoch).iter().map(|s| (s.source, s.place)).collect();
            seen.sort_unstable();
            let all = counts.iter().enumerate().flat_map(|(s, &n)| (0..n).map(move |e| (s, e)));
            prop_assert_eq!(seen, all.collect::<Vec<_>>());
        }
    }
}
