/* What calls return, and what a request reports. */
#ifndef UCC_STATUS_H_
#define UCC_STATUS_H_

#ifndef __cplusplus
#define BEGIN_C_DECLS
#define END_C_DECLS
#else
#define BEGIN_C_DECLS extern "C" {
#define END_C_DECLS   }
#endif

BEGIN_C_DECLS

/* Every error is negative. */
typedef enum {
    UCC_OPERATION_INITIALIZED = 2, /* a request that has not been posted */
    UCC_INPROGRESS            = 1,
    UCC_OK                    = 0,
    UCC_ERR_NOT_SUPPORTED     = -1,
    UCC_ERR_NOT_IMPLEMENTED   = -2,
    UCC_ERR_INVALID_PARAM     = -3,
    UCC_ERR_NO_MEMORY         = -4,
    UCC_ERR_NO_RESOURCE       = -5,
    UCC_ERR_NO_MESSAGE        = -6, /* an error with no code of its own */
    UCC_ERR_NOT_FOUND         = -7,
    UCC_ERR_TIMED_OUT         = -8,
    UCC_ERR_IO_ERROR          = -9,
    UCC_ERR_LAST              = -100
} ucc_status_t;

/* The text is static: do not free it. */
const char *ucc_status_string(ucc_status_t status);

END_C_DECLS

#endif
