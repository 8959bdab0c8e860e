//! Decoding the wanted frames of one GOP, and only those whose every reference was intact.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use ffmpeg_next::{Packet, decoder, frame, packet};

use super::codec::Codec;
use super::demux::Demuxer;
use super::log;
use super::packets::Stored;
use crate::{Cancel, Error, Result};

/// A packet, or why it is not to be decoded.
pub(super) enum Fetched {
    Picture(Packet),
    /// Decoding cannot start here.
    Predicted(Packet),
    /// Holds only parameters or metadata.
    Pictureless(Packet),
    Disposable,
    Malformed,
}

/// Why the next wanted frame was not emitted.
pub(super) enum Stop {
    Damaged,
    /// The decoder gave nothing for it or for a reference, as it may just after an open keyframe.
    Withheld,
    /// The packet that was started at is no keyframe, though the container lists it as one.
    FalseKey,
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// A picture, the packet that it came from, and whether the decoder had to patch it.
struct Output {
    frame: frame::Video,
    packet: usize,
    patched: bool,
}

impl Codec {
    /// The packets of `range` in the order that their frames come out, and whether all was intact.
    pub(super) fn output_order(
        &self,
        opened: &Demuxer,
        range: Range<usize>,
        cancel: &Cancel,
    ) -> Result<(Vec<usize>, bool)> {
        let input = &opened.input;
        let mut demuxer = Demuxer::open(input)?.choose(Some(opened.track.place))?;
        let mut decoder = self.open(1).map_err(|cause| input.fault(cause))?;
        let (mut order, mut intact) = (Vec::new(), true);
        for n in 0..=range.end {
            cancel.check()?;
            let packet = if n < range.end { demuxer.next()? } else { None };
            if n >= range.start {
                let (outputs, accepted) = step(&mut decoder, packet, n);
                intact &= accepted && outputs.iter().all(|output| !output.patched);
                order.extend(outputs.iter().map(|o| o.packet).filter(|n| range.contains(n)));
            }
        }
        Ok((order, intact))
    }

    /// Start at packet `key`, and emit the frames of the `wanted` packets, given in display order.
    /// `fetch` gets a packet's number, and whether it is needed even if nothing depends on it.
    ///
    /// With several `threads`, damage is noticed but not located: one thread must try again.
    pub(super) fn decode(
        &self,
        packets: &[Stored],
        key: u32,
        wanted: &[u32],
        threads: usize,
        fetch: &mut dyn FnMut(usize, bool) -> Result<Fetched>,
        emit: &mut dyn FnMut(&frame::Video) -> Result<()>,
    ) -> std::result::Result<(), Stop> {
        let rank = |packet: u32| packets[packet as usize].rank;
        let mut last = *wanted.iter().max().expect("runs are not empty") as usize;
        last += usize::from(packets.get(last + 1).is_some_and(|packet| packet.second_field));
        // Frames shown before the keyframe, unless wanted, lack references and do not count.
        let floor = rank(key).min(rank(wanted[0]));
        let complaints = log::decoder_complaints();
        let mut decoder = self.open(threads).map_err(|_| Stop::Damaged)?;
        let mut ledger = Ledger::new(packets, wanted, floor);
        let mut last_sent = None;
        #[expect(clippy::needless_range_loop, reason = "the step past `last` drains the decoder")]
        for n in key as usize..=last + 1 {
            let mut packet = None;
            // The packet whose frame this one holds, or completes.
            let owner = n - usize::from(n <= last && packets[n].second_field);
            // After damage, nothing that is stored later can be trusted.
            if n <= last && n < ledger.damaged {
                if owner != n && last_sent != Some(owner) {
                    continue;
                }
                match fetch(n, owner != n || ledger.is_wanted(n))? {
                    Fetched::Disposable => continue,
                    Fetched::Malformed => ledger.damaged = owner,
                    Fetched::Predicted(_) if n == key as usize => return Err(Stop::FalseKey),
                    Fetched::Predicted(fetched) | Fetched::Picture(fetched) => {
                        packet = Some(fetched);
                        ledger.sent(n);
                    }
                    Fetched::Pictureless(fetched) => packet = Some(fetched),
                }
                last_sent = Some(n);
            }
            let draining = packet.is_none();
            let expected = ledger.is_pending(owner);
            let (outputs, accepted) = step(&mut decoder, packet, n);
            if threads > 1 && (!accepted || log::decoder_complaints() != complaints) {
                return Err(Stop::Damaged);
            }
            if !accepted && (draining || expected) {
                ledger.damaged = ledger.damaged.min(owner);
            }
            outputs.into_iter().for_each(|output| ledger.received(output));
            ledger.release(draining, emit)?;
            if draining {
                break;
            }
        }
        Ok(())
    }
}

/// Send packet number `n`, or the end, and collect what comes out. False if it was refused.
fn step(decoder: &mut decoder::Video, packet: Option<Packet>, n: usize) -> (Vec<Output>, bool) {
    let sent = match packet {
        Some(mut packet) => {
            // The decoder copies this to the frame. Without flags it also outputs hidden frames.
            packet.set_pts(Some(n as i64));
            packet.set_dts(None);
            packet.set_flags(packet::Flags::empty());
            decoder.send_packet(&packet)
        }
        None => decoder.send_eof(),
    };
    let mut outputs = Vec::new();
    loop {
        let mut frame = frame::Video::empty();
        if let Err(cause) = decoder.receive_frame(&mut frame) {
            let again = ffmpeg_next::Error::Other { errno: ffmpeg_next::error::EAGAIN };
            return (outputs, sent.is_ok() && [again, ffmpeg_next::Error::Eof].contains(&cause));
        }
        // The crate's `has_decode_errors` overlooks concealment with FFmpeg before 5.1.
        // SAFETY: the frame is alive, and this is a public field.
        let patched = frame.is_corrupt() || unsafe { (*frame.as_ptr()).decode_error_flags } != 0;
        let packet = frame.pts().map_or(usize::MAX, |pts| pts as usize);
        outputs.push(Output { frame, packet, patched });
    }
}

/// Checks that each packet sent gives one clean frame, in the expected order.
///
/// A frame can come out before the frames that it refers to, and their damage shows only when
/// they do. So a wanted frame is held until all that were sent before it have been seen.
struct Ledger<'a> {
    packets: &'a [Stored],
    wanted: &'a [u32],
    floor: u32,
    /// Rank to packet, for frames that have not come out yet.
    pending: BTreeMap<u32, usize>,
    held: VecDeque<Output>,
    /// The first packet that is known to be bad.
    damaged: usize,
    /// The rank of the last frame that came out.
    reached: Option<u32>,
}

