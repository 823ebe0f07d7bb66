//! The point-to-point receives that have no message yet, and the messages that have no receive.

use std::collections::BTreeMap;

use allhands_schedule::{MatchKey, OperationId, Rank};

use crate::Message;

/// A program may use each tag only once, so the turns are forgotten when there are more.
const MAX_TURNS: usize = 4096;

#[derive(Default)]
pub(crate) struct Mailbox {
    /// By key, source and serial.
    receives: BTreeMap<(MatchKey, Option<Rank>, u64), OperationId>,
    /// How many of them take any source.
    from_any: usize,
    /// By key, sender and sequence number.
    messages: BTreeMap<(MatchKey, Rank, u64), Message>,
    /// A key's receives from any source go through the senders in a circle, from this one on, so that none is starved.
    turns: BTreeMap<MatchKey, Rank>,
    /// That of the latest key that was received from any source.
    next_turn: Rank,
}

impl Mailbox {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.receives.is_empty() && self.messages.is_empty()
    }

    #[inline]
    pub fn awaits_any_source(&self) -> bool {
        self.from_any > 0
    }

    pub fn add_receive(&mut self, key: MatchKey, from: Option<Rank>, serial: u64, id: OperationId) {
        if from.is_none() {
            self.from_any += 1;
            self.next_turn = self.turn_of(key);
        }
        self.receives.insert((key, from, serial), id);
    }

    pub fn remove_receive(&mut self, key: MatchKey, from: Option<Rank>, serial: u64) {
        self.from_any -= usize::from(from.is_none());
        self.receives.remove(&(key, from, serial));
    }

    /// The sender to read from first.
    pub fn next_turn(&self) -> Rank {
        self.next_turn
    }

    /// For a receive from any source that has got this sender's message.
    pub fn end_turn(&mut self, key: MatchKey, sender: Rank) {
        if self.turns.len() > MAX_TURNS {
            self.turns.clear();
        }
        self.next_turn = sender + 1;
        self.turns.insert(key, self.next_turn);
    }

    fn turn_of(&self, key: MatchKey) -> Rank {
        self.turns.get(&key).copied().unwrap_or(self.next_turn)
    }

    /// The oldest receive that a message matches.
    pub fn receive_for(&self, key: MatchKey, sender: Rank) -> Option<OperationId> {
        let oldest = |from| self.receives.range((key, from, 0)..=(key, from, u64::MAX)).next();
        let candidates =
            oldest(Some(sender)).into_iter().chain(self.awaits_any_source().then(|| oldest(None)).flatten());
        candidates.min_by_key(|((.., serial), _)| *serial).map(|(_, id)| *id)
    }

    /// The receives that name this source, whatever their keys.
    pub fn receives_from(&self, from: Option<Rank>) -> impl Iterator<Item = OperationId> {
        self.receives.iter().filter(move |((_, source, _), _)| *source == from).map(|(_, id)| *id)
    }

    pub fn add_message(&mut self, key: MatchKey, sender: Rank, sequence: u64, message: Message) {
        self.messages.insert((key, sender, sequence), message);
    }

    /// The oldest message of the sender whose turn it is.
    pub fn take_message(&mut self, key: MatchKey, from: Option<Rank>) -> Option<(Rank, Message)> {
        let first = |lowest, highest| self.messages.range((key, lowest, 0)..=(key, highest, u64::MAX)).next();
        let (&place, _) = match from {
            Some(sender) => first(sender, sender),
            None => first(self.turn_of(key), Rank::MAX).or_else(|| first(0, Rank::MAX)),
        }?;
        self.messages.remove(&place).map(|message| (place.1, message))
    }

    pub fn take_messages_of_team(&mut self, team: u64) -> Vec<(Rank, Message)> {
        let first = (MatchKey { team, tag: 0 }, 0, 0);
        let last = (MatchKey { team, tag: u64::MAX }, Rank::MAX, u64::MAX);
        let places: Vec<_> = self.messages.range(first..=last).map(|(place, _)| *place).collect();
        places.into_iter().filter_map(|place| Some((place.1, self.messages.remove(&place)?))).collect()
    }
}
