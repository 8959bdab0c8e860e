//! Random access: sort the requests, decode each frame once, and write it where it is wanted.

use crate::augment::{Buffers, Recipe};
use crate::error::require;
use crate::source::Scratch;
use crate::threads::{decoder_threads, for_each};
use crate::{Cancel, Result, Source};

pub(crate) struct Request<'a> {
    pub(crate) source: usize,
    pub(crate) position: usize,
    pub(crate) recipe: Option<&'a Recipe>,
    pub(crate) out: &'a mut [u8],
}

#[derive(Default)]
pub(crate) struct Worker {
    scratch: Scratch,
    buffers: Buffers,
}

impl Source {
    /// Decode the frames at `positions`, in any order and with repeats, into `out`.
    pub fn read_into(
        &self,
        positions: &[usize],
        out: &mut [u8],
        threads: usize,
        cancel: &Cancel,
    ) -> Result<()> {
        self.check_positions(positions)?;
        require!(
            out.len() == positions.len() * self.size().bytes(),
            "the buffer has the wrong size"
        );
        let requests = positions.iter().zip(out.chunks_exact_mut(self.size().bytes()));
        let requests =
            requests.map(|(&position, out)| Request { source: 0, position, recipe: None, out });
        let mut workers: Vec<_> = (0..threads.max(1)).map(|_| Default::default()).collect();
        gather(std::slice::from_ref(self), requests.collect(), &mut workers, cancel)
    }
}

pub(crate) fn gather(
    sources: &[Source],
    mut requests: Vec<Request>,
    workers: &mut [Worker],
    cancel: &Cancel,
) -> Result<()> {
    requests.sort_by_key(|request| (request.source, request.position));
    let runs = requests.chunk_by_mut(|a, b| {
        a.source == b.source && sources[a.source].same_run(a.position, b.position)
    });
    let runs: Vec<_> = runs.collect();
    let share = decoder_threads(workers.len(), runs.len());
    workers.iter_mut().for_each(|worker| worker.scratch.threads = share);
    for_each(runs, workers, |run: &mut [Request], Worker { scratch, buffers }| {
        let source = &sources[run[0].source];
        let mut positions: Vec<_> = run.iter().map(|request| request.position).collect();
        positions.dedup();
        let mut frames = run.chunk_by_mut(|a, b| a.position == b.position);
        source.read_run(positions.into_iter(), scratch, cancel, &mut |fill| {
            let copies = frames.next().expect("one frame per position");
            let (first, others) = copies.split_first_mut().expect("chunks are not empty");
            fill(first.out)?;
            others.iter_mut().for_each(|other| other.out.copy_from_slice(first.out));
            for request in copies {
                if let Some(recipe) = request.recipe {
                    recipe.apply(request.out, source.size(), request.position, buffers);
                }
            }
            Ok(())
        })
    })
}
