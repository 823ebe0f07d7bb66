/* The C API of Allhands: source and binary compatible with UCC 1.8 to 1.10.
 *
 * Create a library, a context and a team, in that order. Then init a collective, post it, call
 * ucc_context_progress until ucc_collective_test stops returning UCC_INPROGRESS, and finalize it.
 *
 * In a struct with a `mask`, an optional field counts only when its bit is set.
 */
#ifndef UCC_H_
#define UCC_H_

#include <stdio.h>
#include <ucc/api/ucc_def.h>
#include <ucc/api/ucc_status.h>
#include <ucc/api/ucc_version.h>

BEGIN_C_DECLS

/* ---- Library ---- */

typedef enum { UCC_THREAD_SINGLE, UCC_THREAD_FUNNELED, UCC_THREAD_MULTIPLE } ucc_thread_mode_t;
typedef enum { UCC_NO_SYNC_COLLECTIVES, UCC_SYNC_COLLECTIVES } ucc_coll_sync_type_t;

enum ucc_lib_params_field {
    UCC_LIB_PARAM_FIELD_THREAD_MODE     = 0x1,
    UCC_LIB_PARAM_FIELD_COLL_TYPES      = 0x2,
    UCC_LIB_PARAM_FIELD_REDUCTION_TYPES = 0x4,
    UCC_LIB_PARAM_FIELD_SYNC_TYPE       = 0x8
};

typedef struct ucc_lib_params {
    uint64_t             mask;
    ucc_thread_mode_t    thread_mode;
    uint64_t             coll_types; /* ucc_coll_type_t bits */
    uint64_t             reduction_types;
    ucc_coll_sync_type_t sync_type;
} ucc_lib_params_t;

enum ucc_lib_attr_field {
    UCC_LIB_ATTR_FIELD_THREAD_MODE     = 0x1,
    UCC_LIB_ATTR_FIELD_COLL_TYPES      = 0x2,
    UCC_LIB_ATTR_FIELD_REDUCTION_TYPES = 0x4,
    UCC_LIB_ATTR_FIELD_SYNC_TYPE       = 0x8
};

typedef struct ucc_lib_attr {
    uint64_t             mask;
    ucc_thread_mode_t    thread_mode;
    uint64_t             coll_types;
    uint64_t             reduction_types;
    ucc_coll_sync_type_t sync_type;
} ucc_lib_attr_t;

void        ucc_get_version(unsigned *major, unsigned *minor, unsigned *patch);
const char *ucc_get_version_string(void);

/* PREFIX_UCC_NAME beats UCC_NAME, which beats the file. `prefix` and `file` may be NULL. */
ucc_status_t ucc_lib_config_read(const char *prefix, const char *file, ucc_lib_config_h *config);
/* `name` has no UCC_ in front. */
ucc_status_t ucc_lib_config_modify(ucc_lib_config_h config, const char *name, const char *value);
void ucc_lib_config_print(ucc_lib_config_h config, FILE *out, const char *title, ucc_config_print_flags_t flags);
void ucc_lib_config_release(ucc_lib_config_h config);

ucc_status_t ucc_init_version(unsigned major, unsigned minor, const ucc_lib_params_t *params,
                              ucc_lib_config_h config, ucc_lib_h *lib);
ucc_status_t ucc_lib_get_attr(ucc_lib_h lib, ucc_lib_attr_t *attr);
ucc_status_t ucc_finalize(ucc_lib_h lib);

/* The config may be released as soon as this returns. */
static inline ucc_status_t ucc_init(const ucc_lib_params_t *params, ucc_lib_config_h config, ucc_lib_h *lib) {
    return ucc_init_version(UCC_API_MAJOR, UCC_API_MINOR, params, config, lib);
}

/* ---- Contexts: one process's connection to the job ---- */

