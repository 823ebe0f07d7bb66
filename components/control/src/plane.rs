//! Hands each event to the part of the control plane that it concerns.

use std::collections::BTreeSet;

use allhands_schedule::Rank;

use crate::activity::Activity;
use crate::confirmation::Confirmation;
use crate::data_links::DataLinks;
use crate::dialer::Dialer;
use crate::history::Record;
use crate::interface::{Action, Config, DialError, Event, LinkEnd, LinkId, PeerState, Purpose, Time, Wait};
use crate::links::{Link, Links};
use crate::message::{Answer, Body, Message, Notice, Participation, Position, RankStatus, Replies, SurveyId, Topic};
use crate::notices::Notices;
use crate::overlay::Overlay;
use crate::participation::{Unanswered, own_participation};
use crate::queries::Queries;
use crate::report::{self, Disagreement, StallReport, WaitGraph, Wording};
use crate::surveys::{Snapshot, Surveys};
use crate::team::{TeamKey, Teams};
use crate::timers::{BLOCKED_AGAIN, FIRST_REDIAL, LINK_IDLE, MAJORITY_WAIT, STATUS_PROBE_WAIT};
use crate::waits::{Parts, Waits, direct_check_time};

/// A reply to a survey gives the position on at most this many teams.
const MAX_POSITIONS: usize = 16;
/// The silent ranks that are called directly before a survey is made again.
const MAX_SILENT_PROBES: usize = 8;

/// One rank's part of the control plane. The crate's documentation says how to drive it.
pub struct ControlPlane {
    config: Config,
    links: Links,
    dialer: Dialer,
    data_links: DataLinks,
    notices: Notices,
    queries: Queries,
    surveys: Surveys,
    waits: Waits,
    unanswered: Unanswered,
    /// The successors that have not been reached yet, while [`Action::Started`] is still to come.
    starting: Option<BTreeSet<Rank>>,
    /// Since when callers have waited because this process has no descriptor.
    accept_blocked_since: Option<Time>,
    unblocked_at: Option<Time>,
    confirmation: Confirmation,
    activity: Activity,
    /// Whether this rank's next survey for the status is the second for that request.
    has_repeated_status: bool,
    /// A digest of the causes in the latest stall report that this rank printed, and when it did.
    last_report: Option<(u64, Time)>,
}

impl ControlPlane {
    /// A control plane with no links. It accepts them at once, but dials only after [`Event::Start`].
    pub fn new(config: Config) -> Self {
        let size = config.processes.len();
        Self {
            links: Links::new(Overlay::new(config.rank, size)),
            dialer: Dialer::new(config.clone()),
            data_links: DataLinks::new(config.rank),
            notices: Notices::default(),
            queries: Queries::default(),
            surveys: Surveys::new(config.rank, size),
            waits: Waits::default(),
            unanswered: Unanswered::default(),
            starting: None,
            accept_blocked_since: None,
            unblocked_at: None,
            confirmation: Confirmation::default(),
            activity: Activity::default(),
            has_repeated_status: false,
            last_report: None,
            config,
        }
    }

    /// The next thing for the driver to do.
    pub fn next_action(&mut self) -> Option<Action> {
        self.links.actions.pop_front()
    }

    /// When [`handle_timeout`](Self::handle_timeout) is due. In a healthy job, it never is.
    pub fn next_timeout(&self) -> Option<Time> {
        let timeouts = [
            self.dialer.next_timeout(),
            self.notices.next_timeout(),
            self.queries.next_timeout(),
            self.surveys.next_timeout(),
            self.start_time(),
        ];
        timeouts.into_iter().flatten().min()
    }

    /// Does what is due by now.
    pub fn handle_timeout(&mut self, now: Time, teams: &dyn Teams) {
        self.notices.handle_timeout(now, &mut self.links);
        self.queries.handle_timeout(now, &mut self.dialer, &mut self.links);
        self.dialer.handle_timeout(now, &mut self.links);
        self.surveys.handle_timeout(now, &mut self.links);
        while let Some(topic) = self.surveys.take_due(now) {
            self.start_survey(topic, now, teams);
        }
        while let Some((topic, snapshot)) = self.surveys.take_ended(now) {
            self.conclude_survey(topic, snapshot, now, teams);
        }
        self.check_start(now);
    }

