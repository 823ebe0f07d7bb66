//! The C structures. Enumerations are plain integers here, as a caller may pass any value.

use std::ffi::{c_int, c_void};

use crate::masks::*;

pub type Status = c_int;

pub const OK: Status = 0;
pub const IN_PROGRESS: Status = 1;
pub const INVALID_PARAM: Status = -3;
pub const NO_MESSAGE: Status = -6;
pub const NOT_FOUND: Status = -7;

/// Both `ucc_lib_params_t` and `ucc_lib_attr_t`.
#[repr(C)]
pub struct LibParams {
    pub mask: LibFields,
    pub thread_mode: c_int,
    pub coll_types: u64,
    pub reduction_types: u64,
    pub sync_type: c_int,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct OobColl {
    pub allgather:
        Option<unsafe extern "C" fn(*mut c_void, *mut c_void, usize, *mut c_void, *mut *mut c_void) -> Status>,
    pub req_test: Option<unsafe extern "C" fn(*mut c_void) -> Status>,
    pub req_free: Option<unsafe extern "C" fn(*mut c_void) -> Status>,
    pub coll_info: *mut c_void,
    pub n_oob_eps: u32,
    pub oob_ep: u32,
}

#[repr(C)]
pub struct MemMapParams {
    pub segments: *const [usize; 2],
    pub n_segments: u64,
}

#[repr(C)]
pub struct ContextParams {
    pub mask: ContextParamFields,
    pub kind: c_int,
    pub sync_type: c_int,
    pub oob: OobColl,
}

#[repr(C)]
pub struct ContextAttr {
    pub mask: u64,
    pub kind: c_int,
    pub sync_type: c_int,
    pub ctx_addr: *const c_void,
    pub ctx_addr_len: usize,
    pub global_work_buffer_size: u64,
}

#[repr(C)]
pub union EpMapRule {
    pub strided: EpStride,
    pub array: EpArray,
    pub callback: EpCallback,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct EpStride {
    pub start: i64,
    pub stride: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct EpArray {
    pub map: *const c_void,
    pub elem_size: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct EpCallback {
    pub function: Option<unsafe extern "C" fn(u64, *mut c_void) -> u64>,
    pub context: *mut c_void,
}

#[repr(C)]
pub struct EpMap {
    pub kind: c_int,
    pub ep_num: u64,
    pub rule: EpMapRule,
}

#[repr(C)]
pub struct TeamParams {
    pub mask: TeamParamFields,
    pub flags: u64,
    pub ordering: c_int,
    pub outstanding_colls: u64,
    pub ep: u64,
    pub ep_list: *const u64,
    pub ep_range: c_int,
    pub team_size: u64,
    pub sync_type: c_int,
    pub oob: OobColl,
    pub p2p_conn: [usize; 5],
    pub mem_params: MemMapParams,
    pub ep_map: EpMap,
    pub id: u64,
}

#[repr(C)]
pub struct TeamAttr {
    pub mask: TeamAttrFields,
    pub ordering: c_int,
    pub outstanding_colls: u64,
    pub ep: u64,
    pub ep_range: c_int,
    pub sync_type: c_int,
    pub mem_params: MemMapParams,
    pub size: u32,
    pub eps: *const u64,
}

#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub struct Info {
    pub buffer: *mut u8,
    pub count: u64,
    pub datatype: u64,
    pub mem_type: c_int,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct InfoV {
    pub buffer: *mut u8,
    pub counts: *const c_void,
    pub displacements: *const c_void,
    pub datatype: u64,
    pub mem_type: c_int,
}

#[repr(C)]
pub union Buffer {
    pub info: Info,
    pub info_v: InfoV,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ActiveSet {
    pub start: u64,
    pub stride: i64,
    pub size: u64,
}

/// Without the memory handles at its end, which older clients lack and we never read.
#[repr(C)]
pub struct CollArgs {
    pub mask: CollFields,
    pub coll_type: u32,
    pub src: Buffer,
    pub dst: Buffer,
    pub op: u32,
    pub flags: CollFlags,
    pub root: u64,
    pub error_type: c_int,
    pub tag: u16,
    pub global_work_buffer: *mut c_void,
    /// The function and its argument.
    pub cb: [usize; 2],
    pub timeout: f64,
    pub active_set: ActiveSet,
}

#[repr(C)]
pub struct ReduceParams {
    pub mask: u64,
    pub src1: *mut u8,
    pub src2: *mut u8,
    pub dst: *mut u8,
    pub n_vectors: usize,
    pub count: usize,
    pub stride: usize,
    pub dt: *const c_void,
    pub cb_ctx: *mut c_void,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct PackOps {
    pub start_pack: Option<unsafe extern "C" fn(*mut c_void, *mut u8, usize) -> *mut c_void>,
    pub start_unpack: Option<unsafe extern "C" fn(*mut c_void, *mut u8, usize) -> *mut c_void>,
    pub packed_size: Option<unsafe extern "C" fn(*mut c_void) -> usize>,
    pub pack: Option<unsafe extern "C" fn(*mut c_void, usize, *mut u8, usize) -> usize>,
    pub unpack: Option<unsafe extern "C" fn(*mut c_void, usize, *const u8, usize) -> Status>,
    pub finish: Option<unsafe extern "C" fn(*mut c_void)>,
}

#[repr(C)]
pub struct GenericOps {
    pub mask: GenericOpsFields,
    pub flags: GenericOpsFlags,
    pub contig_size: usize,
    pub packing: PackOps,
    pub reduce: Option<unsafe extern "C" fn(*const ReduceParams) -> Status>,
    pub reduce_context: *mut c_void,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Event {
    pub kind: c_int,
    pub context: *mut c_void,
    pub context_size: usize,
    pub request: *const Status,
}

#[repr(C)]
pub struct EeParams {
    pub kind: c_int,
    pub context: *mut c_void,
    pub context_size: usize,
}

const _: () = assert!(size_of::<TeamParams>() == 208 && size_of::<LibParams>() == 40 && size_of::<CollArgs>() == 184);
