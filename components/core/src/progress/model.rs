//! Model-checks the hand-over and the sleepers with loom. No sleep has a timeout here, so a lost wake-up is a deadlock.

use std::sync::Arc;

use loom::sync::{Condvar, Mutex};
use loom::thread;

use super::handover::{Callers, Handover, Step};
use super::sleepers::{Leaving, Sleepers};

/// A deliberate defect.
#[derive(Clone, Copy, PartialEq)]
enum Sabotage {
    None,
    PostDoesNotUnpark,
    PassDoesNotRing,
}

#[derive(Default)]
struct Parts {
    handover: Handover,
    sleepers: Sleepers,
    polls: u32,
    posted: u32,
    /// The calls whose messages have been taken from the network. Each can finish once it is posted.
    received: u32,
    finished: u32,
    is_closed: bool,
}

/// A thread's unpark token, or any other flag that is waited for and then cleared.
#[derive(Default)]
struct Token(Mutex<bool>, Condvar);

impl Token {
    fn give(&self) {
        *self.0.lock().unwrap() = true;
        self.1.notify_all();
    }

    fn take(&self) {
        let mut is_given = self.0.lock().unwrap();
        while !std::mem::take(&mut *is_given) {
            is_given = self.1.wait(is_given).unwrap();
        }
    }
}

#[derive(Default)]
struct Sources {
    has_rung: bool,
    /// A message on the network, which is no news once any thread has taken it.
    has_message: bool,
}

#[derive(Default)]
struct Doorbell(Mutex<Sources>, Condvar);

impl Doorbell {
    fn change<T>(&self, change: impl FnOnce(&mut Sources) -> T) -> T {
        let result = change(&mut self.0.lock().unwrap());
        self.1.notify_all();
        result
    }

    fn ring(&self) {
        self.change(|sources| sources.has_rung = true);
    }

    fn wait(&self) {
        let mut sources = self.0.lock().unwrap();
        while !sources.has_rung && !sources.has_message {
            sources = self.1.wait(sources).unwrap();
        }
    }
}

struct Engine {
    parts: Mutex<Parts>,
    doorbell: Doorbell,
    unpark: Token,
    callback: Token,
    sabotage: Sabotage,
}

impl Engine {
    fn new(sabotage: Sabotage) -> Arc<Self> {
        let [unpark, callback] = [(); 2].map(|()| Token::default());
        Arc::new(Self { parts: Mutex::default(), doorbell: Doorbell::default(), unpark, callback, sabotage })
    }

    fn post(&self) {
        let parts = &mut *self.parts.lock().unwrap();
        parts.posted += 1;
        if parts.sleepers.wake() {
            self.doorbell.ring();
        }
        if parts.handover.note_post() && self.sabotage != Sabotage::PostDoesNotUnpark {
            self.unpark.give();
        }
    }

    fn deliver(&self) {
        self.doorbell.change(|sources| sources.has_message = true);
    }

    fn pass(&self, parts: &mut Parts) -> bool {
        parts.received += u32::from(self.doorbell.change(|sources| std::mem::take(&mut sources.has_message)));
        let has_moved = parts.finished < parts.posted.min(parts.received);
        if has_moved {
            parts.finished += 1;
            self.callback.give();
            if parts.sleepers.wake() && self.sabotage != Sabotage::PassDoesNotRing {
                self.doorbell.ring();
            }
        }
        has_moved
    }

    fn drive(&self, is_caller: bool, is_done: impl Fn(&Parts) -> bool) {
        loop {
            let mut parts = self.parts.lock().unwrap();
            parts.polls += u32::from(is_caller);
            if !parts.sleepers.enter() {
                drop(parts);
                thread::yield_now();
                continue;
            }
            drop(parts);

            let mut parts = self.parts.lock().unwrap();
            if !self.pass(&mut parts) && !is_done(&parts) {
                drop(parts);
                self.doorbell.wait();
                parts = self.parts.lock().unwrap();
            }
            match parts.sleepers.leave() {
                Leaving::Last => self.doorbell.change(|sources| sources.has_rung = false),
                Leaving::First => self.doorbell.ring(),
                Leaving::Other => {}
            }
            if is_done(&parts) {
                return;
            }
        }
    }

    fn run_progress_thread(&self) {
        loop {
            let mut parts = self.parts.lock().unwrap();
            if parts.is_closed {
                return;
            }
            let has_running_call = parts.finished < parts.posted;
            let callers = Callers { has_running_call, is_waiting: !parts.sleepers.is_empty(), polls: parts.polls };
            let step = parts.handover.next(callers);
            drop(parts);
            match step {
                Step::Park => self.unpark.take(),
                Step::Pause(_) => thread::yield_now(),
                Step::Drive(polls) => self.drive(false, |parts| parts.finished == parts.posted || parts.polls != polls),
            }
        }
    }

    fn close(&self) {
        self.parts.lock().unwrap().is_closed = true;
        self.unpark.give();
    }
}

/// Runs `caller` beside a progress thread, and a peer that sends one message.
fn model(sabotage: Sabotage, caller: fn(&Engine)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || {
        let engine = Engine::new(sabotage);
        let others = [Engine::run_progress_thread, Engine::deliver].map(|run: fn(&Engine)| {
            let engine = engine.clone();
            thread::spawn(move || run(&engine))
        });
        caller(&engine);
        assert_eq!(engine.parts.lock().unwrap().finished, 1);
        engine.close();
        others.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

fn leave_the_call_alone(engine: &Engine) {
    engine.post();
    engine.callback.take();
}

fn ask_the_thread_and_then_wait(engine: &Engine) {
    engine.post();
    engine.parts.lock().unwrap().handover.ask();
    engine.unpark.give();
    engine.drive(true, |parts| parts.finished == 1);
}

fn ask_the_thread_and_then_poll(engine: &Engine) {
    engine.post();
    engine.parts.lock().unwrap().handover.ask();
    engine.unpark.give();
    let mut parts = engine.parts.lock().unwrap();
    parts.polls += 1;
    engine.pass(&mut parts);
    drop(parts);
    engine.callback.take();
}

#[test]
fn a_call_finishes_whoever_drives_it() {
    for caller in [leave_the_call_alone, ask_the_thread_and_then_wait, ask_the_thread_and_then_poll] {
        model(Sabotage::None, caller);
    }
}

#[test]
#[should_panic(expected = "deadlock")]
fn the_model_catches_a_post_that_does_not_unpark() {
    model(Sabotage::PostDoesNotUnpark, leave_the_call_alone);
}

#[test]
#[should_panic(expected = "deadlock")]
fn the_model_catches_a_pass_that_does_not_ring() {
    model(Sabotage::PassDoesNotRing, ask_the_thread_and_then_poll);
}