    /// Takes an event. `now` never goes back.
    pub fn handle_event(&mut self, event: Event, now: Time, teams: &dyn Teams) {
        match event {
            Event::Start => {
                self.starting = Some(self.links.overlay.successors().collect());
                for peer in self.links.overlay.successors() {
                    self.dialer.want(peer, Purpose::Neighbour, now);
                }
            }
            Event::Blocked(wait) => self.judge(wait, now, teams),
            Event::Unblocked { team, call } => {
                self.waits.remove(team, call);
                self.unblocked_at = Some(now);
                self.activity.note_change(now);
            }
            Event::Abort { team, error } => self.notices.fail_team(team, error, now, &mut self.links),
            Event::DeclareDead(peer) => self.note_death(peer, None, now),
            Event::NeedData(peer) => self.want_data_link(peer, now),
            Event::AskParticipation { peer, team, call, token } => self.ask_participation(peer, team, call, token, now),
            Event::AskStatus => self.surveys.request(Topic::Status, now),
            Event::Close => {
                self.notices.send_batch(now, &mut self.links);
                self.surveys.send_batches(Time::MAX, &mut self.links);
                self.links.close_where(|_| true, Body::Goodbye);
            }
            Event::DialReached { peer, purpose } => self.dialer.note_reached(peer, purpose, now),
            Event::DialFailed { peer, purpose, error } => self.handle_dial_failure(peer, purpose, error, now),
            Event::Connected { link, peer, purpose, is_outbound } => {
                let link = Link { id: link, peer, purpose, is_outbound, opened_at: now, heard_at: None };
                self.handle_connection(link, now);
            }
            Event::Received { link, message } => self.handle_message(link, message, now, teams),
            Event::Disconnected { link, end } => self.handle_link_end(link, end, now),
            Event::AcceptBlocked(is_blocked) => {
                self.accept_blocked_since = is_blocked.then(|| self.accept_blocked_since.unwrap_or(now));
            }
        }
        self.check_start(now);
    }

    /// When the start will be complete, if that is known. A neighbour that is slow to accept is no reason to hold the
    /// job up, since its host can be reached.
    fn start_time(&self) -> Option<Time> {
        let mut latest = Time::ZERO;
        for peer in self.starting.as_ref()? {
            if let Some(dial) = self.dialer.get(*peer, Purpose::Neighbour) {
                latest = latest.max(dial.confirmed_at()?);
            }
        }
        Some(latest)
    }

    fn check_start(&mut self, now: Time) {
        if self.start_time().is_some_and(|at| at <= now) {
            self.starting = None;
            self.links.act(Action::Started(Ok(())));
        }
    }

    fn want_data_link(&mut self, peer: Rank, now: Time) {
        if !self.notices.has_gone(peer) {
            self.data_links.want(peer, now, &mut self.dialer, &mut self.links);
        }
    }

    fn handle_dial_failure(&mut self, peer: Rank, purpose: Purpose, error: DialError, now: Time) {
        let state = self.dialer.note_failure(peer, purpose, &error, now);
        if self.starting.as_ref().is_some_and(|unreached| unreached.contains(&peer)) {
            let has_timed_out = self.dialer.get(peer, purpose).is_some_and(|dial| dial.unreachable.is_some());
            let explain = |cause| report::unreachable_at_start(&self.config, peer, cause);
            let fatal = match &error {
                DialError::NoDescriptors => Some(DialError::NoDescriptors),
                DialError::Refused(cause) => {
                    (has_timed_out || !self.config.is_remote(peer)).then(|| DialError::Refused(explain(cause)))
                }
                DialError::Unreachable(cause) => has_timed_out.then(|| DialError::Unreachable(explain(cause))),
            };
            if let Some(error) = fatal {
                self.starting = None;
                self.links.act(Action::Started(Err(error)));
            }
        }
        match state {
            Some(PeerState::Left) => self.note_left(peer, now),
            Some(PeerState::Dead) => self.note_death(peer, None, now),
            Some(state) => self.notices.set_state(peer, state, now, &mut self.links),
            None => {}
        }
    }

