//! The thread that drives the control plane: it turns commands and socket events into its events, and carries out its
//! actions. It sleeps in epoll, and in a healthy job wakes only to give idle shared memory back.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allhands_control::{
    Action, ControlPlane, DialError, Event, LinkEnd, LinkId, Message, Participation, PeerState, Purpose,
};
use allhands_schedule::Rank;
use allhands_tl::os;
use allhands_tl::shm::Trimmer;
use crossbeam_channel::{Receiver, Sender};
use mio::Token;
use socket2::{SockAddr, Socket};

use super::accept::Acceptor;
use super::command::{Command, Common};
use super::dial::{Dial, Outcome};
use super::hello::{ACCEPTED, Hello, Service};
use super::link::Link;
use super::poller::{Polled, Poller};
use super::status::Identity;
use crate::error::{Error, printable_lines};
use crate::log::report;

/// An answer to an older question is dropped, and its asker asks again.
const MAX_OPEN_QUESTIONS: usize = 4096;

pub(super) struct Reactor {
    common: Arc<Common>,
    plane: ControlPlane,
    /// The plane's time zero.
    origin: Instant,
    poller: Poller,
    commands: Receiver<Command>,
    /// What is still to be passed to the plane.
    events: VecDeque<Event>,

    acceptor: Acceptor,
    is_accept_blocked: bool,
    dials: BTreeMap<(Rank, Purpose), Dial>,
    /// The address at which each peer has answered, which is the only one tried from then on.
    reached_at: BTreeMap<Rank, SocketAddr>,
    links: BTreeMap<Token, Link>,
    /// The links that are kept only until their last messages have been written.
    closing: BTreeMap<Token, Link>,

    data_connections: Sender<(Rank, Socket)>,
    start_outcome: Option<Sender<Result<(), DialError>>>,
    status_clients: Vec<Polled>,
    questions: BTreeMap<u64, Sender<(Rank, Participation)>>,
    questions_asked: u64,

    /// With the time at which it is next due.
    trimmer: Option<(Trimmer, Instant)>,
}

impl Reactor {
    pub fn new(
        common: Arc<Common>,
        poller: Poller,
        commands: Receiver<Command>,
        data_connections: Sender<(Rank, Socket)>,
    ) -> Self {
        let config = common.config.clone();
        Self {
            acceptor: Acceptor::new(common.directory.secret_of(config.rank), config.processes.len()),
            plane: ControlPlane::new(config),
            common,
            origin: Instant::now(),
            poller,
            commands,
            events: VecDeque::new(),
            is_accept_blocked: false,
            dials: BTreeMap::new(),
            reached_at: BTreeMap::new(),
            links: BTreeMap::new(),
            closing: BTreeMap::new(),
            data_connections,
            start_outcome: None,
            status_clients: Vec::new(),
            questions: BTreeMap::new(),
            questions_asked: 0,
            trimmer: None,
        }
    }

    pub fn run(mut self) {
        loop {
            let tokens = match self.poller.wait(self.next_timeout()) {
                Ok(tokens) => tokens,
                Err(error) => return report(format_args!("warning: peers can no longer be watched: {error}")),
            };
            // News from peers comes first, since it may explain the calls that the commands report as blocked.
            for token in tokens {
                self.handle_socket(token);
                self.settle();
            }
            while let Ok(command) = self.commands.try_recv() {
                let is_last = matches!(command, Command::Close);
                self.handle_command(command);
                self.settle();
                if is_last {
                    return;
                }
            }
            self.handle_timeouts();
            self.settle();
        }
    }

    fn next_timeout(&self) -> Option<Instant> {
        let plane = self.plane.next_timeout().and_then(|time| self.origin.checked_add(time));
        let dials = self.dials.values().filter_map(Dial::next_timeout);
        let trim = self.trimmer.as_ref().map(|(_, due)| *due);
        dials.chain(plane).chain(self.acceptor.next_timeout()).chain(trim).min()
    }

