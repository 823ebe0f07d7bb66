//! The functions that this library defines.
//!
//! Each has its `PMPI_` name too, since Open MPI's Fortran bindings and profilers call that.

mod trampoline;

use trampoline::trampoline;

use crate::collective::{self, Form, Mode, signature};
use crate::completion::{self, Manner};
use crate::datatype::retention::{self, Kind};
use crate::{constructors, get_status, start};

macro_rules! export {
    ($name:expr, $handler:expr) => {
        export!($name, $handler, |_| None);
    };
    ($name:expr, $handler:expr, $substitute:expr) => {
        export!($name, $handler, $substitute, false);
    };
    ($name:expr, $handler:expr, $substitute:expr, $is_essential:literal) => {
        const _: () = {
            static ENTRY: crate::call::Entry = crate::call::Entry::new($name, $substitute, $is_essential);

            /// An error handler may throw a C++ exception through it.
            unsafe extern "C-unwind" fn dispatcher(frame: *const usize, is_pmpi_name: usize) -> trampoline::Outcome {
                // SAFETY: only the two trampolines below lead here.
                unsafe { trampoline::dispatch(frame, is_pmpi_name, &ENTRY, $handler) }
            }

            trampoline!($name, dispatcher, 0);
            trampoline!(concat!("P", $name), dispatcher, 1);
        };
    };
}

macro_rules! export_essential {
    ($name:expr, $handler:expr) => {
        export_essential!($name, $handler, |_| None);
    };
    ($name:expr, $handler:expr, $substitute:expr) => {
        export!($name, $handler, $substitute, true);
    };
}

macro_rules! export_form {
    ($name:expr, $signature:ident, $mode:ident, $has_large_counts:literal) => {
        const _: () = {
            static FORM: Form = Form::new(signature::$signature, Mode::$mode, $has_large_counts);
            export!(
                $name,
                #[inline(always)]
                |call| collective::serve(call, &FORM),
                |call| collective::run_older_form(call, &FORM)
            );
        };
    };
}

/// Open MPI 4 has the persistent forms as extensions.
macro_rules! export_modes {
    ($signature:ident, $blocking:literal, $non_blocking:literal) => {
        export_modes!($signature, $blocking, $non_blocking, "", false);
        export_form!(concat!("MPIX_", $blocking, "_init"), $signature, Persistent, false);
    };
    ($signature:ident, $blocking:literal, $non_blocking:literal, $suffix:literal, $has_large_counts:literal) => {
        export_form!(concat!("MPI_", $blocking, $suffix), $signature, Blocking, $has_large_counts);
        export_form!(concat!("MPI_", $non_blocking, $suffix), $signature, NonBlocking, $has_large_counts);
        export_form!(concat!("MPI_", $blocking, "_init", $suffix), $signature, Persistent, $has_large_counts);
    };
}

macro_rules! export_collectives {
    ($($signature:ident, $blocking:literal, $non_blocking:literal;)*) => {$(
        export_modes!($signature, $blocking, $non_blocking);
        export_modes!($signature, $blocking, $non_blocking, "_c", true);
    )*};
}