    fn handle_connection(&mut self, link: Link, now: Time) {
        if link.is_outbound {
            self.dialer.note_connected(link.peer, link.purpose);
            if let Some(unreached) = &mut self.starting {
                unreached.remove(&link.peer);
            }
        }
        self.notices.set_state(link.peer, PeerState::Alive, now, &mut self.links);
        if link.purpose == Purpose::Data {
            return self.data_links.note_connected(link.peer);
        }
        self.links.add(link);
        self.links.send(link.peer, self.notices.all());
        self.waits.note_link(link.peer, &mut self.links);
        self.queries.query_again(link.peer, &mut self.links);
        // A rank that was declared dead has just been told so. It may say the same of us, so we do not listen.
        if self.notices.state(link.peer) == PeerState::Dead {
            self.drop_peer(link.peer);
        }
    }

    fn handle_link_end(&mut self, link: LinkId, end: LinkEnd, now: Time) {
        let Some(link) = self.links.remove(link) else { return };
        if end == LinkEnd::Closed && link.heard_at.is_some() && !self.notices.has_gone(link.peer) {
            self.note_death(link.peer, None, now);
        }
        let is_needed = self.links.overlay.is_neighbour(link.peer) && !self.notices.has_gone(link.peer);
        let is_written_off = self.notices.state(self.config.rank) == PeerState::Dead;
        if is_needed && !is_written_off && !self.links.has(link.peer, Purpose::Neighbour) {
            self.dialer.want(link.peer, Purpose::Neighbour, now + FIRST_REDIAL);
            // A firewall resets a link only in answer to a packet, such as our acknowledgement of a message.
            if end == LinkEnd::Reset && link.heard_at.is_some_and(|at| now >= at + LINK_IDLE) {
                self.dialer.note_reset(link.peer);
            }
        }
    }

    /// A probe goes on, since a call may wait for the peer's last data behind a cut.
    fn note_left(&mut self, peer: Rank, now: Time) {
        self.notices.set_state(peer, PeerState::Left, now, &mut self.links);
        self.dialer.cancel(peer, Purpose::Neighbour, &mut self.links);
        self.dialer.cancel(peer, Purpose::Data, &mut self.links);
    }

    fn drop_peer(&mut self, peer: Rank) {
        self.links.close_where(|link| link.peer == peer, Body::Disconnect);
        for purpose in [Purpose::Neighbour, Purpose::Probe, Purpose::Data] {
            self.dialer.cancel(peer, purpose, &mut self.links);
        }
    }

    fn note_death(&mut self, peer: Rank, source: Option<Rank>, now: Time) {
        if self.notices.note_death(peer, source, now, &mut self.links) {
            self.drop_peer(peer);
        }
    }

    fn handle_notice(&mut self, notice: Notice, sender: Rank, now: Time, teams: &dyn Teams) {
        match notice {
            Notice::Dead(peer) => self.note_death(peer, Some(sender), now),
            Notice::TeamFailed(team, error) => {
                // A member may exit as soon as it has the error.
                let is_member = teams.info(team).is_some();
                self.notices.note_error(team, error, Some(sender), is_member, now, &mut self.links);
            }
        }
    }

