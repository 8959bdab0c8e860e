//! Which of a folder's files are its frames, and their numbers.
//!
//! A series is the files whose names differ in one number only, such as `frame_80_endo.png`. The
//! frames are the longest series that is not another's masks or copies.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use crate::{Error, Result};

const USUAL: [&str; 3] = ["jpg", "jpeg", "png"];
const RARER: [&str; 3] = ["bmp", "tif", "tiff"];
/// What names call an annotation of a frame.
const MASK_WORDS: [&str; 10] = [
    "mask",
    "masks",
    "label",
    "labels",
    "seg",
    "segmentation",
    "gt",
    "annotation",
    "depth",
    "overlay",
];

/// The frames of a folder in order, and how many other entries it has.
pub(crate) struct Listing {
    pub(crate) frames: Vec<(i64, Box<str>)>,
    pub(crate) ignored: usize,
}

struct Series<'a> {
    prefix: &'a str,
    suffix: &'a str,
    files: Vec<(i64, &'a str)>,
}

/// A picture's name without its extension, and whether that is one of the [`RARER`].
fn stem(name: &str) -> Option<(&str, bool)> {
    let (stem, extension) = name.rsplit_once('.').filter(|_| !name.starts_with('.'))?;
    let among = |known: [&str; 3]| known.iter().any(|other| extension.eq_ignore_ascii_case(other));
    (among(USUAL) || among(RARER)).then_some((stem, among(RARER)))
}

/// Each way to split a stem into a prefix, a number and a suffix.
fn splits(stem: &str) -> impl Iterator<Item = (&str, i64, &str)> {
    let is_digit = |at: usize| stem.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
    let starts = (0..stem.len()).filter(move |&at| is_digit(at) && !is_digit(at.wrapping_sub(1)));
    starts.filter_map(move |start| {
        let end = (start..).find(|&at| !is_digit(at))?;
        Some((&stem[..start], stem[start..end].parse().ok()?, &stem[end..]))
    })
}

fn has_word(text: &str, words: &[&str]) -> bool {
    let mut parts = text.split(|c: char| !c.is_ascii_alphabetic());
    parts.any(|part| words.iter().any(|word| part.eq_ignore_ascii_case(word)))
}

impl Series<'_> {
    /// A name that ends in its number is the usual kind, and counts double.
    fn weight(&self) -> usize {
        self.files.len() * if self.suffix.is_empty() { 2 } else { 1 }
    }

    fn is_masks(&self) -> bool {
        has_word(self.prefix, &MASK_WORDS) || has_word(self.suffix, &MASK_WORDS)
    }

    /// Whether these are masks or copies of `other`'s files.
    fn goes_with(&self, other: &Self) -> bool {
        let comparable = 2 * other.files.len() >= self.files.len();
        let added = self.suffix.strip_prefix(other.suffix).filter(|added| !added.is_empty());
        match added.filter(|_| self.prefix == other.prefix) {
            Some(added) => comparable || has_word(added, &MASK_WORDS) || has_word(added, &["copy"]),
            None => comparable && self.is_masks() && !other.is_masks(),
        }
    }

    /// Whether these are a few copies of one file, such as `000030 (1).png` and `000030 (2).png`.
    fn copies_one_of(&self, stems: &HashSet<&str>) -> bool {
        let original = self.prefix.strip_suffix('(').map(str::trim_end);
        self.suffix == ")"
            && self.files.len() < 10
            && original.is_some_and(|stem| stems.contains(stem))
    }
}

fn all_series(names: &[String]) -> Vec<Series<'_>> {
    let mut groups = BTreeMap::<_, [Vec<_>; 2]>::new();
    let mut stems = HashSet::new();
    for name in names {
        let Some((stem, rarer)) = stem(name) else { continue };
        stems.extend(Some(stem).filter(|stem| splits(stem).next().is_some()));
        for (prefix, number, suffix) in splits(stem) {
            groups.entry((prefix, suffix)).or_default()[usize::from(rarer)].push((number, &**name));
        }
    }
    let series = groups.into_iter().map(|((prefix, suffix), [mut files, rarer])| {
        // `7.tif` beside `7.jpg` is its mask or its original.
        let numbers: HashSet<_> = files.iter().map(|file| file.0).collect();
        if !rarer.iter().any(|file| numbers.contains(&file.0)) {
            files.extend(rarer);
        } else if rarer.len() > 2 * files.len() {
            files = rarer;
        }
        Series { prefix, suffix, files }
    });
    series.filter(|series| !series.copies_one_of(&stems)).collect()
}

pub(crate) fn list(path: &Path) -> Result<Listing> {
    let (mut names, mut entries) = (Vec::new(), 0);
    for entry in path.read_dir().map_err(|cause| Error::file(path, cause))? {
        names.extend(entry.map_err(|cause| Error::file(path, cause))?.file_name().into_string());
        entries += 1;
    }
    let mut series = all_series(&names);
    series.sort_by_key(|one| (one.weight(), one.suffix.is_empty(), one.prefix.is_empty()));
    // Only the weightiest few can matter, and a name with two numbers makes a series per file.
    let series = &series[series.len().saturating_sub(64)..];
    let mut independent =
        series.iter().rev().filter(|one| !series.iter().any(|o| one.goes_with(o)));
    let Some(best) = independent.next() else {
        let cause = "holds no numbered JPEG, PNG, BMP or TIFF files, such as 000001.jpg";
        return Err(Error::file(path, cause));
    };
    // Bare numbers need no second thought; a series of another name may contest the rest.
    let taken: HashSet<_> = best.files.iter().map(|file| file.1).collect();
    for rival in independent.filter(|rival| rival.suffix.is_empty() || !best.suffix.is_empty()) {
        let others: Vec<_> = rival.files.iter().filter(|file| !taken.contains(file.1)).collect();
        if (best.prefix, best.suffix) != ("", "") && 2 * others.len() > taken.len() {
            let (a, b) = (best.files[0].1, others[0].1);
            let cause = format!("holds two series of frames ({a}, {b}); keep one");
            return Err(Error::file(path, cause));
        }
    }
    let mut frames: Vec<(i64, Box<str>)> = best.files.iter().map(|f| (f.0, f.1.into())).collect();
    frames.sort_unstable();
    if let Some([(number, a), (_, b)]) = frames.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        return Err(Error::frame(path, *number, format!("is there twice ({a}, {b}); keep one")));
    }
    Ok(Listing { ignored: entries - frames.len(), frames })
}
