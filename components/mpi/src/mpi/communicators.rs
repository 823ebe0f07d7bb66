//! What the MPI says about a communicator. Each call here passes a live one, and room for the answer.

use std::ffi::c_int;

use super::abi::Predefined;
use super::{Abi, Code, Handle, Mpi, abi, pmpi, text_of};

/// A rank's neighbours, in the order of its blocks. `None` stands for `MPI_PROC_NULL`.
#[derive(Default)]
pub struct Neighbors {
    pub sources: Vec<Option<usize>>,
    pub targets: Vec<Option<usize>>,
    pub is_cartesian: bool,
}

/// The answer of a function that takes a handle and writes an `int`.
macro_rules! ask {
    ($name:ident($($argument:expr),*)) => {{
        let mut answer: c_int = 0;
        // SAFETY: see the module's comment.
        unsafe { pmpi!($name($($argument),*, &mut answer)) }.map(|()| answer)
    }};
}

impl Mpi {
    pub fn rank(&self, communicator: Handle) -> Result<usize, Code> {
        ask!(Comm_rank(communicator)).map(|rank| rank as usize)
    }

    pub fn size(&self, communicator: Handle) -> Result<usize, Code> {
        ask!(Comm_size(communicator)).map(|size| size as usize)
    }

    /// The size of an intercommunicator's other group.
    pub fn remote_size(&self, communicator: Handle) -> Result<Option<usize>, Code> {
        if ask!(Comm_test_inter(communicator))? == 0 {
            return Ok(None);
        }
        ask!(Comm_remote_size(communicator)).map(|size| Some(size as usize))
    }

    pub fn name(&self, communicator: Handle) -> Result<String, Code> {
        let mut text = [0u8; abi::MAX_OBJECT_NAME + 1];
        ask!(Comm_get_name(communicator, text.as_mut_ptr()))?;
        Ok(text_of(&text))
    }

    /// Each member's rank in `MPI_COMM_WORLD`, unless some are of another job.
    pub fn world_ranks(&self, communicator: Handle) -> Result<Option<Vec<u32>>, Code> {
        let size = ask!(Comm_size(communicator))?;
        let ranks: Vec<c_int> = (0..size).collect();
        let mut in_world = vec![abi::UNDEFINED; ranks.len()];
        let (mut group, mut world) = (Handle::default(), Handle::default());
        // SAFETY: see the module's comment.
        unsafe {
            pmpi!(Comm_group(communicator, &mut group))?;
            pmpi!(Comm_group(self.world, &mut world))?;
            pmpi!(Group_translate_ranks(group, size, ranks.as_ptr(), world, in_world.as_mut_ptr()))?;
            pmpi!(Group_free(&mut group))?;
            pmpi!(Group_free(&mut world))?;
        }
        Ok(in_world.into_iter().map(|rank| rank.try_into().ok()).collect())
    }

    /// `None` if the communicator has no topology.
    pub fn neighbors(&self, communicator: Handle) -> Result<Option<Neighbors>, Code> {
        let topology = ask!(Topo_test(communicator))?;
        let is_cartesian = topology == self.number(abi::CART);
        let [sources, targets] = if is_cartesian {
            let ranks = cartesian_neighbors(communicator)?;
            [ranks.clone(), ranks]
        } else if topology == self.number(abi::GRAPH) {
            let ranks = graph_neighbors(communicator)?;
            [ranks.clone(), ranks]
        } else if topology == self.number(abi::DIST_GRAPH) {
            distributed_graph_neighbors(communicator)?
        } else {
            return Ok(None);
        };
        let members = |ranks: Vec<c_int>| ranks.into_iter().map(|rank| rank.try_into().ok()).collect();
        Ok(Some(Neighbors { sources: members(sources), targets: members(targets), is_cartesian }))
    }

    /// Whether the communicator's error handler is one of these.
    pub fn has_error_handler(&self, communicator: Handle, handlers: &[Predefined]) -> bool {
        let is_among = |handler| handlers.iter().any(|known| self.predefined(*known) == Some(handler));
        self.error_handler(communicator).is_some_and(is_among)
    }

    /// The result may only be compared with predefined handlers.
    pub fn error_handler(&self, communicator: Handle) -> Option<Handle> {
        let mut handler = Handle::default();
        // SAFETY: see the module's comment.
        unsafe { pmpi!(Comm_get_errhandler(communicator, &mut handler)) }.ok()?;
        let found = handler;
        // SAFETY: the reference is the one that was just taken.
        let _ = unsafe { pmpi!(Errhandler_free(&mut handler)) };
        Some(found)
    }

    /// Gives `code` back, if the handler returns.
    pub fn call_error_handler(&self, communicator: Handle, code: c_int) -> c_int {
        // MPICH's fatal handler ends only those ranks on other nodes that call the MPI again.
        if self.abi != Abi::OpenMpi && self.has_error_handler(communicator, &[abi::ERRORS_ARE_FATAL]) {
            // SAFETY: see the module's comment.
            let _ = unsafe { pmpi!(Abort(self.world, self.number(abi::ERR_OTHER))) };
        }
        // SAFETY: see the module's comment.
        let _ = unsafe { pmpi!(Comm_call_errhandler(communicator, code)) };
        code
    }
}

fn cartesian_neighbors(communicator: Handle) -> Result<Vec<c_int>, Code> {
    let mut ranks = Vec::new();
    for dimension in 0..ask!(Cartdim_get(communicator))? {
        let mut lower: c_int = 0;
        let upper = ask!(Cart_shift(communicator, dimension, 1, &mut lower))?;
        ranks.extend([lower, upper]);
    }
    Ok(ranks)
}

fn graph_neighbors(communicator: Handle) -> Result<Vec<c_int>, Code> {
    let rank = ask!(Comm_rank(communicator))?;
    let count = ask!(Graph_neighbors_count(communicator, rank))?;
    let mut ranks = vec![0; count as usize];
    // SAFETY: see the module's comment.
    unsafe { pmpi!(Graph_neighbors(communicator, rank, count, ranks.as_mut_ptr())) }?;
    Ok(ranks)
}

fn distributed_graph_neighbors(communicator: Handle) -> Result<[Vec<c_int>; 2], Code> {
    let (mut incoming, mut outgoing): (c_int, c_int) = (0, 0);
    ask!(Dist_graph_neighbors_count(communicator, &mut incoming, &mut outgoing))?;
    let [mut sources, mut targets] = [incoming, outgoing].map(|count| vec![0; count as usize]);
    let mut weights: Vec<c_int> = vec![0; incoming.max(outgoing) as usize + 1];
    let (from, to, weights) = (sources.as_mut_ptr(), targets.as_mut_ptr(), weights.as_mut_ptr());
    // SAFETY: see the module's comment.
    unsafe { pmpi!(Dist_graph_neighbors(communicator, incoming, from, weights, outgoing, to, weights)) }?;
    Ok([sources, targets])
}
