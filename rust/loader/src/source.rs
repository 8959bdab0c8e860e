//! One recording's frames, whatever holds them.

use std::path::Path;
use std::sync::Arc;

use crate::error::require;
use crate::folder::Folder;
use crate::hash::hash;
use crate::reader::{Backend, Reader};
use crate::stamp::{checksum, stamp};
use crate::store::Store;
#[cfg(feature = "video")]
use crate::video::LazyVideo;
use crate::{
    About, Cancel, Crop, Details, Fit, Input, Kind, Numbers, Options, Rate, Result, Shown, Size,
};

/// The stamp of a lazy video whose files were not all there when it was opened.
const STAMP_OF_MISSING: u64 = 0;

#[derive(Clone)]
enum Holder {
    Folder(Arc<Folder>),
    Store(Arc<Store>),
    #[cfg(feature = "video")]
    Video(Arc<LazyVideo>),
}

#[derive(Clone)]
struct Selection {
    /// The holder's position of each frame.
    positions: Arc<[usize]>,
    about: Arc<About>,
}

/// Numbered RGB frames of one size. Cheap to clone; keeps no file open.
#[derive(Clone)]
pub struct Source {
    inputs: Arc<[Input]>,
    holder: Holder,
    selection: Option<Selection>,
    /// What the files looked like when they were opened. A folder's are not looked at.
    stamp: Option<u64>,
}

