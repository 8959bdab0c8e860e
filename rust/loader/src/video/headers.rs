//! What a stream states once and relies on from then on: parameter sets, tables, and the name of
//! an encoder whose faults the decoder has to imitate.
//!
//! A decoder that starts at a later keyframe has not seen these, so they are put before it.

use ffmpeg_next::Packet;
use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::bitstream::{Family, START, Syntax, split_unit};

/// Some encoders write a new picture parameter set for every frame. Only the latest are kept.
const MAX_HEADERS: usize = 64;
const X264_NOTE: &[u8] = b"x264 - core ";
/// Earlier builds of x264 coded 4:4:4 and lossless video wrongly.
const FIRST_SOUND_X264: u32 = 151;
const JPEG_START: [u8; 2] = [0xFF, 0xD8];

/// In the order in which a decoder must get them.
#[derive(Clone, Copy, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
enum Kind {
    /// What stands above a sequence, by its start code or type.
    Outer(u8),
    Sequence,
    /// An MPEG-2 sequence extension, or a JPEG table, by its type.
    Table(u8),
    /// A stream may use several picture parameter sets side by side.
    Picture,
    /// The encoder's name and version.
    Encoder,
    /// A transfer curve, such as HLG, that takes the place of the sequence's.
    Transfer,
}

/// What a part of a packet is.
enum Unit {
    Header(Kind),
    /// Headers come before the picture, so the rest of the packet need not be looked at.
    Picture,
    Other,
}

/// The headers that are in force at some point of a stream, sorted by their kind.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
pub(super) struct Headers(Vec<(Kind, Vec<u8>)>);

impl Headers {
    /// Those that a packet holds itself.
    pub(super) fn of(syntax: &Syntax, packet: &[u8]) -> Self {
        let mut headers = Self::default();
        headers.update(syntax, packet);
        headers
    }

    /// Take in what the next packet states.
    pub(super) fn update(&mut self, syntax: &Syntax, packet: &[u8]) {
        let stated = stated_in(syntax, packet);
        let states = |kind: Kind| stated.iter().any(|header| header.0 == kind);
        let is_replaced =
            |kind: Kind| states(kind) && (kind != Kind::Picture || states(Kind::Sequence));
        self.0.retain(|(kind, bytes)| !is_replaced(*kind) && !stated.contains(&(*kind, bytes)));
        self.0.extend(stated.iter().take(MAX_HEADERS).map(|&(kind, bytes)| (kind, bytes.into())));
        self.0.sort_by_key(|header| header.0);
        while self.0.len() > MAX_HEADERS
            && let Some(oldest) = self.0.iter().position(|header| header.0 == Kind::Picture)
        {
            self.0.remove(oldest);
        }
    }

    /// For when the container gives new parameters, which the old ones must not override.
    pub(super) fn forget_parameters(&mut self) {
        self.0.retain(|header| header.0 == Kind::Encoder);
    }

    pub(super) fn name_an_old_x264(&self) -> bool {
        let build = |note: &[u8]| {
            let rest = &note[memmem::find(note, X264_NOTE)? + X264_NOTE.len()..];
            let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
            str::from_utf8(&rest[..digits]).ok()?.parse::<u32>().ok()
        };
        self.0.iter().filter_map(|header| build(&header.1)).any(|build| build < FIRST_SOUND_X264)
    }

    /// The keyframe `packet`, with all of these headers that it lacks.
    pub(super) fn complete(&self, syntax: &Syntax, packet: Packet) -> Packet {
        let (bytes, mut all) = (packet.data().unwrap_or_default(), self.clone());
        all.update(syntax, bytes);
        if all == Self::of(syntax, bytes) {
            return packet;
        }
        let opening = if syntax.family == Family::Jpeg { JPEG_START.len() } else { 0 };
        let (opening, rest) = bytes.split_at(opening.min(bytes.len()));
        let mut completed = opening.to_vec();
        for (_, header) in &all.0 {
            match length_size(syntax, bytes) {
                _ if syntax.family == Family::Jpeg => {}
                Some(size) => completed.extend(&(header.len() as u32).to_be_bytes()[4 - size..]),
                None => completed.extend(START),
            }
            completed.extend(header);
        }
        completed.extend(rest);
        Packet::copy(&completed)
    }
}

/// Bytes of the length before each unit, unless the packet has start codes whatever its container says.
fn length_size(syntax: &Syntax, packet: &[u8]) -> Option<usize> {
    syntax.prefix.filter(|_| !packet.starts_with(&[0, 0, 0, 1]))
}

