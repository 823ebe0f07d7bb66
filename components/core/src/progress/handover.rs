//! Decides when the progress thread takes over. It has no I/O and no clock, and is used under the engine's lock.
//!
//! Callers drive their own calls, which is fastest. The thread asks for its `next` step, does that, and asks again.
//! While calls come and go it looks now and then, ever more rarely, whether anyone polls. It takes over if a call runs and
//! nobody has polled between two looks, or at once if a caller has said that it will not poll. When nothing has run for a
//! while it parks, and the next post that leaves a call running unparks it. So it is never parked while a call runs
//! that its caller has left.

use std::time::Duration;

const SHORTEST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

/// What the thread sees of the callers.
#[derive(Clone, Copy)]
pub(crate) struct Callers {
    pub has_running_call: bool,
    /// Whether one of them sleeps in a wait, and so drives all calls.
    pub is_waiting: bool,
    /// Changes whenever one of them polls.
    pub polls: u32,
}

/// What the thread is to do. An unpark ends the first two early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Park,
    Pause(Duration),
    /// Make progress until no call runs, or the count of polls is no longer this.
    Drive(u32),
}

pub(crate) struct Handover {
    is_parked: bool,
    is_asked: bool,
    pause: Duration,
    /// The count of polls at the latest look.
    polls: u32,
    /// Whether that look found a call running, so that this one follows closely.
    is_second_look: bool,
}

impl Default for Handover {
    fn default() -> Self {
        Self { is_parked: false, is_asked: false, pause: LONGEST_PAUSE, polls: 0, is_second_look: false }
    }
}

impl Handover {
    /// For a post that leaves its call running. Says whether it must unpark the thread.
    #[inline]
    pub fn note_post(&mut self) -> bool {
        let was_parked = std::mem::take(&mut self.is_parked);
        if was_parked {
            self.pause = SHORTEST_PAUSE;
        }
        was_parked
    }

    /// For a caller that will not poll until it is called back. It must unpark the thread.
    pub fn ask(&mut self) {
        self.is_asked = true;
    }

    pub fn next(&mut self, callers: Callers) -> Step {
        let has_polled = std::mem::replace(&mut self.polls, callers.polls) != callers.polls;
        let is_second_look = std::mem::take(&mut self.is_second_look);
        let is_asked = std::mem::take(&mut self.is_asked);
        self.is_parked = !callers.has_running_call && !has_polled && self.pause == LONGEST_PAUSE;
        if self.is_parked {
            return Step::Park;
        }
        if callers.has_running_call && (is_asked || is_second_look && !has_polled && !callers.is_waiting) {
            self.pause = SHORTEST_PAUSE;
            return Step::Drive(callers.polls);
        }
        if callers.has_running_call && !callers.is_waiting && !is_second_look {
            self.is_second_look = true;
            return Step::Pause(SHORTEST_PAUSE);
        }
        self.pause = LONGEST_PAUSE.min(2 * self.pause);
        Step::Pause(self.pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The steps in a second of virtual time, or up to the first that is no pause.
    fn steps(handover: &mut Handover, mut callers: impl FnMut() -> Callers) -> Vec<Step> {
        let mut steps = Vec::new();
        let mut now = Duration::ZERO;
        while now < Duration::from_secs(1) {
            steps.push(handover.next(callers()));
            let Some(Step::Pause(pause)) = steps.last() else { break };
            now += *pause;
        }
        steps
    }

    #[test]
    fn the_thread_stays_out_of_the_way_and_then_takes_over() {
        let mut handover = Handover::default();
        let idle = Callers { has_running_call: false, is_waiting: false, polls: 0 };
        let running = Callers { has_running_call: true, ..idle };
        assert_eq!(steps(&mut handover, || idle), [Step::Park]);
        assert!(handover.note_post() && !handover.note_post());

        let mut polls = 0;
        let while_polling = steps(&mut handover, || {
            polls += 1;
            Callers { polls, ..running }
        });
        let while_waiting = steps(&mut handover, || Callers { is_waiting: true, ..running });
        for steps in [while_polling, while_waiting] {
            assert!(steps.len() < 220 && steps.iter().all(|step| matches!(step, Step::Pause(_))), "{steps:?}");
        }

        assert_eq!(steps(&mut handover, || running), [Step::Pause(SHORTEST_PAUSE), Step::Drive(0)]);
        assert_eq!(steps(&mut handover, || idle).last(), Some(&Step::Park));
        handover.ask();
        assert_eq!(handover.next(Callers { polls: 7, ..running }), Step::Drive(7));
    }
}
