//! A folder of numbered pictures.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::crop::spread;
use crate::framing::Framing;
use crate::image::ImageDecoder;
use crate::series::{self, Listing};
use crate::sink::Sink;
use crate::{
    About, Cancel, Crop, Error, Numbers, Options, PictureFinder, Rate, Region, Result, Size, image,
};

const MAX_FILE_BYTES: u64 = 1 << 29;

pub(crate) struct Folder {
    path: PathBuf,
    listing: Listing,
    framing: Framing,
    pub(crate) about: About,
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

fn framing(path: &Path, listing: &Listing, options: &Options, cancel: &Cancel) -> Result<Framing> {
    if let (Some(size), Crop::Whole) = (options.size, options.crop) {
        return Ok(Framing { fit: options.fit, ..Framing::whole(size) });
    }
    let (first, mut bytes) = (path.join(&*listing.frames[0].1), Vec::new());
    slurp(&first, &mut bytes).map_err(|cause| Error::file(&first, cause))?;
    let whole = image::size_of(&bytes).map_err(|cause| Error::file(&first, cause))?;
    let region = match (options.crop, options.found_crops.first()) {
        (Crop::Whole, _) => None,
        (Crop::Region(region), _) | (Crop::Auto, Some(&region)) => Some(region),
        (Crop::Auto, None) => Some(find_picture(path, listing, whole, cancel)?),
    };
    options.framing(whole, region, 1.0).map_err(|cause| Error::file(path, cause))
}

/// Look at frames from all over the folder. Damaged ones are left out.
fn find_picture(path: &Path, listing: &Listing, whole: Size, cancel: &Cancel) -> Result<Region> {
    let (mut finder, mut pixels) = (PictureFinder::new(whole), vec![0; whole.bytes()]);
    let (mut bytes, mut decoder) = (Vec::new(), ImageDecoder::default());
    for position in spread(listing.frames.len()) {
        cancel.check()?;
        if slurp(&path.join(&*listing.frames[position].1), &mut bytes).is_ok()
            && decoder.decode(&bytes, &Framing::whole(whole), None, &mut pixels).is_ok()
        {
            finder.add(&pixels)?;
        }
    }
    Ok(finder.region().unwrap_or(Region::all_of(whole)))
}

impl Folder {
    pub(crate) fn open(
        path: &Path,
        rate: Rate,
        options: &Options,
        cancel: &Cancel,
    ) -> Result<Self> {
        let listing = series::list(path)?;
        let framing = framing(path, &listing, options, cancel)?;
        let about = About {
            numbers: Numbers::Listed(listing.frames.iter().map(|frame| frame.0).collect()),
            rate,
            every_frame: options.every_frame,
            tolerance: Duration::ZERO,
            size: framing.size,
            fit: framing.fit,
            crops: framing.crop.iter().map(|crop| crop.0).collect(),
            ignored: listing.ignored,
        };
        Ok(Self { path: path.into(), listing, framing, about })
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
            sink(&mut |window, out| {
                let decoded = decoder.decode(bytes, &self.framing, window, out);
                decoded.map_err(|e| fault(format!("cannot be decoded: {e}")))
            })?;
        }
        Ok(())
    }
}
