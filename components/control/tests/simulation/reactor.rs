//! One rank's driver: it carries out the control plane's actions on the simulated sockets, and records what comes out.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use allhands_control::{
    Action, Config, ControlPlane, DialError, Event, LinkEnd, LinkId, Message, Participation, PeerState, Purpose, Time,
};
use allhands_schedule::Rank;

use crate::application::Chunk;
use crate::network::{Frame, Network, Readiness, SocketId};
use crate::registry::Registry;

/// How data passes between hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// On connections that the control plane gets opened, and whose end shows that a peer has gone.
    Tcp,
    /// In a way that tells nothing about the peer.
    Ucx,
}

#[derive(Clone, Copy)]
struct Connection {
    peer: Rank,
    purpose: Purpose,
    is_outbound: bool,
    /// Whether the peer's hello has come.
    is_open: bool,
}

/// What a rank's control plane has told it, and what that has cost.
#[derive(Default)]
pub struct Log {
    pub started: Option<Result<(), DialError>>,
    pub reports: Vec<(Time, String)>,
    pub statuses: Vec<String>,
    pub participations: Vec<(Rank, Participation)>,
    pub peer_states: BTreeMap<Rank, PeerState>,
    /// The messages sent and received, and the connections dialled and accepted. Those for data do not count.
    pub messages: usize,
    pub peak_sockets: usize,
    /// A copy of each message sent, if this is set.
    pub sent: Option<Vec<Vec<u8>>>,
}

pub struct Reactor {
    pub config: Config,
    pub registry: Registry,
    pub log: Log,
    pub has_exited: bool,
    /// What the kernel has for the process. It piles up while that is stopped.
    pub unread: VecDeque<(SocketId, Readiness)>,
    plane: ControlPlane,
    transport: Transport,
    connections: BTreeMap<SocketId, Connection>,
    control_sockets: usize,
    lacks_descriptors: bool,
    /// The same as `unread`, for connections that there was no descriptor to accept.
    backlog: Vec<(SocketId, Readiness)>,
    /// The data link of each peer that has ever had one, while it is open.
    data_links: BTreeMap<Rank, Option<SocketId>>,
    needed_data_links: BTreeSet<Rank>,
}

impl Reactor {
    pub fn new(config: Config, transport: Transport) -> Self {
        Self {
            plane: ControlPlane::new(config.clone()),
            config,
            registry: Registry::default(),
            log: Log::default(),
            has_exited: false,
            unread: VecDeque::new(),
            transport,
            connections: BTreeMap::new(),
            control_sockets: 0,
            lacks_descriptors: false,
            backlog: Vec::new(),
            data_links: BTreeMap::new(),
            needed_data_links: BTreeSet::new(),
        }
    }

    pub fn handle(&mut self, event: Event, network: &mut Network, now: Time) {
        self.plane.handle_event(event, now, &self.registry);
        self.act(network, now);
    }

    /// Handles the plane's timeouts up to now, and gives the next one.
    pub fn handle_timeouts(&mut self, network: &mut Network, now: Time) -> Option<Time> {
        for _ in 0..100 {
            match self.plane.next_timeout() {
                Some(at) if at <= now => self.plane.handle_timeout(now, &self.registry),
                later => return later,
            }
            self.act(network, now);
        }
        panic!("the reactor of rank {} spins at {now:?}", self.config.rank);
    }

    /// Reads what the kernel has, up to the next chunk for the application.
    pub fn read(&mut self, network: &mut Network, now: Time) -> Option<Chunk> {
        while let Some((socket, readiness)) = self.unread.pop_front() {
            match (self.connections.get(&socket), readiness) {
                (Some(_), Readiness::Frame(Frame::Data(chunk))) => return Some(chunk),
                (Some(&connection), readiness) => self.serve(socket, connection, readiness, network, now),
                (None, readiness) => self.accept(socket, readiness, network, now),
            }
        }
        None
    }

    /// Ends the process, whose kernel then closes its sockets.
    pub fn exit(&mut self, network: &mut Network, now: Time) {
        self.has_exited = true;
        network.stop_listening(self.config.rank);
        for (socket, _) in self.unread.drain(..).chain(self.backlog.drain(..)) {
            network.close(socket, LinkEnd::Reset, now);
        }
        for socket in std::mem::take(&mut self.connections).into_keys() {
            network.close(socket, LinkEnd::Closed, now);
        }
    }