impl Source {
    /// Open a video, an image folder or a frame store.
    ///
    /// Sample k of a video is the last frame shown at or before k / `rate` seconds + 0.5 ms.
    /// A `size` of `None` keeps the first frame's. A store keeps the rate and size that it was
    /// packed with, whatever is passed; see [`Source::about`].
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
        let inputs = paths.iter().map(|path| Input::file(path.as_ref())).collect();
        Self::open_inputs(inputs, rate, options, cancel)
    }

    /// As [`Source::open_with`], also for videos that are not files.
    pub fn open_inputs(
        mut inputs: Vec<Input>,
        rate: Rate,
        options: &Options,
        cancel: &Cancel,
    ) -> Result<Self> {
        require!(!inputs.is_empty(), "a recording needs at least one file");
        let (mut kind, is_joined) = (Kind::Video, inputs.len() > 1);
        // A missing or empty file is a broken video like any other, found when it is needed.
        let defers_errors = options.lazy && cfg!(feature = "video");
        for input in inputs.iter_mut().filter(|input| input.content.is_none()) {
            kind = match Kind::of(&input.path) {
                Err(_) if defers_errors => Kind::Video,
                kind => kind?,
            };
            if is_joined && kind != Kind::Video {
                return Err(input.fault("is no video file, and only those can be joined"));
            }
            input.path = std::path::absolute(&input.path).map_err(|cause| input.fault(cause))?;
        }
        let inputs: Arc<[_]> = inputs.into();
        let first = &inputs[0];
        if kind != Kind::Video && options.stream.is_some_and(|place| place > 0) {
            return Err(first.fault("is no video file, and has no tracks to choose from"));
        }
        let stamp = match (kind != Kind::Folder).then(|| stamp(&inputs)) {
            Some(Err(_)) if defers_errors => Some(STAMP_OF_MISSING),
            stamp => stamp.transpose()?,
        };
        cancel.check()?;
        let holder = match kind {
            Kind::Folder => {
                Holder::Folder(Folder::open(&first.path, rate, options, cancel)?.into())
            }
            Kind::Store => {
                let store = Store::open(&first.path)?;
                match (options.crop, store.header().about.crops.first()) {
                    (Crop::Whole, _) | (Crop::Auto, Some(_)) => {}
                    (Crop::Region(asked), Some(&packed)) if asked == packed => {}
                    _ => return Err(first.fault("was not packed with this crop; pack again")),
                }
                Holder::Store(store.into())
            }
            #[cfg(feature = "video")]
            Kind::Video => {
                let stamp = stamp.expect("only a folder has none");
                Holder::Video(LazyVideo::open(inputs.clone(), stamp, rate, options, cancel)?.into())
            }
            #[cfg(not(feature = "video"))]
            Kind::Video => {
                let cause =
                    "is not a frame store, and this build reads no video; rebuild with FFmpeg";
                return Err(first.fault(cause));
            }
        };
        Ok(Self { inputs, holder, selection: None, stamp })
    }

    /// What [`Source::open`] would take `path` for.
    pub fn kind_of(path: &Path) -> Result<Kind> {
        Kind::of(path)
    }

    /// Fail if this is a store whose source still exists and has changed since it was packed.
    pub fn check_fresh(&self) -> Result<()> {
        if let Holder::Store(store) = &self.holder { store.check_fresh() } else { Ok(()) }
    }

    /// The frames at ascending `positions`, under new ascending `numbers`.
    pub fn select(&self, positions: &[usize], numbers: &[i64]) -> Result<Self> {
        require!(positions.len() == numbers.len(), "select needs one number per position");
        require!(
            positions.is_sorted() && numbers.is_sorted_by(|a, b| a < b),
            "select needs ascending positions and strictly ascending numbers"
        );
        let about = self.about(&Cancel::default())?;
        self.check_positions(about, positions)?;
        let inner = |&k: &usize| self.selection.as_ref().map_or(k, |outer| outer.positions[k]);
        let about = Arc::new(About { numbers: Numbers::Listed(numbers.into()), ..about.clone() });
        let selection = Some(Selection { positions: positions.iter().map(inner).collect(), about });
        Ok(Self { selection, ..self.clone() })
    }

    /// Its numbers, rate, size and crop. A lazy video is opened for them.
    pub fn about(&self, cancel: &Cancel) -> Result<&About> {
        if self.about_so_far().is_none() {
            self.reader(cancel)?;
        }
        Ok(self.about_so_far().expect("it has been opened"))
    }

    /// As [`Source::about`], unless that would open a lazy video.
    pub fn about_so_far(&self) -> Option<&About> {
        match (&self.selection, &self.holder) {
            (Some(selection), _) => Some(&selection.about),
            (_, Holder::Folder(folder)) => Some(&folder.about),
            (_, Holder::Store(store)) => Some(&store.header().about),
            #[cfg(feature = "video")]
            (_, Holder::Video(video)) => video.about(),
        }
    }

    /// The size of every frame that is read. A lazy video is opened only if none was given.
    pub fn size(&self, cancel: &Cancel) -> Result<Size> {
        self.given_size().map_or_else(|| Ok(self.about(cancel)?.size), Ok)
    }

    /// The size that a video was opened with.
    pub(crate) fn given_size(&self) -> Option<Size> {
        match &self.holder {
            #[cfg(feature = "video")]
            Holder::Video(video) => video.given_size(),
            _ => None,
        }
    }

    /// The absolute path that was opened, or the content's name: the first, if there were several.
    pub fn path(&self) -> &Path {
        &self.inputs[0].path
    }

    /// All of them.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.inputs.iter().map(|input| &*input.path)
    }

    /// The paths of the recording itself: for a store, those that it was packed from.
    pub fn recording_paths(&self) -> Vec<&Path> {
        match &self.holder {
            Holder::Store(store) => store.header().sources.iter().map(AsRef::as_ref).collect(),
            _ => self.paths().collect(),
        }
    }

    /// What holds the frames.
    pub fn kind(&self) -> Kind {
        match self.holder {
            Holder::Folder(_) => Kind::Folder,
            Holder::Store(_) => Kind::Store,
            #[cfg(feature = "video")]
            Holder::Video(_) => Kind::Video,
        }
    }

    /// A hash of the files' sizes and dates when they were opened, and of all of any content.
    /// For a store, a hash of what it was packed from and how, which a copy of it shares.
    pub fn stamp(&self) -> Result<u64> {
        if let Holder::Store(store) = &self.holder {
            return Ok(store.header().fingerprint());
        }
        let stamp = self.stamp.map_or_else(|| stamp(&self.inputs), Ok)?;
        let mut contents = self.inputs.chunks(1).filter(|one| one[0].content.is_some());
        contents.try_fold(stamp, |all, one| Ok(hash([all, checksum(one, &Cancel::default())?])))
    }

    /// Its files, which must be as they were when they were opened.
    pub(crate) fn unchanged_inputs(&self) -> Result<&[Input]> {
        match self.stamp {
            Some(then) if then != stamp(&self.inputs)? => Err(self.inputs[0].changed()),
            _ => Ok(&self.inputs),
        }
    }

    /// The video's frame that each sample shows, also in a store that was packed from one.
    pub fn shown(&self, cancel: &Cancel) -> Result<Option<Vec<Shown>>> {
        let reader = self.reader(cancel)?;
        let positions = 0..self.about(cancel)?.numbers.len();
        let shown = positions.map(|position| reader.shown(position)).collect::<Option<_>>();
        Ok(shown.filter(|_| self.kind() != Kind::Folder))
    }

    /// What kind of video this is, if it is one. That decodes each file's first frame.
    pub fn details(&self, cancel: &Cancel) -> Result<Option<Details>> {
        match self.reader(cancel)?.backend {
            #[cfg(feature = "video")]
            Backend::Video(video) => video.details(cancel).map(Some),
            _ => Ok(None),
        }
    }

    /// What is in memory of each video file, for [`Options::indexes`] in another process.
    pub fn indexes(&self) -> Vec<Vec<u8>> {
        match self.reader_so_far().map(|reader| reader.backend) {
            #[cfg(feature = "video")]
            Some(Backend::Video(video)) => video.indexes(),
            _ => Vec::new(),
        }
    }

    pub(crate) fn check_positions(&self, about: &About, positions: &[usize]) -> Result<()> {
        let count = about.numbers.len();
        match positions.iter().find(|&&position| position >= count) {
            Some(bad) => {
                let cause = format!("index {bad} is out of range for its {count} frames");
                Err(self.inputs[0].fault(cause))
            }
            None => Ok(()),
        }
    }

    /// Get ready to decode, which may index a video.
    pub(crate) fn reader(&self, cancel: &Cancel) -> Result<Reader> {
        cancel.check()?;
        Ok(self.reading(match &self.holder {
            Holder::Folder(folder) => Backend::Folder(folder.clone()),
            Holder::Store(store) => Backend::Store(store.clone()),
            #[cfg(feature = "video")]
            Holder::Video(video) => Backend::Video(video.load(cancel)?),
        }))
    }

    /// As [`Source::reader`], unless that would index a video.
    pub(crate) fn reader_so_far(&self) -> Option<Reader> {
        match &self.holder {
            #[cfg(feature = "video")]
            Holder::Video(video) => Some(self.reading(Backend::Video(video.in_memory()?))),
            _ => self.reader(&Cancel::default()).ok(),
        }
    }

    fn reading(&self, backend: Backend) -> Reader {
        let selection = self.selection.as_ref().map(|selection| selection.positions.clone());
        let about = self.about_so_far().expect("it has been opened");
        let crops_to_fit = about.fit == Fit::Crop && self.kind() != Kind::Store;
        Reader { backend, selection, size: about.size, crops_to_fit }
    }
}
