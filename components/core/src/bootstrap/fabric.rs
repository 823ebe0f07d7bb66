//! The kind and the rated speed of the network, which the cost model takes its link costs from.

use std::fs;
use std::path::{Path, PathBuf};

use allhands_cl::Fabric;
use allhands_settings::TransportName;
use serde::{Deserialize, Serialize};

/// The most that [`Devices`] take on the wire.
pub(super) const DEVICES_BYTES: usize = 13;

/// What one rank's host has. Speeds are in megabits per second.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Devices {
    /// Of the interface that peers call first.
    interface_mbits: Option<u32>,
    /// Of the fastest RDMA port that is up.
    rdma_mbits: Option<u32>,
    ucx_has_rdma: bool,
}

impl Devices {
    pub fn probe(interface: Option<&str>, ucx_has_rdma: bool) -> Self {
        let classes = Path::new("/sys/class");
        let interface_mbits = interface.and_then(|name| interface_mbits(classes, name));
        Self { interface_mbits, rdma_mbits: rdma_mbits(classes), ucx_has_rdma }
    }
}

/// Every rank gives the same arguments, and so plans for the same network. The slowest device sets the pace.
pub(super) fn of_job(transport: TransportName, ranks: &[Devices]) -> Fabric {
    let rdma_mbits = |devices: &Devices| match transport {
        TransportName::Ucp => devices.rdma_mbits.filter(|_| devices.ucx_has_rdma),
        // An MPI does not say what it uses, and prefers RDMA.
        TransportName::Mpi => devices.rdma_mbits,
        _ => None,
    };
    // `None` is the minimum, so one rank without RDMA decides.
    if let Some(mbits) = ranks.iter().map(rdma_mbits).min().flatten() {
        return Fabric::Rdma { mbits };
    }
    // UCX and an MPI choose their interfaces themselves.
    let slowest = ranks.iter().filter_map(|devices| devices.interface_mbits).min();
    Fabric::Tcp { mbits: slowest.filter(|_| transport == TransportName::Tcp) }
}

/// A virtual interface has no device, and the speed that it states means nothing.
fn interface_mbits(classes: &Path, name: &str) -> Option<u32> {
    let interface = classes.join("net").join(name);
    let speed = fs::read_to_string(interface.join("speed")).ok()?;
    speed.trim().parse().ok().filter(|mbits| *mbits > 0 && interface.join("device").exists())
}

fn rdma_mbits(classes: &Path) -> Option<u32> {
    let ports = entries(classes.join("infiniband")).flat_map(|device| entries(device.join("ports")));
    ports.filter_map(|port| port_mbits(&port)).max()
}

/// The files read like `4: ACTIVE` and `100 Gb/sec (4X EDR)`.
fn port_mbits(port: &Path) -> Option<u32> {
    let state = fs::read_to_string(port.join("state")).ok()?;
    let rate = fs::read_to_string(port.join("rate")).ok()?;
    let gbits: f64 = rate.split_whitespace().next()?.parse().ok()?;
    (state.contains("ACTIVE") && gbits > 0.0).then_some((gbits * 1000.0) as u32)
}

fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_devices_that_are_up_have_a_speed() {
        let classes = std::env::temp_dir().join(format!("allhands-classes-{}", std::process::id()));
        for (file, text) in [
            ("net/eth0/speed", "25000\n"),
            ("net/eth0/device", ""),
            ("net/veth0/speed", "10000\n"),
            ("net/virtio0/speed", "-1\n"),
            ("net/virtio0/device", ""),
            ("infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n"),
            ("infiniband/mlx5_0/ports/1/rate", "2.5 Gb/sec (1X SDR)\n"),
            ("infiniband/mlx5_1/ports/1/state", "4: ACTIVE\n"),
            ("infiniband/mlx5_1/ports/1/rate", "100 Gb/sec (4X EDR)\n"),
            ("infiniband/mlx5_1/ports/2/state", "1: DOWN\n"),
            ("infiniband/mlx5_1/ports/2/rate", "400 Gb/sec (4X NDR)\n"),
        ] {
            let path = classes.join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let interfaces = ["eth0", "veth0", "virtio0", "absent0"].map(|name| interface_mbits(&classes, name));
        let rdma = rdma_mbits(&classes);
        fs::remove_dir_all(classes).unwrap();
        assert_eq!(interfaces, [Some(25_000), None, None, None]);
        assert_eq!(rdma, Some(100_000));
    }

    #[test]
    fn the_job_plans_for_its_slowest_device() {
        use TransportName::{Mpi, Tcp, Ucp};
        let fast = Devices { interface_mbits: Some(25_000), rdma_mbits: Some(200_000), ucx_has_rdma: true };
        let slow = Devices { interface_mbits: Some(1000), rdma_mbits: Some(100_000), ucx_has_rdma: true };
        let bare = Devices { interface_mbits: None, rdma_mbits: None, ucx_has_rdma: false };
        assert_eq!(of_job(Ucp, &[fast, slow]), Fabric::Rdma { mbits: 100_000 });
        assert_eq!(of_job(Mpi, &[fast, slow]), Fabric::Rdma { mbits: 100_000 });
        assert_eq!(of_job(Tcp, &[fast, slow, bare]), Fabric::Tcp { mbits: Some(1000) });
        assert_eq!(of_job(Mpi, &[fast, bare]), Fabric::default());
        assert_eq!(of_job(Ucp, &[fast, Devices { ucx_has_rdma: false, ..slow }]), Fabric::default());
    }

    #[test]
    fn the_largest_record_fits_its_round() {
        let devices = Devices { interface_mbits: Some(u32::MAX), rdma_mbits: Some(u32::MAX), ucx_has_rdma: true };
        assert!(postcard::to_stdvec(&devices).unwrap().len() <= DEVICES_BYTES);
    }
}
