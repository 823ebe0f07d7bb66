//! What the application's threads call.
//!
//! Set-up calls [`Control::spawn`] once it knows every rank's address, then `listen` for each socket, and `start` and
//! `check_reachability` when every rank listens. After that any thread may call anything. Dropping the
//! [`ReactorThread`] says goodbye to the job.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use allhands_control::{Config, DialError, Event, Participation, PeerState, TeamKey, Wait};
use allhands_schedule::Rank;
use allhands_settings::printable;
use allhands_tl::os::{self, Interface};
use allhands_tl::shm::Trimmer;
use allhands_tl::tcp::Connector;
use crossbeam_channel::{Receiver, Sender};
use mio::Waker;
use socket2::{Domain, Socket, Type};

use super::address::Directory;
use super::command::{Command, Common};
use super::hello::{Hello, Service};
use super::poller::Poller;
use super::reachability::{self, no_descriptors};
use super::reactor::Reactor;
use crate::error::{Error, ErrorKind};
use crate::team::{Registry, TeamState};

/// How long an abort waits for its notice to leave before the application may react, perhaps by exiting.
const ABORT_NOTICE_TIMEOUT: Duration = Duration::from_millis(300);

/// A handle to this context's control plane.
#[derive(Clone)]
pub(crate) struct Control {
    common: Arc<Common>,
    commands: Sender<Command>,
    /// Requests outlive their context, and must not keep its descriptors open.
    waker: Weak<Waker>,
    data_connections: Receiver<(Rank, Socket)>,
}

/// Stops the reactor when dropped.
pub(crate) struct ReactorThread {
    control: Control,
    _waker: Arc<Waker>,
    thread: Option<JoinHandle<()>>,
}

impl Control {
    pub fn spawn(
        job_id: u64,
        config: Config,
        directory: Directory,
        registry: Arc<Registry>,
    ) -> io::Result<(Self, ReactorThread)> {
        let common =
            Common { job_id, config, directory, registry, segment: Default::default(), lost_peers: Default::default() };
        let common = Arc::new(common);
        let (poller, waker) = Poller::new()?;
        let waker = Arc::new(waker);
        let (commands, command_receiver) = crossbeam_channel::unbounded();
        let (data_sender, data_connections) = crossbeam_channel::unbounded();
        let reactor = Reactor::new(common.clone(), poller, command_receiver, data_sender);
        let thread = os::spawn_without_signals("allhands-ctrl", || reactor.run())?;
        let control = Self { common, commands, waker: Arc::downgrade(&waker), data_connections };
        Ok((control.clone(), ReactorThread { control, _waker: waker, thread: Some(thread) }))
    }

    pub fn listen(&self, listener: Socket) {
        self.send(Command::Listen(listener));
    }

    /// Takes the TCP addresses that every rank has published, which are the only ones ever called, and this host's own.
    pub fn add_routes(&self, published: Vec<Vec<SocketAddr>>, interfaces: Vec<Interface>) {
        self.common.directory.add_routes(published, interfaces);
    }

    /// Gives this file to the peers that ask for it.
    pub fn offer_segment(&self, file: Arc<File>) {
        *self.common.segment() = Some(file);
    }

    /// Lets go of that file, once every peer has what it needs.
    pub fn withdraw_segment(&self) {
        *self.common.segment() = None;
    }

    /// Has the reactor give idle shared memory back, which it can while the application makes no calls.
    pub fn keep_trimming(&self, trimmer: Trimmer) {
        self.send(Command::Trim(trimmer));
    }

    /// Gets the file that a peer in this namespace offers.
    pub fn fetch_segment(&self, peer: Rank) -> io::Result<File> {
        let Common { config, directory, .. } = &*self.common;
        let address = directory.unix_address_of(peer).ok_or(io::ErrorKind::NotConnected)?;
        let mut socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.set_write_timeout(Some(config.link_timeout))?;
        socket.set_read_timeout(Some(config.link_timeout))?;
        os::retry(|| socket.connect(&address))?;
        let hello = Hello { from: config.rank, service: Service::Segment };
        os::send_all(&socket, &hello.encode(directory.secret_of(peer)))?;
        socket.read_exact(&mut [0])?;
        os::receive_descriptor(&socket)
    }

