//! Checks a call's arguments, and chooses its plan and its kernel.

use std::sync::Arc;

use allhands_cl::{Aliasing, Call, Choice, Medium, Planned, Precision, Resizer, Shape};
use allhands_control::Description;
use allhands_kernels::{Datatype, Op, Reducer, Store};
use allhands_schedule::Plan;
use allhands_tl::Router;

use crate::digest::mix;
use crate::error::Error;
use crate::job::Job;
use crate::operation::{Element, Operation};
use crate::short_plan::ShortPlan;
use crate::team::Layout;

/// An output of this size outgrows a core's share of any cache, so it is written without being fetched first.
pub(crate) const UNCACHEABLE_BYTES: usize = 8 << 20;
/// An element must fit in the smallest chunk that any transport takes.
pub const MAX_ELEMENT_BYTES: usize = 64 << 10;

/// A call's plan, and its other constant parts.
#[derive(Clone)]
pub(crate) struct Prepared {
    pub call: Call,
    pub layout: Arc<Layout>,
    pub plan: Plan,
    /// Set if the plan can serve other counts. A request then [`resize`](Self::resize)s a copy of its own.
    pub resizer: Option<Arc<Resizer>>,
    /// How a post on the fast path begins.
    pub short_plan: ShortPlan,
    pub choice: Choice,
    /// The bytes that the input and the output must have.
    pub extents: [usize; 2],
    reduction: Option<(Datatype, Op)>,
    /// Whether its elements are numbers of a predefined type.
    has_numbers: bool,
    /// The kernel, if the call reduces a predefined type.
    pub reducer: Option<Reducer>,
    pub description: Description,
    /// A digest of all that the members must pass alike.
    pub signature: u64,
    pub uses_network: bool,
    /// How to write the result.
    pub final_store: Store,
}

impl Prepared {
    /// For a call that has its key in the cache, which holds only the class of the counts.
    #[inline(always)]
    pub(super) fn serves(&self, operation: &Operation) -> bool {
        !operation.collective.is_uneven() || self.serves_counts(operation)
    }

    fn serves_counts(&self, operation: &Operation) -> bool {
        let has_counts = match &self.resizer {
            Some(resizer) => resizer.fits(operation.counts()),
            None => self.has_counts_of(operation),
        };
        has_counts && self.call.neighbors() == *operation.neighbors
    }

    #[inline]
    pub fn has_counts_of(&self, operation: &Operation) -> bool {
        self.call.shape.bytes == operation.bytes
            && self.call.src_blocks == operation.src_blocks
            && self.call.dst_blocks == operation.dst_blocks
    }

    /// The call's reduction, if that is a predefined one on numbers.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub fn reduction_of_numbers(&self) -> Option<(Datatype, Op)> {
        self.reduction.filter(|_| self.has_numbers)
    }

    /// Whether both can be resized, and to the same calls.
    #[inline]
    pub fn has_resizer_of(&self, other: &Self) -> bool {
        self.resizer.as_ref().zip(other.resizer.as_ref()).is_some_and(|(own, other)| Arc::ptr_eq(own, other))
    }

    /// Takes on the counts of a call that it serves. After an error it is as it was.
    #[inline]
    pub fn resize(&mut self, operation: &Operation) -> Result<(), Error> {
        let Self { call, layout, plan, resizer: Some(resizer), .. } = self else { return Ok(()) };
        let ranks = layout.members().len();
        check_size(operation.bytes, ranks)?;
        operation.counts().check(call.shape, layout.me, ranks).map_err(Error::invalid)?;
        call.shape.bytes = operation.bytes;
        operation.src_blocks.clone_into(&mut call.src_blocks);
        operation.dst_blocks.clone_into(&mut call.dst_blocks);
        self.extents = resizer.resize(plan, operation.counts());
        self.final_store = final_store(call.shape, self.extents);
        if !call.shared_blocks().is_empty() {
            (self.description, self.signature) = describe(layout, call, operation, self.reduction);
        }
        Ok(())
    }

    #[cold]
    pub(super) fn new(
        job: &Job,
        layout: &Arc<Layout>,
        operation: &Operation,
        router: &mut Router,
    ) -> Result<Self, Error> {
        let ranks = layout.members().len();
        let (shape, reduction) = shape(operation, ranks)?;
        let call = Call {
            shape,
            src_blocks: operation.src_blocks.to_vec(),
            dst_blocks: operation.dst_blocks.to_vec(),
            targets: operation.neighbors.targets.to_vec(),
            sources: operation.neighbors.sources.to_vec(),
        };
        call.counts().check(shape, layout.me, ranks).map_err(Error::invalid)?;
        let Operation { element, op, .. } = *operation;
        let undefined = || Error::unsupported(format!("{op} is not defined on {element}"));
        let reducer = match reduction {
            Some(_) => Some(element.reducer(op).ok_or_else(undefined)?),
            None if shape.collective.is_dataless() => Reducer::new(Datatype::Uint8, Op::Bor),
            None => None,
        };
        let policy = layout.policy(job);
        let (Planned { plan, choice }, resizer) =
            policy.plan_for_any_counts(layout.group(), &call).map_err(|refusal| Error::unsupported(refusal.0))?;

        let (description, signature) = describe(layout, &call, operation, reduction);
        let extents = call.extents(layout.me, ranks);
        let uses_network = layout.group().link().medium == Medium::Network;
        let short_plan = match plan.has_fast_path() && resizer.is_none() {
            true => ShortPlan::new(&plan, reducer, ranks as u32, router),
            false => ShortPlan::without_steps(),
        };
        Ok(Self {
            call,
            layout: layout.clone(),
            short_plan,
            plan,
            resizer: resizer.map(Arc::new),
            choice,
            extents,
            reduction,
            has_numbers: matches!(element, Element::Builtin(_)),
            reducer,
            description,
            signature,
            final_store: final_store(shape, extents),
            uses_network,
        })
    }
}