    pub fn set_lack_of_descriptors(&mut self, lacks_descriptors: bool, network: &mut Network, now: Time) {
        self.lacks_descriptors = lacks_descriptors;
        if !lacks_descriptors && !self.backlog.is_empty() {
            for entry in self.backlog.drain(..).rev() {
                self.unread.push_front(entry);
            }
            self.handle(Event::AcceptBlocked(false), network, now);
        }
    }

    /// Says whether the chunk has left. If not, there is no connection for it yet.
    pub fn send_chunk(&mut self, peer: Rank, chunk: Chunk, network: &mut Network, now: Time) -> bool {
        match self.data_links.get(&peer) {
            _ if !self.uses_tcp(peer, network) => network.send_chunk(peer, chunk, now),
            Some(Some(socket)) => network.send(*socket, Frame::Data(chunk), now),
            Some(None) | None => return false,
        }
        true
    }

    /// Two ranks share one connection, which the lower opens when it first waits for the other. The higher asks for that
    /// if it has a message that `is_unexpected`.
    pub fn need_data_link(&mut self, peer: Rank, is_unexpected: bool, network: &mut Network, now: Time) {
        let must_act = self.config.rank < peer || is_unexpected && !self.has_data_link(peer);
        if self.uses_tcp(peer, network) && must_act && self.needed_data_links.insert(peer) {
            self.handle(Event::NeedData(peer), network, now);
        }
    }

    fn uses_tcp(&self, peer: Rank, network: &Network) -> bool {
        self.transport == Transport::Tcp && !network.share_host(self.config.rank, peer)
    }

    pub fn has_data_link(&self, peer: Rank) -> bool {
        self.data_links.contains_key(&peer)
    }

    pub fn has_lost_data_link(&self, peer: Rank) -> bool {
        self.data_links.get(&peer) == Some(&None)
    }

    pub fn control_sockets(&self) -> usize {
        self.control_sockets
    }

    /// Passes the plane bytes as if they had come on one of its links.
    pub fn inject(&mut self, bytes: &[u8], random: &mut fastrand::Rng, network: &mut Network, now: Time) {
        let links = self.connections.iter().filter(|(_, link)| link.is_open && link.purpose != Purpose::Data);
        let sockets: Vec<_> = links.map(|(socket, _)| *socket).collect();
        if let (Some(socket), Some(message)) = (random.choice(sockets), Message::decode(bytes)) {
            self.handle(Event::Received { link: LinkId(socket.0), message }, network, now);
        }
    }

    fn accept(&mut self, socket: SocketId, readiness: Readiness, network: &mut Network, now: Time) {
        match readiness {
            Readiness::Acceptable { peer, purpose } if !self.lacks_descriptors => {
                self.add(socket, Connection { peer, purpose, is_outbound: false, is_open: false });
            }
            Readiness::Acceptable { .. } => {
                self.backlog.push((socket, readiness));
                if self.backlog.len() == 1 {
                    self.handle(Event::AcceptBlocked(true), network, now);
                }
            }
            _ if self.backlog.iter().any(|(waiting, _)| *waiting == socket) => self.backlog.push((socket, readiness)),
            // This process has closed the socket since.
            _ => {}
        }
    }

