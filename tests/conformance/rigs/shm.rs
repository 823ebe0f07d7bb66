//! Ranks that share one segment.

use std::fs::File;
use std::sync::Arc;

use allhands_schedule::Rank;
use allhands_tl::Links;
use allhands_tl::shm::{Heap, Layout, Segment, Shm, Trimmer};

use super::{Host, Memory, Setup};
use crate::job::Job;

const HEAP_BYTES: usize = 64 << 20;

/// What lies behind a job in shared memory.
pub struct Backing {
    pub file: Arc<File>,
    /// By rank.
    pub trimmers: Vec<Trimmer>,
}

pub fn start(setup: Setup, ranks: usize) -> (Job, Backing) {
    let layout = Layout::new(&vec![HEAP_BYTES; ranks]);
    let file = Arc::new(layout.create_file().unwrap());
    let segments: Vec<_> = (0..ranks).map(|me| Segment::map(file.clone(), layout.clone(), me, None).unwrap()).collect();
    let members: Vec<_> = (0..ranks as Rank).map(Some).collect();
    let mut links: Vec<_> = segments.iter().map(|segment| Shm::new(segment, &members, setup.budget)).collect();
    if setup.rig.memory == Memory::SingleCopy {
        links.iter_mut().for_each(|link| link.allow_single_copy(true));
    }
    let trimmers = links.iter().map(|link| link.trimmer().unwrap()).collect();
    let host = match setup.rig.memory {
        Memory::SharedHeap => Host::with_heaps(segments.into_iter().map(Heap::new).collect()),
        _ => Host::default(),
    };
    let links = (0..).zip(links).map(|(rank, link)| Links::new(rank, link, None)).collect();
    (setup.start_on(links, host), Backing { file, trimmers })
}
