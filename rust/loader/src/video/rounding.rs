//! Telling a frame's nominal time from a timestamp that its container has rounded.

use serde::{Deserialize, Serialize};

use crate::Rate;

/// Matroska's usual tick. Times also stay rounded to it when they are copied to a finer container.
const MILLISECOND: f64 = 0.001;
/// At about a tick a frame, fewer long steps than this are dropped frames and no pattern.
const LONG_STEPS_IN_A_PATTERN: usize = 3;

/// How a file's timestamps stand to the times that were meant.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(super) enum Rounding {
    /// They are those times, to within [`SLACK`](crate::SLACK).
    Negligible,
    /// Frame k was meant for k / rate seconds, where the rate is this fraction.
    Steady(u32, u32),
    /// The rate varies, and each was rounded to the nearest of some coarse ticks.
    Uneven,
}

/// The whole rate nearest to an average, and the NTSC rate just below that.
pub(super) fn usual_rates(average: f64) -> [Rate; 2] {
    let whole = average.round().clamp(1.0, 1e6) as u32;
    [(whole, 1), (whole * 1000, 1001)].map(|(samples, seconds)| Rate { samples, seconds })
}

impl Rounding {
    /// From ascending `times`, in ticks of this many seconds.
    pub(super) fn of(times: &[i64], tick: f64) -> Self {
        let steps = || times.windows(2).map(|pair| pair[1].abs_diff(pair[0]));
        let shortest = steps().min().unwrap_or(0);
        let long_steps = steps().filter(|&step| step > shortest).count();
        if shortest == 0 || long_steps == 0 {
            return Self::Negligible;
        }
        let seconds = |k: usize| times[k].abs_diff(times[0]) as f64 * tick;
        // How far apart the errors of the timestamps would be, had this rate been meant.
        let spread = |rate: &Rate| {
            let errors = || (0..times.len()).map(|k| seconds(k) - k as f64 / rate.per_second());
            errors().fold(0.0, f64::max) - errors().fold(0.0, f64::min)
        };
        let last = times.len() - 1;
        let rates = usual_rates(last as f64 / seconds(last));
        // Of two rates that fit, the faster finds each frame at the nominal times of both.
        let fitting = |error: f64| rates.into_iter().find(|rate| spread(rate) <= error * 1.000_001);
        let is_pattern = shortest > 1 || long_steps >= LONG_STEPS_IN_A_PATTERN;
        if is_pattern && let Some(rate) = fitting(tick).or_else(|| fitting(MILLISECOND)) {
            Self::Steady(rate.samples, rate.seconds)
        } else if tick > MILLISECOND && steps().any(|step| step % shortest != 0) {
            Self::Uneven
        } else {
            Self::Negligible
        }
    }
}
