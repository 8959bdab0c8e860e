//! From packets to display order.

use ffmpeg_next::codec::Id;
use serde::{Deserialize, Serialize};

use super::bitstream::Role;
use super::codec::Codec;
use super::demux::{Container, Demuxer};
use super::headers::Headers;
use super::packets::{Extra, Scan, Stored, median_step};
use super::rounding::Rounding;
use crate::{Cancel, Result};

/// Packets that are decoded at opening to check doubtful timestamps.
const PROBE: usize = 96;
/// No codec moves a frame further than this between file order and display order.
const REORDER: usize = 32;

/// One file's frames. Times are in ticks.
#[derive(Deserialize, Serialize)]
pub(super) struct Timeline {
    pub(super) packets: Vec<Stored>,
    pub(super) extras: Vec<Extra>,
    /// (packet, the headers with which keyframes from there on must be completed).
    pub(super) headers: Vec<(usize, Headers)>,
    /// Ascending packets at which decoding can start, and their times for seeking.
    pub(super) keys: Vec<u32>,
    pub(super) key_times: Vec<i64>,
    /// Never empty.
    pub(super) shown: Shown,
    /// A tick in seconds, as a fraction.
    pub(super) tick: (i32, i32),
    pub(super) rounding: Rounding,
    /// From the first frame shown to the end of the last.
    pub(super) duration: i128,
    /// The median step between frames.
    pub(super) usual_step: i128,
    /// How long the frames would last that the file starts with but cannot show, since they
    /// depend on the file before it.
    pub(super) lead: i128,
    holes: Vec<usize>,
    /// It ends before its container says that it should.
    pub(super) cut_off: bool,
}

/// (display time, packet), in display order.
type Shown = Vec<(i64, usize)>;

impl Timeline {
    /// `None` if the scan left the packets unread and their order is in doubt.
    pub(super) fn new(
        demuxer: &Demuxer,
        mut scan: Scan,
        codec: &mut Codec,
        cancel: &Cancel,
    ) -> Result<Option<Self>> {
        let fault = |cause: &str| demuxer.input.fault(cause);
        let first = first_key(&scan).map_err(fault)?;
        let times = display_times(&scan, first, codec).map_err(fault)?;
        let Some(mut shown) = display_order(demuxer, &mut scan, &times, first, codec, cancel)?
        else {
            return Ok(None);
        };
        for (rank, &(_, packet)) in shown.iter().enumerate() {
            scan.packets[packet].rank = rank as u32;
        }
        codec.expect_delay(reorder_depth(&scan.packets));
        // An entry point must be shown after the one before it.
        let mut keys = vec![first as u32];
        for k in first + 1..scan.packets.len() {
            let (rank, last) = (scan.packets[k].rank, scan.packets[keys[keys.len() - 1] as usize]);
            if scan.timings[k].key && rank != Stored::FRAMELESS && rank > last.rank {
                keys.push(k as u32);
            }
        }
        let seek_time = |&key: &u32| match scan.container {
            Container::Avi => scan.timings[key as usize].dts.unwrap_or(0),
            _ => times[key as usize],
        };
        let key_times = keys.iter().map(seek_time).collect();

        shown.retain(|frame| !scan.timings[frame.1].hidden);
        let (Some(&(start, _)), Some(&(last, last_packet))) = (shown.first(), shown.last()) else {
            return Err(fault("shows no frame"));
        };
        let usual_step = median_step(shown.iter().map(|frame| frame.0)).map_or(1, i128::from);
        let lasts = Some(i128::from(scan.timings[last_packet].duration)).filter(|&ticks| ticks > 0);
        let span = scan.listed_span.map_or(i128::from(last) - i128::from(start), i128::from);
        let duration = span + lasts.unwrap_or(usual_step.max(1));
        let starts: Vec<_> = shown.iter().map(|frame| frame.0).collect();
        let opening = scan.timings.iter().take(first + REORDER);
        let earliest = opening.filter(|t| !t.hidden && !t.frameless).filter_map(|t| t.pts).min();
        Ok(Some(Self {
            keys,
            key_times,
            shown,
            tick: (scan.tick.numerator(), scan.tick.denominator()),
            rounding: Rounding::of(&starts, scan.tick.into()),
            duration: duration.max(scan.stated_duration.unwrap_or(0).into()),
            usual_step,
            lead: (i128::from(start) - i128::from(earliest.unwrap_or(start))).max(0),
            cut_off: scan.cut_off,
            packets: scan.packets,
            extras: scan.extras,
            headers: scan.headers.changes,
            holes: scan.holes,
        }))
    }