/// Also gives the signature.
fn describe(
    layout: &Layout,
    call: &Call,
    operation: &Operation,
    reduction: Option<(Datatype, Op)>,
) -> (Description, u64) {
    let Shape { collective, root, element, precision, .. } = call.shape;
    let is_bool = matches!(operation.element, Element::Bool);
    let arithmetic =
        u64::from(element) << 2 | u64::from(precision == Precision::NonCommutative) << 1 | u64::from(is_bool);
    let lens = call.shared_blocks().iter().map(|block| block.len as u64);
    let detail = lens.fold(mix(layout.tuning_digest, arithmetic), mix);
    let bytes = if collective.is_uneven() { call.shared_bytes(layout.members().len()) } else { operation.bytes };
    let description = Description::new(collective, root, bytes, reduction, detail);
    (description, description.words().into_iter().fold(detail, mix))
}

#[inline]
fn final_store(shape: Shape, [_, output]: [usize; 2]) -> Store {
    // In place, the lines have just been read, so streaming would save no traffic.
    let is_read_first = shape.aliasing != Aliasing::Separate && shape.collective.reduces();
    match output {
        ..UNCACHEABLE_BYTES => Store::for_private_copy(output),
        _ if is_read_first => Store::Cached,
        _ => Store::Streaming,
    }
}

#[inline]
fn check_size(bytes: usize, ranks: usize) -> Result<(), Error> {
    match bytes.checked_mul(ranks) {
        Some(total) if total <= isize::MAX as usize => Ok(()),
        _ => Err(Error::invalid(format!("{bytes} bytes for each of {ranks} ranks are more than any buffer holds"))),
    }
}

/// Also gives the predefined reduction, if there is one.
fn shape(operation: &Operation, ranks: usize) -> Result<(Shape, Option<(Datatype, Op)>), Error> {
    let Operation { collective, root, bytes, aliasing, op, element, .. } = *operation;
    if root >= ranks {
        return Err(Error::invalid(format!("root {root} is outside a team of {ranks}")));
    }
    check_size(bytes, ranks)?;
    let plain = Shape {
        root: root as u32,
        aliasing,
        ..Shape::new(collective, if collective.is_dataless() { 1 } else { bytes })
    };
    let (precision, reduction) = match element {
        _ if !collective.reduces() => return Ok((plain, None)),
        Element::Custom(custom) if !custom.reduces() => {
            return Err(Error::unsupported("the generic datatype has no reduction"));
        }
        Element::Custom(custom) if custom.size() > MAX_ELEMENT_BYTES => {
            return Err(Error::unsupported(format!(
                "an element of a reduction may have at most {MAX_ELEMENT_BYTES} bytes"
            )));
        }
        Element::Custom(custom) if custom.commutes() => (Precision::Full, None),
        Element::Custom(_) => (Precision::NonCommutative, None),
        _ if op == Op::Avg && collective.is_scan() => {
            return Err(Error::unsupported(format!("avg is not defined for a {collective}")));
        }
        Element::Builtin(datatype) => (precision(datatype, op), Some((datatype, op))),
        Element::Bool => (Precision::Exact, Some((Datatype::Uint8, op))),
        Element::Located(value) => (Precision::Exact, Some((value, op))),
    };
    Ok((
        Shape { element: element.size() as u32, precision, average: reduction.is_some() && op == Op::Avg, ..plain },
        reduction,
    ))
}

/// What the order and the number of roundings can do to a reduction, which narrows the choice of algorithm.
pub fn precision(datatype: Datatype, op: Op) -> Precision {
    match datatype {
        _ if (datatype as u8) < Datatype::Float16 as u8 || matches!(op, Op::Max | Op::Min) => Precision::Exact,
        Datatype::Float16 => Precision::Float16,
        Datatype::Bfloat16 => Precision::Bfloat16,
        _ => Precision::Full,
    }
}
