//! Getting packet number n back out of the file, checked against what the index says of it.

use std::sync::Arc;

use ffmpeg_next::packet::Mut;
use ffmpeg_next::{Packet, ffi};

use super::bitstream::{Role, Syntax, damage_reaches_back};
use super::decode::Fetched;
use super::demux::{Container, Demuxer};
use super::packets::read_at;
use super::part::Part;
use crate::stamp::stamp;
use crate::{Cancel, Content, Result};

/// Reading on through this many packets of another GOP is cheaper than seeking.
const NEAR: usize = 8;
/// The bytes that tell whether a packet starts as it should.
const HEAD: u32 = 32;

/// A session's reader, for the file that it read last.
#[derive(Default)]
pub(super) struct Fetcher {
    part: Arc<()>,
    file: Option<Arc<dyn Content>>,
    /// The file's packets turned out not to lie whole at their offsets.
    scattered: bool,
    /// A demuxer, and the number of the packet that it gives next.
    cursor: Option<(Demuxer, usize)>,
    /// For unread packets: the parameter sets so far.
    syntax: Option<Syntax>,
}

impl Fetcher {
    pub(super) fn is_for(&self, part: &Part) -> bool {
        Arc::ptr_eq(&self.part, &part.identity)
    }

    /// Get ready to fetch from a keyframe on.
    pub(super) fn start(&mut self, part: &Part) {
        if !self.is_for(part) {
            *self = Self { part: part.identity.clone(), ..Self::default() };
        }
        self.syntax = Some(part.index.codec.syntax);
    }

    /// Only a demuxer, which is slow to open, keeps its file.
    pub(super) fn close_file(&mut self) {
        self.file = None;
    }

    pub(super) fn check_unchanged(&mut self, part: &Part) -> Result<()> {
        // Packets that were never read have no checksums to tell. The file is opened first, so
        // that one which takes its place meanwhile is not read.
        if part.index.unread {
            self.file(part)?;
            if stamp(std::slice::from_ref(&part.input))? != part.index.stamp {
                return Err(part.input.changed());
            }
        }
        Ok(())
    }

    /// Packet `n`, unless it is not `needed` and nothing depends on it. Decoding began at `key`.
    pub(super) fn fetch(
        &mut self,
        part: &Part,
        key: usize,
        n: usize,
        needed: bool,
        cancel: &Cancel,
    ) -> Result<Fetched> {
        cancel.check()?;
        let timeline = &part.index.timeline;
        let mut packet = match timeline.packets[n].role {
            Role::Unread => return self.judge(part, key, n, needed),
            Role::Malformed => return Ok(Fetched::Malformed),
            Role::Disposable if !needed => return Ok(Fetched::Disposable),
            _ => match self.direct(part, n)? {
                Some(packet) => packet,
                None => self.demuxed(part, n, cancel)?,
            },
        };
        // A decoder that starts here must also learn what came before.
        if n == key {
            packet = with_headers(part, n, packet);
        }
        for is_palette in [false, true] {
            let so_far = &timeline.extras[..timeline.extras.partition_point(|e| e.packet <= n)];
            let latest = so_far.iter().rfind(|extra| extra.is_palette == is_palette);
            if let Some(extra) = latest.filter(|extra| extra.packet == n || n == key) {
                attach(&mut packet, is_palette, &extra.bytes);
            }
        }
        Ok(Fetched::Picture(packet))
    }

    /// Read a packet for the first time, and judge it as a scan would have.
    fn judge(&mut self, part: &Part, key: usize, n: usize, needed: bool) -> Result<Fetched> {
        let first = n == part.index.timeline.keys[0] as usize;
        let unreadable = || part.input.fault("cannot be read");
        let packet = self.direct(part, n)?.ok_or_else(unreadable)?;
        let bytes = packet.data().unwrap_or_default();
        let syntax = self.syntax.as_mut().expect("start comes first");
        let (summary, syntax) = (syntax.summarise(bytes), *syntax);
        let mut spoilt = false;
        let following = part.index.timeline.packets.get(n + 1);
        if let Some(next) = following.filter(|next| next.role == Role::Unread) {
            let head = self.read(part, next.offset, next.size.min(HEAD))?;
            let head = head.ok_or_else(unreadable)?;
            let head = head.data().unwrap_or_default();
            spoilt = !syntax.starts_well(head, next.size as usize)
                && damage_reaches_back(head, bytes.last().copied());
        }
        Ok(match summary.role {
            _ if spoilt => Fetched::Malformed,
            Role::Malformed => Fetched::Malformed,
            Role::Disposable if !needed && summary.layer == syntax.top_layer => Fetched::Disposable,
            _ if summary.pictureless => Fetched::Pictureless(packet),
            _ if !summary.is_entry_point() && !first => Fetched::Predicted(packet),
            _ if n == key => Fetched::Picture(with_headers(part, n, packet)),
            _ => Fetched::Picture(packet),
        })
    }

    fn file(&mut self, part: &Part) -> Result<&dyn Content> {
        let file = self.file.take().map_or_else(|| part.input.open(), Ok)?;
        Ok(&**self.file.insert(file))
    }

