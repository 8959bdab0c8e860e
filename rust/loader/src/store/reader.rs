//! Reading a store.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use memmap2::Mmap;

use super::format::{self, Encoding, Header};
use crate::framing::Framing;
use crate::image::ImageDecoder;
use crate::sink::Sink;
use crate::stamp::{checksum, identity, stamp};
use crate::{About, Cancel, Error, Input, Result};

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

    /// Whether it holds what `header` describes, and every record is whole.
    pub(super) fn is_intact_with(&self, header: &Header) -> bool {
        // Files that were only touched or copied still have their checksum.
        let stamp = if header.checksum.is_some() { self.header.stamp } else { header.stamp };
        let head = &Header { stamp, ..header.clone() }.to_bytes();
        let mut records = self.records.iter().enumerate();
        self.map.starts_with(head)
            && records.all(|(k, record)| format::payload(k, &self.map[record.clone()]).is_some())
    }

    /// A store whose source is gone stands on its own.
    pub(crate) fn check_fresh(&self) -> Result<()> {
        let sources = &self.header.sources;
        let inputs: Vec<_> = sources.iter().map(Input::file).collect();
        let is_as_packed = || -> Result<bool> {
            Ok(match self.header.checksum {
                _ if self.header.version < 4 => stamp(&inputs)? == self.header.stamp,
                _ if identity(&inputs)? == self.header.stamp => true,
                Some(packed) => checksum(&inputs, &Cancel::default())? == packed,
                None => false,
            })
        };
        if sources.iter().all(|path| path.exists()) && !is_as_packed().unwrap_or(false) {
            let names: Vec<_> = sources.iter().map(|path| path.display().to_string()).collect();
            let cause =
                format!("{} has changed since it was packed; pack again", names.join(" or "));
            return Err(Error::file(&self.path, cause));
        }
        Ok(())
    }

    pub(crate) fn read(&self, run: &[usize], decoder: &mut ImageDecoder, sink: Sink) -> Result<()> {
        let Header { about: About { size, numbers, .. }, encoding, .. } = &self.header;
        for &position in run {
            let record = self.records[position].clone();
            let damaged = || {
                let cause = "is damaged; delete the store and pack again";
                Error::frame(&self.path, numbers.at(position), cause)
            };
            // On a cold cache this makes one read of the record instead of many page faults.
            // It is only advice, so its failure does not matter.
            let _ = self.map.advise_range(memmap2::Advice::WillNeed, record.start, record.len());
            let payload = format::payload(position, &self.map[record]).ok_or_else(damaged)?;
            let (picture, packed) = self.header.split(payload).ok_or_else(damaged)?;
            sink(&mut |window, out| {
                let further = match (encoding, window) {
                    (Encoding::Jpeg(_), _) => {
                        decoder.decode(picture, &Framing::whole(*size), window, out)
                    }
                    _ if picture.len() != size.bytes() => return Err(damaged()),
                    (_, Some(window)) => decoder.zoom(picture, *size, window, out),
                    (_, None) => {
                        out.copy_from_slice(picture);
                        return Ok(packed);
                    }
                };
                Ok(packed.then(further.map_err(|_| damaged())?))
            })?;
        }
        Ok(())
    }
}
