/* Small helpers that every layer uses. Internal names with linkage begin with tv_, so that the
 * static library cannot collide with its host. */
#ifndef TRIVET_CORE_COMMON_H
#define TRIVET_CORE_COMMON_H

#include "os/compiler.h"

#include <inttypes.h>
#include <stdbool.h>
#include <trivet.h>

#ifdef FREE_INLINING /* where size or the time to compile matters more than speed */
#define INLINE static inline
#else
#define INLINE static inline __attribute__((always_inline))
#endif
#define NOINLINE static __attribute__((noinline))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* For a table's entry that only gradients use, so that a library without them drops its code. */
#define IF_GRADIENTS(pointer) (BUILT_GRADIENTS ? (pointer) : NULL)

/* Returns a failed status to the caller. */
#define TRY(expression)                                                                            \
    do {                                                                                           \
        trivet_status tried = (expression);                                                        \
        if (tried != TRIVET_OK) return tried;                                                      \
    } while (0)

enum { CACHE_LINE = 64 };

INLINE int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t clamp(int64_t a, int64_t low, int64_t high) { return max(low, min(a, high)); }
INLINE int64_t magnitude(int64_t a) { return a < 0 ? -a : a; }

/* These three are for a >= 0 and b > 0. */
INLINE int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
INLINE int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }
INLINE int64_t round_down(int64_t a, int64_t b) { return a / b * b; }

/* For b > 0. */
INLINE int64_t floor_divide(int64_t a, int64_t b) {
    if (b == 1) return a;
    return a >= 0 ? a / b : -divide_up(-a, b);
}

/* The step, a multiple of `unit`, that covers `count` in as few even steps as `most` allows. */
INLINE int64_t even_step(int64_t count, int64_t most, int64_t unit) {
    int64_t steps = count <= most ? 1 : divide_up(count, max(round_down(most, unit), unit));
    return round_up(divide_up(count, steps), unit);
}

/* Past any real size, yet safe to add to a few times. Valid tensors stay below it, in bytes. */
#define SIZE_LIMIT (INT64_C(1) << 60)

/* The product of two sizes, or SIZE_LIMIT if it would be larger. */
INLINE int64_t size_product(int64_t a, int64_t b) {
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? SIZE_LIMIT : min(product, SIZE_LIMIT);
}

INLINE int64_t type_size(trivet_type type) {
    switch (type) {
    case TRIVET_F64:
    case TRIVET_S64: return 8;
    case TRIVET_F32:
    case TRIVET_S32: return 4;
    case TRIVET_F16:
    case TRIVET_BF16: return 2;
    case TRIVET_S8:
    case TRIVET_U8: return 1;
    }
    return 0;
}

/* The type in which kernels compute on data of this type. */
INLINE trivet_type compute_type(trivet_type type) {
    return type == TRIVET_F64 ? TRIVET_F64 : TRIVET_F32;
}

/* The address of element `index`. As with strchr, the caller keeps track of const. */
INLINE void *element_at(trivet_type type, const void *data, int64_t index) {
    return (char *)data + index * type_size(type);
}

/* An address that may lie outside any tensor, and is then not used. */
INLINE char *offset_address(const void *address, int64_t bytes) {
    return (char *)((uintptr_t)address + (uintptr_t)bytes); /* NOLINT(performance-no-int-to-ptr) */
}

#endif
