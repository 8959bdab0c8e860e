//! Getting frames out of a file: by going on from the last read, or from the keyframe that turns
//! out to serve.

use ffmpeg_next::frame;

use super::convert::{Converter, earlier_field};
use super::decode::{Gop, Stop};
use super::decoder::Decoder;
use super::fetch::Fetcher;
use super::hdr::Curve;
use super::index::Index;
use super::part::Part;
use crate::threads::Pace;
use crate::{Cancel, Result};

/// How many keyframes further back to start when one turns out not to be a clean entry point.
const RETRIES: usize = 2;
/// Starting a decoder's threads pays off from this many packets on.
const PACKETS_FOR_THREADS: usize = 6;
/// Threads also pay off for a frame or two in each call, if the calls are in order and a frame has
/// at least this many bytes. Smaller ones decode in less time than it takes to hand them over.
const FRAME_BYTES_FOR_THREADS: usize = 640 * 480 * 3;
/// More than this many would only decode further ahead of such calls.
const THREADS_FOR_SINGLE_FRAMES: usize = 4;
/// On a long run, this many more threads keep every core busy while frames wait for those that
/// they refer to.
const SPARE_THREADS: usize = 2;
/// FFmpeg advises against more.
const MOST_THREADS: usize = 16;

type Emit<'a> = &'a mut dyn FnMut(&frame::Video, &mut Converter) -> Result<()>;

/// All that reading needs and that is slow to set up. What it did before changes no pixel.
#[derive(Default)]
pub(super) struct Session {
    fetcher: Fetcher,
    decoder: Option<Decoder>,
    /// Where the decoder stands, and the keyframe whose frames it gives, by its place among all.
    position: Option<(Gop, usize)>,
    converter: Converter,
    /// Its file is being read in order, so other files should leave it alone.
    pub(super) is_expected_back: bool,
}

impl Session {
    pub(super) fn last_read(&self, part: &Part) -> bool {
        self.fetcher.is_for(part)
    }

    /// Whether it can give the `wanted` packets, which are of one GOP, without going back.
    pub(super) fn can_continue(&self, part: &Part, wanted: &[u32]) -> bool {
        let timeline = &part.index.timeline;
        let is_before_them = |(gop, entry): &(Gop, usize)| {
            *entry == timeline.entry(wanted[0])
                && wanted.iter().all(|&packet| gop.can_give(&timeline.packets, packet as usize))
        };
        self.last_read(part) && self.position.as_ref().is_some_and(is_before_them)
    }

    /// The packet that the decoder would get next.
    pub(super) fn progress(&self) -> Option<usize> {
        self.position.as_ref().map(|(gop, _)| gop.next)
    }

    pub(super) fn has_decoder_for(&self, part: &Part) -> bool {
        self.decoder.as_ref().is_some_and(|decoder| decoder.can_restart_as(&part.index.codec))
    }

    pub(super) fn bytes(&self) -> usize {
        self.decoder.as_ref().map_or(0, Decoder::bytes) + self.converter.bytes()
    }

    /// What may serve another file: a decoder without threads of its own, and the converter.
    pub(super) fn detached(self) -> Option<Self> {
        let decoder = self.decoder.filter(|decoder| decoder.threads == 1)?;
        Some(Self { decoder: Some(decoder), converter: self.converter, ..Self::default() })
    }

    /// Close what the next read is unlikely to need, or can soon open again.
    pub(super) fn rest(&mut self, pace: Pace) {
        self.fetcher.close_file();
        self.is_expected_back = pace.in_order;
        if !pace.in_order {
            self.decoder.take_if(|decoder| decoder.threads > 1);
            self.position.take_if(|(gop, _)| gop.is_drained || self.decoder.is_none());
        }
    }