/* The caller's own non-blocking allgather, through which ranks find each other. */
typedef struct ucc_oob_coll {
    ucc_status_t (*allgather)(void *mine, void *all, size_t bytes_each, void *coll_info, void **request);
    ucc_status_t (*req_test)(void *request);
    ucc_status_t (*req_free)(void *request);
    void    *coll_info;
    uint32_t n_oob_eps; /* how many take part */
    uint32_t oob_ep;    /* the caller's rank among them */
} ucc_oob_coll_t, ucc_context_oob_coll_t, ucc_team_oob_coll_t;

typedef struct ucc_mem_map {
    void  *address;
    size_t len;
} ucc_mem_map_t;

typedef struct ucc_mem_map_params {
    ucc_mem_map_t *segments;
    uint64_t       n_segments;
} ucc_mem_map_params_t;

typedef enum { UCC_CONTEXT_EXCLUSIVE, UCC_CONTEXT_SHARED } ucc_context_type_t;

enum ucc_context_params_field {
    UCC_CONTEXT_PARAM_FIELD_TYPE       = 0x01,
    UCC_CONTEXT_PARAM_FIELD_SYNC_TYPE  = 0x02,
    UCC_CONTEXT_PARAM_FIELD_OOB        = 0x04,
    UCC_CONTEXT_PARAM_FIELD_ID         = 0x08,
    UCC_CONTEXT_PARAM_FIELD_MEM_PARAMS = 0x10
};

typedef struct ucc_context_params {
    uint64_t               mask;
    ucc_context_type_t     type;
    ucc_coll_sync_type_t   sync_type;
    ucc_context_oob_coll_t oob;
    uint64_t               ctx_id;
    ucc_mem_map_params_t   mem_params;
} ucc_context_params_t;

enum ucc_context_attr_field {
    UCC_CONTEXT_ATTR_FIELD_TYPE             = 0x01,
    UCC_CONTEXT_ATTR_FIELD_SYNC_TYPE        = 0x02,
    UCC_CONTEXT_ATTR_FIELD_CTX_ADDR         = 0x04,
    UCC_CONTEXT_ATTR_FIELD_CTX_ADDR_LEN     = 0x08,
    UCC_CONTEXT_ATTR_FIELD_WORK_BUFFER_SIZE = 0x10
};

typedef struct ucc_context_attr {
    uint64_t               mask;
    ucc_context_type_t     type;
    ucc_coll_sync_type_t   sync_type;
    ucc_context_addr_h     ctx_addr; /* owned by the context */
    ucc_context_addr_len_t ctx_addr_len;
    uint64_t               global_work_buffer_size;
} ucc_context_attr_t;

ucc_status_t ucc_context_config_read(ucc_lib_h lib, const char *file, ucc_context_config_h *config);
/* `component` is NULL for the context's own settings, or a name such as "tl/ucp". */
ucc_status_t ucc_context_config_modify(ucc_context_config_h config, const char *component, const char *name,
                                       const char *value);
void ucc_context_config_print(ucc_context_config_h config, FILE *out, const char *title,
                              ucc_config_print_flags_t flags);
void ucc_context_config_release(ucc_context_config_h config);

/* With an OOB, create and destroy are collective and may block. */
ucc_status_t ucc_context_create(ucc_lib_h lib, const ucc_context_params_t *params, ucc_context_config_h config,
                                ucc_context_h *context);
ucc_status_t ucc_context_get_attr(ucc_context_h context, ucc_context_attr_t *attr);
/* Advances every posted collective of the context, and never waits for a peer. On a shared core it may yield, or sleep
 * for a moment during a large call with UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY. */
ucc_status_t ucc_context_progress(ucc_context_h context);
ucc_status_t ucc_context_destroy(ucc_context_h context);

/* ---- Memory maps ---- */

typedef void *ucc_mem_map_mem_h;

typedef enum {
    UCC_MEM_MAP_MODE_EXPORT, /* gives a handle whose bytes can be sent to a peer */
    UCC_MEM_MAP_MODE_IMPORT, /* takes such bytes */
    UCC_MEM_MAP_MODE_EXPORT_OFFLOAD,
    UCC_MEM_MAP_MODE_IMPORT_OFFLOAD,
    UCC_MEM_MAP_MODE_LAST
} ucc_mem_map_mode_t;

