//! Opening a container, and reading its video packets without hiding errors.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use ffmpeg_next::format::context::Input;
use ffmpeg_next::format::stream::{Disposition, Stream};
use ffmpeg_next::{Dictionary, Packet, ffi, media};

use super::log;
use crate::geometry::MAX_PIXELS;
use crate::{Error, Result};

/// Containers that hold their own timed frames. Playlists, which open other files, are not here.
const FORMATS: &str = "mov,matroska,avi,mpegts,mpeg,asf,flv,mxf,dv,ogg,nut";
/// Failed reads in a row after which the rest of the file counts as lost.
const PATIENCE: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Container {
    /// Has a full index, and packets that lie whole in the file.
    Mp4,
    /// Has an index, but no display times.
    Avi,
    /// No index; may start in mid-stream.
    Transport,
    /// As `Transport`, and loses frames without a word.
    Program,
    Other,
}

pub(super) struct Demuxer {
    input: Input,
    stream: usize,
    pub(super) path: PathBuf,
    pub(super) container: Container,
    /// Byte offsets at which the demuxer met damage.
    pub(super) complaints: Vec<i64>,
}

fn open_input(path: &Path) -> Result<Input> {
    // The prefix keeps a name like `cam1:a.mp4` from being taken for a protocol.
    let url = CString::new([b"file:", path.as_os_str().as_bytes()].concat());
    let url = url.map_err(|cause| Error::file(path, cause))?;
    let mut options = Dictionary::new();
    options.set("protocol_whitelist", "file");
    options.set("format_whitelist", FORMATS);
    // Makes the AVI demuxer follow its index, so that damage does not shift later frames.
    options.set("fflags", "+sortdts");
    // SAFETY: all pointers are valid for the call. The options are taken back to be freed, and
    // on success `Input` becomes the context's only owner.
    unsafe {
        let (mut context, mut options) = (null_mut(), options.disown());
        let status = ffi::avformat_open_input(&mut context, url.as_ptr(), null_mut(), &mut options);
        Dictionary::own(options);
        if status < 0 {
            let cause = format!(
                "is not a readable video ({}); it may be another kind of file, or a recording \
                 that was never finished",
                ffmpeg_next::Error::from(status)
            );
            return Err(Error::file(path, cause));
        }
        Ok(Input::wrap(context))
    }
}

impl Demuxer {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let mut input = open_input(path)?;
        let container = match input.format().name().split(',').next() {
            Some("mov") => Container::Mp4,
            Some("avi") => Container::Avi,
            Some("mpegts") => Container::Transport,
            Some("mpeg") => Container::Program,
            _ => Container::Other,
        };
        let mut complaints = Vec::new();
        // SAFETY: the context is open, and there is one dictionary per stream, as FFmpeg asks.
        let status = unsafe {
            let limit = || Dictionary::from_iter([("max_pixels", &*MAX_PIXELS.to_string())]);
            let mut limits: Vec<_> = (0..input.nb_streams()).map(|_| limit().disown()).collect();
            let options = if limits.is_empty() { null_mut() } else { limits.as_mut_ptr() };
            let context = input.as_mut_ptr();
            let probe = || ffi::avformat_find_stream_info(context, options);
            let status = log::watch(context, &mut complaints, probe);
            limits.into_iter().for_each(|limit| drop(Dictionary::own(limit)));
            status
        };
        if status < 0 {
            let cause = ffmpeg_next::Error::from(status);
            return Err(Error::file(path, format!("has no readable stream ({cause})")));
        }
        let moving = |stream: &Stream| {
            stream.parameters().medium() == media::Type::Video
                && !stream.disposition().contains(Disposition::ATTACHED_PIC)
        };
        let stream = input.streams().find(moving).map(|stream| stream.index());
        let stream = stream.ok_or_else(|| Error::file(path, "has no video stream"))?;
        for mut other in input.streams_mut().filter(|other| other.index() != stream) {
            // SAFETY: the stream belongs to the open context, and this is a public field.
            unsafe { (*other.as_mut_ptr()).discard = ffi::AVDiscard::AVDISCARD_ALL };
        }
        Ok(Self { input, stream, path: path.into(), container, complaints })
    }

    pub(super) fn stream(&self) -> Stream<'_> {
        self.input.stream(self.stream).expect("the stream was found at opening")
    }

    /// The next video packet, or `None` at the end.
    pub(super) fn next(&mut self) -> Result<Option<Packet>> {
        // SAFETY: the context stays open for as long as `self`.
        let context = unsafe { self.input.as_mut_ptr() };
        let mut failures = 0;
        while failures < PATIENCE {
            let mut packet = Packet::empty();
            let read = log::watch(context, &mut self.complaints, || packet.read(&mut self.input));
            let Err(cause) = read else {
                if packet.stream() == self.stream && packet.size() > 0 {
                    return Ok(Some(packet));
                }
                continue;
            };
            // SAFETY: every allowed format reads through `pb`.
            let (status, offset) =
                unsafe { ((*(*context).pb).error, ffi::avio_seek((*context).pb, 0, 1)) };
            if status < 0 && status != ffi::AVERROR_EOF {
                let cause = ffmpeg_next::Error::from(status);
                return Err(Error::file(&self.path, format!("cannot be read: {cause}")));
            }
            if cause == ffmpeg_next::Error::Eof {
                break;
            }
            self.complaints.push(offset);
            failures += 1;
        }
        Ok(None)
    }

    /// Go to a byte offset or a stream time, or to before it. Where it landed must be checked.
    pub(super) fn seek(&mut self, offset: i64, time: i64) -> bool {
        let (target, flags) = match self.container {
            Container::Transport | Container::Program => (offset, ffi::AVSEEK_FLAG_BYTE),
            _ => (time, ffi::AVSEEK_FLAG_BACKWARD),
        };
        // SAFETY: the context is open and the stream is one of its own.
        unsafe {
            ffi::av_seek_frame(self.input.as_mut_ptr(), self.stream as i32, target, flags) >= 0
        }
    }

    /// The container's own list of frames: (decoding time, is a keyframe, is hidden).
    pub(super) fn listed(&self) -> Vec<(i64, bool, bool)> {
        let describe = |entry: &ffi::AVIndexEntry| {
            let has = |flag| entry.flags() & flag != 0;
            (entry.timestamp, has(ffi::AVINDEX_KEYFRAME), has(ffi::AVINDEX_DISCARD_FRAME))
        };
        // SAFETY: the indices are below the count, and each entry is copied before the next call.
        unsafe {
            let stream = self.stream().as_ptr().cast_mut();
            #[cfg(ffmpeg_5_0)]
            let entries = (0..ffi::avformat_index_get_entries_count(stream))
                .map(|k| &*ffi::avformat_index_get_entry(stream, k));
            #[cfg(not(ffmpeg_5_0))]
            let entries =
                (0..(*stream).nb_index_entries as usize).map(|k| &*(*stream).index_entries.add(k));
            entries.map(describe).collect()
        }
    }
}
