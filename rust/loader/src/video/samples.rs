//! From the frames of files that follow each other to samples: at a rate, by time, or all.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use super::packets::MAX_FRAMES;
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
            spans.push(Span { timeline, time: start..end, tick, frames_before });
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
                    let shown = Shown { frame: samples.len(), seconds, until };
                    samples.push(Sample { packet: None, shown, ..sample });
                }
            }
        }
        Ok(samples)
    }

    /// Frames per second on average: a usual rate, such as 30000/1001, if times rounded to the
    /// millisecond could have come from that.
    pub(super) fn own_rate(&self) -> Rate {
        let (count, duration) = (self.frame_count(), self.duration());
        let average = count as f64 / duration;
        let whole = average.round().clamp(1.0, 1e6) as u32;
        let error = |rate: &Rate| (count as f64 / rate.per_second() - duration).abs();
        let usual =
            [(whole, 1), (whole * 1000, 1001)].map(|(samples, seconds)| Rate { samples, seconds });
        let nearest = usual[usize::from(error(&usual[1]) < error(&usual[0]))];
        if error(&nearest) < 0.0015 {
            return nearest;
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
            0 => self.next_start(place, rank),
            _ => start + span.usual_step(),
        };
        let (seconds, until) = (self.seconds(start), self.seconds(until));
        Sample {
            part: place as u32,
            packet: Some(span.timeline.shown[rank].1 as u32),
            shown: Shown { frame: span.frames_before + rank, seconds, until },
        }
    }

    /// The last frame that starts at or before `instant` and the slack.
    fn on_screen(&self, instant: i128) -> Sample {
        let instant = instant + self.slack();
        let place = self.spans.partition_point(|span| span.time.start <= instant) - 1;
        let span = &self.spans[place];
        let (rank, timeline) = (span.started_by(instant) - 1, span.timeline);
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
