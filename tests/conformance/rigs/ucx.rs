//! Ranks with a UCX worker each. The process's variables keep UCX on loopback.

use std::path::PathBuf;
use std::time::Duration;

use allhands_matching::Share;
use allhands_tl::Network;
use allhands_tl::ucp::{Options, Ucp, Worker};

const LINK_TIMEOUT: Duration = Duration::from_secs(5);

pub fn library() -> Option<PathBuf> {
    std::env::var_os("ALLHANDS_UCX_LIBRARY").map(PathBuf::from)
}

pub fn networks(ranks: usize, share: Share) -> Vec<Box<dyn Network>> {
    let workers: Vec<_> = (0..ranks).map(|_| Worker::open(library().as_deref(), ranks).unwrap()).collect();
    let addresses: Vec<Box<[u8]>> = workers.iter().map(|worker| worker.address().unwrap().into()).collect();
    let options = Options { share, link_timeout: LINK_TIMEOUT, takes_device_memory: false };
    // SAFETY: the addresses are the workers'.
    let link = |(rank, worker)| unsafe { Ucp::new(worker, rank, addresses.clone(), options) }.unwrap();
    (0..).zip(workers).map(|each| Box::new(link(each)) as _).collect()
}
