//! From the frames of files that follow each other to samples: at a rate, by time, or all.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use super::packets::MAX_FRAMES;
use super::rounding::{Rounding, usual_rates};
use super::timeline::Timeline;
use crate::{Rate, SLACK, Shown};

const MAX_HOURS: i128 = 100;
const SLACKS_A_SECOND: i128 = 1_000_000 / SLACK.as_micros() as i128;

/// The frame that a sample shows.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) part: u32,
    /// `None` if the frame is lost.
    pub(super) packet: Option<u32>,
    pub(super) shown: Shown,
}

/// A part's frames on the recording's clock.
struct Span<'a> {
    timeline: &'a Timeline,
    /// From its first frame to the end of its last.
    time: Range<i128>,
    tick: i128,
    second: i128,
    frames_before: usize,
}

impl Span<'_> {
    fn when(&self, time: i64) -> i128 {
        let ticks = i128::from(time) - i128::from(self.timeline.shown[0].0);
        ticks.saturating_mul(self.tick).saturating_add(self.time.start)
    }

    fn start_of(&self, rank: usize) -> i128 {
        self.when(self.timeline.shown[rank].0)
    }

    /// When a frame counts as started: at its timestamp, or sooner if that was rounded up so far
    /// that the slack would not find the frame at its nominal time.
    fn due(&self, rank: usize) -> i128 {
        let (start, slack) = (self.start_of(rank), self.second / SLACKS_A_SECOND);
        let nominal = match self.timeline.rounding {
            Rounding::Negligible => return start,
            Rounding::Steady(frames, seconds) => {
                let elapsed = self.second.saturating_mul(rank as i128 * i128::from(seconds));
                self.time.start + elapsed / i128::from(frames)
            }
            Rounding::Uneven => (start - self.tick / 2).max(self.time.start),
        };
        // A tenth of the slack is left for times that were computed in single precision.
        start.min(nominal + slack - slack / 10)
    }

    /// The last frame that is due by `instant`.
    fn last_due_by(&self, instant: i128) -> usize {
        let (started, count) = (self.started_by(instant), self.timeline.shown.len());
        started - 1 + (started..count).take_while(|&rank| self.due(rank) <= instant).count()
    }

    /// How many frames have started by `instant`.
    fn started_by(&self, instant: i128) -> usize {
        self.timeline.shown.partition_point(|frame| self.when(frame.0) <= instant)
    }

    fn usual_step(&self) -> i128 {
        self.timeline.usual_step.saturating_mul(self.tick)
    }
}

/// The parts one after another, in units in which each tick, a period and the slack are whole.
pub(super) struct Clock<'a> {
    spans: Vec<Span<'a>>,
    second: i128,
    period: i128,
    end: i128,
}

