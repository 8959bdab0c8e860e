//! Listing a file's video packets and the damage between them: from an MP4's own index where that
//! is enough, and otherwise in one pass over the file.

use ffmpeg_next::codec::packet::side_data::Type as SideData;
use ffmpeg_next::packet::Ref;
use ffmpeg_next::{Packet, ffi};

use super::bitstream::{Role, Summary, damage_reaches_back};
use super::codec::Codec;
use super::demux::{Container, Demuxer, Entry};
use super::headers::{HeaderLog, Headers};
use super::joins;
use super::packets::{
    Extra, MAX_FRAMES, Scan, Stored, TRANSPORT_PACKET, Timing, median_step, read_at,
};
use crate::{Cancel, Result};

/// Read every packet.
pub(super) fn scan(demuxer: &mut Demuxer, codec: &Codec, cancel: &Cancel) -> Result<Scan> {
    let (mut scan, mut syntax, mut layers) = (Scan::new(demuxer), codec.syntax, Vec::new());
    let mut last_byte = None;
    let mut first_field = None;
    while let Some(packet) = demuxer.next()? {
        cancel.check()?;
        let bytes = packet.data().unwrap_or_default();
        let Summary { role, layer, predicted, pictureless, lone_field, .. } =
            syntax.summarise(bytes);
        if role == Role::Malformed
            && damage_reaches_back(bytes, last_byte)
            && let Some(before) = scan.packets.last_mut()
        {
            before.role = Role::Malformed;
        }
        last_byte = bytes.last().copied();
        layers.push(layer);
        let second_field = lone_field.zip(first_field).is_some_and(|(b, a)| b.completes(a));
        first_field = lone_field.filter(|_| !second_field);
        let (stored, timing) = scan.push(demuxer, &packet, role)?;
        stored.checksum = Some(crc32fast::hash(bytes));
        stored.second_field = second_field;
        timing.frameless = second_field || pictureless;
        timing.key &= !predicted && !timing.frameless;
        if lone_field.is_some() {
            // It may be the field's or the frame's.
            timing.duration = 0;
        }
        let (n, is_key, is_corrupt) = (layers.len() - 1, timing.key, timing.corrupt);
        if scan.extras.last().is_some_and(|extra| extra.packet == n && !extra.is_palette) {
            scan.headers.in_force.forget_parameters();
        }
        let trusted = if role == Role::Malformed || is_corrupt { &[] } else { bytes };
        scan.headers.read(&syntax, n, trusted, is_key);
    }
    if demuxer.late_track > scan.packets.iter().map(|packet| packet.offset).max() {
        let cause = "goes on in another video track, as if unlike recordings were joined; \
                     open those as a list of files instead";
        return Err(demuxer.input.fault(cause));
    }
    // Frames of a higher temporal layer may depend on any frame of a lower one.
    let top = layers.iter().max();
    for (packet, layer) in scan.packets.iter_mut().zip(&layers) {
        if packet.role == Role::Disposable && Some(layer) != top {
            packet.role = Role::Needed;
        }
    }
    scan.finish(demuxer, codec);
    Ok(scan)
}

/// List an MP4's packets from its index. `None` if only their bytes tell enough.
pub(super) fn list(demuxer: &mut Demuxer, codec: &Codec, cancel: &Cancel) -> Result<Option<Scan>> {
    let file = demuxer.input.open()?;
    let length = file.length().map_err(|cause| demuxer.input.fault(cause))? as i64;
    let listed = demuxer.listed();
    let mut syntax = codec.syntax;
    let read = |entry: &Entry| {
        let whole = (0..=length - i64::from(entry.size)).contains(&entry.offset);
        whole.then(|| read_at(&*file, entry.offset, entry.size).ok()?)?
    };
    let Some(first) = listed.first().and_then(read) else { return Ok(None) };
    let first = first.data().unwrap_or_default();
    let headers = Headers::of(&syntax, first);
    let first = syntax.summarise(first);
    let plain_start =
        first.role != Role::Malformed && !first.pictureless && first.lone_field.is_none();
    // Decoding then depends on the encoder's version, which changes where files were joined.
    let needs_version = codec.is_high_444() && headers.name_an_old_x264();
    // Some muxers list any intra frame, or the start of a gradual refresh, as a keyframe. Where
    // none is marked, all count as such.
    let true_keys = match listed.iter().filter(|entry| entry.key).nth(1) {
        Some(second) if codec.syntax.knows_prediction() => {
            let summarise = |packet: Packet| syntax.summarise(packet.data().unwrap_or_default());
            read(second).map(summarise).is_none_or(|second| second.is_entry_point())
        }
        Some(_) => codec.is_intra_only() || listed.iter().any(|entry| !entry.key),
        None => true,
    };
    // Fields that are stored apart, among whole frames, show by their shorter steps.
    let steps = || listed.windows(2).map(|pair| pair[1].dts.abs_diff(pair[0].dts));
    let steady =
        steps().min().zip(steps().max()).is_none_or(|(least, most)| most - least <= most / 4);
    if !plain_start || needs_version || !true_keys || (syntax.may_hold_fields() && !steady) {
        return Ok(None);
    }
    let mut scan = Scan { unread: true, ..Scan::new(demuxer) };
    scan.headers.changes.push((0, headers));
    demuxer.blank(length);
    let mut entries = (0..).zip(&listed).filter(|(_, entry)| entry.size > 0);
    while let Some(packet) = demuxer.next()? {
        cancel.check()?;
        // Those that probing has read already, and one that is cut off, come as they are.
        let offset = packet.position() as i64;
        let Some((k, entry)) = entries.next().filter(|(k, e)| [*k, e.offset].contains(&offset))
        else {
            return Ok(None);
        };
        let (stored, timing) = scan.push(demuxer, &packet, Role::Unread)?;
        timing.key = entry.key;
        if (offset, packet.size()) == (k, 1) {
            stored.offset = entry.offset;
            stored.size = entry.size;
        }
    }
    scan.finish(demuxer, codec);
    Ok(scan.extras.is_empty().then_some(scan))
}

