//! Decoding the wanted frames of one GOP, and only those whose every reference was intact.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use ffmpeg_next::{Packet, frame};

use super::codec::Codec;
use super::decoder::{Decoder, Output};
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
        let mut decoder = Decoder::open(self, 1).map_err(|cause| input.fault(cause))?;
        let (mut order, mut intact) = (Vec::new(), true);
        for n in 0..=range.end {
            cancel.check()?;
            let packet = if n < range.end { demuxer.next()? } else { None };
            if n >= range.start {
                let (outputs, accepted) = decoder.step(packet, n);
                intact &= accepted && outputs.iter().all(|output| !output.patched);
                order.extend(outputs.iter().map(|o| o.packet).filter(|n| range.contains(n)));
            }
        }
        Ok((order, intact))
    }
}

/// How far a decoder has come from a keyframe.
pub(super) struct Gop {
    pub(super) key: usize,
    /// The packet to look at next.
    pub(super) next: usize,
    last_sent: Option<usize>,
    /// The decoder has been told to give up all its frames, and takes no more packets.
    pub(super) is_drained: bool,
    /// The count of decoders' complaints at the start.
    complaints: u64,
    ledger: Ledger,
}

impl Gop {
    pub(super) fn new(packets: &[Stored], key: u32, first_wanted: u32) -> Self {
        // Frames shown before the keyframe, unless wanted, lack references and do not count.
        let floor = packets[key as usize].rank.min(packets[first_wanted as usize].rank);
        Self {
            key: key as usize,
            next: key as usize,
            last_sent: None,
            is_drained: false,
            complaints: log::decoder_complaints(),
            ledger: Ledger::new(floor),
        }
    }

    /// Whether the frame of a packet of this GOP is at hand, or still to come.
    pub(super) fn can_give(&self, packets: &[Stored], packet: usize) -> bool {
        let ledger = &self.ledger;
        let is_held = ledger.held.iter().any(|output| output.packet == packet);
        let is_to_come = packet >= self.next || ledger.is_pending(packets, packet);
        let is_sound = ledger.damaged == usize::MAX && ledger.counts(packets, packet);
        is_sound && (is_held || (is_to_come && !self.is_drained))
    }

    /// Emit the frames of the `wanted` packets, which are given in display order.
    /// `fetch` gets a packet's number, and whether it is needed even if nothing depends on it.
    ///
    /// A decoder holds frames back. The quick way to get them is to drain it, after which it cannot
    /// go on. With `read_ahead_to`, it is fed the packets up to that one instead, as far as needed.
    ///
    /// With several threads, damage is noticed but not located: one thread must try again.
    pub(super) fn decode(
        &mut self,
        decoder: &mut Decoder,
        packets: &[Stored],
        mut wanted: &[u32],
        read_ahead_to: Option<usize>,
        fetch: &mut dyn FnMut(usize, bool) -> Result<Fetched>,
        emit: &mut dyn FnMut(&frame::Video) -> Result<()>,
    ) -> std::result::Result<(), Stop> {
        let with_second_field = |n: usize| {
            n + usize::from(packets.get(n + 1).is_some_and(|packet| packet.second_field))
        };
        let last_needed =
            with_second_field(*wanted.iter().max().expect("runs are not empty") as usize);
        let limit = read_ahead_to.map_or(last_needed, with_second_field).max(last_needed);
        let rank = |&packet: &u32| packets[packet as usize].rank;
        let (all_wanted, last_rank) = (wanted, rank(&wanted[wanted.len() - 1]));
        let is_wanted = |n: usize| all_wanted.binary_search_by_key(&packets[n].rank, rank).is_ok();
        let is_later = |n: usize| (last_rank + 1..Stored::FRAMELESS).contains(&packets[n].rank);
        loop {
            self.ledger.release(packets, &mut wanted, self.is_drained, emit)?;
            if wanted.is_empty() {
                return Ok(());
            }
            let (n, mut packet) = (self.next, None);
            self.next += 1;
            // The packet whose frame this one holds, or completes.
            let owner = n - usize::from(n <= limit && packets[n].second_field);
            // After damage, nothing that is stored later can be trusted.
            if n <= limit && n < self.ledger.damaged {
                if owner != n && self.last_sent != Some(owner) {
                    continue;
                }
                let may_be_next = read_ahead_to.is_some() && is_later(n);
                let fetched = match fetch(n, owner != n || is_wanted(n) || may_be_next) {
                    // That is an error only for the read that needs this packet.
                    Err(_) if n > last_needed => Fetched::Malformed,
                    fetched => fetched?,
                };
                match fetched {
                    Fetched::Disposable => continue,
                    Fetched::Malformed => self.ledger.damaged = owner,
                    Fetched::Predicted(_) if n == self.key => return Err(Stop::FalseKey),
                    Fetched::Predicted(fetched) | Fetched::Picture(fetched) => {
                        packet = Some(fetched);
                        self.ledger.sent(packets, n);
                    }
                    Fetched::Pictureless(fetched) => packet = Some(fetched),
                }
                self.last_sent = Some(n);
            }
            self.is_drained = packet.is_none();
            let expected = self.ledger.is_pending(packets, owner);
            let (outputs, accepted) = decoder.step(packet, n);
            if decoder.threads > 1 && (!accepted || log::decoder_complaints() != self.complaints) {
                return Err(Stop::Damaged);
            }
            if !accepted && (self.is_drained || expected) {
                self.ledger.damaged = self.ledger.damaged.min(owner);
            }
            for output in outputs {
                if self.ledger.received(packets, &output)
                    && (is_wanted(output.packet) || is_later(output.packet))
                {
                    self.ledger.held.push_back(output);
                }
            }
        }
    }
}

