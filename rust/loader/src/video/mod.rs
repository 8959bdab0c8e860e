//! Video files.
//!
//! Opening lists every packet (`index`) and works out which one each sample shows. Reading then sends the
//! decoder only the packets that those depend on, each tagged with its place in the file, so that
//! a picture is recognised by where it came from and never by a timestamp or by counting.

mod bitstream;
mod codec;
mod convert;
mod decode;
mod demux;
mod fetch;
mod fields;
mod hdr;
mod index;
mod joins;
mod log;
mod orientation;
mod packets;
mod part;
mod reading;
mod samples;
mod scan;
mod timeline;

use std::path::PathBuf;

use crate::crop::{Crop, Framing, PictureFinder, spread};
use crate::sink::Sink;
use crate::{Cancel, Details, Error, Options, Rate, Region, Result, Shown, Size};
use convert::Converter;
use decode::Stop;
use fetch::Fetcher;
use part::Part;
use samples::Sample;

/// With few keyframes, the picture is looked for among this many frames from the start.
const SURVEYED_FRAMES: usize = 750;

/// One or more files that follow each other.
pub(crate) struct Video {
    parts: Vec<Part>,
    samples: Vec<Sample>,
    rate: Rate,
    pub(crate) framing: Framing,
}

#[derive(Default)]
pub(crate) struct Scratch {
    fetcher: Fetcher,
    converter: Converter,
}

/// The FFmpeg that is linked.
pub struct Ffmpeg {
    /// Such as `5.1.6`.
    pub version: String,
    /// Such as `LGPL version 2.1 or later`.
    pub licence: &'static str,
    /// Which of the common video decoders it has.
    pub decoders: Vec<&'static str>,
}

/// Describe the FFmpeg that is linked.
pub fn ffmpeg() -> Ffmpeg {
    // SAFETY: FFmpeg returns a static, NUL-terminated string.
    let version = unsafe { std::ffi::CStr::from_ptr(ffmpeg_next::ffi::av_version_info()) };
    let mut decoders =
        vec!["h264", "hevc", "libdav1d", "mjpeg", "mpeg2video", "mpeg4", "prores", "vp8", "vp9"];
    decoders.retain(|name| ffmpeg_next::decoder::find_by_name(name).is_some());
    let licence = ffmpeg_next::codec::license();
    Ffmpeg { version: version.to_string_lossy().into(), licence, decoders }
}

impl Video {
    pub(crate) fn open(
        paths: &[PathBuf],
        rate: Rate,
        options: &Options,
        cancel: &Cancel,
    ) -> Result<Self> {
        let _quiet = log::Quiet::new();
        let open = |(k, path): (usize, &PathBuf)| {
            Part::open(path, options.indexes.get(k).map(Vec::as_slice), options, cancel)
        };
        let parts = paths.iter().enumerate().map(open).collect::<Result<Vec<_>>>()?;
        let timelines: Vec<_> = parts.iter().map(|part| &part.index.timeline).collect();
        let fault = |cause| Error::file(&paths[0], cause);
        let samples = samples::sample(&timelines, rate).map_err(fault)?;
        let first = &parts[0].index;
        let whole = first.orientation.apply_to(first.codec.size());
        let region = match options.crop {
            Crop::Whole => None,
            Crop::Region(region) => Some(region),
            Crop::Auto => Some(find_picture(&parts, whole, cancel)?),
        };
        let framing = Framing::new(whole, region, options.size).map_err(fault)?;
        Ok(Self { parts, samples, rate, framing })
    }

    pub(crate) fn len(&self) -> usize {
        self.samples.len()
    }

    fn fault(&self, sample: usize, cause: &str) -> Error {
        let time = sample as f64 * f64::from(self.rate.seconds) / f64::from(self.rate.samples);
        Error::frame(&self.part(sample).path, sample as i64, format!("(at {time:.2} s) {cause}"))
    }

    fn part(&self, sample: usize) -> &Part {
        &self.parts[self.samples[sample].part as usize]
    }

    fn packet(&self, sample: usize) -> Result<u32> {
        let lost = || self.fault(sample, "is missing: the file is cut off or damaged there");
        self.samples[sample].packet.ok_or_else(lost)
    }

