//! The code behind each exported name. It saves the arguments in a frame, and then returns or jumps on.
//!
//! A jump leaves the arguments and the return address as they were. So a call reaches even an MPI whose types we do
//! not know, and a profiler sees the true caller.

use std::arch::naked_asm;
use std::ffi::c_int;

use crate::call::{Call, Entry};

/// It comes back in two registers.
#[repr(C)]
pub struct Outcome {
    code: isize,
    /// Where to jump, or zero to return the code.
    target: usize,
}

/// Each function has its own copy of this, with its handler inlined.
///
/// # Safety
/// [`enter`] has made the frame, in a call to `entry`.
#[inline(always)]
pub unsafe fn dispatch(
    frame: *const usize,
    is_pmpi_name: usize,
    entry: &'static Entry,
    handler: impl Fn(Call) -> Option<c_int>,
) -> Outcome {
    let route = entry.route();
    if let Some(tool) = route.tool.filter(|_| is_pmpi_name == 0) {
        return Outcome { code: 0, target: tool.0 };
    }
    // SAFETY: the caller's promise.
    let call = unsafe { Call::new(entry, frame) };
    match handler(call) {
        Some(code) => Outcome { code: code as isize, target: 0 },
        None => pass_on(call, is_pmpi_name),
    }
}

#[inline(never)]
fn pass_on(call: Call, is_pmpi_name: usize) -> Outcome {
    let route = call.entry.route();
    match route.late_tool.filter(|_| is_pmpi_name == 0).or(route.mpi) {
        Some(function) => Outcome { code: 0, target: function.0 },
        None => Outcome { code: call.run_in_mpi() as isize, target: 0 },
    }
}

/// Takes the dispatcher in `r11`, and the kind of name in `r10`.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
pub unsafe extern "C" fn enter() {
    naked_asm!(
        ".cfi_startproc",
        "sub rsp, 56",
        ".cfi_adjust_cfa_offset 56",
        "mov [rsp + 8], rdi; mov [rsp + 16], rsi; mov [rsp + 24], rdx",
        "mov [rsp + 32], rcx; mov [rsp + 40], r8; mov [rsp + 48], r9",
        "lea rdi, [rsp + 8]; mov rsi, r10",
        "call r11",
        "add rsp, 56",
        ".cfi_adjust_cfa_offset -56",
        "test rdx, rdx",
        "jnz 2f",
        "ret",
        // The saved registers are now in the red zone, which no signal handler touches.
        "2: mov r11, rdx",
        "mov rdi, [rsp - 48]; mov rsi, [rsp - 40]; mov rdx, [rsp - 32]",
        "mov rcx, [rsp - 24]; mov r8, [rsp - 16]; mov r9, [rsp - 8]",
        "jmp r11",
        ".cfi_endproc",
    )
}

/// Takes the dispatcher in `x9`, and the kind of name in `x10`.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
pub unsafe extern "C" fn enter() {
    naked_asm!(
        ".cfi_startproc",
        "sub sp, sp, 80",
        ".cfi_def_cfa_offset 80",
        "stp x0, x1, [sp, 8]; stp x2, x3, [sp, 24]; stp x4, x5, [sp, 40]; stp x6, x7, [sp, 56]",
        "str x30, [sp, 72]",
        ".cfi_offset x30, -8",
        "add x0, sp, 8; mov x1, x10",
        "blr x9",
        "mov x16, x1",
        "cbz x16, 2f",
        "ldp x0, x1, [sp, 8]; ldp x2, x3, [sp, 24]; ldp x4, x5, [sp, 40]; ldp x6, x7, [sp, 56]",
        "2: ldr x30, [sp, 72]",
        "add sp, sp, 80",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x30",
        "cbnz x16, 3f",
        "ret",
        "3: br x16",
        ".cfi_endproc",
    )
}

#[cfg(target_arch = "x86_64")]
macro_rules! jump_to_enter {
    () => {
        "lea r11, [rip + {dispatcher}]; mov r10d, {kind}; jmp {enter}"
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! jump_to_enter {
    () => {
        "adrp x9, {dispatcher}; add x9, x9, :lo12:{dispatcher}; mov x10, {kind}; b {enter}"
    };
}

/// Exports `$symbol` as a jump to [`enter`].
macro_rules! trampoline {
    ($symbol:expr, $dispatcher:ident, $is_pmpi_name:literal) => {
        const _: () = {
            #[unsafe(naked)]
            #[unsafe(export_name = $symbol)]
            unsafe extern "C" fn exported() {
                std::arch::naked_asm!(
                    $crate::export::trampoline::jump_to_enter!(),
                    dispatcher = sym $dispatcher,
                    kind = const $is_pmpi_name,
                    enter = sym $crate::export::trampoline::enter,
                )
            }
        };
    };
}

pub(super) use {jump_to_enter, trampoline};
