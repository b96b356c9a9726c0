/* Four kinds of entry point, in front of the real library.
 *
 * Handles and descriptors are the real one's. Beside each we keep a shadow, with what the program
 * has set. A call is served only if all its objects have one. So the real library's calls to itself,
 * whose descriptors it makes in private, go on to it.
 */

#include <dlfcn.h>

#define BLAS_CALLER ((blas_caller){__func__, true})

typedef struct blas_shadow { struct blas_shadow *next; const void *object; max_align_t own[]; } blas_shadow;

static pthread_mutex_t blas_shadow_lock = PTHREAD_MUTEX_INITIALIZER;

/* Where an object's shadow is linked, or would be. Needs the lock. */
static blas_shadow **blas_place_of(const void *object) {
    static blas_shadow *buckets[1021];
    blas_shadow **place = &buckets[(uintptr_t)object % BLAS_COUNT(buckets)];
    while (*place && (*place)->object != object) place = &(*place)->next;
    return place;
}

static void *blas_own(const void *object) {
    pthread_mutex_lock(&blas_shadow_lock);
    blas_shadow *shadow = *blas_place_of(object);
    pthread_mutex_unlock(&blas_shadow_lock);
    return shadow ? shadow->own : NULL;
}

static void blas_forget(const void *object) {
    pthread_mutex_lock(&blas_shadow_lock);
    blas_shadow **place = blas_place_of(object), *shadow = *place;
    if (shadow) *place = shadow->next;
    pthread_mutex_unlock(&blas_shadow_lock);
    free(shadow);
}

static void blas_remember(const void *object, const void *own, size_t bytes) {
    blas_forget(object);
    blas_shadow *shadow = malloc(sizeof *shadow + bytes);
    if (!shadow) return;
    shadow->next = NULL, shadow->object = object;
    memcpy(shadow->own, own, bytes);
    pthread_mutex_lock(&blas_shadow_lock);
    *blas_place_of(object) = shadow;
    pthread_mutex_unlock(&blas_shadow_lock);
}

/* RTLD_NEXT does not see a library that came in with RTLD_LOCAL, as under a Python extension. */
static void *blas_find_real(const char *name) {
    static const char *const libraries[] = {"libcublas.so.13", "libcublasLt.so.13", "libcublas.so.12", "libcublasLt.so.12"};
    void *function = dlsym(RTLD_NEXT, name);
    for (size_t i = 0; !function && i < BLAS_COUNT(libraries); i++) {
        void *library = dlopen(libraries[i], RTLD_LAZY | RTLD_NOLOAD); /* and so it stays loaded */
        if (library) function = dlsym(library, name);
    }
    return function;
}

#define BLAS_CALL_REAL(name, parameters, arguments) ({                      \
    static void *_Atomic real;                                              \
    if (!real) real = blas_find_real(#name);                                \
    real ? ((int (*) parameters)real) arguments : BLAS_NOT_INITIALIZED; })

#define BLAS_CREATES(name, parameters, arguments, type, start)    \
    int name parameters {                                         \
        int status = BLAS_CALL_REAL(name, parameters, arguments); \
        type own = start;                                         \
        if (!status) blas_remember(*result, &own, sizeof own);    \
        return status;                                            \
    }

#define BLAS_FORGETS(name, parameters, arguments)           \
    int name parameters {                                   \
        blas_forget(object);                                \
        return BLAS_CALL_REAL(name, parameters, arguments); \
    }

#define BLAS_DESTROYS(name, if_null) BLAS_FORGETS(name, (void *object), (object))

#define BLAS_COMPUTES(name, parameters, arguments, work) \
    int name parameters { return (work) ? BLAS_CALL_REAL(name, parameters, arguments) : BLAS_SUCCESS; }

/* If the real library takes a setting that we do not know, the object is no longer ours to serve. */
#define BLAS_SETS(name, parameters, arguments, work)              \
    int name parameters {                                         \
        int status = BLAS_CALL_REAL(name, parameters, arguments); \
        if (!status && (work)) blas_forget(object);               \
        return status;                                            \
    }