    fn handle_message(&mut self, link: LinkId, Message(body): Message, now: Time, teams: &dyn Teams) {
        let Some(sender) = self.links.note_message(link, now) else { return };
        if !body.fits_job(self.config.processes.len()) {
            return;
        }
        let me = self.config.rank;
        match body {
            Body::Notices(notices) => {
                for notice in notices {
                    self.handle_notice(notice, sender, now, teams);
                }
            }
            Body::Goodbye | Body::Disconnect => {
                if matches!(body, Body::Goodbye) {
                    self.note_left(sender, now);
                }
                self.handle_link_end(link, LinkEnd::Broken, now);
                self.links.act(Action::Disconnect(link));
            }
            Body::Query { target, team } => {
                self.queries.note_asker(sender, target, now);
                match self.answer(target, team, now, teams) {
                    Some(answer) => self.links.send(sender, Body::Answer { target, team, answer }),
                    None => self.queries.relay_query(sender, target, team, now, &mut self.links),
                }
            }
            Body::Answer { target, team, mut answer } => {
                self.queries.count_waiters(target, &mut answer);
                self.queries.relay_answer(target, team, &answer, now, &mut self.links);
                self.handle_answer(target, team, answer, now, teams);
            }
            Body::Survey { id, topic } => {
                if self.surveys.join(id, topic, sender, now, &mut self.links) {
                    self.reply_to_survey(id, topic, now, teams);
                }
            }
            Body::Replies { id, replies } => self.surveys.add_replies(id, replies, now),
            Body::StallReported { id } => {
                if self.surveys.relay_report(id, sender, &mut self.links) {
                    self.note_stall_report();
                }
            }
            Body::DialRequest { from, to } if to == me => self.want_data_link(from, now),
            Body::ParticipationQuery { from, to, token, team, call } if to == me => {
                let participation = own_participation(teams, team, call);
                self.links.route(from, Body::ParticipationAnswer { from: me, to: from, token, participation });
            }
            Body::ParticipationAnswer { from, to, token, participation } if to == me => {
                self.unanswered.note_answer(from);
                self.links.act(Action::Participation { peer: from, token, participation });
            }
            Body::DialRequest { to, .. }
            | Body::ParticipationQuery { to, .. }
            | Body::ParticipationAnswer { to, .. } => {
                self.links.route(to, body);
            }
        }
    }

    /// The answer to a query, if this rank has it.
    fn answer(&self, target: Rank, team: TeamKey, now: Time, teams: &dyn Teams) -> Option<Answer> {
        if target == self.config.rank {
            let accept_blocked_for = self.accept_blocked_since.map(|since| now - since);
            let (history, error) = (self.recall(team, teams), teams.error(team));
            let mut answer = Answer::Present { history, error, accept_blocked_for, waiters: 1 };
            self.queries.count_waiters(target, &mut answer);
            return Some(answer);
        }
        (self.notices.state(target) == PeerState::Left).then_some(Answer::Left)
    }

    /// A team's history, after the blocked calls that it has lost. A message that is too large to come unrequested never
    /// reaches a receive that expects a small one, so only these records show that mismatch.
    fn recall(&self, team: TeamKey, teams: &dyn Teams) -> Vec<Record> {
        let history = teams.history(team);
        let mut calls: Vec<_> = self.waits.calls(team).filter(|call| !history.contains(call)).collect();
        calls.extend(history);
        calls
    }

    fn handle_answer(&mut self, peer: Rank, team: TeamKey, answer: Answer, now: Time, teams: &dyn Teams) {
        if !self.waits.has_team(team) {
            return;
        }
        match answer {
            Answer::Left => self.note_left(peer, now),
            Answer::Stopped => self.waits.note_stopped(peer, team),
            Answer::Present { error: Some(error), .. } => self.notices.fail_team(team, error, now, &mut self.links),
            Answer::Present { history, accept_blocked_for, waiters, .. } => {
                let check_at = direct_check_time(&self.config, peer, waiters, now);
                let own = self.recall(team, teams);
                self.waits.note_answer((peer, team), &history, &own, accept_blocked_for, check_at, now);
            }
        }
    }

    fn ask_participation(&mut self, peer: Rank, team: TeamKey, call: u64, token: u64, now: Time) {
        if self.notices.has_gone(peer) || self.unanswered.note_question(peer, now, &mut self.dialer, &self.links) {
            self.links.act(Action::Participation { peer, token, participation: Participation::Gone });
        } else {
            self.links.route(peer, Body::ParticipationQuery { from: self.config.rank, to: peer, token, team, call });
        }
    }

