//! The team handle, and the three ways to say who is in a team: a map, an OOB, or the whole context.
//!
//! Every member calls `ucc_team_create_post`, and then `ucc_team_create_test` until that is done. With a map, or for
//! the whole context, the team is ready at once and no message is sent. With an OOB, the post starts an allgather of
//! each member's context address, and the test that sees it end makes the team. If the members are not all of one job,
//! that test also makes a private context for them, and blocks while it does. The outcome is set once and never
//! changes.

use std::cell::RefCell;
use std::ffi::c_int;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use allhands_core::{Context, Error, ErrorKind, Oob, Rank, Team, TeamId, TeamOptions, report};

use crate::abi::{EpMap, IN_PROGRESS, MemMapParams, OK, Status, TeamAttr, TeamParams};
use crate::context::{Address, ContextHandle, downgrade};
use crate::guard::{borrow, export, non_null, release, write_handle};
use crate::masks::{TeamAttrFields, TeamParamFields};
use crate::oob::{CallerOob, Exchange};
use crate::recent::RecentCalls;

const MAP_FULL: c_int = 1;
const MAP_STRIDED: c_int = 2;
const MAP_ARRAY: c_int = 3;
const MAP_CALLBACK: c_int = 4;
const INIT_ORDERED: c_int = 2;

pub struct TeamHandle {
    /// Only a caller without threads uses it. It comes first, since its requests must go before the contexts.
    pub recent: RefCell<RecentCalls>,
    /// An error makes the team refuse every collective.
    outcome: OnceLock<Result<Team, Error>>,
    address_exchange: Mutex<Option<AddressExchange>>,
    private_context: OnceLock<Arc<Context>>,
    creation_status: OnceLock<Status>,
    pub is_threaded: bool,
    pub serves_mpi: bool,
    rank: usize,
    /// Zero, one, two and so on, for the attributes.
    eps: OnceLock<Vec<u64>>,
    size: usize,
}

/// The running allgather of every [`Member`].
struct AddressExchange {
    context: Weak<ContextHandle>,
    oob: CallerOob,
    exchange: Exchange,
}

/// What each member tells the others.
struct Member {
    address: Address,
    /// The team takes the one that its first member proposes.
    team_id: u64,
}

impl Member {
    const BYTES: usize = 24;

    /// This process, with an id that it never proposes twice.
    fn new(address: Address) -> Self {
        static PROPOSED: AtomicU64 = AtomicU64::new(1);
        Self { address, team_id: address.rank << 32 | PROPOSED.fetch_add(1, Relaxed) }
    }

    fn to_bytes(&self) -> Vec<u8> {
        [self.address.job, self.address.rank, self.team_id].map(u64::to_le_bytes).concat()
    }

    fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        let word = |index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
        Self { address: Address { job: word(0), rank: word(1) }, team_id: word(2) }
    }
}

impl TeamHandle {
    #[inline]
    pub fn team(&self) -> Result<&Team, Error> {
        match self.outcome.get() {
            Some(outcome) => outcome.as_ref().map_err(Error::clone),
            None => Err(Error::invalid("the team is still being created")),
        }
    }

    fn new(context: &ContextHandle, rank: usize, size: usize) -> Self {
        Self {
            recent: RefCell::default(),
            outcome: OnceLock::new(),
            address_exchange: Mutex::new(None),
            private_context: OnceLock::new(),
            creation_status: OnceLock::new(),
            is_threaded: context.is_threaded,
            serves_mpi: context.serves_mpi,
            rank,
            eps: OnceLock::new(),
            size,
        }
    }

    /// Members that are not all of one job get a team that refuses: an error would make Open MPI stop all progress.
    fn of_members(context: &ContextHandle, members: Vec<Rank>, ep: Option<usize>, id: TeamId) -> Self {
        let own = context.context.rank() as Rank;
        let rank = ep.or(members.iter().position(|member| *member == own)).unwrap_or(0);
        let handle = Self::new(context, rank, members.len());
        let outcome = if members.get(rank) == Some(&own) {
            context.context.team(members, TeamOptions { id, ..TeamOptions::default() })
        } else {
            Err(Error::invalid(format!("the map does not give context rank {own} for team rank {rank}")))
        };
        handle.outcome.get_or_init(|| outcome.map_err(Error::unsupported));
        handle.creation_status.get_or_init(|| OK);
        handle
    }

    /// Makes the team from `all`, the result of the exchange.
    fn finish_creation(&self, mut pending: AddressExchange, all: &[u8]) -> Result<Team, Error> {
        let Some(handle) = pending.context.upgrade() else {
            return Err(Error::new(ErrorKind::Closed, "the context has been destroyed"));
        };
        let members: Vec<_> = all.as_chunks().0.iter().map(Member::from_bytes).collect();
        let options = TeamOptions { id: TeamId::Unique(members[0].team_id), ..TeamOptions::default() };
        if members.iter().all(|member| member.address.job == members[0].address.job) {
            return handle.context.team(members.iter().map(|member| member.address.rank as Rank).collect(), options);
        }
        let context = handle.create_private_context(&mut pending.oob)?;
        self.private_context.get_or_init(|| context).team((0..self.size as Rank).collect(), options)
    }

