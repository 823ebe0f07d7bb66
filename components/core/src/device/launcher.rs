//! Picks the launcher among ranks that share a GPU.
//!
//! A GPU takes about 80 us to switch between processes, so the best launcher is the rank that used it last. The driver
//! does not say which that is, but programs repeat themselves: the launcher moves on by a fixed stride from call to
//! call, and a stride that keeps giving slow launches is replaced at random. The coordinator calls `next`
//! for each call, and `record` when it is done.

use std::time::Duration;

use crate::digest::mix;

/// More than a launch takes, and less than a switch.
const LAUNCH_ALLOWANCE: Duration = Duration::from_micros(50);
/// A switch cannot be told from the noise of a longer kernel, and matters little beside it.
const LONGEST_TIMED_KERNEL: Duration = Duration::from_micros(150);
/// A slow launch adds two to the score and a quick one takes one off, so a stray one changes nothing.
const MAX_MISS_SCORE: u32 = 5;

#[derive(Default)]
pub(super) struct LauncherChoice {
    launcher: usize,
    stride: usize,
    miss_score: u32,
    draws: u64,
}

impl LauncherChoice {
    /// The member that launches next.
    pub fn next(&mut self, members: usize) -> usize {
        self.launcher = (self.launcher + self.stride) % members;
        self.launcher
    }

    /// Records how long a launch took whose kernel should have needed `expected`.
    pub fn record(&mut self, took: Duration, expected: Duration, members: usize) {
        let is_slow = expected <= LONGEST_TIMED_KERNEL && took > expected + LAUNCH_ALLOWANCE;
        self.miss_score = if is_slow { self.miss_score + 2 } else { self.miss_score.saturating_sub(1) };
        if self.miss_score >= MAX_MISS_SCORE {
            self.draws += 1;
            let [stays, stride, launcher] = [0, 1, 2].map(|part| (mix(self.draws, part) >> 32) as usize);
            // A launcher that stays is right for most programs, so one draw in three tries that.
            self.stride = if stays % 3 == 0 { 0 } else { stride % members };
            self.launcher = launcher % members;
            self.miss_score = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The switches in calls 200 to 1000, if `resident` says who has the GPU given the call and the last launcher.
    fn late_switches(members: usize, resident: impl Fn(usize, usize) -> usize) -> usize {
        let mut choice = LauncherChoice::default();
        let mut last = 0;
        let switches = |call: &usize| {
            let previous = std::mem::replace(&mut last, choice.next(members));
            let is_switch = resident(*call, previous) % members != last;
            let is_stray = call.is_multiple_of(50);
            choice.record(Duration::from_micros(if is_switch || is_stray { 100 } else { 12 }), Duration::ZERO, members);
            is_switch && *call >= 200
        };
        (0..1000).filter(switches).count()
    }

    #[test]
    fn it_settles_on_the_rank_that_has_the_gpu() {
        for members in 2..=4 {
            assert_eq!(late_switches(members, |_, launcher| launcher), 0, "nobody else uses it");
            assert_eq!(late_switches(members, |_, launcher| launcher + members - 1), 0, "all do, the launcher first");
            assert_eq!(late_switches(members, |_, _| 1), 0, "one rank does");
            assert_eq!(late_switches(members, |call, _| call), 0, "they take turns");
        }
    }
}