ucc_status_t ucc_mem_map(ucc_context_h context, ucc_mem_map_mode_t mode, const ucc_mem_map_params_t *params,
                         size_t *handle_bytes, ucc_mem_map_mem_h *handle);
ucc_status_t ucc_mem_unmap(ucc_mem_map_mem_h *handle);

/* ---- Teams: the ranks that call a collective together ---- */

typedef enum { UCC_EP_MAP_FULL = 1, UCC_EP_MAP_STRIDED, UCC_EP_MAP_ARRAY, UCC_EP_MAP_CB } ucc_ep_map_type_t;

struct ucc_ep_map_strided { uint64_t start; int64_t stride; };
struct ucc_ep_map_array { void *map; size_t elem_size; /* 4 or 8 */ };
struct ucc_ep_map_cb { uint64_t (*cb)(uint64_t team_rank, void *cb_ctx); void *cb_ctx; };

/* From a rank in the team to a rank in the context. */
typedef struct ucc_ep_map_t {
    ucc_ep_map_type_t type;
    uint64_t          ep_num; /* the team's size */
    union {
        struct ucc_ep_map_strided strided;
        struct ucc_ep_map_array   array;
        struct ucc_ep_map_cb      cb;
    };
} ucc_ep_map_t;

typedef enum { UCC_COLLECTIVE_EP_RANGE_CONTIG, UCC_COLLECTIVE_EP_RANGE_NONCONTIG } ucc_ep_range_type_t;

typedef enum {
    UCC_COLLECTIVE_POST_ORDERED,
    UCC_COLLECTIVE_POST_UNORDERED,
    UCC_COLLECTIVE_INIT_ORDERED,
    UCC_COLLECTIVE_INIT_UNORDERED,
    UCC_COLLECTIVE_INIT_AND_POST_ORDERED,
    UCC_COLLECTIVE_INIT_AND_POST_UNORDERED
} ucc_post_ordering_t;

typedef struct ucc_team_p2p_conn {
    int (*conn_info_lookup)(void *conn_ctx, uint64_t rank, ucc_p2p_conn_t **connection, void *request);
    int (*conn_info_release)(ucc_p2p_conn_t *connection);
    void *conn_ctx;
    ucc_status_t (*req_test)(void *request);
    ucc_status_t (*req_free)(void *request);
} ucc_team_p2p_conn_t;

enum ucc_team_flags { UCC_TEAM_FLAG_COLL_WORK_BUFFER = 0x1 };

enum ucc_team_params_field {
    UCC_TEAM_PARAM_FIELD_ORDERING          = 0x0001,
    UCC_TEAM_PARAM_FIELD_OUTSTANDING_COLLS = 0x0002,
    UCC_TEAM_PARAM_FIELD_EP                = 0x0004,
    UCC_TEAM_PARAM_FIELD_EP_LIST           = 0x0008,
    UCC_TEAM_PARAM_FIELD_EP_RANGE          = 0x0010,
    UCC_TEAM_PARAM_FIELD_TEAM_SIZE         = 0x0020,
    UCC_TEAM_PARAM_FIELD_SYNC_TYPE         = 0x0040,
    UCC_TEAM_PARAM_FIELD_OOB               = 0x0080,
    UCC_TEAM_PARAM_FIELD_P2P_CONN          = 0x0100,
    UCC_TEAM_PARAM_FIELD_MEM_PARAMS        = 0x0200,
    UCC_TEAM_PARAM_FIELD_EP_MAP            = 0x0400,
    UCC_TEAM_PARAM_FIELD_ID                = 0x0800,
    UCC_TEAM_PARAM_FIELD_FLAGS             = 0x1000
};

