//! The frame store: a source's frames, decoded once and memory-mapped.

mod format;
pub(crate) mod pack;

use std::fs::{File, Metadata};
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use memmap2::Mmap;

use crate::crop::Framing;
use crate::hash::hash;
use crate::source::{Backend, Scratch, Sink};
use crate::{Cancel, Error, Result, series};
pub use format::Encoding;
pub(crate) use format::Header;

pub(crate) struct Store {
    path: PathBuf,
    map: Mmap,
    header: Header,
    records: Vec<Range<usize>>,
}

pub(crate) fn is_store(path: &Path) -> Result<bool> {
    let mut magic = Vec::new();
    File::open(path)
        .and_then(|file| file.take(format::MAGIC.len() as u64).read_to_end(&mut magic))
        .map_err(|cause| Error::file(path, cause))?;
    Ok(magic == format::MAGIC)
}

/// A hash of a file's length and time of modification.
pub(crate) fn stamp_of(about: &Metadata) -> u64 {
    hash([about.len(), about.mtime() as u64, about.mtime_nsec() as u64])
}

/// The stamp of a file, of several, or of a folder's frames.
pub(crate) fn stamp(paths: &[PathBuf]) -> Result<u64> {
    let of_file = |path: &Path| {
        path.metadata().map(|about| stamp_of(&about)).map_err(|cause| Error::file(path, cause))
    };
    match paths {
        [folder] if folder.is_dir() => {
            series::list(folder)?.frames.iter().try_fold(0, |state, (number, name)| {
                Ok(hash([state, *number as u64, of_file(&folder.join(&**name))?]))
            })
        }
        [file] => of_file(file),
        files => files.iter().try_fold(0, |state, file| Ok(hash([state, of_file(file)?]))),
    }
}

impl Store {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(|cause| Error::file(path, cause))?;
        // SAFETY: a store is never changed in place. A new one replaces it by rename, which
        // leaves this mapping on the old file.
        let map = unsafe { Mmap::map(&file) }.map_err(|cause| Error::file(path, cause))?;
        let (header, records) = format::parse(&map).map_err(|cause| Error::file(path, cause))?;
        Ok(Self { path: path.into(), map, header, records })
    }

    pub(crate) fn header(&self) -> &Header {
        &self.header
    }

    /// A store whose source is gone stands on its own.
    pub(crate) fn check_fresh(&self) -> Result<()> {
        let sources = &self.header.sources;
        if sources.iter().all(|path| path.exists())
            && stamp(sources).ok() != Some(self.header.stamp)
        {
            let names: Vec<_> = sources.iter().map(|path| path.display().to_string()).collect();
            let cause =
                format!("{} has changed since it was packed; pack again", names.join(" or "));
            return Err(Error::file(&self.path, cause));
        }
        Ok(())
    }
}

impl Backend for Store {
    fn read(&self, run: &[usize], scratch: &mut Scratch, _: &Cancel, sink: Sink) -> Result<()> {
        let Header { size, encoding, numbers, .. } = &self.header;
        for &position in run {
            let record = self.records[position].clone();
            let damaged = || {
                let cause = "is damaged; delete the store and pack again";
                Error::frame(&self.path, numbers[position], cause)
            };
            // On a cold cache this makes one read of the record instead of many page faults.
            // It is only advice, so its failure does not matter.
            let _ = self.map.advise_range(memmap2::Advice::WillNeed, record.start, record.len());
            let payload = format::payload(position, &self.map[record]).ok_or_else(damaged)?;
            sink(&mut |out| match encoding {
                Encoding::Raw if payload.len() == out.len() => {
                    out.copy_from_slice(payload);
                    Ok(())
                }
                Encoding::Raw => Err(damaged()),
                Encoding::Jpeg(_) => scratch
                    .image
                    .decode(payload, &Framing::whole(*size), out)
                    .map_err(|_| damaged()),
            })?;
        }
        Ok(())
    }
}