impl<'a> Ledger<'a> {
    fn new(packets: &'a [Stored], wanted: &'a [u32], floor: u32) -> Self {
        let (pending, held) = Default::default();
        Self { packets, wanted, floor, pending, held, damaged: usize::MAX, reached: None }
    }

    fn is_wanted(&self, packet: usize) -> bool {
        let rank = |&packet: &u32| self.packets[packet as usize].rank;
        self.wanted.binary_search_by_key(&self.packets[packet].rank, rank).is_ok()
    }

    fn counts(&self, packet: usize) -> bool {
        (self.floor..Stored::FRAMELESS).contains(&self.packets[packet].rank)
    }

    fn is_pending(&self, packet: usize) -> bool {
        self.packets.get(packet).is_some_and(|stored| self.pending.contains_key(&stored.rank))
    }

    fn sent(&mut self, packet: usize) {
        if self.counts(packet) {
            self.pending.insert(self.packets[packet].rank, packet);
        }
    }

    fn received(&mut self, output: Output) {
        if output.packet >= self.packets.len() || !self.counts(output.packet) {
            return;
        }
        let rank = self.packets[output.packet].rank;
        // Frames that this one overtook never came. At the very start that is the decoder
        // waiting for a whole picture; later it is damage.
        let later = self.pending.split_off(&(rank + 1));
        let mut due = std::mem::replace(&mut self.pending, later);
        if due.remove(&rank).is_none() || output.patched || self.reached > Some(rank) {
            self.damaged = self.damaged.min(output.packet);
        }
        if self.reached.replace(rank).is_some() {
            self.damaged = due.into_values().fold(self.damaged, usize::min);
        }
        if self.is_wanted(output.packet) {
            self.held.push_back(output);
        }
    }

    fn release(
        &mut self,
        drained: bool,
        emit: &mut dyn FnMut(&frame::Video) -> Result<()>,
    ) -> std::result::Result<(), Stop> {
        while let Some((&next, rest)) = self.wanted.split_first() {
            let packet = next as usize;
            let unchecked = self.pending.values().any(|&other| other < packet);
            match self.held.front().filter(|output| output.packet == packet) {
                _ if self.damaged <= packet && (drained || !unchecked) => {
                    return Err(Stop::Damaged);
                }
                Some(output) if !unchecked => emit(&output.frame)?,
                _ if drained => return Err(Stop::Withheld),
                None if !self.held.is_empty() => return Err(Stop::Withheld),
                _ => break,
            }
            // In a gap, several samples show one frame.
            if rest.first() != Some(&next) {
                self.held.pop_front();
            }
            self.wanted = rest;
        }
        Ok(())
    }
}
