//! Opening a container, choosing its video track, and reading packets without hiding errors.

use std::cmp::Reverse;
use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;

use ffmpeg_next::format::context;
use ffmpeg_next::format::stream::{Disposition, Stream};
use ffmpeg_next::{Dictionary, Packet, ffi, media};
use serde::{Deserialize, Serialize};

use super::avio::Avio;
use super::log::{self, Remarks};
use crate::geometry::MAX_PIXELS;
use crate::{Input, Result};

/// Containers that hold their own timed frames. Playlists, which open other files, are not here.
const FORMATS: &str = "mov,matroska,avi,mpegts,mpeg,asf,flv,mxf,dv,ogg,nut";
/// Failed reads in a row after which the rest of the file counts as lost.
const PATIENCE: usize = 1000;

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub(super) enum Container {
    /// Has a full index, and packets that lie whole in the file.
    Mp4,
    /// Has an index, but no display times.
    Avi,
    Matroska,
    /// No index; may start in mid-stream.
    Transport,
    /// As `Transport`, and loses frames without a word.
    Program,
    Other,
}

/// The video track that is read.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(super) struct Track {
    /// Its place among the video tracks, and their number.
    pub(super) place: usize,
    pub(super) count: usize,
    /// Its place among all streams.
    stream: usize,
}

/// A frame in the container's own list.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) offset: i64,
    pub(super) size: u32,
    pub(super) dts: i64,
    pub(super) key: bool,
    pub(super) hidden: bool,
}

pub(super) struct Demuxer {
    context: context::Input,
    /// After the context, so that it is dropped later.
    avio: Option<Avio>,
    pub(super) track: Track,
    pub(super) input: Input,
    pub(super) container: Container,
    pub(super) remarks: Remarks,
    /// The offset at which a video track began that was not there at opening.
    pub(super) late_track: Option<i64>,
}

fn is_moving(stream: &Stream) -> bool {
    stream.parameters().medium() == media::Type::Video
        && !stream.disposition().contains(Disposition::ATTACHED_PIC)
}

impl Demuxer {
    /// Read the container's header. [`Demuxer::choose`] comes next.
    pub(super) fn open(input: &Input) -> Result<Self> {
        // The prefix keeps a name like `cam1:a.mp4` from being taken for a protocol.
        let url = CString::new([b"file:", input.path.as_os_str().as_bytes()].concat());
        let url = url.map_err(|cause| input.fault(cause))?;
        let content = input.content.as_ref().map(|_| input.open()).transpose()?;
        let avio = content.map(Avio::new).transpose().map_err(|e| input.fault(e))?;
        let mut options = Dictionary::new();
        options.set("protocol_whitelist", "file");
        options.set("format_whitelist", FORMATS);
        // Makes the AVI demuxer follow its index, so that damage does not shift later frames.
        options.set("fflags", "+sortdts");
        options.set("skip_estimate_duration_from_pts", "1");
        // A fragmented MP4's header is a few hundred bytes before each fragment.
        options.set("blocksize", "1024");
        // SAFETY: all pointers are valid for the calls. The options are taken back to be freed,
        // and the context is freed on failure, or else gets one owner.
        let context = unsafe {
            let (mut context, mut options) = (ffi::avformat_alloc_context(), options.disown());
            assert!(!context.is_null(), "no memory for a demuxer");
            (*context).pb = avio.as_ref().map_or(null_mut(), |avio| avio.0);
            let status =
                ffi::avformat_open_input(&mut context, url.as_ptr(), null_mut(), &mut options);
            Dictionary::own(options);
            if status < 0 {
                let cause = format!(
                    "is not a readable video ({}); it may be another kind of file, or a recording \
                     that was never finished",
                    ffmpeg_next::Error::from(status)
                );
                return Err(input.fault(avio.and_then(|avio| avio.failure()).unwrap_or(cause)));
            }
            let (file, children) = ((*context).pb.cast(), ffi::AV_OPT_SEARCH_CHILDREN);
            ffi::av_opt_set_int(file, c"blocksize".as_ptr(), i32::MAX.into(), children);
            context::Input::wrap(context)
        };
        let container = match context.format().name().split(',').next() {
            Some("mov") => Container::Mp4,
            Some("avi") => Container::Avi,
            Some("matroska") => Container::Matroska,
            Some("mpegts") => Container::Transport,
            Some("mpeg") => Container::Program,
            _ => Container::Other,
        };
        let (track, remarks) = Default::default();
        let input = input.clone();
        let opened = Self { context, avio, track, input, container, remarks, late_track: None };
        opened.check_content()?;
        Ok(opened)
    }