/// Checks that each packet sent gives one clean frame, in the expected order.
///
/// A frame can come out before the frames that it refers to, and their damage shows only when
/// they do. So a wanted frame is held until all that were sent before it have been seen.
struct Ledger {
    /// The lowest rank that counts.
    floor: u32,
    /// Rank to packet, for frames that have not come out yet.
    pending: BTreeMap<u32, usize>,
    /// The frame that was emitted last, and those after it that this read or the next may want.
    held: VecDeque<Output>,
    /// The first packet that is known to be bad.
    damaged: usize,
    /// The rank of the last frame that came out.
    reached: Option<u32>,
}

impl Ledger {
    fn new(floor: u32) -> Self {
        let (pending, held) = Default::default();
        Self { floor, pending, held, damaged: usize::MAX, reached: None }
    }

    fn counts(&self, packets: &[Stored], packet: usize) -> bool {
        let counted = self.floor..Stored::FRAMELESS;
        packets.get(packet).is_some_and(|stored| counted.contains(&stored.rank))
    }

    fn is_pending(&self, packets: &[Stored], packet: usize) -> bool {
        packets.get(packet).is_some_and(|stored| self.pending.contains_key(&stored.rank))
    }

    fn sent(&mut self, packets: &[Stored], packet: usize) {
        if self.counts(packets, packet) {
            self.pending.insert(packets[packet].rank, packet);
        }
    }

    /// Book a frame that has come out, and return whether it counts.
    fn received(&mut self, packets: &[Stored], output: &Output) -> bool {
        if !self.counts(packets, output.packet) {
            return false;
        }
        let rank = packets[output.packet].rank;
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
        true
    }

    /// Emit the frames at the front of `wanted` that are known to be sound, and take them off it.
    fn release(
        &mut self,
        packets: &[Stored],
        wanted: &mut &[u32],
        drained: bool,
        emit: &mut dyn FnMut(&frame::Video) -> Result<()>,
    ) -> std::result::Result<(), Stop> {
        while let Some((&next, rest)) = wanted.split_first() {
            let packet = next as usize;
            self.held.retain(|output| packets[output.packet].rank >= packets[packet].rank);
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
            *wanted = rest;
        }
        Ok(())
    }
}
