//! One recording's frames, whatever holds them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::require;
use crate::folder::Folder;
use crate::image::ImageDecoder;
use crate::sink::Sink;
use crate::stamp::stamp;
use crate::store::{self, Store};
use crate::{Cancel, Crop, Details, Error, Options, Rate, Region, Result, Shown, Size};

#[derive(Clone)]
pub(crate) enum Backend {
    Folder(Arc<Folder>),
    Store(Arc<Store>),
    #[cfg(feature = "video")]
    Video(Arc<crate::video::Video>),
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
    pub(crate) backend: Backend,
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
        let stamp = (kind != Kind::Folder).then(|| stamp(&paths)).transpose()?;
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
                Ok(Self {
                    ignored,
                    ..source(Backend::Folder(Arc::new(folder)), numbers, rate, framing.size, crop)
                })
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
                Ok(source(Backend::Store(Arc::new(store)), numbers, rate, size, crop))
            }
            #[cfg(feature = "video")]
            Kind::Video => {
                let video = crate::video::Video::open(&paths, rate, options, cancel)?;
                let (numbers, framing) = ((0..video.len() as i64).collect(), video.framing);
                let crop = framing.crop.map(|crop| crop.0);
                Ok(source(Backend::Video(Arc::new(video)), numbers, rate, framing.size, crop))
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
        match &self.backend {
            #[cfg(feature = "video")]
            Backend::Video(video) => {
                Some((0..self.numbers.len()).map(|k| video.shown(self.inner(k))).collect())
            }
            _ => None,
        }
    }

    /// What kind of video this is, if it is one.
    pub fn details(&self) -> Option<Details> {
        match &self.backend {
            #[cfg(feature = "video")]
            Backend::Video(video) => Some(video.details()),
            _ => None,
        }
    }

    /// What opening has learnt of each video file, for [`Options::indexes`] in another process.
    pub fn indexes(&self) -> Vec<Vec<u8>> {
        match &self.backend {
            #[cfg(feature = "video")]
            Backend::Video(video) => video.indexes(),
            _ => Vec::new(),
        }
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

    pub(crate) fn check_positions(&self, positions: &[usize]) -> Result<()> {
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
        match &self.backend {
            #[cfg(feature = "video")]
            Backend::Video(video) => video.run(self.inner(a)) == video.run(self.inner(b)),
            _ => self.inner(a) == self.inner(b),
        }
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
        match &self.backend {
            Backend::Folder(folder) => {
                folder.read(&run, &mut scratch.bytes, &mut scratch.image, sink)
            }
            Backend::Store(store) => store.read(&run, &mut scratch.image, sink),
            #[cfg(feature = "video")]
            Backend::Video(video) => {
                let samples: Vec<_> = run.iter().map(|&sample| (&**video, sample)).collect();
                video.read_for(&samples, &mut scratch.video, scratch.threads, cancel, sink)
            }
        }
    }
}
