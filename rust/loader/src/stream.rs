//! Sequential access: frames in order, each decoded once, with runs decoded ahead in parallel.

use std::sync::Mutex;
use std::sync::mpsc::{Receiver, sync_channel};

use crate::framing::Geometry;
use crate::reader::{Reader, Scratch};
use crate::threads::{Pace, decoder_threads, guarded, lock};
use crate::{Cancel, Error, Result, Size, Source};

/// Decoded frames that may wait for the consumer, over all threads.
const READ_AHEAD_BYTES: usize = 160 << 20;

/// A frame's bytes, and where the recording's points lie in it.
pub(crate) type Frame = (Vec<u8>, Geometry);

/// Hands out the next frame.
pub(crate) type Next<'a> = &'a mut dyn FnMut() -> Result<Frame>;

/// Takes the next frame of a run.
pub(crate) type Deliver<'a> = &'a mut dyn FnMut(Frame) -> Result<()>;

/// Decodes a run, of the given length, and delivers each of its frames.
pub(crate) type Run<'a> =
    (usize, Box<dyn FnOnce(&mut Scratch, Pace, Deliver) -> Result<()> + Send + 'a>);

/// Decode `wanted`, ascending (source, position) pairs, and let `consume` take them in order.
/// `finish` runs on each frame in the decoding thread. All threads have ended on return.
pub(crate) fn stream(
    sources: &[Source],
    wanted: &[(usize, usize)],
    size: Size,
    threads: usize,
    cancel: &Cancel,
    finish: &(dyn Fn(Frame) -> Result<Frame> + Sync),
    consume: &mut dyn FnMut(Next) -> Result<()>,
) -> Result<()> {
    let bytes = size.bytes();
    let decode =
        |reader: &Reader, run: &[(usize, usize)], scratch: &mut Scratch, pace, send: Deliver| {
            reader.read_run(run.iter().map(|frame| frame.1), scratch, pace, cancel, &mut |fill| {
                let mut pixels = vec![0; bytes];
                let geometry = fill(None, &mut pixels)?;
                send(finish((pixels, geometry))?)
            })
        };
    // A source is made ready only when its turn comes, and let go after its last run.
    let mut runs = wanted.chunk_by(|a, b| a.0 == b.0).flat_map(|frames| -> Vec<Run> {
        let reader = match sources[frames[0].0].reader(cancel) {
            Ok(reader) => reader,
            Err(error) => return vec![(1, Box::new(|_, _, _| Err(error)))],
        };
        let runs = frames.chunk_by(|a, b| reader.same_run(a.1, b.1)).map(|run| -> Run {
            let reader = reader.clone();
            (
                run.len(),
                Box::new(move |scratch, pace, send| decode(&reader, run, scratch, pace, send)),
            )
        });
        runs.collect()
    });
    stream_runs(&mut runs, bytes, threads, consume)
}

/// Decode runs, whose frames have about `bytes` each, and let `consume` take the frames in order.
pub(crate) fn stream_runs(
    runs: &mut (dyn Iterator<Item = Run> + Send),
    bytes: usize,
    threads: usize,
    consume: &mut dyn FnMut(Next) -> Result<()>,
) -> Result<()> {
    // Each run has a channel, and the channels queue up in order. A thread that finishes a short
    // run can start another while an earlier long one is still going.
    let queued = 2 * threads;
    let capacity = (READ_AHEAD_BYTES / bytes / (queued + 1)).max(1);
    let (announce, announced) = sync_channel(queued);
    let first: Vec<_> = runs.take(threads).collect();
    let pace = Pace { threads: decoder_threads(threads, first.len()), ..Pace::PLAIN };
    let queue = Mutex::new((first.into_iter().chain(runs), announce));
    let work = || {
        let mut scratch = Scratch::default();
        loop {
            let (decode, sender) = {
                let (runs, announce) = &mut *lock(&queue);
                let Some((length, decode)) = runs.next() else { return };
                let (sender, receiver) = sync_channel(capacity.min(length));
                if announce.send((length, receiver)).is_err() {
                    return;
                }
                (decode, sender)
            };
            let mut send = |frame| sender.send(Ok(frame)).map_err(|_| Error::Cancelled);
            let outcome = guarded(|| decode(&mut scratch, pace, &mut send));
            if let Err(error) = outcome {
                // Failing to send means that the consumer has gone.
                let _ = sender.send(Err(error));
                return;
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(work);
        }
        let mut current: Option<(usize, Receiver<Result<Frame>>)> = None;
        // The closure owns the receivers: dropping it releases every blocked thread.
        let mut next = move || {
            let (left, frames) = match current.take() {
                Some(open) => open,
                None => announced.recv().map_err(|_| Error::Cancelled)?,
            };
            let frame = frames.recv().map_err(|_| Error::Cancelled)?;
            current = (left > 1).then_some((left - 1, frames));
            frame
        };
        consume(&mut next)
    })
}
