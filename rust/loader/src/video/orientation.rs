//! Rotation and mirroring, as a container states them.

use ffmpeg_next::codec::packet::side_data::Type as SideData;
use serde::{Deserialize, Serialize};

use super::demux::Demuxer;
use crate::{Region, Size};

/// How a stored picture is turned for display: first transposed, then mirrored.
#[derive(Clone, Copy, Default, Deserialize, PartialEq, Serialize)]
pub(super) struct Orientation {
    pub(super) transpose: bool,
    pub(super) mirror_x: bool,
    pub(super) mirror_y: bool,
}

impl Orientation {
    /// The nearest right angle to the stream's display matrix.
    pub(super) fn of(demuxer: &Demuxer) -> Self {
        let stream = demuxer.stream();
        let matrix = stream.side_data().find(|data| data.kind() == SideData::DisplayMatrix);
        let Some([a, b, _, c, d, ..]) = matrix.as_ref().map(|m| m.data().as_chunks::<4>().0) else {
            return Self::default();
        };
        // A stored point (x, y) is shown at (a x + c y, b x + d y).
        let [a, b, c, d] = [a, b, c, d].map(|bytes| i64::from(i32::from_ne_bytes(*bytes)));
        let transpose = b.abs() > a.abs();
        let (x, y) = if transpose { (c, b) } else { (a, d) };
        Self { transpose, mirror_x: x < 0, mirror_y: y < 0 }
    }

    pub(super) fn apply_to(self, size: Size) -> Size {
        if self.transpose { Size { height: size.width, width: size.height } } else { size }
    }

    /// Where a region of the upright picture, of size `shown`, lies in the stored one.
    pub(super) fn locate(self, mut region: Region, shown: Size) -> Region {
        if self.mirror_x {
            region.left = shown.width - region.left - region.width;
        }
        if self.mirror_y {
            region.top = shown.height - region.top - region.height;
        }
        let Region { top, left, height, width } = region;
        if self.transpose {
            Region { top: left, left: top, height: width, width: height }
        } else {
            region
        }
    }
}