    /// Demuxers take some failed reads for the end of the file.
    fn check_content(&self) -> Result<()> {
        let failure = self.avio.as_ref().and_then(Avio::failure);
        failure.map_or(Ok(()), |cause| Err(self.input.fault(cause)))
    }

    /// Open a file again to fetch packets by seeking, without probing it where that can be spared.
    pub(super) fn reopen(input: &Input, track: Track) -> Result<Self> {
        let mut demuxer = Self::open(input)?;
        let known = demuxer.context.stream(track.stream).is_some_and(|stream| is_moving(&stream));
        if !known {
            return demuxer.choose(Some(track.place));
        }
        demuxer.follow(track);
        Ok(demuxer)
    }

    /// Probe the streams, and take the video track at `place`, or else the main one.
    pub(super) fn choose(mut self, place: Option<usize>) -> Result<Self> {
        // SAFETY: the context is open, and there is one dictionary per stream, as FFmpeg asks.
        let status = unsafe {
            // Nobody sees the frames that are decoded here.
            let pixels = MAX_PIXELS.to_string();
            let limit =
                || Dictionary::from_iter([("max_pixels", &*pixels), ("skip_loop_filter", "all")]);
            let mut limits: Vec<_> = self.context.streams().map(|_| limit().disown()).collect();
            let options = if limits.is_empty() { null_mut() } else { limits.as_mut_ptr() };
            let context = self.context.as_mut_ptr();
            let probe = || ffi::avformat_find_stream_info(context, options);
            let status = log::watch(context, &mut self.remarks, probe);
            limits.into_iter().for_each(|limit| drop(Dictionary::own(limit)));
            status
        };
        self.check_content()?;
        let fault = |cause: String| self.input.fault(cause);
        if status < 0 {
            let cause = ffmpeg_next::Error::from(status);
            return Err(fault(format!("has no readable stream ({cause})")));
        }
        let videos: Vec<_> = self.context.streams().filter(is_moving).collect();
        // Many files mark every track as the default, or none.
        let merit = |stream: &Stream| {
            // SAFETY: the stream belongs to the open context.
            let raw = unsafe { &*(*stream.as_ptr()).codecpar };
            let default = stream.disposition().contains(Disposition::DEFAULT);
            (stream.frames() != 1, default, i64::from(raw.width) * i64::from(raw.height))
        };
        let count = videos.len();
        let main = (0..count).min_by_key(|&k| Reverse(merit(&videos[k])));
        let main = main.ok_or_else(|| fault("has no video stream".into()))?;
        let place = place.unwrap_or(main);
        let stream = videos.get(place).map(Stream::index).ok_or_else(|| {
            fault(format!("has no video track {place}; the last of its {count} is {}", count - 1))
        })?;
        self.follow(Track { place, count, stream });
        Ok(self)
    }

    fn follow(&mut self, track: Track) {
        self.track = track;
        for mut other in self.context.streams_mut().filter(|other| other.index() != track.stream) {
            // SAFETY: the stream belongs to the open context, and this is a public field.
            unsafe { (*other.as_mut_ptr()).discard = ffi::AVDiscard::AVDISCARD_ALL };
        }
    }

