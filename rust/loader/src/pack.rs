//! Decoding a source once into a store, or a video once into several.

use std::path::Path;

use crate::error::require;
use crate::hash::hash;
use crate::stamp::stamp;
use crate::store::{Header, Writer, encode};
use crate::stream::stream;
use crate::{Cancel, Encoding, Result, Source};

impl Source {
    /// Decode every frame once into a store at `path`, continuing an interrupted attempt.
    pub fn pack(
        &self,
        path: &Path,
        encoding: Encoding,
        threads: usize,
        cancel: &Cancel,
    ) -> Result<()> {
        let header = header(self, encoding)?;
        let Some(mut writer) = Writer::start(header, path)? else { return Ok(()) };
        let wanted: Vec<_> = writer.missing().map(|position| (0, position)).collect();
        let encode = |frame| encode(frame, self.size(), encoding);
        stream(std::slice::from_ref(self), &wanted, threads.max(1), cancel, encode, |next| {
            wanted.iter().try_for_each(|_| writer.append(&next()?))
        })?;
        writer.finish()
    }
}

fn header(source: &Source, encoding: Encoding) -> Result<Header> {
    require!(!matches!(encoding, Encoding::Jpeg(0 | 101..)), "quality must be from 1 to 100");
    let positions = source.selection.iter().flat_map(|all| all.iter()).map(|&p| p as u64);
    // No position is this large.
    let track = source.details().map(|video| !(video.track as u64));
    Ok(Header {
        size: source.size(),
        rate: source.rate(),
        numbers: source.numbers().into(),
        encoding,
        sources: source.paths().into(),
        crop: source.crop(),
        stamp: source.stamp.map_or_else(|| stamp(source.paths()), Ok)?,
        selection: hash(positions.chain(track)),
    })
}

/// As [`Source::pack`] for each (source, path, encoding), but reading and decoding each frame
/// once. All sources must have been opened from the same track of the same video files.
#[cfg(feature = "video")]
pub fn pack_together(
    stores: &[(&Source, &Path, Encoding)],
    threads: usize,
    cancel: &Cancel,
) -> Result<()> {
    use crate::Error;
    use crate::source::{Backend, Scratch};
    use crate::stream::{Deliver, stream_runs};

    let origin = |source: &Source| (source.stamp, source.details().map(|video| video.track));
    let (mut videos, mut writers, mut wanted) = (Vec::new(), Vec::new(), Vec::new());
    for (k, &(source, path, encoding)) in stores.iter().enumerate() {
        let first = stores[0].0;
        require!(
            source.paths() == first.paths() && origin(source) == origin(first),
            "only stores of one video can be packed together"
        );
        let Backend::Video(video) = &source.backend else {
            return Err(Error::file(source.path(), "is no video file"));
        };
        videos.push(&**video);
        writers.push(Writer::start(header(source, encoding)?, path)?);
        let missing = writers[k].iter().flat_map(Writer::missing);
        wanted.extend(missing.map(|position| (k, source.inner(position))));
    }
    wanted.sort_by_key(|&(k, sample)| videos[k].shown(sample).frame);
    let runs = wanted.chunk_by(|a, b| videos[a.0].run(a.1) == videos[b.0].run(b.1));
    let decode = |run: &[(usize, usize)], scratch: &mut Scratch, send: Deliver| {
        let samples: Vec<_> = run.iter().map(|&(k, sample)| (videos[k], sample)).collect();
        let mut targets = run.iter().map(|&(k, _)| stores[k]);
        videos[0].read_for(&samples, &mut scratch.video, scratch.threads, cancel, &mut |fill| {
            let (source, _, encoding) = targets.next().expect("one frame per sample");
            let mut pixels = vec![0; source.size().bytes()];
            fill(&mut pixels)?;
            send(encode(pixels, source.size(), encoding)?)
        })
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
