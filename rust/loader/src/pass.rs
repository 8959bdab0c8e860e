//! One epoch: from its order to batches with pixels.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;

use crate::augment::{Recipe, Transforms};
use crate::batch::Pool;
use crate::choice::Choice;
use crate::framing::Geometry;
use crate::gather::{Request, Worker, gather};
use crate::order::{Sample, order, steps};
use crate::reader::Reader;
use crate::stream::stream;
use crate::threads::{Crew, guarded};
use crate::{Batch, Cancel, Error, Kind, Labels, Numbers, Result, Settings, Size, Skipped, Source};

/// Batches of video clips that are in the making at once.
const OVERLAPPING: usize = 2;

/// All that a loader's passes share.
pub(crate) struct Plan {
    pub(crate) sources: Vec<Source>,
    /// The sources that could not be opened when the loader was made, and why.
    pub(crate) broken: BTreeMap<usize, Error>,
    pub(crate) labels: Vec<Labels>,
    pub(crate) choice: Choice,
    pub(crate) size: Size,
    pub(crate) settings: Settings,
    pub(crate) transforms: Transforms,
    /// Outlives an epoch, so that a short one does not start with page faults.
    pub(crate) pool: Pool,
}

/// The clips of one batch, as a range of the epoch's order. Past its end it wraps round.
type Step = Range<usize>;
type Emit<'a> = &'a dyn Fn(Batch) -> Result<()>;

pub(crate) struct Pass<'a> {
    plan: &'a Plan,
    epoch: u64,
    /// How many clips each source gives.
    counts: Vec<usize>,
    order: Vec<Sample>,
    cancel: &'a Cancel,
}

impl<'a> Pass<'a> {
    pub(crate) fn new(plan: &'a Plan, epoch: u64, cancel: &'a Cancel) -> Self {
        let counts = plan.choice.counts(plan.settings.seed, epoch);
        let order = order(&counts, &plan.settings, epoch);
        Self { plan, epoch, counts, order, cancel }
    }

    /// Emit this rank's batches, without the first `skip`.
    pub(crate) fn produce(&self, skip: usize, emit: Emit) -> Result<()> {
        let Plan { sources, settings, .. } = self.plan;
        let steps = steps(self.order.len(), settings);
        let steps = steps.get(skip..).unwrap_or_default();
        let mapped = sources.iter().all(|source| source.kind() == Kind::Store);
        let apart = settings.shuffle || settings.augment.is_some() || settings.per_source.is_some();
        if !settings.decode {
            let outline = |samples: &[Sample]| Ok(self.outline(samples)?.0);
            steps.iter().try_for_each(|step| emit(self.batch(step, outline)?))
        } else if apart || mapped {
            self.by_batch(steps, emit)
        } else {
            self.in_order(steps, emit)
        }
    }

    fn samples(&self, step: &Step) -> impl Iterator<Item = Sample> {
        step.clone().map(|k| self.order[k % self.order.len()])
    }

    /// `make` a step's batch, without its broken clips if those are to be skipped.
    ///
    /// Each clip is tried alone, so which are skipped depends neither on threads nor on batches.
    fn batch(&self, step: &Step, make: impl Fn(&[Sample]) -> Result<Batch>) -> Result<Batch> {
        let (settings, samples) = (&self.plan.settings, self.samples(step).collect::<Vec<_>>());
        let first_error = match make(&samples) {
            Err(error @ Error::Source { .. }) if settings.skip_broken => error,
            outcome => return outcome,
        };
        let fault_of = |sample: Sample| match make(&[sample]) {
            Err(error @ Error::Source { .. }) => Ok(Some(error)),
            outcome => outcome.map(|_| None),
        };
        let (mut readable, mut skipped) = (Vec::new(), Vec::new());
        for sample in samples {
            let Some(error) = fault_of(sample)? else {
                readable.push(sample);
                continue;
            };
            let frame = self.locate(sample).ok().map(|(numbers, anchor)| numbers.at(anchor));
            skipped.push(Skipped { source: sample.source, frame, error });
        }
        // The other ranks would wait for ever for one that left out a step.
        let mut later = self.order.iter().copied().cycle().skip(step.end).take(self.order.len());
        while readable.is_empty() && settings.shuffle && settings.world_size > 1 {
            let sample = later.next().ok_or_else(|| first_error.clone())?;
            if fault_of(sample)?.is_none() {
                readable.push(sample);
            }
        }
        Ok(Batch { skipped, ..make(&readable)? })
    }

