//! Starts the runtime in `MPI_Init`, and ends it in `MPI_Finalize`.
//!
//! A non-blocking call must move while its rank is blocked in the MPI. Open MPI calls a hook for that whenever it makes
//! progress. Under other MPIs our progress thread does it, which between nodes has to call the MPI.

use std::ffi::c_int;
use std::sync::{Arc, OnceLock};

use allhands_core::settings::{Config, Settings};
use allhands_core::{Context, Error, ErrorKind, Oob, Op, Options, report, report_notes};

use crate::call::Call;
use crate::communicator::Communicator;
use crate::datatype::{Datatypes, copy_nothing};
use crate::mpi::{Abi, Code, Function, Handle, Ints, Mpi, abi, check, code_of, pmpi};
use crate::point_to_point::PrivateWorld;
use crate::reentry::Inside;
use crate::request::Requests;
use crate::runtime::{Background, Runtime};
use crate::{notice, summary};

/// The program's thread level, where the MPI runs at a higher one for our sake.
static PROGRAM_LEVEL: OnceLock<c_int> = OnceLock::new();

pub fn init(call: Call) -> Option<c_int> {
    start(call, None)
}

pub fn init_thread(call: Call) -> Option<c_int> {
    let code = start(call, Some(call.int(2)))?;
    write_program_level(call.word(3));
    Some(code)
}

pub fn query_thread(call: Call) -> Option<c_int> {
    write_program_level(call.word(0)).map(|()| abi::SUCCESS)
}

fn write_program_level(address: usize) -> Option<()> {
    let level = PROGRAM_LEVEL.get().filter(|_| address != 0)?;
    // SAFETY: the argument points at an `int`.
    unsafe { Ints::new(address, false) }.set(0, (*level).into());
    Some(())
}

fn start(call: Call, required: Option<c_int>) -> Option<c_int> {
    let _inside = Inside::enter()?;
    notice::note_init();
    let mpi = Mpi::get().inspect_err(|reason| notice::unknown_mpi(reason)).ok()?;
    let config = Config::from_env((mpi.abi == Abi::OpenMpi).then_some("OMPI"), None).map_err(Error::from);
    let hook = Function::find("opal_progress_register").filter(|_| mpi.abi != Abi::Mpich);
    let needs_threads = hook.is_none() && config.as_ref().is_ok_and(|config| thread_may_call_mpi(&config.settings()));
    let levels = start_mpi(mpi, call, required, needs_threads);
    Some(code_of(levels.and_then(|levels| start_runtime(mpi, config, hook, levels))))
}

/// `MPI_THREAD_MULTIPLE` slows the MPI's own calls, so it is avoided where the launcher says that there is one node.
fn thread_may_call_mpi(settings: &Settings) -> bool {
    let variable = |name| std::env::var(name).ok();
    let is_one_node = match variable("MPI_LOCALNRANKS") {
        Some(local_ranks) => Some(local_ranks) == variable("PMI_SIZE"),
        None => variable("SLURM_STEP_NUM_NODES").as_deref() == Some("1"),
    };
    settings.progress_thread != Some(false) && (!is_one_node || settings.nodes.is_some())
}

#[derive(Clone, Copy)]
struct Levels {
    is_program_threaded: bool,
    is_mpi_threaded: bool,
}

fn start_mpi(mpi: &Mpi, call: Call, required: Option<c_int>, needs_threads: bool) -> Result<Levels, Code> {
    let multiple = mpi.number(abi::THREAD_MULTIPLE);
    let mut level: c_int = 0;
    if needs_threads && required != Some(multiple) {
        // SAFETY: the first two arguments are the program's own.
        unsafe { pmpi!(Init_thread(call.word(0), call.word(1), multiple, &mut level)) }?;
        PROGRAM_LEVEL.get_or_init(|| required.unwrap_or(mpi.number(abi::THREAD_SINGLE)).min(level));
    } else {
        check(call.run_in_mpi())?;
        // SAFETY: it writes one `int`.
        unsafe { pmpi!(Query_thread(&mut level)) }?;
    }
    let program_level = PROGRAM_LEVEL.get().copied().unwrap_or(level);
    Ok(Levels { is_program_threaded: program_level == multiple, is_mpi_threaded: level == multiple })
}

