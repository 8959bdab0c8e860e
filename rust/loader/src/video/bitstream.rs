//! Whether other frames depend on a packet, read from its headers.
//!
//! Decoders can skip such packets themselves, but then a packet that vanishes through damage
//! looks like one that was skipped. Choosing here means that every packet sent must give a frame.

use ffmpeg_next::codec::Id;
use serde::{Deserialize, Serialize};

use super::fields::{Field, Sequence};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(super) enum Role {
    /// Later frames may depend on it, or that is unknown.
    Needed,
    /// No frame of its temporal layer, or a lower one, depends on it.
    Disposable,
    /// Its framing is broken.
    Malformed,
    /// It is known from the container's index alone, and is judged when it is fetched.
    Unread,
}

/// What a packet's headers say.
#[derive(Clone, Copy)]
pub(super) struct Summary {
    pub(super) role: Role,
    pub(super) layer: u8,
    /// Its picture is predicted from others. Containers still call it a keyframe if it starts a
    /// gradual refresh, and decoding from there gives a half-finished picture without an error.
    pub(super) predicted: bool,
    /// It is H.264, and neither a refresh nor a stated recovery point, so that even after an
    /// intra picture later ones may refer to earlier ones.
    unannounced: bool,
    /// It is well formed, and holds only parameters or metadata.
    pub(super) pictureless: bool,
    /// It holds this field and not the other.
    pub(super) lone_field: Option<Field>,
}

impl Summary {
    const UNKNOWN: Self = Self {
        role: Role::Needed,
        layer: 0,
        predicted: false,
        unannounced: false,
        pictureless: false,
        lone_field: None,
    };
    const MALFORMED: Self = Self { role: Role::Malformed, ..Self::UNKNOWN };

    pub(super) fn is_entry_point(&self) -> bool {
        !self.predicted && !self.unannounced
    }
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub(super) enum Family {
    H264,
    Hevc,
    Mpeg2,
    Mpeg4,
    Jpeg,
    Other,
}

/// Reads a codec's packets, and remembers the parameter sets that it meets.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub(super) struct Syntax {
    pub(super) family: Family,
    /// Bytes of the length before each unit; without it, units follow start codes.
    pub(super) prefix: Option<usize>,
    /// Set while H.264 may hold fields.
    sequence: Option<Sequence>,
    /// The highest temporal layer that the stream may use.
    pub(super) top_layer: u8,
}

/// Escaping keeps three zero bytes out of a unit, so this many are a hole in the file.
const HOLE: [u8; 16] = [0; 16];
pub(super) const START: [u8; 3] = [0, 0, 1];

impl Syntax {
    pub(super) fn new(codec: Id, extradata: &[u8]) -> Self {
        let family = match codec {
            Id::H264 => Family::H264,
            Id::HEVC => Family::Hevc,
            Id::MPEG1VIDEO | Id::MPEG2VIDEO => Family::Mpeg2,
            Id::MPEG4 => Family::Mpeg4,
            Id::MJPEG => Family::Jpeg,
            _ => Family::Other,
        };
        let length_size = match (family, extradata) {
            (Family::H264, [1, ..]) => extradata.get(4),
            // Early muxers gave the box version 0. FFmpeg takes all but a start code for one.
            (Family::Hevc, [0, 0, 0 | 1, ..]) => None,
            (Family::Hevc, _) => extradata.get(21),
            _ => None,
        };
        let prefix = length_size.map(|byte| usize::from(byte & 3) + 1);
        let top_layer = if family == Family::Hevc { u8::MAX } else { 0 };
        let mut syntax = Self { family, prefix, sequence: None, top_layer };
        match prefix {
            Some(_) => syntax.read(boxed_units(family, extradata).into_iter().flatten()),
            None => syntax.read(delimited_units(extradata)),
        };
        syntax
    }

    /// Whether [`Summary::predicted`] is known for this codec.
    pub(super) fn knows_prediction(&self) -> bool {
        !matches!(self.family, Family::Jpeg | Family::Other)
    }

    pub(super) fn may_hold_fields(&self) -> bool {
        self.sequence.is_some()
    }

    /// Whether a packet of `size` bytes starts as it should, judged by its `head`.
    pub(super) fn starts_well(&self, head: &[u8], size: usize) -> bool {
        match (self.family, self.prefix) {
            (Family::Other, _) => true,
            (Family::Jpeg, _) => head.starts_with(&[0xFF]),
            (_, Some(prefix)) => {
                head.get(..prefix).is_some_and(|bytes| (1..=size - prefix).contains(&length(bytes)))
            }
            (_, None) => starts_with_code(head),
        }
    }

    pub(super) fn summarise(&mut self, packet: &[u8]) -> Summary {
        if self.family == Family::Jpeg && !self.starts_well(packet, packet.len()) {
            return Summary::MALFORMED;
        } else if !self.knows_prediction() {
            return Summary::UNKNOWN;
        }
        match self.prefix.map(|prefix| self.prefixed_units(packet, prefix)) {
            Some(Some(units)) => self.read(units.into_iter()),
            Some(None) if !packet.starts_with(&[0, 0, 0, 1]) => Summary::MALFORMED,
            _ if !starts_with_code(packet) => Summary::MALFORMED,
            // Without lengths to check, a missing picture may be damage.
            _ => Summary { pictureless: false, ..self.read(delimited_units(packet)) },
        }
    }

