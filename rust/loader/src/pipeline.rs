//! The loader: plans an epoch's batches and fills them in the background.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::task::Poll;
use std::thread::JoinHandle;
use std::time::Duration;

use crate::augment::{Recipe, Transforms};
use crate::batch::Pool;
use crate::clips::clip;
use crate::error::require;
use crate::gather::{Request, gather};
use crate::order::{Sample, order, steps};
use crate::stream::stream;
use crate::threads::guarded;
use crate::{Batch, Cancel, Error, Kind, Labels, Policy, Result, Settings, Source};

/// Finished batches that may wait for the consumer.
const READ_AHEAD: usize = 2;
const MAX_COUNT: usize = 1 << 20;

/// A source, its labels, and the frame numbers that end a clip.
pub struct Track {
    /// The frames.
    pub source: Source,
    /// Either every track has labels, with the same targets, or none has.
    pub labels: Option<Labels>,
    /// By default the labelled frames, or else all.
    pub ends: Option<Vec<i64>>,
}

impl Track {
    /// Ascending positions of the frames that end a clip.
    fn end_positions(&self) -> Result<Vec<usize>> {
        let (numbers, path) = (self.source.numbers(), self.source.path());
        let labelled = self.labels.as_ref().map(|labels| labels.numbers.as_slice());
        let ends = self.ends.as_deref().or(labelled).unwrap_or(numbers);
        let locate = |number: &i64| {
            if labelled.is_some_and(|labelled| labelled.binary_search(number).is_err()) {
                return Err(Error::frame(path, *number, "ends a clip but has no label"));
            }
            let role = if labelled.is_some() { "is labelled" } else { "ends a clip" };
            let missing = |_| Error::frame(path, *number, format!("{role} but is missing"));
            numbers.binary_search(number).map_err(missing)
        };
        let mut positions = ends.iter().map(locate).collect::<Result<Vec<_>>>()?;
        positions.sort_unstable();
        Ok(positions)
    }
}

/// Batches of causal clips from several sources.
#[derive(Clone)]
pub struct Loader(Arc<Plan>);

struct Plan {
    sources: Vec<Source>,
    labels: Vec<Labels>,
    ends: Vec<Vec<usize>>,
    settings: Settings,
    transforms: Transforms,
    /// Outlives an epoch, so that a short one does not start with page faults.
    pool: Pool,
}

impl Loader {
    /// Check the settings, and that every clip's last frame exists.
    pub fn new(tracks: Vec<Track>, settings: Settings) -> Result<Self> {
        Self::with_transforms(tracks, settings, Transforms::default())
    }

    /// As [`Loader::new`], with transforms that follow [`Settings::augment`], which must be set.
    pub fn with_transforms(
        tracks: Vec<Track>,
        settings: Settings,
        transforms: Transforms,
    ) -> Result<Self> {
        let Settings { clip_len, stride, batch_size, run_len, threads, rank, world_size, .. } =
            settings;
        for (name, value, most) in [
            ("clip_len", clip_len, 4096),
            ("stride", stride, MAX_COUNT),
            ("batch_size", batch_size, MAX_COUNT),
            ("run_len", run_len, MAX_COUNT),
            ("threads", threads, 1024),
            ("world_size", world_size, MAX_COUNT),
        ] {
            require!((1..=most).contains(&value), "{name} must be from 1 to {most}, not {value}");
        }
        require!(rank < world_size, "rank {rank} is outside a world of {world_size}");
        require!(!tracks.is_empty(), "a loader needs at least one source");
        settings.augment.as_ref().map(Policy::check).transpose()?;
        transforms.check()?;
        require!(
            settings.augment.is_some() || transforms.chances.is_empty(),
            "transforms need a policy; one with a count of 0 does nothing else"
        );
        let first = &tracks[0];
        for track in &tracks {
            let (a, b) = (first.source.path().display(), track.source.path().display());
            require!(track.source.size() == first.source.size(), "{a} and {b} differ in size");
            let layouts = [first, track].map(|track| track.labels.as_ref().map(Labels::layout));
            require!(layouts[0] == layouts[1], "{a} and {b} have different targets");
        }
        let ends = tracks.iter().map(Track::end_positions).collect::<Result<_>>()?;
        let (sources, labels) =
            tracks.into_iter().map(|t| (t.source, t.labels.unwrap_or_default())).unzip();
        Ok(Self(Arc::new(Plan {
            sources,
            labels,
            ends,
            settings,
            transforms,
            pool: Pool::default(),
        })))
    }

    /// Clips in an epoch, over all ranks.
    pub fn clips(&self) -> usize {
        self.0.ends.iter().map(Vec::len).sum()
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
            if let Err(error) = guarded(|| plan.produce(epoch, skip, &stop, &emit)) {
                // Failing to send means that the consumer has gone.
                let _ = sender.send(Err(error));
            }
        });
        Batches { running: Some((receiver, thread)), cancel }
    }
}