fn start_runtime(
    mpi: &'static Mpi,
    mut config: Result<Config, Error>,
    hook: Option<Function>,
    levels: Levels,
) -> Result<(), Code> {
    let mut world = PrivateWorld::new(mpi, levels.is_mpi_threaded)?;
    if let (0, Ok(config)) = (world.rank, &mut config) {
        report_notes(config);
    }
    let (context, background) = match join(&mut world, config, hook.is_some(), levels) {
        Ok(joined) => joined,
        Err(error) => return give_up(&world, &error),
    };
    let runtime = Runtime {
        mpi,
        world,
        datatypes: Datatypes::start(mpi)?,
        requests: Requests::new(world),
        communicators: Default::default(),
        sites: Default::default(),
        programs_constructors: Default::default(),
        ops: predefined_ops(mpi),
        background,
        has_summary: context.settings().summary,
        context,
    };
    let comm_self = mpi.predefined(abi::COMM_SELF).unwrap_or_default();
    for (key, handle) in [(1, mpi.world), (2, comm_self)] {
        runtime.communicators.insert(handle.0, Arc::new(Communicator::new(mpi, handle, Some(key))));
    }
    runtime.install();
    let mut attribute: c_int = 0;
    // SAFETY: the callbacks have the types that these functions take, and this library is never unloaded.
    unsafe {
        if let Some(register) = hook {
            register.call([progress as *const () as usize]);
        }
        // `MPI_Finalize` deletes these attributes first, and the oldest last. The others' callbacks may need collectives.
        pmpi!(Comm_create_keyval(copy_nothing as *const (), finish as *const (), &mut attribute, 0))?;
        pmpi!(Comm_set_attr(comm_self, attribute, 0))
    }
}

fn join(
    world: &mut PrivateWorld,
    config: Result<Config, Error>,
    has_hook: bool,
    levels: Levels,
) -> Result<(Context, Background), Error> {
    let options =
        Options { has_progress_thread: !has_hook, on_failure: Some(|error, _| report(error)), ..Options::default() };
    // SAFETY: below `MPI_THREAD_MULTIPLE` the program calls from one thread at a time, and so the hook runs.
    let context = unsafe { Context::with_threading(world, config, options, levels.is_program_threaded || !has_hook) }?;
    let has_thread = context.has_progress_thread();
    let all = world.allgather(&[has_hook || has_thread, has_hook].map(u8::from))?;
    let on_all_ranks = |index: usize| all.chunks(2).all(|rank| rank[index] == 1);
    Ok((context, Background { moves_calls: on_all_ranks(0), moves_user_ops: on_all_ranks(1) }))
}

/// All ranks have the same error. Settings that differ between them are a mistake that the user should not overlook.
fn give_up(world: &PrivateWorld, error: &Error) -> Result<(), Code> {
    if error.kind() == ErrorKind::Mismatch {
        report(error);
        return check(world.mpi.call_error_handler(world.mpi.world, world.mpi.number(abi::ERR_OTHER)));
    }
    if world.rank == 0 {
        report(format_args!("warning: the MPI keeps all its calls, since {error}"));
    }
    Ok(())
}

fn predefined_ops(mpi: &Mpi) -> Vec<(Handle, Option<Op>)> {
    use abi::*;
    let reductions = [
        (SUM, Op::Sum),
        (MAX, Op::Max),
        (MIN, Op::Min),
        (PROD, Op::Prod),
        (LAND, Op::Land),
        (LOR, Op::Lor),
        (LXOR, Op::Lxor),
        (BAND, Op::Band),
        (BOR, Op::Bor),
        (BXOR, Op::Bxor),
        (MAXLOC, Op::Maxloc),
        (MINLOC, Op::Minloc),
    ];
    let all = reductions
        .map(|(name, op)| (name, Some(op)))
        .into_iter()
        .chain([REPLACE, NO_OP, OP_NULL].map(|name| (name, None)));
    all.filter_map(|(name, op)| Some((mpi.predefined(name)?, op))).collect()
}

/// Open MPI's hook. It gives a count of events.
extern "C" fn progress() -> c_int {
    if let Some(runtime) = Runtime::get()
        && runtime.context.is_busy()
        && let Some(_inside) = Inside::enter()
    {
        runtime.context.progress();
    }
    0
}

extern "C" fn finish(_: usize, _: c_int, _: usize, _: usize) -> c_int {
    let _inside = Inside::enter();
    // SAFETY: only `MPI_Finalize` deletes this attribute.
    if let Some(runtime) = unsafe { Runtime::take() } {
        let Runtime { has_summary, world, .. } = *runtime;
        drop(runtime);
        if has_summary {
            summary::print(world.rank);
        }
    }
    abi::SUCCESS
}
