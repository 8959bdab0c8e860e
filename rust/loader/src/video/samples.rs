//! From the frames of files that follow each other to samples at a rate.

use super::packets::MAX_FRAMES;
use super::timeline::Timeline;
use crate::{Rate, Shown};

const MAX_HOURS: i128 = 100;

/// The frame that a sample shows.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) part: u32,
    /// `None` if the frame is lost.
    pub(super) packet: Option<u32>,
    pub(super) shown: Shown,
}

/// Sample k is the last frame at or before k / rate + 0.5 ms, while k / rate is before the end.
/// Each part starts where the one before it ends.
pub(super) fn sample(parts: &[&Timeline], rate: Rate) -> Result<Vec<Sample>, String> {
    // In these units each part's tick, a sampling period and 0.5 ms are all whole.
    let mut common = 1;
    for part in parts {
        let ticks = i128::from(part.tick.1);
        common = common / gcd(common, ticks) * ticks;
        if common > 1 << 60 {
            return Err("has parts whose time bases have too little in common".into());
        }
    }
    let (samples, seconds) = (i128::from(rate.samples), i128::from(rate.seconds));
    let half_millisecond = common * samples;
    let second = 2000 * half_millisecond;
    let period = 2000 * common * seconds;
    let limit = (MAX_HOURS * 3600 * second).min(period.saturating_mul(MAX_FRAMES as i128));
    let tick =
        |part: &Timeline| (second / i128::from(part.tick.1)).saturating_mul(part.tick.0.into());

    // When each part's first frame is shown, and when the part ends.
    let (mut spans, mut end) = (Vec::new(), 0i128);
    for (k, part) in parts.iter().enumerate() {
        let lead = if k == 0 { 0 } else { part.lead };
        let start = end.saturating_add(lead.saturating_mul(tick(part)));
        end = start.saturating_add(part.duration.saturating_mul(tick(part)));
        spans.push(start..end);
    }
    let count = |before: usize| parts[..before].iter().map(|part| part.shown.len()).sum();
    let frames_before: Vec<usize> = (0..parts.len()).map(count).collect();
    if end > limit {
        return Err(format!("is past the limit of {MAX_HOURS} hours or {MAX_FRAMES} samples"));
    }
    let instants = (0..).map(|k| k * period).take_while(|&instant| instant < end);
    let samples = instants.map(|instant| {
        let instant = instant + half_millisecond;
        let place = spans.partition_point(|span| span.start <= instant) - 1;
        let (part, span) = (parts[place], &spans[place]);
        let (first, tick) = (i128::from(part.shown[0].0), tick(part));
        let when =
            |time: i64| (i128::from(time) - first).saturating_mul(tick).saturating_add(span.start);
        let rank = part.shown.partition_point(|frame| when(frame.0) <= instant) - 1;
        let (time, packet) = part.shown[rank];
        // Beside damage, a frame that stays too long may stand in for a lost one.
        let overstays =
            instant - when(time) >= (part.usual_step - part.usual_step / 16).saturating_mul(tick);
        // The next file starts in mid-GOP, and these are its frames before the first keyframe.
        let cut = instant >= span.end && parts.get(place + 1).is_some_and(|next| next.keys[0] > 0);
        let lost = cut || (overstays && part.is_near_hole(packet));
        Sample {
            part: place as u32 + u32::from(cut),
            packet: (!lost).then_some(packet as u32),
            shown: Shown {
                frame: frames_before[place] + rank,
                seconds: when(time) as f64 / second as f64,
            },
        }
    });
    Ok(samples.collect())
}

fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a } else { gcd(b, a % b) }
}
