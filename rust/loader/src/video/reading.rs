//! Opening a file, and decoding from the keyframe that turns out to serve.

use std::path::Path;
use std::sync::Arc;

use ffmpeg_next::frame;

use super::convert::earlier_field;
use super::decode::Stop;
use super::fetch::Fetcher;
use super::hdr::Curve;
use super::index::Index;
use super::part::Part;
use crate::{Cancel, Error, Options, Result};

/// How many keyframes further back to start when one turns out not to be a clean entry point.
const RETRIES: usize = 2;
/// Starting a decoder's threads pays off from this many packets on.
const PACKETS_FOR_THREADS: u32 = 6;

impl Part {
    /// Use the index that is `given`, or the one that was kept, or else make one.
    pub(super) fn open(
        path: &Path,
        given: Option<&[u8]>,
        options: &Options,
        cancel: &Cancel,
    ) -> Result<Self> {
        let with = |index| Self { path: path.into(), identity: Arc::default(), index };
        let folder = options.index_folder.as_deref();
        let given = given.and_then(|bytes| Index::from_bytes(bytes, path, options.stream));
        if let Some(index) = given.or_else(|| Index::kept(folder?, path, options.stream)) {
            return Ok(with(index));
        }
        let mut part = with(Index::build(path, options.stream, cancel)?);
        let (mut interlaced, mut hdr) = (false, false);
        let first = [part.index.timeline.keys[0]];
        let looked = part.decode(&first, &mut Fetcher::default(), 1, cancel, &mut |frame| {
            interlaced = earlier_field(frame, &part.index.codec).is_some();
            hdr = Curve::of(frame).is_some();
            Ok(())
        });
        // A damaged first frame is an error only for those who read it.
        if let Err(Stop::Failed(error @ Error::Cancelled)) = looked {
            return Err(error);
        }
        part.index.interlaced = interlaced;
        part.index.hdr = hdr;
        if let Some(folder) = folder.filter(|_| !part.index.unread) {
            part.index.keep(folder, path);
        }
        Ok(part)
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
