/* Four kinds of entry point, where there is no real library. Handles and descriptors are ours. */

#define BLAS_CALLER ((blas_caller){__func__, false})

static inline void *blas_own(void *object) { return object; }

#define BLAS_CREATES(name, parameters, arguments, type, start)           \
    int name parameters {                                                \
        if (!result) return BLAS_INVALID_VALUE;                          \
        if (!(*result = malloc(sizeof(type)))) return BLAS_ALLOC_FAILED; \
        *(type *)*result = start;                                        \
        return BLAS_SUCCESS;                                             \
    }

#define BLAS_DESTROYS(name, if_null)                \
    int name(void *object) {                        \
        int status = object ? BLAS_SUCCESS : if_null; \
        free(object);                               \
        return status;                              \
    }

#define BLAS_COMPUTES(name, parameters, arguments, work) int name parameters { return work; }
#define BLAS_SETS BLAS_COMPUTES
