//! The bytes of a frame store, versions 1 to 4. `docs/reference/stored-formats.md` has the layout.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use crate::framing::Geometry;
use crate::hash::hash;
use crate::{About, Fit, Numbers, Rate, Region, Shown, Size};

pub(super) const MAGIC: &[u8; 8] = b"SPIRITFS";
const VERSION: u32 = 4;
const FITS: [Fit; 3] = [Fit::Stretch, Fit::Crop, Fit::Pad];
/// A record starts with its length and its checksum.
pub(super) const RECORD_HEAD: usize = 8;
const DAMAGED: &str = "is a damaged or cut-off frame store; delete it and pack again";

/// How a store holds its frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// The source's frames, byte for byte.
    Raw,
    /// Lossy, without chroma subsampling, at a quality from 1 to 100.
    Jpeg(u8),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Header {
    pub(crate) about: About,
    /// For each frame, if they come from a video.
    pub(crate) shown: Vec<Shown>,
    pub(crate) encoding: Encoding,
    pub(crate) sources: Vec<PathBuf>,
    /// The sources' identity when they were packed; before version 4, their stamp.
    pub(crate) stamp: u64,
    /// Of the sources' bytes, from version 4 on, unless it was stored as 0.
    pub(crate) checksum: Option<u64>,
    /// A hash of the video's track, each file's crop, and the positions that were selected.
    pub(crate) selection: u64,
    pub(crate) version: u32,
}

/// Takes fields off the front of a slice. Every length is checked before it is used.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, count: usize) -> Result<&'a [u8], String> {
        self.0.split_off(..count).ok_or(DAMAGED.into())
    }

    fn u32(&mut self) -> Result<u32, String> {
        Ok(u32::from_le_bytes(self.bytes(4)?.try_into().expect("four bytes")))
    }

    fn u64(&mut self) -> Result<u64, String> {
        Ok(u64::from_le_bytes(self.bytes(8)?.try_into().expect("eight bytes")))
    }
}

fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

impl Header {
    pub(crate) const VERSION: u32 = VERSION;

    /// A record's payload ends with its scale and shift from version 3 on, and then with the
    /// picture's box from version 4 on.
    fn geometry_bytes(&self) -> usize {
        match self.version {
            ..=2 => 0,
            3 => 16,
            _ => 32,
        }
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let About { numbers, rate, every_frame, tolerance, size, fit, crops, .. } = &self.about;
        let paths: Vec<_> = self.sources.iter().map(|path| path.as_os_str().as_bytes()).collect();
        let source = paths.join(&0);
        let quality = if let Encoding::Jpeg(quality) = self.encoding { quality.into() } else { 0 };
        let (Size { height, width }, Rate { samples, seconds }) = (*size, *rate);
        let (count, path_bytes) = (numbers.len() as u32, source.len() as u32);
        let words =
            [VERSION, height as u32, width as u32, samples, seconds, quality, count, path_bytes];
        let mut bytes = MAGIC.to_vec();
        bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        bytes.extend([self.stamp, self.selection].iter().flat_map(|word| word.to_le_bytes()));
        let crop = crops.first().map_or([0; 4], |c| [c.top, c.left, c.height, c.width]);
        let fit = FITS.iter().position(|known| known == fit).expect("all are listed");
        let words = crop.into_iter().chain([fit, usize::from(*every_frame), self.shown.len()]);
        bytes.extend(words.flat_map(|word| (word as u32).to_le_bytes()));
        bytes.extend((tolerance.as_nanos() as u64).to_le_bytes());
        bytes.extend(self.checksum.unwrap_or(0).to_le_bytes());
        bytes.extend(source);
        bytes.extend(numbers.iter().flat_map(i64::to_le_bytes));
        for shown in &self.shown {
            let [seconds, until, since] =
                [shown.seconds, shown.until, shown.since].map(f64::to_bits);
            let words = [shown.frame as u64, seconds, until, since];
            bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        }
        sealed(bytes)
    }

    /// A hash of what decides the frames, beyond their [`About`]: the recording's bytes, or else
    /// its stamp, and what was kept of it.
    pub(crate) fn fingerprint(&self) -> u64 {
        let quality = if let Encoding::Jpeg(quality) = self.encoding { quality.into() } else { 0 };
        hash([self.checksum.unwrap_or(self.stamp), self.selection, quality, self.version.into()])
    }