/* Name the members with `oob`, `ep_map` or both. */
typedef struct ucc_team_params {
    uint64_t             mask;
    uint64_t             flags;
    ucc_post_ordering_t  ordering;
    uint64_t             outstanding_colls;
    uint64_t             ep; /* the caller's rank in the team */
    uint64_t            *ep_list;
    ucc_ep_range_type_t  ep_range;
    uint64_t             team_size;
    ucc_coll_sync_type_t sync_type;
    ucc_team_oob_coll_t  oob;
    ucc_team_p2p_conn_t  p2p_conn;
    ucc_mem_map_params_t mem_params;
    ucc_ep_map_t         ep_map;
    uint64_t             id; /* equal on all members; with a map, creation then waits for nobody */
} ucc_team_params_t;

enum ucc_team_attr_field {
    UCC_TEAM_ATTR_FIELD_POST_ORDERING     = 0x01,
    UCC_TEAM_ATTR_FIELD_OUTSTANDING_CALLS = 0x02,
    UCC_TEAM_ATTR_FIELD_EP                = 0x04,
    UCC_TEAM_ATTR_FIELD_EP_RANGE          = 0x08,
    UCC_TEAM_ATTR_FIELD_SYNC_TYPE         = 0x10,
    UCC_TEAM_ATTR_FIELD_MEM_PARAMS        = 0x20,
    UCC_TEAM_ATTR_FIELD_SIZE              = 0x40,
    UCC_TEAM_ATTR_FIELD_EPS               = 0x80
};

typedef struct ucc_team_attr {
    uint64_t             mask;
    ucc_post_ordering_t  ordering;
    uint64_t             outstanding_colls;
    uint64_t             ep;
    ucc_ep_range_type_t  ep_range;
    ucc_coll_sync_type_t sync_type;
    ucc_mem_map_params_t mem_params;
    uint32_t             size;
    uint64_t            *eps;
} ucc_team_attr_t;

/* Starts creation. Call ucc_team_create_test until it stops returning UCC_INPROGRESS. */
ucc_status_t ucc_team_create_post(ucc_context_h *contexts, uint32_t context_count, const ucc_team_params_t *params,
                                  ucc_team_h *team);
ucc_status_t ucc_team_create_test(ucc_team_h team);
ucc_status_t ucc_team_get_attr(ucc_team_h team, ucc_team_attr_t *attr);
ucc_status_t ucc_team_destroy(ucc_team_h team);

/* As in UCC 1.8, this is declared but cannot be linked. */
ucc_status_t ucc_team_create_from_parent(uint64_t rank, uint32_t included, ucc_team_h parent, ucc_team_h *team);

/* ---- Datatypes and reductions ---- */

typedef uint64_t ucc_datatype_t;

#define UCC_DT_INT8             UCC_PREDEFINED_DT(0)
#define UCC_DT_INT16            UCC_PREDEFINED_DT(1)
#define UCC_DT_INT32            UCC_PREDEFINED_DT(2)
#define UCC_DT_INT64            UCC_PREDEFINED_DT(3)
#define UCC_DT_INT128           UCC_PREDEFINED_DT(4)
#define UCC_DT_UINT8            UCC_PREDEFINED_DT(5)
#define UCC_DT_UINT16           UCC_PREDEFINED_DT(6)
#define UCC_DT_UINT32           UCC_PREDEFINED_DT(7)
#define UCC_DT_UINT64           UCC_PREDEFINED_DT(8)
#define UCC_DT_UINT128          UCC_PREDEFINED_DT(9)
#define UCC_DT_FLOAT16          UCC_PREDEFINED_DT(10)
#define UCC_DT_FLOAT32          UCC_PREDEFINED_DT(11)
#define UCC_DT_FLOAT64          UCC_PREDEFINED_DT(12)
#define UCC_DT_BFLOAT16         UCC_PREDEFINED_DT(13)
#define UCC_DT_FLOAT128         UCC_PREDEFINED_DT(14) /* C's long double */
#define UCC_DT_FLOAT32_COMPLEX  UCC_PREDEFINED_DT(15)
#define UCC_DT_FLOAT64_COMPLEX  UCC_PREDEFINED_DT(16)
#define UCC_DT_FLOAT128_COMPLEX UCC_PREDEFINED_DT(17)
#define UCC_DT_PREDEFINED_LAST  18