    /// Do something with a source, and say which it was if that fails.
    fn with_source<T>(
        &self,
        index: usize,
        action: impl FnOnce(&'a Source) -> Result<T>,
    ) -> Result<T> {
        match self.plan.broken.get(&index) {
            Some(error) => Err(error.clone()),
            None => action(&self.plan.sources[index]).map_err(|error| error.in_source(index)),
        }
    }

    /// A clip's source's numbers, and the position of its anchor among them.
    fn locate(&self, Sample { source, place, .. }: Sample) -> Result<(&'a Numbers, usize)> {
        let Plan { choice, settings, .. } = self.plan;
        let numbers = &self.with_source(source, |source| source.about(self.cancel))?.numbers;
        let clip = (place, self.counts[source]);
        Ok((numbers, choice.anchor((source, numbers), clip, settings, self.epoch)))
    }

    /// A batch without its pixels, and the draw behind each distinct frame's augmentation.
    fn outline(&self, samples: &[Sample]) -> Result<(Batch, Vec<u64>)> {
        let Plan { labels, settings, .. } = self.plan;
        let (mut batch, mut draws, mut places) = (Batch::default(), Vec::new(), HashMap::new());
        for &sample in samples {
            let Sample { source, draw, .. } = sample;
            let draw = if settings.augment.is_some() { draw } else { 0 };
            let (numbers, anchor) = self.locate(sample)?;
            for position in settings.shape().clip(numbers, anchor) {
                batch.index.push(*places.entry((source, position, draw)).or_insert_with(|| {
                    batch.origin.push((source, position));
                    draws.push(draw);
                    draws.len() as i64 - 1
                }));
            }
            batch.video.push(source as i64);
            batch.frame.push(numbers.at(anchor));
            labels[source].append(numbers.at(anchor), &mut batch.labels);
        }
        Ok((batch, draws))
    }

    /// Say where each clip's points have gone, from the recipe and geometry of its anchor, which
    /// `of_frame` gives by the anchor's place among the batch's distinct frames.
    fn describe<'r>(&self, batch: &mut Batch, of_frame: impl Fn(usize) -> (&'r Recipe, Geometry)) {
        let (shape, size) = (self.plan.settings.shape(), self.plan.size);
        for (k, clip) in batch.index.chunks(shape.length).enumerate() {
            let (recipe, geometry) = of_frame(clip[shape.anchor_slot()] as usize);
            batch.transform.push(recipe.transform(geometry, size));
            batch.bounds.extend(recipe.bounds(geometry, size).into_iter().map(|edges| (k, edges)));
        }
    }

    /// The readers of a batch's sources. Videos that must be indexed are, side by side.
    fn readers(&self, samples: &[Sample], crew: &Crew<Worker>) -> Result<BTreeMap<usize, Reader>> {
        let sources = &self.plan.sources;
        let mut readers = BTreeMap::new();
        for &Sample { source, .. } in samples {
            readers.entry(source).or_insert_with(|| sources[source].reader_so_far());
        }
        let lacking = readers.iter_mut().filter(|(_, reader)| reader.is_none()).collect();
        crew.for_each(lacking, self.cancel, |(&source, reader), _| {
            *reader = Some(self.with_source(source, |source| source.reader(self.cancel))?);
            Ok(())
        })?;
        Ok(readers.into_iter().filter_map(|(source, reader)| Some((source, reader?))).collect())
    }

    /// Fill one batch after another.
    fn by_batch(&self, steps: &[Step], emit: Emit) -> Result<()> {
        let Plan { sources, settings, .. } = self.plan;
        let crew = &Crew::new(settings.threads);
        let filled = |step, batches| self.batch(step, |samples| self.fill(samples, crew, batches));
        if settings.threads == 1 || sources.iter().all(|source| source.kind() != Kind::Video) {
            return steps.iter().try_for_each(|step| emit(filled(step, 1)?));
        }
        // A video's runs are few and unequal, so threads that finish early go on to the next batch.
        std::thread::scope(|scope| {
            let mut started =
                steps.iter().map(|step| scope.spawn(move || guarded(|| filled(step, OVERLAPPING))));
            let mut filling: VecDeque<_> = started.by_ref().take(OVERLAPPING).collect();
            while let Some(oldest) = filling.pop_front() {
                emit(oldest.join().expect("it catches its own panics")?)?;
                filling.extend(started.next());
            }
            Ok(())
        })
    }

    /// Decode a batch's frames straight into it. So many `batches` share the crew.
    fn fill(&self, samples: &[Sample], crew: &Crew<Worker>, batches: usize) -> Result<Batch> {
        let Plan { size, settings, transforms, pool, .. } = self.plan;
        let readers = self.readers(samples, crew)?;
        let (mut batch, draws) = self.outline(samples)?;
        let recipe = |(&draw, (source, _)): (&u64, &(usize, usize))| match &settings.augment {
            Some(policy) => policy.recipe(transforms, draw, *size, readers[source].crops_to_fit),
            None => Recipe::NONE,
        };
        let recipes: Vec<_> = draws.iter().zip(&batch.origin).map(recipe).collect();
        let mut geometries = vec![Geometry::UNKNOWN; draws.len()];
        batch.frames = pool.take(draws.len() * size.bytes())?;
        let outs = batch.frames.chunks_exact_mut(size.bytes()).zip(&mut geometries);
        let requests = batch.origin.iter().zip(&recipes).zip(outs).map(
            |((&(source, position), recipe), (out, geometry))| Request {
                source,
                reader: &readers[&source],
                position,
                recipe,
                out,
                geometry,
            },
        );
        gather(requests.collect(), crew, batches, false, self.cancel)?;
        self.describe(&mut batch, |k| (&recipes[k], geometries[k]));
        Ok(batch)
    }

    /// Go through the sources in one pass. At broken clips that are to be skipped, go batch by
    /// batch, and then start a new pass.
    fn in_order(&self, steps: &[Step], emit: Emit) -> Result<()> {
        let (settings, done) = (&self.plan.settings, Cell::new(0));
        let emit = |batch| emit(batch).map(|()| done.set(done.get() + 1));
        loop {
            match self.in_one_pass(&steps[done.get()..], &emit) {
                Err(Error::Source { .. }) if settings.skip_broken => {}
                outcome => return outcome,
            }
            let crew = Crew::new(settings.threads);
            for step in &steps[done.get()..] {
                let batch = self.batch(step, |samples| self.fill(samples, &crew, 1))?;
                let is_whole = batch.skipped.is_empty();
                emit(batch)?;
                if is_whole {
                    break;
                }
            }
        }
    }

    /// Decode each frame once, and keep it for as long as later clips need it.
    fn in_one_pass(&self, steps: &[Step], emit: Emit) -> Result<()> {
        let Plan { sources, broken, size, settings, pool, .. } = self.plan;
        let mut needed = vec![Vec::new(); sources.len()];
        let samples = steps.iter().flat_map(|step| self.samples(step));
        for sample in samples.filter(|sample| !broken.contains_key(&sample.source)) {
            let ((numbers, anchor), flags) = (self.locate(sample)?, &mut needed[sample.source]);
            flags.resize(numbers.len(), false);
            settings.shape().clip(numbers, anchor).for_each(|position| flags[position] = true);
        }
        let wanted: Vec<_> = (needed.iter().enumerate())
            .flat_map(|(s, flags)| (0..flags.len()).filter(|&p| flags[p]).map(move |p| (s, p)))
            .collect();
        stream(sources, &wanted, *size, settings.threads, self.cancel, &Ok, &mut |next| {
            let (mut window, mut coming) = (BTreeMap::new(), wanted.iter().peekable());
            for step in steps {
                let (mut batch, _) = self.outline(&self.samples(step).collect::<Vec<_>>())?;
                // No later clip starts before this batch's first one.
                window = window.split_off(&batch.origin[0]);
                let last = batch.origin.iter().max().expect("batches are not empty");
                while let Some(&frame) = coming.next_if(|&frame| frame <= last) {
                    window.insert(frame, next().map_err(|error| error.in_source(frame.0))?);
                }
                batch.frames = pool.take(batch.origin.len() * size.bytes())?;
                let outs = batch.frames.chunks_exact_mut(size.bytes());
                for (frame, out) in batch.origin.iter().zip(outs) {
                    out.copy_from_slice(&window[frame].0);
                }
                let geometries: Vec<_> = batch.origin.iter().map(|frame| window[frame].1).collect();
                let plain = Recipe::NONE;
                self.describe(&mut batch, |k| (&plain, geometries[k]));
                emit(batch)?;
            }
            Ok(())
        })
    }
}
