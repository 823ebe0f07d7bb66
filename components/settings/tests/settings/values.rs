//! What each kind of value means.

use std::time::Duration;

use allhands_schedule::Collective::{self, Allreduce, Bcast, Reduce};
use allhands_schedule::Order;
use allhands_settings::Memory::{Cuda, CudaManaged, Host};
use allhands_settings::{
    AlgorithmChoice, AlgorithmId, Level, Pipelining, Placement, Rule, TransportName, parse_size, printable,
};

use crate::{config, settings};

#[test]
fn sizes() {
    for (text, bytes) in [("0", 0), ("7b", 7), ("4k", 4096), ("1M", 1 << 20), ("2gb", 2 << 30), ("3 KiB", 3072)] {
        assert_eq!(parse_size(text), Ok(bytes));
    }
    assert_eq!(parse_size("INF"), Ok(usize::MAX));
    for text in ["", "k", "-1", "1.5m", "4x", "4ib", "16777216t", "99999999999999999999"] {
        assert!(parse_size(text).is_err(), "{text}");
    }
}

#[test]
fn a_rule_covers_only_calls_that_meet_every_field() {
    let rule: Rule = "@Ring:[2-4,8]:0-4k,1m-inf:AllReduce,bcast:inf:host,cuda-managed".parse().unwrap();
    assert_eq!((rule.score, &rule.algorithm), (Some(u32::MAX), &Some(AlgorithmChoice::Name("ring".to_owned()))));
    assert_eq!(rule.to_string(), "allreduce,bcast:0-4k,1m-inf:host,cuda_managed:[2-4,8]:inf:@ring");
    assert_eq!(rule.all_collectives().collect::<Vec<_>>(), [Allreduce, Bcast]);
    assert!(rule.covers(Allreduce, 4095, Host, 4) && rule.covers(Bcast, usize::MAX, CudaManaged, 8));
    assert!(!rule.covers(Reduce, 0, Host, 4) && !rule.covers(Bcast, 4096, Host, 4));
    assert!(!rule.covers(Bcast, 0, Cuda, 4) && !rule.covers(Bcast, 0, Host, 5));

    let open: Rule = "@1".parse().unwrap();
    assert_eq!((open.score, &open.algorithm), (None, &Some(AlgorithmChoice::Index(1))));
    assert!(
        open.all_collectives().eq(Collective::ALL)
            && open.collectives().count() == 16
            && open.covers(Reduce, 9, Cuda, 1)
    );
}

#[test]
fn each_algorithm_name_parses_to_its_own_id() {
    for &id in AlgorithmId::ALL {
        assert_eq!(id.name().to_uppercase().parse::<AlgorithmChoice>().unwrap().id(), Some(id));
    }
    assert_eq!("Rung".parse::<AlgorithmChoice>().unwrap().id(), None);
}

#[test]
fn each_pipeline_setting_has_its_own_field() {
    let tuning = settings(&[
        ("UCC_CL_HIER_ALLREDUCE_RAB_PIPELINE", "thresh=64k:fragsize=1m:nfrags=3:pdepth=4:ordered"),
        ("UCC_CL_HIER_BCAST_2STEP_PIPELINE", "thresh=0"),
        ("UCC_TL_UCP_REDUCE_SRG_KN_PIPELINE", "n"),
    ])
    .tuning;
    let fixed = |threshold, fragment_bytes, min_fragments, depth, order| Pipelining::Fixed {
        threshold,
        fragment_bytes,
        min_fragments,
        depth,
        order,
    };
    assert_eq!(tuning.rab, fixed(65536, 1 << 20, 3, 4, Order::Ordered));
    assert_eq!(tuning.bcast_2step, fixed(0, usize::MAX, 2, 2, Order::Sequential));
    assert_eq!(tuning.reduce_srg, Pipelining::Off);
    assert_eq!([tuning.split_rail, tuning.reduce_2step, tuning.allreduce_sra], [Pipelining::Auto; 3]);
}

#[test]
fn radixes() {
    let own = ("UCC_TL_UCP_ALLREDUCE_KN_RADIX", "0-8k:host:8,3");
    let radix = settings(&[own]).tuning.radix;
    assert_eq!((radix[Allreduce as usize], radix[Bcast as usize]), (Some(3), None));
    assert_eq!(settings(&[own, ("UCC_TL_UCP_KN_RADIX", "5")]).tuning.radix, [Some(5); 16]);
}

