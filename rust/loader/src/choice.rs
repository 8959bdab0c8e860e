//! Which of its sources' clips an epoch takes: all, a few of each, or by weight.

use std::ops::Range;

use crate::error::require;
use crate::hash::{hash, uniform};
use crate::{Error, Labels, Numbers, Result, Settings, Source, Weights};

// Separate the streams of random choices, also from those in `order`.
const SHARE: u64 = 3;
const PHASE: u64 = 4;
const PICK: u64 = 5;

/// The clips that one source offers, by their anchors.
pub(crate) struct Candidates {
    /// Ascending positions. `None` is every frame.
    listed: Option<Vec<usize>>,
    /// The caller listed them, so none is passed over for reaching beyond the recording.
    named: bool,
    /// Running sums of the clips' own weights, from 0.
    sums: Option<Vec<f64>>,
    /// The weight of each clip, where they have none of their own.
    weight: f64,
}

impl Candidates {
    /// Whether [`Candidates::new`] needs the source's numbers.
    pub(crate) fn needs_numbers(
        labels: Option<&Labels>,
        ends: Option<&[i64]>,
        weights: Option<&Weights>,
    ) -> bool {
        ends.or(labels.and_then(Labels::numbers)).is_some()
            || matches!(weights, Some(Weights::PerClip(_)))
    }

    /// The `ends`, or else the labelled frames, or else all.
    pub(crate) fn new(
        source: &Source,
        labels: Option<&Labels>,
        ends: Option<&[i64]>,
        weights: Option<&Weights>,
    ) -> Result<Self> {
        let path = source.path();
        let numbers = || &source.about_so_far().expect("it was opened for this").numbers;
        let labelled = labels.and_then(Labels::numbers);
        let locate = |&number: &i64| {
            if labelled.is_some_and(|labelled| labelled.binary_search(&number).is_err()) {
                return Err(Error::frame(path, number, "ends a clip but has no label"));
            }
            let role = if labelled.is_some() { "is labelled" } else { "ends a clip" };
            let missing = || Error::frame(path, number, format!("{role} but is missing"));
            numbers().position_of(number).ok_or_else(missing)
        };
        let listed = ends.or(labelled).map(|ends| ends.iter().map(locate).collect());
        let mut listed: Option<Vec<_>> = listed.transpose()?;
        let (weight, own) = match weights {
            None => (1.0, None),
            Some(Weights::PerSource(weight)) => (*weight, None),
            Some(Weights::PerClip(own)) => (1.0, Some(own)),
        };
        require!(
            own.into_iter().flatten().chain([&weight]).all(|&one| (0.0..1e200).contains(&one)),
            "the weights of {} must be finite, and none negative",
            path.display()
        );
        let mut sums = None;
        if let Some(own) = own {
            let count = listed.as_ref().map_or_else(|| numbers().len(), Vec::len);
            let (name, given) = (path.display(), own.len());
            require!(given == count, "{name} has {count} clips, but {given} weights");
            let mut order: Vec<_> = (0..count).collect();
            order.sort_by_key(|&k| listed.as_ref().map_or(k, |listed| listed[k]));
            sums = Some(running_sums(order.iter().map(|&k| own[k])));
        }
        listed.iter_mut().for_each(|listed| listed.sort_unstable());
        Ok(Self { listed, named: ends.is_some(), sums, weight })
    }

    /// For a video that cannot be opened: as many clips as were given for it, or else one. They
    /// keep their places in the order, and are skipped when their turn comes.
    pub(crate) fn of_broken(
        labels: Option<&Labels>,
        ends: Option<&[i64]>,
        weights: Option<&Weights>,
    ) -> Self {
        let (weight, sums) = match weights {
            None => (1.0, None),
            Some(Weights::PerSource(weight)) => (*weight, None),
            Some(Weights::PerClip(own)) => (1.0, Some(running_sums(own.iter().copied()))),
        };
        let named = ends.or(labels.and_then(Labels::numbers)).map_or(1, <[_]>::len);
        let count = sums.as_ref().map_or(named, |sums| sums.len() - 1);
        Self { listed: Some((0..count).collect()), named: true, sums, weight }
    }

