//! Keeps Open MPI from yielding inside our polls. On shared cores it does so even when data has just come, and the
//! engine yields by itself once it has found nothing.

use std::sync::LazyLock;

use super::Function;

/// Open MPI's switch, if the job has it on. It gives the earlier value.
static SWITCH: LazyLock<Option<Function>> = LazyLock::new(|| {
    let switch = Function::find("opal_progress_set_yield_when_idle")?;
    let was_on = set(switch, false);
    set(switch, was_on);
    was_on.then_some(switch)
});

#[inline]
pub fn without_yields<T>(poll: impl FnOnce() -> T) -> T {
    let Some(switch) = *SWITCH else { return poll() };
    set(switch, false);
    let outcome = poll();
    set(switch, true);
    outcome
}

fn set(switch: Function, is_on: bool) -> bool {
    // SAFETY: it takes and gives a `bool`.
    unsafe { switch.call([is_on.into()]) as u8 != 0 }
}
