//! Which transports can be used on this host, and why the others cannot.

use allhands_core::cuda;
use allhands_core::settings::{Settings, TransportName, printable};
use allhands_tl::{os, ucp};
use anyhow::Result;

/// Says what it found, or why the transport cannot be used.
type Probe = fn(&Settings) -> Result<String>;

const PROBES: &[(TransportName, Probe)] = &[
    (TransportName::SelfLoop, |_| Ok("within a rank".to_owned())),
    (TransportName::Shm, shared_memory),
    (TransportName::Tcp, tcp),
    (TransportName::Ucp, ucx),
    (TransportName::Mpi, |_| Ok("between nodes, where liballhands_mpi.so is preloaded".to_owned())),
    (TransportName::Cuda, gpus),
    (TransportName::Nccl, nccl),
];

pub fn table(settings: &Settings) -> String {
    let row = |&(name, probe): &(TransportName, Probe)| {
        let (usable, detail) = match settings.transports.allows(name).then(|| probe(settings)) {
            Some(Ok(found)) => ("yes", found),
            Some(Err(reason)) => ("no", format!("{reason:#}")),
            None => ("off", "left out by UCC_TLS or UCC_CL_*_TLS".to_owned()),
        };
        format!("  {name:<5} {usable:<4} {}\n", printable(&detail))
    };
    format!("Transports:\n{}", PROBES.iter().map(row).collect::<String>())
}

fn shared_memory(_: &Settings) -> Result<String> {
    const PAGE: usize = 4096;
    let file = os::sparse_file(PAGE)?;
    os::commit(&file, 0, PAGE)?;
    os::Mapping::new(&file, PAGE)?.make_writable(0..PAGE)?;
    Ok("within a node, through anonymous shared memory".to_owned())
}

fn gpus(_: &Settings) -> Result<String> {
    let (major, minor) = cuda::driver_version()?;
    let count = cuda::device_count()?;
    Ok(format!("GPU buffers within a node; driver for CUDA {major}.{minor}, GPUs: {count}"))
}

fn nccl(_: &Settings) -> Result<String> {
    let (major, minor, patch) = cuda::device_count().and_then(|_| cuda::nccl::version())?;
    Ok(format!("GPU buffers of teams with one rank a GPU; NCCL {major}.{minor}.{patch}"))
}

fn tcp(settings: &Settings) -> Result<String> {
    let interfaces = os::interfaces()?;
    let published = allhands_core::to_publish(&interfaces, &settings.net, false)?;
    let used = interfaces.iter().filter(|interface| published.contains(&interface.address));
    let used: Vec<_> = used.map(|interface| format!("{} ({})", interface.name, interface.address)).collect();
    Ok(format!("between nodes, on {}", used.join(", ")))
}

fn ucx(settings: &Settings) -> Result<String> {
    let found = ucp::probe(settings.ucx_library.as_deref())?;
    Ok(format!("between nodes{}: {found}", if found.has_rdma() { "" } else { " if UCC_TLS names it" }))
}
