//! The kinds of outcome that a transport has given. Plans are checked only in the simulator, so that must give them all.

use std::collections::BTreeSet;
use std::sync::Mutex;

use allhands_schedule::Fault;

/// What the contract allows each call to give. Only a test that follows a token counts, so none gives `Pending`.
const ALLOWED: [(&str, &str); 8] = [
    ("post_send", "Sent Pending Lost Garbled SendRefused OutOfMemory"),
    ("test_send", "Sent Cancelled Lost Garbled SendRefused OutOfMemory"),
    ("post_receive", "Chunk InDestination Pending Mismatch Revoked Lost Garbled OutOfMemory"),
    ("test_receive", "Chunk InDestination Cancelled Mismatch Revoked Lost Garbled OutOfMemory"),
    // A cancelled operation may still succeed.
    ("cancel", "Sent Received"),
    ("probe", "Arrived NotYet MustPost Mismatch Lost Garbled OutOfMemory"),
    ("release", "Valid Revoked"),
    ("take_send_buffer", "Some None OutOfMemory"),
];

static SEEN: Mutex<BTreeSet<(&str, &str)>> = Mutex::new(BTreeSet::new());

/// Notes what a call has given. `name` tells its successes apart.
pub fn record<T>(call: &'static str, outcome: &Result<T, Fault>, name: impl FnOnce(&T) -> &'static str) {
    let kind = match outcome {
        Ok(success) => name(success),
        Err(Fault::Mismatch(_)) => "Mismatch",
        Err(Fault::Lost(_)) => "Lost",
        Err(Fault::Garbled(_)) => "Garbled",
        Err(Fault::Revoked(_)) => "Revoked",
        Err(Fault::Cancelled) => "Cancelled",
        Err(Fault::SendRefused(_)) => "SendRefused",
        Err(Fault::OutOfMemory) => "OutOfMemory",
        Err(Fault::Reduction) => panic!("{call} blames a reduction"),
    };
    SEEN.lock().unwrap().insert((call, kind));
}

/// A line for each kind that this process has seen.
pub fn report() -> String {
    SEEN.lock().unwrap().iter().map(|(call, kind)| line(call, kind) + "\n").collect()
}

/// Whether the simulator has given all that the contract allows, and all that each real rig has given. Prints the gaps.
pub fn are_covered(simulated: &BTreeSet<String>, real: &[(&str, BTreeSet<String>)]) -> bool {
    let allowed = ALLOWED.iter().flat_map(|(call, kinds)| kinds.split(' ').map(|kind| line(call, kind)));
    let mut is_covered = true;
    for (source, kinds) in real.iter().chain([&("the contract", allowed.collect())]) {
        for kind in kinds.difference(simulated) {
            println!("FAILED: {source} has an outcome that the simulator never gave: {kind}");
            is_covered = false;
        }
    }
    is_covered
}

fn line(call: &str, kind: &str) -> String {
    format!("{call}: {kind}")
}