impl Scan {
    fn new(demuxer: &Demuxer) -> Self {
        Self {
            container: demuxer.container,
            tick: demuxer.stream().time_base(),
            packets: Vec::new(),
            timings: Vec::new(),
            extras: Vec::new(),
            headers: HeaderLog::default(),
            holes: Vec::new(),
            listed_span: None,
            cut_off: false,
            stated_duration: None,
            unread: false,
        }
    }

    /// Add what the container says of a packet.
    fn push(
        &mut self,
        demuxer: &Demuxer,
        packet: &Packet,
        mut role: Role,
    ) -> Result<(&mut Stored, &mut Timing)> {
        let n = self.packets.len();
        if n == MAX_FRAMES {
            return Err(demuxer.input.fault(format!("has over {MAX_FRAMES} frames")));
        }
        for extra in packet.side_data() {
            let is_palette = extra.kind() == SideData::Palette;
            if is_palette || extra.kind() == SideData::NewExtraData {
                self.extras.push(Extra { packet: n, is_palette, bytes: extra.data().into() });
                role = if role == Role::Disposable { Role::Needed } else { role };
            }
        }
        // SAFETY: the packet is alive. The wrapper's flags leave this one out.
        let hidden = unsafe { (*packet.as_ptr()).flags } & ffi::AV_PKT_FLAG_DISCARD != 0;
        self.packets.push(Stored {
            offset: packet.position() as i64,
            size: packet.size() as u32,
            checksum: None,
            rank: Stored::FRAMELESS,
            role,
            second_field: false,
        });
        self.timings.push(Timing {
            pts: packet.pts(),
            dts: packet.dts(),
            duration: packet.duration(),
            key: packet.is_key(),
            hidden,
            frameless: false,
            corrupt: packet.is_corrupt(),
        });
        Ok((&mut self.packets[n], &mut self.timings[n]))
    }

    /// Work out what is lost, and what cannot be trusted because of it.
    fn finish(&mut self, demuxer: &Demuxer, codec: &Codec) {
        self.packets.shrink_to_fit();
        match self.container {
            Container::Mp4 | Container::Avi => self.compare_with_index(&demuxer.listed()),
            _ => self.locate_holes(&demuxer.remarks.damage),
        }
        self.compare_with_header(demuxer);
        match self.container {
            Container::Transport => joins::mend(self, demuxer),
            Container::Avi => self.last_the_usual_step(),
            _ => {}
        }
        for (packet, _) in self.packets.iter_mut().zip(&self.timings).filter(|(_, t)| t.corrupt) {
            packet.role = Role::Malformed;
        }
        for &hole in &self.holes {
            let next_is_key = self.timings.get(hole).is_none_or(|timing| timing.key);
            for packet in hole.saturating_sub(1)..hole + usize::from(!next_is_key) {
                self.packets[packet].role = Role::Malformed;
            }
        }
        if codec.delay > 0 {
            self.distrust_held_frames();
        }
        // Two fields stand or fall together.
        for k in 1..self.packets.len() {
            let [before, packet] = [self.packets[k - 1], self.packets[k]];
            if packet.second_field
                && packet.role != Role::Disposable
                && before.role != Role::Malformed
            {
                self.packets[k - 1].role = packet.role;
            }
        }
    }

