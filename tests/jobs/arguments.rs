//! Bad arguments get an error that names the cause, and do no harm.

use allhands::{
    Blocks, Call, Collective, Context, Datatype, ErrorKind, InPlace, Op, Persistent, Raw, Result, SharedBuffer, Team,
};

use crate::harness::job;

#[track_caller]
fn refused<T>(outcome: Result<T>, words: &str) {
    let error = outcome.err().expect("the call is refused");
    assert!(error.to_string().contains(words), "{error}");
}

#[test]
fn bad_lengths_and_blocks_are_refused_and_the_team_goes_on() {
    job(|context| {
        let (world, me) = (context.world(), context.rank());
        let (two, mut three) = ([0u8; 2], [0u8; 3]);
        refused(world.run(Call::allreduce(&two, &mut three, Op::Sum)), "dst has 3 elements, but needs 2");
        refused(world.run(Call::reduce(&two, &mut three, Op::Sum, me)), "dst has 3 elements, but needs 2");
        refused(world.run(Call::allgather(&two, &mut three)), "dst has 3 elements, but needs 4");
        refused(world.run(Call::scatter(&two, &mut three, me)), "src has 2 elements, but needs 6");
        refused(world.run(Call::alltoall(InPlace, &mut three)), "3 elements do not divide among 2 ranks");
        refused(world.run(Call::bcast(&mut three, 2)), "root 2 is outside a team of 2");
        refused(world.run(Call::gatherv(&two, &mut three, &[], usize::MAX)), "is outside a team of 2");
        refused(world.run(Call::allgatherv(&two, &mut three, &[2])), "1 counts were given for 2 ranks");
        refused(
            world.run(Call::allgatherv(&two, &mut three, &[2, 2])),
            "rank 1's block of 2 elements at 2 reaches past",
        );
        refused(world.run(Call::allgatherv(&two, &mut three, &[1, 1])), "src has 2 elements, but needs 1");
        refused(
            world.run(Call::reduce_scatterv(&two, &[1, 1], &mut three, Op::Sum)),
            "dst has 3 elements, but needs 1",
        );
        for (starts, words) in
            [(&[0][..], "1 displacements"), (&[1, 0], "overlap at element 1"), (&[0, usize::MAX], "reaches past")]
        {
            refused(world.run(Call::allgatherv(&two, &mut three, Blocks::new(&[2, 2]).at(starts))), words);
        }
        refused(world.run(Call::bcast(Raw(&mut three, Datatype::Int16), 0)), "3 bytes are no whole number of int16");
        let (src, dst) = (Raw(&two, Datatype::Int16), Raw(&mut three[..2], Datatype::Float16));
        refused(world.run(Call::allreduce(src, dst, Op::Sum)), "src holds int16, but dst holds float16");
        refused(world.allreduce_one(1.0f32, Op::Bxor), "bxor is not defined on float32");
        refused(world.subteam([0, 2]), "rank 2 is outside a team of 2");
        refused(world.subteam([1 - me]), "not among the team's members");
        refused(world.subteam([me, me]), "twice");
        refused(context.allocate_shared::<u64>(usize::MAX / 2), "more than any buffer holds");
        refused(context.allocate_shared::<u8>(1 << 50), "no room");
        assert_eq!(world.allreduce_one(1, Op::Sum)?, 2);
        assert_eq!(
            (context.tally().served(Collective::Allreduce), context.tally().declined(Collective::Allreduce)),
            (1, 3)
        );
        Ok(())
    })
    .on("2")
    .pass();
}

#[test]
fn a_persistent_request_refuses_a_resized_buffer_and_a_second_start() {
    job(|context| {
        let (world, signal) = (context.world(), context.world().duplicate()?);
        let mut request = world.persistent(Call::allreduce(vec![1; 2], vec![0; 2], Op::Sum))?;
        let original = std::mem::take(request.dst()?);
        refused(request.start(), "replaced or resized");
        *request.dst()? = original;
        if world.rank() == 0 {
            request.start()?;
            assert_eq!(request.start().unwrap_err().kind(), ErrorKind::InvalidArgument);
        }
        signal.barrier()?;
        if world.rank() == 1 {
            request.start()?;
        }
        assert_eq!(request.into_buffers().1, [2, 2]);
        Ok(())
    })
    .on("2")
    .pass();
}

const _: fn() = || {
    fn is_for_any_thread<T: Send + Sync>() {}
    is_for_any_thread::<(Context, Team, allhands::Error, allhands::CustomOp<u8>, Persistent<Vec<u8>, SharedBuffer<u8>>)>(
    );
};

/// Rust prints what `main` returns with `Debug`.
#[test]
fn an_error_returned_from_main_reads_as_its_message() {
    let error = allhands::Error::invalid("first line\n  second line");
    assert_eq!(format!("{error:?}"), "first line\n  second line");
    let error = allhands::Config::default().set("LOG_LEVEL", "loud").unwrap_err();
    assert_eq!(format!("{error:?}"), error.to_string());
}
