/* What the CPU kernels work on: a matrix with a column stride of 1, whose rows or whose columns are
 * groups. The formulas are in softmax.h. */
#ifndef TRIVET_OPS_SOFTMAX_CPU_KERNELS_H
#define TRIVET_OPS_SOFTMAX_CPU_KERNELS_H

#include "ops/softmax/softmax.h"
#include "tile/copy.h"

/* Rows are taken as many at a time as fit in this, from 1 to a vector's lanes. */
enum { BATCH_ELEMENTS = 2048 };

struct kernel_args {
    trivet_type
        type; /* the compute type; rows of probabilities and of gradients may have 16 bits */
    int64_t groups, length;
    void *data[PLANES];    /* OUT may be IN or DY */
    int64_t pitch[PLANES]; /* the row stride */
    bool followed;  /* by more of the same tensors; prefetches past a tensor may be very slow */
    bool streaming; /* OUT should bypass the caches, where it can */
    int fold;       /* if above 1, the rows have no gaps, and so many are taken as one wide row */

    double scale, gain; /* 2^-100 <= scale <= 2^100 */
    bool zero_masked;

    /* A group reduces to its maximum, which is finite unless a member is NaN or +inf, and its sum.
     * Going forward that is sum(e) - 1, which keeps the digits that the maximum's own 1 would
     * absorb; it is -1 if all members are -inf. A kernel that reduces stores both, unless the
     * arrays are NULL, and one that does not reads them. Only one that writes touches OUT. */
    bool reduces, writes;
    void *maxima, *sums;

    void *buffer; /* aligned room for a batch or a panel, in whole vectors; backward, two panels */
};

typedef void softmax_kernel(const struct kernel_args *args);

struct softmax_kernels {
    softmax_kernel *run[FORMULAS];
    int lanes;
    int panel;         /* the columns taken at a time */
    bool takes_halves; /* for PROBABILITY */
};

/* A target of hard * weights[label] at the label, plus share * weights[class] for every class. */
struct soft_target {
    const void *weights; /* of the compute type; NULL for the target one_hot(label) */
    double hard, share;
    double spread; /* share * sum(weights) */
};

struct label_args {
    struct plane labels, loss; /* an element for each group; the loss's data may be NULL */
    int64_t ignored_label;
    int64_t first_member; /* of the matrix, in its groups */
    bool by_row;
    int64_t *positions; /* these four are room for an element a group, in whole vectors */
    void *logits, *gradients, *masses;
    const struct soft_target *target; /* with a share, the loss adds to what it holds */
};

/* Before OUT is written, saves in[label]. After, writes the loss and corrects out[label]. Both see
 * to the labels that fall among the matrix's members. */
struct softmax_label_kernels {
    void (*gather_logits)(const struct kernel_args *args, const struct label_args *labels);
    void (*apply_labels)(const struct kernel_args *args, const struct label_args *labels);
};

DECLARE_KERNELS(struct softmax_kernels, tv_softmax_single_row_kernels);
DECLARE_KERNELS(struct softmax_kernels, tv_softmax_row_kernels);
DECLARE_KERNELS(struct softmax_kernels, tv_softmax_column_kernels);
DECLARE_KERNELS(struct softmax_label_kernels, tv_softmax_label_kernels);

#endif
