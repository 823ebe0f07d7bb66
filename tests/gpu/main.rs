//! Calls on GPU buffers. Each case is a job whose ranks are copies of this program.
//!
//! By default they load a fake driver, which is built here. With `ALLHANDS_TEST_GPU=1` they use the real one.
//! Cases on several nodes run over TCP and, if UCX can be loaded, over that too; `ALLHANDS_UCX_LIBRARY` names a copy.
//! Arguments pick the cases whose names contain them.

mod agreed_route;
mod arithmetic;
mod collectives;
#[path = "../harness/collector.rs"]
mod collector;
mod default_stream;
mod driver;
mod faults;
mod memory;
mod messages;
mod network;
mod observation;
mod order;
mod paired;
mod plain_routes;
mod plain_windows;
mod rank;
mod routes;
mod stream_faults;
mod streams;
mod threads;
mod trial;

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use allhands::launch::Launcher;
use network::Network;
use rank::{FUSED, NCCL, Rank, STAGED};

const TIME_LIMIT: Duration = Duration::from_secs(60);
const SMALL_STAGING: (&str, &str) = ("ALLHANDS_CUDA_STAGING", "128k");
const QUICK_STALL_REPORT: (&str, &str) = ("ALLHANDS_STALL_REPORT", "1");
/// NCCL accepts ranks on one GPU if it takes them for ranks on different hosts.
const NCCL_APART: [(&str, &str); 3] =
    [("NCCL_HOSTID", "host-{rank}"), ("NCCL_SOCKET_IFNAME", "lo"), ("NCCL_IB_DISABLE", "1")];
const NCCL_FIRST: [(&str, &str); 4] = [NCCL_APART[0], NCCL_APART[1], NCCL_APART[2], ("UCC_TL_NCCL_TUNE", "inf")];
const NO_THREAD: (&str, &str) = ("ALLHANDS_PROGRESS_THREAD", "n");
const NCCL_ALONE: [(&str, &str); 4] = [NCCL_APART[0], NCCL_APART[1], NCCL_APART[2], NO_THREAD];
/// Large calls then take many slices.
const SMALL_WINDOW: (&str, &str) = ("ALLHANDS_CUDA_WINDOW", "512k");
/// All plain posts then go through windows, or only those of rank 0.
const NONE_MAPPED: [(&str, &str); 2] = [("ALLHANDS_CUDA_MAPPED", "0"), SMALL_WINDOW];
const FIRST_NOT_MAPPED: [(&str, &str); 2] = [("ALLHANDS_CUDA_MAPPED", "{rank}g"), SMALL_WINDOW];
const TWO_SHOTS: (&str, &str) = ("UCC_TL_CUDA_TUNE", "allreduce:@linear");
/// The host then folds in rank order too.
const HOST_IN_RANK_ORDER: (&str, &str) = ("UCC_CL_BASIC_TUNE", "allreduce:@linear");
const NO_FLAT_ALLREDUCE: (&str, &str) = ("UCC_CL_BASIC_TUNE", "allreduce:0");
const FLAT_RING: [(&str, &str); 2] = [("UCC_CLS", "basic"), ("UCC_CL_BASIC_TUNE", "allreduce:@ring")];
/// Streams that wait for each other need a hardware queue each, and threads' kernels must be loaded before any waits.
const MANY_QUEUES: (&str, &str) = ("CUDA_DEVICE_MAX_CONNECTIONS", "32");
const AS_THREADS: [(&str, &str); 4] = [MANY_QUEUES, ("CUDA_MODULE_LOADING", "EAGER"), NO_THREAD, SMALL_WINDOW];

struct Case {
    name: &'static str,
    /// The ranks on each pretend node.
    nodes: &'static str,
    settings: &'static [(&'static str, &'static str)],
    /// What it runs over if it has several nodes.
    networks: &'static [Network],
    body: fn(),
}

const fn case(name: &'static str, nodes: &'static str, body: fn()) -> Case {
    Case { name, nodes, settings: &[], networks: &Network::ON_HOST, body }
}

impl Case {
    const fn with(self, settings: &'static [(&'static str, &'static str)]) -> Self {
        Self { settings, ..self }
    }

    /// For a case in which the network between the nodes has no part.
    const fn over_tcp(self) -> Self {
        Self { networks: &[Network::Tcp], ..self }
    }

