//! A video that is indexed when it is needed, so that memory does not grow with a dataset's frames.
//!
//! A long video keeps its index. A short one's is soon made again, so only the latest are kept.
//! No lock here is waited for: in a forked child its holder may not exist.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::sampled::Video;
use crate::stamp::stamp;
use crate::{About, Cancel, Input, Kind, Options, Rate, Result, Size};

/// A video of more entries is long: ten minutes with every frame, or twenty at a low rate.
const SHORT: usize = 1 << 15;
/// Whatever a video holds besides its entries, counted as so many.
const OVERHEAD: usize = 32;

/// About 3 MB, for a video that is read just after it was opened.
static JUST_OPENED: Mutex<Latest> = Latest::up_to(1 << 16);
/// About 45 MB, so that a small dataset is not indexed again in each epoch.
static BEING_READ: Mutex<Latest> = Latest::up_to(1 << 20);

/// Keeps the latest videos alive, up to a number of entries.
struct Latest {
    videos: VecDeque<Arc<Video>>,
    entries: usize,
    most: usize,
}

impl Latest {
    const fn up_to(most: usize) -> Mutex<Self> {
        Mutex::new(Self { videos: VecDeque::new(), entries: 0, most })
    }

    fn push(&mut self, video: Arc<Video>) {
        self.entries += video.entries() + OVERHEAD;
        self.videos.push_back(video);
        while self.entries > self.most
            && let Some(oldest) = self.videos.pop_front()
        {
            self.entries -= oldest.entries() + OVERHEAD;
        }
    }

    fn remove(&mut self, video: &Arc<Video>) {
        if let Some(place) = self.videos.iter().position(|other| Arc::ptr_eq(other, video)) {
            self.videos.remove(place);
            self.entries -= video.entries() + OVERHEAD;
        }
    }
}

pub(crate) struct LazyVideo {
    inputs: Arc<[Input]>,
    stamp: u64,
    rate: Rate,
    options: Options,
    about: OnceLock<About>,
    kept: OnceLock<Arc<Video>>,
    latest: Mutex<Weak<Video>>,
}

impl LazyVideo {
    pub(crate) fn open(
        inputs: Arc<[Input]>,
        stamp: u64,
        rate: Rate,
        given: &Options,
        cancel: &Cancel,
    ) -> Result<Self> {
        let (about, kept, latest) = Default::default();
        let options = Options { indexes: Vec::new(), ..given.clone() };
        let video = Self { inputs, stamp, rate, options, about, kept, latest };
        if !given.lazy {
            video.index(given, &JUST_OPENED, cancel)?;
        }
        Ok(video)
    }

    /// Known from the first time that it is indexed.
    pub(crate) fn about(&self) -> Option<&About> {
        self.about.get()
    }

    pub(crate) fn given_size(&self) -> Option<Size> {
        self.options.size
    }

    pub(crate) fn in_memory(&self) -> Option<Arc<Video>> {
        self.kept.get().cloned().or_else(|| self.latest.try_lock().ok()?.upgrade())
    }

    pub(crate) fn load(&self, cancel: &Cancel) -> Result<Arc<Video>> {
        if let Some(video) = self.in_memory() {
            return Ok(video);
        }
        let found_crops = self.about().map_or(&self.options.found_crops, |about| &about.crops);
        let options = Options { found_crops: found_crops.clone(), ..self.options.clone() };
        self.index(&options, &BEING_READ, cancel)
    }

    fn index(
        &self,
        options: &Options,
        latest: &Mutex<Latest>,
        cancel: &Cancel,
    ) -> Result<Arc<Video>> {
        if options.lazy {
            // Opening has put off the errors of files that are missing, empty or unreadable.
            for path in self.inputs.iter().filter_map(Input::on_disk) {
                Kind::of(path)?;
            }
        }
        if stamp(&self.inputs)? != self.stamp {
            return Err(self.inputs[0].changed());
        }
        let (video, about) = Video::open(&self.inputs, self.rate, options, cancel)?;
        if *self.about.get_or_init(|| about.clone()) != about {
            return Err(self.inputs[0].changed());
        }
        let video = Arc::new(video);
        if video.entries() > SHORT || !video.is_quick_to_open() {
            return Ok(self.kept.get_or_init(|| video).clone());
        }
        if let (Ok(mut own), Ok(mut latest)) = (self.latest.try_lock(), latest.try_lock()) {
            *own = Arc::downgrade(&video);
            latest.push(video.clone());
        }
        Ok(video)
    }
}

impl Drop for LazyVideo {
    /// Its index would keep its content alive, which may be the whole video.
    fn drop(&mut self) {
        if let Some(video) = self.in_memory() {
            for mut latest in [&JUST_OPENED, &BEING_READ].into_iter().flat_map(Mutex::try_lock) {
                latest.remove(&video);
            }
        }
    }
}
