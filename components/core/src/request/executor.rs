//! The real [`Executor`]: host memory, the kernels and the router.

use allhands_kernels::{Reducer, Sink, Store};
use allhands_schedule::{Combine, Executor, Fault, Operand, Region, Traffic, Transport};
use allhands_tl::Router;
use smallvec::SmallVec;

use crate::operation::CustomType;
use crate::plan::Prepared;

/// How a call combines its data.
enum Arithmetic<'a> {
    None(Traffic),
    Builtin(&'a Reducer),
    /// With the memory in which it keeps its running result.
    Custom(&'a dyn CustomType, &'a mut Vec<u128>),
}

pub(super) struct HostExecutor<'a> {
    router: &'a mut Router,
    arithmetic: Arithmetic<'a>,
    team_size: u32,
    /// How to write results that the plan does not read again.
    final_store: Store,
}

impl<'a> HostExecutor<'a> {
    #[inline]
    pub fn new(
        router: &'a mut Router,
        prepared: &'a Prepared,
        custom_type: Option<&'a dyn CustomType>,
        accumulator: &'a mut Vec<u128>,
    ) -> Self {
        let arithmetic = match (&prepared.reducer, custom_type) {
            (Some(reducer), _) => Arithmetic::Builtin(reducer),
            (None, Some(custom)) => Arithmetic::Custom(custom, accumulator),
            (None, None) if prepared.call.shape.collective.is_rooted() => Arithmetic::None(Traffic::OneWay),
            (None, None) => Arithmetic::None(Traffic::Exchange),
        };
        Self {
            router,
            arithmetic,
            team_size: prepared.layout.members().len() as u32,
            final_store: prepared.final_store,
        }
    }

    #[inline]
    pub fn without_arithmetic(router: &'a mut Router, final_store: Store) -> Self {
        Self { router, arithmetic: Arithmetic::None(Traffic::OneWay), team_size: 1, final_store }
    }

    #[inline(always)]
    pub fn store_for(&self, is_final: bool) -> Store {
        if is_final { self.final_store } else { Store::Cached }
    }
}

impl Executor for HostExecutor<'_> {
    type Transport = Router;

    #[inline]
    fn transport(&mut self) -> &mut Router {
        self.router
    }

    #[inline]
    fn traffic(&self) -> Option<Traffic> {
        let Arithmetic::None(traffic) = self.arithmetic else { return None };
        Some(traffic)
    }

    #[inline(always)]
    fn combine(&mut self, Combine { inputs, output, send_buffer, divide, is_final }: Combine<'_>) -> Result<(), Fault> {
        let store = self.store_for(is_final);
        let send_buffer = send_buffer.map(|buffer| self.router.fill(buffer));
        let Some(bytes) = output.map(Region::len).or(send_buffer.map(|buffer| buffer.bytes())) else { return Ok(()) };
        let output = output.map(|region| Sink { at: region.start(), store });
        let send_buffer =
            send_buffer.map(|buffer| Sink { at: buffer.start(), store: self.router.link().send_buffer_store() });
        let (Some(first), second) = (output.or(send_buffer), output.and(send_buffer)) else { return Ok(()) };
        let start_of = |operand| start_of(self.router, operand, bytes);
        let source = match (inputs, &mut self.arithmetic) {
            ([only], _) if !divide => start_of(only),
            (_, Arithmetic::Builtin(reducer)) => {
                let fold = |starts: &[*const u8]| {
                    // SAFETY: all have this length, and the router is not changed meanwhile. The regions' makers
                    // vouched for them, and a plan's output is either exactly one of its inputs or apart from all.
                    unsafe { reducer.fold(starts, first, second, bytes, divide.then_some(self.team_size)) }
                };
                match inputs {
                    [left, right] => fold(&[start_of(left), start_of(right)]),
                    _ => with_starts(inputs.iter().map(start_of), fold),
                }
                return Ok(());
            }
            (_, Arithmetic::Custom(custom, accumulator)) => {
                fold_custom(*custom, inputs.iter().map(start_of), bytes, accumulator)?
            }
            (_, Arithmetic::None(_)) => unreachable!("only reductions fold"),
        };
        // SAFETY: as above.
        unsafe { allhands_kernels::copy(source, first, second, bytes) };
        Ok(())
    }
}

/// Where an operand of this many bytes is, until the router is changed.
#[inline(always)]
fn start_of(router: &Router, operand: &Operand, bytes: usize) -> *const u8 {
    let (start, len) = match operand {
        Operand::Local(region) => (region.start(), region.len()),
        Operand::Chunk(chunk) => {
            let payload = router.read(chunk);
            (payload.start(), payload.bytes())
        }
    };
    assert!(len == bytes, "the operands of a pass differ in length");
    start
}

#[inline(never)]
fn with_starts(starts: impl Iterator<Item = *const u8>, use_them: impl FnOnce(&[*const u8])) {
    let mut all = SmallVec::<[*const u8; 256]>::new();
    for start in starts {
        all.push(start);
    }
    use_them(&all);
}

/// Gives the result, which is in the accumulator. Each input has `bytes`. The callback gets aligned private copies,
/// since a peer's chunk is read-only and the output may be any input.
#[cold]
fn fold_custom(
    custom: &dyn CustomType,
    inputs: impl Iterator<Item = *const u8>,
    bytes: usize,
    accumulator: &mut Vec<u128>,
) -> Result<*const u8, Fault> {
    let words = bytes.div_ceil(size_of::<u128>());
    accumulator.resize(accumulator.len().max(2 * words), 0);
    let (sum, next) = accumulator.split_at_mut(words);
    // SAFETY: each half holds `bytes`, and nothing else touches the accumulator before the result is copied out.
    let [sum, next] = [sum, next].map(|half| unsafe { Region::new(half.as_mut_ptr().cast(), bytes) });
    for (place, input) in inputs.enumerate() {
        let copy = Sink { at: if place == 0 { sum } else { next }.start(), store: Store::Cached };
        // SAFETY: both hold `bytes`, and the input is one of the pass's operands.
        unsafe { allhands_kernels::copy(input, copy, None, bytes) };
        if place > 0 && !custom.reduce(sum, next, sum) {
            return Err(Fault::Reduction);
        }
    }
    Ok(sum.start())
}