    /// `None` for a video that is not open yet, which has at least one.
    fn count(&self, source: &Source) -> Option<usize> {
        let all = || Some(source.about_so_far()?.numbers.len());
        self.listed.as_ref().map(Vec::len).or_else(all)
    }

    fn position(&self, k: usize) -> usize {
        self.listed.as_ref().map_or(k, |listed| listed[k])
    }

    fn mass(&self, among: &Range<usize>) -> f64 {
        match &self.sums {
            Some(sums) => sums[among.end] - sums[among.start],
            None => self.weight * among.len() as f64,
        }
    }

    /// The clip at which this `share` of the weight `among` some is used up.
    fn quantile(&self, among: Range<usize>, share: f64) -> usize {
        let Some(sums) = &self.sums else {
            return (among.start + (share * among.len() as f64) as usize).min(among.end - 1);
        };
        let wanted =
            (sums[among.start] + share * self.mass(&among)).min(sums[among.end].next_down());
        sums.partition_point(|&sum| sum <= wanted) - 1
    }

    /// Those that repeat no frame for lack of recording; failing that, the one that sees most.
    fn whole(&self, numbers: &Numbers, (before, after): (i64, i64)) -> Range<usize> {
        let count = self.listed.as_ref().map_or(numbers.len(), Vec::len);
        let first_from = |number: i64| {
            let position = numbers.slot(number);
            let rank = |listed: &Vec<usize>| listed.partition_point(|&other| other < position);
            self.listed.as_ref().map_or(position, rank)
        };
        let (first, last) = (numbers.at(0), numbers.at(numbers.len() - 1));
        let mut whole = first_from(first.saturating_add(before))
            ..first_from(last.saturating_sub(after).saturating_add(1));
        if whole.is_empty() {
            let share = before as f64 / (before + after).max(1) as f64;
            let best = first + (share * (last - first) as f64) as i64;
            let best = first_from(best).min(count - 1);
            whole = best..best + 1;
        }
        if self.named || self.mass(&whole) == 0.0 { 0..count } else { whole }
    }
}

fn running_sums(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let sums = values.scan(0.0, |sum, value| {
        *sum += value;
        Some(*sum)
    });
    [0.0].into_iter().chain(sums).collect()
}

/// What every epoch takes its clips from.
pub(crate) struct Choice {
    candidates: Vec<Candidates>,
    /// Each source's clips in an epoch, before any are shared out again by `masses`.
    counts: Vec<usize>,
    /// Running sums of the sources' weights, if those decide their shares of an epoch.
    masses: Option<Vec<f64>>,
}

impl Choice {
    pub(crate) fn new(
        candidates: Vec<Candidates>,
        sources: &[Source],
        settings: &Settings,
    ) -> Result<Self> {
        let offered = candidates.iter().zip(sources);
        let offered: Vec<_> = offered.map(|(one, source)| one.count(source).unwrap_or(1)).collect();
        let mut masses: Vec<_> =
            candidates.iter().zip(&offered).map(|(one, &count)| one.mass(&(0..count))).collect();
        let is_weighted = !settings.weights.is_empty();
        require!(!is_weighted || masses.iter().any(|&mass| mass > 0.0), "all weights are zero");
        let per_clip = candidates.iter().filter(|one| one.sums.is_some()).count();
        let counts = match settings.per_source {
            None => offered,
            Some(each) if per_clip > 0 => {
                require!(
                    per_clip == candidates.len(),
                    "with per_source, give one weight for every source, or an array for every one"
                );
                let counts = masses.iter().map(|&mass| if mass > 0.0 { each } else { 0 }).collect();
                return Ok(Self { candidates, counts, masses: None });
            }
            Some(each) => {
                masses.iter_mut().zip(&offered).for_each(|(mass, &n)| *mass /= n.max(1) as f64);
                offered.iter().map(|&count| if count > 0 { each } else { 0 }).collect()
            }
        };
        Ok(Self {
            candidates,
            counts,
            masses: is_weighted.then(|| running_sums(masses.into_iter())),
        })
    }

    /// Clips in any epoch.
    pub(crate) fn total(&self) -> usize {
        self.counts.iter().sum()
    }

