//! What a caller can say about opening a recording, and what opening learns of it.

use std::path::PathBuf;
use std::time::Duration;

use crate::framing::Framing;
use crate::{Crop, Fit, Numbers, Rate, Region, Size};

/// A frame that is due this soon after an instant counts as on screen at it. That absorbs
/// containers that round their times to the millisecond.
pub const SLACK: Duration = Duration::from_micros(500);

/// How [`Source::open_with`](crate::Source::open_with) opens a recording. Start from the default.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// `None` keeps the size of the first frame, as cropped.
    pub size: Option<Size>,
    /// In place of a size: the shorter side, from which the longer follows by the aspect.
    pub short_side: Option<usize>,
    /// How the picture meets a size of another aspect.
    pub fit: Fit,
    /// What to keep of each frame, before it is scaled.
    pub crop: Crop,
    /// Take each of a video's frames once, whatever the rate.
    pub every_frame: bool,
    /// A sample is the cheapest frame to decode that started up to this long before its time.
    pub tolerance: Duration,
    /// Read nothing of a video, and so find no fault in it, until it is first needed.
    pub lazy: bool,
    /// Among a file's video tracks, from 0. By default the one that the file marks as the default;
    /// the largest, if it marks several or none.
    pub stream: Option<usize>,
    /// Where to keep the index of a file that had to be read through, and to look for it.
    pub index_folder: Option<PathBuf>,
    /// [`Source::indexes`](crate::Source::indexes) from an earlier opening. Stale ones are ignored.
    pub indexes: Vec<Vec<u8>>,
    /// [`About::crops`] from an earlier opening, which spare [`Crop::Auto`] its search.
    pub found_crops: Vec<Region>,
}

impl Options {
    /// How to frame a source whose `first` frame has this size, and of which `region` is kept.
    pub(crate) fn framing(
        &self,
        first: Size,
        region: Option<Region>,
        pixel_aspect: f64,
    ) -> Result<Framing, String> {
        if let Some(region) = region.filter(|region| !region.fits(first)) {
            return Err(format!(
                "has frames {} high and {} wide, which do not hold the crop {region}; a crop is \
                 (top, left, height, width)",
                first.height, first.width
            ));
        }
        let kept = region.map_or(first, Region::size);
        let size = match (self.size, self.short_side) {
            (Some(size), _) => size,
            (None, None) => kept,
            (None, Some(side)) => {
                let aspect = kept.aspect() * pixel_aspect;
                let times = |factor: f64| (side as f64 * factor.max(1.0)).round() as usize;
                Size::new(times(1.0 / aspect), times(aspect)).map_err(|error| error.to_string())?
            }
        };
        let crop = region.map(|region| (region, first));
        Ok(Framing { crop, size, fit: self.fit, pixel_aspect })
    }
}

/// What any source is, once it has been opened. A store is what it was packed from.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct About {
    /// k for a video's samples, the file's number in a folder.
    pub numbers: Numbers,
    /// The sampling rate; with every frame, the video's own. A folder only records it.
    pub rate: Rate,
    /// As [`Options::every_frame`].
    pub every_frame: bool,
    /// As [`Options::tolerance`]. A folder has none.
    pub tolerance: Duration,
    /// The size of every frame that is read.
    pub size: Size,
    /// As [`Options::fit`].
    pub fit: Fit,
    /// The box that is kept of each file's frames, as given or as found. A store has the first.
    pub crops: Vec<Region>,
    /// How many entries of a folder are not frames.
    pub ignored: usize,
}

/// What kind of video a source is. With several files, a flag is set if it holds for any.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Details {
    /// How many frames it shows, at its own rate.
    pub frames: usize,
    /// Its frames per second, on average, by their timestamps.
    pub rate: Rate,
    /// Seconds from the start of the first frame to the end of the last.
    pub duration: f64,
    /// Of the first file's upright frames, before any crop.
    pub size: Size,
    /// The width over the height of one of those pixels.
    pub pixel_aspect: f64,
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
    /// The file ends before its container says that it should.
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
    /// From when it counts as on screen. That is a little sooner where its container rounded up.
    pub since: f64,
    /// When it ends.
    pub until: f64,
}
