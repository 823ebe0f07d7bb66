//! The ABI's masks and flags. Each type is one enumeration of the headers, and `tests/masks.rs` compares the two.
//!
//! A caller may set bits that have no name here. They are kept, and mean nothing.

/// Declares a set of flags that can stand in a C structure for its integer.
macro_rules! c_flags {
    ($($(#[$about:meta])* $name:ident: $integer:ty { $($flag:ident = $value:literal,)* })*) => {
        bitflags::bitflags! {$(
            $(#[$about])*
            #[repr(transparent)]
            #[derive(Clone, Copy, PartialEq)]
            pub struct $name: $integer {
                $(const $flag = $value;)*
            }
        )*}
    };
}

c_flags! {
    /// The fields of `ucc_lib_params_t` and of `ucc_lib_attr_t`.
    LibFields: u64 {
        THREAD_MODE = 0x1,
        COLL_TYPES = 0x2,
        REDUCTION_TYPES = 0x4,
        SYNC_TYPE = 0x8,
    }

    /// The fields of `ucc_context_params_t`.
    ContextParamFields: u64 {
        TYPE = 0x01,
        SYNC_TYPE = 0x02,
        OOB = 0x04,
        ID = 0x08,
        MEM_PARAMS = 0x10,
    }

    /// The fields of `ucc_team_params_t`.
    TeamParamFields: u64 {
        ORDERING = 0x0001,
        OUTSTANDING_COLLS = 0x0002,
        EP = 0x0004,
        EP_LIST = 0x0008,
        EP_RANGE = 0x0010,
        TEAM_SIZE = 0x0020,
        SYNC_TYPE = 0x0040,
        OOB = 0x0080,
        P2P_CONN = 0x0100,
        MEM_PARAMS = 0x0200,
        EP_MAP = 0x0400,
        ID = 0x0800,
        FLAGS = 0x1000,
    }

    /// The fields of `ucc_team_attr_t`.
    TeamAttrFields: u64 {
        POST_ORDERING = 0x01,
        OUTSTANDING_CALLS = 0x02,
        EP = 0x04,
        EP_RANGE = 0x08,
        SYNC_TYPE = 0x10,
        MEM_PARAMS = 0x20,
        SIZE = 0x40,
        EPS = 0x80,
    }

    /// The fields of `ucc_generic_dt_ops_t`.
    GenericOpsFields: u64 {
        FLAGS = 0x1,
    }

    /// `ucc_generic_dt_ops_flags_t`.
    GenericOpsFlags: u64 {
        CONTIG = 0x1,
        REDUCE = 0x2,
    }

    /// The fields of `ucc_coll_args_t`.
    CollFields: u64 {
        FLAGS = 0x01,
        TAG = 0x02,
        CB = 0x04,
        GLOBAL_WORK_BUFFER = 0x08,
        ACTIVE_SET = 0x10,
        MEM_MAP_SRC_MEMH = 0x20,
        MEM_MAP_DST_MEMH = 0x40,
    }

    /// `ucc_coll_args_flags_t` and `ucc_coll_args_hints_t`, which share a field.
    CollFlags: u64 {
        IN_PLACE = 0x001,
        PERSISTENT = 0x002,
        COUNT_64BIT = 0x004,
        DISPLACEMENTS_64BIT = 0x008,
        CONTIG_SRC_BUFFER = 0x010,
        CONTIG_DST_BUFFER = 0x020,
        TIMEOUT = 0x040,
        MEM_MAPPED_BUFFERS = 0x080,
        SRC_MEMH_GLOBAL = 0x100,
        DST_MEMH_GLOBAL = 0x200,
        OPTIMIZE_OVERLAP_CPU = 0x100_0000,
        OPTIMIZE_OVERLAP_GPU = 0x200_0000,
        OPTIMIZE_LATENCY = 0x400_0000,
    }

    /// `ucc_config_print_flags_t`.
    PrintFlags: std::ffi::c_uint {
        CONFIG = 0x1,
        HEADER = 0x2,
        DOC = 0x4,
        HIDDEN = 0x8,
    }
}
