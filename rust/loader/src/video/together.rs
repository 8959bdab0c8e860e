//! Several stores of one video, at different rates or sizes, from one pass over its files.

use std::path::Path;

use super::convert::Converter;
use super::log;
use crate::error::require;
use crate::source::{Backend, Scratch};
use crate::store::pack::{Writer, encode};
use crate::stream::{Deliver, stream_runs};
use crate::{Cancel, Encoding, Error, Result, Source};

/// As [`Source::pack`] for each (source, path, encoding), but reading and decoding each frame
/// once. All sources must have been opened from the same track of the same video files.
pub fn pack_together(
    stores: &[(&Source, &Path, Encoding)],
    threads: usize,
    cancel: &Cancel,
) -> Result<()> {
    let origin = |source: &Source| (source.stamp, source.details().map(|video| video.track));
    let (mut videos, mut writers, mut wanted) = (Vec::new(), Vec::new(), Vec::new());
    for (k, &(source, path, encoding)) in stores.iter().enumerate() {
        let first = stores[0].0;
        require!(
            source.paths() == first.paths() && origin(source) == origin(first),
            "only stores of one video can be packed together"
        );
        let no_video = || Error::file(source.path(), "is no video file");
        videos.push(source.backend.as_video().ok_or_else(no_video)?);
        writers.push(Writer::start(source, path, encoding)?);
        let missing = writers[k].iter().flat_map(Writer::missing);
        wanted.extend(missing.map(|position| (k, source.inner(position))));
    }
    wanted.sort_by_key(|&(k, sample)| videos[k].samples[sample].shown.frame);
    let runs = wanted.chunk_by(|a, b| videos[a.0].run(a.1) == videos[b.0].run(b.1));
    let decode = |mut run: &[(usize, usize)], scratch: &mut Scratch, send: Deliver| {
        let _quiet = log::Quiet::new();
        let packets = run.iter().map(|&(k, sample)| videos[k].packet(sample));
        let packets = packets.collect::<Result<Vec<_>>>()?;
        // One video's parts serve all, so that the thread's reader is kept.
        let part = &videos[0].parts[videos[run[0].0].samples[run[0].1].part as usize];
        let mut converters: Vec<_> = videos.iter().map(|_| Converter::default()).collect();
        let fetcher = &mut scratch.video.fetcher;
        let outcome = part.decode(&packets, fetcher, scratch.threads, cancel, &mut |frame| {
            let (k, sample) = run[0];
            let (source, _, encoding) = stores[k];
            let mut pixels = vec![0; source.size().bytes()];
            videos[k].convert(sample, frame, &mut converters[k], &mut pixels)?;
            send(encode(pixels, source.size(), encoding)?)?;
            run = &run[1..];
            Ok(())
        });
        outcome.map_err(|stop| videos[run[0].0].stopped_at(run[0].1, stop))
    };
    // JPEG takes about a tenth.
    let bytes = |(source, _, encoding): &(&Source, &Path, Encoding)| {
        source.size().bytes().div_ceil(if *encoding == Encoding::Raw { 1 } else { 10 })
    };
    let largest = stores.iter().map(bytes).max().unwrap_or(1);
    stream_runs(runs, largest, threads.max(1), decode, |next| {
        wanted.iter().try_for_each(|&(k, _)| {
            writers[k].as_mut().expect("only writers want frames").append(&next()?)
        })
    })?;
    writers.into_iter().flatten().try_for_each(Writer::finish)
}
