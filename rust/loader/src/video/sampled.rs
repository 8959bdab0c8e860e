//! A video's samples, and decoding them.

use std::sync::Arc;

use super::decode::Stop;
use super::part::Part;
use super::reading::Session;
use super::samples::{Clock, Sample};
use super::{idle, log};
use crate::crop::spread;
use crate::framing::Framing;
use crate::sink::Sink;
use crate::threads::Pace;
use crate::{
    About, Cancel, Crop, Details, Error, Input, Numbers, Options, PictureFinder, Rate, Region,
    Result, Shown,
};

/// With few keyframes, the picture is looked for among this many frames from the start.
const FIRST_FRAMES: usize = 750;

/// One or more files that follow each other.
pub(crate) struct Video {
    parts: Arc<[Part]>,
    /// One for each part.
    framings: Vec<Framing>,
    samples: Vec<Sample>,
    /// `None` if the samples are the video's own frames.
    rate: Option<Rate>,
}

fn clock(parts: &[Part], rate: Option<Rate>) -> Result<Clock<'_>> {
    let timelines: Vec<_> = parts.iter().map(|part| &part.index.timeline).collect();
    Clock::new(&timelines, rate).map_err(|cause| parts[0].input.fault(cause))
}

/// A box is in the first file's pixels. An automatic crop is each file's own.
fn framings(parts: &[Part], options: &Options, cancel: &Cancel) -> Result<Vec<Framing>> {
    let mut framings: Vec<Framing> = Vec::with_capacity(parts.len());
    for (k, part) in parts.iter().enumerate() {
        let (whole, region) = match (options.crop, options.found_crops.get(k)) {
            (Crop::Whole, _) => (part.index.size(), None),
            (Crop::Region(region), _) => (parts[0].index.size(), Some(region)),
            (Crop::Auto, Some(&found)) => (part.index.size(), Some(found)),
            (Crop::Auto, None) => (part.index.size(), Some(find_picture(part, cancel)?)),
        };
        let framing = options.framing(whole, region, part.index.pixel_aspect);
        let framing = framing.map_err(|cause| part.input.fault(cause))?;
        framings.push(Framing { size: framings.first().unwrap_or(&framing).size, ..framing });
    }
    Ok(framings)
}

