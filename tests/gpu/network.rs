//! The ways between the pretend nodes. All stay on loopback.

use allhands_tl::ucp::{Findings, probe};

#[derive(Clone, Copy, PartialEq)]
pub enum Network {
    Tcp,
    UcxEager,
    /// No send is complete at once, not even a control message.
    UcxRendezvous,
    /// UCX with its own CUDA support, which needs a real GPU.
    UcxDevice,
}

impl Network {
    pub const ON_HOST: [Self; 3] = [Self::Tcp, Self::UcxEager, Self::UcxRendezvous];
    pub const OF_UCX: [Self; 3] = [Self::UcxEager, Self::UcxRendezvous, Self::UcxDevice];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::UcxEager => "ucx_eager",
            Self::UcxRendezvous => "ucx_rendezvous",
            Self::UcxDevice => "ucx_device",
        }
    }

    /// Each allows one network only, so that none can stand in for another.
    pub fn settings(self) -> Vec<(&'static str, &'static str)> {
        let threshold = match self {
            Self::Tcp => return vec![("UCC_TLS", "self,shm,tcp,cuda,nccl")],
            Self::UcxDevice => {
                return vec![
                    ("UCC_TLS", "self,shm,ucp,cuda"),
                    ("UCX_TLS", "tcp,self,cuda_copy"),
                    ("ALLHANDS_UCX_FORCE_GPU", "y"),
                    ("UCX_NET_DEVICES", "lo"),
                ];
            }
            Self::UcxEager => "inf",
            Self::UcxRendezvous => "1",
        };
        vec![
            ("UCC_TLS", "self,shm,ucp,cuda,nccl"),
            ("UCX_TLS", "tcp,self"),
            ("UCX_NET_DEVICES", "lo"),
            ("UCX_RNDV_THRESH", threshold),
            // UCX gets only host memory, and its own CUDA modules need more than the fake driver has.
            ("UCX_MODULES", "^cuda"),
        ]
    }

    /// For one of UCX.
    pub fn why_unavailable(self) -> Option<String> {
        let lacks_cuda = |ucx: &Findings| self == Self::UcxDevice && !is_ucx_named() && !ucx.reaches_device_memory();
        let without_cuda = || probe(None).ok().filter(lacks_cuda).map(|ucx| format!("{ucx} cannot take GPU memory"));
        why_no_ucx().map(|error| error.to_string()).or_else(without_cuda)
    }
}

pub fn why_no_ucx() -> Option<std::io::Error> {
    if is_ucx_named() { None } else { probe(None).err() }
}

/// A copy that the user has named is never passed over: if it is broken, the cases fail.
fn is_ucx_named() -> bool {
    std::env::var_os("ALLHANDS_UCX_LIBRARY").is_some()
}
