//! Sequential access: frames in order, each decoded once, with runs decoded ahead in parallel.

use std::sync::Mutex;
use std::sync::mpsc::{Receiver, sync_channel};

use crate::source::Scratch;
use crate::threads::{decoder_threads, guarded, lock};
use crate::{Cancel, Error, Result, Source};

/// Decoded frames that may wait for the consumer, over all threads.
const READ_AHEAD_BYTES: usize = 160 << 20;

/// Hands out the next frame.
pub(crate) type Next<'a> = &'a mut dyn FnMut() -> Result<Vec<u8>>;

/// Takes the next frame of a run.
pub(crate) type Deliver<'a> = &'a mut dyn FnMut(Vec<u8>) -> Result<()>;

/// Decode `wanted`, ascending (source, position) pairs, and let `consume` take them in order.
/// `finish` runs on each frame in the decoding thread. All threads have ended on return.
pub(crate) fn stream<T>(
    sources: &[Source],
    wanted: &[(usize, usize)],
    threads: usize,
    cancel: &Cancel,
    finish: impl Fn(Vec<u8>) -> Result<Vec<u8>> + Sync,
    consume: impl FnOnce(Next) -> Result<T>,
) -> Result<T> {
    let bytes = sources.first().map_or(1, |source| source.size().bytes());
    let runs = wanted.chunk_by(|a, b| a.0 == b.0 && sources[a.0].same_run(a.1, b.1));
    let decode = |run: &[(usize, usize)], scratch: &mut Scratch, send: Deliver| {
        sources[run[0].0].read_run(run.iter().map(|frame| frame.1), scratch, cancel, &mut |fill| {
            let mut frame = vec![0; bytes];
            fill(&mut frame)?;
            send(finish(frame)?)
        })
    };
    stream_runs(runs, bytes, threads, decode, consume)
}

/// Have `decode` send one frame, of about `bytes`, for each item of each run.
pub(crate) fn stream_runs<'a, T>(
    runs: impl Iterator<Item = &'a [(usize, usize)]> + Clone + Send,
    bytes: usize,
    threads: usize,
    decode: impl Fn(&[(usize, usize)], &mut Scratch, Deliver) -> Result<()> + Sync,
    consume: impl FnOnce(Next) -> Result<T>,
) -> Result<T> {
    // Each run has a channel, and the channels queue up in order. A thread that finishes a short
    // run can start another while an earlier long one is still going.
    let queued = 2 * threads;
    let capacity = (READ_AHEAD_BYTES / bytes / (queued + 1)).max(1);
    let (announce, announced) = sync_channel(queued);
    let share = decoder_threads(threads, runs.clone().take(threads).count());
    let queue = Mutex::new((runs, announce));
    let work = || {
        let mut scratch = Scratch { threads: share, ..Scratch::default() };
        loop {
            let (run, sender) = {
                let (runs, announce) = &mut *lock(&queue);
                let Some(run) = runs.next() else { return };
                let (sender, receiver) = sync_channel(capacity.min(run.len()));
                if announce.send((run.len(), receiver)).is_err() {
                    return;
                }
                (run, sender)
            };
            let mut send = |frame| sender.send(Ok(frame)).map_err(|_| Error::Cancelled);
            let outcome = guarded(|| decode(run, &mut scratch, &mut send));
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
        let mut current: Option<(usize, Receiver<Result<Vec<u8>>>)> = None;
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