    /// Runs the plane until it has nothing more to say. The actions of one event come before the next event.
    fn settle(&mut self) {
        loop {
            if let Some(action) = self.plane.next_action() {
                self.perform(action);
            } else if let Some(event) = self.events.pop_front() {
                self.plane.handle_event(event, self.origin.elapsed(), &*self.common.registry);
            } else {
                return;
            }
        }
    }

    fn handle_command(&mut self, command: Command) {
        match command {
            Command::Event(event) => self.events.push_back(event),
            Command::Listen(socket) => {
                // Without the listener, peers are refused, and set-up says so.
                if let Ok(listener) = self.poller.add(socket) {
                    self.acceptor.add_listener(listener);
                }
            }
            Command::Trim(trimmer) => self.trimmer = Some((trimmer, Instant::now() + Trimmer::INTERVAL)),
            Command::Start { outcome } => {
                self.start_outcome = Some(outcome);
                self.events.push_back(Event::Start);
            }
            Command::Abort { team, error, done } => {
                self.events.push_back(Event::Abort { team, error });
                self.settle();
                drop(done);
            }
            Command::AskParticipation { peers, team, call, answers } => {
                self.questions_asked += 1;
                let token = self.questions_asked;
                self.questions.insert(token, answers);
                if self.questions.len() > MAX_OPEN_QUESTIONS {
                    self.questions.pop_first();
                }
                self.events.extend(peers.into_iter().map(|peer| Event::AskParticipation { peer, team, call, token }));
            }
            Command::Close => self.events.push_back(Event::Close),
        }
    }

    fn handle_socket(&mut self, token: Token) {
        if self.links.contains_key(&token) {
            self.advance_link(token);
        } else if let Some(link) = self.closing.remove(&token) {
            self.close_when_flushed(token, link);
        } else if let Some((&(peer, purpose), _)) = self.dials.iter().find(|(_, dial)| dial.owns(token)) {
            self.advance_dial(peer, purpose);
        } else {
            self.advance_acceptor(Some(token));
        }
    }

