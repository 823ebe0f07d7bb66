//! The team handle, and the three ways to say who is in a team: a map, an OOB, or the whole context.

use std::ffi::c_int;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use allhands_core::{Context, Error, ErrorKind, Oob, Rank, Team, TeamId, TeamOptions, report};

use crate::abi::{EpMap, IN_PROGRESS, MemMapParams, OK, Status, TeamAttr, TeamParams};
use crate::context::{ContextHandle, downgrade};
use crate::guard::{borrow, export, hand_out, non_null, release};
use crate::masks::{TeamAttrFields, TeamParamFields};
use crate::oob::{CallerOob, Exchange};

const MAP_FULL: c_int = 1;
const MAP_STRIDED: c_int = 2;
const MAP_ARRAY: c_int = 3;
const MAP_CALLBACK: c_int = 4;
const INIT_ORDERED: c_int = 2;

pub struct TeamHandle {
    /// An error makes the team refuse every collective.
    outcome: OnceLock<Result<Team, Error>>,
    introduction: Mutex<Option<Introduction>>,
    guest: OnceLock<Arc<Context>>,
    creation_status: OnceLock<Status>,
    pub is_threaded: bool,
    pub serves_mpi: bool,
    rank: usize,
    /// Zero, one, two and so on, for the attributes.
    eps: OnceLock<Vec<u64>>,
    size: usize,
}

/// The members telling each other their job, their rank in it, and a number for the team.
struct Introduction {
    context: Weak<ContextHandle>,
    oob: CallerOob,
    exchange: Exchange,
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
        let (outcome, introduction, guest, creation_status, eps) = Default::default();
        let ContextHandle { is_threaded, serves_mpi, .. } = *context;
        Self { outcome, introduction, guest, creation_status, is_threaded, serves_mpi, rank, eps, size }
    }

    /// Members that are not all of one job get a team that refuses: an error would make Open MPI stop all progress.
    fn of_members(context: &ContextHandle, members: Vec<Rank>, ep: Option<usize>, id: TeamId) -> Self {
        let own = context.context.rank() as Rank;
        let rank = ep.or(members.iter().position(|member| *member == own)).unwrap_or(0);
        let handle = Self::new(context, rank, members.len());
        let outcome = match members.get(rank) == Some(&own) {
            true => context.context.team(members, TeamOptions { id, ..TeamOptions::default() }),
            false => Err(Error::invalid(format!("the map does not give context rank {own} for team rank {rank}"))),
        };
        handle.outcome.get_or_init(|| outcome.map_err(Error::unsupported));
        handle.creation_status.get_or_init(|| OK);
        handle
    }

    fn finish_introduction(&self, mut introduction: Introduction, all: &[u8]) -> Result<Team, Error> {
        let context = introduction
            .context
            .upgrade()
            .ok_or_else(|| Error::new(ErrorKind::Closed, "the context has been destroyed"))?;
        let words: Vec<_> = all.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
        let cards: &[[u64; 3]] = words.as_chunks().0;
        let options = TeamOptions { id: TeamId::Unique(cards[0][2]), ..TeamOptions::default() };
        if cards.iter().all(|[job, ..]| *job == cards[0][0]) {
            return context.context.team(cards.iter().map(|[_, rank, _]| *rank as Rank).collect(), options);
        }
        let guest = context.host_guest(&mut introduction.oob)?;
        self.guest.get_or_init(|| guest).team((0..self.size as Rank).collect(), options)
    }

    fn test(&self) -> Status {
        let slot = || self.introduction.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(mut introduction) = slot().take() else {
            return self.creation_status.get().copied().unwrap_or(IN_PROGRESS);
        };
        let outcome = match introduction.exchange.test() {
            Ok(Some(all)) => self.finish_introduction(introduction, &all),
            Err(error) => Err(error),
            Ok(None) => {
                *slot() = Some(introduction);
                return IN_PROGRESS;
            }
        };
        let status =
            outcome.as_ref().inspect_err(|error| report(error)).map_or_else(|error| error.kind().status_code(), |_| OK);
        self.outcome.get_or_init(|| outcome);
        *self.creation_status.get_or_init(|| status)
    }
}

/// A number that this process never gives twice.
fn fresh_number(context: &ContextHandle) -> u64 {
    static COUNT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
    context.address[1] << 32 | COUNT.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
}

/// # Safety
/// `map` is filled in as its type says.
unsafe fn members(map: *const EpMap) -> Result<Vec<Rank>, Error> {
    // SAFETY: the caller's promise.
    unsafe {
        let (kind, size, rule) = ((*map).kind, (*map).ep_num, &raw const (*map).rule);
        if size == 0 || size > Rank::MAX.into() {
            return Err(Error::invalid(format!("a team cannot have {size} members")));
        }
        let member = |ep: u64| match kind {
            MAP_FULL => Some(ep),
            MAP_STRIDED => Some((*rule).strided[0].wrapping_add((*rule).strided[1].wrapping_mul(ep as i64)) as u64),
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
        let (raw, params) = (*borrow(contexts)?, non_null(params)?);
        let (context, mask) = (borrow(raw)?, (*params).mask);
        if mask.contains(TeamParamFields::OOB) && !(mask.contains(TeamParamFields::EP_MAP) && context.has_oob) {
            let (oob, card) =
                (CallerOob::new((*params).oob)?, [context.address[0], context.address[1], fresh_number(context)]);
            let (exchange, mut handle) = (
                oob.start(card.map(u64::to_le_bytes).as_flattened())?,
                TeamHandle::new(context, oob.rank(), oob.size()),
            );
            handle.introduction = Mutex::new(Some(Introduction { context: downgrade(raw)?, oob, exchange }));
            return hand_out(out, handle);
        }
        let members = if mask.contains(TeamParamFields::EP_MAP) {
            members(&raw const (*params).ep_map)?
        } else {
            (0..context.context.size() as Rank).collect()
        };
        let id = if mask.contains(TeamParamFields::ID) { TeamId::Given((*params).id) } else { TeamId::InOrder };
        hand_out(
            out,
            TeamHandle::of_members(
                context,
                members,
                mask.contains(TeamParamFields::EP).then(|| (*params).ep as usize),
                id,
            ),
        )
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
        let (team, attr) = (borrow(team)?, non_null(attr)?);
        let mask = (*attr).mask;
        let eps = if mask.contains(TeamAttrFields::EPS) {
            team.eps.get_or_init(|| (0..team.size as u64).collect()).as_ptr()
        } else {
            std::ptr::null()
        };
        let mem_params = MemMapParams { segments: std::ptr::null(), n_segments: 0 };
        let (ep, size) = (team.rank as u64, team.size as u32);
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
