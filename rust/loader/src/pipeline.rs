//! The loader: plans an epoch's batches and fills them in the background.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::task::Poll;
use std::thread::JoinHandle;
use std::time::Duration;

use crate::augment::Transforms;
use crate::batch::Pool;
use crate::choice::{Candidates, Choice};
use crate::error::require;
use crate::order::steps;
use crate::pass::{Pass, Plan};
use crate::threads::{for_each, guarded};
use crate::{Batch, Cancel, Error, Labels, Result, Settings, Source};

/// Finished batches that may wait for the consumer.
const READ_AHEAD: usize = 2;

/// A source, its labels, and the frame numbers that anchor a clip.
pub struct Track {
    /// The frames.
    pub source: Source,
    /// Either every track has labels, with the same targets, or none has.
    pub labels: Option<Labels>,
    /// By default the labelled frames, or else all.
    pub ends: Option<Vec<i64>>,
}

/// Batches of clips from several sources.
#[derive(Clone)]
pub struct Loader(Arc<Plan>);

impl Loader {
    /// Check the settings, and that every clip's anchor exists.
    pub fn new(tracks: Vec<Track>, settings: Settings) -> Result<Self> {
        Self::with_transforms(tracks, settings, Transforms::default(), &Cancel::default())
    }

    /// As [`Loader::new`], with transforms that follow [`Settings::augment`], which must be set.
    /// Lazy videos are opened here if the length of an epoch depends on them.
    pub fn with_transforms(
        tracks: Vec<Track>,
        settings: Settings,
        transforms: Transforms,
        cancel: &Cancel,
    ) -> Result<Self> {
        settings.check()?;
        require!(!tracks.is_empty(), "a loader needs at least one source");
        require!(
            [0, tracks.len()].contains(&settings.weights.len()),
            "weights needs one entry for each source"
        );
        transforms.check()?;
        require!(
            settings.augment.is_some() || transforms.chances.is_empty(),
            "transforms need a policy; one with a count of 0 does nothing else"
        );
        let given = |k: usize| {
            (tracks[k].labels.as_ref(), tracks[k].ends.as_deref(), settings.weights.get(k))
        };
        let must_open = (0..tracks.len()).filter(|&k| {
            let (labels, ends, weights) = given(k);
            tracks[k].source.about_so_far().is_none()
                && (settings.per_source.is_none()
                    || Candidates::needs_numbers(labels, ends, weights))
        });
        for_each(must_open.collect(), settings.threads, |k| {
            tracks[k].source.about(cancel).map(drop)
        })?;
        let (first, size) = (&tracks[0], tracks[0].source.size(cancel)?);
        let mut candidates = Vec::with_capacity(tracks.len());
        for (k, track) in tracks.iter().enumerate() {
            let (a, b) = (first.source.path().display(), track.source.path().display());
            require!(track.source.size(cancel)? == size, "{a} and {b} differ in size");
            let layouts = [first, track].map(|track| track.labels.as_ref().map(Labels::layout));
            require!(layouts[0] == layouts[1], "{a} and {b} have different targets");
            let (labels, ends, weights) = given(k);
            candidates.push(Candidates::new(&track.source, labels, ends, weights)?);
        }
        let (sources, labels): (Vec<_>, _) =
            tracks.into_iter().map(|t| (t.source, t.labels.unwrap_or_default())).unzip();
        let (choice, pool) = (Choice::new(candidates, &sources, &settings)?, Pool::default());
        Ok(Self(Arc::new(Plan { sources, labels, choice, size, settings, transforms, pool })))
    }

    /// Clips in an epoch, over all ranks.
    pub fn clips(&self) -> usize {
        self.0.choice.total()
    }

    /// Batches in an epoch on this rank.
    pub fn steps(&self) -> usize {
        steps(self.clips(), &self.0.settings).len()
    }

    /// Start on `epoch`, leaving out its first `skip` batches.
    pub fn batches(&self, epoch: u64, skip: usize) -> Batches {
        let (sender, receiver) = sync_channel(READ_AHEAD);
        let (plan, cancel) = (self.0.clone(), Cancel::default());
        let stop = cancel.clone();
        let thread = std::thread::spawn(move || {
            let emit = |batch| sender.send(Ok(batch)).map_err(|_| Error::Cancelled);
            if let Err(error) = guarded(|| Pass::new(&plan, epoch, &stop).produce(skip, &emit)) {
                // Failing to send means that the consumer has gone.
                let _ = sender.send(Err(error));
            }
        });
        Batches { running: Some((receiver, thread)), cancel }
    }
}

/// One pass. It ends after an error, and dropping it stops its threads.
pub struct Batches {
    running: Option<(Receiver<Result<Batch>>, JoinHandle<()>)>,
    cancel: Cancel,
}

impl Batches {
    /// Like `next`, but give up after `timeout`, so that the caller can handle signals.
    pub fn poll(&mut self, timeout: Duration) -> Poll<Option<Result<Batch>>> {
        match self.running.as_ref().map(|(receiver, _)| receiver.recv_timeout(timeout)) {
            Some(Err(RecvTimeoutError::Timeout)) => Poll::Pending,
            received => Poll::Ready(received.and_then(|batch| batch.ok())),
        }
    }
}

impl Iterator for Batches {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        self.running.as_ref()?.0.recv().ok()
    }
}

impl Drop for Batches {
    fn drop(&mut self) {
        self.cancel.cancel();
        if let Some((receiver, thread)) = self.running.take() {
            drop(receiver);
            // The thread catches its own panics.
            let _ = thread.join();
        }
    }
}
