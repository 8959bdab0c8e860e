//! Reads through the pool of idle decoders, in any order, against decoders that have no past.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex};

use ffmpeg_next::format::Pixel;
use ffmpeg_next::{Dictionary, Packet, codec, encoder, format, frame};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::part::Part;
use super::reading::Session;
use super::{idle, log, planar};
use crate::threads::{Pace, lock};
use crate::{Cancel, Content, InMemory, Input, Options, Rate, Source};

const FRAMES: usize = 50;
/// x265 overruns its buffers on smaller pictures.
const SIDE: usize = 64;
const FRAME_BYTES: usize = SIDE * SIDE * 3;
const PYRAMID: &str = "keyint=16:scenecut=0:bframes=3:b-adapt=0:ref=3";

/// The tests share one pool, and one of them counts on what stays in it.
static POOL_IN_USE: Mutex<()> = Mutex::new(());

struct Sample {
    bytes: Vec<u8>,
    /// Decoded by FFmpeg from the start, with no seeking.
    frames: Vec<Vec<u8>>,
}

/// Those that the linked FFmpeg can encode. Several share their parameters, and so their decoders.
static SAMPLES: LazyLock<Vec<Sample>> = LazyLock::new(|| {
    let open_gop = format!("{PYRAMID}:open-gop=1");
    let kinds = [
        ("a.mp4", "mpeg4", ("bf", "2")),
        ("b.ts", "mpeg2video", ("bf", "2")),
        ("c.mp4", "libx264", ("x264-params", PYRAMID)),
        ("d.mp4", "libx264", ("x264-params", PYRAMID)),
        ("e.mkv", "libx264", ("x264-params", &open_gop)),
        ("f.ts", "libx264", ("x264-params", PYRAMID)),
        ("g.mp4", "libx264", ("x264-params", "keyint=2:scenecut=0")),
        ("h.mp4", "libx264", ("x264-params", "keyint=99:bframes=0")),
        ("i.mp4", "libx265", ("x265-params", "keyint=16:pools=none:log-level=none")),
        ("j.webm", "libvpx-vp9", ("deadline", "realtime")),
    ];
    let (_quiet, folder) = (log::Quiet::new(), tempfile::tempdir().unwrap());
    let made = kinds.into_iter().enumerate().filter_map(|(seed, (name, encoder, option))| {
        let path = folder.path().join(name);
        encode(&path, encoder::find_by_name(encoder)?, option, seed).unwrap();
        Some(Sample { bytes: std::fs::read(&path).unwrap(), frames: decode_all(&path).unwrap() })
    });
    made.collect()
});

fn encode(
    path: &Path,
    codec: ffmpeg_next::Codec,
    option: (&str, &str),
    seed: usize,
) -> Result<(), ffmpeg_next::Error> {
    let mut file = format::output(path)?;
    let mut settings = codec::Context::new_with_codec(codec).encoder().video()?;
    settings.set_width(SIDE as u32);
    settings.set_height(SIDE as u32);
    settings.set_format(Pixel::YUV420P);
    settings.set_time_base((1, 25));
    settings.set_gop(16);
    if file.format().flags().contains(format::Flags::GLOBAL_HEADER) {
        settings.set_flags(codec::Flags::GLOBAL_HEADER);
    }
    let mut encoder = settings.open_with(Dictionary::from_iter([option]))?;
    file.add_stream(codec)?.set_parameters(&encoder);
    file.write_header()?;
    let tick = file.stream(0).unwrap().time_base();
    for k in 0..=FRAMES {
        let mut picture = frame::Video::new(Pixel::YUV420P, SIDE as u32, SIDE as u32);
        for plane in 0..3 {
            let pitch = picture.stride(plane);
            for (at, level) in picture.data_mut(plane).iter_mut().enumerate() {
                *level = (60 + (at % pitch + 2 * k) * (at / pitch + seed + plane) / 4 % 130) as u8;
            }
        }
        picture.set_pts(Some(k as i64));
        if k < FRAMES {
            encoder.send_frame(&picture)?
        } else {
            encoder.send_eof()?
        }
        let mut packet = Packet::empty();
        while encoder.receive_packet(&mut packet).is_ok() {
            packet.set_duration(1);
            packet.rescale_ts((1, 25), tick);
            packet.write_interleaved(&mut file)?;
        }
    }
    file.write_trailer()
}

fn rgb(picture: &frame::Video) -> Vec<u8> {
    let mut pixels = vec![0; FRAME_BYTES];
    planar::convert(picture, false, &mut pixels);
    pixels
}

fn decode_all(path: &Path) -> Result<Vec<Vec<u8>>, ffmpeg_next::Error> {
    let mut file = format::input(path)?;
    let context = codec::Context::from_parameters(file.stream(0).unwrap().parameters())?;
    let (mut decoder, mut frames) = (context.decoder().video()?, Vec::new());
    for packet in file.packets().map(|(_, packet)| Some(packet)).chain([None]) {
        match packet {
            Some(packet) => decoder.send_packet(&packet)?,
            None => decoder.send_eof()?,
        }
        let mut picture = frame::Video::empty();
        while decoder.receive_frame(&mut picture).is_ok() {
            frames.push(rgb(&picture));
        }
    }
    assert_eq!(frames.len(), FRAMES, "{path:?}");
    Ok(frames)
}

