//! How ranks agree on a fast route for one post, and see it through. The first rank is the chair as well as a member.
//!
//! ```text
//! chair:   Hello         Prepare         Go            Done       or FallBack, at any time before Go
//! member:         Offer           Ready      Finished             the middle four only with those that launch
//! ```
//!
//! A member may leave until it has made its offer, and the chair until it has said Go. So a wrong guess about a silent
//! peer can only make a call slow.

use allhands_cuda::Gate;
use allhands_schedule::{CallId, Fault, Rank, Transport};
use smallvec::SmallVec;

use super::Trouble;
use super::call::DeviceCall;
use super::chair::Chair;
use super::fleet::Fleet;
use super::mailbox::Letter;
use super::member::Member;
use super::note::Note;
use super::roll_call::{Attendance, Presence, RollCall};
use super::site::Site;
use crate::diagnosis::Case;
use crate::engine::Prepared;

pub(super) type Ranks = SmallVec<[Rank; 16]>;

/// All that a meeting works with.
pub(super) struct Room<'a> {
    pub fleet: &'a mut Fleet,
    pub case: &'a Case,
    pub prepared: &'a Prepared,
    pub id: CallId,
    pub call: &'a DeviceCall,
    pub site: &'a Site,
    pub gate: Option<&'a Gate>,
}

impl<'a> Room<'a> {
    pub fn members(&self) -> &'a [Rank] {
        self.prepared.layout.members()
    }

    pub fn tell(&mut self, to: Rank, note: Note) {
        self.fleet.mailbox.post(to, self.id, note);
    }
}

pub(super) enum Outcome {
    Blocked,
    Moved,
    Done,
    FallBack(String),
}

pub(super) struct Meeting {
    chair: Option<Chair>,
    member: Member,
    roll_call: RollCall,
    attendance: Attendance,
}

impl Meeting {
    pub fn open(room: &mut Room, attendance: Attendance) -> Self {
        room.fleet.mailbox.open(room.id.name);
        let chair = (room.prepared.layout.me == 0).then(|| Chair::open(room));
        Self { chair, member: Member::default(), roll_call: RollCall::default(), attendance }
    }

    pub fn advance(&mut self, room: &mut Room, transport: &mut dyn Transport) -> Result<Outcome, Trouble> {
        let correspondents = if self.chair.is_some() { &room.members()[1..] } else { &room.members()[..1] };
        // The answers come first: all that a peer said before it left is then in the mail.
        let (answers, awaited) = (self.roll_call.answers(), self.awaited(room));
        room.fleet.mailbox.flush(transport, correspondents);
        awaited.iter().try_for_each(|peer| room.fleet.mailbox.collect(transport, *peer))?;
        let mut has_moved = false;
        while self.read_letter(room)? || self.member.work(room)? {
            has_moved = true;
        }
        if has_moved {
            self.roll_call = RollCall::default();
        } else {
            for (peer, presence) in answers.into_iter().filter(|(peer, _)| awaited.contains(peer)) {
                self.note_presence(room, peer, presence)?;
            }
            let expects_absence = awaited.iter().any(|peer| room.fleet.absentees.contains(peer));
            self.roll_call.ask_if_due(room.case, self.attendance.id, &awaited, expects_absence);
        }
        room.fleet.mailbox.flush(transport, correspondents);
        let has_told_all = || !correspondents.iter().any(|peer| room.fleet.mailbox.has_unsent(*peer));
        let needs_calls = || correspondents.iter().any(|peer| room.fleet.mailbox.is_in_transit(*peer));
        Ok(match &mut self.member {
            Member::Done if has_told_all() && !needs_calls() => Outcome::Done,
            // A rank with host buffers never asks for its notes, so those that are unsent may stay so.
            Member::Left(reason) if !needs_calls() => Outcome::FallBack(std::mem::take(reason)),
            _ if has_moved => Outcome::Moved,
            _ => Outcome::Blocked,
        })
    }

    /// On return, nothing that this rank has launched is still running.
    pub fn abandon(self, fleet: &mut Fleet) {
        self.chair.into_iter().for_each(|chair| chair.abandon(fleet));
        self.member.abandon(fleet);
    }

    fn awaited(&self, room: &Room) -> Ranks {
        self.chair.as_ref().map_or_else(|| Ranks::from_slice(&room.members()[..1]), |chair| chair.awaited(room))
    }

    fn note_presence(&mut self, room: &mut Room, peer: Rank, presence: Presence) -> Result<(), Fault> {
        let is_free_to_go = match self.member {
            Member::Left(_) => true,
            Member::Done => !room.fleet.mailbox.has_unsent(peer),
            _ => false,
        };
        if is_free_to_go {
            if presence == Presence::Gone {
                room.fleet.mailbox.write_off(peer);
            }
            return Ok(());
        }
        match &mut self.chair {
            Some(chair) => chair.note_presence(room, peer, presence, &self.roll_call),
            None => self.member.note_presence(room, presence, &self.roll_call),
        }
    }

    fn read_letter(&mut self, room: &mut Room) -> Result<bool, Trouble> {
        let Some(Letter { from, signature, note }) = room.fleet.mailbox.take(room.id.name) else { return Ok(false) };
        if signature != room.id.signature {
            return Err(Fault::Mismatch(from).into());
        }
        room.fleet.absentees.remove(&from);
        match &mut self.chair {
            Some(chair) if note.is_for_chair() => chair.hear(room, from, note)?,
            _ => self.member.hear(room, note)?,
        }
        Ok(true)
    }
}