    const fn with_gpu_memory_in_ucx(self) -> Self {
        Self { networks: &[Network::UcxDevice], ..self }
    }

    fn variants(&'static self) -> Vec<Variant> {
        if self.nodes.contains('+') {
            self.networks.iter().map(|network| Variant { case: self, network: Some(*network) }).collect()
        } else {
            vec![Variant { case: self, network: None }]
        }
    }
}

/// A case with the network between its nodes, if it has several.
struct Variant {
    case: &'static Case,
    network: Option<Network>,
}

impl Variant {
    fn name(&self) -> String {
        match self.network {
            Some(network) => format!("{}/{}", self.case.name, network.name()),
            None => self.case.name.to_owned(),
        }
    }
}

const CASES: &[Case] = &[
    case("host_only_program", "2", memory::host_only_program),
    case("fused_1", "1", || Rank::run(collectives::fused)),
    case("fused_2", "2", || Rank::run(collectives::fused)),
    case("fused_3", "3", || Rank::run(collectives::fused)),
    case("fused_4", "4", || Rank::run(collectives::fused)),
    case("fused_spread", "3", || Rank::run_on(|rank| rank.min(1), collectives::fused)),
    case("staged_1+1", "1+1", || Rank::run(collectives::staged)),
    case("staged_2+1", "2+1", || Rank::run(collectives::staged)).with(&[SMALL_STAGING]),
    case("staged_2+2", "2+2", || Rank::run(collectives::staged)),
    case("staged_by_setting", "3", || Rank::run(collectives::staged)).with(&[("UCC_TLS", "^cuda,nccl")]),
    case("mixed", "3", || Rank::run(collectives::mixed)),
    case("mixed_nodes", "2+1", || Rank::run(collectives::mixed)),
    case("host_root_runs_ahead", "3", || Rank::run(collectives::host_root_runs_ahead)),
    case("any_order", "3", || Rank::run(collectives::any_order)),
    case("late_rank", "3", || Rank::run(collectives::late_rank)),
    case("arithmetic", "2", || Rank::run(arithmetic::matches_the_hosts_bits)),
    case("arithmetic_on_the_host", "3", || Rank::run(messages::reduce_on_the_host)),
    case("messages_alone", "1", || Rank::run(messages::go_round_a_ring)),
    case("messages", "2+1", || Rank::run(messages::go_round_a_ring)),
    case("messages_on_stream", "2+1", || Rank::run_twice(messages::keep_a_streams_order)),
    case("messages_too_long", "2", || Rank::run(messages::fail_if_too_long)),
    case("paired_windows", "3", || paired::need_only_the_stream::<FUSED>(&Rank::join()))
        .with(&[NO_THREAD, SMALL_WINDOW]),
    case("paired_threads", "1", || Rank::run_as_threads(2, |_| 0, paired::need_only_the_stream::<FUSED>))
        .with(&AS_THREADS),
    case("paired_nccl", "1+1", || paired::need_only_the_stream::<NCCL>(&Rank::join())).with(&NCCL_ALONE).over_tcp(),
    case("paired_mixed", "2+1", || paired::mix_with_any_post(&Rank::join())),
    case("paired_host_sender", "2", || paired::follow_a_host_that_runs_ahead(&Rank::join())),
    case("paired_mismatch", "2", || paired::fail_if_the_lengths_differ(&Rank::join())).with(&[NO_THREAD]),
    case("paired_capture_hint", "1", || paired::are_named_by_a_refused_capture(&Rank::join())),
    case("hierarchy_2+2", "2+2", || Rank::run(plain_routes::hierarchy)),
    case("hierarchy_spread", "3+3", || Rank::run_on(|rank| rank % 3 / 2, plain_routes::hierarchy)).over_tcp(),
    case("hierarchy_pages", "2+2", || Rank::run(plain_routes::hierarchy)).with(&[SMALL_STAGING]).over_tcp(),
    case("hierarchy_host_buffers", "2+2", || Rank::run(plain_routes::hierarchy_meets_host_buffers)).over_tcp(),
    case("hierarchy_side_by_side", "2+2", || plain_routes::hierarchies_side_by_side(&Rank::join())),
    case("hierarchy_bits", "2+2", || plain_routes::hierarchy_keeps_its_bits(&Rank::join())).with(&FLAT_RING).over_tcp(),
    case("hierarchy_subteams", "2+2+2", || plain_routes::hierarchy_of_subteams(&Rank::join())).over_tcp(),
    case("hierarchy_no_flat_layer", "2+2", || Rank::run(plain_routes::hierarchy)).with(&[NO_FLAT_ALLREDUCE]).over_tcp(),
    case("hierarchy_failure", "2+2", || plain_routes::hierarchy_leaves_a_failed_calls_buffer_alone(&Rank::join()))
        .with(&[NO_THREAD, SMALL_STAGING])
        .over_tcp(),
    case("hierarchy_verdict", "2+2", || plain_routes::all_ranks_learn_a_verdict(&Rank::join())).over_tcp(),
    case("hierarchy_dead_coordinator", "2+2", || plain_routes::hierarchy_loses_a_rank(0)).over_tcp(),
    case("hierarchy_dead_participant", "2+2", || plain_routes::hierarchy_loses_a_rank(3)).over_tcp(),
    case("agreed_one_offer", "3", || Rank::run(agreed_route::takes_one_offer)).with(&[NO_THREAD]),
    case("agreed_host_buffers", "3", || Rank::run(agreed_route::meets_host_buffers)),
    case("agreed_root", "2", || Rank::run(agreed_route::lets_a_root_go)),
    case("agreed_forgotten", "2", || Rank::run(agreed_route::survives_a_forgotten_call)),
    case("agreed_repost", "3", || Rank::run(agreed_route::survives_a_repost)).with(&[NO_THREAD]),
    case("window_2", "2", || Rank::run(plain_windows::fused)).with(&NONE_MAPPED),
    case("window_4", "4", || Rank::run(plain_windows::fused)).with(&NONE_MAPPED),
    case("window_of_one", "3", || Rank::run_on(|rank| rank.min(1), plain_windows::fused)).with(&FIRST_NOT_MAPPED),
    case("window_spread", "3", || Rank::run_on(|rank| rank.min(1), plain_windows::fused)).with(&NONE_MAPPED),
    case("window_thread_ranks", "1", || Rank::run_as_threads(3, |rank| rank, plain_windows::fused)).with(&NONE_MAPPED),
    case("window_arithmetic", "2", || Rank::run(arithmetic::matches_the_hosts_bits)).with(&NONE_MAPPED),
    case("window_mixed", "3", || Rank::run(collectives::mixed)).with(&NONE_MAPPED),
    case("window_any_order", "3", || Rank::run(collectives::any_order)).with(&NONE_MAPPED),
    case("window_many_calls", "3", || Rank::run(plain_windows::serve_many_calls_at_once)).with(&NONE_MAPPED),
    case("window_bystander", "3", || Rank::run_on(|rank| rank, plain_windows::hold_up_no_other_call))
        .with(&[NONE_MAPPED[0], NO_THREAD]),
    case("window_budget", "2", || Rank::run(plain_windows::shrink_for_many_calls))
        .with(&[NONE_MAPPED[0], ("ALLHANDS_CUDA_WINDOW", "2m")]),
    case("window_without_stream_windows", "2", || Rank::run(plain_windows::are_used_again))
        .with(&[NONE_MAPPED[0], ("ALLHANDS_CUDA_WINDOW", "0")]),
    case("window_reuse", "2", || Rank::run(plain_windows::are_used_again)).with(&[NONE_MAPPED[0]]),
    case("window_hierarchy", "2+2", || Rank::run(plain_windows::hierarchy)).with(&NONE_MAPPED),
    case("window_hierarchy_of_one", "3+3", || Rank::run_on(|rank| rank % 3 / 2, plain_windows::hierarchy))
        .with(&FIRST_NOT_MAPPED)
        .over_tcp(),
    case("window_side_by_side", "2+2", || plain_routes::hierarchies_side_by_side(&Rank::join()))
        .with(&NONE_MAPPED)
        .over_tcp(),
    case("window_limit", "2", || Rank::run(plain_windows::spare_what_is_past_the_limit))
        .with(&[("ALLHANDS_CUDA_MAPPED", "4m")]),
    case("window_free_by_default", "2", || plain_windows::leave_memory_free_at_once(&Rank::join(), 600 << 20)),
    case("window_free_by_setting", "2", || plain_windows::leave_memory_free_at_once(&Rank::join(), 8 << 20))
        .with(&NONE_MAPPED),
    case("window_pool_memory", "3", || plain_windows::take_pool_memory(&Rank::join_on(|rank| rank))),
    case("window_full_card", "2", || Rank::run_twice(plain_windows::are_done_without_on_a_full_card))
        .with(&[NONE_MAPPED[0], ("ALLHANDS_CUDA_WINDOW", "256m")]),
    case("window_failure", "3", || plain_windows::pass_on_after_a_failure(&Rank::join())).with(&[
        NONE_MAPPED[0],
        SMALL_WINDOW,
        NO_THREAD,
    ]),
    case("window_silent_peer", "2", || plain_windows::outlast_a_silent_peer(&Rank::join(), 1))
        .with(&[NONE_MAPPED[0], NO_THREAD]),
    case("window_silent_launcher", "2", || plain_windows::outlast_a_silent_peer(&Rank::join(), 0))
        .with(&[NONE_MAPPED[0], NO_THREAD]),
    case("window_managed_memory", "3", || plain_windows::take_managed_memory(&Rank::join())).with(&[SMALL_WINDOW]),
    case("window_paired", "2+1", || paired::mix_with_any_post(&Rank::join())).with(&NONE_MAPPED).over_tcp(),
    case("window_uneven_mismatch", "2", || Rank::run(faults::uneven_mismatch)).with(&NONE_MAPPED),
    case("window_dead_rank", "2+2", || plain_routes::hierarchy_loses_a_rank(3)).with(&NONE_MAPPED).over_tcp(),
    case("window_illegal_address", "3", faults::illegal_address).with(&NONE_MAPPED),
    case("window_default_stream", "3", || Rank::run_twice(default_stream::comes_first::<FUSED>)).with(&NONE_MAPPED),
    case("window_and_free", "2", || Rank::run_twice(streams::survives_a_free)).with(&NONE_MAPPED),
    case("window_threads", "2", || Rank::run_twice(threads::eight_teams)).with(&NONE_MAPPED),
    case("nccl_first", "2+2", || plain_routes::nccl_comes_before_the_hierarchy(&Rank::join()))
        .with(&[NCCL_APART[0], NCCL_APART[1], NCCL_APART[2], ("UCC_TL_NCCL_TUNE", "bcast:inf")])
        .over_tcp(),
    case("nccl_lost", "1+1", || plain_routes::nccl_is_lost_with_a_team(&Rank::join())).with(&NCCL_ALONE).over_tcp(),
    case("nccl_launch_order", "1+1+1", || plain_routes::nccl_has_one_launch_order(&Rank::join()))
        .with(&[NCCL_APART[0], NCCL_APART[1], NCCL_APART[2], ("FAKE_NCCL_ONE_AT_A_TIME", "1")])
        .over_tcp(),
    case("nccl_nodes", "1+1", || Rank::run_twice(collectives::nccl)).with(&NCCL_APART),
    case("nccl_by_setting", "2", || Rank::run_twice(collectives::nccl)).with(&NCCL_FIRST),
    case("reused_address", "2", || Rank::run(memory::reused_address)),
    case("pool_memory", "2", || Rank::run_twice(memory::pool_memory)),
    case("nearly_full", "2", || Rank::run_twice(memory::nearly_full)),
    case("quite_full", "2", || Rank::run(memory::quite_full)),
    case("trim", "2", || Rank::run(memory::trim)),
    case("stream", "2", || Rank::run_twice(streams::keeps_order)),
    case("stream_in_own_context", "2", || Rank::run_twice(streams::keeps_order))
        .with(&[("ALLHANDS_CUDA_PRIVATE_CONTEXT", "n")]),
    case("stream_nodes", "1+1", || Rank::run_twice(streams::keeps_order)),
    case("stream_and_free", "2", || Rank::run_twice(streams::survives_a_free)),
    case("stream_and_free_and_plain", "2", || Rank::run_twice(streams::first_plain_post_meets_a_free))
        .with(&[("ALLHANDS_CUDA_WINDOW", "0")]),
    case("stream_and_free_nodes", "1+1", || Rank::run_twice(streams::survives_a_free)),
    case("stream_unpolled", "2", streams::is_released_unpolled),
    case("stream_unpolled_nodes", "1+1", streams::is_released_unpolled),
    case("default_stream_alone", "1", || Rank::run_twice(default_stream::comes_first::<FUSED>)),
    case("default_stream_fused", "3", || Rank::run_twice(default_stream::comes_first::<FUSED>)),
    case("default_stream_staged", "2+1", || Rank::run_twice(default_stream::comes_first::<STAGED>)),
    case("default_stream_nccl", "1+1", || Rank::run_twice(default_stream::comes_first::<NCCL>)).with(&NCCL_APART),
    case("default_stream_held_later", "2", || Rank::run_twice(default_stream::is_held_later)),
    case("default_stream_and_free", "2", || Rank::run_twice(default_stream::survives_a_free)),
    case("threads", "2", || Rank::run_twice(threads::eight_teams)),
    case("threads_nodes", "1+1", || Rank::run_twice(threads::eight_teams)).with(&[SMALL_STAGING]),
    case("threads_through_host", "2", || Rank::run_twice(threads::eight_teams)).with(&[("ALLHANDS_CUDA_WINDOW", "0")]),
    case("threads_as_ranks", "1", || Rank::run_as_threads(3, |rank| rank.min(1), threads::as_ranks)),
    case("illegal_address", "3", faults::illegal_address),
    case("illegal_address_nodes", "2+1", faults::illegal_address),
    case("mismatch", "3", || Rank::run(faults::mismatch)),
    case("uneven_mismatch", "2", || Rank::run(faults::uneven_mismatch)),
    case("overlong_buffer", "2", || Rank::run(faults::overlong_buffer)),
    case("timeout", "3", || Rank::run_twice(faults::timeout)),
    case("stall", "2", observation::stall::<false>).with(&[QUICK_STALL_REPORT]),
    case("stall_on_stream", "2", observation::stall::<true>).with(&[QUICK_STALL_REPORT]),
    case("stall_on_stream_nodes", "1+1", observation::stall::<true>).with(&[QUICK_STALL_REPORT]),
    case("spans", "2", || Rank::run_twice(observation::spans)),
    case("spans_nodes", "1+1", || Rank::run_twice(observation::spans)),
    case("dead_coordinator", "3", || faults::dead_rank(0)),
    case("dead_participant", "3", || faults::dead_rank(2)),
    case("late_rank_bits", "4", || arithmetic::is_the_same_with_a_late_rank(&Rank::join()))
        .with(&[("UCC_CL_BASIC_TUNE", "allreduce:@ring")]),
    case("whole_copy", "1+1", || Rank::run(memory::whole_copy)),
    case("route_windows_1", "1", || routes::windows(&Rank::join())).with(&[NO_THREAD]),
    case("route_windows_2", "2", || routes::windows(&Rank::join())).with(&[NO_THREAD]),
    case("route_windows_3", "3", || routes::windows(&Rank::join())).with(&[NO_THREAD, SMALL_WINDOW, TWO_SHOTS]),
    case("route_windows_4", "4", || routes::windows(&Rank::join())).with(&[NO_THREAD]),
    case("route_windows_8", "8", || routes::windows(&Rank::join())).with(&[NO_THREAD]),
    case("route_threads_2", "1", || Rank::run_as_threads(2, |_| 0, routes::windows)).with(&AS_THREADS),
    case("route_threads_3", "1", || Rank::run_as_threads(3, |rank| rank, routes::windows)).with(&AS_THREADS),
    case("route_threads_8", "1", || Rank::run_as_threads(8, |_| 0, routes::windows)).with(&AS_THREADS),
    case("route_arithmetic_2", "2", || arithmetic::matches_them_on_a_stream(&Rank::join())),
    case("route_arithmetic_3", "3", || arithmetic::matches_them_on_a_stream(&Rank::join())).with(&[HOST_IN_RANK_ORDER]),
    case("route_arithmetic_4", "4", || arithmetic::matches_them_on_a_stream(&Rank::join()))
        .with(&[HOST_IN_RANK_ORDER, TWO_SHOTS]),
    case("route_arithmetic_8", "8", || arithmetic::matches_them_on_a_stream(&Rank::join())).with(&[HOST_IN_RANK_ORDER]),
    case("route_nccl", "1+1", || routes::nccl(&Rank::join())).with(&NCCL_ALONE),
    case("route_host", "2+1", || routes::through_the_host(&Rank::join())),
    case("route_hierarchy", "2+2", || routes::hierarchy(&Rank::join())),
    case("route_no_flat_layer", "2+2", || routes::hierarchy(&Rank::join())).with(&[NO_FLAT_ALLREDUCE]).over_tcp(),
    case("route_mixed_2", "2", || routes::mixed::<true>(&Rank::join())).with(&[NO_THREAD]),
    case("route_mixed_3", "3", || routes::mixed::<true>(&Rank::join())).with(&[NO_THREAD]),
    case("route_mixed_4", "4", || routes::mixed::<true>(&Rank::join())).with(&[NO_THREAD]),
    case("route_mixed_8", "8", || routes::mixed::<true>(&Rank::join())).with(&[NO_THREAD]),
    case("route_mixed_nccl", "1+1", || routes::mixed::<false>(&Rank::join())).with(&NCCL_APART).over_tcp(),
    case("route_mixed_nodes", "2+2", || routes::mixed::<false>(&Rank::join())).over_tcp(),
    case("route_mixed_from_the_start", "3", || routes::mixed_from_the_start(&Rank::join())),
    case("route_joins_in_order", "3", || routes::joins_in_order(&Rank::join())),
    case("route_any_order", "3", || routes::plain_posts_in_any_order(&Rank::join())),
    case("route_come_and_go", "2", || Rank::run_twice(routes::come_and_go)),
    case("route_freed_at_once", "2", || memory::freed_at_once(&Rank::join())),
    case("route_one_order", "2", || streams::share_one_order(&Rank::join())),
    case("route_beside_held", "2", || streams::set_up_beside_a_held_stream(&Rank::join())),
    case("route_beside_held_nodes", "1+1", || streams::set_up_beside_a_held_stream(&Rank::join())).over_tcp(),
    case("route_after_private", "2", || streams::windows_follow_the_private_context(&Rank::join())),
    case("route_shapes", "3", || routes::random_shapes(&Rank::join())).with(&[SMALL_WINDOW]),
    case("route_shapes_nccl", "1+1+1", || routes::random_shapes(&Rank::join())).with(&NCCL_APART).over_tcp(),
    case("route_shapes_host", "2+1", || routes::random_shapes(&Rank::join())).over_tcp(),
    case("order_late_rank", "2", || order::survives_a_late_rank(&Rank::join())),
    case("order_swapped", "2", || order::is_checked(&Rank::join())),
    case("order_swapped_nccl", "1+1", || order::is_checked(&Rank::join())).with(&NCCL_APART).over_tcp(),
    case("order_one_capture", "2", || order::capture_on_one_rank_is_a_mismatch(&Rank::join())),
    case("order_init_before_route", "2", || order::init_before_route(&Rank::join())),
    case("order_pending_plain", "2", || order::pending_plain(&Rank::join())),
    case("order_dropped", "1+1", || order::later_call_is_dropped(&Rank::join())).with(&[NO_THREAD]).over_tcp(),
    case("order_stream_only", "2", || order::needs_only_the_stream(&Rank::join())).with(&[NO_THREAD]),
    case("order_crossing_tags", "2", || order::of_crossing_tags(&Rank::join())),
    case("route_first_post", "2", || streams::first_post_returns(&Rank::join())),
    case("route_none", "2", || streams::in_any_order(&Rank::join())).with(&[("ALLHANDS_CUDA_WINDOW", "0")]),
    case("route_beside_capture", "2", || streams::leave_a_capture_alone(&Rank::join())),
    case("route_capture_first", "2", || streams::capture_comes_first::<true>(&Rank::join())).with(&[NO_THREAD]),
    case("route_capture_first_nccl", "1+1", || streams::capture_comes_first::<false>(&Rank::join()))
        .with(&NCCL_ALONE)
        .over_tcp(),
    case("route_capture_refused", "2", || stream_faults::capture_is_refused(&Rank::join())),
    case("route_mismatch", "3", || stream_faults::mismatch(&Rank::join())).with(&[NO_THREAD]),
    case("route_mismatch_threads", "1", || Rank::run_as_threads(3, |_| 0, stream_faults::mismatch)).with(&AS_THREADS),
    case("route_mismatch_nccl", "1+1+1", || stream_faults::mismatch(&Rank::join())).with(&NCCL_ALONE).over_tcp(),
    case("route_uneven_mismatch", "2", || stream_faults::uneven_mismatch(&Rank::join())).with(&[NO_THREAD]),
    case("route_uneven_mismatch_nccl", "1+1", || stream_faults::uneven_mismatch(&Rank::join()))
        .with(&NCCL_ALONE)
        .over_tcp(),
    case("route_timeout", "3", || stream_faults::timeout(&Rank::join())).with(&[NO_THREAD]),
    case("route_timeout_threads", "1", || Rank::run_as_threads(3, |_| 0, stream_faults::timeout)).with(&AS_THREADS),
    case("route_dead_rank", "3", || stream_faults::dead_rank_in_a_graph(Rank::join())).with(&[NO_THREAD]),
    case("route_dead_rank_nccl", "1+1", || stream_faults::dead_rank_in_a_graph(Rank::join()))
        .with(&NCCL_ALONE)
        .over_tcp(),
    case("route_dead_at_the_start", "3", stream_faults::dead_rank_at_the_start).with(&[NO_THREAD]),
    case("route_keeps_buffers", "2", || stream_faults::keeps_the_buffers(&Rank::join())),
    case("route_graph_beside_a_call", "1", || Rank::run_as_threads(2, |_| 0, stream_faults::graph_beside_a_call))
        .with(&AS_THREADS),
];

