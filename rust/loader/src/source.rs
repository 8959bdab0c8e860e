//! One recording's frames, whatever holds them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::require;
use crate::folder::Folder;
use crate::gather::{Request, gather};
use crate::image::ImageDecoder;
use crate::store::{self, Store};
use crate::{Cancel, Crop, Details, Encoding, Error, Options, Rate, Region, Result, Shown, Size};

/// Writes one frame into the buffer that it is given.
pub(crate) type Fill<'a> = &'a mut dyn FnMut(&mut [u8]) -> Result<()>;
/// Called once per wanted frame, in order. It chooses where the frame goes.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(Fill) -> Result<()>;

pub(crate) trait Backend: Send + Sync {
    /// Neighbouring frames of one run are cheaper to decode together than apart.
    fn run(&self, position: usize) -> usize {
        position
    }

    /// Decode ascending positions of one run.
    fn read(&self, run: &[usize], scratch: &mut Scratch, cancel: &Cancel, sink: Sink)
    -> Result<()>;

    fn shown(&self, _position: usize) -> Option<Shown> {
        None
    }

    fn details(&self) -> Option<Details> {
        None
    }

    fn indexes(&self) -> Vec<Vec<u8>> {
        Vec::new()
    }

    #[cfg(feature = "video")]
    fn as_video(&self) -> Option<&crate::video::Video> {
        None
    }
}

/// What one thread keeps between frames. It holds at most one file open.
#[derive(Default)]
pub(crate) struct Scratch {
    /// How many threads a video's decoder may start, when there are fewer runs than threads.
    pub(crate) threads: usize,
    pub(crate) bytes: Vec<u8>,
    pub(crate) image: ImageDecoder,
    #[cfg(feature = "video")]
    pub(crate) video: crate::video::Scratch,
}

/// What holds a source's frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A video file, sampled at a rate.
    Video,
    /// A folder of numbered images.
    Folder,
    /// A frame store, written by [`Source::pack`].
    Store,
}

/// Numbered RGB frames of one size. Cheap to clone; keeps no file open.
#[derive(Clone)]
pub struct Source {
    pub(crate) backend: Arc<dyn Backend>,
    paths: Arc<[PathBuf]>,
    kind: Kind,
    rate: Rate,
    size: Size,
    crop: Option<Region>,
    ignored: usize,
    numbers: Arc<[i64]>,
    /// The backend's position of each frame, after [`Source::select`].
    pub(crate) selection: Option<Arc<[usize]>>,
    /// What the files looked like when they were opened.
    pub(crate) stamp: Option<u64>,
}

impl Source {
    /// Open a video, an image folder or a frame store.
    ///
    /// Sample k of a video is the last frame shown at or before k / `rate` seconds + 0.5 ms.
    /// A `size` of `None` keeps the first frame's. A store keeps the rate and size that it was
    /// packed with, whatever is passed; see [`Source::rate`] and [`Source::size`].
    pub fn open(path: &Path, rate: Rate, size: Option<Size>, cancel: &Cancel) -> Result<Self> {
        Self::open_with(&[path], rate, &Options { size, ..Options::default() }, cancel)
    }

    /// As [`Source::open`], with more options. Several videos are one recording, in which each
    /// starts where the one before it ends.
    pub fn open_with(
        paths: &[impl AsRef<Path>],
        rate: Rate,
        options: &Options,
        cancel: &Cancel,
    ) -> Result<Self> {
        require!(!paths.is_empty(), "a recording needs at least one file");
        let kind = Self::kind_of(paths[0].as_ref())?;
        let absolute = |path: &Path| {
            if paths.len() > 1 && Self::kind_of(path)? != Kind::Video {
                return Err(Error::file(path, "is no video file, and only those can be joined"));
            }
            std::path::absolute(path).map_err(|cause| Error::file(path, cause))
        };
        let paths: Arc<[_]> = paths.iter().map(|p| absolute(p.as_ref())).collect::<Result<_>>()?;
        let path = &paths[0];
        if kind != Kind::Video && options.stream.is_some_and(|place| place > 0) {
            return Err(Error::file(path, "is no video file, and has no tracks to choose from"));
        }
        let stamp = (kind != Kind::Folder).then(|| store::stamp(&paths)).transpose()?;
        let source = |backend, numbers, rate, size, crop| {
            let paths = paths.clone();
            Self {
                backend,
                paths,
                kind,
                rate,
                size,
                crop,
                ignored: 0,
                numbers,
                selection: None,
                stamp,
            }
        };
        cancel.check()?;
        match kind {
            Kind::Folder => {
                let folder = Folder::open(path, options, cancel)?;
                let numbers = folder.listing.frames.iter().map(|frame| frame.0).collect();
                let (framing, ignored) = (folder.framing, folder.listing.ignored);
                let crop = framing.crop.map(|crop| crop.0);
                Ok(Self { ignored, ..source(Arc::new(folder), numbers, rate, framing.size, crop) })
            }
            Kind::Store => {
                let store = Store::open(path)?;
                let store::Header { numbers, rate, size, crop, .. } = store.header().clone();
                match (options.crop, crop) {
                    (Crop::Whole, _) | (Crop::Auto, Some(_)) => {}
                    (Crop::Region(asked), Some(packed)) if asked == packed => {}
                    _ => {
                        return Err(Error::file(path, "was not packed with this crop; pack again"));
                    }
                }
                Ok(source(Arc::new(store), numbers, rate, size, crop))
            }
            #[cfg(feature = "video")]
            Kind::Video => {
                let video = crate::video::Video::open(&paths, rate, options, cancel)?;
                let (numbers, framing) = ((0..video.len() as i64).collect(), video.framing);
                let crop = framing.crop.map(|crop| crop.0);
                Ok(source(Arc::new(video), numbers, rate, framing.size, crop))
            }
            #[cfg(not(feature = "video"))]
            Kind::Video => Err(Error::file(
                path,
                "is not a frame store, and this build reads no video; rebuild with FFmpeg",
            )),
        }
    }

