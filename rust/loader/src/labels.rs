//! Per-frame targets, and the six label levels that follow from triplet ids.

use std::collections::BTreeMap;

use crate::Result;
use crate::error::require;

/// For each label level, the class of every triplet.
#[derive(Clone, Debug)]
pub struct Ontology {
    levels: [(&'static str, usize, Vec<usize>); 6],
}

impl Ontology {
    /// From the counts of instruments, verbs and targets, and each triplet's three ids.
    pub fn new(counts: [usize; 3], triplets: &[[usize; 3]]) -> Result<Self> {
        for (id, triplet) in triplets.iter().enumerate() {
            let known = triplet.iter().zip(counts).all(|(&part, count)| part < count);
            require!(known, "triplet {id} is {triplet:?}, but the class counts are {counts:?}");
        }
        let part = |name, k: usize| (name, counts[k], triplets.iter().map(|t| t[k]).collect());
        // Only pairs that occur in a triplet are classes, in the order of their ids.
        let pair = |name, k: usize| {
            let mut pairs: Vec<_> = triplets.iter().map(|t| (t[0], t[k])).collect();
            pairs.sort_unstable();
            pairs.dedup();
            let class = |t: &[usize; 3]| pairs.partition_point(|&pair| pair < (t[0], t[k]));
            (name, pairs.len(), triplets.iter().map(class).collect())
        };
        let whole = ("ivt", triplets.len(), (0..triplets.len()).collect());
        let levels =
            [part("i", 0), part("v", 1), part("t", 2), pair("iv", 1), pair("it", 2), whole];
        Ok(Self { levels })
    }
}

/// One source's labelled frames and their targets, each a row of bytes per frame.
#[derive(Clone, Debug, Default)]
pub struct Labels {
    /// `None` if one row stands for all frames.
    numbers: Option<Vec<i64>>,
    /// (name, bytes in a row, rows), by name.
    targets: Vec<(String, usize, Vec<u8>)>,
}

impl Labels {
    /// Labels for the frames with these strictly ascending numbers.
    pub fn new(numbers: Vec<i64>) -> Result<Self> {
        require!(numbers.is_sorted_by(|a, b| a < b), "labelled frame numbers must be ascending");
        Ok(Self { numbers: Some(numbers), targets: Vec::new() })
    }

    /// Labels with one row, which stands for every frame.
    pub fn of_whole_source() -> Self {
        Self::default()
    }

    pub(crate) fn numbers(&self) -> Option<&[i64]> {
        self.numbers.as_deref()
    }

    fn rows(&self) -> usize {
        self.numbers().map_or(1, <[_]>::len)
    }

    /// Add a target that passes through by row: `width` bytes per labelled frame.
    pub fn with_rows(mut self, name: &str, width: usize, rows: Vec<u8>) -> Result<Self> {
        require!(rows.len() == width * self.rows(), "{name} needs one row per frame");
        let place = self.targets.binary_search_by_key(&name, |target| &target.0);
        require!(place.is_err(), "there are two targets named {name}");
        self.targets.reserve_exact(1);
        self.targets.insert(place.unwrap_or_else(|place| place), (name.into(), width, rows));
        Ok(self)
    }

    /// Add the multi-hot levels `i`, `v`, `t`, `iv`, `it` and `ivt`, from each frame's triplet ids.
    pub fn with_triplets(mut self, ontology: &Ontology, triplets: &[Vec<i64>]) -> Result<Self> {
        require!(triplets.len() == self.rows(), "triplets needs one list per frame");
        for (name, width, class_of) in &ontology.levels {
            let mut rows = vec![0; width * triplets.len()];
            for (row, ids) in triplets.iter().enumerate() {
                for &id in ids {
                    let (number, count) =
                        (self.numbers().map_or(0, |all| all[row]), class_of.len() as i64);
                    require!(
                        (0..count).contains(&id),
                        "frame {number} has triplet id {id}, but the ontology has ids 0-{}",
                        count - 1
                    );
                    rows[row * width + class_of[id as usize]] = 1;
                }
            }
            self = self.with_rows(name, *width, rows)?;
        }
        Ok(self)
    }

    /// Each target's name and row width.
    pub(crate) fn layout(&self) -> Vec<(&str, usize)> {
        self.targets.iter().map(|(name, width, _)| (name.as_str(), *width)).collect()
    }

    /// Append the labelled frame `number`'s row to each of a batch's targets.
    pub(crate) fn append(&self, number: i64, batch: &mut BTreeMap<String, Vec<u8>>) {
        let row = self.numbers().map_or(0, |all| all.partition_point(|&other| other < number));
        for (name, width, rows) in &self.targets {
            batch.entry(name.clone()).or_default().extend(&rows[row * width..][..*width]);
        }
    }
}
