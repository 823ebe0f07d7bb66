//! The instruction sets that the loops are compiled for, and the choice among them.

use std::sync::LazyLock;

// Generic code names an instruction set by the bytes in its vector registers.
pub(crate) const BASELINE: usize = 16;
#[cfg(target_arch = "x86_64")]
pub(crate) const AVX2: usize = 32;
#[cfg(target_arch = "x86_64")]
pub(crate) const AVX512: usize = 64;

/// The instruction set that this process uses: `"baseline"`, `"avx2"`, `"avx512"` or `"neon"`.
pub fn instruction_set() -> &'static str {
    match Isa::best() {
        Isa::Baseline if cfg!(target_arch = "aarch64") => "neon",
        Isa::Baseline => "baseline",
        Isa::Avx2 => "avx2",
        Isa::Avx512 => "avx512",
    }
}

/// Instruction sets, each of which includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub(crate) enum Isa {
    /// SSE2 on x86-64, and NEON on AArch64.
    Baseline,
    /// With F16C.
    Avx2,
    Avx512,
}

impl Isa {
    #[inline]
    pub fn best() -> Self {
        static BEST: LazyLock<Isa> = LazyLock::new(Isa::detect);
        *BEST
    }

    fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c") {
            let avx512 = is_x86_feature_detected!("avx512f")
                && is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512dq")
                && is_x86_feature_detected!("avx512vl");
            return if avx512 { Self::Avx512 } else { Self::Avx2 };
        }
        Self::Baseline
    }
}

/// A loop to be compiled once for each instruction set.
pub(crate) trait Loop {
    /// The buffers that it works on.
    type Operands<'a>;

    /// Processes the bytes `start..end`. Implementations are `#[inline(always)]`, which gives them the instructions of
    /// their wrapper. `WIDTH` names that instruction set.
    unsafe fn run<const WIDTH: usize>(operands: &Self::Operands<'_>, start: usize, end: usize);
}

/// The version of `L` for `isa`. Calling it needs a processor that has `isa`.
#[inline]
pub(crate) fn compiled_for<L: Loop>(isa: Isa) -> unsafe fn(&L::Operands<'_>, usize, usize) {
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => avx512::<L>,
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => avx2::<L>,
        _ => baseline::<L>,
    }
}

pub(crate) unsafe fn baseline<L: Loop>(operands: &L::Operands<'_>, start: usize, end: usize) {
    // SAFETY: the caller meets the loop's contract.
    unsafe { L::run::<BASELINE>(operands, start, end) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,f16c")]
unsafe fn avx2<L: Loop>(operands: &L::Operands<'_>, start: usize, end: usize) {
    // SAFETY: the caller meets the loop's contract, and the instruction set is enabled.
    unsafe { L::run::<AVX2>(operands, start, end) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,f16c,avx512f,avx512bw,avx512dq,avx512vl")]
unsafe fn avx512<L: Loop>(operands: &L::Operands<'_>, start: usize, end: usize) {
    // SAFETY: the caller meets the loop's contract, and the instruction set is enabled.
    unsafe { L::run::<AVX512>(operands, start, end) }
}
