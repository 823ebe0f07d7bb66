//! The plans that only UCX gets, whose largest messages wait for their receives.

use allhands::{Call, ErrorKind, InPlace, Op};
use allhands_core::Collective;

use crate::harness::{Job, argument, job};
use crate::reference::Case;

/// `None` where there is no UCX. A copy that the user has named is never passed over.
pub fn over_ucx(job: Job) -> Option<Job> {
    let has_ucx = std::env::var_os("ALLHANDS_UCX_LIBRARY").is_some() || allhands_tl::ucp::probe(None).is_ok();
    has_ucx.then(|| job.env("UCC_TLS", "self,shm,ucp").env("UCX_TLS", "tcp,self").env("UCX_NET_DEVICES", "lo"))
}

#[test]
fn large_calls_give_right_results() {
    let job = job(|context| {
        let world = context.world();
        for collective in Collective::ALL {
            let is_whole = matches!(collective, Collective::Allreduce | Collective::Bcast | Collective::Reduce);
            let count = if is_whole { 2_400_001 } else { 330_001 };
            for in_place in [false, true] {
                Case { collective, count, root: world.size() - 1, in_place }.on(&world).run(0)?;
            }
        }
        Ok(())
    });
    let Some(job) = over_ucx(job) else { return };
    job.pass_on(&["2+2", "1+1+1"]);
    job.env("ALLHANDS_UNEXPECTED_LIMIT", 0).pass_on(&["3+2"]);
    // The fragments that RDMA gets.
    job.env("UCC_CL_HIER_ALLREDUCE_SPLIT_RAIL_PIPELINE", "thresh=0:fragsize=1M:pdepth=4:ordered").pass_on(&["2+2"]);
}

#[test]
fn a_count_that_is_far_off_names_its_rank() {
    let job = job(|context| {
        let (world, case) = (context.world(), argument::<String>());
        let (kind, odd) = case.split_once(' ').unwrap();
        let is_large = (world.rank() == 2) == (odd == "large");
        let mut values = vec![0i32; if is_large { 3 << 19 } else { 12 }];
        let first = match kind {
            "allreduce" => world.run(Call::allreduce(InPlace, &mut values, Op::Sum)),
            "alltoall" => world.run(Call::alltoall(InPlace, &mut values)),
            "tagged" => world.run(Call::allgather(InPlace, &mut values).tag(3)),
            "root" => world.bcast(&mut values, 2),
            _ => world.bcast(&mut values, 0),
        };
        let error = first.and_then(|()| world.barrier()).unwrap_err();
        assert_eq!((error.kind(), error.rank()), (ErrorKind::Mismatch, Some(2)), "{error}");
        Ok(())
    });
    let Some(job) = over_ucx(job) else { return };
    let cases = ["allreduce", "alltoall", "tagged", "root", "leaf"]
        .map(|kind| ["large", "small"].map(|odd| format!("{kind} {odd}")));
    crate::side_by_side(cases.as_flattened(), 3, |case| job.with(case).pass_on(&["1+1+1", "2+2"]));
}

/// The root's history has lost the call, and its message is too large to come unrequested.
#[test]
fn a_count_that_is_far_off_is_found_behind_many_calls() {
    let job = job(|context| {
        let world = context.world();
        let error = if world.rank() == 0 {
            let mut buffers = vec![vec![0u8; 300 << 10]; 100];
            allhands::scope(|scope| {
                let start = |buffer| world.start(scope, Call::bcast(buffer, 0));
                let requests = buffers.iter_mut().map(start).collect::<allhands::Result<Vec<_>>>()?;
                requests.into_iter().try_for_each(|request| request.wait().map(drop))
            })
        } else {
            world.bcast(&mut [0u8; 8], 0)
        };
        assert_eq!(error.unwrap_err().kind(), ErrorKind::Mismatch);
        Ok(())
    });
    let job = job.env("ALLHANDS_TIMEOUT", 10);
    job.pass_on(&["1+1"]);
    job.env("ALLHANDS_UNEXPECTED_LIMIT", "20k").pass_on(&["2", "1+1"]);
    over_ucx(job).inspect(|job| job.pass_on(&["1+1"]));
}
