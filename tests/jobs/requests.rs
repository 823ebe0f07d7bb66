//! Requests that own their buffers.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use allhands::{Buffer, BufferMut, Call, ErrorKind, InPlace, Op, Team, View};

use crate::harness::{die, job};

const LATE: Duration = Duration::from_millis(200);

/// Shows when it has been dropped.
struct Counted(Vec<u32>, #[expect(dead_code, reason = "it is only counted")] Arc<()>);

// SAFETY: these are the vector's elements.
unsafe impl Buffer for Counted {
    type Item = u32;

    fn view(&self) -> View {
        self.0.view()
    }
}

// SAFETY: as above.
unsafe impl BufferMut for Counted {
    fn view_mut(&mut self) -> View {
        self.0.view_mut()
    }
}

#[test]
fn a_request_that_is_dropped_or_forgotten_goes_on_and_keeps_its_buffers() {
    job(|context| {
        let world = context.world();
        let buffers = Arc::new(());
        let submit = || world.submit(Call::allreduce(InPlace, Counted(vec![1; 300_000], buffers.clone()), Op::Sum));
        if world.rank() == 0 {
            drop(submit()?);
            std::mem::forget(submit()?);
            assert_eq!(Arc::strong_count(&buffers), 3);
        }
        world.run(Call::barrier().tag(1))?;
        for _ in 0..if world.rank() == 0 { 0 } else { 2 } {
            assert!(submit()?.wait()?.1.0.iter().all(|sum| *sum as usize == world.size()));
        }
        world.barrier()?;
        while Arc::strong_count(&buffers) > if world.rank() == 0 { 2 } else { 1 } {
            std::thread::yield_now();
        }
        Ok(())
    })
    .pass_on(&["2", "2+1"]);
}

#[test]
fn a_call_that_is_refused_drops_its_buffers() {
    job(|context| {
        let buffers = Arc::new(());
        let error = context.world().submit(Call::bcast(Counted(vec![1], buffers.clone()), 9)).err().unwrap();
        assert_eq!((error.kind(), Arc::strong_count(&buffers)), (ErrorKind::InvalidArgument, 1));
        Ok(())
    })
    .pass_on(&["1"]);
}

#[test]
fn a_callback_may_panic_make_calls_and_close_the_context() {
    job(|context| {
        let world = context.world();
        drop(context);
        std::thread::sleep(LATE * world.rank() as u32);
        let is_early = world.rank() == 0;
        world.submit(Call::barrier())?.on_completion(move |_| {
            if is_early {
                std::panic::resume_unwind(Box::new(()));
            }
        });
        let (sender, receiver) = mpsc::channel();
        world.submit(Call::allreduce(InPlace, vec![1], Op::Sum))?.on_completion(move |result| {
            let total = world.allreduce_one(result.unwrap().1[0], Op::Sum);
            drop(world);
            sender.send(total).unwrap();
        });
        assert_eq!(receiver.recv().unwrap()?, 4);
        Ok(())
    })
    .pass_on(&["2", "1+1"]);
}

#[test]
fn a_long_chain_of_callbacks_does_not_overflow_the_stack() {
    fn chain(team: Team, left: u32, sender: mpsc::Sender<()>) {
        if left == 0 {
            drop(team);
            return sender.send(()).unwrap();
        }
        team.submit(Call::barrier()).unwrap().on_completion(move |_| chain(team, left - 1, sender));
    }
    job(|context| {
        let (sender, receiver) = mpsc::channel();
        chain(context.world(), 100_000, sender);
        receiver.recv().unwrap();
        Ok(())
    })
    .pass_on(&["1", "2"]);
}

#[test]
fn a_call_that_a_task_awaits_is_reported_when_it_stalls() {
    let job = job(|context| {
        std::thread::sleep(Duration::from_secs(2) * context.rank() as u32);
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        runtime.block_on(context.world().submit(Call::barrier())?).map(drop)
    });
    let text = job.env("ALLHANDS_STALL_REPORT", "0.5").on("2").pass();
    assert!(text.contains("rank 0 waits for rank 1"), "{text}");
}

#[test]
fn a_task_is_woken_by_a_death_a_timeout_or_a_mismatch() {
    let job = job(|context| {
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let world = context.world();
        let fails = |call| -> allhands::Result<_> {
            let request = world.duplicate()?.submit(call)?;
            Ok(runtime.block_on(request).map(drop).unwrap_err().kind())
        };
        let sum = |len| Call::allreduce(InPlace, vec![1; len], Op::Sum);
        assert_eq!(fails(sum(1 + world.rank()))?, ErrorKind::Mismatch);
        if world.rank() == 1 {
            world.barrier()?;
            std::thread::sleep(LATE);
            die();
        }
        assert_eq!(fails(sum(1).timeout(LATE))?, ErrorKind::TimedOut);
        world.barrier()?;
        assert_eq!(fails(sum(1))?, ErrorKind::PeerLost);
        Ok(())
    });
    for layout in ["2", "1+1"] {
        job.tolerant().on(layout).run().expect_done(1);
    }
}
