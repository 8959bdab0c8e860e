//! All that opening learns of a file, whatever the rate, and how that is kept for next time.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::slice;

use serde::{Deserialize, Serialize};

use super::codec::Codec;
use super::demux::{Container, Demuxer, Track};
use super::orientation::Orientation;
use super::packets::Scan;
use super::scan;
use super::timeline::Timeline;
use crate::hash::hash;
use crate::stamp::stamp;
use crate::{Cancel, Input, Result, Size};

const MAGIC: &[u8; 8] = b"SPIRITIX";
/// Raise it with any change to what an index holds or to how that is worked out.
const VERSION: u32 = 5;

#[derive(Deserialize, Serialize)]
pub(super) struct Index {
    /// The file's length and time of modification, hashed.
    pub(super) stamp: u64,
    /// Its time of change, which copying cannot preserve.
    changed: Option<(i64, i64)>,
    /// The track that was asked for.
    asked: Option<usize>,
    pub(super) container: Container,
    pub(super) track: Track,
    pub(super) codec: Codec,
    pub(super) orientation: Orientation,
    pub(super) timeline: Timeline,
    /// It comes from an MP4's own index, without a look at most packets.
    pub(super) unread: bool,
    /// Seconds by which the first frame comes after the first sound.
    pub(super) audio_lead: f64,
    /// An upright pixel's width over its height.
    pub(super) pixel_aspect: f64,
}

impl Index {
    pub(super) fn build(input: &Input, asked: Option<usize>, cancel: &Cancel) -> Result<Self> {
        let mut demuxer = Demuxer::open(input)?;
        if demuxer.container == Container::Mp4 {
            let listed = Self::from_scan(demuxer, asked, scan::list, cancel)?;
            if let Some(index) = listed {
                return Ok(index);
            }
            demuxer = Demuxer::open(input)?;
        }
        let scan: Scanner = |demuxer, codec, cancel| scan::scan(demuxer, codec, cancel).map(Some);
        Ok(Self::from_scan(demuxer, asked, scan, cancel)?.expect("a full scan leaves no doubt"))
    }

    fn from_scan(
        demuxer: Demuxer,
        asked: Option<usize>,
        scanner: Scanner,
        cancel: &Cancel,
    ) -> Result<Option<Self>> {
        let (stamp, changed) = (stamp(slice::from_ref(&demuxer.input))?, changed(&demuxer.input));
        let mut demuxer = demuxer.choose(asked)?;
        let mut codec = Codec::of(&demuxer).map_err(|cause| demuxer.input.fault(cause))?;
        let Some(scan) = scanner(&mut demuxer, &codec, cancel)? else { return Ok(None) };
        let Scan { unread, tick, .. } = scan;
        let Some(timeline) = Timeline::new(&demuxer, scan, &mut codec, cancel)? else {
            return Ok(None);
        };
        let start = timeline.shown[0].0 as f64 * f64::from(tick);
        let (orientation, stored) = (Orientation::of(&demuxer), demuxer.pixel_aspect());
        Ok(Some(Self {
            stamp,
            changed,
            asked,
            container: demuxer.container,
            track: demuxer.track,
            codec,
            orientation,
            timeline,
            unread,
            audio_lead: demuxer.audio_start().map_or(0.0, |audio| start - audio),
            pixel_aspect: if orientation.transpose { 1.0 / stored } else { stored },
        }))
    }

    /// The size of an upright frame.
    pub(super) fn size(&self) -> Size {
        self.orientation.apply_to(self.codec.size())
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = postcard::to_extend(self, head()).expect("an index is plain data");
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// `None` unless the bytes are whole, from this build, and about `input` as it is now.
    pub(super) fn from_bytes(bytes: &[u8], input: &Input, asked: Option<usize>) -> Option<Self> {
        let (body, checksum) = bytes.split_last_chunk()?;
        let body = (crc32fast::hash(body) == u32::from_le_bytes(*checksum)).then_some(body)?;
        let index: Self = postcard::from_bytes(body.strip_prefix(head().as_slice())?).ok()?;
        (index.asked == asked && index.stamp == stamp(slice::from_ref(input)).ok()?)
            .then_some(index)
    }

    /// The index that [`Index::keep`] left in `folder`, if it still holds.
    pub(super) fn kept(folder: &Path, input: &Input, asked: Option<usize>) -> Option<Self> {
        let bytes = fs::read(file_in(folder, &input.path, asked)).ok()?;
        Self::from_bytes(&bytes, input, asked).filter(|index| index.changed == changed(input))
    }

    /// A folder that cannot be written costs only another scan, so failing only returns false.
    pub(super) fn keep(&self, folder: &Path, path: &Path) -> bool {
        let file = file_in(folder, path, self.asked);
        let writer = format!("{}-{:?}.partial", std::process::id(), std::thread::current().id());
        let partial = file.with_extension(writer);
        let written = fs::create_dir_all(folder)
            .and_then(|()| fs::write(&partial, self.to_bytes()))
            .and_then(|()| fs::rename(&partial, &file));
        if written.is_err() {
            let _ = fs::remove_file(partial);
        }
        written.is_ok()
    }
}

fn changed(input: &Input) -> Option<(i64, i64)> {
    let about = input.on_disk()?.metadata().ok()?;
    Some((about.ctime(), about.ctime_nsec()))
}

type Scanner = fn(&mut Demuxer, &Codec, &Cancel) -> Result<Option<Scan>>;

/// Another FFmpeg may cut a file into other packets, and numbers its pixel formats otherwise.
fn head() -> Vec<u8> {
    let versions = [VERSION, ffmpeg_next::format::version()].map(u32::to_le_bytes);
    [MAGIC, versions.as_flattened()].concat()
}

fn file_in(folder: &Path, path: &Path, asked: Option<usize>) -> PathBuf {
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    let name = path.as_os_str().as_bytes().iter().map(|&byte| u64::from(byte));
    folder.join(format!("{:016x}.index", hash(name.chain(asked.map(|place| !(place as u64))))))
}
