/* Depthwise convolution and narrow groups, in all three passes: how a box becomes strips. */
#ifndef TRIVET_OPS_CONV_CPU_DEPTHWISE_DEPTHWISE_H
#define TRIVET_OPS_CONV_CPU_DEPTHWISE_DEPTHWISE_H

#include "ops/conv/cpu/depthwise/strip.h"
#include "ops/conv/cpu/patch.h"

struct depthwise {
    const struct strip_kernels *kernels;
    const struct group_kernels *group_kernels;
    int64_t inputs, outputs; /* of a group */
    int64_t square;          /* as in a strip; wider groups of other shapes are replicated */
    int64_t unit;            /* the groups that fill whole vectors */
    int row_axis;            /* HEIGHT, unless there is a single row; the other has the columns */
    int64_t widest_spacing[PIXEL_AXES]; /* see sharing_of() */
    bool prefetches;          /* both tensors, which are dense, and too large for the cache */
    bool sweeps;              /* the kernels are tv_sweeping_tile_kernels */
    bool stages;              /* the input */
    bool crowded;             /* it is staged because its pixels would crowd a few sets of L1 */
    double inputs_per_output; /* in pixels */
    int64_t stage, replicas, blocks, sums, zeros; /* offsets in a slot */
};

INLINE bool replicates(const struct depthwise *depthwise) {
    return depthwise->square == 1 && depthwise->inputs * depthwise->outputs > 1;
}

/* The channels of a view from `first` on, or of a buffer if the view is NULL. */
INLINE struct channels channels_of(const struct cpu *cpu, const struct view *view, int64_t first) {
    enum { ONE_BLOCK = 62 };
    if (!view) return (struct channels){cpu->type, cpu->size, ONE_BLOCK};
    int64_t size = type_size(view->type);
    if (!view->block) return (struct channels){view->type, size, ONE_BLOCK};
    return (struct channels){view->type, size, __builtin_ctz(view->block), view->strides[1] * size,
                             first % view->block};
}

/* A box of some groups. The caller fills in the strip's fields for the whole box: the output's
 * channels, the filter with its diagonal_stride, and those of the pass. */
struct depthwise_box {
    const struct operand *input;
    const struct window *windows;
    const int64_t *input_dilation;
    struct box box;
    struct span groups;
    struct pixels output;
    struct strip strip;
};

void tv_run_depthwise(const struct depthwise *depthwise, const struct cpu *cpu,
                      const struct depthwise_box *box, char *slot);

#endif