/// UCX's CUDA support needs more than the fake has. It keeps some GPU memory, so that is not checked.
const REAL_CASES: &[Case] = &[
    case("direct_unpinned", "1+1", || memory::direct_needs_no_pinned_memory(&Rank::join())).with_gpu_memory_in_ucx(),
    case("direct_1+1", "1+1", || collectives::staged(&Rank::join())).with_gpu_memory_in_ucx(),
    case("direct_2+2", "2+2", || collectives::staged(&Rank::join())).with_gpu_memory_in_ucx(),
    case("direct_mixed", "2+1", || collectives::mixed(&Rank::join())).with_gpu_memory_in_ucx(),
    case("direct_messages", "1+1", || messages::go_round_a_ring(&Rank::join())).with_gpu_memory_in_ucx(),
    case("direct_threads", "1+1", || threads::eight_teams(&Rank::join())).with_gpu_memory_in_ucx(),
    case("direct_stream", "1+1", || streams::survives_a_free(&Rank::join())).with_gpu_memory_in_ucx(),
];

/// These need settings that only the fake has, or its several GPUs.
const FAKE_CASES: &[Case] = &[
    case("unmapped_by_known_buffers", "2", || memory::unmapped_by_later_calls(&Rank::join_on(|rank| rank), 1 << 20))
        .with(&[("ALLHANDS_CUDA_MAPPED", "16m")]),
    case("unmapped_after_streams", "2", || memory::unmapped_only_after_calls_on_streams(&Rank::join_on(|rank| rank)))
        .with(&[("ALLHANDS_CUDA_PRIVATE_CONTEXT", "n")]),
    case("unmapped_by_windows", "2", || memory::unmapped_by_later_calls(&Rank::join_on(|rank| rank), 5 << 20))
        .with(&[("ALLHANDS_CUDA_MAPPED", "16m")]),
    case("pinned_short", "1+1", || Rank::run(memory::pinned_short)).with(&[("FAKE_CUDA_PINNABLE", "600000")]),
    case("pinned_gone", "1+1", || Rank::run(memory::pinned_gone)).with(&[("FAKE_CUDA_PINNABLE", "1000")]),
    case("slow_driver", "3", || Rank::run(collectives::slow_driver)).with(&[("FAKE_CUDA_DELAY", "{rank}0000")]),
    case("route_spread", "4", || routes::windows(&Rank::join_on(|rank| rank))).with(&[
        NO_THREAD,
        SMALL_WINDOW,
        TWO_SHOTS,
    ]),
    case("route_no_ipc", "2", || Rank::run_on(|rank| rank, routes::fall_back::<NCCL>))
        .with(&[("FAKE_CUDA_NO_IPC", "{rank}")]),
    case("nccl_without_ipc", "2", || Rank::run_on(|rank| rank, plain_routes::nccl_follows_a_failed_mapping))
        .with(&[("FAKE_CUDA_NO_IPC", "{rank}")]),
    case("nccl_stale_offer", "2", || Rank::run_on(|rank| rank, plain_routes::nccl_survives_a_stale_offer))
        .with(&[("FAKE_CUDA_NO_IPC", "{rank}")]),
    case("nccl_without_exports", "2", || Rank::run_on(|rank| rank, plain_routes::nccl_follows_a_failed_mapping))
        .with(&[("FAKE_CUDA_NO_EXPORT", "{rank}")]),
    case("nccl_not_everywhere", "3", || Rank::run_on(|rank| rank, plain_routes::kernels_serve_if_a_rank_lacks_nccl))
        .with(&[("UCC_TL_NCCL_TUNE", "inf"), ("FAKE_NCCL_VERSION", "2{rank}900")]),
    case("route_no_ipc_or_nccl", "2", || Rank::run(routes::fall_back::<STAGED>)).with(&[("FAKE_CUDA_NO_IPC", "1")]),
    case("route_old_card", "2", || Rank::run(stream_faults::old_card)).with(&[("FAKE_CUDA_MAJOR", "6")]),
    case("route_pinned_gone", "1+1", || Rank::run(memory::pinned_gone_on_a_stream))
        .with(&[("FAKE_CUDA_PINNABLE", "600000")]),
    case("order_two_threads", "2", || order::of_two_threads_on_a_stream(&Rank::join()))
        .with(&[("FAKE_CUDA_DELAY", "20")]),
    case("stub_driver", "2", faults::stub_driver).with(&[("FAKE_CUDA_VERSION", "0")]),
    case("old_driver", "2", faults::old_driver).with(&[("FAKE_CUDA_VERSION", "11080")]),
    case("sticky_226", "2", faults::other_sticky_error).with(&[("FAKE_CUDA_FAULT", "226")]),
    case("sticky_721", "2", faults::other_sticky_error).with(&[("FAKE_CUDA_FAULT", "721")]),
    case("sticky_810", "2", faults::other_sticky_error).with(&[("FAKE_CUDA_FAULT", "810")]),
    case("sticky_911", "2", faults::other_sticky_error).with(&[("FAKE_CUDA_FAULT", "911")]),
];

