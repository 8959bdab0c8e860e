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
        let mut header = header(self, &reader, encoding, cancel)?;
        header.checksum = Some(source_checksum(self, &header, path, cancel)?);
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

/// The checksum of a source's bytes. The store at `path` has it, if they were not touched since.
fn source_checksum(source: &Source, header: &Header, path: &Path, cancel: &Cancel) -> Result<u64> {
    if let Some(known) = header.checksum {
        return Ok(known);
    }
    let existing = path.is_file().then(|| Store::open(path).ok()).flatten();
    let untouched = existing.filter(|store| store.header().stamp == header.stamp);
    match untouched.and_then(|store| store.header().checksum) {
        Some(known) => Ok(known),
        None => checksum(source.unchanged_inputs()?, cancel),
    }
}

/// A store's header. It has a checksum only for content, which has no identity to tell it by.
fn header(source: &Source, reader: &Reader, encoding: Encoding, cancel: &Cancel) -> Result<Header> {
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
    let has_content = inputs.iter().any(|input| input.content.is_some());
    Ok(Header {
        about,
        shown: source.shown(cancel)?.unwrap_or_default(),
        encoding,
        sources: source.paths().map(Into::into).collect(),
        stamp: identity(inputs)?,
        checksum: has_content.then(|| checksum(inputs, cancel)).transpose()?,
        selection,
        version: Header::VERSION,
    })
}

/// As [`Source::pack`] for each (source, path, encoding), but reading and decoding each frame
/// once. All sources must have been opened from the same track of the same video files.
///
/// The files are not read for a checksum either, so these stores hold until the files are touched.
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
    let mut first = None;
    for (k, (&(source, path, encoding), reader)) in stores.iter().zip(&readers).enumerate() {
        let Backend::Video(video) = &reader.backend else {
            return Err(Error::file(source.path(), "is no video file"));
        };
        let header = header(source, reader, encoding, cancel)?;
        let origin = (header.sources.clone(), header.stamp, header.checksum, video.track());
        require!(
            *first.get_or_insert_with(|| origin.clone()) == origin,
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