    fn test(&self) -> Status {
        let slot = || self.address_exchange.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(mut pending) = slot().take() else {
            return self.creation_status.get().copied().unwrap_or(IN_PROGRESS);
        };
        let outcome = match pending.exchange.test() {
            Ok(Some(all)) => self.finish_creation(pending, &all),
            Err(error) => Err(error),
            Ok(None) => {
                *slot() = Some(pending);
                return IN_PROGRESS;
            }
        };
        let status = match &outcome {
            Ok(_) => OK,
            Err(error) => {
                report(error);
                error.kind().status_code()
            }
        };
        self.outcome.get_or_init(|| outcome);
        *self.creation_status.get_or_init(|| status)
    }
}

/// # Safety
/// `map` is filled in as its type says.
unsafe fn members(map: *const EpMap) -> Result<Vec<Rank>, Error> {
    // SAFETY: the caller's promise.
    unsafe {
        let kind = (*map).kind;
        let size = (*map).ep_num;
        let rule = &raw const (*map).rule;
        if size == 0 || size > Rank::MAX.into() {
            return Err(Error::invalid(format!("a team cannot have {size} members")));
        }
        let member = |ep: u64| match kind {
            MAP_FULL => Some(ep),
            MAP_STRIDED => {
                Some((*rule).strided.start.wrapping_add((*rule).strided.stride.wrapping_mul(ep as i64)) as u64)
            }
            MAP_ARRAY if (*rule).array.elem_size == 4 => {
                Some((*rule).array.map.cast::<u32>().add(ep as usize).read_unaligned().into())
            }
            MAP_ARRAY if (*rule).array.elem_size == 8 => {
                Some((*rule).array.map.cast::<u64>().add(ep as usize).read_unaligned())
            }
            MAP_CALLBACK => (*rule).callback.function.map(|function| function(ep, (*rule).callback.context)),
            _ => None,
        };
        let members: Option<_> =
            (0..size).map(|ep| member(ep).map(|rank| rank.try_into().unwrap_or(Rank::MAX))).collect();
        members.ok_or_else(|| {
            Error::invalid(format!("the ep_map has type {kind}, a NULL callback, or entries that are not 4 or 8 bytes"))
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_team_create_post(
    contexts: *const *const ContextHandle,
    count: u32,
    params: *const TeamParams,
    out: *mut *mut TeamHandle,
) -> Status {
    // SAFETY: the header's contract.
    export(|| unsafe {
        if count != 1 {
            return Err(Error::unsupported(format!("a team has one context, not {count}")));
        }
        let raw = *borrow(contexts)?;
        let params = non_null(params)?;
        let context = borrow(raw)?;
        let mask = (*params).mask;
        if mask.contains(TeamParamFields::OOB) && !(mask.contains(TeamParamFields::EP_MAP) && context.has_oob) {
            let oob = CallerOob::new((*params).oob)?;
            let exchange = oob.start(&Member::new(context.address).to_bytes())?;
            let mut handle = TeamHandle::new(context, oob.rank(), oob.size());
            handle.address_exchange = Mutex::new(Some(AddressExchange { context: downgrade(raw)?, oob, exchange }));
            return write_handle(out, handle);
        }
        let members = if mask.contains(TeamParamFields::EP_MAP) {
            members(&raw const (*params).ep_map)?
        } else {
            (0..context.context.size() as Rank).collect()
        };
        let id = if mask.contains(TeamParamFields::ID) { TeamId::Given((*params).id) } else { TeamId::InOrder };
        let ep = mask.contains(TeamParamFields::EP).then(|| (*params).ep as usize);
        write_handle(out, TeamHandle::of_members(context, members, ep, id))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_team_create_test(team: *const TeamHandle) -> Status {
    // SAFETY: the header's contract.
    export(|| Ok(unsafe { borrow(team) }?.test()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_team_get_attr(team: *const TeamHandle, attr: *mut TeamAttr) -> Status {
    // SAFETY: the header's contract.
    export(|| unsafe {
        let team = borrow(team)?;
        let attr = non_null(attr)?;
        let mask = (*attr).mask;
        let eps = if mask.contains(TeamAttrFields::EPS) {
            team.eps.get_or_init(|| (0..team.size as u64).collect()).as_ptr()
        } else {
            std::ptr::null()
        };
        let mem_params = MemMapParams { segments: std::ptr::null(), n_segments: 0 };
        let ep = team.rank as u64;
        let size = team.size as u32;
        attr.write(TeamAttr {
            mask,
            ordering: INIT_ORDERED,
            outstanding_colls: u64::MAX,
            ep,
            ep_range: 0,
            sync_type: 0,
            mem_params,
            size,
            eps,
        });
        Ok(OK)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_team_destroy(team: *mut TeamHandle) -> Status {
    // SAFETY: the header's contract.
    export(|| unsafe { release(team) })
}
