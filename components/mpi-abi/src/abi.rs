//! The constants of the three ABIs. `tests/clients/test_preload_headers.py` checks each against real headers.

/// In the order of each constant's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    /// Of versions 4 and 5. A handle is an address.
    OpenMpi,
    /// Also of Intel MPI, MVAPICH and Cray. A handle is an `int`.
    Mpich,
    /// MPI-5's. A handle is a pointer, and a predefined one a small number.
    Standard,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Number(pub [i32; 3]);

/// A predefined handle: Open MPI's symbol, and the two other values.
#[derive(Clone, Copy)]
pub struct Predefined(pub &'static str, pub u32, pub u32);

macro_rules! numbers {
    ($($name:ident: $($value:literal),*;)*) => { $(pub const $name: Number = Number([$($value),*]);)* };
}

macro_rules! handles {
    ($($name:ident: $symbol:ident, $mpich:literal, $standard:literal;)*) => {
        $(pub const $name: Predefined = Predefined(stringify!($symbol), $mpich, $standard);)*
    };
}

pub const SUCCESS: i32 = 0;
pub const UNDEFINED: i32 = -32766;
pub const MAX_OBJECT_NAME: usize = 128;
pub const MAX_LIBRARY_VERSION_STRING: usize = 8192;

numbers! {
    STATUS_BYTES: 24, 20, 32;
    SOURCE_OFFSET: 0, 8, 0;
    TAG_OFFSET: 4, 12, 4;
    ERROR_OFFSET: 8, 16, 8;

    IN_PLACE: 1, -1, 1;
    STATUS_IGNORE: 0, 1, 0;
    STATUSES_IGNORE: 0, 1, 0;
    PROC_NULL: -2, -1, -3;
    ROOT: -4, -3, -4;
    ANY_SOURCE: -1, -2, -1;
    ANY_TAG: -1, -1, -2;
    THREAD_SINGLE: 0, 0, 0;
    THREAD_MULTIPLE: 3, 3, 4096;

    CART: 1, 2, 211;
    GRAPH: 2, 1, 212;
    DIST_GRAPH: 3, 3, 213;

    ERR_BUFFER: 1, 1, 1;
    ERR_COUNT: 2, 2, 2;
    ERR_TYPE: 3, 3, 3;
    ERR_REQUEST: 7, 19, 7;
    ERR_ROOT: 8, 7, 8;
    ERR_OP: 10, 9, 10;
    ERR_TOPOLOGY: 11, 10, 11;
    ERR_ARG: 13, 12, 13;
    ERR_TRUNCATE: 15, 14, 15;
    ERR_OTHER: 16, 15, 16;
    ERR_IN_STATUS: 18, 17, 19;
    ERR_NO_MEM: 39, 34, 39;

    COMBINER_NAMED: 0, 1, 101;
    COMBINER_DUP: 1, 2, 102;
    COMBINER_CONTIGUOUS: 2, 3, 103;
    COMBINER_VECTOR: 3, 4, 104;
    COMBINER_HVECTOR: 5, 6, 105;
    COMBINER_INDEXED: 6, 7, 106;
    COMBINER_HINDEXED: 8, 9, 107;
    COMBINER_INDEXED_BLOCK: 9, 10, 108;
    COMBINER_HINDEXED_BLOCK: 18, 19, 109;
    COMBINER_STRUCT: 11, 12, 110;
    COMBINER_SUBARRAY: 12, 13, 111;
    COMBINER_DARRAY: 13, 14, 112;
    COMBINER_F90_REAL: 14, 15, 113;
    COMBINER_F90_COMPLEX: 15, 16, 114;
    COMBINER_F90_INTEGER: 16, 17, 115;
    COMBINER_RESIZED: 17, 18, 116;
    // Open MPI lacks it.
    COMBINER_VALUE_INDEX: -1, 20, 117;

    ORDER_C: 0, 56, 12;
    DISTRIBUTE_BLOCK: 0, 121, 17;
    DISTRIBUTE_NONE: 2, 123, 16;
    DISTRIBUTE_DFLT_DARG: -1, -49767, 19;
}

handles! {
    COMM_WORLD: ompi_mpi_comm_world, 0x44000000, 257;
    COMM_SELF: ompi_mpi_comm_self, 0x44000001, 258;
    COMM_NULL: ompi_mpi_comm_null, 0x04000000, 256;
    REQUEST_NULL: ompi_request_null, 0x2c000000, 384;
    DATATYPE_NULL: ompi_mpi_datatype_null, 0x0c000000, 512;
    INFO_NULL: ompi_mpi_info_null, 0x1c000000, 304;
    OP_NULL: ompi_mpi_op_null, 0x18000000, 32;
    ERRORS_ARE_FATAL: ompi_mpi_errors_are_fatal, 0x54000000, 321;
    ERRORS_RETURN: ompi_mpi_errors_return, 0x54000001, 323;
    // Open MPI 4 lacks it.
    ERRORS_ABORT: ompi_mpi_errors_abort, 0x54000003, 322;

    MAX: ompi_mpi_op_max, 0x58000001, 35;
    MIN: ompi_mpi_op_min, 0x58000002, 34;
    SUM: ompi_mpi_op_sum, 0x58000003, 33;
    PROD: ompi_mpi_op_prod, 0x58000004, 36;
    LAND: ompi_mpi_op_land, 0x58000005, 48;
    LOR: ompi_mpi_op_lor, 0x58000007, 49;
    LXOR: ompi_mpi_op_lxor, 0x58000009, 50;
    BAND: ompi_mpi_op_band, 0x58000006, 40;
    BOR: ompi_mpi_op_bor, 0x58000008, 41;
    BXOR: ompi_mpi_op_bxor, 0x5800000a, 42;
    MAXLOC: ompi_mpi_op_maxloc, 0x5800000c, 57;
    MINLOC: ompi_mpi_op_minloc, 0x5800000b, 56;
    REPLACE: ompi_mpi_op_replace, 0x5800000d, 60;
    NO_OP: ompi_mpi_op_no_op, 0x5800000e, 61;

    BYTE: ompi_mpi_byte, 0x4c00010d, 583;
    CHAR: ompi_mpi_char, 0x4c000101, 579;
    SIGNED_CHAR: ompi_mpi_signed_char, 0x4c000118, 580;
    UNSIGNED_CHAR: ompi_mpi_unsigned_char, 0x4c000102, 581;
    SHORT: ompi_mpi_short, 0x4c000203, 520;
    UNSIGNED_SHORT: ompi_mpi_unsigned_short, 0x4c000204, 524;
    INT: ompi_mpi_int, 0x4c000405, 521;
    UNSIGNED: ompi_mpi_unsigned, 0x4c000406, 525;
    LONG: ompi_mpi_long, 0x4c000807, 522;
    UNSIGNED_LONG: ompi_mpi_unsigned_long, 0x4c000808, 526;
    LONG_LONG: ompi_mpi_long_long_int, 0x4c000809, 523;
    UNSIGNED_LONG_LONG: ompi_mpi_unsigned_long_long, 0x4c000819, 527;
    INT8_T: ompi_mpi_int8_t, 0x4c000137, 576;
    INT16_T: ompi_mpi_int16_t, 0x4c000238, 584;
    INT32_T: ompi_mpi_int32_t, 0x4c000439, 592;
    INT64_T: ompi_mpi_int64_t, 0x4c00083a, 600;
    UINT8_T: ompi_mpi_uint8_t, 0x4c00013b, 577;
    UINT16_T: ompi_mpi_uint16_t, 0x4c00023c, 585;
    UINT32_T: ompi_mpi_uint32_t, 0x4c00043d, 593;
    UINT64_T: ompi_mpi_uint64_t, 0x4c00083e, 601;
    AINT: ompi_mpi_aint, 0x4c000843, 513;
    OFFSET: ompi_mpi_offset, 0x4c000844, 515;
    COUNT: ompi_mpi_count, 0x4c000845, 514;
    FLOAT: ompi_mpi_float, 0x4c00040a, 528;
    DOUBLE: ompi_mpi_double, 0x4c00080b, 532;
    LONG_DOUBLE: ompi_mpi_long_double, 0x4c00100c, 544;
    C_BOOL: ompi_mpi_c_bool, 0x4c00013f, 568;
    CXX_BOOL: ompi_mpi_cxx_bool, 0x4c000133, 569;
    C_FLOAT_COMPLEX: ompi_mpi_c_float_complex, 0x4c000840, 530;
    C_DOUBLE_COMPLEX: ompi_mpi_c_double_complex, 0x4c001041, 534;
    C_LONG_DOUBLE_COMPLEX: ompi_mpi_c_long_double_complex, 0x4c002042, 548;
    CXX_FLOAT_COMPLEX: ompi_mpi_cxx_cplex, 0x4c000834, 531;
    CXX_DOUBLE_COMPLEX: ompi_mpi_cxx_dblcplex, 0x4c001035, 535;
    CXX_LONG_DOUBLE_COMPLEX: ompi_mpi_cxx_ldblcplex, 0x4c002036, 549;
    INTEGER: ompi_mpi_integer, 0x4c00041b, 537;
    INTEGER1: ompi_mpi_integer1, 0x4c00012d, 705;
    INTEGER2: ompi_mpi_integer2, 0x4c00022f, 713;
    INTEGER4: ompi_mpi_integer4, 0x4c000430, 721;
    INTEGER8: ompi_mpi_integer8, 0x4c000831, 729;
    REAL: ompi_mpi_real, 0x4c00041c, 538;
    REAL4: ompi_mpi_real4, 0x4c000427, 722;
    REAL8: ompi_mpi_real8, 0x4c000829, 730;
    DOUBLE_PRECISION: ompi_mpi_dblprec, 0x4c00081f, 540;
    COMPLEX: ompi_mpi_cplex, 0x4c00081e, 539;
    COMPLEX8: ompi_mpi_complex8, 0x4c000828, 731;
    COMPLEX16: ompi_mpi_complex16, 0x4c00102a, 739;
    DOUBLE_COMPLEX: ompi_mpi_dblcplex, 0x4c001022, 541;
    LOGICAL: ompi_mpi_logical, 0x4c00041d, 536;

    FLOAT_INT: ompi_mpi_float_int, 0x8c000000, 552;
    DOUBLE_INT: ompi_mpi_double_int, 0x8c000001, 553;
    LONG_INT: ompi_mpi_long_int, 0x8c000002, 554;
    SHORT_INT: ompi_mpi_short_int, 0x8c000003, 556;
    LONG_DOUBLE_INT: ompi_mpi_longdbl_int, 0x8c000004, 557;
    TWO_INT: ompi_mpi_2int, 0x4c000816, 555;
    TWO_REAL: ompi_mpi_2real, 0x4c000821, 560;
    TWO_DOUBLE_PRECISION: ompi_mpi_2dblprec, 0x4c001023, 561;
    TWO_INTEGER: ompi_mpi_2integer, 0x4c000820, 562;
}
