//! Whether a message goes eagerly or by rendezvous.

use super::context::Findings;
use super::ffi::{UCP_AM_SEND_FLAG_EAGER, UCP_AM_SEND_FLAG_RNDV};

/// From this size on a rendezvous pays, if it reaches the destination without a copy.
const RENDEZVOUS_BYTES: usize = 128 << 10;
/// What a segment of UCX's TCP holds, at the size that [`context`](super::context) asks for.
const TCP_SEGMENT_BYTES: usize = 256 << 10;

/// The flag of a send. `None` leaves the choice to UCX.
pub(super) fn for_message(findings: &Findings, len: usize, is_on_device: bool) -> Option<u32> {
    if len < RENDEZVOUS_BYTES {
        return None;
    }
    if is_on_device {
        return Some(UCP_AM_SEND_FLAG_RNDV);
    }
    // With its CUDA support, a rendezvous of host memory can wait for a free that waits for a stream that we hold.
    // Only RDMA gains enough to risk that.
    if findings.has_rdma() {
        return (!findings.has_cuda).then_some(UCP_AM_SEND_FLAG_RNDV);
    }
    // TCP's data is copied out of its segment either way. Only an eager message of several is copied twice.
    Some(if findings.has_cuda || len <= TCP_SEGMENT_BYTES { UCP_AM_SEND_FLAG_EAGER } else { UCP_AM_SEND_FLAG_RNDV })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rendezvous_is_asked_for_where_it_saves_a_copy() {
        let flags = |device: &str, has_cuda, is_on_device| {
            let findings = Findings { devices: vec![device.to_owned()], has_cuda, ..Findings::default() };
            [64 << 10, 128 << 10, 256 << 10, 1 << 20].map(|len| for_message(&findings, len, is_on_device))
        };
        let [eager, rendezvous] = [UCP_AM_SEND_FLAG_EAGER, UCP_AM_SEND_FLAG_RNDV].map(Some);
        assert_eq!(flags("rc_mlx5/mlx5_0:1", false, false), [None, rendezvous, rendezvous, rendezvous]);
        assert_eq!(flags("rc_mlx5/mlx5_0:1", true, false), [None; 4]);
        assert_eq!(flags("tcp/eth0", false, false), [None, eager, eager, rendezvous]);
        assert_eq!(flags("tcp/eth0", true, false), [None, eager, eager, eager]);
        assert_eq!(flags("tcp/eth0", true, true), [None, rendezvous, rendezvous, rendezvous]);
    }
}
