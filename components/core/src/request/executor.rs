//! The real [`Executor`]: host memory, the kernels and the router.

use allhands_kernels::{Reducer, Sink, Store};
use allhands_schedule::{Combine, Executor, Fault, Lane, Region};
use allhands_tl::Router;
use smallvec::SmallVec;

use crate::operation::CustomType;
use crate::plan::Prepared;

/// How a call combines its data.
#[derive(Clone, Copy)]
enum Arithmetic<'a> {
    None,
    Builtin(&'a Reducer),
    Custom(&'a dyn CustomType),
}

pub(super) struct HostExecutor<'a> {
    router: &'a mut Router,
    arithmetic: Arithmetic<'a>,
    team_size: u32,
    /// How to write the send buffer that was taken last.
    send_buffer_store: Store,
    /// How to write results that the plan does not read again.
    final_store: Store,
    /// Where a custom reduction keeps its running result.
    accumulator: &'a mut Vec<u128>,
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
            (None, Some(custom)) => Arithmetic::Custom(custom),
            (None, None) => Arithmetic::None,
        };
        Self {
            router,
            arithmetic,
            team_size: prepared.layout.members().len() as u32,
            send_buffer_store: Store::Cached,
            final_store: prepared.final_store,
            accumulator,
        }
    }
}

impl Executor for HostExecutor<'_> {
    type Transport = Router;

    #[inline]
    fn transport(&mut self) -> &mut Router {
        self.router
    }

    #[inline(always)]
    fn combine(&mut self, Combine { inputs, output, send_buffer, divide, is_final }: Combine<'_>) -> Result<(), Fault> {
        let store = if is_final { self.final_store } else { Store::Cached };
        let output = output.map(|region| Sink { at: region.start(), store });
        let send_buffer = send_buffer.map(|region| Sink { at: region.start(), store: self.send_buffer_store });
        let (Some(first), second, bytes) = (output.or(send_buffer), output.and(send_buffer), inputs[0].len()) else {
            return Ok(());
        };
        let source = match (inputs, self.arithmetic) {
            ([only], _) if !divide => *only,
            (_, Arithmetic::Builtin(reducer)) => {
                let fold = |starts: &[*const u8]| {
                    // SAFETY: all regions have this length, their makers vouched for them, and a plan's output is
                    // either exactly one of its inputs or apart from all.
                    unsafe { reducer.fold(starts, first, second, bytes, divide.then_some(self.team_size)) }
                };
                match inputs {
                    [left, right] => fold(&[left.start(), right.start()]),
                    _ => with_starts(inputs, fold),
                }
                return Ok(());
            }
            (_, Arithmetic::Custom(custom)) => self.fold_custom(custom, inputs)?,
            (_, Arithmetic::None) => unreachable!("only reductions fold"),
        };
        // SAFETY: as above.
        unsafe { allhands_kernels::copy(source.start(), first, second, bytes) };
        Ok(())
    }

    #[inline]
    fn take_send_buffer(&mut self, targets: &[Lane], len: usize, required: bool) -> Result<Option<Region>, Fault> {
        let send_buffer = self.router.take_send_buffer(targets, len, required)?;
        Ok(send_buffer.inspect(|(_, store)| self.send_buffer_store = *store).map(|(region, _)| region))
    }

    #[inline]
    fn return_send_buffer(&mut self, send_buffer: Region) {
        self.router.return_send_buffer(send_buffer);
    }
}

#[inline(never)]
fn with_starts(regions: &[Region], use_them: impl FnOnce(&[*const u8])) {
    let mut starts = SmallVec::<[*const u8; 256]>::new();
    for region in regions {
        starts.push(region.start());
    }
    use_them(&starts);
}

impl HostExecutor<'_> {
    /// The callback gets aligned private copies, since a peer's chunk is read-only and the output may be any input.
    #[cold]
    fn fold_custom(&mut self, custom: &dyn CustomType, inputs: &[Region]) -> Result<Region, Fault> {
        let bytes = inputs[0].len();
        let words = bytes.div_ceil(size_of::<u128>());
        self.accumulator.resize(self.accumulator.len().max(2 * words), 0);
        let (sum, next) = self.accumulator.split_at_mut(words);
        // SAFETY: each half holds `bytes`, and nothing else touches the accumulator before the result is copied out.
        let [sum, next] = [sum, next].map(|half| unsafe { Region::new(half.as_mut_ptr().cast(), bytes) });
        for (place, input) in inputs.iter().enumerate() {
            let copy = Sink { at: if place == 0 { sum } else { next }.start(), store: Store::Cached };
            // SAFETY: both hold `bytes`, and the input's maker vouched for it.
            unsafe { allhands_kernels::copy(input.start(), copy, None, bytes) };
            if place > 0 && !custom.reduce(sum, next, sum) {
                return Err(Fault::Reduction);
            }
        }
        Ok(sum)
    }
}