/// Look at frames from all over the file, whatever the rate. Damaged ones are left out.
fn find_picture(part: &Part, cancel: &Cancel) -> Result<Region> {
    let (timeline, whole) = (&part.index.timeline, part.index.size());
    let mut candidates = timeline.keys.clone();
    if candidates.len() < 4 {
        candidates = timeline.shown.iter().take(FIRST_FRAMES).map(|frame| frame.1 as u32).collect();
    }
    let chosen: Vec<_> = spread(candidates.len()).map(|k| candidates[k]).collect();
    let mut session = Session::default();
    let (mut finder, mut pixels) = (PictureFinder::new(whole), vec![0; whole.bytes()]);
    for run in chosen.chunk_by(|&a, &b| timeline.entry(a) == timeline.entry(b)) {
        let outcome = session.decode(part, run, Pace::PLAIN, cancel, &mut |frame, converter| {
            let framing = Framing::whole(whole);
            if converter.convert(frame, &part.index, &framing, None, &mut pixels).is_ok() {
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
    pub(super) fn open(
        inputs: &[Input],
        rate: Rate,
        options: &Options,
        cancel: &Cancel,
    ) -> Result<(Self, About)> {
        let _quiet = log::Quiet::new();
        let open = |(k, input): (usize, &Input)| {
            Part::open(input, options.indexes.get(k).map(Vec::as_slice), options, cancel)
        };
        let parts = inputs.iter().enumerate().map(open).collect::<Result<Arc<[_]>>>()?;
        let rate = (!options.every_frame).then_some(rate);
        let clock = clock(&parts, rate)?;
        let samples = match rate {
            Some(_) => clock.at_rate(options.tolerance),
            None => clock.every_frame(options.tolerance).map_err(|cause| inputs[0].fault(cause))?,
        };
        let framings = framings(&parts, options, cancel)?;
        let about = About {
            numbers: Numbers::Counted(samples.len()),
            rate: rate.unwrap_or_else(|| clock.own_rate()),
            every_frame: options.every_frame,
            tolerance: options.tolerance,
            size: framings[0].size,
            fit: options.fit,
            crops: framings.iter().filter_map(|framing| Some(framing.crop?.0)).collect(),
            ignored: 0,
        };
        Ok((Self { parts, framings, samples, rate }, about))
    }

    /// The frames on screen at these `seconds`, in their own order, and the position of each time's.
    pub(crate) fn at(&self, seconds: &[f64]) -> Result<(Self, Vec<usize>)> {
        let (clock, mut times) = (clock(&self.parts, None)?, seconds.to_vec());
        times.sort_by(f64::total_cmp);
        let outside = |time| {
            let cause = format!("lasts {} s, and shows no frame at {time} s", clock.duration());
            self.parts[0].input.fault(cause)
        };
        let samples = times.iter().map(|&time| clock.at(time).ok_or_else(|| outside(time)));
        let samples = samples.collect::<Result<_>>()?;
        let positions = seconds.iter().map(|time| times.partition_point(|other| other < time));
        let (parts, framings) = (self.parts.clone(), self.framings.clone());
        Ok((Self { parts, framings, samples, rate: None }, positions.collect()))
    }

    /// Packets and samples, each of which takes about 50 bytes.
    pub(super) fn entries(&self) -> usize {
        self.parts.iter().map(|part| part.index.timeline.packets.len()).sum::<usize>()
            + self.samples.len()
    }

    pub(super) fn is_quick_to_open(&self) -> bool {
        self.parts.iter().all(|part| part.is_quick_to_open)
    }

    /// Neighbouring samples of one run are cheaper to decode together than apart.
    pub(crate) fn run(&self, position: usize) -> usize {
        let Sample { part, packet, .. } = self.samples[position];
        let timeline = &self.part(position).index.timeline;
        packet
            .map_or(usize::MAX, |packet| timeline.entry(packet) * self.parts.len() + part as usize)
    }

    /// How many packets lie between a sample's frame and its keyframe.
    pub(crate) fn cost(&self, position: usize) -> usize {
        let timeline = &self.part(position).index.timeline;
        self.samples[position].packet.map_or(0, |packet| timeline.cost(packet) as usize)
    }

    /// The size in RGB of all pictures from a sample's keyframe up to its own.
    pub(crate) fn bytes_to_decode(&self, position: usize) -> usize {
        (self.cost(position) + 1).saturating_mul(self.part(position).index.size().bytes())
    }

    /// Note that a call wants these ascending samples, and return whether the video seems to be
    /// read in order.
    pub(crate) fn begin_read(&self, samples: &[usize]) -> bool {
        let mut in_order = false;
        for of_part in samples.chunk_by(|&a, &b| self.samples[a].part == self.samples[b].part) {
            let wanted: Vec<_> = of_part.iter().filter_map(|&k| self.samples[k].packet).collect();
            let part = self.part(of_part[0]);
            idle::reserve_only_for(part, &wanted);
            in_order |= part.begin_read(&wanted);
        }
        in_order
    }

    /// Decode one run. Its samples may be those of other openings of the same files.
    pub(crate) fn read_for(
        &self,
        mut run: &[(&Self, usize)],
        pace: Pace,
        cancel: &Cancel,
        sink: Sink,
    ) -> Result<()> {
        let _quiet = log::Quiet::new();
        let wanted = run.iter().map(|&(video, sample)| {
            let lost = || video.fault(sample, "is missing: the file is cut off or damaged there");
            video.samples[sample].packet.ok_or_else(lost)
        });
        let wanted = wanted.collect::<Result<Vec<_>>>()?;
        let place = run[0].0.samples[run[0].1].part as usize;
        let part = &self.parts[place];
        let mut session = idle::take(part, &wanted);
        let outcome = session.decode(part, &wanted, pace, cancel, &mut |frame, converter| {
            let (video, sample) = run[0];
            sink(&mut |window, out| {
                let framing = &video.framings[place];
                converter.convert(frame, &part.index, framing, window, out).map_err(|cause| {
                    let format = frame.format();
                    video.fault(sample, &format!("cannot be converted from {format:?}: {cause}"))
                })
            })?;
            run = &run[1..];
            Ok(())
        });
        if outcome.is_ok() {
            session.rest(pace);
            idle::put_back(session);
        }
        outcome.map_err(|stop| match stop {
            Stop::Failed(error) => error,
            _ => run[0].0.fault(run[0].1, "cannot be decoded: the video is damaged there"),
        })
    }

    pub(crate) fn shown(&self, position: usize) -> Shown {
        self.samples[position].shown
    }

    /// The first file's video track that is read.
    pub(crate) fn track(&self) -> usize {
        self.parts[0].index.track.place
    }

    pub(crate) fn details(&self, cancel: &Cancel) -> Result<Details> {
        let _quiet = log::Quiet::new();
        let (first, clock) = (&self.parts[0].index, clock(&self.parts, None)?);
        let looks = self.parts.iter().map(|part| part.look(cancel)).collect::<Result<Vec<_>>>()?;
        Ok(Details {
            frames: self.parts.iter().map(|part| part.index.timeline.shown.len()).sum(),
            rate: clock.own_rate(),
            duration: clock.duration(),
            size: first.size(),
            pixel_aspect: first.pixel_aspect,
            tracks: first.track.count,
            track: first.track.place,
            interlaced: looks.iter().any(|&(interlaced, _)| interlaced),
            hdr: looks.iter().any(|&(_, hdr)| hdr),
            audio_lead: first.audio_lead,
            cut_off: self.parts.iter().any(|part| part.index.timeline.cut_off),
        })
    }

    pub(crate) fn indexes(&self) -> Vec<Vec<u8>> {
        self.parts.iter().map(|part| part.index.to_bytes()).collect()
    }

    fn part(&self, position: usize) -> &Part {
        &self.parts[self.samples[position].part as usize]
    }

    fn fault(&self, position: usize, cause: &str) -> Error {
        let Shown { frame, seconds, .. } = self.samples[position].shown;
        let path = &self.part(position).input.path;
        let Some(rate) = self.rate else {
            return Error::frame(path, frame as i64, format!("(at {seconds:.2} s) {cause}"));
        };
        let cause = format!("(at {:.2} s) {cause}", position as f64 / rate.per_second());
        Error::Sample { path: path.clone(), number: position as i64, cause }
    }
}