impl<'a> Clock<'a> {
    pub(super) fn new(parts: &[&'a Timeline], rate: Option<Rate>) -> Result<Self, String> {
        let mut common = 1;
        for part in parts {
            let ticks = i128::from(part.tick.1);
            common = common / gcd(common, ticks) * ticks;
            if common > 1 << 60 {
                return Err("has parts whose time bases have too little in common".into());
            }
        }
        let (samples, seconds) = rate.map_or((1, 1), Rate::fraction);
        let second = SLACKS_A_SECOND * common * i128::from(samples);
        let period = SLACKS_A_SECOND * common * i128::from(seconds);
        let (mut spans, mut end, mut frames_before) = (Vec::new(), 0i128, 0);
        for &timeline in parts {
            let tick =
                (second / i128::from(timeline.tick.1)).saturating_mul(timeline.tick.0.into());
            let lead = if spans.is_empty() { 0 } else { timeline.lead };
            let start = end.saturating_add(lead.saturating_mul(tick));
            end = start.saturating_add(timeline.duration.saturating_mul(tick));
            spans.push(Span { timeline, time: start..end, tick, second, frames_before });
            frames_before += timeline.shown.len();
        }
        if end > (MAX_HOURS * 3600 * second).min(period.saturating_mul(MAX_FRAMES as i128)) {
            return Err(too_long());
        }
        Ok(Self { spans, second, period, end })
    }

    pub(super) fn duration(&self) -> f64 {
        self.seconds(self.end)
    }

    /// Sample k is the frame on screen at k / rate, while that is before the end.
    pub(super) fn at_rate(&self, tolerance: Duration) -> Vec<Sample> {
        let mut cheapest = Cheapest::new(self, tolerance);
        let instants = (0..).map(|k| k * self.period).take_while(|&instant| instant < self.end);
        instants.map(|instant| cheapest.instead_of(self.on_screen(instant), instant)).collect()
    }

    /// The frame on screen at this time, unless that is outside the recording.
    pub(super) fn at(&self, seconds: f64) -> Option<Sample> {
        let instant = (seconds * self.second as f64).round() as i128;
        let inside = instant >= -self.slack() && seconds < self.duration();
        inside.then(|| self.on_screen(instant))
    }

    /// Each frame once. Those that damage has taken keep their places, so that none moves up.
    pub(super) fn every_frame(&self, tolerance: Duration) -> Result<Vec<Sample>, String> {
        let count = self.frame_count();
        if count > MAX_FRAMES {
            return Err(too_long());
        }
        let (mut cheapest, mut samples) =
            (Cheapest::new(self, tolerance), Vec::with_capacity(count));
        for (place, span) in self.spans.iter().enumerate() {
            for rank in 0..span.timeline.shown.len() {
                let (sample, start) = (self.sample(place, rank), span.start_of(rank));
                let mut taken = cheapest.instead_of(sample, start);
                taken.shown.frame += samples.len() - sample.shown.frame;
                samples.push(taken);
                for k in 1..=self.lost_after(place, rank) as i128 {
                    let [seconds, until] =
                        [k, k + 1].map(|k| self.seconds(start + k * span.usual_step()));
                    let shown = Shown { frame: samples.len(), seconds, since: seconds, until };
                    samples.push(Sample { packet: None, shown, ..sample });
                }
            }
        }
        Ok(samples)
    }

    /// Frames per second on average: a usual rate, such as 30000/1001, if the rounded times could
    /// have come from that.
    pub(super) fn own_rate(&self) -> Rate {
        let (count, duration) = (self.frame_count(), self.duration());
        let average = count as f64 / duration;
        let error = |rate: &Rate| (count as f64 / rate.per_second() - duration).abs();
        let usual = usual_rates(average);
        let nearest = usual[usize::from(error(&usual[1]) < error(&usual[0]))];
        if error(&nearest) < 0.0015 {
            return nearest;
        }
        if let [Span { timeline, .. }] = self.spans[..]
            && let Rounding::Steady(samples, seconds) = timeline.rounding
        {
            return Rate { samples, seconds };
        }
        let frames = count as i128 * self.second;
        let divisor = gcd(frames, self.end);
        match (u32::try_from(frames / divisor), u32::try_from(self.end / divisor)) {
            (Ok(samples), Ok(seconds @ 1..)) => Rate { samples, seconds },
            _ => Rate { samples: ((average * 1e5).round() as u32).max(1), seconds: 100_000 },
        }
    }

    fn frame_count(&self) -> usize {
        let of_part = |(place, span): (usize, &Span)| -> usize {
            (0..span.timeline.shown.len()).map(|rank| 1 + self.lost_after(place, rank)).sum()
        };
        self.spans.iter().enumerate().map(of_part).sum()
    }

    fn slack(&self) -> i128 {
        self.second / SLACKS_A_SECOND
    }

    fn seconds(&self, time: i128) -> f64 {
        time as f64 / self.second as f64
    }

    /// Whether the next file starts in mid-GOP, so that its frames before a keyframe are lost.
    fn next_is_cut(&self, place: usize) -> bool {
        self.spans.get(place + 1).is_some_and(|next| next.timeline.keys[0] > 0)
    }

    /// When the frame after this one starts, or the recording ends.
    fn next_start(&self, place: usize, rank: usize) -> i128 {
        let span = &self.spans[place];
        match span.timeline.shown.get(rank + 1) {
            Some(next) => span.when(next.0),
            None => self.spans.get(place + 1).map_or(self.end, |next| next.time.start),
        }
    }

    /// How many frames would have filled the time that damage has left after this one.
    fn lost_after(&self, place: usize, rank: usize) -> usize {
        let span = &self.spans[place];
        let before_cut = rank + 1 == span.timeline.shown.len() && self.next_is_cut(place);
        if !before_cut && !span.timeline.is_near_hole(span.timeline.shown[rank].1) {
            return 0;
        }
        let (gap, step) = (self.next_start(place, rank) - span.start_of(rank), span.usual_step());
        ((gap + step / 2) / step.max(1) - 1).clamp(0, MAX_FRAMES as i128) as usize
    }

    fn sample(&self, place: usize, rank: usize) -> Sample {
        let span = &self.spans[place];
        let start = span.start_of(rank);
        let until = match self.lost_after(place, rank) {
            0 if rank + 1 < span.timeline.shown.len() => span.due(rank + 1),
            0 => self.next_start(place, rank),
            _ => start + span.usual_step(),
        };
        let [seconds, since, until] = [start, span.due(rank), until].map(|time| self.seconds(time));
        Sample {
            part: place as u32,
            packet: Some(span.timeline.shown[rank].1 as u32),
            shown: Shown { frame: span.frames_before + rank, seconds, since, until },
        }
    }

    /// The last frame that is due at or before `instant` and the slack.
    fn on_screen(&self, instant: i128) -> Sample {
        let instant = instant + self.slack();
        let place = self.spans.partition_point(|span| span.time.start <= instant) - 1;
        let span = &self.spans[place];
        let (rank, timeline) = (span.last_due_by(instant), span.timeline);
        // Beside damage, a frame that stays too long may stand in for a lost one.
        let longest = (timeline.usual_step - timeline.usual_step / 16).saturating_mul(span.tick);
        let overstays = instant - span.start_of(rank) >= longest;
        let cut = instant >= span.time.end && self.next_is_cut(place);
        let lost = cut || (overstays && timeline.is_near_hole(timeline.shown[rank].1));
        let Sample { part, packet, shown } = self.sample(place, rank);
        Sample { part: part + u32::from(cut), packet: packet.filter(|_| !lost), shown }
    }
}

/// Finds, for ascending instants, the frame within the tolerance that lies nearest after its
/// keyframe in the file. Of equals it takes the latest.
struct Cheapest<'a> {
    clock: &'a Clock<'a>,
    tolerance: i128,
    place: usize,
    /// The first of that part's frames that has not been looked at.
    next: usize,
    /// (rank, cost) of the frames that no later one is as cheap as.
    window: VecDeque<(usize, u32)>,
}

