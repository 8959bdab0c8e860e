//! What is known of a file's video packets.

use std::io;

use ffmpeg_next::{Packet, Rational};
use serde::{Deserialize, Serialize};

use super::bitstream::Role;
use super::demux::Container;
use super::headers::HeaderLog;
use crate::Content;

/// Over 90 hours at 60 fps.
pub(super) const MAX_FRAMES: usize = 20_000_000;
/// The longest that a transport stream's packets can be.
pub(super) const TRANSPORT_PACKET: i64 = 204;

/// What is kept of each packet, in file order.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub(super) struct Stored {
    /// Byte offset, or -1 where the container gives none.
    pub(super) offset: i64,
    pub(super) size: u32,
    /// Known if the packet was read.
    pub(super) checksum: Option<u32>,
    /// Place in display order, or [`Stored::FRAMELESS`].
    pub(super) rank: u32,
    pub(super) role: Role,
    /// Completes the frame that the packet before it began.
    pub(super) second_field: bool,
}

impl Stored {
    pub(super) const FRAMELESS: u32 = u32::MAX;

    pub(super) fn holds(&self, bytes: &[u8]) -> bool {
        bytes.len() == self.size as usize
            && self.checksum.is_none_or(|checksum| crc32fast::hash(bytes) == checksum)
    }
}

/// Codec parameters, or a palette, that hold from a packet on and lie outside its bytes.
#[derive(Deserialize, Serialize)]
pub(super) struct Extra {
    pub(super) packet: usize,
    pub(super) is_palette: bool,
    pub(super) bytes: Vec<u8>,
}

/// What is needed of each packet only until the display order is known.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    pub(super) pts: Option<i64>,
    pub(super) dts: Option<i64>,
    /// 0 if unknown.
    pub(super) duration: i64,
    pub(super) key: bool,
    /// Decoded but not shown, by an edit list.
    pub(super) hidden: bool,
    /// Gives no frame of its own.
    pub(super) frameless: bool,
    /// The demuxer says so.
    pub(super) corrupt: bool,
}

pub(super) struct Scan {
    pub(super) container: Container,
    pub(super) tick: Rational,
    pub(super) packets: Vec<Stored>,
    pub(super) timings: Vec<Timing>,
    pub(super) extras: Vec<Extra>,
    pub(super) headers: HeaderLog,
    /// Ascending packets before which others may have been lost.
    pub(super) holes: Vec<usize>,
    /// For a file that lists more frames than it holds: ticks from its first frame to its last.
    pub(super) listed_span: Option<i64>,
    /// The file ends before its container says that it should.
    pub(super) cut_off: bool,
    /// For such a file: the ticks that its header says it lasts.
    pub(super) stated_duration: Option<i64>,
    /// The packets' bytes were not looked at.
    pub(super) unread: bool,
}

/// `size` bytes at `offset`, unless the file ends first.
pub(super) fn read_at(file: &dyn Content, offset: i64, size: u32) -> io::Result<Option<Packet>> {
    let mut packet = Packet::new(size as usize);
    let (Some(buffer), Ok(offset)) = (packet.data_mut(), offset.try_into()) else {
        return Ok(None);
    };
    match file.fill(buffer, offset) {
        Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        outcome => outcome.map(|()| Some(packet)),
    }
}

/// The median of the steps between ascending times.
pub(super) fn median_step(times: impl Iterator<Item = i64> + Clone) -> Option<u64> {
    let mut steps: Vec<_> = times.clone().zip(times.skip(1)).map(|(a, b)| b.abs_diff(a)).collect();
    let middle = steps.len() / 2;
    (!steps.is_empty()).then(|| *steps.select_nth_unstable(middle).1)
}
