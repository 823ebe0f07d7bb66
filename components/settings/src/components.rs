//! The names of UCC's components.

/// What `ucc_context_config_modify` may address, whether or not we have it.
#[rustfmt::skip]
pub(crate) const COMPONENTS: [&str; 12] = [
    "cl/basic", "cl/hier", "cl/doca_urom",
    "tl/self", "tl/shm", "tl/tcp", "tl/ucp", "tl/cuda", "tl/nccl", "tl/rccl", "tl/sharp", "tl/mlx5",
];

/// `UCC_TL_UCP_` for `tl/ucp`.
pub(crate) fn component_prefix(component: &str) -> String {
    format!("UCC_{}_", component.replace('/', "_").to_ascii_uppercase())
}