    /// Dials this rank's neighbours, and waits until they have been reached or the link timeout is over.
    pub fn start(&self) -> Result<(), Error> {
        let (sender, outcome) = crossbeam_channel::bounded(1);
        self.send(Command::Start { outcome: sender });
        match outcome.recv().map_err(|_| reactor_gone())? {
            Ok(()) => Ok(()),
            Err(DialError::Refused(text) | DialError::Unreachable(text)) => Err(Error::new(ErrorKind::PeerLost, text)),
            Err(DialError::NoDescriptors) => Err(no_descriptors()),
        }
    }

    /// Dials this rank's share of the other hosts, and hangs up again.
    pub fn check_reachability(&self) -> Result<(), Error> {
        reachability::check(&self.common)
    }

    /// Says that a call does not move. Without a reactor nobody would ever explain its trouble, so it then fails.
    pub fn report_blocked(&self, wait: Wait) {
        let troubled_team = wait.trouble.map(|_| wait.team);
        if !self.send(Command::Event(Event::Blocked(wait)))
            && let Some(team) = troubled_team
        {
            self.common.registry.fail(team, reactor_gone());
        }
    }

    pub fn report_unblocked(&self, team: TeamKey, call: u64) {
        self.send(Command::Event(Event::Unblocked { team, call }));
    }

    /// Fails the team on every member, because this rank cannot or will not go on. On return it has failed here.
    pub fn abort(&self, team: &TeamState, kind: ErrorKind, reason: &str) {
        if team.is_internal || team.error().is_some() {
            return;
        }
        let error = allhands_control::aborted(&self.common.config, &team.info(), kind, &printable(reason));
        let (done, notice_sent) = crossbeam_channel::bounded(0);
        self.send(Command::Abort { team: team.key, error: error.clone(), done });
        let _ = notice_sent.recv_timeout(ABORT_NOTICE_TIMEOUT);
        self.common.registry.fail(team.key, Error::from_team_error(&error));
    }

    /// Asks peers whether they negotiate a call. One that is silent gives no answer, and must be asked again.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub fn ask_participation(&self, peers: &[Rank], team: TeamKey, call: u64, answers: Sender<(Rank, Participation)>) {
        self.send(Command::AskParticipation { peers: peers.to_vec(), team, call, answers });
    }

    /// Makes every rank that this one can reach count `peer` as dead.
    pub fn declare_dead(&self, peer: Rank) {
        if (peer as usize) < self.common.config.processes.len() {
            self.common.lost_peers().insert(peer, PeerState::Dead);
            self.send(Command::Event(Event::DeclareDead(peer)));
        }
    }

    /// The peers that are known not to be simply alive.
    pub fn lost_peers(&self) -> BTreeMap<Rank, PeerState> {
        self.common.lost_peers().clone()
    }

    /// Says whether the reactor still runs.
    fn send(&self, command: Command) -> bool {
        self.commands.send(command).is_ok() && self.waker.upgrade().is_some_and(|waker| waker.wake().is_ok())
    }
}

impl Connector for Control {
    fn connect(&self, peer: Rank) {
        self.send(Command::Event(Event::NeedData(peer)));
    }

    fn next_connection(&self) -> Option<(Rank, Socket)> {
        self.data_connections.try_recv().ok()
    }
}

impl Drop for ReactorThread {
    fn drop(&mut self) {
        self.control.send(Command::Close);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
        while self.control.next_connection().is_some() {}
    }
}

fn reactor_gone() -> Error {
    Error::new(ErrorKind::Io, "the thread that watches this rank's peers has stopped")
}