    /// What [`Source::open`] would take `path` for.
    pub fn kind_of(path: &Path) -> Result<Kind> {
        let about = path.metadata().map_err(|cause| Error::file(path, cause))?;
        if about.is_dir() {
            Ok(Kind::Folder)
        } else if !about.is_file() {
            Err(Error::file(path, "is neither a plain file nor a folder"))
        } else if about.len() == 0 {
            Err(Error::file(path, "is empty"))
        } else {
            Ok(if store::is_store(path)? { Kind::Store } else { Kind::Video })
        }
    }

    /// Fail if this is a store whose source still exists and has changed since it was packed.
    pub fn check_fresh(&self) -> Result<()> {
        if self.kind == Kind::Store { Store::open(self.path())?.check_fresh() } else { Ok(()) }
    }

    /// The frames at ascending `positions`, under new ascending `numbers`.
    pub fn select(&self, positions: &[usize], numbers: &[i64]) -> Result<Self> {
        require!(positions.len() == numbers.len(), "select needs one number per position");
        require!(
            positions.is_sorted() && numbers.is_sorted_by(|a, b| a < b),
            "select needs ascending positions and strictly ascending numbers"
        );
        self.check_positions(positions)?;
        let selection = Some(positions.iter().map(|&position| self.inner(position)).collect());
        Ok(Self { numbers: numbers.into(), selection, ..self.clone() })
    }

    /// Decode the frames at `positions`, in any order and with repeats, into `out`.
    pub fn read_into(
        &self,
        positions: &[usize],
        out: &mut [u8],
        threads: usize,
        cancel: &Cancel,
    ) -> Result<()> {
        self.check_positions(positions)?;
        require!(out.len() == positions.len() * self.size.bytes(), "the buffer has the wrong size");
        let requests = positions.iter().zip(out.chunks_exact_mut(self.size.bytes()));
        let requests =
            requests.map(|(&position, out)| Request { source: 0, position, recipe: None, out });
        let mut workers: Vec<_> = (0..threads.max(1)).map(|_| Default::default()).collect();
        gather(std::slice::from_ref(self), requests.collect(), &mut workers, cancel)
    }

    /// Decode every frame once into a store at `path`, continuing an interrupted attempt.
    pub fn pack(
        &self,
        path: &Path,
        encoding: Encoding,
        threads: usize,
        cancel: &Cancel,
    ) -> Result<()> {
        store::pack::pack(self, path, encoding, threads.max(1), cancel)
    }

    /// Each frame's number, ascending: k for a video's samples, the file's number in a folder.
    pub fn numbers(&self) -> &[i64] {
        &self.numbers
    }

    /// The absolute path that was opened: the first, if there were several.
    pub fn path(&self) -> &Path {
        &self.paths[0]
    }

    /// All the absolute paths that were opened.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// The box that is kept of each frame, as given or as found.
    pub fn crop(&self) -> Option<Region> {
        self.crop
    }

    /// For a video, the frame that each sample shows.
    pub fn shown(&self) -> Option<Vec<Shown>> {
        (0..self.numbers.len()).map(|position| self.backend.shown(self.inner(position))).collect()
    }

    /// What kind of video this is, if it is one.
    pub fn details(&self) -> Option<Details> {
        self.backend.details()
    }

    /// What opening has learnt of each video file, for [`Options::indexes`] in another process.
    pub fn indexes(&self) -> Vec<Vec<u8>> {
        self.backend.indexes()
    }

    /// What holds the frames.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The sampling rate. A folder only records it.
    pub fn rate(&self) -> Rate {
        self.rate
    }

    /// The size of every frame that is read.
    pub fn size(&self) -> Size {
        self.size
    }

    /// How many entries of a folder are not frames.
    pub fn ignored(&self) -> usize {
        self.ignored
    }

    fn check_positions(&self, positions: &[usize]) -> Result<()> {
        let count = self.numbers.len();
        match positions.iter().find(|&&position| position >= count) {
            Some(bad) => {
                Err(Error::file(self.path(), format!("has {count} frames, none at {bad}")))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn inner(&self, position: usize) -> usize {
        self.selection.as_ref().map_or(position, |selection| selection[position])
    }

    pub(crate) fn same_run(&self, a: usize, b: usize) -> bool {
        self.backend.run(self.inner(a)) == self.backend.run(self.inner(b))
    }

    pub(crate) fn read_run(
        &self,
        positions: impl Iterator<Item = usize>,
        scratch: &mut Scratch,
        cancel: &Cancel,
        sink: Sink,
    ) -> Result<()> {
        cancel.check()?;
        let run: Vec<_> = positions.map(|position| self.inner(position)).collect();
        self.backend.read(&run, scratch, cancel, sink)
    }
}