    /// A record's payload as its picture, and where the recording's points lie in that.
    pub(super) fn split<'a>(&self, payload: &'a [u8]) -> Option<(&'a [u8], Geometry)> {
        let (picture, geometry) =
            payload.split_at(payload.len().checked_sub(self.geometry_bytes())?);
        let entry = |k: usize| f32::from_le_bytes(geometry.as_chunks().0[k]);
        let all = Region::all_of(self.about.size);
        let whole = Geometry::between(all, all);
        let geometry = match (self.version, self.about.crops.first()) {
            (..=2, Some(&crop)) => Geometry::between(crop, all),
            // Without a crop, these versions did not record how large the recording was.
            (..=2, None) => Geometry { picture: whole.picture, ..Geometry::UNKNOWN },
            (version, _) => Geometry {
                scale: [0, 1].map(entry),
                shift: [2, 3].map(entry),
                picture: if version > 3 { [4, 5, 6, 7].map(entry) } else { whole.picture },
            },
        };
        Some((picture, geometry))
    }

    /// The header at the start of `file`, and its length.
    fn parse(file: &[u8]) -> Result<(Self, usize), String> {
        let mut fields = Fields(file);
        if fields.bytes(MAGIC.len())? != MAGIC {
            return Err(DAMAGED.into());
        }
        let version = fields.u32()?;
        if !(1..=VERSION).contains(&version) {
            return Err(format!(
                "is a frame store of version {version}, and this release reads up to {VERSION}; \
                 upgrade"
            ));
        }
        let (height, width) = (fields.u32()? as usize, fields.u32()? as usize);
        let (samples, seconds, quality) = (fields.u32()?, fields.u32()?, fields.u32()?);
        let (count, path_bytes) = (fields.u32()? as usize, fields.u32()? as usize);
        let (stamp, selection) = (fields.u64()?, fields.u64()?);
        let mut crop = None;
        if version > 1 {
            let mut edge = || fields.u32().map(|edge| edge as usize);
            let region = Region { top: edge()?, left: edge()?, height: edge()?, width: edge()? };
            crop = Some(region).filter(|region| region.height > 0);
        }
        let (mut fit, mut every_frame, mut timed, mut tolerance) = (0, 0, 0, 0);
        if version > 2 {
            (fit, every_frame, timed) = (fields.u32()?, fields.u32()?, fields.u32()? as usize);
            tolerance = fields.u64()?;
        }
        let source_checksum = (version > 3).then(|| fields.u64()).transpose()?;
        let (source, numbers) = (fields.bytes(path_bytes)?, fields.bytes(count * 8)?);
        let words_each = if version > 3 { 4 } else { 3 };
        let shown = fields.bytes(timed * words_each * 8)?.as_chunks::<8>().0.chunks(words_each);
        let checksum = crc32fast::hash(&file[..file.len() - fields.0.len()]);
        let is_sound = quality <= 100 && samples > 0 && seconds > 0 && [0, count].contains(&timed);
        if fields.u32()? != checksum || !is_sound {
            return Err(DAMAGED.into());
        }
        let numbers = numbers.as_chunks().0.iter().map(|number| i64::from_le_bytes(*number));
        let ascending = numbers.clone().is_sorted_by(|a, b| a < b);
        let shown = shown.map(|words| Shown {
            frame: u64::from_le_bytes(words[0]) as usize,
            seconds: f64::from_le_bytes(words[1]),
            until: f64::from_le_bytes(words[2]),
            since: f64::from_le_bytes(*words.get(3).unwrap_or(&words[1])),
        });
        let header = Self {
            about: About {
                numbers: Numbers::Listed(numbers.collect()),
                rate: Rate { samples, seconds },
                every_frame: every_frame != 0,
                tolerance: Duration::from_nanos(tolerance),
                size: Size::new(height, width).map_err(|error| error.to_string())?,
                fit: *FITS.get(fit as usize).ok_or(DAMAGED)?,
                crops: crop.into_iter().collect(),
                ignored: 0,
            },
            shown: shown.collect(),
            encoding: if quality == 0 { Encoding::Raw } else { Encoding::Jpeg(quality as u8) },
            sources: source.split(|&byte| byte == 0).map(|p| OsStr::from_bytes(p).into()).collect(),
            stamp,
            checksum: source_checksum.filter(|&checksum| checksum != 0),
            selection,
            version,
        };
        ascending.then_some((header, file.len() - fields.0.len())).ok_or(DAMAGED.into())
    }
}

/// A whole store's header, and where each frame's record lies.
pub(super) fn parse(file: &[u8]) -> Result<(Header, Vec<Range<usize>>), String> {
    let (header, start) = Header::parse(file)?;
    let table_bytes = header.about.numbers.len() * 8;
    let end = file.len().checked_sub(table_bytes + 4).ok_or(DAMAGED)?;
    let mut fields = Fields(&file[end..]);
    let table = fields.bytes(table_bytes)?;
    if fields.u32()? != crc32fast::hash(table) {
        return Err(DAMAGED.into());
    }
    let ends = table.as_chunks().0.iter().map(|end| u64::from_le_bytes(*end) as usize);
    let records: Vec<_> =
        ends.scan(start, |at, end| Some(std::mem::replace(at, end)..end)).collect();
    let besides = RECORD_HEAD + header.geometry_bytes();
    let sound = |record: &Range<usize>| match header.encoding {
        Encoding::Raw => record.len() == besides + header.about.size.bytes(),
        Encoding::Jpeg(_) => record.len() > besides,
    };
    let whole = records.last().map_or(start, |last| last.end) == end && records.iter().all(sound);
    whole.then_some((header, records)).ok_or(DAMAGED.into())
}