    fn handle_timeouts(&mut self) {
        let now = Instant::now();
        let is_due = |timeout: Option<Instant>| timeout.is_some_and(|at| at <= now);
        let due: Vec<_> =
            self.dials.iter().filter(|(_, dial)| is_due(dial.next_timeout())).map(|(key, _)| *key).collect();
        for (peer, purpose) in due {
            self.advance_dial(peer, purpose);
            self.settle();
        }
        if let Some((trimmer, due)) = self.trimmer.as_mut().filter(|(_, due)| *due <= now) {
            trimmer.trim();
            *due = now + Trimmer::INTERVAL;
        }
        if is_due(self.acceptor.next_timeout()) {
            self.advance_acceptor(None);
            self.settle();
        }
        self.plane.handle_timeout(self.origin.elapsed(), &*self.common.registry);
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Dial { peer, purpose, limit } => self.start_dial(peer, purpose, limit),
            Action::CancelDial { peer, purpose } => drop(self.dials.remove(&(peer, purpose))),
            Action::Send { link: LinkId(id), message } => {
                if let Some(link) = self.links.get_mut(&Token(id)) {
                    link.send(&message.encode());
                }
            }
            Action::Disconnect(LinkId(id)) => {
                if let Some(link) = self.links.remove(&Token(id)) {
                    self.close_when_flushed(Token(id), link);
                }
            }
            Action::Started(outcome) => {
                if let Some(sender) = self.start_outcome.take() {
                    let _ = sender.send(outcome);
                }
            }
            Action::FailTeam { team, error } => self.common.registry.fail(team, Error::from_team_error(&error)),
            Action::PeerChanged(peer, PeerState::Alive) => drop(self.common.lost_peers().remove(&peer)),
            Action::PeerChanged(peer, state) => drop(self.common.lost_peers().insert(peer, state)),
            Action::Participation { peer, token, participation } => {
                if let Some(asker) = self.questions.get(&token) {
                    let _ = asker.send((peer, participation));
                }
            }
            Action::Status(text) => {
                for client in std::mem::take(&mut self.status_clients) {
                    self.reply(client, text.as_bytes());
                }
            }
            Action::Report(text) => report(printable_lines(&text)),
        }
    }

    fn advance_link(&mut self, token: Token) {
        let Some(link) = self.links.get_mut(&token) else { return };
        let id = LinkId(token.0);
        link.flush();
        let (bodies, mut end) = link.receive();
        for body in bodies {
            let Some(message) = Message::decode(&body) else {
                end = Some(LinkEnd::Broken);
                break;
            };
            self.events.push_back(Event::Received { link: id, message });
        }
        if let Some(end) = end {
            self.links.remove(&token);
            self.events.push_back(Event::Disconnected { link: id, end });
        }
    }

    fn close_when_flushed(&mut self, token: Token, mut link: Link) {
        if !link.flush() {
            self.closing.insert(token, link);
        }
    }

    fn start_dial(&mut self, peer: Rank, purpose: Purpose, limit: Duration) {
        let directory = &self.common.directory;
        let local = directory.unix_address_of(peer).filter(|_| purpose != Purpose::Data);
        let network = match self.reached_at.get(&peer) {
            Some(known) => vec![*known],
            None => directory.network_addresses_of(peer),
        };
        let addresses = local.into_iter().chain(network.into_iter().map(SockAddr::from)).collect();
        let hello = Hello { from: self.common.config.rank, service: Service::Connection(purpose) };
        self.dials.insert((peer, purpose), Dial::new(addresses, hello.encode(directory.secret_of(peer)), limit));
        self.advance_dial(peer, purpose);
    }

    fn advance_dial(&mut self, peer: Rank, purpose: Purpose) {
        let Some(mut dial) = self.dials.remove(&(peer, purpose)) else { return };
        loop {
            match dial.advance(&mut self.poller) {
                Outcome::Reached => self.events.push_back(Event::DialReached { peer, purpose }),
                Outcome::Pending => return drop(self.dials.insert((peer, purpose), dial)),
                Outcome::Failed(error) => return self.events.push_back(Event::DialFailed { peer, purpose, error }),
                Outcome::Connected(address, polled) => {
                    self.reached_at.extend(address.as_socket().map(|address| (peer, address)));
                    if purpose == Purpose::Data {
                        // If this fails, so does the transport's first use of the connection.
                        let _ = os::send_all(&polled.socket, &[ACCEPTED]);
                    }
                    return self.adopt(polled, peer, purpose, true);
                }
            }
        }
    }

    fn advance_acceptor(&mut self, token: Option<Token>) {
        for (hello, polled) in self.acceptor.advance(token, &mut self.poller) {
            match hello.service {
                Service::Connection(purpose) => self.adopt(polled, hello.from, purpose, false),
                Service::Segment => {
                    if let Some(file) = &*self.common.segment() {
                        // The caller notices if nothing comes.
                        let _ = os::send_descriptor(&polled.socket, file);
                    }
                }
                Service::Reachability => drop(polled),
                Service::Identity => self.reply(polled, &Identity::encode(self.common.job_id, &self.common.config)),
                Service::Status => {
                    self.status_clients.push(polled);
                    self.events.push_back(Event::AskStatus);
                }
            }
        }
        if self.is_accept_blocked != self.acceptor.is_blocked() {
            self.is_accept_blocked = self.acceptor.is_blocked();
            self.events.push_back(Event::AcceptBlocked(self.is_accept_blocked));
        }
    }

    fn adopt(&mut self, polled: Polled, peer: Rank, purpose: Purpose, is_outbound: bool) {
        let token = polled.token;
        self.events.push_back(Event::Connected { link: LinkId(token.0), peer, purpose, is_outbound });
        if purpose == Purpose::Data {
            let _ = self.data_connections.send((peer, self.poller.remove(polled)));
        } else {
            self.links.insert(token, Link::new(polled));
            // What came together with the handshake will not wake the reactor again.
            self.advance_link(token);
        }
    }

    fn reply(&mut self, client: Polled, body: &[u8]) {
        let token = client.token;
        let mut link = Link::new(client);
        link.send(body);
        self.close_when_flushed(token, link);
    }
}
