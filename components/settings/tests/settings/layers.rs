//! Which value wins, and what becomes of names that are not ours.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, time::Duration};

use allhands_settings::{Config, Error, Level, OnError, Settings, Transports, Tuning};

use crate::{Home, config, settings};

#[test]
fn defaults() {
    let defaults = Settings::default();
    assert_eq!(defaults.tuning, Tuning::default());
    assert_eq!(defaults.transports, Transports::default());
    assert_eq!((defaults.log_level, defaults.on_error, defaults.timeout), (Level::Warn, OnError::Abort, None));
    assert_eq!(defaults.stall_report, Some(Duration::from_secs(60)));
    assert_eq!((defaults.link_timeout.as_secs(), defaults.start_timeout.as_secs()), (30, 120));
    assert_eq!(defaults.unexpected_limit, 1 << 30);
}

#[test]
fn each_source_beats_those_below_it() {
    let home = Home::with("UCC_LOG_LEVEL=error");
    let level = |vars: &[_]| home.config(vars).unwrap().settings().log_level;
    let plain = ("UCC_LOG_LEVEL", "diag");
    let prefixed = ("OMPI_UCC_LOG_LEVEL", "info");
    assert_eq!(level(&[("TORCH_UCC_LOG_LEVEL", "nonsense")]), Level::Error);
    assert_eq!(level(&[("UCC_LOG_LEVEL", "")]), Level::Warn);
    assert_eq!(level(&[plain]), Level::Diag);
    assert_eq!(level(&[plain, prefixed]), Level::Info);
    assert_eq!(level(&[prefixed, plain]), Level::Info);

    let mut config = home.config(&[prefixed]).unwrap();
    config.set("UCC_LOG_LEVEL", "trace").unwrap();
    config.set("LOG_LEVEL", "debug").unwrap();
    assert!(config.set("LOG_LEVEL", "loud").is_err());
    assert_eq!(config.settings().log_level, Level::Debug);
}

#[test]
fn a_full_name_beats_a_short_one_only_from_the_same_source() {
    let scores = |tuning: Tuning| (tuning.ucp_rules[0].score, tuning.hier_rules[0].score);
    assert_eq!(scores(settings(&[("UCC_TL_UCP_TUNE", "1"), ("UCC_TUNE", "2")]).tuning), (Some(1), Some(2)));
    assert_eq!(scores(settings(&[("UCC_TL_UCP_TUNE", "1"), ("OMPI_UCC_TUNE", "2")]).tuning), (Some(2), Some(2)));
}

#[test]
fn components_are_addressed_as_in_ucc() {
    let mut config = Config::default();
    config.set_in(Some("tl/ucp"), "TUNE", "7").unwrap();
    for hint in ["ESTIMATED_NUM_EPS", "ESTIMATED_NUM_PPN", "NODE_LOCAL_ID"] {
        config.set_in(None, hint, "4").unwrap();
    }
    assert_eq!(config.take_notes(), []);
    let tuning = config.settings().tuning;
    assert_eq!((tuning.ucp_rules[0].score, tuning.hier_rules.len()), (Some(7), 0));

    config.set_in(Some("tl/sharp"), "DEVICES", "mlx5_0").unwrap();
    assert!(matches!(config.set_in(Some("tl/x"), "TUNE", "1"), Err(Error::UnknownComponent { .. })));
    assert!(matches!(config.set_in(Some("cl/hier"), "TUNE", "x"), Err(Error::BadValue { .. })));
    let misspelt = config.set_in(Some("tl/ucp"), "TUEN", "1");
    assert!(matches!(misspelt, Err(Error::UnknownSetting { nearest: "UCC_TL_UCP_TUNE", .. })));
}

#[test]
fn a_misspelt_name_draws_a_warning_with_the_nearest() {
    for (wrong, right) in [
        ("UCC_LOGLEVEL", "UCC_LOG_LEVEL"),
        ("OMPI_UCC_COL_TRACE", "UCC_COLL_TRACE"),
        ("UCC_TL_CUDA_TUN", "UCC_TL_CUDA_TUNE"),
        ("UCC_TIMEOUT", "ALLHANDS_TIMEOUT"),
        ("ALLHANDS_NODE", "ALLHANDS_NODES"),
    ] {
        let notes = config(&[(wrong, "1")]).unwrap().take_notes();
        let [note] = &notes[..] else { panic!("{notes:?}") };
        assert!(note.level == Level::Warn && note.text.starts_with(wrong) && note.text.ends_with(right), "{note:?}");
    }
}

#[test]
fn other_variables_draw_nothing() {
    let vars =
        ["ALLHANDS_RANK", "ALLHANDS_SIZE", "ALLHANDS_JOB", "ALLHANDS_TEST_X", "UCC_HOME", "OMPI_MCA_pml", "PATH"];
    assert_eq!(config(&vars.map(|name| (name, "1"))).unwrap().take_notes(), []);
}

#[test]
fn pytorchs_own_variables_draw_nothing() {
    let notes = |name| Config::from_vars([(name, "1")], Some("TORCH"), None).unwrap().take_notes();
    for name in ["TORCH_UCC_BLOCKING_WAIT", "TORCH_UCC_BCAST_BLOCKING_WAIT", "TORCH_UCC_SHARED_COMM"] {
        assert_eq!(notes(name), []);
    }
    assert_eq!((notes("TORCH_UCC_LOGLEVEL").len(), notes("UCC_SHARED_COMM").len()), (1, 1));
}

#[test]
fn all_that_only_ucc_has_shares_one_note() {
    let vars = [
        ("UCC_TL_UCP_NPOLLS", "3"),
        ("UCC_CL_HIER_NODE_SBGP_TLS", "ucp"),
        ("UCC_TL_RCCL_TUNE", "0"),
        ("UCC_CL_BASIC_LOG_LEVEL", "info"),
        ("UCC_TLS", "ucp,sharp"),
        ("UCC_TL_UCP_ALLREDUCE_KN_RADIX", "0-8k:host:8"),
    ];
    let mut config = config(&vars).unwrap();
    let notes = config.take_notes();
    let [note] = &notes[..] else { panic!("{notes:?}") };
    assert!(note.level == Level::Info && vars.iter().all(|(name, _)| note.text.contains(name)), "{note:?}");
    assert_eq!(config.take_notes(), []);
}

#[test]
fn a_path_that_is_not_utf8_is_refused_rather_than_changed() {
    let with_value = |name| Config::from_vars([(name, OsStr::from_bytes(b"/caf\xe9"))], None, None);
    assert!(with_value("ALLHANDS_TRACE_DIR").unwrap_err().to_string().contains("UTF-8"));
    assert!(with_value("PWD").is_ok());
}

#[test]
fn what_is_printed_reads_back() {
    let original =
        config(&[("UCC_TUNE", "bcast:0 # allreduce:@1"), ("UCC_LOG_FILE", "a #b"), ("UCC_CLS", "hier")]).unwrap();
    for with_help in [false, true] {
        let mut copy = Home::with(original.render(with_help)).config(&[]).unwrap();
        assert_eq!(copy.settings(), original.settings());
        assert_eq!(copy.take_notes(), []);
    }
}
