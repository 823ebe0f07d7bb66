//! Numbers by which ranks tell each other's processes and GPUs apart.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use allhands_cuda::Context;

use crate::digest::{digest_of, mix};

/// Equal for the ranks that are threads of one process.
pub(super) static PROCESS: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(std::process::id()));
/// NCCL takes ranks that differ in this for ranks of different hosts.
static NCCL_HOST: LazyLock<u64> = LazyLock::new(|| digest_of(&std::env::var_os("NCCL_HOSTID")));

pub(super) fn gpu(context: &Context) -> u64 {
    digest_of(&context.uuid())
}

/// The GPU as NCCL tells them apart.
pub(super) fn gpu_for_nccl(context: &Context) -> u64 {
    mix(gpu(context), *NCCL_HOST)
}