    fn judge(&mut self, wait: Wait, now: Time, teams: &dyn Teams) {
        let Some(team) = teams.info(wait.team).filter(|team| teams.error(team.key).is_none()) else { return };
        if let Some(limit) = self.config.stall_report
            && wait.blocked_for >= limit / 2
            && self.activity.note_poll(limit, now, teams)
        {
            self.waits.forget_stall_report();
        }
        self.data_links.ask_again(&wait, now, &mut self.links);
        let mut parts = Parts {
            config: &self.config,
            links: &mut self.links,
            dialer: &mut self.dialer,
            notices: &self.notices,
            queries: &mut self.queries,
            surveys: &mut self.surveys,
        };
        let Some(error) = self.waits.update(wait, &team, now, &mut parts) else { return };
        // The notice may have passed by before this rank had the team, and been forgotten since.
        match self.notices.has_failed(team.key) {
            true => self.links.act(Action::FailTeam { team: team.key, error }),
            false => self.notices.fail_team(team.key, error, now, &mut self.links),
        }
    }

    fn start_survey(&mut self, topic: Topic, now: Time, teams: &dyn Teams) {
        let is_present = |rank: &Rank| !self.notices.has_gone(*rank);
        let expected = match topic {
            Topic::Mismatch(team) => {
                teams.info(team).map_or(0, |team| team.members.iter().copied().filter(is_present).count())
            }
            _ => (0..self.config.processes.len() as Rank).filter(is_present).count(),
        };
        let id = self.surveys.start(topic, expected, now, &mut self.links);
        self.reply_to_survey(id, topic, now, teams);
    }

    fn reply_to_survey(&mut self, id: SurveyId, topic: Topic, now: Time, teams: &dyn Teams) {
        let rank = self.config.rank;
        let replies = match topic {
            Topic::Mismatch(team) if teams.info(team).is_none() => return,
            Topic::Mismatch(team) => {
                let mut status = RankStatus { rank, ..RankStatus::default() };
                for call in self.recall(team, teams) {
                    status.history.push(call);
                    status.note_site(team, call, teams);
                }
                Replies { ranks: vec![status], teams: Vec::new() }
            }
            Topic::Stall | Topic::Timeout | Topic::Status => self.status(topic, now, teams),
        };
        if let (Topic::Stall, Some(limit)) = (topic, self.config.stall_report) {
            self.waits.note_stall_survey(limit / 2);
        }
        self.surveys.add_replies(id, replies, now);
    }

    /// What this rank is waiting for, and how far it has come.
    fn status(&mut self, topic: Topic, now: Time, teams: &dyn Teams) -> Replies {
        let position = |team: &TeamKey| {
            let history = teams.history(*team);
            let sequence = history.iter().filter_map(|record| record.sequence()).max().unwrap_or(0);
            Some(Position { team: *team, last: teams.latest_call(*team)?, sequence })
        };
        let used = teams.by_latest_call();
        let positions: Vec<_> = used.iter().take(MAX_POSITIONS).filter_map(position).collect();
        let latest_call = positions.first().map(|position| (position.team, position.last.id));
        let has_advanced = topic == Topic::Stall && self.activity.note_survey(now, teams);
        let mut status = RankStatus {
            rank: self.config.rank,
            waits: self.waits.statuses(now, |team| Some(teams.info(team)?.members.len())),
            has_just_moved: self.unblocked_at.is_some_and(|at| now < at + BLOCKED_AGAIN),
            is_busy: has_advanced && latest_call.is_some_and(|(team, call)| !self.waits.has_call(team, call)),
            positions,
            has_more_teams: used.len() > MAX_POSITIONS,
            history: Vec::new(),
            left: self.notices.left().collect(),
            last_report: self.last_report.filter(|(_, at)| self.waits.is_blocked_since(*at)).map(|(digest, _)| digest),
            sites: Vec::new(),
        };
        let waits = status.waits.iter().map(|wait| (wait.team, wait.call));
        let latest = status.positions.first().map(|position| (position.team, position.last));
        for (team, call) in waits.chain(latest).collect::<Vec<_>>() {
            status.note_site(team, call, teams);
        }
        let mentioned = status.waits.iter().map(|wait| wait.team).chain(used.first().copied());
        Replies { teams: mentioned.filter_map(|team| teams.info(team)).collect(), ranks: vec![status] }
    }

