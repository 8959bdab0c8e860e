//! Writing a store: append to `<path>.partial`, then rename.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use memmap2::Mmap;

use super::format::{self, Encoding, Header, RECORD_HEAD};
use super::reader::{Store, is_store};
use crate::framing::Geometry;
use crate::{Error, Result, Size};

/// A store in the making.
pub(crate) struct Writer {
    path: PathBuf,
    partial: PathBuf,
    file: BufWriter<File>,
    count: usize,
    /// Where the header ends, and each record so far.
    start: u64,
    ends: Vec<u64>,
}

impl Writer {
    /// Begin or continue a store. `None` if it is there already, and up to date.
    pub(crate) fn start(header: Header, path: &Path) -> Result<Option<Self>> {
        let (head, count) = (header.to_bytes(), header.about.numbers.len());
        if path.exists() {
            let is_source = path.canonicalize().ok() == header.sources[0].canonicalize().ok();
            if is_source || !path.is_file() || !is_store(path)? {
                return Err(Error::file(
                    path,
                    "exists and is not another frame store; not replaced",
                ));
            }
            if Store::open(path).is_ok_and(|store| store.is_intact_with(&header)) {
                return Ok(None);
            }
        }
        let mut partial = path.as_os_str().to_owned();
        partial.push(".partial");
        let partial = PathBuf::from(partial);
        let (file, ends) =
            resume(&partial, &head, count).map_err(|cause| Error::file(path, cause))?;
        let (file, start) = (BufWriter::new(file), head.len() as u64);
        Ok(Some(Self { path: path.into(), partial, file, count, start, ends }))
    }

    /// The positions that are still to be appended.
    pub(crate) fn missing(&self) -> Range<usize> {
        self.ends.len()..self.count
    }

    pub(crate) fn append(&mut self, payload: &[u8]) -> Result<()> {
        let head = format::record_head(self.ends.len(), payload);
        let written = self.file.write_all(&head).and_then(|()| self.file.write_all(payload));
        written.map_err(|cause| Error::file(&self.path, cause))?;
        let start = self.ends.last().unwrap_or(&self.start);
        self.ends.push(start + (RECORD_HEAD + payload.len()) as u64);
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        let mut finish = || {
            self.file.write_all(&format::table(&self.ends))?;
            self.file.flush()?;
            self.file.get_ref().sync_all()?;
            fs::rename(&self.partial, &self.path)
        };
        finish().map_err(|cause| Error::file(&self.path, cause))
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

/// A frame as a record's payload.
pub(crate) fn encode(
    frame: Vec<u8>,
    geometry: Geometry,
    Size { height, width }: Size,
    encoding: Encoding,
) -> Result<Vec<u8>> {
    let Encoding::Jpeg(quality) = encoding else { return Ok(format::join(frame, geometry)) };
    let (pixels, format) = (frame.as_slice(), turbojpeg::PixelFormat::RGB);
    let image = turbojpeg::Image { pixels, width, pitch: 3 * width, height, format };
    let jpeg = turbojpeg::compress(image, quality.into(), turbojpeg::Subsamp::None);
    jpeg.map(|jpeg| format::join(jpeg.to_vec(), geometry))
        .map_err(|cause| Error::Invalid(cause.to_string()))
}