    /// The keyframe to start from, as an index into `keys`. In an open GOP, frames that are
    /// stored after a keyframe but shown before it belong to the keyframe before.
    pub(super) fn entry(&self, packet: u32) -> usize {
        let rank = |packet: u32| self.packets[packet as usize].rank;
        self.keys.partition_point(|&key| rank(key) <= rank(packet)).saturating_sub(1)
    }

    /// The last packet whose frame is decoded from the keyframe `entry`.
    pub(super) fn last_packet(&self, entry: usize) -> usize {
        let Some(next_key) = self.keys.get(entry + 1).map(|&key| key as usize) else {
            return self.packets.len() - 1;
        };
        let is_shown_before = |&n: &usize| self.packets[n].rank < self.packets[next_key].rank;
        let mut after = next_key..self.packets.len().min(next_key + REORDER);
        after.rfind(is_shown_before).unwrap_or(next_key - 1)
    }

    /// How many packets lie between this one and the keyframe that it is decoded from.
    pub(super) fn cost(&self, packet: u32) -> u32 {
        packet.saturating_sub(self.keys[self.entry(packet)])
    }

    pub(super) fn is_near_hole(&self, packet: usize) -> bool {
        let next = self.holes.partition_point(|&hole| hole + REORDER < packet);
        self.holes.get(next).is_some_and(|&hole| hole <= packet + REORDER)
    }
}

/// Frames before the first keyframe cannot be shown, so the video starts there.
fn first_key(scan: &Scan) -> std::result::Result<usize, &'static str> {
    let first = scan.timings.iter().position(|timing| timing.key).ok_or("holds no keyframe")?;
    let streamed = matches!(scan.container, Container::Transport | Container::Program);
    let broken = scan.packets[..first].iter().any(|packet| packet.role == Role::Malformed);
    if !streamed && (broken || scan.holes.first() == Some(&0)) {
        return Err("is damaged at its start, so no frame's time is known");
    }
    Ok(first)
}

/// Each packet's display time, as stored or as it follows from the decoding times.
fn display_times(
    scan: &Scan,
    first: usize,
    codec: &Codec,
) -> std::result::Result<Vec<i64>, &'static str> {
    let (ticks, seconds) = (scan.tick.denominator(), scan.tick.numerator());
    if ticks <= 0 || seconds <= 0 {
        return Err("has no time base");
    }
    let second = i64::from(ticks / seconds).max(1);
    let mut decoding = scan.timings[first..].iter().filter_map(|timing| timing.dts);
    let mut previous = i64::MIN;
    if decoding.any(|dts| dts.saturating_add(second) < std::mem::replace(&mut previous, dts)) {
        return Err("has timestamps that run backwards, as in joined recordings; open those as a \
                    list of files instead");
    }
    let mut times = vec![0; scan.timings.len()];
    // A frame that is held back for others is shown when the next such frame is decoded.
    let last = scan.timings[scan.timings.len() - 1];
    let last_lasts = match last.duration {
        ..=0 => scan.usual_decoding_step().unwrap_or(1),
        stated => stated,
    };
    let mut release = last.dts.map(|dts| dts.saturating_add(last_lasts));
    for (k, timing) in scan.timings.iter().enumerate().skip(first).rev() {
        if timing.frameless {
            continue;
        }
        let inferred = if codec.delay == 0 { timing.dts } else { release };
        times[k] = timing.pts.or(inferred).ok_or("has frames without timestamps")?;
        if timing.pts != timing.dts {
            release = timing.dts.or(release);
        }
    }
    Ok(times)
}

