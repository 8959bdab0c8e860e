//! Random access: sort the requests, decode each frame once, and write it where it is wanted.

use std::cmp::Reverse;

use crate::augment::{Buffers, Recipe};
use crate::error::require;
use crate::framing::Geometry;
use crate::reader::{Reader, Scratch};
use crate::threads::{Crew, Pace, decoder_threads};
use crate::{Cancel, Error, Result, SLACK, Source};

pub(crate) struct Request<'a> {
    /// Tells the readers apart.
    pub(crate) source: usize,
    pub(crate) reader: &'a Reader,
    pub(crate) position: usize,
    pub(crate) recipe: &'a Recipe,
    pub(crate) out: &'a mut [u8],
    /// Is set to where the recording's points lie in the frame, before the recipe's steps.
    pub(crate) geometry: &'a mut Geometry,
}

#[derive(Default)]
pub(crate) struct Worker {
    scratch: Scratch,
    buffers: Buffers,
}

/// `calls` is how many such calls share the crew. `in_order` is as [`Pace::in_order`].
pub(crate) fn gather(
    mut requests: Vec<Request>,
    crew: &Crew<Worker>,
    calls: usize,
    in_order: bool,
    cancel: &Cancel,
) -> Result<()> {
    requests.sort_by_key(|request| (request.source, request.position));
    let runs = requests
        .chunk_by_mut(|a, b| a.source == b.source && a.reader.same_run(a.position, b.position));
    let mut runs: Vec<_> = runs.collect();
    // The longest go first, so that the threads finish together.
    runs.sort_by_cached_key(|run| Reverse(run[0].reader.cost(run[run.len() - 1].position)));
    let pace = Pace { threads: decoder_threads(crew.size, calls * runs.len()), in_order };
    crew.for_each(runs, cancel, |run: &mut [Request], Worker { scratch, buffers }| {
        let (source, reader) = (run[0].source, run[0].reader);
        let mut positions: Vec<_> = run.iter().map(|request| request.position).collect();
        positions.dedup();
        let mut frames = run.chunk_by_mut(|a, b| a.position == b.position);
        let outcome = reader.read_run(positions.into_iter(), scratch, pace, cancel, &mut |fill| {
            let copies = frames.next().expect("one frame per position");
            let (first, others) = copies.split_first_mut().expect("chunks are not empty");
            *first.geometry = first.recipe.fill(fill, first.out, reader.size, buffers)?;
            for other in others {
                if first.recipe.has_window() || other.recipe.has_window() {
                    *other.geometry = other.recipe.fill(fill, other.out, reader.size, buffers)?;
                } else {
                    other.out.copy_from_slice(first.out);
                    *other.geometry = *first.geometry;
                }
            }
            for request in copies {
                request.recipe.apply(request.out, reader.size, request.position, buffers);
            }
            Ok(())
        });
        outcome.map_err(|error| error.in_source(source))
    })
}

fn read(
    reader: &Reader,
    positions: &[usize],
    out: &mut [u8],
    threads: usize,
    cancel: &Cancel,
) -> Result<()> {
    let bytes = reader.size.bytes();
    require!(out.len() == positions.len() * bytes, "the buffer has the wrong size");
    let (mut geometries, plain) = (vec![Geometry::UNKNOWN; positions.len()], Recipe::NONE);
    let requests = positions.iter().zip(out.chunks_exact_mut(bytes)).zip(&mut geometries);
    let requests = requests.map(|((&position, out), geometry)| Request {
        source: 0,
        reader,
        position,
        recipe: &plain,
        out,
        geometry,
    });
    let in_order = reader.begin_read(positions);
    // In a loop, each call is brief, but the decoder's threads go on from one to the next.
    let stays_on_this_thread = !in_order && reader.is_brief(positions);
    let crew = Crew::new(if stays_on_this_thread { 1 } else { threads.max(1) });
    gather(requests.collect(), &crew, 1, in_order, cancel).map_err(Error::without_source)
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
        self.check_positions(self.about(cancel)?, positions)?;
        read(&self.reader(cancel)?, positions, out, threads, cancel)
    }

    /// Decode the frames that are on screen at these `seconds` into `out`.
    ///
    /// A video gives any of its frames, whatever it is sampled at. A store gives those that it
    /// holds. In a folder, number n is on screen from n / rate seconds until the next number's.
    pub fn read_at_into(
        &self,
        seconds: &[f64],
        out: &mut [u8],
        threads: usize,
        cancel: &Cancel,
    ) -> Result<()> {
        require!(seconds.iter().all(|time| time.is_finite()), "seconds must be finite numbers");
        let reader = self.reader(cancel)?;
        #[cfg(feature = "video")]
        if let crate::reader::Backend::Video(video) = &reader.backend {
            let (video, positions) = video.at(seconds)?;
            let backend = crate::reader::Backend::Video(video.into());
            let reader = Reader { backend, selection: None, ..reader };
            return read(&reader, &positions, out, threads, cancel);
        }
        let (about, shown) = (self.about(cancel)?, self.shown(cancel)?);
        if shown.is_none() && about.every_frame {
            return Err(Error::file(self.path(), "has no times of its own; open it with its fps"));
        }
        let locate = |&time: &f64| {
            let instant = time + SLACK.as_secs_f64();
            let position = match &shown {
                Some(shown) => (shown.partition_point(|frame| frame.since <= instant))
                    .checked_sub(1)
                    .filter(|&last| {
                        let (until, is_final) = (shown[last].until, last + 1 == shown.len());
                        instant < until || (is_final && about.every_frame && time < until)
                    }),
                None => {
                    about.numbers.position_of((instant * about.rate.per_second()).floor() as i64)
                }
            };
            let cure = if shown.is_some() && !about.every_frame { "; read its video" } else { "" };
            let cause = || format!("does not hold the frame that is on screen at {time} s{cure}");
            position.ok_or_else(|| Error::file(self.path(), cause()))
        };
        let positions = seconds.iter().map(locate).collect::<Result<Vec<_>>>()?;
        read(&reader, &positions, out, threads, cancel)
    }
}