impl<'a> Cheapest<'a> {
    fn new(clock: &'a Clock, tolerance: Duration) -> Self {
        let tolerance = (tolerance.as_micros() as i128).saturating_mul(clock.second) / 1_000_000;
        Self { clock, tolerance, place: 0, next: 0, window: VecDeque::new() }
    }

    fn instead_of(&mut self, exact: Sample, instant: i128) -> Sample {
        if self.tolerance == 0 || exact.packet.is_none() {
            return exact;
        }
        // Each part starts with a keyframe, so none of the part before could be cheaper.
        if self.place != exact.part as usize {
            (self.place, self.next) = (exact.part as usize, 0);
            self.window.clear();
        }
        let span = &self.clock.spans[self.place];
        let last = exact.shown.frame - span.frames_before;
        let first = span.started_by(instant - self.tolerance - 1).min(last);
        for rank in self.next.max(first)..=last {
            let cost = span.timeline.cost(span.timeline.shown[rank].1 as u32);
            self.window.truncate(self.window.partition_point(|earlier| earlier.1 < cost));
            self.window.push_back((rank, cost));
        }
        self.next = last + 1;
        self.window.drain(..self.window.partition_point(|frame| frame.0 < first));
        self.clock.sample(self.place, self.window[0].0)
    }
}

fn too_long() -> String {
    format!("is past the limit of {MAX_HOURS} hours or {MAX_FRAMES} samples")
}

fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    /// Ascending milliseconds from 0, at steps too unlike to be one rate.
    fn uneven_times() -> impl Strategy<Value = Vec<i64>> {
        prop::collection::vec(2..400i64, 0..40).prop_map(|steps| {
            let steps = [0, 7, 90].into_iter().chain(steps);
            let sums = steps.scan(0, |time, step| {
                *time += step;
                Some(*time)
            });
            sums.collect()
        })
    }

    fn frames(samples: Vec<Sample>) -> Vec<usize> {
        samples.iter().map(|sample| sample.shown.frame).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..Default::default() })]

        #[test]
        fn a_sample_is_the_frame_on_screen_also_across_files(
            files in prop::collection::vec((uneven_times(), 0..5000i64), 1..4),
            (samples, seconds) in (1..60u32, 1..4u32),
        ) {
            let (mut timelines, mut starts, mut end) = (Vec::new(), Vec::new(), 0);
            for (times, offset) in &files {
                let stored: Vec<_> = times.iter().map(|time| time + offset).collect();
                timelines.push(Timeline::plain(&stored, 1000, 40, 5));
                starts.extend(times.iter().map(|time| time + end));
                end += times[times.len() - 1] + 40;
            }
            // Sample k is at 1000 k seconds / samples milliseconds, and half of one is allowed.
            let (scale, period) = (i64::from(samples), 1000 * i64::from(seconds));
            let instants = (0..).map(|k| k * period).take_while(|&instant| instant < end * scale);
            let on_screen = |instant: i64| {
                starts.iter().filter(|&&start| 2 * start * scale <= 2 * instant + scale).count() - 1
            };
            let parts: Vec<_> = timelines.iter().collect();
            let clock = Clock::new(&parts, Some(Rate { samples, seconds })).unwrap();
            let expected: Vec<_> = instants.map(on_screen).collect();
            prop_assert_eq!(frames(clock.at_rate(Duration::ZERO)), expected);
        }

        #[test]
        fn a_nominal_time_gives_its_frame_however_it_was_rounded(
            (samples, seconds) in prop::sample::select(
                &[(24, 1), (30, 1), (60, 1), (24_000, 1001), (30_000, 1001), (60_000, 1001)]),
            ticks in prop::sample::select(&[70, 100, 250, 600, 1000, 90_000]),
            // Where between two ticks the first frame lay, and which way the muxer rounds.
            phase in 0.0..1.0f64,
            count in 60..400usize,
        ) {
            let rate = Rate { samples, seconds };
            let nominal = |k: usize| k as f64 / rate.per_second();
            let stored = |k: usize| (nominal(k) * f64::from(ticks) + phase).floor() as i64;
            let times: Vec<_> = (0..count).map(stored).collect();
            let timeline = Timeline::plain(&times, ticks, stored(count) - times[count - 1], 12);
            let clock = Clock::new(&[&timeline], Some(rate)).unwrap();
            let sampled = frames(clock.at_rate(Duration::ZERO));
            for (k, &sampled) in sampled.iter().enumerate().take(count) {
                let at = |time: f64| clock.at(time).map(|sample| sample.shown.frame);
                prop_assert_eq!((sampled, at(nominal(k))), (k, Some(k)));
                prop_assert_eq!(at((times[k] - times[0]) as f64 / f64::from(ticks)), Some(k));
            }
        }

        #[test]
        fn exact_ticks_are_not_taken_for_rounded_ones(count in 10..200i64, dropped in 1..9i64) {
            let times: Vec<_> = (0..count).filter(|&tick| tick != dropped).collect();
            let timeline = Timeline::plain(&times, 30, 1, 12);
            let clock = Clock::new(&[&timeline], None).unwrap();
            for (k, &tick) in times.iter().enumerate().skip(1) {
                let just_before = clock.at(tick as f64 / 30.0 - 0.001).unwrap();
                prop_assert_eq!(just_before.shown.frame, k - 1);
            }
        }

        #[test]
        fn a_tolerance_takes_the_cheapest_frame_within_it_and_none_from_the_future(
            times in uneven_times(), gop in 1..12usize, fps in 1..20u32, tolerance in 1..2000i64,
        ) {
            let timeline = Timeline::plain(&times, 1000, 40, gop);
            let clock = Clock::new(&[&timeline], Some(Rate { samples: fps, seconds: 1 })).unwrap();
            let exact = frames(clock.at_rate(Duration::ZERO));
            let cheapest = |(k, &exact): (i64, &usize)| {
                let is_recent = |n: usize| (times[n] + tolerance) * i64::from(fps) >= 1000 * k;
                let allowed = (0..=exact).rev().filter(|&n| n == exact || is_recent(n));
                allowed.min_by_key(|n| n % gop).unwrap()
            };
            let expected: Vec<_> = (0..).zip(&exact).map(cheapest).collect();
            let tolerance = Duration::from_millis(tolerance as u64);
            prop_assert_eq!(frames(clock.at_rate(tolerance)), expected);
        }
    }
}
