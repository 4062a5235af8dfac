/* The CPU engine's candidates for each of the canonical problems. */
#ifndef TRIVET_OPS_CONV_CPU_CANDIDATES_H
#define TRIVET_OPS_CONV_CPU_CANDIDATES_H

#include "ops/conv/conv.h"

extern const struct candidate tv_conv_direct, tv_conv_dots, tv_conv_depthwise, tv_conv_winograd_4,
    tv_conv_winograd_6, tv_conv_winograd_8, tv_conv_polyphase, tv_conv_pairs, tv_conv_bf16,
    tv_conv_planar, tv_conv_scatter, tv_conv_scatter_taps, tv_conv_flattened;
extern const struct candidate tv_conv_filter_direct, tv_conv_filter_depthwise,
    tv_conv_filter_winograd_4, tv_conv_filter_winograd_6, tv_conv_filter_winograd_8,
    tv_conv_filter_polyphase, tv_conv_filter_pairs, tv_conv_filter_bf16, tv_conv_filter_planar,
    tv_conv_filter_ranges, tv_conv_filter_flattened;

#define CONV_CPU_CANDIDATES                                                                        \
    &tv_conv_depthwise, &tv_conv_direct, &tv_conv_dots, &tv_conv_winograd_4, &tv_conv_winograd_6,  \
        &tv_conv_winograd_8, &tv_conv_polyphase, &tv_conv_pairs, &tv_conv_bf16, &tv_conv_planar,   \
        &tv_conv_scatter, &tv_conv_scatter_taps, &tv_conv_flattened
#define CONV_FILTER_CPU_CANDIDATES                                                                 \
    &tv_conv_filter_depthwise, &tv_conv_filter_direct, &tv_conv_filter_winograd_4,                 \
        &tv_conv_filter_winograd_6, &tv_conv_filter_winograd_8, &tv_conv_filter_polyphase,         \
        &tv_conv_filter_pairs, &tv_conv_filter_bf16, &tv_conv_filter_planar,                       \
        &tv_conv_filter_ranges, &tv_conv_filter_flattened

/* Fills in the CPU engine's part of a packed filter, given the caller's as a canonical view. */
trivet_status tv_pack_for_cpu(trivet_context *context, const struct view *filter,
                              const struct window windows[3], const char *algorithms,
                              trivet_packed_filter *packed);
void tv_release_cpu_filter(trivet_packed_filter *packed);

#endif
