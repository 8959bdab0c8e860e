//! A source with all in memory that decoding it needs.

use std::sync::Arc;

use crate::folder::Folder;
use crate::image::ImageDecoder;
use crate::sink::Sink;
use crate::store::Store;
use crate::threads::Pace;
#[cfg(feature = "video")]
use crate::video::Video;
use crate::{Cancel, Result, Shown, Size};

#[derive(Clone)]
pub(crate) enum Backend {
    Folder(Arc<Folder>),
    Store(Arc<Store>),
    #[cfg(feature = "video")]
    Video(Arc<Video>),
}

/// What one thread keeps between frames.
#[derive(Default)]
pub(crate) struct Scratch {
    bytes: Vec<u8>,
    image: ImageDecoder,
}

/// Held only while frames are read, since a short video's index is otherwise let go.
#[derive(Clone)]
pub(crate) struct Reader {
    pub(crate) backend: Backend,
    /// The backend's position of each frame, after [`Source::select`](crate::Source::select).
    pub(crate) selection: Option<Arc<[usize]>>,
    pub(crate) size: Size,
    /// The frames are the middles of larger pictures that are at hand.
    pub(crate) crops_to_fit: bool,
}

impl Reader {
    pub(crate) fn inner(&self, position: usize) -> usize {
        self.selection.as_ref().map_or(position, |selection| selection[position])
    }

    /// The video's own frame at a position, if it comes from a video.
    pub(crate) fn shown(&self, position: usize) -> Option<Shown> {
        match &self.backend {
            Backend::Folder(_) => None,
            Backend::Store(store) => store.header().shown.get(self.inner(position)).copied(),
            #[cfg(feature = "video")]
            Backend::Video(video) => Some(video.shown(self.inner(position))),
        }
    }

    /// Neighbouring frames of one run are cheaper to decode together than apart.
    pub(crate) fn same_run(&self, a: usize, b: usize) -> bool {
        match &self.backend {
            #[cfg(feature = "video")]
            Backend::Video(video) => video.run(self.inner(a)) == video.run(self.inner(b)),
            _ => self.inner(a) == self.inner(b),
        }
    }

    /// About how many pictures must be decoded before the one at a position.
    pub(crate) fn cost(&self, position: usize) -> usize {
        match (&self.backend, self.inner(position)) {
            #[cfg(feature = "video")]
            (Backend::Video(video), sample) => video.cost(sample),
            _ => 0,
        }
    }

    /// Whether these positions are so few and small frames of a video that starting a thread for
    /// some of them would be much of the work.
    pub(crate) fn is_brief(
        &self,
        #[cfg_attr(not(feature = "video"), expect(unused_variables))] positions: &[usize],
    ) -> bool {
        match &self.backend {
            #[cfg(feature = "video")]
            Backend::Video(video) => {
                /// A few milliseconds of decoding: four frames of 640x480, but not one of 1080p.
                const BRIEF_BYTES: usize = 4_000_000;
                let bytes = positions.iter().map(|&k| video.bytes_to_decode(self.inner(k)));
                bytes.fold(0, usize::saturating_add) < BRIEF_BYTES
            }
            _ => false,
        }
    }

    /// Note that a call wants these positions, and return whether a video is being read in order.
    pub(crate) fn begin_read(&self, positions: &[usize]) -> bool {
        let mut samples: Vec<_> = positions.iter().map(|&position| self.inner(position)).collect();
        samples.sort_unstable();
        match &self.backend {
            #[cfg(feature = "video")]
            Backend::Video(video) => video.begin_read(&samples),
            _ => false,
        }
    }

    /// Decode ascending positions of one run.
    pub(crate) fn read_run(
        &self,
        positions: impl Iterator<Item = usize>,
        scratch: &mut Scratch,
        #[cfg_attr(not(feature = "video"), expect(unused_variables))] pace: Pace,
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
                video.read_for(&samples, pace, cancel, sink)
            }
        }
    }
}