/* An op that is not defined on the datatype is refused at init. */
typedef enum {
    UCC_OP_SUM, UCC_OP_PROD,
    UCC_OP_MAX, UCC_OP_MIN,                /* not on complex types */
    UCC_OP_LAND, UCC_OP_LOR, UCC_OP_LXOR,  /* integers only */
    UCC_OP_BAND, UCC_OP_BOR, UCC_OP_BXOR,  /* integers only */
    UCC_OP_MAXLOC, UCC_OP_MINLOC,          /* on no predefined type */
    UCC_OP_AVG,                            /* not on integers */
    UCC_OP_LAST
} ucc_reduction_op_t;

/* Asks for dst = src1 combined with `n_vectors` vectors that start at src2 and lie `stride` bytes apart.
 * Each holds `count` elements. */
typedef struct ucc_reduce_cb_params {
    uint64_t          mask;
    void             *src1, *src2, *dst;
    size_t            n_vectors, count, stride;
    ucc_dt_generic_t *dt;
    void             *cb_ctx;
} ucc_reduce_cb_params_t;

enum ucc_generic_dt_ops_field { UCC_GENERIC_DT_OPS_FIELD_FLAGS = 0x1 };

typedef enum {
    UCC_GENERIC_DT_OPS_FLAG_CONTIG = 0x1, /* elements are `contig_size` plain bytes, and need no packing */
    UCC_GENERIC_DT_OPS_FLAG_REDUCE = 0x2  /* `reduce` is set */
} ucc_generic_dt_ops_flags_t;

/* A datatype of the caller's. Each start_* returns a state that the next four take; `finish` ends it. */
typedef struct ucc_generic_dt_ops {
    uint64_t mask, flags;
    size_t   contig_size;
    void        *(*start_pack)(void *context, const void *buffer, size_t count);
    void        *(*start_unpack)(void *context, void *buffer, size_t count);
    size_t       (*packed_size)(void *state);
    size_t       (*pack)(void *state, size_t offset, void *to, size_t room); /* returns the bytes written */
    ucc_status_t (*unpack)(void *state, size_t offset, const void *from, size_t bytes);
    void         (*finish)(void *state);
    struct {
        ucc_status_t (*cb)(const ucc_reduce_cb_params_t *params);
        void *cb_ctx;
    } reduce;
} ucc_generic_dt_ops_t;

ucc_status_t ucc_dt_create_generic(const ucc_generic_dt_ops_t *ops, void *context, ucc_datatype_t *datatype);
void         ucc_dt_destroy(ucc_datatype_t datatype);

/* ---- Collectives ---- */

typedef enum {
    UCC_COLL_TYPE_ALLGATHER       = 0x0001,
    UCC_COLL_TYPE_ALLGATHERV      = 0x0002,
    UCC_COLL_TYPE_ALLREDUCE       = 0x0004,
    UCC_COLL_TYPE_ALLTOALL        = 0x0008,
    UCC_COLL_TYPE_ALLTOALLV       = 0x0010,
    UCC_COLL_TYPE_BARRIER         = 0x0020,
    UCC_COLL_TYPE_BCAST           = 0x0040,
    UCC_COLL_TYPE_FANIN           = 0x0080,
    UCC_COLL_TYPE_FANOUT          = 0x0100,
    UCC_COLL_TYPE_GATHER          = 0x0200,
    UCC_COLL_TYPE_GATHERV         = 0x0400,
    UCC_COLL_TYPE_REDUCE          = 0x0800,
    UCC_COLL_TYPE_REDUCE_SCATTER  = 0x1000,
    UCC_COLL_TYPE_REDUCE_SCATTERV = 0x2000,
    UCC_COLL_TYPE_SCATTER         = 0x4000,
    UCC_COLL_TYPE_SCATTERV        = 0x8000,
    UCC_COLL_TYPE_LAST            = 0x8001
} ucc_coll_type_t;

