//! Scoped parallelism. There is no global pool, because one would hang after `fork`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::{Error, Result};

/// How often a thread that waits for others checks its [`Cancel`].
const CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// A flag that stops long work from another thread. Clones share the flag.
#[derive(Clone, Default)]
pub struct Cancel {
    is_set: Arc<AtomicBool>,
    should_stop: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
}

impl Cancel {
    /// A flag that also sets itself when `should_stop` says so. That is asked at each frame or
    /// packet, by any thread of the work, so that a short read needs no thread to watch over it.
    pub fn polling(should_stop: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { is_set: Arc::default(), should_stop: Some(Arc::new(should_stop)) }
    }

    /// Make the work return [`Error::Cancelled`] at its next frame or packet.
    pub fn cancel(&self) {
        self.is_set.store(true, Relaxed);
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.should_stop.as_ref().is_some_and(|should_stop| should_stop()) {
            self.cancel();
        }
        if self.is_set.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }
}

impl std::fmt::Debug for Cancel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Cancel").field(&self.is_set).finish()
    }
}

/// The cores this process may use, up to 16.
pub fn default_threads() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(16))
}

/// How a video's decoder goes about a run. It changes no result.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "video"), expect(dead_code))]
pub(crate) struct Pace {
    /// How many threads it may start, when there are fewer runs than threads.
    pub(crate) threads: usize,
    /// The video is being read in order, so the decoder should be left able to go on.
    pub(crate) in_order: bool,
}

impl Pace {
    pub(crate) const PLAIN: Self = Self { threads: 1, in_order: false };
}

/// The threads that each run's decoder gets, so that few runs still use all `threads`.
pub(crate) fn decoder_threads(threads: usize, runs: usize) -> usize {
    // A decoder's threads wait for each other's frames, and one more fills those gaps.
    match threads.div_ceil(runs.max(1)) {
        ..=1 => 1,
        share => share.min(15) + 1,
    }
}

/// Lock, ignoring poison: a panic is reported by [`guarded`], and no lock guards an invariant.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Run `work`, turning a panic into an error.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
        Err(Error::Panic(text.unwrap_or("no message").into()))
    })
}

/// Do all jobs, on this many threads, and return the error of the earliest that failed.
pub(crate) fn for_each<Job: Send>(
    jobs: Vec<Job>,
    threads: usize,
    cancel: &Cancel,
    work: impl Fn(Job) -> Result<()> + Sync,
) -> Result<()> {
    let count = jobs.len();
    let queue = Mutex::new(jobs.into_iter().enumerate());
    let failures = Mutex::new(Vec::new());
    let drain = || {
        while lock(&failures).is_empty() {
            let Some((place, job)) = lock(&queue).next() else { break };
            if let Err(error) = guarded(|| work(job)) {
                lock(&failures).push((place, error));
            }
        }
    };
    std::thread::scope(|scope| {
        let (working, finished) = channel::<()>();
        for _ in 1..threads.min(count) {
            let working = working.clone();
            scope.spawn(move || {
                drain();
                drop(working);
            });
        }
        drop(working);
        drain();
        while finished.recv_timeout(CHECK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            // If that sets the flag, the other threads report it.
            let _ = cancel.check();
        }
    });
    let first = lock(&failures).drain(..).min_by_key(|(place, _)| *place);
    first.map_or(Ok(()), |(_, error)| Err(error))
}

/// States that jobs borrow, so that overlapping calls together do no more jobs at once than one.
pub(crate) struct Crew<State> {
    /// The idle ones, and how many threads wait for one.
    idle: Mutex<(Vec<Box<State>>, usize)>,
    returned: Condvar,
    pub(crate) size: usize,
}

impl<State: Default + Send> Crew<State> {
    pub(crate) fn new(size: usize) -> Self {
        let idle = Mutex::new(((0..size).map(|_| Box::default()).collect(), 0));
        Self { idle, returned: Condvar::new(), size }
    }

    /// As [`for_each`], with whichever state is idle.
    pub(crate) fn for_each<Job: Send>(
        &self,
        jobs: Vec<Job>,
        cancel: &Cancel,
        work: impl Fn(Job, &mut State) -> Result<()> + Sync,
    ) -> Result<()> {
        for_each(jobs, self.size, cancel, |job| {
            let mut state = self.borrow();
            let outcome = guarded(|| work(job, &mut state));
            let (idle, waiting) = &mut *lock(&self.idle);
            idle.push(state);
            if *waiting > 0 {
                self.returned.notify_one();
            }
            outcome
        })
    }

    fn borrow(&self) -> Box<State> {
        let mut idle = lock(&self.idle);
        idle.1 += 1;
        let idle = self.returned.wait_while(idle, |idle| idle.0.is_empty());
        let mut idle = idle.unwrap_or_else(PoisonError::into_inner);
        idle.1 -= 1;
        idle.0.pop().expect("one is idle")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_in_a_worker_becomes_an_error() {
        let outcome = for_each((0..50).collect(), 3, &Cancel::default(), |job: i32| {
            assert!(job != 20, "job twenty");
            Ok(())
        });
        assert!(matches!(outcome, Err(Error::Panic(text)) if text == "job twenty"));
    }
}
