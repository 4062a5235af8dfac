/* Between a filter in the usual layout, [output][input][tap] or its adjoint, and one block of one
 * panel, [tap][input][output]. A general copy would move it in planes of only a few taps. */
#ifndef TRIVET_OPS_CONV_CPU_PANELS_H
#define TRIVET_OPS_CONV_CPU_PANELS_H

#include "engine/cpu/kernels.h"

/* Both sides have the compute type, and strides in elements. The plain side's taps are adjacent,
 * and follow on from one input to the next, or from one output to the next. The panel's outputs are
 * adjacent, and fill whole vectors. */
struct panel_copy {
    void *plain, *panel;
    int64_t outputs, inputs, taps;
    int64_t output_stride, input_stride; /* of the plain side */
    int64_t tap_stride;                  /* of the panel */
};

struct panel_kernels {
    /* Taps follow on from input to input, and there is at least a vector of them. */
    void (*pack)(const struct panel_copy *copy);
    void (*unpack)(const struct panel_copy *copy);
    /* They follow on from output to output. */
    void (*pack_adjoint)(const struct panel_copy *copy);
};

DECLARE_KERNELS(struct panel_kernels, tv_panel_kernels); /* empty in some builds */

#endif