#[test]
fn layers_narrow_the_transports() {
    let allowed = |vars: &[_]| {
        let transports = settings(vars).transports;
        let allowed = TransportName::ALL.into_iter().filter(|&transport| transports.allows(transport));
        let mark = |transport| if transports.names(transport) { "!" } else { "" };
        allowed.map(|transport| format!("{transport}{}", mark(transport))).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(allowed(&[]), "self shm tcp ucp cuda nccl mpi");
    assert_eq!(allowed(&[("UCC_TLS", "^sharp,nccl,SHM")]), "self tcp ucp cuda mpi");
    assert_eq!(allowed(&[("UCC_TLS", "ucp, self")]), "self! ucp!");
    let lists = [("UCC_TLS", "^cuda"), ("UCC_CL_BASIC_TLS", "shm,cuda"), ("UCC_CL_HIER_TLS", "tcp")];
    assert_eq!(allowed(&lists), "shm! tcp!");
    assert_eq!(allowed(&[&lists[..], &[("UCC_CLS", "basic")]].concat()), "shm!");
    assert_eq!(allowed(&[("UCC_CL_BASIC_TLS", "^nccl,shm")]), "self tcp ucp cuda mpi");
    assert_eq!(allowed(&[("UCC_CL_BASIC_TLS", "^nccl"), ("UCC_TLS", "^tcp")]), "self shm ucp cuda mpi");
    assert_eq!(allowed(&[("UCC_CL_BASIC_TLS", "^nccl"), ("UCC_CLS", "hier")]), "self shm tcp ucp cuda nccl mpi");
    assert_eq!(allowed(&[("UCC_CL_HIER_TLS", "^nccl")]), "self shm tcp ucp cuda nccl mpi");
    assert_eq!(allowed(&[("UCC_TLS", "nccl")]), "shm tcp nccl!");
    assert_eq!(allowed(&[("UCC_CL_BASIC_TLS", "cuda,shm")]), "shm! tcp cuda!");
    assert_eq!(allowed(&[("UCC_TLS", "nccl,ucp")]), "ucp! nccl!");
    assert_eq!(allowed(&[("UCC_TLS", "nccl,mpi")]), "shm nccl! mpi!");
}

#[test]
fn an_unknown_transport_is_a_warning() {
    let mut config = config(&[("UCC_CL_BASIC_TLS", "shm,upc")]).unwrap();
    let notes = config.take_notes();
    let [note] = &notes[..] else { panic!("{notes:?}") };
    assert_eq!(note.level, Level::Warn);
    assert!(note.text.starts_with("UCC_CL_BASIC_TLS: bad value 'upc'; expected one of self, shm"), "{note:?}");
    assert!(config.settings().transports.names(TransportName::Shm));
}

#[test]
fn placements() {
    let nodes = |text: &str, size| {
        let placement: Placement = text.parse().unwrap();
        (0..size).map(|rank| placement.node_of(rank, size).ok()).collect::<Vec<_>>()
    };
    assert_eq!(nodes("2", 4), [0, 0, 1, 1].map(Some));
    assert_eq!(nodes("3", 5), [0, 0, 1, 1, 2].map(Some));
    assert_eq!(nodes("3+1", 4), [0, 0, 0, 1].map(Some));
    assert_eq!(nodes("0,1,0,1", 4), [0, 1, 0, 1].map(Some));
    for misfit in ["4", "3+1", "1+1", "0,1", "0,1,0,1"] {
        assert_eq!(nodes(misfit, 3), [None; 3], "{misfit}");
    }
}

#[test]
fn the_remaining_kinds() {
    let settings = settings(&[
        ("UCC_COLL_TRACE", "POLL"),
        ("ALLHANDS_TIMEOUT", "0.25"),
        ("ALLHANDS_STALL_REPORT", "0"),
        ("ALLHANDS_SUMMARY", "Yes"),
        ("ALLHANDS_TOPOLOGY", "2x4"),
        ("ALLHANDS_NET", "lo, 127.0.0.0/8,::1/128"),
        ("ALLHANDS_RENDEZVOUS", "[::1]:29500"),
    ]);
    assert_eq!((settings.coll_trace, settings.summary), (Level::Trace, true));
    assert_eq!((settings.timeout, settings.stall_report), (Some(Duration::from_millis(250)), None));
    assert_eq!(settings.topology, Some(vec![2, 4]));
    assert_eq!(settings.net, ["lo", "127.0.0.0/8", "::1/128"]);
    assert_eq!(settings.rendezvous.as_deref(), Some("[::1]:29500"));
}

#[test]
fn a_bad_value_names_the_variable_the_token_and_the_choices() {
    for (name, value, token, choice) in [
        ("OMPI_UCC_CLS", "basic,heir", "heir", "hier"),
        ("UCC_CLS", "doca_urom", "doca_urom", "basic"),
        ("UCC_TUNE", "bcast:0#alreduce:0", "alreduce", "allreduce"),
        ("UCC_TUNE", "bcast,redcue:0", "redcue", "reduce"),
        ("UCC_TUNE", "bcast:0-4k", "bcast:0-4k", "score"),
        ("UCC_TUNE", "4k-1k:0", "4k-1k", "rising"),
        ("UCC_TUNE", "bcast:0:reduce:1", "reduce", "'#'"),
        ("UCC_TUNE", "[]:0", "", "2-4"),
        ("UCC_CL_HIER_ALLREDUCE_RAB_PIPELINE", "depth=2", "depth=2", "pdepth"),
        ("UCC_CL_HIER_ALLREDUCE_RAB_PIPELINE", "pdepth=0", "0", "from 1"),
        ("UCC_CL_HIER_ALLREDUCE_RAB_PIPELINE", "fragsize=0", "0", "at least 1"),
        ("UCC_TL_UCP_BCAST_KN_RADIX", "1", "1", "auto"),
        ("ALLHANDS_NODES", "3+0", "3+0", "3+1"),
        ("ALLHANDS_TOPOLOGY", "2x2x2x2", "2x2x2x2", "three"),
        ("ALLHANDS_NET", "127.0.0.1/33", "127.0.0.1/33", "CIDR"),
        ("ALLHANDS_RENDEZVOUS", "localhost", "localhost", "host:port"),
        ("ALLHANDS_TIMEOUT", "nan", "nan", "seconds"),
        ("ALLHANDS_TIMEOUT", "1e30", "1e30", "seconds"),
        ("ALLHANDS_LINK_TIMEOUT", "0.5", "0.5", "from 1"),
        ("ALLHANDS_ON_ERROR", "a\x1b[2J\nb", "a\\u{1b}[2J\\nb", "return"),
    ] {
        let message = config(&[(name, value)]).unwrap_err().to_string();
        let choices = message.strip_prefix(&format!("{name}: bad value '{token}'; "));
        assert!(choices.is_some_and(|choices| choices.contains(choice)), "{message}");
    }
}

#[test]
fn printable_keeps_text_and_escapes_the_rest() {
    assert_eq!(printable("nœud 'a'\t\u{202e}"), "nœud 'a'\\t\\u{202e}");
}

#[test]
fn the_port_range_is_ucxs_unless_it_is_set() {
    let range = |ours, ucx| {
        let range = settings(&[("ALLHANDS_PORT_RANGE", ours), ("UCX_TCP_PORT_RANGE", ucx)]).port_range;
        range.map(|range| (range.first, range.last, range.is_inherited))
    };
    assert_eq!(range("", "11000-11100"), Some((11000, 11100, true)));
    assert_eq!(range("2000 - 2010", "11000-11100"), Some((2000, 2010, false)));
    assert_eq!(range("2000", ""), Some((2000, 2000, false)));
    assert_eq!([range("any", "11000-11100"), range("auto", "0"), range("auto", "nonsense")], [None; 3]);
    for bad in ["20-10", "0-10", "1-70000", "1,2", "-5"] {
        let error = config(&[("ALLHANDS_PORT_RANGE", bad)]).unwrap_err().to_string();
        assert!(error.contains("ALLHANDS_PORT_RANGE") && error.contains("FIRST-LAST"), "{error}");
    }
}