fn stated_in<'a>(syntax: &Syntax, packet: &'a [u8]) -> Vec<(Kind, &'a [u8])> {
    let (mut rest, mut stated) = (packet, Vec::new());
    let length_size = length_size(syntax, packet);
    if syntax.family == Family::Jpeg {
        rest = packet.strip_prefix(&JPEG_START).unwrap_or_default();
    }
    loop {
        let unit = match (syntax.family, length_size) {
            (Family::Other, _) => None,
            (Family::Jpeg, _) => next_segment(&mut rest),
            (_, Some(size)) => split_unit(&mut rest, size),
            (family, None) => next_delimited(family, &mut rest),
        };
        match unit.map(|unit| (classify(syntax.family, unit), unit)) {
            None | Some((Unit::Picture, _)) => return stated,
            Some((Unit::Header(kind), unit)) if !stated.contains(&(kind, unit)) => {
                stated.push((kind, unit));
            }
            Some(_) => {}
        }
        if stated.len() == MAX_HEADERS {
            return stated;
        }
    }
}

/// A JPEG segment, with its marker and length.
fn next_segment<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let &[0xFF, _, high, low, ..] = *rest else { return None };
    rest.split_off(..2 + usize::from(u16::from_be_bytes([high, low])))
}

/// What lies between the next two start codes. A picture is not searched for its end.
fn next_delimited<'a>(family: Family, rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    *rest = &rest[memmem::find(rest, &START)? + START.len()..];
    if matches!(classify(family, &rest[..rest.len().min(2)]), Unit::Picture) {
        return None;
    }
    rest.split_off(..memmem::find(rest, &START).unwrap_or(rest.len()))
}

fn classify(family: Family, unit: &[u8]) -> Unit {
    let byte = |k: usize| unit.get(k).copied().unwrap_or(0);
    // The types of two metadata messages.
    const USER_DATA: u8 = 5;
    const ALTERNATIVE_TRANSFER: u8 = 147;
    Unit::Header(match family {
        Family::H264 => match (byte(0) & 31, byte(1)) {
            (1..=5, _) => return Unit::Picture,
            (6, USER_DATA) if memmem::find(unit, X264_NOTE).is_some() => Kind::Encoder,
            (6, ALTERNATIVE_TRANSFER) => Kind::Transfer,
            (7, _) => Kind::Sequence,
            (8, _) => Kind::Picture,
            _ => return Unit::Other,
        },
        Family::Hevc => match (byte(0) >> 1, byte(2)) {
            (0..=31, _) => return Unit::Picture,
            (32, _) => Kind::Outer(0),
            (33, _) => Kind::Sequence,
            (34, _) => Kind::Picture,
            (39, ALTERNATIVE_TRANSFER) => Kind::Transfer,
            _ => return Unit::Other,
        },
        Family::Mpeg2 => match byte(0) {
            0..=0xAF => return Unit::Picture,
            0xB3 => Kind::Sequence,
            0xB5 => Kind::Table(byte(1) >> 4),
            _ => return Unit::Other,
        },
        Family::Mpeg4 => match byte(0) {
            0xB6 => return Unit::Picture,
            code @ (0xB0 | 0xB5) => Kind::Outer(code),
            0x20..=0x2F => Kind::Sequence,
            0xB2 => Kind::Encoder,
            _ => return Unit::Other,
        },
        Family::Jpeg => match byte(1) {
            0xDA => return Unit::Picture,
            marker @ (0xC4 | 0xDB) => Kind::Table(marker),
            0xFE => Kind::Encoder,
            _ => return Unit::Other,
        },
        Family::Other => return Unit::Picture,
    })
}

/// The headers that keyframes lack, for a stream that is read from its start.
#[derive(Default)]
pub(super) struct HeaderLog {
    pub(super) in_force: Headers,
    /// (packet, the headers with which keyframes from there on must be completed).
    pub(super) changes: Vec<(usize, Headers)>,
}

impl HeaderLog {
    /// Take in packet `n`. Nothing is logged for a keyframe that the last entry serves.
    pub(super) fn read(&mut self, syntax: &Syntax, n: usize, packet: &[u8], is_key: bool) {
        self.in_force.update(syntax, packet);
        if is_key {
            let mut replayed = self.changes.last().map(|last| last.1.clone()).unwrap_or_default();
            replayed.update(syntax, packet);
            if replayed != self.in_force {
                self.changes.push((n, self.in_force.clone()));
            }
        }
    }
}