fn open(content: impl Content + 'static) -> crate::Result<Source> {
    let options = Options { every_frame: true, ..Options::default() };
    let inputs = vec![Input::content("sample", content)];
    Source::open_inputs(inputs, Rate::new(1, 1)?, &options, &Cancel::default())
}

fn read(source: &Source, positions: &[usize], threads: usize) -> Option<Vec<u8>> {
    let mut pixels = vec![0; positions.len() * FRAME_BYTES];
    source.read_into(positions, &mut pixels, threads, &Cancel::default()).ok().map(|()| pixels)
}

/// Mostly a short way on from the last frame, as a loop reads, and sometimes anywhere.
fn step() -> impl Strategy<Value = usize> {
    prop_oneof![6 => 0..4usize, 1 => 4..20usize, 1 => 0..FRAMES]
}

/// Counts the bytes that are read of it.
struct Counted(Vec<u8>, Arc<AtomicUsize>);

impl Content for Counted {
    fn length(&self) -> io::Result<u64> {
        Ok(self.0.len() as u64)
    }

    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.1.fetch_add(buffer.len(), SeqCst);
        InMemory(&self.0).fill(buffer, offset)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), cases: 32, ..Default::default() })]

    #[test]
    fn any_order_of_reads_gives_the_frames_of_a_decode_from_the_start(
        chosen in prop::collection::vec(any::<prop::sample::Index>(), 1..20),
        calls in prop::collection::vec(
            (any::<prop::sample::Index>(), prop::collection::vec(step(), 1..4), 1..4usize), 1..80),
    ) {
        let _pool = lock(&POOL_IN_USE);
        let samples = chosen.iter().map(|index| index.get(&SAMPLES));
        let mut videos: Vec<_> =
            samples.map(|sample| (sample, open(InMemory(&sample.bytes)).unwrap(), 0)).collect();
        for (which, steps, threads) in calls {
            let (sample, source, at) = which.get_mut(&mut videos);
            let advance = |step| {
                *at = (*at + step) % FRAMES;
                *at
            };
            let positions: Vec<_> = steps.into_iter().map(advance).collect();
            let expected = positions.iter().flat_map(|&k| sample.frames[k].clone()).collect();
            prop_assert!(read(source, &positions, threads) == Some(expected), "{positions:?}");
            prop_assert!(idle::is_within_bounds());
        }
    }

    #[test]
    fn damage_costs_the_same_frames_whatever_was_read_before(
        which: prop::sample::Index,
        place in 0.3..0.7f64,
        steps in prop::collection::vec(step(), 60),
    ) {
        let (_pool, _quiet, cancel) = (lock(&POOL_IN_USE), log::Quiet::new(), Cancel::default());
        // A hole of zeros in VP9 cannot be told from data.
        let mut bytes = which.get(&SAMPLES[..SAMPLES.len().min(9)]).bytes.clone();
        let start = (place * bytes.len() as f64) as usize;
        bytes[start..start + 100].fill(0);
        let input = Input::content("sample", InMemory(bytes.clone()));
        let opened = (open(InMemory(bytes)), Part::open(&input, None, &Options::default(), &cancel));
        let (Ok(source), Ok(part)) = opened else { return Ok(()) };
        let shown = &part.index.timeline.shown;
        prop_assume!(shown.len() == FRAMES);
        let mut at = 0;
        for step in steps {
            at = (at + step) % FRAMES;
            let (wanted, mut alone) = ([shown[at].1 as u32], None);
            let _ = Session::default().decode(&part, &wanted, Pace::PLAIN, &cancel, &mut |frame, _| {
                alone = Some(rgb(frame));
                Ok(())
            });
            prop_assert!(read(&source, &[at], 1) == alone, "frame {at}");
        }
    }

    #[test]
    fn videos_that_are_read_in_turns_and_in_order_are_not_read_over_and_over(
        chosen in prop::collection::vec(any::<prop::sample::Index>(), 1..5),
        stride in 1..6usize,
    ) {
        let _pool = lock(&POOL_IN_USE);
        let counted = |index: &prop::sample::Index| {
            let (bytes, count) = (&index.get(&SAMPLES).bytes, Arc::new(AtomicUsize::new(0)));
            let source = open(Counted(bytes.clone(), count.clone())).unwrap();
            count.store(0, SeqCst);
            (source, count, bytes.len())
        };
        let videos: Vec<_> = chosen.iter().map(counted).collect();
        for k in (0..FRAMES).step_by(stride) {
            prop_assert!(videos.iter().all(|(source, ..)| read(source, &[k], 1).is_some()));
        }
        // A transport stream's demuxer reads all of so small a file at each keyframe.
        for (_, count, length) in videos.iter().filter(|video| video.2 % 188 != 0) {
            prop_assert!(count.load(SeqCst) < 3 * length, "{count:?} of {length} bytes");
        }
    }
}
