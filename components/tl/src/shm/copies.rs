//! Chooses between one copy and two for the large messages to one peer, by trying both now and then.
//!
//! A read of another process saves a copy, but pins each page first. That often pays on bare metal, and seldom under a
//! hypervisor. A trial exposes a few payloads, whose reads the receiver times, and then times the sender's copies of a
//! few more. The choice is the sender's own, and changes no result.

use std::time::Duration;

use allhands_schedule::Traffic;

const EXPOSED_IN_TRIAL: u32 = 2;
/// More than the chunks that are used in turn, since one that has been idle has lost its pages. The fastest copy counts.
const COPIED_IN_TRIAL: u32 = 24;
/// The messages before the first trial, and before the one that must confirm a win.
const UNSETTLED_INTERVAL: u32 = 32;
const SETTLED_INTERVAL: u32 = 2048;

/// How the next payload goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    Exposed,
    /// The chooser must be told how long that takes.
    TimedCopy,
}

pub(super) struct CopyChooser {
    is_forced: bool,
    /// The messages until the next trial begins.
    countdown: u32,
    /// The messages of the current trial so far.
    tried: u32,
    copy_cost: u64,
    /// The cost of a read over that of a copy, in the last two trials. A single copy must have won both.
    ratios: [f32; 2],
}

impl CopyChooser {
    /// One that `is_forced` always exposes.
    pub fn new(is_forced: bool) -> Self {
        Self { is_forced, countdown: UNSETTLED_INTERVAL, tried: 0, copy_cost: u64::MAX, ratios: [f32::INFINITY; 2] }
    }

    /// Whether the next message should come to [`next`](Self::next).
    #[inline]
    pub fn wants(&mut self, traffic: Traffic) -> bool {
        if self.is_forced || self.countdown == 0 {
            return true;
        }
        self.countdown -= 1;
        self.ratios.iter().all(|ratio| *ratio < break_even(traffic))
    }

    pub fn next(&mut self) -> Way {
        if self.is_forced || self.countdown > 0 {
            return Way::Exposed;
        }
        self.tried = self.tried.saturating_add(1);
        if self.tried <= EXPOSED_IN_TRIAL { Way::Exposed } else { Way::TimedCopy }
    }

    /// For a message that could take no part in a trial.
    pub fn put_trial_off(&mut self) {
        if self.countdown == 0 {
            *self = Self { countdown: SETTLED_INTERVAL, ratios: self.ratios, ..Self::new(self.is_forced) };
        }
    }

    /// Takes the cost of a timed copy, and that of the peer's latest read.
    pub fn record(&mut self, copy_cost: u64, read_cost: u64) {
        self.copy_cost = self.copy_cost.min(copy_cost);
        if self.tried < EXPOSED_IN_TRIAL + COPIED_IN_TRIAL {
            return;
        }
        let ratios = [read_cost as f32 / self.copy_cost.max(1) as f32, self.ratios[0]];
        let is_first_win = ratios[0] < break_even(Traffic::Exchange) && ratios[1] >= break_even(Traffic::Exchange);
        let countdown = if is_first_win { UNSETTLED_INTERVAL } else { SETTLED_INTERVAL };
        *self = Self { countdown, ratios, ..Self::new(self.is_forced) };
    }
}

/// Picoseconds for a byte.
pub(super) fn cost(took: Duration, len: usize) -> u64 {
    took.as_nanos() as u64 * 1000 / len as u64
}

/// In one direction the sender's and the receiver's copies overlap, so a read must beat one of them. In an exchange each
/// rank makes both, and a read must beat the two clearly, since it also makes the sender wait for its receiver.
#[inline]
fn break_even(traffic: Traffic) -> f32 {
    match traffic {
        Traffic::OneWay => 1.0,
        Traffic::Exchange => 1.6,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MESSAGES: usize = 10_000;

    /// How many messages are exposed, if a read costs this much and a copy 100. A copy to a cold chunk costs far more.
    fn exposed(chooser: &mut CopyChooser, traffic: Traffic, read_cost: u64) -> usize {
        let mut copies_in_a_row = 0;
        let mut is_exposed = || {
            let way = chooser.wants(traffic).then(|| chooser.next());
            copies_in_a_row = if way == Some(Way::Exposed) { 0 } else { copies_in_a_row + 1 };
            if way == Some(Way::TimedCopy) {
                chooser.record(if copies_in_a_row <= 16 { 2000 } else { 100 }, read_cost);
            }
            way == Some(Way::Exposed)
        };
        (0..MESSAGES).filter(|_| is_exposed()).count()
    }

    #[test]
    fn the_choice_follows_the_machine_and_the_traffic() {
        use Traffic::{Exchange, OneWay};
        let mut chooser = CopyChooser::new(false);
        let cases = [
            (Exchange, 360, false),
            (Exchange, 140, true),
            (OneWay, 140, false),
            (OneWay, 80, true),
            (Exchange, u64::MAX, false),
        ];
        for (traffic, read_cost, should_win) in cases {
            exposed(&mut chooser, traffic, read_cost);
            let count = exposed(&mut chooser, traffic, read_cost);
            let is_right = if should_win { count > MESSAGES * 98 / 100 } else { (1..=MESSAGES / 500).contains(&count) };
            assert!(is_right, "{count} in {traffic:?} with reads at {read_cost}");
        }
    }

    #[test]
    fn messages_that_cannot_be_tried_do_not_keep_a_trial_open() {
        let mut chooser = CopyChooser::new(false);
        let asked = (0..MESSAGES).filter(|_| chooser.wants(Traffic::OneWay).then(|| chooser.put_trial_off()).is_some());
        assert!((1..=MESSAGES / 500).contains(&asked.count()));
    }

    #[test]
    fn a_forced_choice_has_no_trials() {
        assert_eq!(exposed(&mut CopyChooser::new(true), Traffic::OneWay, 1000), MESSAGES);
    }
}