    /// Emit the frames of `wanted`: packets of one GOP, in display order.
    ///
    /// The first attempt takes every short cut. If it fails, a new decoder on one thread decides,
    /// so that whether a frame counts as damaged depends neither on threads nor on earlier reads.
    pub(super) fn decode(
        &mut self,
        part: &Part,
        mut wanted: &[u32],
        pace: Pace,
        cancel: &Cancel,
        emit: Emit,
    ) -> std::result::Result<(), Stop> {
        let (mut entry, mut retries) = (part.index.timeline.entry(wanted[0]), RETRIES);
        let quick = Pace { threads: useful_threads(&part.index, wanted, pace), ..pace };
        let mut attempt = |entry: usize, pace: Pace| {
            let rest = wanted;
            let outcome = self.attempt(part, entry, rest, pace, cancel, &mut |frame, converter| {
                emit(frame, converter)?;
                wanted = &wanted[1..];
                Ok(())
            });
            outcome.inspect_err(|_| (self.decoder, self.position) = (None, None))
        };
        match attempt(entry, quick) {
            Err(Stop::Damaged | Stop::Withheld | Stop::FalseKey) => {}
            outcome => return outcome,
        }
        loop {
            // Just after an open keyframe, a decoder gives frames only if it is fed on. Before
            // damage, it may give them only if it is drained.
            let outcome = match attempt(entry, Pace { in_order: true, ..Pace::PLAIN }) {
                Err(Stop::Damaged | Stop::Withheld) => attempt(entry, Pace::PLAIN),
                outcome => outcome,
            };
            match outcome {
                Err(Stop::FalseKey) if entry > 0 => entry -= 1,
                Err(Stop::Withheld) if entry > 0 && retries > 0 => {
                    entry -= 1;
                    retries -= 1;
                }
                outcome => return outcome,
            }
        }
    }

    /// Go on from where the decoder stands, or else start at the keyframe `entry`.
    fn attempt(
        &mut self,
        part: &Part,
        entry: usize,
        wanted: &[u32],
        pace: Pace,
        cancel: &Cancel,
        emit: Emit,
    ) -> std::result::Result<(), Stop> {
        let timeline = &part.index.timeline;
        if !self.can_continue(part, wanted) {
            self.restart(part, entry, wanted[0], pace.threads)?;
        }
        self.fetcher.check_unchanged(part)?;
        let Self { fetcher, decoder: Some(decoder), position: Some((gop, own)), converter, .. } =
            self
        else {
            unreachable!("a session that has started has a decoder and a position");
        };
        let (key, read_ahead_to) = (gop.key, pace.in_order.then(|| timeline.last_packet(*own)));
        let mut fetch = |n, needed| fetcher.fetch(part, key, n, needed, cancel);
        let mut emit = |frame: &frame::Video| emit(frame, converter);
        gop.decode(decoder, &timeline.packets, wanted, read_ahead_to, &mut fetch, &mut emit)
    }

    fn restart(
        &mut self,
        part: &Part,
        entry: usize,
        first_wanted: u32,
        threads: usize,
    ) -> std::result::Result<(), Stop> {
        let Index { timeline, codec, .. } = &part.index;
        let gop = Gop::new(&timeline.packets, timeline.keys[entry], first_wanted);
        self.position = Some((gop, timeline.entry(first_wanted)));
        self.fetcher.start(part);
        self.decoder.take_if(|used| used.threads != threads || !used.can_restart_as(codec));
        match &mut self.decoder {
            Some(decoder) => decoder.flush(),
            None => self.decoder = Some(Decoder::open(codec, threads).map_err(|_| Stop::Damaged)?),
        }
        Ok(())
    }
}

/// How many threads to give a decoder that starts for the `wanted` packets.
fn useful_threads(Index { timeline, codec, .. }: &Index, wanted: &[u32], pace: Pace) -> usize {
    let entry = timeline.entry(wanted[0]);
    let is_far = |n: usize| n >= timeline.keys[entry] as usize + PACKETS_FOR_THREADS;
    let is_large = codec.size().bytes() >= FRAME_BYTES_FOR_THREADS;
    let is_short_step = pace.in_order && wanted.len() < PACKETS_FOR_THREADS;
    match pace.threads > 1 && codec.has_frame_threads() {
        true if is_short_step && is_large && is_far(timeline.last_packet(entry)) => {
            pace.threads.min(THREADS_FOR_SINGLE_FRAMES)
        }
        true if !is_short_step && is_far(wanted[wanted.len() - 1] as usize) => {
            (pace.threads + SPARE_THREADS).min(MOST_THREADS)
        }
        _ => 1,
    }
}

impl Part {
    /// Whether the first frame is interlaced, and whether it is HDR.
    pub(super) fn look(&self, cancel: &Cancel) -> Result<(bool, bool)> {
        let (mut interlaced, mut hdr) = (false, false);
        let first = [self.index.timeline.keys[0]];
        let looked =
            Session::default().decode(self, &first, Pace::PLAIN, cancel, &mut |frame, _| {
                interlaced = earlier_field(frame, &self.index.codec).is_some();
                hdr = Curve::of(frame).is_some();
                Ok(())
            });
        // A damaged first frame is an error only for those who read it.
        if let Err(Stop::Failed(error)) = looked { Err(error) } else { Ok((interlaced, hdr)) }
    }
}
