//! The loader: plans an epoch's batches and fills them in the background.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::thread::JoinHandle;
use std::time::Duration;

use crate::augment::Transforms;
use crate::batch::Pool;
use crate::choice::{Candidates, Choice};
use crate::error::require;
use crate::order::steps;
use crate::pass::{Pass, Plan};
use crate::threads::{for_each, guarded, lock};
use crate::{Batch, Cancel, Error, Labels, Result, Settings, Size, Source};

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
            let ((labels, ends, weights), source) = (given(k), &tracks[k].source);
            source.about_so_far().is_none()
                && (settings.per_source.is_none()
                    || source.given_size().is_none()
                    || Candidates::needs_numbers(labels, ends, weights))
        });
        let broken = open_all(&tracks, must_open.collect(), &settings, cancel)?;
        let Some(first) = (0..tracks.len()).find(|k| !broken.contains_key(k)) else {
            return Err(broken[&0].clone());
        };
        let (first, size) = (&tracks[first], tracks[first].source.size(cancel)?);
        let mut candidates = Vec::with_capacity(tracks.len());
        for (k, track) in tracks.iter().enumerate() {
            let (a, b) = (first.source.path().display(), track.source.path().display());
            let layouts = [first, track].map(|track| track.labels.as_ref().map(Labels::layout));
            require!(layouts[0] == layouts[1], "{a} and {b} have different targets");
            let (labels, ends, weights) = given(k);
            if broken.contains_key(&k) {
                candidates.push(Candidates::of_broken(labels, ends, weights));
                continue;
            }
            require!(
                track.source.size(cancel)? == size,
                "{a} and {b} differ in size; open all sources with the same size=(height, width)"
            );
            let offered = Candidates::new(&track.source, labels, ends, weights);
            candidates.push(offered.map_err(|error| error.in_source(k))?);
        }
        let (sources, labels): (Vec<_>, _) =
            tracks.into_iter().map(|t| (t.source, t.labels.unwrap_or_default())).unzip();
        let (choice, pool) = (Choice::new(candidates, &sources, &settings)?, Pool::default());
        Ok(Self(Arc::new(Plan {
            sources,
            broken,
            labels,
            choice,
            size,
            settings,
            transforms,
            pool,
        })))
    }

    /// The size of every frame.
    pub fn size(&self) -> Size {
        self.0.size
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

/// Open the tracks at these `places`. Returns the errors of those that may be skipped.
fn open_all(
    tracks: &[Track],
    places: Vec<usize>,
    settings: &Settings,
    cancel: &Cancel,
) -> Result<BTreeMap<usize, Error>> {
    let broken = Mutex::new(BTreeMap::new());
    for_each(places, settings.threads, cancel, |k| {
        match tracks[k].source.about(cancel).map_err(|error| error.in_source(k)) {
            Err(error @ Error::Source { .. }) if settings.skip_broken => {
                lock(&broken).insert(k, error);
                Ok(())
            }
            opened => opened.map(drop),
        }
    })?;
    Ok(std::mem::take(&mut lock(&broken)))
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
