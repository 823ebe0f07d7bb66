//! The cases. They state only what is particular to them; `Job` checks data, buffers and tokens in all.

mod cancel;
mod delivery;
mod departure;
mod flow;
mod revocation;
mod shm;
mod single_copy;

use allhands_schedule::MAX_MESSAGE_BYTES;

use crate::rigs::{LARGE_BUDGET, Link, Memory, Setup};

/// Both sides of each size at which some link changes its ways.
const SIZES: [usize; 16] = [
    0,
    1,
    16,
    17,
    384,
    385,
    4095,
    4096,
    4097,
    (32 << 10) - 1,
    32 << 10,
    (32 << 10) + 1,
    (128 << 10) - 1,
    128 << 10,
    MAX_MESSAGE_BYTES - 1,
    MAX_MESSAGE_BYTES,
];
/// One size of each kind.
const FEW_SIZES: [usize; 5] = [0, 17, 1024, 32 << 10, MAX_MESSAGE_BYTES];

pub struct Case {
    pub name: &'static str,
    pub applies: fn(&Setup) -> bool,
    pub body: fn(Setup),
}

macro_rules! case {
    ($body:path) => {
        case!($body, |_| true)
    };
    ($body:path, $applies:expr) => {
        Case { name: stringify!($body), applies: $applies, body: $body }
    };
}

pub const CASES: &[Case] = &[
    case!(delivery::every_size_with_either_side_first),
    case!(delivery::any_order_of_tags),
    // A plan sets all but the team and the call itself.
    case!(delivery::every_part_of_a_tag_counts, |setup| !setup.rig.is_on_gpu()),
    case!(delivery::probes),
    case!(delivery::send_buffers),
    case!(delivery::held_chunks_stop_nothing),
    case!(delivery::a_mismatch_writes_nothing),
    case!(delivery::a_large_message_goes_straight_to_its_destination, |setup| {
        setup.rig.is_rendezvous()
            || matches!(setup.rig.link, Link::Tcp | Link::TcpTinyBuffers | Link::Ucx | Link::UcxMixed | Link::Mpi(_))
    }),
    case!(delivery::the_largest_messages_between_nodes_wait_for_their_receives, is_between_nodes),
    case!(delivery::two_thousand_ranks, |setup| setup.rig.is_mpi() && setup.seed == 0 && setup.budget == LARGE_BUDGET),
    case!(flow::a_sender_far_ahead_is_held_back),
    case!(flow::closing_a_team_drops_its_messages_and_frees_the_share, |setup| setup.budget > 0),
    case!(cancel::a_send_at_every_step),
    case!(cancel::a_receive_at_every_step),
    // Through tiny buffers it has thousands of steps.
    case!(cancel::the_largest_message_between_nodes_at_every_step, |setup| {
        is_between_nodes(setup) && setup.rig.link != Link::TcpTinyBuffers
    }),
    case!(cancel::a_whole_backlog),
    case!(departure::a_completed_send_needs_no_further_poll),
    case!(departure::a_completed_send_outlasts_its_sender, |setup| {
        may_lose_ranks(setup) && setup.budget > 0 && !setup.rig.is_rendezvous()
    }),
    case!(departure::a_peer_goes_away, may_lose_ranks),
    case!(departure::a_broken_link_fails_every_call, |setup| setup.rig.is_simulated()),
    case!(revocation::an_overwritten_buffer_is_not_taken_for_data, lends_at_once),
    case!(revocation::a_cancel_in_the_middle_of_a_read_is_noticed, lends_at_once),
    case!(revocation::other_sends_and_copies_are_unharmed, lends_at_once),
    case!(revocation::a_revoked_slot_is_good_when_it_is_used_again, lends_at_once),
    case!(revocation::a_revoked_chunk_that_leaves_a_full_ring_fails_only_its_own_receive, lends_at_once),
    case!(shm::sends_spill_when_late_peers_hold_all_chunks, copies_to_chunks),
    case!(shm::idle_chunks_go_back_to_the_system, copies_to_chunks),
    case!(single_copy::a_payload_goes_straight_to_its_destination, exposes_at_once),
    case!(single_copy::a_cancelled_payload_is_not_taken_for_data, exposes_at_once),
    case!(single_copy::a_payload_that_is_not_read_soon_is_copied, exposes_at_once),
    case!(single_copy::exposed_payloads_do_not_block_a_full_ring, exposes_at_once),
];

fn is_between_nodes(setup: &Setup) -> bool {
    setup.rig.link != Link::Shm
}

/// An MPI ends the job when a rank goes.
fn may_lose_ranks(setup: &Setup) -> bool {
    !setup.rig.is_mpi()
}

fn lends_at_once(setup: &Setup) -> bool {
    setup.rig.reads_in_place() && setup.budget == LARGE_BUDGET
}

fn copies_to_chunks(setup: &Setup) -> bool {
    setup.rig.link == Link::Shm && setup.rig.memory != Memory::SharedHeap && setup.budget == LARGE_BUDGET
}

fn exposes_at_once(setup: &Setup) -> bool {
    setup.rig.memory == Memory::SingleCopy && setup.budget == LARGE_BUDGET
}