/// A record's payload.
pub(super) fn join(mut pixels: Vec<u8>, Geometry { scale, shift, picture }: Geometry) -> Vec<u8> {
    let entries = [&scale[..], &shift, &picture].concat();
    pixels.reserve_exact(size_of_val(&entries[..]));
    pixels.extend(entries.iter().flat_map(|entry| entry.to_le_bytes()));
    pixels
}

/// The table that closes a store, from the offset at which each record ends.
pub(super) fn table(ends: &[u64]) -> Vec<u8> {
    sealed(ends.iter().flat_map(|end| end.to_le_bytes()).collect())
}

/// The checksum starts from the frame's position, so that a misplaced record fails it too.
fn checksum(position: usize, payload: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(!(position as u32));
    hasher.update(payload);
    hasher.finalize()
}

pub(super) fn record_head(position: usize, payload: &[u8]) -> Vec<u8> {
    [(payload.len() as u32).to_le_bytes(), checksum(position, payload).to_le_bytes()].concat()
}

/// The payload of the record at the start of `bytes`, if it is intact.
pub(super) fn payload(position: usize, bytes: &[u8]) -> Option<&[u8]> {
    let mut fields = Fields(bytes);
    let (length, expected) = (fields.u32().ok()?, fields.u32().ok()?);
    let payload = fields.bytes(length as usize).ok()?;
    (!payload.is_empty() && checksum(position, payload) == expected).then_some(payload)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    const FRAMES: [[u8; 38]; 3] = [[1; 38], [2; 38], [3; 38]];

    fn header() -> Header {
        Header {
            about: About {
                numbers: Numbers::Listed([4, 5, 9].into()),
                rate: Rate::new(1, 1).unwrap(),
                every_frame: false,
                tolerance: Duration::from_millis(500),
                size: Size::new(1, 2).unwrap(),
                fit: Fit::Pad,
                crops: vec![Region { top: 1, left: 2, height: 3, width: 4 }],
                ignored: 0,
            },
            shown: vec![Shown { frame: 7, seconds: 3.5, since: 3.4, until: 4.0 }; 3],
            encoding: Encoding::Raw,
            sources: vec!["a.mp4".into(), "b.mp4".into()],
            stamp: 7,
            checksum: Some(8),
            selection: 0,
            version: VERSION,
        }
    }

    fn store() -> Vec<u8> {
        let (mut file, mut ends) = (header().to_bytes(), Vec::new());
        for (position, frame) in FRAMES.iter().enumerate() {
            file.extend(record_head(position, frame).iter().chain(frame));
            ends.push(file.len() as u64);
        }
        [file, table(&ends)].concat()
    }

    fn frames(file: &[u8]) -> Option<(Header, Vec<Vec<u8>>)> {
        let (header, records) = parse(file).ok()?;
        let read = |(k, record): (usize, Range<usize>)| Some(payload(k, &file[record])?.to_vec());
        Some((header, records.into_iter().enumerate().map(read).collect::<Option<_>>()?))
    }

    #[test]
    fn a_store_reads_back_and_no_cut_or_flipped_bit_goes_unnoticed() {
        let file = store();
        assert_eq!(frames(&file), Some((header(), FRAMES.map(Vec::from).into())));
        for at in 0..file.len() {
            assert_eq!(frames(&file[..at]), None);
            for bit in 0..8 {
                let mut damaged = file.clone();
                damaged[at] ^= 1 << bit;
                assert_eq!(frames(&damaged), None, "byte {at}, bit {bit}");
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]
        /// Checksums are recomputed, so that the fuzzing reaches the checks behind them.
        #[test]
        fn fuzzed_stores_with_valid_checksums_stay_in_bounds(
            rounds in prop::collection::vec(
                prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..5), 100),
        ) {
            for edits in rounds {
                let mut file = store();
                let length = file.len();
                edits.iter().for_each(|(at, byte)| file[at.index(length)] = *byte);
                for part in [0..header().to_bytes().len() - 4, length - 28..length - 4] {
                    let sum = crc32fast::hash(&file[part.clone()]);
                    file[part.end..][..4].copy_from_slice(&sum.to_le_bytes());
                }
                if let Ok((header, records)) = parse(&file) {
                    prop_assert_eq!(header.about.numbers.len(), records.len());
                    prop_assert!(records.iter().all(|r| r.start < r.end && r.end <= length));
                }
            }
        }
    }
}