typedef enum ucc_memory_type {
    UCC_MEMORY_TYPE_HOST,
    UCC_MEMORY_TYPE_CUDA, UCC_MEMORY_TYPE_CUDA_MANAGED,
    UCC_MEMORY_TYPE_ROCM, UCC_MEMORY_TYPE_ROCM_MANAGED,
    UCC_MEMORY_TYPE_UNKNOWN, /* the library finds out */
    UCC_MEMORY_TYPE_LAST = UCC_MEMORY_TYPE_UNKNOWN
} ucc_memory_type_t;

/* `count` covers the whole buffer, also where it holds a block for each rank. */
typedef struct ucc_coll_buffer_info {
    void             *buffer;
    ucc_count_t       count;
    ucc_datatype_t    datatype;
    ucc_memory_type_t mem_type;
} ucc_coll_buffer_info_t;

/* A block for each rank. The arrays hold 32-bit entries unless a _64BIT flag is set, and init copies them. */
typedef struct ucc_coll_buffer_info_v {
    void             *buffer;
    ucc_count_t      *counts;
    ucc_aint_t       *displacements;
    ucc_datatype_t    datatype;
    ucc_memory_type_t mem_type;
} ucc_coll_buffer_info_v_t;

typedef enum {
    UCC_COLL_ARGS_FLAG_IN_PLACE            = 0x001,
    UCC_COLL_ARGS_FLAG_PERSISTENT          = 0x002, /* may be posted again once it is done */
    UCC_COLL_ARGS_FLAG_COUNT_64BIT         = 0x004,
    UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT = 0x008,
    UCC_COLL_ARGS_FLAG_CONTIG_SRC_BUFFER   = 0x010,
    UCC_COLL_ARGS_FLAG_CONTIG_DST_BUFFER   = 0x020,
    UCC_COLL_ARGS_FLAG_TIMEOUT             = 0x040, /* `timeout` is set */
    UCC_COLL_ARGS_FLAG_MEM_MAPPED_BUFFERS  = 0x080,
    UCC_COLL_ARGS_FLAG_SRC_MEMH_GLOBAL     = 0x100,
    UCC_COLL_ARGS_FLAG_DST_MEMH_GLOBAL     = 0x200
} ucc_coll_args_flags_t;

/* These go in `flags` too, and change no result. */
typedef enum {
    UCC_COLL_ARGS_HINT_CONTIG_SRC_BUFFER    = 0x0000010,
    UCC_COLL_ARGS_HINT_CONTIG_DST_BUFFER    = 0x0000020,
    UCC_COLL_ARGS_HINT_OPTIMIZE_OVERLAP_CPU = 0x1000000,
    UCC_COLL_ARGS_HINT_OPTIMIZE_OVERLAP_GPU = 0x2000000,
    UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY     = 0x4000000
} ucc_coll_args_hints_t;

typedef enum { UCC_ERR_TYPE_LOCAL, UCC_ERR_TYPE_GLOBAL } ucc_error_type_t;

enum ucc_coll_args_field {
    UCC_COLL_ARGS_FIELD_FLAGS              = 0x01,
    UCC_COLL_ARGS_FIELD_TAG                = 0x02,
    UCC_COLL_ARGS_FIELD_CB                 = 0x04,
    UCC_COLL_ARGS_FIELD_GLOBAL_WORK_BUFFER = 0x08,
    UCC_COLL_ARGS_FIELD_ACTIVE_SET         = 0x10,
    UCC_COLL_ARGS_FIELD_MEM_MAP_SRC_MEMH   = 0x20,
    UCC_COLL_ARGS_FIELD_MEM_MAP_DST_MEMH   = 0x40
};

