//! Decoding a source once into a store, or a video once into several.

use std::path::Path;

use crate::error::require;
use crate::hash::hash;
use crate::reader::Reader;
use crate::stamp::{checksum, identity};
use crate::store::{Header, Store, Writer, encode};
use crate::stream::{Frame, stream};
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
        let reader = self.reader(cancel)?;
        let header = header(self, &reader, path, encoding, None, cancel)?;
        let Some(mut writer) = Writer::start(header, path)? else { return Ok(()) };
        let wanted: Vec<_> = writer.missing().map(|position| (0, position)).collect();
        let encode = |(pixels, geometry): Frame| {
            Ok((encode(pixels, geometry, reader.size, encoding)?, geometry))
        };
        stream(
            std::slice::from_ref(self),
            &wanted,
            reader.size,
            threads.max(1),
            cancel,
            &encode,
            &mut |next| wanted.iter().try_for_each(|_| writer.append(&next()?.0)),
        )?;
        writer.finish()
    }
}

/// The header of a store at `path`. The files' checksum is taken over from the `previous` store of
/// this call, or from the one at `path`, if they have not been touched since.
fn header(
    source: &Source,
    reader: &Reader,
    path: &Path,
    encoding: Encoding,
    previous: Option<&Header>,
    cancel: &Cancel,
) -> Result<Header> {
    require!(!matches!(encoding, Encoding::Jpeg(0 | 101..)), "quality must be from 1 to 100");
    let mut about = source.about(cancel)?.clone();
    let positions = reader.selection.iter().flat_map(|all| all.iter().copied());
    let crops = about.crops.iter().flat_map(|crop| [crop.top, crop.left, crop.height, crop.width]);
    let track = match &reader.backend {
        #[cfg(feature = "video")]
        crate::reader::Backend::Video(video) => video.track(),
        _ => 0,
    };
    let selection = hash([track].into_iter().chain(crops).chain(positions).map(|n| n as u64));
    about.crops.truncate(1);
    let inputs = source.unchanged_inputs()?;
    let stamp = identity(inputs)?;
    let existing = path.is_file().then(|| Store::open(path).ok()).flatten();
    let are_files = inputs.iter().all(|input| input.content.is_none());
    let earlier = previous.or(existing.as_ref().map(Store::header));
    let known = earlier.filter(|earlier| are_files && earlier.stamp == stamp);
    let checksum = match known.and_then(|earlier| earlier.checksum) {
        Some(known) => known,
        None => checksum(inputs, cancel)?,
    };
    Ok(Header {
        about,
        shown: source.shown(cancel)?.unwrap_or_default(),
        encoding,
        sources: source.paths().map(Into::into).collect(),
        stamp,
        checksum: Some(checksum),
        selection,
        version: Header::VERSION,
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
    use crate::reader::Backend;
    use crate::stream::{Deliver, Run, stream_runs};
    use crate::threads::Pace;

    let readers = stores.iter().map(|store| store.0.reader(cancel)).collect::<Result<Vec<_>>>()?;
    let (mut videos, mut writers, mut wanted) = (Vec::new(), Vec::new(), Vec::new());
    let mut first: Option<(Header, usize)> = None;
    for (k, (&(source, path, encoding), reader)) in stores.iter().zip(&readers).enumerate() {
        let Backend::Video(video) = &reader.backend else {
            return Err(Error::file(source.path(), "is no video file"));
        };
        let previous = first.as_ref().map(|first| &first.0);
        let header = header(source, reader, path, encoding, previous, cancel)?;
        let (first, track) = first.get_or_insert_with(|| (header.clone(), video.track()));
        require!(
            (&first.sources, first.checksum, *track)
                == (&header.sources, header.checksum, video.track()),
            "only stores of one video can be packed together"
        );
        videos.push(&**video);
        writers.push(Writer::start(header, path)?);
        let missing = writers[k].iter().flat_map(Writer::missing);
        wanted.extend(missing.map(|position| (k, reader.inner(position))));
    }
    // Times that are not negative order as their bits do.
    wanted.sort_by_key(|&(k, sample)| videos[k].shown(sample).seconds.to_bits());
    let decode = |run: &[(usize, usize)], pace: Pace, send: Deliver| {
        let samples: Vec<_> = run.iter().map(|&(k, sample)| (videos[k], sample)).collect();
        let mut targets = run.iter().map(|&(k, _)| (readers[k].size, stores[k].2));
        videos[0].read_for(&samples, pace, cancel, &mut |fill| {
            let (size, encoding) = targets.next().expect("one frame per sample");
            let mut pixels = vec![0; size.bytes()];
            let geometry = fill(None, &mut pixels)?;
            send((encode(pixels, geometry, size, encoding)?, geometry))
        })
    };
    let runs = wanted.chunk_by(|a, b| videos[a.0].run(a.1) == videos[b.0].run(b.1));
    let mut runs = runs
        .map(|run| -> Run { (run.len(), Box::new(move |_, pace, send| decode(run, pace, send))) });
    // JPEG takes about a tenth.
    let bytes = |k: usize| {
        readers[k].size.bytes().div_ceil(if stores[k].2 == Encoding::Raw { 1 } else { 10 })
    };
    let largest = (0..stores.len()).map(bytes).max().unwrap_or(1);
    stream_runs(&mut runs, largest, threads.max(1), &mut |next| {
        wanted.iter().try_for_each(|&(k, _)| {
            writers[k].as_mut().expect("only writers want frames").append(&next()?.0)
        })
    })?;
    writers.into_iter().flatten().try_for_each(Writer::finish)
}