fn main() -> ExitCode {
    let is_real = env::var_os("ALLHANDS_TEST_GPU").is_some();
    let cases = || CASES.iter().chain(if is_real { REAL_CASES } else { FAKE_CASES });
    if let Ok(name) = env::var("ALLHANDS_TEST_CASE") {
        (cases().find(|case| case.name == name).expect("a known case").body)();
        return ExitCode::SUCCESS;
    }
    let filters: Vec<_> = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_wanted =
        |variant: &Variant| filters.is_empty() || filters.iter().any(|filter| variant.name().contains(filter));
    let mut variants: Vec<_> = cases().flat_map(Case::variants).filter(is_wanted).collect();
    let wanted = variants.len();
    for network in Network::OF_UCX {
        if variants.iter().any(|variant| variant.network == Some(network))
            && let Some(reason) = network.why_unavailable()
        {
            println!("the cases over {} are left out: {reason}", network.name());
            variants.retain(|variant| variant.network != Some(network));
        }
    }
    let fake = (!is_real && !variants.is_empty()).then(build_fake);
    let failures = variants.iter().filter(|variant| !passes(variant, fake.as_deref())).count();
    println!("{} cases, {failures} failed, {} left out", variants.len(), wanted - variants.len());
    if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn passes(variant: &Variant, fake: Option<&Path>) -> bool {
    let case = variant.case;
    let (ranks, started) = (case.nodes.split('+').map(|ranks| ranks.parse::<usize>().unwrap()).sum(), Instant::now());
    let launcher = Launcher::new(ranks).time_limit(TIME_LIMIT);
    let launcher = if case.nodes.contains('+') { launcher.nodes(case.nodes.parse().unwrap()) } else { launcher };
    let command = |rank: usize| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.env("ALLHANDS_TEST_CASE", case.name).env("UCC_CONFIG_FILE", "");
        command.envs(variant.network.map(Network::settings).unwrap_or_default());
        command.envs(case.settings.iter().map(|(name, value)| (name, value.replace("{rank}", &rank.to_string()))));
        command.envs(fake.map(|folder| ("LD_LIBRARY_PATH", folder)));
        command
    };
    let code = launcher.start(command).and_then(|mut ranks| ranks.wait()).unwrap().exit_code();
    let result = if code == 0 { "ok".to_owned() } else { format!("FAILED with status {code}") };
    println!("case {} ... {result} ({:.1?})", variant.name(), started.elapsed());
    code == 0
}

fn build_fake() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("fake-gpu");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gpu/fake/build");
    assert!(Command::new(script).arg(&folder).status().unwrap().success());
    folder
}
