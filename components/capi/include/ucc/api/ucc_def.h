/* Handles and small types that the rest of the API is built from. */
#ifndef UCC_DEF_H_
#define UCC_DEF_H_

#include <stddef.h>
#include <stdint.h>
#include <ucc/api/ucc_status.h>

#define UCC_BIT(n)  (1ul << (n))
#define UCC_MASK(n) (UCC_BIT(n) - 1)

/* Opaque objects. */
typedef struct ucc_lib_config     *ucc_lib_config_h;
typedef struct ucc_lib_info       *ucc_lib_h;
typedef struct ucc_context_config *ucc_context_config_h;
typedef struct ucc_context        *ucc_context_h;
typedef struct ucc_team           *ucc_team_h;
typedef struct ucc_ee             *ucc_ee_h;
typedef struct ucc_mem_handle     *ucc_mem_h;
typedef struct ucc_dt_generic      ucc_dt_generic_t;
typedef void                      *ucc_context_addr_h;
typedef void                      *ucc_p2p_conn_t;

typedef uint64_t ucc_count_t;   /* a number of elements */
typedef uint64_t ucc_aint_t;    /* an offset in elements */
typedef uint16_t ucc_coll_id_t; /* a tag */
typedef size_t   ucc_context_addr_len_t;

/* The public start of a request. Only the library creates one. */
typedef struct ucc_coll_req {
    ucc_status_t status;
} ucc_coll_req_t, *ucc_coll_req_h;

/* Runs once for each post, inside post or progress. It may finalize the request. */
typedef struct ucc_coll_callback {
    void (*cb)(void *data, ucc_status_t status);
    void *data;
} ucc_coll_callback_t;

typedef enum {
    UCC_CONFIG_PRINT_CONFIG = 0x1, /* NAME=value lines */
    UCC_CONFIG_PRINT_HEADER = 0x2, /* the title */
    UCC_CONFIG_PRINT_DOC    = 0x4, /* help for each setting */
    UCC_CONFIG_PRINT_HIDDEN = 0x8
} ucc_config_print_flags_t;

/* A datatype keeps its class in the low bits, under an index or a pointer. */
typedef enum {
    UCC_DATATYPE_PREDEFINED = 0,
    UCC_DATATYPE_GENERIC    = 1,
    UCC_DATATYPE_SHIFT      = 3,
    UCC_DATATYPE_CLASS_MASK = 7
} ucc_dt_type_t;

#define UCC_PREDEFINED_DT(index) ((uint64_t)(index) << UCC_DATATYPE_SHIFT)

#endif