    fn read(&mut self, part: &Part, offset: i64, size: u32) -> Result<Option<Packet>> {
        read_at(self.file(part)?, offset, size).map_err(|cause| part.input.fault(cause))
    }

    /// Where packets lie whole in the file, no demuxer has to be opened.
    fn direct(&mut self, part: &Part, n: usize) -> Result<Option<Packet>> {
        let head = match part.index.container {
            _ if self.scattered => return Ok(None),
            Container::Mp4 | Container::Avi => 0,
            // A block starts with its track, time and flags.
            Container::Matroska => 4,
            _ => return Ok(None),
        };
        let stored = &part.index.timeline.packets[n];
        let packet = self.read(part, stored.offset + head, stored.size)?;
        let packet = packet.filter(|packet| stored.holds(packet.data().unwrap_or_default()));
        self.scattered = packet.is_none();
        Ok(packet)
    }

    fn demuxed(&mut self, part: &Part, n: usize, cancel: &Cancel) -> Result<Packet> {
        let (timeline, track) = (&part.index.timeline, part.index.track);
        let gop = |packet: usize| timeline.keys.partition_point(|&key| key as usize <= packet);
        let mut demuxer = match self.cursor.take() {
            Some((demuxer, next)) if next <= n && (n - next <= NEAR || gop(next) == gop(n)) => {
                match self.read_on(part, (demuxer, next), n, cancel)? {
                    Some(packet) => return Ok(packet),
                    None => Demuxer::reopen(&part.input, track)?,
                }
            }
            Some((demuxer, _)) => demuxer,
            None => Demuxer::reopen(&part.input, track)?,
        };
        if let Some((packet, found)) = seek(&mut demuxer, part, n, cancel)? {
            if found == n {
                self.cursor = Some((demuxer, n + 1));
                return Ok(packet);
            }
            if let Some(packet) = self.read_on(part, (demuxer, found + 1), n, cancel)? {
                return Ok(packet);
            }
        }
        // Counting from the start repeats the scan exactly.
        let demuxer = Demuxer::open(&part.input)?.choose(Some(track.place))?;
        self.read_on(part, (demuxer, 0), n, cancel)?.ok_or_else(|| part.input.changed())
    }

    fn read_on(
        &mut self,
        part: &Part,
        (mut demuxer, next): (Demuxer, usize),
        n: usize,
        cancel: &Cancel,
    ) -> Result<Option<Packet>> {
        for _ in next..n {
            cancel.check()?;
            demuxer.next()?;
        }
        let stored = &part.index.timeline.packets[n];
        let packet = demuxer.next()?.filter(|packet| stored.holds(packet.data().unwrap_or(&[])));
        self.cursor = packet.is_some().then_some((demuxer, n + 1));
        Ok(packet)
    }
}

/// Keyframe `n`, with the headers that the stream has stated before it.
fn with_headers(part: &Part, n: usize, packet: Packet) -> Packet {
    let changes = &part.index.timeline.headers;
    match changes[..changes.partition_point(|change| change.0 <= n)].last() {
        Some((_, headers)) => headers.complete(&part.index.codec.syntax, packet),
        None => packet,
    }
}

fn attach(packet: &mut Packet, is_palette: bool, bytes: &[u8]) {
    use ffi::AVPacketSideDataType::{AV_PKT_DATA_NEW_EXTRADATA, AV_PKT_DATA_PALETTE};
    let kind = if is_palette { AV_PKT_DATA_PALETTE } else { AV_PKT_DATA_NEW_EXTRADATA };
    // SAFETY: the packet is alive, and owns the new buffer, which has the length that is copied.
    unsafe {
        let buffer = ffi::av_packet_new_side_data(packet.as_mut_ptr(), kind, bytes.len() as _);
        assert!(!buffer.is_null(), "no memory for a codec's parameters");
        buffer.copy_from(bytes.as_ptr(), bytes.len());
    }
}

/// Seek to before packet `n` and read until a packet is recognised; return it and its number.
fn seek(
    demuxer: &mut Demuxer,
    part: &Part,
    n: usize,
    cancel: &Cancel,
) -> Result<Option<(Packet, usize)>> {
    let timeline = &part.index.timeline;
    let placed = |before: usize| timeline.packets[..=before].iter().rposition(|p| p.offset >= 0);
    let Some(anchor) = placed(n) else { return Ok(None) };
    let stored = &timeline.packets[anchor];
    let Some(entry) = timeline.keys.partition_point(|&key| key as usize <= anchor).checked_sub(1)
    else {
        return Ok(None);
    };
    // A seek can land late, or on a packet that is cut, so the second try starts earlier.
    for entry in [Some(entry), entry.checked_sub(1)].into_iter().flatten() {
        let offset =
            placed(timeline.keys[entry] as usize).map_or(0, |k| timeline.packets[k].offset);
        if !demuxer.seek(offset, timeline.key_times[entry]) {
            continue;
        }
        while let Some(packet) = demuxer.next()? {
            cancel.check()?;
            let offset = packet.position() as i64;
            if offset == stored.offset && stored.holds(packet.data().unwrap_or(&[])) {
                return Ok(Some((packet, anchor)));
            } else if offset > stored.offset {
                break;
            }
        }
    }
    Ok(None)
}
