//! What the commands that need no job print.

use std::process::Command;

/// The output of `allhands` for nodes with two sockets, and with no other settings than `variables`.
fn allhands(arguments: &str, variables: &[(&str, &str)]) -> String {
    let mut command = Command::new("timeout");
    command.args(["60", env!("CARGO_BIN_EXE_allhands")]).args(arguments.split(' '));
    command.env_clear().env("ALLHANDS_TOPOLOGY", "2").envs(variables.iter().copied());
    let output = command.output().unwrap();
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn simulate_runs_the_plan_that_info_names() {
    for (call, variables) in [
        ("--ranks 256 -c allreduce -d bfloat16 -b 4 -e 4", &[][..]),
        ("--ranks 64 -c reduce_scatter -o compose -b 2 -e 2", &[]),
        ("--ranks 64 -c allreduce -b 2 -e 2", &[("ALLHANDS_REPRODUCIBLE", "y")]),
        ("--ranks 8 --nodes 8 -c reduce -o avg -b 1M", &[]),
        ("--ranks 8 --nodes 2 -c reduce_scatter -d float16 -o avg -b 1M", &[]),
        ("--ranks 8 --nodes 2 -c allreduce -b 1M", &[("UCC_TLS", "self,shm,ucp")]),
    ] {
        let info = allhands(&format!("info call {call}"), variables);
        let (title, algorithm) = info.lines().next().unwrap().split_once(": ").unwrap();
        let fragments = info.split_once("Pipeline: ").and_then(|(_, rest)| rest.split(' ').next());
        let pipeline = fragments.map_or(":".to_owned(), |fragments| format!(" in {fragments} fragments"));
        let simulated = allhands(&format!("simulate {call}"), variables);
        assert!(simulated.starts_with(&format!("{title}\n{algorithm}{pipeline}")), "{info}{simulated}");
    }
}

#[test]
fn within_a_node_the_model_picks_the_layer_unless_a_setting_does() {
    const BY_TIME: &str = "within a node the layers compete by modelled time";
    const BY_SCORE: &str = "the hier layer has the higher score";
    for (call, variables, layer, reason) in [
        ("-c allgatherv", &[][..], "basic", BY_TIME),
        ("-c allreduce", &[], "hier", BY_TIME),
        ("-c allgatherv", &[("UCC_CL_HIER_TUNE", "bcast:inf")], "basic", BY_TIME),
        ("-c allgatherv", &[("UCC_CL_HIER_TUNE", "50")], "hier", BY_SCORE),
        ("-c allgatherv", &[("UCC_CL_BASIC_TUNE", "20")], "hier", BY_SCORE),
        ("-c allgatherv", &[("UCC_CLS", "hier")], "hier", BY_SCORE),
        ("-c allgatherv", &[("UCC_CL_HIER_TUNE", "allgatherv:@gab")], "hier", "rule names this algorithm"),
        ("-c allreduce", &[("UCC_CL_BASIC_TUNE", "inf")], "basic", "gives the basic layer the higher score"),
        ("-c allreduce", &[("UCC_CLS", "basic")], "basic", "UCC_CLS leaves the hier layer out"),
        ("-c allgatherv --nodes 2", &[], "hier", BY_SCORE),
    ] {
        let info = allhands(&format!("info call --ranks 128 -b 2 -e 2 {call}"), variables);
        assert!(info.contains(&format!("* {layer}")) && info.contains(reason), "{variables:?}: {info}");
    }
}

#[test]
fn the_help_gives_the_real_defaults() {
    let help = allhands("perftest --help", &[]);
    assert!(help.contains("[default: 128, or -e if that is less]") && help.contains("libmpi.so.40"), "{help}");
}