impl Plan {
    fn positions(&self, sample: Sample) -> impl Iterator<Item = usize> {
        let (numbers, end) = (self.sources[sample.source].numbers(), sample.end);
        clip(numbers, self.ends[sample.source][end], self.settings.clip_len, self.settings.stride)
    }

    /// A batch without its pixels, and the draw behind each distinct frame's augmentation.
    fn outline(&self, samples: &[Sample]) -> (Batch, Vec<u64>) {
        let (mut batch, mut draws, mut places) = (Batch::default(), Vec::new(), HashMap::new());
        for &sample in samples {
            let Sample { source, end, draw } = sample;
            let draw = if self.settings.augment.is_some() { draw } else { 0 };
            for position in self.positions(sample) {
                batch.index.push(*places.entry((source, position, draw)).or_insert_with(|| {
                    batch.origin.push((source, position));
                    draws.push(draw);
                    draws.len() as i64 - 1
                }));
            }
            let number = self.sources[source].numbers()[self.ends[source][end]];
            batch.video.push(source as i64);
            batch.frame.push(number);
            self.labels[source].append(number, &mut batch.labels);
        }
        (batch, draws)
    }

    fn produce(&self, epoch: u64, skip: usize, cancel: &Cancel, emit: Emit) -> Result<()> {
        let settings = &self.settings;
        let counts: Vec<_> = self.ends.iter().map(Vec::len).collect();
        let order = order(&counts, settings, epoch);
        let steps = steps(order.len(), settings).into_iter().skip(skip);
        let mut steps = steps.map(|step| step.map(|k| order[k % order.len()]).collect::<Vec<_>>());
        let mapped = self.sources.iter().all(|source| source.kind() == Kind::Store);
        if !settings.decode {
            steps.try_for_each(|samples| emit(self.outline(&samples).0))
        } else if settings.shuffle || settings.augment.is_some() || mapped {
            self.by_batch(steps, cancel, emit)
        } else {
            self.in_one_pass(&steps.collect::<Vec<_>>(), cancel, emit)
        }
    }

    /// Decode each batch's frames straight into it.
    fn by_batch(
        &self,
        steps: impl Iterator<Item = Vec<Sample>>,
        cancel: &Cancel,
        emit: Emit,
    ) -> Result<()> {
        let size = self.sources[0].size();
        let mut workers: Vec<_> = (0..self.settings.threads).map(|_| Default::default()).collect();
        for samples in steps {
            let (mut batch, draws) = self.outline(&samples);
            let policy = self.settings.augment.as_ref();
            let recipe = |&draw| Some(Recipe::draw(policy?, &self.transforms, draw, size));
            let recipes: Vec<_> = draws.iter().map(recipe).collect();
            batch.frames = self.pool.take(draws.len() * size.bytes())?;
            let outs = batch.frames.chunks_exact_mut(size.bytes());
            let requests = batch.origin.iter().zip(&recipes).zip(outs).map(
                |((&(source, position), recipe), out)| Request {
                    source,
                    position,
                    recipe: recipe.as_ref(),
                    out,
                },
            );
            gather(&self.sources, requests.collect(), &mut workers, cancel)?;
            emit(batch)?;
        }
        Ok(())
    }

    /// Decode each frame once, and keep it for as long as later clips need it.
    fn in_one_pass(&self, steps: &[Vec<Sample>], cancel: &Cancel, emit: Emit) -> Result<()> {
        let bytes = self.sources[0].size().bytes();
        let mut needed: Vec<_> =
            self.sources.iter().map(|source| vec![false; source.numbers().len()]).collect();
        for &sample in steps.iter().flatten() {
            self.positions(sample).for_each(|position| needed[sample.source][position] = true);
        }
        let wanted: Vec<_> = (needed.iter().enumerate())
            .flat_map(|(s, flags)| (0..flags.len()).filter(|&p| flags[p]).map(move |p| (s, p)))
            .collect();
        stream(&self.sources, &wanted, self.settings.threads, cancel, Ok, |next| {
            let (mut window, mut coming) = (BTreeMap::new(), wanted.iter().peekable());
            for samples in steps {
                let (mut batch, _) = self.outline(samples);
                // No later clip starts before this batch's first one.
                window = window.split_off(&batch.origin[0]);
                let last = batch.origin.iter().max().expect("batches are not empty");
                while let Some(&frame) = coming.next_if(|&frame| frame <= last) {
                    window.insert(frame, next()?);
                }
                batch.frames = self.pool.take(batch.origin.len() * bytes)?;
                for (frame, out) in batch.origin.iter().zip(batch.frames.chunks_exact_mut(bytes)) {
                    out.copy_from_slice(&window[frame]);
                }
                emit(batch)?;
            }
            Ok(())
        })
    }
}

type Emit<'a> = &'a dyn Fn(Batch) -> Result<()>;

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
