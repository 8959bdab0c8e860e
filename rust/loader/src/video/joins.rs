//! Transport streams that were joined byte for byte, as by `cat`.
//!
//! Each part has a clock and packet counters of its own. The counters' jump looks like damage to
//! the demuxer, and the clock's like a gap or like time running backwards.

use std::ops::Range;

use super::demux::Demuxer;
use super::packets::{Scan, TRANSPORT_PACKET, Timing, median_step};

/// In a transport stream's ticks.
const SECOND: i64 = 90_000;
/// At a seam, a longer step is another clock and not a pause. FFmpeg draws the line here too.
const LONGEST_PAUSE: i64 = 10 * SECOND;
/// A longer step is another clock anywhere. FFmpeg takes a far earlier one for wrapped round.
const LONGEST_GAP: i64 = 3600 * SECOND;
/// A stream starts with a few tables, before its first picture.
const TABLES: i64 = 4 * TRANSPORT_PACKET;
const SYNC_BYTE: u8 = 0x47;

/// Move each part's times to follow the part before, and forget the damage at clean seams.
pub(super) fn mend(scan: &mut Scan, demuxer: &Demuxer) {
    let (mut starts, mut seams) = (vec![0], Vec::new());
    let mut previous = None;
    for (k, timing) in scan.timings.iter().enumerate().filter(|(_, timing)| !timing.frameless) {
        let step = timing.dts.zip(previous).map_or(1, |(dts, before)| dts.saturating_sub(before));
        // Packets that were lost just before a keyframe make the counters jump too. The clock then
        // runs on, and the counter does not start again.
        let has_other_clock = !(1..=LONGEST_PAUSE).contains(&step);
        let seam = timing.key
            && is_seam(scan, demuxer, k)
            && (has_other_clock || counts_from_zero(demuxer, scan.packets[k].offset));
        previous = timing.dts.or(previous);
        let backwards = step < -SECOND || (timing.key && step < 0) || (seam && step == 0);
        if backwards || step > LONGEST_GAP || (seam && step > LONGEST_PAUSE) {
            starts.push(k);
        }
        if seam {
            seams.push(k);
        }
    }
    scan.holes.retain(|hole| seams.binary_search(hole).is_err());
    for &seam in &seams {
        // The flag is passed on to all that the parser still held: up to two frames, as fields.
        let held = &mut scan.timings[seam.saturating_sub(4)..seam];
        held.iter_mut().for_each(|timing| timing.corrupt = false);
    }
    let ends = starts[1..].iter().copied().chain([scan.timings.len()]);
    let parts: Vec<Range<usize>> =
        starts.iter().zip(ends).map(|(&start, end)| start..end).collect();
    // One spoilt timestamp jumps away and back. That is no join, and is refused later.
    let is_whole = |part: &Range<usize>| {
        let lone = part.len() == 1 && part.start > 0 && part.end < scan.timings.len();
        !lone && scan.timings[part.clone()].iter().any(|timing| timing.key && timing.pts.is_some())
    };
    if parts.len() == 1 || !parts.iter().all(is_whole) {
        return;
    }
    for pair in parts.windows(2) {
        let (_, end) = extent(&scan.timings[pair[0].clone()]);
        let timings = &mut scan.timings[pair[1].clone()];
        let shift = end - extent(timings).0;
        for timing in timings.iter_mut() {
            timing.pts = timing.pts.map(|pts| pts.saturating_add(shift));
            timing.dts = timing.dts.map(|dts| dts.saturating_add(shift));
        }
        // What comes before its first keyframe would be predicted from the wrong pictures.
        let key = timings.iter().position(|timing| timing.key).expect("the part is whole");
        let key_time = timings[key].pts;
        for (k, timing) in timings.iter_mut().enumerate() {
            timing.frameless |= k < key || (timing.pts.is_some() && timing.pts < key_time);
        }
        if key > 0 {
            scan.holes.push(pair[1].start + key);
        }
    }
    scan.holes.sort_unstable();
    scan.holes.dedup();
}

/// When a part's first frame starts and its last ends.
fn extent(timings: &[Timing]) -> (i64, i64) {
    let framed = timings.iter().filter(|timing| !timing.frameless);
    let mut frames: Vec<_> = framed.filter_map(|t| Some((t.pts?, t.duration))).collect();
    frames.sort_unstable();
    let (last, duration) = frames[frames.len() - 1];
    let usual = || median_step(frames.iter().map(|frame| frame.0)).unwrap_or(1) as i64;
    (frames[0].0, last.saturating_add(if duration > 0 { duration } else { usual() }))
}

/// Whether the transport packet at `offset` has the counter with which a muxer starts.
fn counts_from_zero(demuxer: &Demuxer, offset: i64) -> bool {
    let mut bytes = [0; 8];
    let read = demuxer.input.open().is_ok_and(|file| file.fill(&mut bytes, offset as u64).is_ok());
    // Blu-ray's time code may come before the header.
    let header = if bytes[0] == SYNC_BYTE { &bytes[..4] } else { &bytes[4..] };
    read && header[3] & 0x0f == 0
}

/// Whether the counters jump just before packet `k`, and nothing else is amiss since the last.
fn is_seam(scan: &Scan, demuxer: &Demuxer, k: usize) -> bool {
    let offset = scan.packets[k].offset;
    let Some(before) = scan.packets[..k].iter().map(|p| p.offset).rfind(|&at| at >= 0) else {
        return false;
    };
    let restarts = &demuxer.remarks.restarts;
    let first = restarts.get(restarts.partition_point(|&at| at <= before + TRANSPORT_PACKET));
    if !first.is_some_and(|at| (offset - TABLES..=offset + TRANSPORT_PACKET).contains(at)) {
        return false;
    }
    let mut bytes = vec![0; (offset - before).clamp(0, 1 << 24) as usize];
    let read = demuxer.input.open().is_ok_and(|file| file.fill(&mut bytes, before as u64).is_ok());
    // (packet length, place of the sync byte): plain, and with Blu-ray's time code.
    let in_step = |(length, place): (usize, usize)| {
        bytes.chunks(length).all(|packet| packet.len() == length && packet[place] == SYNC_BYTE)
    };
    read && [(188, 0), (192, 0), (192, 4)].into_iter().any(in_step)
}
