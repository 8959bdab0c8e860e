//! Decoding from the keyframe that turns out to serve.

use ffmpeg_next::frame;

use super::convert::earlier_field;
use super::decode::Stop;
use super::fetch::Fetcher;
use super::hdr::Curve;
use super::index::Index;
use super::part::Part;
use crate::{Cancel, Result};

/// How many keyframes further back to start when one turns out not to be a clean entry point.
const RETRIES: usize = 2;
/// Starting a decoder's threads pays off from this many packets on.
const PACKETS_FOR_THREADS: u32 = 6;

impl Part {
    /// Whether the first frame is interlaced, and whether it is HDR.
    pub(super) fn look(&self, cancel: &Cancel) -> Result<(bool, bool)> {
        let (mut interlaced, mut hdr) = (false, false);
        let first = [self.index.timeline.keys[0]];
        let looked = self.decode(&first, &mut Fetcher::default(), 1, cancel, &mut |frame| {
            interlaced = earlier_field(frame, &self.index.codec).is_some();
            hdr = Curve::of(frame).is_some();
            Ok(())
        });
        // A damaged first frame is an error only for those who read it.
        if let Err(Stop::Failed(error)) = looked { Err(error) } else { Ok((interlaced, hdr)) }
    }

    /// Emit the frames of `wanted`: packets of one GOP, in display order.
    pub(super) fn decode(
        &self,
        mut wanted: &[u32],
        fetcher: &mut Fetcher,
        mut threads: usize,
        cancel: &Cancel,
        emit: &mut dyn FnMut(&frame::Video) -> Result<()>,
    ) -> std::result::Result<(), Stop> {
        let Index { timeline, codec, .. } = &self.index;
        let (mut entry, mut retries) = (timeline.entry(wanted[0]), RETRIES);
        let length = wanted[wanted.len() - 1].saturating_sub(timeline.keys[entry]);
        if length < PACKETS_FOR_THREADS || !codec.has_frame_threads() {
            threads = 1;
        }
        loop {
            let (key, rest) = (timeline.keys[entry], wanted);
            fetcher.start(self)?;
            let mut fetch = |n, needed| fetcher.fetch(self, key as usize, n, needed, cancel);
            let mut advance = |frame: &frame::Video| {
                emit(frame)?;
                wanted = &wanted[1..];
                Ok(())
            };
            match codec.decode(&timeline.packets, key, rest, threads, &mut fetch, &mut advance) {
                _ if wanted.is_empty() => return Ok(()),
                Err(Stop::Damaged | Stop::Withheld) if threads > 1 => threads = 1,
                Err(Stop::FalseKey) if entry > 0 => entry -= 1,
                Err(Stop::Withheld) if entry > 0 && retries > 0 => {
                    entry -= 1;
                    retries -= 1;
                }
                outcome => return outcome,
            }
        }
    }
}