    fn serve(
        &mut self,
        socket: SocketId,
        connection: Connection,
        readiness: Readiness,
        network: &mut Network,
        now: Time,
    ) {
        let Connection { peer, purpose, is_outbound, is_open } = connection;
        let link = LinkId(socket.0);
        let event = match readiness {
            Readiness::Established => {
                network.send(socket, Frame::Hello, now);
                Event::DialReached { peer, purpose }
            }
            Readiness::ConnectFailed(error) => {
                self.remove(socket, network, now);
                Event::DialFailed { peer, purpose, error }
            }
            Readiness::Frame(frame @ (Frame::Hello | Frame::Confirmation)) => {
                match (frame, is_outbound, purpose) {
                    (Frame::Hello, false, Purpose::Data) => return network.send(socket, Frame::Hello, now),
                    (Frame::Hello, false, _) => network.send(socket, Frame::Hello, now),
                    (Frame::Hello, true, Purpose::Data) => network.send(socket, Frame::Confirmation, now),
                    _ => {}
                }
                self.connections.insert(socket, Connection { is_open: true, ..connection });
                if purpose == Purpose::Data {
                    self.data_links.insert(peer, Some(socket));
                }
                Event::Connected { link, peer, purpose, is_outbound }
            }
            Readiness::Frame(Frame::Control(bytes)) => {
                self.log.messages += 1;
                Event::Received { link, message: Message::decode(&bytes).expect("the network damages nothing") }
            }
            Readiness::Ended(end) => {
                self.remove(socket, network, now);
                if let Some(data_link) = self.data_links.get_mut(&peer) {
                    data_link.take_if(|open| *open == socket);
                }
                match (is_open, is_outbound) {
                    (true, _) if purpose != Purpose::Data => Event::Disconnected { link, end },
                    (false, true) => {
                        Event::DialFailed { peer, purpose, error: DialError::Unreachable("no hello".to_owned()) }
                    }
                    _ => return,
                }
            }
            Readiness::Acceptable { .. } | Readiness::Frame(Frame::Data(_)) => unreachable!("`read` takes these"),
        };
        self.handle(event, network, now);
    }

    fn act(&mut self, network: &mut Network, now: Time) {
        while let Some(action) = self.plane.next_action() {
            match action {
                Action::Dial { peer, purpose, .. } if self.lacks_descriptors => {
                    let failure = Event::DialFailed { peer, purpose, error: DialError::NoDescriptors };
                    self.plane.handle_event(failure, now, &self.registry);
                }
                Action::Dial { peer, purpose, limit } => {
                    assert!(peer != self.config.rank && self.dial(peer, purpose).is_none(), "a needless dial");
                    let socket = network.connect(self.config.rank, peer, purpose, limit, now);
                    self.add(socket, Connection { peer, purpose, is_outbound: true, is_open: false });
                }
                Action::CancelDial { peer, purpose } => {
                    let socket = self.dial(peer, purpose).expect("only a running dial is cancelled");
                    self.remove(socket, network, now);
                }
                Action::Send { link, message } => {
                    let bytes = message.encode();
                    self.log.messages += 1;
                    if let Some(sent) = &mut self.log.sent {
                        sent.push(bytes.clone());
                    }
                    network.send(SocketId(link.0), Frame::Control(bytes), now);
                }
                Action::Disconnect(link) => self.remove(SocketId(link.0), network, now),
                Action::Started(result) => assert_eq!(self.log.started.replace(result), None, "a second start"),
                Action::FailTeam { team, error } => self.registry.fail(team, error, now),
                Action::PeerChanged(peer, state) => {
                    assert!((peer as usize) < self.config.processes.len(), "there is no rank {peer}");
                    self.log.peer_states.insert(peer, state);
                }
                Action::Participation { peer, participation, .. } => {
                    assert!((peer as usize) < self.config.processes.len(), "there is no rank {peer}");
                    self.log.participations.push((peer, participation));
                }
                Action::Status(text) => self.log.statuses.push(text),
                Action::Report(text) => self.log.reports.push((now, text)),
            }
        }
    }

    fn dial(&self, peer: Rank, purpose: Purpose) -> Option<SocketId> {
        let mut dials = self.connections.iter().filter(|(_, dial)| dial.is_outbound && !dial.is_open);
        dials.find(|(_, dial)| dial.peer == peer && dial.purpose == purpose).map(|(socket, _)| *socket)
    }

    fn add(&mut self, socket: SocketId, connection: Connection) {
        self.connections.insert(socket, connection);
        if connection.purpose != Purpose::Data {
            self.control_sockets += 1;
            self.log.messages += 1;
            self.log.peak_sockets = self.log.peak_sockets.max(self.control_sockets);
        }
    }

    fn remove(&mut self, socket: SocketId, network: &mut Network, now: Time) {
        let connection = self.connections.remove(&socket).expect("a socket is closed once");
        self.control_sockets -= usize::from(connection.purpose != Purpose::Data);
        network.close(socket, LinkEnd::Closed, now);
    }
}
