//! Keeps the calls of a route in one order on the GPU, whichever streams they are on.

use allhands_cuda::{Enqueuer, Error, Event, Status, Ticket};

pub(super) struct Order {
    pub next: Ticket,
    /// The stream of the latest call that was not captured.
    stream: Option<u64>,
    /// The latest capture, and the end of its latest call.
    capture: Option<(u64, Event)>,
}

impl Order {
    pub fn new() -> Self {
        Self { next: Ticket::FIRST, stream: None, capture: None }
    }

    /// Makes the stream follow the call before, and gives the new call its ticket unless it is captured.
    pub fn begin(&mut self, stream: &Enqueuer, status: &Status) -> Result<Option<Ticket>, Error> {
        if let Some(capture) = stream.capture() {
            if let Some((_, end)) = self.capture.as_ref().filter(|(latest, _)| *latest == capture) {
                stream.wait_for_event(end)?;
            }
            return Ok(None);
        }
        // This needs neither an event in every call, nor the earlier stream, which may have been destroyed.
        let ticket = self.next;
        if self.stream.replace(stream.id()) != Some(stream.id()) && !status.has_finished(ticket.previous()) {
            status.follow(stream, ticket.previous())?;
        }
        self.next = ticket.next();
        Ok(Some(ticket))
    }

    pub fn end(&mut self, stream: &Enqueuer) -> Result<(), Error> {
        let Some(capture) = stream.capture() else { return Ok(()) };
        let end = self.capture.take().map_or_else(|| Event::new(stream.context()), |(_, end)| Ok(end))?;
        stream.record(&self.capture.insert((capture, end)).1)
    }
}