    pub(super) fn stream(&self) -> Stream<'_> {
        self.context.stream(self.track.stream).expect("the stream was found at opening")
    }

    /// A stored pixel's width over its height.
    pub(super) fn pixel_aspect(&self) -> f64 {
        // SAFETY: the stream belongs to the open context, and neither is changed.
        let ratio = unsafe {
            let (context, stream) = (self.context.as_ptr(), self.stream().as_ptr());
            ffi::av_guess_sample_aspect_ratio(context.cast_mut(), stream.cast_mut(), null_mut())
        };
        if ratio.num > 0 && ratio.den > 0 {
            f64::from(ratio.num) / f64::from(ratio.den)
        } else {
            1.0
        }
    }

    /// When the first sound starts, in seconds.
    pub(super) fn audio_start(&self) -> Option<f64> {
        let streams = self.context.streams();
        let timed = streams.filter(|stream| {
            stream.parameters().medium() == media::Type::Audio
                && stream.start_time() != ffi::AV_NOPTS_VALUE
        });
        timed.map(|s| s.start_time() as f64 * f64::from(s.time_base())).reduce(f64::min)
    }

    /// When the container's header says that the video ends, in the stream's ticks.
    pub(super) fn stated_end(&self) -> Option<i64> {
        let stream = self.stream();
        // SAFETY: the context is open, and this is a public field.
        let method = unsafe { (*self.context.as_ptr()).duration_estimation_method };
        let is_guessed = method == ffi::AVDurationEstimationMethod::AVFMT_DURATION_FROM_BITRATE;
        let end = match self.container {
            // An AVI counts a frame for each tick, even an empty one.
            Container::Avi => stream.frames(),
            Container::Matroska if !is_guessed => {
                let seconds = self.context.duration() as f64 / f64::from(ffi::AV_TIME_BASE);
                (seconds / f64::from(stream.time_base())).round() as i64
            }
            _ => 0,
        };
        Some(end).filter(|&end| end > 0)
    }

    /// The next video packet, or `None` at the end.
    pub(super) fn next(&mut self) -> Result<Option<Packet>> {
        // SAFETY: the context stays open for as long as `self`.
        let context = unsafe { self.context.as_mut_ptr() };
        let mut failures = 0;
        while failures < PATIENCE {
            let mut packet = Packet::empty();
            let read = log::watch(context, &mut self.remarks, || packet.read(&mut self.context));
            let Err(cause) = read else {
                if packet.stream() == self.track.stream && packet.size() > 0 {
                    return Ok(Some(packet));
                }
                let mut late = self.context.streams().filter(is_moving).skip(self.track.count);
                if late.any(|stream| stream.index() == packet.stream()) {
                    self.late_track.get_or_insert(packet.position() as i64);
                }
                continue;
            };
            self.check_content()?;
            // SAFETY: every allowed format reads through `pb`.
            let (status, offset) =
                unsafe { ((*(*context).pb).error, ffi::avio_seek((*context).pb, 0, 1)) };
            if status < 0 && status != ffi::AVERROR_EOF {
                let cause = ffmpeg_next::Error::from(status);
                return Err(self.input.fault(format!("cannot be read: {cause}")));
            }
            if cause == ffmpeg_next::Error::Eof {
                break;
            }
            self.remarks.damage.push(offset);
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
        let stream = self.track.stream as i32;
        // SAFETY: the context is open and the stream is one of its own.
        unsafe { ffi::av_seek_frame(self.context.as_mut_ptr(), stream, target, flags) >= 0 }
    }

    /// The demuxer's own entries. They are valid until it is next called.
    fn entries(&self) -> impl Iterator<Item = *mut ffi::AVIndexEntry> {
        // SAFETY: the stream is alive, and the indices are below the count.
        unsafe {
            let stream = self.stream().as_ptr().cast_mut();
            #[cfg(ffmpeg_5_0)]
            return (0..ffi::avformat_index_get_entries_count(stream))
                .map(move |k| ffi::avformat_index_get_entry(stream, k).cast_mut());
            #[cfg(not(ffmpeg_5_0))]
            (0..(*stream).nb_index_entries as usize).map(move |k| (*stream).index_entries.add(k))
        }
    }

    /// The container's own list of frames.
    pub(super) fn listed(&self) -> Vec<Entry> {
        let copy = |entry: *mut ffi::AVIndexEntry| {
            // SAFETY: the demuxer is not called meanwhile.
            let entry = unsafe { &*entry };
            Entry {
                offset: entry.pos,
                size: entry.size() as u32,
                dts: entry.timestamp,
                key: entry.flags() & ffi::AVINDEX_KEYFRAME != 0,
                hidden: entry.flags() & ffi::AVINDEX_DISCARD_FRAME != 0,
            }
        };
        self.entries().map(copy).collect()
    }

    /// Make an MP4's k-th listed frame come as the one byte at offset k, if it lies whole within
    /// `length` bytes. FFmpeg tells display times only with packets; this gets them, edit lists
    /// and all, without reading the pictures.
    pub(super) fn blank(&mut self, length: i64) {
        for (k, entry) in (0..length).zip(self.entries()) {
            // SAFETY: the entries are the demuxer's mutable heap array, which it reads afresh for
            // each packet, and it is not called meanwhile.
            let entry = unsafe { &mut *entry };
            if entry.size() > 0 && (0..=length - i64::from(entry.size())).contains(&entry.pos) {
                entry.pos = k;
                entry.set_size(1);
            }
        }
    }
}
