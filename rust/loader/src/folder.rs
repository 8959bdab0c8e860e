//! A folder of numbered pictures.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::crop::{Framing, spread};
use crate::image::ImageDecoder;
use crate::series::{self, Listing};
use crate::sink::Sink;
use crate::{Cancel, Crop, Error, Options, PictureFinder, Region, Result, Size, image};

const MAX_FILE_BYTES: u64 = 1 << 29;

pub(crate) struct Folder {
    path: PathBuf,
    pub(crate) listing: Listing,
    pub(crate) framing: Framing,
}

fn slurp(path: &Path, bytes: &mut Vec<u8>) -> io::Result<()> {
    let about = path.metadata()?;
    if !about.is_file() || about.len() > MAX_FILE_BYTES {
        return Err(io::Error::other("not a plain file of at most 512 MiB"));
    }
    bytes.clear();
    File::open(path)?.read_to_end(bytes).map(drop)
}

/// The files of a folder that are its frames, in order, without any stray copies or masks.
pub fn frame_files(folder: &Path) -> Result<Vec<PathBuf>> {
    Ok(series::list(folder)?.frames.iter().map(|(_, name)| folder.join(&**name)).collect())
}

impl Folder {
    pub(crate) fn open(path: &Path, options: &Options, cancel: &Cancel) -> Result<Self> {
        let listing = series::list(path)?;
        if let (Some(size), Crop::Whole) = (options.size, options.crop) {
            return Ok(Self { path: path.into(), listing, framing: Framing::whole(size) });
        }
        let (first, mut bytes) = (path.join(&*listing.frames[0].1), Vec::new());
        slurp(&first, &mut bytes).map_err(|cause| Error::file(&first, cause))?;
        let whole = image::size_of(&bytes).map_err(|cause| Error::file(&first, cause))?;
        let folder = Self { path: path.into(), listing, framing: Framing::whole(whole) };
        let region = match options.crop {
            Crop::Whole => None,
            Crop::Region(region) => Some(region),
            Crop::Auto => Some(folder.find_picture(whole, cancel)?),
        };
        let framing = Framing::new(whole, region, options.size);
        Ok(Self { framing: framing.map_err(|cause| Error::file(path, cause))?, ..folder })
    }

    /// Look at frames from all over the folder. Damaged ones are left out.
    fn find_picture(&self, whole: Size, cancel: &Cancel) -> Result<Region> {
        let (mut finder, mut pixels) = (PictureFinder::new(whole), vec![0; whole.bytes()]);
        let (mut bytes, mut decoder) = Default::default();
        for position in spread(self.listing.frames.len()) {
            cancel.check()?;
            if self
                .read(&[position], &mut bytes, &mut decoder, &mut |fill| fill(&mut pixels))
                .is_ok()
            {
                finder.add(&pixels)?;
            }
        }
        Ok(finder.region().unwrap_or(Region::all_of(whole)))
    }

    pub(crate) fn read(
        &self,
        run: &[usize],
        bytes: &mut Vec<u8>,
        decoder: &mut ImageDecoder,
        sink: Sink,
    ) -> Result<()> {
        for &position in run {
            let (number, name) = &self.listing.frames[position];
            let path = self.path.join(&**name);
            let fault = |cause: String| Error::frame(&path, *number, cause);
            slurp(&path, bytes).map_err(|e| fault(format!("cannot be read: {e}")))?;
            sink(&mut |out| {
                let decoded = decoder.decode(bytes, &self.framing, out);
                decoded.map_err(|e| fault(format!("cannot be decoded: {e}")))
            })?;
        }
        Ok(())
    }
}
