//! The control plane: finds peers, proves that they belong to the job, carries rare letters, and notices when they go.
//!
//! Ranks in one network namespace meet on unix sockets, and others over TCP. One thread for each context answers, so a
//! rank can be asked what it last did even while its application is stuck.

mod address;
mod dial;
mod hello;
mod race;
mod reserve;
mod service;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

pub use address::{MAX_ADDRESSES, to_publish};
use allhands_schedule::Rank;
use hello::Purpose;
pub use hello::{LETTER_BYTES, Secret};
use reserve::Reserve;
use service::{Errand, Service};
use socket2::{Domain, Socket, Type};
pub use watch::Fate;

use crate::os::{self, Interface};

const ACCEPTED: u8 = b'+';
const GOODBYE: u8 = b'.';

/// How to call a rank from its own network namespace, and the secret that it expects from anywhere.
#[derive(Clone, Copy, Debug, Default)]
pub struct Card {
    /// Equal for ranks that can meet on a unix socket: one kernel, one network namespace, one user.
    pub namespace: u64,
    /// Its unix socket, or zero if it has none.
    pub local_name: u64,
    /// See [`Secret`].
    pub secret: Secret,
}

struct Routes {
    addresses: Vec<Vec<SocketAddr>>,
    interfaces: Vec<Interface>,
}

#[derive(Default)]
struct State {
    errands: Vec<Errand>,
    data_sockets: Vec<(Rank, Socket)>,
    reached_at: BTreeMap<Rank, SocketAddr>,
    watched: BTreeSet<Rank>,
    /// The peer whose death this rank must announce.
    ward: Option<Rank>,
    fates: BTreeMap<Rank, Fate>,
    service: Option<JoinHandle<()>>,
}

/// Answers the body of a letter, on the service thread.
pub type Reply = Box<dyn Fn(&[u8]) -> Vec<u8> + Send + Sync>;

/// One rank's end of the control plane. It must be [`close`](Self::close)d.
pub struct Mesh {
    rank: Rank,
    size: usize,
    secret: Secret,
    link_timeout: Duration,
    reply: Reply,
    bell: Socket,
    reserve: Reserve,
    arena: OnceLock<Arc<File>>,
    directory: OnceLock<Vec<Card>>,
    routes: OnceLock<Routes>,
    is_closed: AtomicBool,
    state: Mutex<State>,
}

impl Mesh {
    /// Starts the service. A silent link counts as cut after `link_timeout`.
    pub fn start(rank: Rank, size: usize, link_timeout: Duration, reply: Reply) -> io::Result<Arc<Self>> {
        let (bell, ear) = Socket::pair(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
        let (arena, directory, routes, is_closed, state) = Default::default();
        let secret = os::random()?;
        let mesh = Arc::new(Self {
            rank,
            size,
            secret,
            link_timeout,
            reply,
            reserve: Reserve::new(&bell)?,
            bell,
            arena,
            directory,
            routes,
            is_closed,
            state,
        });
        let service = Service::new(mesh.clone(), ear);
        mesh.state().service = Some(os::spawn_without_signals("allhands-mesh", || service.run())?);
        Ok(mesh)
    }

    /// This rank.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// Whether a connection has failed for lack of descriptors. From then on this rank only sends letters.
    pub fn is_starved(&self) -> bool {
        self.reserve.is_spent()
    }

    /// What callers must present.
    pub fn secret(&self) -> Secret {
        self.secret
    }

    /// Listens on a unix socket, and gives its name.
    pub fn listen_locally(&self) -> io::Result<u64> {
        let name = u64::from_le_bytes(os::random()?) | 1;
        let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
        socket.bind(&dial::local_address(name)?)?;
        socket.listen(i32::MAX)?;
        self.send_errand(Errand::Listen(socket));
        Ok(name)
    }

    /// Listens on a TCP port of these addresses, and gives the port.
    pub fn listen(&self, addresses: &[IpAddr]) -> io::Result<u16> {
        let socket = address::listen(addresses)?;
        let port = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::AddrNotAvailable)?.port();
        self.send_errand(Errand::Listen(socket));
        Ok(port)
    }

    /// Takes every rank's card.
    pub fn introduce(&self, cards: Vec<Card>) {
        self.directory.get_or_init(|| cards);
    }

    /// Takes the addresses that every rank has published, which are the only ones ever called, and this host's own.
    pub fn route(&self, addresses: Vec<Vec<SocketAddr>>, interfaces: Vec<Interface>) {
        self.routes.get_or_init(|| Routes { addresses, interfaces });
    }

    /// Gives this file to the peers that ask for it.
    pub fn offer_arena(&self, file: Arc<File>) {
        self.arena.get_or_init(|| file);
    }

    /// Gets the file that a peer in this namespace offers.
    pub fn fetch_arena(&self, peer: Rank) -> io::Result<File> {
        os::receive_descriptor(&self.dial(peer, Purpose::Arena, &[], Some(self.link_timeout))?)
    }

    /// Delivers a letter of at most [`LETTER_BYTES`], and waits up to `limit` for the reply.
    pub fn ask(&self, peer: Rank, letter: &[u8], limit: Duration) -> io::Result<Vec<u8>> {
        let mut reply = Vec::new();
        self.dial(peer, Purpose::Letter, letter, Some(limit))?.take(LETTER_BYTES as u64).read_to_end(&mut reply)?;
        Ok(reply)
    }

    /// Says goodbye to those who watch this rank, and stops the service.
    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
        self.ring();
        let service = self.state().service.take();
        drop(service.map(JoinHandle::join));
        *self.state() = State::default();
    }

    /// Starts to connect. The socket turns up in [`take_data_sockets`](Self::take_data_sockets), or a fate is recorded.
    pub(crate) fn open_data_socket(self: &Arc<Self>, peer: Rank) {
        self.dial_in_background(peer, Purpose::Data, move |mesh, socket| {
            mesh.state().data_sockets.push((peer, socket))
        });
    }

    pub(crate) fn take_data_sockets(&self) -> Vec<(Rank, Socket)> {
        std::mem::take(&mut self.state().data_sockets)
    }

    fn send_errand(&self, errand: Errand) {
        self.state().errands.push(errand);
        self.ring();
    }

    /// If the bell's buffer is full, the service is about to wake anyway.
    fn ring(&self) {
        let _ = os::send_all(&self.bell, &[0]);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