    fn conclude_survey(&mut self, topic: Topic, snapshot: Snapshot, now: Time, teams: &dyn Teams) {
        if let Topic::Mismatch(team) = topic {
            return self.conclude_mismatch(team, snapshot, now, teams);
        }
        let graph = WaitGraph::new(&self.config, &snapshot, self.notices.dead(now).collect());
        match topic {
            Topic::Status => {
                let text = report::status(&graph);
                let silent = graph.silent_ranks();
                self.conclude_status(text, &silent, now);
            }
            Topic::Timeout => {
                for (team, error) in report::timeouts(&graph) {
                    self.notices.fail_team(team, error, now, &mut self.links);
                }
            }
            Topic::Stall | Topic::Mismatch(_) => {
                let shortest = self.config.stall_report.unwrap_or_default() / 2;
                let stall = report::stall(&graph, shortest);
                self.conclude_stall(stall, &snapshot, now);
            }
        }
    }

    /// Ranks that have gone or are stopped can split the overlay. So some of the silent ones are called directly before
    /// the next survey.
    fn link_to_silent(&mut self, silent: &[Rank], now: Time) {
        for peer in silent.iter().step_by(silent.len().div_ceil(MAX_SILENT_PROBES).max(1)) {
            self.dialer.link_briefly(*peer, now, &self.links);
        }
    }

    fn conclude_status(&mut self, text: String, silent: &[Rank], now: Time) {
        let is_second_look = std::mem::take(&mut self.has_repeated_status);
        if silent.is_empty() || is_second_look {
            return self.links.act(Action::Status(text));
        }
        self.link_to_silent(silent, now);
        self.has_repeated_status = true;
        self.surveys.repeat(Topic::Status, now + STATUS_PROBE_WAIT);
    }

    fn conclude_stall(&mut self, stall: Option<StallReport>, snapshot: &Snapshot, now: Time) {
        let Some(stall) = stall else { return };
        // Ranks that get stuck behind a cause that has been reported are no news.
        let is_news = snapshot.ranks.values().all(|status| status.last_report != Some(stall.digest));
        if is_news {
            if !self.confirmation.confirms(&stall, &self.waits, now) {
                self.link_to_silent(&stall.silent_causes, now);
                return self.surveys.repeat(Topic::Stall, now + BLOCKED_AGAIN);
            }
            self.last_report = Some((stall.digest, now));
            self.links.act(Action::Report(stall.text));
        }
        self.surveys.announce_report(&mut self.links);
        self.note_stall_report();
    }

    fn note_stall_report(&mut self) {
        self.waits.note_stall_report();
        self.confirmation = Confirmation::default();
    }

    /// Without a majority yet, the blocked call will ask for another survey.
    fn conclude_mismatch(&mut self, team: TeamKey, mut snapshot: Snapshot, now: Time, teams: &dyn Teams) {
        let (Some(info), Some((call, suspicion))) = (teams.info(team), self.waits.suspicion(team)) else { return };
        snapshot.ranks.entry(suspicion.peer).or_insert_with(|| RankStatus {
            rank: suspicion.peer,
            history: suspicion.history.clone(),
            ..RankStatus::default()
        });
        let wording = Wording::new(&self.config, &info);
        let error = match Disagreement::find(&self.recall(team, teams), &info, &snapshot) {
            Some(found) if found.has_majority(info.members.len()) || now >= suspicion.since + MAJORITY_WAIT => {
                wording.mismatch(&found)
            }
            Some(_) => return,
            None => wording.misfit(call, suspicion.peer, teams.call_site(team, call).as_deref()),
        };
        self.notices.fail_team(team, error, now, &mut self.links);
    }
}