/// Trust stored display times; check doubtful ones on the first frames; failing that, decode all.
fn display_order(
    demuxer: &Demuxer,
    scan: &mut Scan,
    times: &[i64],
    first: usize,
    codec: &Codec,
    cancel: &Cancel,
) -> Result<Option<Shown>> {
    let framed = (first..times.len()).filter(|&k| !scan.timings[k].frameless);
    let mut shown: Shown = framed.map(|k| (times[k], k)).collect();
    let in_file_order = shown.is_sorted();
    shown.sort_unstable();
    let untimed = shown.iter().any(|frame| scan.timings[frame.1].pts.is_none());
    let leading = shown[0].1 != first && !scan.timings[shown[0].1].hidden;
    let reorders = codec.delay > 0 && scan.packets.iter().any(|p| p.role == Role::Disposable);
    // B-frames of H.264 and HEVC can nest, so their order does not follow from decoding times.
    let unknowable = reorders && matches!(codec.id(), Id::H264 | Id::HEVC) && in_file_order;
    let has_unshown_frames = codec.id() == Id::VP8;
    if !(untimed || leading || has_unshown_frames || (codec.delay > 0 && in_file_order)) {
        return Ok(Some(shown));
    }
    let output_order = |stop: usize| -> Result<_> {
        let (mut output, intact) = codec.output_order(demuxer, first..stop, cancel)?;
        output.retain(|&packet| !scan.timings[packet].frameless);
        Ok((output, intact))
    };
    if !unknowable {
        let mut stop = times.len().min(first + PROBE);
        stop += usize::from(scan.packets.get(stop).is_some_and(|packet| packet.second_field));
        let (output, intact) = output_order(stop)?;
        // Frames shown before the first keyframe may depend on ones that the file lacks.
        let undecodable =
            |&(time, packet): &(i64, usize)| time < times[first] && !output.contains(&packet);
        let expected: Shown = shown.iter().filter(|frame| !undecodable(frame)).copied().collect();
        let start = expected.iter().map(|frame| frame.1).filter(|&packet| packet < stop);
        if !intact || start.eq(output.iter().copied()) {
            return Ok(Some(expected));
        }
    }
    if scan.unread {
        return Ok(None);
    }
    let (output, intact) = output_order(times.len())?;
    if !intact || !scan.holes.is_empty() || output.is_empty() {
        let cause = "is damaged or cut off, and does not store the order of its frames; copy it \
                     again, or encode what is left of it anew";
        return Err(demuxer.input.fault(cause));
    }
    if codec.id() == Id::MPEG4 {
        // Packed B-frames come out of a later packet than the one that holds them.
        let disposable = scan.packets.iter_mut().filter(|p| p.role == Role::Disposable);
        disposable.for_each(|packet| packet.role = Role::Needed);
    }
    let mut sorted: Vec<_> = output.iter().map(|&packet| times[packet]).collect();
    if untimed && !sorted.is_sorted() || unknowable {
        let decoding = |&packet: &usize| scan.timings[packet].dts.unwrap_or(times[packet]);
        sorted = output.iter().map(decoding).collect();
    }
    sorted.sort_unstable();
    Ok(Some(sorted.into_iter().zip(output).collect()))
}

/// The most frames that are stored before some frame and shown after it.
fn reorder_depth(packets: &[Stored]) -> usize {
    let depth = |k: usize| {
        let later =
            |other: &&Stored| other.rank > packets[k].rank && other.rank != Stored::FRAMELESS;
        packets[k.saturating_sub(REORDER)..k].iter().filter(later).count()
    };
    (0..packets.len()).map(depth).max().unwrap_or(0)
}

#[cfg(test)]
impl Timeline {
    /// Frames without reordering, at these times, with a keyframe at every `gop`-th.
    pub(super) fn plain(times: &[i64], ticks_a_second: i32, last_lasts: i64, gop: usize) -> Self {
        let (role, checksum) = (Role::Needed, None);
        let packet =
            |rank| Stored { offset: 0, size: 1, checksum, rank, role, second_field: false };
        Self {
            packets: (0..times.len() as u32).map(packet).collect(),
            extras: Vec::new(),
            headers: Vec::new(),
            keys: (0..times.len() as u32).step_by(gop).collect(),
            key_times: Vec::new(),
            shown: times.iter().copied().zip(0..).collect(),
            tick: (1, ticks_a_second),
            rounding: Rounding::of(times, 1.0 / f64::from(ticks_a_second)),
            duration: (times[times.len() - 1] - times[0] + last_lasts).into(),
            usual_step: last_lasts.into(),
            lead: 0,
            holes: Vec::new(),
            cut_off: false,
        }
    }
}
