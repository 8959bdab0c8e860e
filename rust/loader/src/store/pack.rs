//! Writing a store: append to `<path>.partial`, then rename.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use memmap2::Mmap;

use super::format::{self, Header, RECORD_HEAD};
use super::{Encoding, Store, is_store, stamp};
use crate::error::require;
use crate::hash::hash;
use crate::stream::stream;
use crate::{Cancel, Error, Result, Size, Source};

pub(crate) fn pack(
    source: &Source,
    path: &Path,
    encoding: Encoding,
    threads: usize,
    cancel: &Cancel,
) -> Result<()> {
    require!(!matches!(encoding, Encoding::Jpeg(0 | 101..)), "quality must be from 1 to 100");
    let positions = source.selection.iter().flat_map(|all| all.iter()).map(|&p| p as u64);
    // No position is this large. It keeps an older store of a corrected video from passing for ours.
    let correction = source.details().filter(|video| video.corrected).map(|v| !(v.track as u64));
    let header = Header {
        size: source.size(),
        rate: source.rate(),
        numbers: source.numbers().into(),
        encoding,
        sources: source.paths().into(),
        crop: source.crop(),
        stamp: source.stamp.map_or_else(|| stamp(source.paths()), Ok)?,
        selection: hash(positions.chain(correction)),
    };
    let fault = |cause| Error::file(path, cause);
    if path.exists() {
        let is_source = path.canonicalize().ok() == source.path().canonicalize().ok();
        if is_source || !path.is_file() || !is_store(path)? {
            return Err(Error::file(path, "exists and is not another frame store; not replaced"));
        }
        if Store::open(path).is_ok_and(|store| store.header == header && store.is_intact()) {
            return Ok(());
        }
    }
    let mut partial = path.as_os_str().to_owned();
    partial.push(".partial");
    let partial = PathBuf::from(partial);
    let head = header.to_bytes();
    let (file, mut ends) = resume(&partial, &head, header.numbers.len()).map_err(fault)?;
    let mut end = ends.last().map_or(head.len() as u64, |&end| end);
    let mut out = BufWriter::new(&file);
    let wanted: Vec<_> = (ends.len()..header.numbers.len()).map(|position| (0, position)).collect();
    let encode = |frame| encode(frame, header.size, encoding);
    stream(std::slice::from_ref(source), &wanted, threads, cancel, encode, |next| {
        for &(_, position) in &wanted {
            let payload = next()?;
            out.write_all(&format::record_head(position, &payload)).map_err(fault)?;
            out.write_all(&payload).map_err(fault)?;
            end += (RECORD_HEAD + payload.len()) as u64;
            ends.push(end);
        }
        Ok(())
    })?;
    out.write_all(&format::table(&ends)).and_then(|()| out.flush()).map_err(fault)?;
    file.sync_all().and_then(|()| fs::rename(&partial, path)).map_err(fault)
}

impl Store {
    fn is_intact(&self) -> bool {
        let mut records = self.records.iter().enumerate();
        records.all(|(k, record)| format::payload(k, &self.map[record.clone()]).is_some())
    }
}

/// Lock the partial file, cut it after its last intact record, and return where each ends.
fn resume(partial: &Path, head: &[u8], count: usize) -> io::Result<(File, Vec<u64>)> {
    partial.parent().map(fs::create_dir_all).transpose()?;
    let mut file =
        File::options().read(true).write(true).create(true).truncate(false).open(partial)?;
    // Some network file systems have no locks; they go without.
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        return Err(io::Error::other("is being packed by another process"));
    }
    let (mut ends, mut end) = (Vec::new(), 0);
    // SAFETY: the lock keeps other packers out, and the map is dropped before the file is cut.
    let map = unsafe { Mmap::map(&file) }?;
    if map.starts_with(head) {
        end = head.len();
        while ends.len() < count
            && let Some(payload) = format::payload(ends.len(), &map[end..])
        {
            end += RECORD_HEAD + payload.len();
            ends.push(end as u64);
        }
    }
    drop(map);
    file.set_len(end as u64)?;
    file.seek(SeekFrom::End(0))?;
    if end == 0 {
        file.write_all(head)?;
    }
    Ok((file, ends))
}

fn encode(frame: Vec<u8>, Size { height, width }: Size, encoding: Encoding) -> Result<Vec<u8>> {
    let Encoding::Jpeg(quality) = encoding else { return Ok(frame) };
    let (pixels, format) = (frame.as_slice(), turbojpeg::PixelFormat::RGB);
    let image = turbojpeg::Image { pixels, width, pitch: 3 * width, height, format };
    let jpeg = turbojpeg::compress(image, quality.into(), turbojpeg::Subsamp::None);
    jpeg.map(|jpeg| jpeg.to_vec()).map_err(|cause| Error::Invalid(cause.to_string()))
}
