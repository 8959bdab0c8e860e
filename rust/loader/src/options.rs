//! What a caller can say about opening a recording, and what opening learns of a video.

use std::path::PathBuf;

use crate::{Crop, Size};

/// How [`Source::open_with`](crate::Source::open_with) opens a recording. Start from the default.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// `None` keeps the size of the first frame, as cropped.
    pub size: Option<Size>,
    /// What to keep of each frame, before it is scaled.
    pub crop: Crop,
    /// Among a file's video tracks, from 0. By default the one that the file marks as the default;
    /// the largest, if it marks several or none.
    pub stream: Option<usize>,
    /// Where to keep the index of a file that had to be read through, and to look for it.
    pub index_folder: Option<PathBuf>,
    /// [`Source::indexes`](crate::Source::indexes) from an earlier opening. Stale ones are ignored.
    pub indexes: Vec<Vec<u8>>,
}

/// What kind of video a source is. With several files, a flag is set if it holds for any.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Details {
    /// How many frames it shows, at its own rate.
    pub frames: usize,
    /// How many video tracks there are.
    pub tracks: usize,
    /// The one that is read.
    pub track: usize,
    /// The first frame is interlaced. Such frames give their earlier field.
    pub interlaced: bool,
    /// The first frame is HLG or PQ. Such frames are converted to ordinary range.
    pub hdr: bool,
    /// Seconds by which the first frame comes after the first sound; 0 without sound.
    pub audio_lead: f64,
    /// The file lists frames that it no longer holds.
    pub cut_off: bool,
}

/// One of a video's own frames.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Shown {
    /// Its place among the frames that the recording shows, from 0.
    pub frame: usize,
    /// When it starts, from the first.
    pub seconds: f64,
}