    /// How many clips each source gives in this epoch: its share, rounded up or down by chance.
    pub(crate) fn counts(&self, seed: u64, epoch: u64) -> Vec<usize> {
        let Some(masses) = &self.masses else { return self.counts.clone() };
        let (total, phase) = (self.total(), uniform(hash([seed, epoch, SHARE])));
        let all = masses[masses.len() - 1];
        let so_far = |mass: f64| ((mass / all * total as f64 + phase) as usize).min(total);
        masses.windows(2).map(|pair| so_far(pair[1]) - so_far(pair[0])).collect()
    }

    /// The position of the anchor of the `k`-th of the `count` clips that a source gives.
    pub(crate) fn anchor(
        &self,
        (source, numbers): (usize, &Numbers),
        (k, count): (usize, usize),
        settings: &Settings,
        epoch: u64,
    ) -> usize {
        let candidates = &self.candidates[source];
        let draw = |stream, k: usize| hash([settings.seed, epoch, stream, source as u64, k as u64]);
        // Each pick is from its own stretch of the source, so that they do not crowd together.
        let in_stretch = |bits| (k as f64 + uniform(bits)) / count as f64;
        if settings.per_source.is_none() {
            let all = 0..candidates.listed.as_ref().map_or(numbers.len(), Vec::len);
            let by_weight = || candidates.quantile(all, in_stretch(draw(PHASE, 0)));
            return candidates.position(if self.masses.is_some() { by_weight() } else { k });
        }
        let whole = candidates.whole(numbers, settings.shape().reach());
        let (first, choices) = (whole.start, whole.len());
        candidates.position(if !settings.shuffle {
            let share = if count == 1 { 0.5 } else { k as f64 / (count - 1) as f64 };
            first + (share * (choices - 1) as f64).round() as usize
        } else if candidates.sums.is_some() {
            candidates.quantile(whole, in_stretch(draw(PICK, k)))
        } else {
            // Stretches of whole clips never repeat one, and turning them evens out their lengths.
            let (start, stop) = (k * choices / count, (k + 1) * choices / count);
            let picked = start + draw(PICK, k) as usize % (stop - start).max(1);
            first + (picked + draw(PHASE, 0) as usize % choices) % choices
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use crate::Anchor;

    fn every_frame() -> Candidates {
        Candidates { listed: None, named: false, sums: None, weight: 1.0 }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..Default::default() })]

        #[test]
        fn a_few_clips_of_a_source_are_distinct_and_lie_inside_it(
            (clip_len, stride, each) in (1..9usize, 1..4usize, 1..6usize),
            spare in 0..50usize,
            anchor in prop::sample::select(&[Anchor::End, Anchor::Centre, Anchor::Start]),
            shuffle: bool,
            (seed, epoch) in any::<(u64, u64)>(),
        ) {
            let per_source = Some(each);
            let settings =
                Settings { clip_len, stride, anchor, per_source, shuffle, seed, ..Default::default() };
            let numbers = Numbers::Counted((clip_len - 1) * stride + each + spare);
            let choice = Choice { candidates: vec![every_frame()], counts: vec![each], masses: None };
            let mut anchors = std::collections::BTreeSet::new();
            for k in 0..each {
                let anchor = choice.anchor((0, &numbers), (k, each), &settings, epoch);
                let clip: Vec<_> = settings.shape().clip(&numbers, anchor).collect();
                prop_assert!(clip.windows(2).all(|pair| pair[1] == pair[0] + stride));
                prop_assert!(anchors.insert(anchor));
            }
        }

        #[test]
        fn weights_keep_the_epochs_length_and_give_each_source_its_share(
            weights in prop::collection::vec(prop_oneof![Just(0.0), 0.1..10.0f64], 0..8),
            total in 1..500usize,
            (seed, epoch) in any::<(u64, u64)>(),
        ) {
            let weights: Vec<_> = weights.into_iter().chain([1.0]).collect();
            let masses = Some(running_sums(weights.iter().copied()));
            let choice = Choice { candidates: Vec::new(), counts: vec![total], masses };
            let (counts, all) = (choice.counts(seed, epoch), weights.iter().sum::<f64>());
            prop_assert_eq!(counts.iter().sum::<usize>(), total);
            for (count, weight) in counts.into_iter().zip(weights) {
                prop_assert!((count as f64 - weight / all * total as f64).abs() < 1.0);
            }
        }
    }
}