    fn convert(
        &self,
        sample: usize,
        frame: &ffmpeg_next::frame::Video,
        converter: &mut Converter,
        out: &mut [u8],
    ) -> Result<()> {
        converter.convert(frame, &self.part(sample).index, &self.framing, out).map_err(|cause| {
            self.fault(sample, &format!("cannot be converted from {:?}: {cause}", frame.format()))
        })
    }

    /// The error for a decoder that stopped short of `sample`.
    fn stopped_at(&self, sample: usize, stop: Stop) -> Error {
        match stop {
            Stop::Failed(error) => error,
            _ => self.fault(sample, "cannot be decoded: the video is damaged there"),
        }
    }
}

/// Look at frames from all over the recording, whatever the rate. Damaged ones are left out.
fn find_picture(parts: &[Part], whole: Size, cancel: &Cancel) -> Result<Region> {
    let mut candidates: Vec<(usize, u32)> = Vec::new();
    for (place, part) in parts.iter().enumerate() {
        candidates.extend(part.index.timeline.keys.iter().map(|&key| (place, key)));
    }
    if candidates.len() < 4 {
        let start = parts[0].index.timeline.shown.iter().take(SURVEYED_FRAMES);
        candidates = start.map(|frame| (0, frame.1 as u32)).collect();
    }
    let chosen: Vec<_> = spread(candidates.len()).map(|k| candidates[k]).collect();
    let gop = |&(place, packet): &(usize, u32)| (place, parts[place].index.timeline.entry(packet));
    let Scratch { mut fetcher, mut converter } = Scratch::default();
    let (mut finder, mut pixels) = (PictureFinder::new(whole), vec![0; whole.bytes()]);
    for run in chosen.chunk_by(|a, b| gop(a) == gop(b)) {
        let (part, wanted) =
            (&parts[run[0].0], run.iter().map(|frame| frame.1).collect::<Vec<_>>());
        let outcome = part.decode(&wanted, &mut fetcher, 1, cancel, &mut |frame| {
            if converter.convert(frame, &part.index, &Framing::whole(whole), &mut pixels).is_ok() {
                finder.add(&pixels)?;
            }
            Ok(())
        });
        if let Err(Stop::Failed(error)) = outcome {
            return Err(error);
        }
    }
    Ok(finder.region().unwrap_or(Region::all_of(whole)))
}

impl Video {
    /// Neighbouring samples of one run are cheaper to decode together than apart.
    pub(crate) fn run(&self, position: usize) -> usize {
        let Sample { part, packet, .. } = self.samples[position];
        let timeline = &self.parts[part as usize].index.timeline;
        packet
            .map_or(usize::MAX, |packet| timeline.entry(packet) * self.parts.len() + part as usize)
    }

    /// Decode one run. Its samples may be those of other openings of the same files.
    pub(crate) fn read_for(
        &self,
        mut run: &[(&Self, usize)],
        Scratch { fetcher, converter }: &mut Scratch,
        threads: usize,
        cancel: &Cancel,
        sink: Sink,
    ) -> Result<()> {
        let _quiet = log::Quiet::new();
        let wanted = run.iter().map(|&(video, sample)| video.packet(sample));
        let wanted = wanted.collect::<Result<Vec<_>>>()?;
        let part = &self.parts[run[0].0.samples[run[0].1].part as usize];
        let outcome = part.decode(&wanted, fetcher, threads.max(1), cancel, &mut |frame| {
            let (video, sample) = run[0];
            sink(&mut |out| video.convert(sample, frame, converter, out))?;
            run = &run[1..];
            Ok(())
        });
        outcome.map_err(|stop| run[0].0.stopped_at(run[0].1, stop))
    }

    pub(crate) fn shown(&self, position: usize) -> Shown {
        self.samples[position].shown
    }

    pub(crate) fn details(&self) -> Details {
        let first = &self.parts[0].index;
        let any =
            |holds: fn(&index::Index) -> bool| self.parts.iter().any(|part| holds(&part.index));
        Details {
            frames: self.parts.iter().map(|part| part.index.timeline.shown.len()).sum(),
            tracks: first.track.count,
            track: first.track.place,
            interlaced: any(|index| index.interlaced),
            hdr: any(|index| index.hdr),
            audio_lead: first.audio_lead,
            cut_off: any(|index| index.timeline.cut_off),
        }
    }

    pub(crate) fn indexes(&self) -> Vec<Vec<u8>> {
        self.parts.iter().map(|part| part.index.to_bytes()).collect()
    }
}