    fn read<'a>(&mut self, units: impl Iterator<Item = &'a [u8]>) -> Summary {
        let mut summary = Summary { pictureless: true, ..Summary::UNKNOWN };
        let mut needed = false;
        let mut recovers = false;
        for unit in units {
            let byte = |k: usize| unit.get(k).copied().unwrap_or(0);
            let first_picture = summary.pictureless;
            // (is picture data, can be left out)
            let (picture, spare) = match (self.family, byte(0)) {
                (Family::H264, header) => match header & 31 {
                    kind @ (1 | 5) => {
                        // The picture's first slice, of type 2 or 7 in Exp-Golomb code.
                        let intra = kind == 5 || byte(1) >> 4 == 0b1011 || byte(1) == 0b1000_1000;
                        summary.predicted |= first_picture && !intra;
                        summary.unannounced |= first_picture && kind != 5 && !recovers;
                        let field = self.sequence.and_then(|sequence| sequence.field(unit));
                        let alone = first_picture || summary.lone_field == field;
                        summary.lone_field = field.filter(|_| alone);
                        (true, kind == 1 && header >> 5 == 0)
                    }
                    6 => {
                        recovers |= states_recovery_point(unit);
                        (false, true)
                    }
                    7 => {
                        self.sequence = Sequence::parse(unit);
                        (false, false)
                    }
                    kind => (matches!(kind, 2..=4), matches!(kind, 9 | 12)),
                },
                (Family::Hevc, header) => match header >> 1 {
                    kind @ 0..=31 => {
                        summary.layer = (byte(1) & 7).saturating_sub(1);
                        summary.predicted |= kind < 16;
                        (true, kind <= 8 && kind % 2 == 0)
                    }
                    33 => {
                        self.top_layer = byte(2) >> 1 & 7;
                        (false, false)
                    }
                    kind => (false, matches!(kind, 35 | 38..=40)),
                },
                (Family::Mpeg4, 0xB6) => {
                    summary.predicted |= first_picture && byte(1) >> 6 != 0;
                    (true, byte(1) >> 6 == 2)
                }
                (Family::Mpeg4, _) => (false, false),
                (_, 0) => {
                    summary.predicted |= first_picture && (byte(2) >> 3) & 7 != 1;
                    (true, (byte(2) >> 3) & 7 == 3)
                }
                // A quantiser extension (0xB5, id 3) outlives its picture.
                (_, code) => (false, code <= 0xB2 || (code == 0xB5 && byte(1) >> 4 != 3)),
            };
            summary.pictureless &= !picture;
            needed |= !spare;
            if needed && !summary.pictureless && summary.lone_field.is_none() {
                break;
            }
        }
        if !summary.pictureless && !needed {
            summary.role = Role::Disposable;
        }
        summary
    }

    /// The units of a packet, if their lengths add up and none has a hole.
    fn prefixed_units<'a>(&self, mut packet: &'a [u8], prefix: usize) -> Option<Vec<&'a [u8]>> {
        let mut units = Vec::new();
        // Some recorders pad a packet with zeros.
        while units.is_empty() || packet.iter().any(|&byte| byte != 0) {
            let unit = split_unit(&mut packet, prefix)?;
            let content = &unit[..unit.iter().rposition(|&byte| byte != 0)?];
            // Metadata and vendors' units are not always escaped.
            let metadata = match self.family {
                Family::H264 => matches!(unit[0] & 31, 6 | 24..),
                _ => matches!(unit[0] >> 1, 39..=63),
            };
            if !metadata && content.chunks_exact(HOLE.len()).any(|chunk| chunk == HOLE) {
                return None;
            }
            units.push(unit);
        }
        Some(units)
    }
}

/// Whether damage that broke the start of `packet` may have begun in the packet before, where a
/// decoder need not notice it. That is ruled out only if it is a fill that the other lacks.
pub(super) fn damage_reaches_back(packet: &[u8], byte_before: Option<u8>) -> bool {
    let fill = packet.first().filter(|&first| packet.iter().take(4).all(|byte| byte == first));
    fill.is_none_or(|&fill| Some(fill) == byte_before)
}

/// Whether one of the first messages of an H.264 metadata unit is of type 6.
fn states_recovery_point(unit: &[u8]) -> bool {
    let unescaped = (1..unit.len().min(256)).filter(|&k| !unit[..=k].ends_with(&[0, 0, 3]));
    let mut bytes = unescaped.map(|k| unit[k]);
    // Each is a type, a length and that many bytes. A type of 128 ends them.
    while let (Some(kind @ ..128), Some(length)) = (bytes.next(), bytes.next()) {
        if kind == 6 {
            return true;
        }
        bytes.by_ref().take(length.into()).for_each(drop);
    }
    false
}

/// MPEG-4 marks a dropped frame with a packet of one byte.
fn starts_with_code(packet: &[u8]) -> bool {
    packet.len() <= 1 || memchr::memmem::find(packet, &START).is_some_and(|at| at <= HOLE.len())
}

fn length(prefix: &[u8]) -> usize {
    prefix.iter().fold(0, |length, &byte| length << 8 | usize::from(byte))
}

pub(super) fn split_unit<'a>(bytes: &mut &'a [u8], prefix: usize) -> Option<&'a [u8]> {
    let length = length(bytes.split_off(..prefix)?);
    bytes.split_off(..length)
}

/// What follows each start code.
fn delimited_units(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    memchr::memmem::find_iter(bytes, &START).map(|at| &bytes[at + START.len()..])
}

/// The first sequence parameter set of an `avcC` box, or all units of an `hvcC` box.
fn boxed_units(family: Family, extradata: &[u8]) -> Option<Vec<&[u8]>> {
    if family == Family::H264 {
        return Some(vec![split_unit(&mut extradata.get(6..)?, 2)?]);
    }
    let (mut rest, mut units) = (extradata.get(23..)?, Vec::new());
    while let Some(&[_, high, low]) = rest.split_off(..3) {
        for _ in 0..u16::from_be_bytes([high, low]) {
            units.push(split_unit(&mut rest, 2)?);
        }
    }
    Some(units)
}