/* Fields that mean nothing for this collective on this rank are never read. */
typedef struct ucc_coll_args {
    uint64_t        mask;
    ucc_coll_type_t coll_type;
    union { ucc_coll_buffer_info_t info; ucc_coll_buffer_info_v_t info_v; } src; /* bcast uses only this one */
    union { ucc_coll_buffer_info_t info; ucc_coll_buffer_info_v_t info_v; } dst;
    ucc_reduction_op_t  op;
    uint64_t            flags;
    uint64_t            root;
    ucc_error_type_t    error_type;
    ucc_coll_id_t       tag; /* matches calls by name, so ranks may post them in different orders */
    void               *global_work_buffer;
    ucc_coll_callback_t cb;
    double              timeout; /* seconds */
    struct { uint64_t start; int64_t stride; uint64_t size; } active_set; /* only these ranks call */
    union { ucc_mem_map_mem_h local_memh; ucc_mem_map_mem_h *global_memh; } src_memh;
    union { ucc_mem_map_mem_h local_memh; ucc_mem_map_mem_h *global_memh; } dst_memh;
} ucc_coll_args_t;

/* None of these blocks. Buffers belong to the library from post until the request is done. */
ucc_status_t ucc_collective_init(ucc_coll_args_t *args, ucc_coll_req_h *request, ucc_team_h team);
ucc_status_t ucc_collective_post(ucc_coll_req_h request);
ucc_status_t ucc_collective_init_and_post(ucc_coll_args_t *args, ucc_coll_req_h *request, ucc_team_h team);
ucc_status_t ucc_collective_finalize(ucc_coll_req_h request);

/* Makes no progress itself. The load acquires, as another thread may be the one that completes the request. */
static inline ucc_status_t ucc_collective_test(ucc_coll_req_h request) {
    return (ucc_status_t)__atomic_load_n((const int *)&request->status, __ATOMIC_ACQUIRE);
}

/* ---- Execution engines: collectives ordered with a stream or a thread ---- */

typedef enum ucc_ee_type {
    UCC_EE_CUDA_STREAM, UCC_EE_CPU_THREAD, UCC_EE_ROCM_STREAM, UCC_EE_UNKNOWN,
    UCC_EE_FIRST = UCC_EE_CUDA_STREAM,
    UCC_EE_LAST  = UCC_EE_UNKNOWN
} ucc_ee_type_t;

typedef struct ucc_ee_params {
    ucc_ee_type_t ee_type;
    void         *ee_context; /* such as the stream */
    size_t        ee_context_size;
} ucc_ee_params_t;

typedef enum ucc_event_type {
    UCC_EVENT_COLLECTIVE_POST     = 0x1,
    UCC_EVENT_COLLECTIVE_COMPLETE = 0x2,
    UCC_EVENT_COMPUTE_COMPLETE    = 0x4,
    UCC_EVENT_OVERFLOW            = 0x8
} ucc_event_type_t;

typedef struct ucc_event {
    ucc_event_type_t ev_type;
    void            *ev_context;
    size_t           ev_context_size;
    ucc_coll_req_h   req;
} ucc_ev_t;

ucc_status_t ucc_ee_create(ucc_team_h team, const ucc_ee_params_t *params, ucc_ee_h *ee);
ucc_status_t ucc_ee_destroy(ucc_ee_h ee);

/* Posts `event->req` through the engine, which answers with a UCC_EVENT_COLLECTIVE_POST. */
ucc_status_t ucc_collective_triggered_post(ucc_ee_h ee, ucc_ev_t *event);

/* Lends the engine's oldest event until it is acknowledged; UCC_ERR_NOT_FOUND if there is none. */
ucc_status_t ucc_ee_get_event(ucc_ee_h ee, ucc_ev_t **event);
ucc_status_t ucc_ee_ack_event(ucc_ee_h ee, ucc_ev_t *event);
/* Makes progress until the engine has an event, and consumes it. */
ucc_status_t ucc_ee_wait(ucc_ee_h ee, ucc_ev_t *event);
/* Hands the engine an event of the caller's. */
ucc_status_t ucc_ee_set_event(ucc_ee_h ee, ucc_ev_t *event);

END_C_DECLS

#endif