    /// The median step between the frames' decoding times, unless they do not advance.
    pub(super) fn usual_decoding_step(&self) -> Option<i64> {
        let frames = self.timings.iter().filter(|timing| !timing.frameless);
        let step = median_step(frames.filter_map(|timing| timing.dts))?;
        i64::try_from(step).ok().filter(|&step| step > 0)
    }

    /// An AVI's packets all claim one tick, though empty chunks may fill further ticks after each.
    fn last_the_usual_step(&mut self) {
        if let Some(step) = self.usual_decoding_step() {
            self.timings.iter_mut().for_each(|timing| timing.duration = step);
        }
    }

    /// A frame without a display time takes it from the packets after it, so damage there moves it.
    fn distrust_held_frames(&mut self) {
        let mut held = None;
        for k in 0..self.packets.len() {
            if self.packets[k].role == Role::Malformed
                && let Some(Stored { role, .. }) = held.map(|held: usize| &mut self.packets[held])
            {
                *role = Role::Malformed;
            }
            if self.timings[k].frameless {
                continue;
            } else if self.timings[k].pts.is_none() {
                held = Some(k);
            } else if self.timings[k].pts != self.timings[k].dts {
                held = None;
            }
        }
    }

    /// A cut-off file ends without an error; only its index tells.
    fn compare_with_index(&mut self, listed: &[Entry]) {
        let (Some(first), Some(entry)) = (self.timings.first_mut(), listed.first()) else {
            return;
        };
        // Damage can hide that the first frame is a keyframe, which would move the start.
        first.key |= entry.key && !first.frameless;
        let mut shown = listed.iter().filter(|entry| !entry.hidden).map(|entry| entry.dts);
        let read = self.timings.iter().filter_map(|timing| timing.dts).max();
        if let (Some(start), Some(last)) = (shown.next(), shown.next_back())
            && listed.len() > self.packets.len()
            && read.is_some_and(|read| read < last)
        {
            self.listed_span = Some(last.saturating_sub(start));
            self.holes.push(self.packets.len());
        }
    }

    /// Notice a file that ends too soon, and how long it should have been.
    fn compare_with_header(&mut self, demuxer: &Demuxer) {
        let (count, stream) = (self.packets.len(), demuxer.stream());
        let ends_in_hole = self.holes.last() == Some(&count);
        let ends_in_mid_packet = self.timings.last().is_some_and(|timing| timing.corrupt);
        self.cut_off = match self.container {
            // These state no length, and may stop anywhere.
            Container::Transport | Container::Program => false,
            Container::Avi => {
                // FFmpeg shortens the duration of a file that is smaller than its header says.
                let is_short = (0..stream.frames()).contains(&stream.duration());
                let last = self.timings.last().and_then(|timing| timing.dts).unwrap_or(0);
                ends_in_hole || ends_in_mid_packet || (is_short && last + 1 < stream.frames())
            }
            _ => ends_in_hole || ends_in_mid_packet,
        };
        if let Some(end) = demuxer.stated_end().filter(|_| self.cut_off) {
            let first = self.timings.iter().filter_map(|timing| timing.pts).min();
            let start = first.filter(|_| self.container != Container::Avi).unwrap_or(0);
            self.stated_duration = Some(end.saturating_sub(start));
            if !ends_in_hole {
                self.holes.push(count);
            }
        }
    }

    fn locate_holes(&mut self, complaints: &[i64]) {
        let offsets = self.packets.iter().scan(0, |reached, packet| {
            *reached = packet.offset.max(*reached);
            Some(*reached)
        });
        let offsets: Vec<_> = offsets.collect();
        // A transport stream's packet is judged when the next one has begun.
        let lag = if self.container == Container::Transport { TRANSPORT_PACKET } else { 0 };
        let before = |complaint: &i64| offsets.partition_point(|&offset| offset + lag < *complaint);
        self.holes = complaints.iter().map(before).collect();
        if self.container == Container::Program {
            // These streams have a constant rate, so a jump in time is a loss. It shows at the
            // first stored timestamp; the times since the one before were counted up.
            let mut stamped = 0;
            for k in 1..self.timings.len() {
                let (a, b) = (self.timings[k - 1], self.timings[k]);
                let jumps = |(x, y): (i64, i64)| (y - x - a.duration).abs() >= a.duration;
                if a.duration > 0 && a.dts.zip(b.dts).is_some_and(jumps) {
                    self.holes.extend(stamped + 1..=k);
                }
                if b.key {
                    stamped = k;
                }
            }
        }
        self.holes.sort_unstable();
        self.holes.dedup();
    }
}