export_modes!(BARRIER, "Barrier", "Ibarrier");
export_collectives! {
    ALLGATHER, "Allgather", "Iallgather";
    ALLGATHERV, "Allgatherv", "Iallgatherv";
    ALLREDUCE, "Allreduce", "Iallreduce";
    ALLTOALL, "Alltoall", "Ialltoall";
    ALLTOALLV, "Alltoallv", "Ialltoallv";
    ALLTOALLW, "Alltoallw", "Ialltoallw";
    BCAST, "Bcast", "Ibcast";
    EXSCAN, "Exscan", "Iexscan";
    GATHER, "Gather", "Igather";
    GATHERV, "Gatherv", "Igatherv";
    REDUCE, "Reduce", "Ireduce";
    REDUCE_SCATTER, "Reduce_scatter", "Ireduce_scatter";
    REDUCE_SCATTER_BLOCK, "Reduce_scatter_block", "Ireduce_scatter_block";
    SCAN, "Scan", "Iscan";
    SCATTER, "Scatter", "Iscatter";
    SCATTERV, "Scatterv", "Iscatterv";
    NEIGHBOR_ALLGATHER, "Neighbor_allgather", "Ineighbor_allgather";
    NEIGHBOR_ALLGATHERV, "Neighbor_allgatherv", "Ineighbor_allgatherv";
    NEIGHBOR_ALLTOALL, "Neighbor_alltoall", "Ineighbor_alltoall";
    NEIGHBOR_ALLTOALLV, "Neighbor_alltoallv", "Ineighbor_alltoallv";
    NEIGHBOR_ALLTOALLW, "Neighbor_alltoallw", "Ineighbor_alltoallw";
}

export!("MPI_Init", start::init);
export!("MPI_Init_thread", start::init_thread);
export!("MPI_Query_thread", start::query_thread);

// The number is the place of the new communicator among the parameters.
export!("MPI_Cart_create", |call| constructors::derive(call, 5));
export!("MPI_Cart_sub", |call| constructors::derive(call, 2));
export!("MPI_Comm_create", |call| constructors::derive(call, 2));
export!("MPI_Comm_dup", |call| constructors::derive(call, 1));
export!("MPI_Comm_dup_with_info", |call| constructors::derive(call, 2));
export!("MPI_Comm_idup", |call| constructors::start_duplicate(call, 1));
export!("MPI_Comm_idup_with_info", |call| constructors::start_duplicate(call, 2), constructors::idup_without_info);
export!("MPI_Comm_split", |call| constructors::derive(call, 3));
export!("MPI_Comm_split_type", |call| constructors::derive(call, 4));
export!("MPI_Dist_graph_create", |call| constructors::derive(call, 8));
export!("MPI_Dist_graph_create_adjacent", |call| constructors::derive(call, 9));
export!("MPI_Graph_create", |call| constructors::derive(call, 5));
export!("MPI_Comm_create_group", constructors::create_group);
export!("MPI_Intercomm_merge", constructors::merge);
export!("MPI_Comm_set_name", constructors::set_name);

export_essential!("MPI_Comm_free", constructors::free);
export_essential!("MPI_Comm_disconnect", constructors::free);

export_essential!("MPI_Type_free", |call| retention::free(call, Kind::Datatype));
export_essential!("MPI_Op_free", |call| retention::free(call, Kind::Op));

export_essential!("MPI_Start", completion::start);
export_essential!("MPI_Startall", completion::start_all);
export_essential!("MPI_Request_free", completion::free);
export_essential!("MPI_Cancel", completion::cancel);
export_essential!("MPI_Wait", |call| completion::one(call, Manner::Wait));
export_essential!("MPI_Waitall", |call| completion::all(call, Manner::Wait));
export_essential!("MPI_Waitany", |call| completion::any(call, Manner::Wait));
export_essential!("MPI_Waitsome", |call| completion::some(call, Manner::Wait));
export_essential!("MPI_Test", |call| completion::one(call, Manner::Test));
export_essential!("MPI_Testall", |call| completion::all(call, Manner::Test));
export_essential!("MPI_Testany", |call| completion::any(call, Manner::Test));
export_essential!("MPI_Testsome", |call| completion::some(call, Manner::Test));
export_essential!("MPI_Request_get_status", |call| completion::one(call, Manner::GetStatus));
export_essential!("MPI_Request_get_status_all", |call| completion::all(call, Manner::GetStatus), get_status::all);
export_essential!("MPI_Request_get_status_any", |call| completion::any(call, Manner::GetStatus), get_status::any);
export_essential!("MPI_Request_get_status_some", |call| completion::some(call, Manner::GetStatus), get_status::some);
