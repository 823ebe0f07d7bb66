//! The thread that answers peers and watches them. It sleeps in `poll`, so strangers on our port cost the job nothing.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use allhands_schedule::Rank;
use socket2::Socket;

use super::hello::{self, Hello, LETTER_BYTES, Parsed, Purpose};
use super::{ACCEPTED, Fate, GOODBYE, Mesh, dial, reserve};
use crate::os;

/// Past this many callers that have not yet proved themselves, the oldest is dropped.
const MAX_STRANGERS: usize = 128;
const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause after an error that would otherwise repeat at once, such as having no descriptor for `accept`.
const BACK_OFF: Duration = Duration::from_millis(20);
/// How long a caller is kept waiting for a descriptor, before this rank gives up.
const SHORTAGE_LIMIT: Duration = Duration::from_secs(2);

/// What other threads hand to the service.
pub(super) enum Errand {
    Listen(Socket),
    Watch(Rank, Socket),
}

struct Stranger {
    socket: Socket,
    received: Vec<u8>,
    since: Instant,
}

pub(super) struct Service {
    mesh: Arc<Mesh>,
    bell: Socket,
    listeners: Vec<Socket>,
    strangers: VecDeque<Stranger>,
    watched: Vec<(Rank, Socket)>,
    watchers: Vec<Socket>,
    short_since: Option<Instant>,
}

impl Service {
    pub fn new(mesh: Arc<Mesh>, bell: Socket) -> Self {
        Self {
            mesh,
            bell,
            listeners: Vec::new(),
            strangers: VecDeque::new(),
            watched: Vec::new(),
            watchers: Vec::new(),
            short_since: None,
        }
    }

    pub fn run(mut self) {
        while !self.mesh.is_closed.load(Relaxed) {
            for errand in std::mem::take(&mut self.mesh.state().errands) {
                match errand {
                    Errand::Listen(socket) => self.listeners.push(socket),
                    Errand::Watch(peer, socket) => self.watched.push((peer, socket)),
                }
            }
            self.serve_once();
        }
        for watcher in &self.watchers {
            let _ = os::send_all(watcher, &[GOODBYE]);
        }
    }

    fn serve_once(&mut self) {
        let watched = self.watched.iter().map(|(_, socket)| socket);
        let strangers = self.strangers.iter().map(|stranger| &stranger.socket);
        let sockets =
            [&self.bell].into_iter().chain(watched).chain(&self.watchers).chain(strangers).chain(&self.listeners);
        let Ok(ready) = os::await_readable(sockets, (!self.strangers.is_empty()).then_some(HELLO_TIMEOUT)) else {
            return std::thread::sleep(BACK_OFF);
        };
        let mut ready = ready.into_iter();
        let mut is_ready = move || ready.next() == Some(true);
        if is_ready() {
            let _ = self.bell.read(&mut [0; 64]);
        }
        for (peer, socket) in self.watched.extract_if(.., |_| is_ready()) {
            self.mesh.learn(peer, last_word(socket));
        }
        self.watchers.retain(|_| !is_ready());
        for stranger in std::mem::take(&mut self.strangers) {
            if is_ready() {
                self.hear(stranger);
            } else if stranger.since.elapsed() < HELLO_TIMEOUT {
                self.strangers.push_back(stranger);
            }
        }
        for listener in 0..self.listeners.len() {
            if is_ready() {
                self.accept(listener);
            }
        }
    }

    fn accept(&mut self, listener: usize) {
        let (socket, address) = match (!self.mesh.is_starved()).then(|| self.listeners[listener].accept()) {
            Some(Ok(caller)) => caller,
            Some(Err(error)) if reserve::is_shortage(&error) => return self.endure_shortage(),
            _ => return std::thread::sleep(BACK_OFF),
        };
        self.short_since = None;
        let is_welcome = !address.is_unix() || os::peer_user(&socket).is_ok_and(|user| user == os::user_id());
        if is_welcome && socket.set_nonblocking(true).is_ok() {
            if self.strangers.len() == MAX_STRANGERS {
                self.strangers.pop_front();
            }
            self.hear(Stranger { socket, received: Vec::new(), since: Instant::now() });
        }
    }

    fn endure_shortage(&mut self) {
        if self.strangers.pop_front().is_none() {
            if self.short_since.get_or_insert_with(Instant::now).elapsed() > SHORTAGE_LIMIT {
                self.mesh.reserve.spend();
            }
            std::thread::sleep(BACK_OFF);
        }
    }

    fn hear(&mut self, mut stranger: Stranger) {
        let mut bytes = [0; LETTER_BYTES];
        loop {
            match hello::parse(&stranger.received, &self.mesh.secret, self.mesh.size) {
                Parsed::Refused => return,
                Parsed::Complete(hello) => return self.answer(hello, stranger.socket),
                Parsed::Needs(len) => match stranger.socket.read(&mut bytes[..len]) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => return self.strangers.push_back(stranger),
                    Ok(0) | Err(_) => return,
                    Ok(len) => stranger.received.extend(&bytes[..len]),
                },
            }
        }
    }

    /// A reply that cannot be sent needs no handling here: the caller sees the connection end.
    fn answer(&mut self, Hello { from, purpose, body }: Hello, socket: Socket) {
        let reply = if purpose == Purpose::Letter { (self.mesh.reply)(body) } else { Vec::new() };
        if let (Purpose::Obituary, Ok(rank)) = (purpose, body.try_into()) {
            self.mesh.record(Rank::from_le_bytes(rank), Fate::Died);
        }
        if os::send_all(&socket, &[&[ACCEPTED], &reply[..]].concat()).is_err() {
            return;
        }
        let _ = (socket.set_tcp_nodelay(true), dial::keep_alive(&socket, self.mesh.link_timeout));
        match purpose {
            Purpose::Arena => drop(self.mesh.arena.get().map(|file| os::send_descriptor(&socket, file))),
            Purpose::Data => self.mesh.state().data_sockets.push((from, socket)),
            Purpose::Watch => self.watchers.push(socket),
            Purpose::Letter | Purpose::Obituary => {}
        }
    }
}

/// How a watched peer went.
fn last_word(mut socket: Socket) -> Fate {
    let mut word = [0];
    match socket.read(&mut word) {
        Ok(1) if word == [GOODBYE] => Fate::Left,
        Err(error) if error.kind() != ErrorKind::ConnectionReset => Fate::Unreachable(error.to_string()),
        _ => Fate::Died,
    }
}
