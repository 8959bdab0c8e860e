//! Warping a cropped picture.
//!
//! A shift or rotation brings into view what lay around the crop. So the crop is read with that
//! much of its surroundings, and all warps are done as one. Each pixel then shows the point of the
//! recording that the clip's transform says, and is black only outside the recording.

use super::step::Step;
use super::warp::Affine;
use crate::Size;
use crate::framing::Margins;

/// No margin is wider than this many frames, however many warps add up.
const MAX_REACH: f64 = 4.0;

/// The canvas onto which a crop is read, and how that becomes the frame.
pub(super) struct Surround {
    pub(super) margins: Margins,
    pub(super) canvas: Size,
    /// Change the canvas's colours, so that what lies outside the recording stays black.
    pub(super) colours: Vec<Step>,
    /// From the canvas to the frame.
    pub(super) forward: Affine,
}

impl Surround {
    /// Take over all `steps` but noise, which interpolating would smooth. `None` if none of them
    /// looks beyond the frame.
    pub(super) fn take_from(steps: &mut Vec<Step>, size: Size) -> Option<Self> {
        if steps.iter().all(|step| matches!(step, Step::Flip(_)) || step.forward(size).is_none()) {
            return None;
        }
        let warps = steps.iter().filter_map(|step| step.forward(size));
        let forward = warps.fold(Affine::shift(0.0, 0.0), |all, warp| all.then(&warp));
        let (back, width, height) = (forward.inverse(), size.width as f64, size.height as f64);
        let corners = [[0.0, 0.0], [width, 0.0], [0.0, height], [width, height]];
        let corners = corners.map(|corner| back.at(corner));
        let margins = |axis: usize, side: f64| {
            let before = corners.iter().fold(0.0, |most, corner| f64::max(most, -corner[axis]));
            let after =
                corners.iter().fold(0.0, |most, corner| f64::max(most, corner[axis] - side));
            [before, after].map(|reach| reach.min(MAX_REACH * side).ceil() as usize)
        };
        let ([left, right], [top, bottom]) = (margins(0, width), margins(1, height));
        let margins = Margins { top, bottom, left, right };
        steps.retain(|step| step.forward(size).is_none());
        Some(Self {
            margins,
            canvas: margins.around(size),
            colours: steps.extract_if(.., |step| !matches!(step, Step::Noise { .. })).collect(),
            forward: Affine::shift(-(left as f64), -(top as f64)).then(&forward),
        })
    }
}
