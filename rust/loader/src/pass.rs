//! One epoch: from its order to batches with pixels.

use std::collections::{BTreeMap, HashMap, VecDeque};

use crate::augment::{Recipe, Transforms};
use crate::batch::Pool;
use crate::choice::Choice;
use crate::framing::Geometry;
use crate::gather::{Request, Worker, gather};
use crate::order::{Sample, order, steps};
use crate::reader::Reader;
use crate::stream::stream;
use crate::threads::{Crew, guarded};
use crate::{Batch, Cancel, Kind, Labels, Numbers, Result, Settings, Size, Source};

/// Batches of video clips that are in the making at once.
const OVERLAPPING: usize = 2;

/// All that a loader's passes share.
pub(crate) struct Plan {
    pub(crate) sources: Vec<Source>,
    pub(crate) labels: Vec<Labels>,
    pub(crate) choice: Choice,
    pub(crate) size: Size,
    pub(crate) settings: Settings,
    pub(crate) transforms: Transforms,
    /// Outlives an epoch, so that a short one does not start with page faults.
    pub(crate) pool: Pool,
}

type Emit<'a> = &'a dyn Fn(Batch) -> Result<()>;

pub(crate) struct Pass<'a> {
    plan: &'a Plan,
    epoch: u64,
    /// How many clips each source gives.
    counts: Vec<usize>,
    cancel: &'a Cancel,
}

impl<'a> Pass<'a> {
    pub(crate) fn new(plan: &'a Plan, epoch: u64, cancel: &'a Cancel) -> Self {
        Self { plan, epoch, counts: plan.choice.counts(plan.settings.seed, epoch), cancel }
    }

    /// Emit this rank's batches, without the first `skip`.
    pub(crate) fn produce(&self, skip: usize, emit: Emit) -> Result<()> {
        let Plan { sources, settings, .. } = self.plan;
        let order = order(&self.counts, settings, self.epoch);
        let steps = steps(order.len(), settings).into_iter().skip(skip);
        let mut steps = steps.map(|step| step.map(|k| order[k % order.len()]).collect::<Vec<_>>());
        let mapped = sources.iter().all(|source| source.kind() == Kind::Store);
        let apart = settings.shuffle || settings.augment.is_some() || settings.per_source.is_some();
        if !settings.decode {
            steps.try_for_each(|samples| emit(self.outline(&samples)?.0))
        } else if apart || mapped {
            self.by_batch(steps, emit)
        } else {
            self.in_one_pass(&steps.collect::<Vec<_>>(), emit)
        }
    }

    /// A clip's source's numbers, and the position of its anchor among them.
    fn locate(&self, Sample { source, place, .. }: Sample) -> Result<(&'a Numbers, usize)> {
        let Plan { sources, choice, settings, .. } = self.plan;
        let numbers = &sources[source].about(self.cancel)?.numbers;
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

    /// Each clip's anchor, among a batch's distinct frames.
    fn anchors(&self, batch: &Batch) -> Vec<usize> {
        let shape = self.plan.settings.shape();
        batch.index.chunks(shape.length).map(|clip| clip[shape.anchor_slot()] as usize).collect()
    }

    /// The readers of a batch's sources. Videos that must be indexed are, side by side.
    fn readers(&self, samples: &[Sample], crew: &Crew<Worker>) -> Result<BTreeMap<usize, Reader>> {
        let sources = &self.plan.sources;
        let mut readers = BTreeMap::new();
        for &Sample { source, .. } in samples {
            readers.entry(source).or_insert_with(|| sources[source].reader_so_far());
        }
        let lacking = readers.iter_mut().filter(|(_, reader)| reader.is_none()).collect();
        crew.for_each(lacking, |(&source, reader), _| {
            *reader = Some(sources[source].reader(self.cancel)?);
            Ok(())
        })?;
        Ok(readers.into_iter().filter_map(|(source, reader)| Some((source, reader?))).collect())
    }

    /// Fill one batch after another.
    fn by_batch(&self, mut steps: impl Iterator<Item = Vec<Sample>>, emit: Emit) -> Result<()> {
        let Plan { sources, settings, .. } = self.plan;
        let crew = &Crew::new(settings.threads);
        if settings.threads == 1 || sources.iter().all(|source| source.kind() != Kind::Video) {
            return steps.try_for_each(|samples| emit(self.fill(&samples, crew, 1)?));
        }
        // A video's runs are few and unequal, so threads that finish early go on to the next batch.
        std::thread::scope(|scope| {
            let mut started = steps.map(|samples| {
                scope.spawn(move || guarded(|| self.fill(&samples, crew, OVERLAPPING)))
            });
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
        let policy = settings.augment.as_ref();
        let recipe = |&draw| Some(Recipe::draw(policy?, transforms, draw, *size));
        let recipes: Vec<_> = draws.iter().map(recipe).collect();
        let mut geometries = vec![Geometry::UNKNOWN; draws.len()];
        batch.frames = pool.take(draws.len() * size.bytes())?;
        let outs = batch.frames.chunks_exact_mut(size.bytes()).zip(&mut geometries);
        let requests = batch.origin.iter().zip(&recipes).zip(outs).map(
            |((&(source, position), recipe), (out, geometry))| Request {
                source,
                reader: &readers[&source],
                position,
                recipe: recipe.as_ref(),
                out,
                geometry,
            },
        );
        gather(requests.collect(), crew, batches, self.cancel)?;
        let transform =
            |k: usize| recipes[k].as_ref().unwrap_or(&Recipe::NONE).transform(geometries[k], *size);
        batch.transform = self.anchors(&batch).into_iter().map(transform).collect();
        Ok(batch)
    }

    /// Decode each frame once, and keep it for as long as later clips need it.
    fn in_one_pass(&self, steps: &[Vec<Sample>], emit: Emit) -> Result<()> {
        let Plan { sources, size, settings, pool, .. } = self.plan;
        let mut needed = vec![Vec::new(); sources.len()];
        for &sample in steps.iter().flatten() {
            let ((numbers, anchor), flags) = (self.locate(sample)?, &mut needed[sample.source]);
            flags.resize(numbers.len(), false);
            settings.shape().clip(numbers, anchor).for_each(|position| flags[position] = true);
        }
        let wanted: Vec<_> = (needed.iter().enumerate())
            .flat_map(|(s, flags)| (0..flags.len()).filter(|&p| flags[p]).map(move |p| (s, p)))
            .collect();
        stream(sources, &wanted, settings.threads, self.cancel, &Ok, &mut |next| {
            let (mut window, mut coming) = (BTreeMap::new(), wanted.iter().peekable());
            for samples in steps {
                let (mut batch, _) = self.outline(samples)?;
                // No later clip starts before this batch's first one.
                window = window.split_off(&batch.origin[0]);
                let last = batch.origin.iter().max().expect("batches are not empty");
                while let Some(&frame) = coming.next_if(|&frame| frame <= last) {
                    window.insert(frame, next()?);
                }
                batch.frames = pool.take(batch.origin.len() * size.bytes())?;
                let outs = batch.frames.chunks_exact_mut(size.bytes());
                for (frame, out) in batch.origin.iter().zip(outs) {
                    out.copy_from_slice(&window[frame].0);
                }
                let transform =
                    |k: usize| Recipe::NONE.transform(window[&batch.origin[k]].1, *size);
                batch.transform = self.anchors(&batch).into_iter().map(transform).collect();
                emit(batch)?;
            }
            Ok(())
        })
    }
}
