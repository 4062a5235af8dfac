/* Patches: the part of a tensor that one box needs, in the form that kernels want. A channels-last
 * tensor of the compute type is used where it lies. Anything else, and any padding, is staged in a
 * buffer of the box's size, so that kernels know nothing of layouts, types and slopes. */
#ifndef TRIVET_OPS_CONV_CPU_PATCH_H
#define TRIVET_OPS_CONV_CPU_PATCH_H

#include "ops/conv/cpu/box.h"

/* Along one axis, the positions first + p * step + t * tap_step, for p < count and t < taps.
 * Those outside the tensor read as 0. */
struct footprint {
    int64_t first, count, step, taps, tap_step;
};

struct patch {
    struct pixels pixels;            /* strides are per p */
    int64_t tap_strides[PIXEL_AXES]; /* and these per t */
};

/* What the outputs of a box read, with the input_dilation of conv_problem, which may be NULL. An
 * axis with an input_dilation has one plain range and a single tap. */
void tv_box_footprint(const struct box *box, const struct window windows[3],
                      const int64_t *input_dilation, struct footprint footprint[PIXEL_AXES]);

/* The smallest box that holds all that is reached inside the view. It may be empty. */
struct box tv_footprint_box(const struct view *view, const struct footprint footprint[PIXEL_AXES]);

/* The pixels of a staged patch: along each axis, and in all. */
void tv_staged_lengths(const struct footprint footprint[PIXEL_AXES], int64_t lengths[PIXEL_AXES]);
int64_t tv_staged_pixels(const struct footprint footprint[PIXEL_AXES]);

/* Upper bounds, for any box no longer than `largest`: the pixels in a staged patch, and in the
 * result of tv_footprint_box(). */
int64_t tv_patch_pixels(const int64_t largest[PIXEL_AXES], const struct window windows[3],
                        const int64_t *input_dilation);
int64_t tv_footprint_pixels(const int64_t largest[PIXEL_AXES], const struct window windows[3],
                            const int64_t *input_dilation);

/* Whether a pixel has its channels together, or blocks of them. */
INLINE bool has_adjacent_channels(const struct view *view) {
    return view->strides[1] == 1 || view->shape[1] == 1 || view->block;
}

/* For each vector of a pixel with so many channels. */
INLINE double transposing_cost(const struct cpu *cpu, int64_t channels) {
    return 2 * channels <= cpu->lanes ? NARROW_PIXEL_COST : TRANSPOSING_COST;
}

/* For costs. As an integer it could overflow, since an empty tensor may have any sizes. */
INLINE double sample_pixels(const struct view *view) {
    return (double)view->shape[2] * (double)view->shape[3] * (double)view->shape[4];
}

/* What it costs for one sample that each of many narrow groups goes through the pixels anew, and
 * uses only a little of each cache line. */
double tv_narrow_groups_cost(const struct view *input, const struct view *output, int64_t groups);

/* What staging one sample of a tensor costs, for kernels that want adjacent channels. */
double tv_staging_cost(const struct cpu *cpu, const struct view *view, int64_t groups);

/* Whether kernels can work on the tensor where it lies. */
INLINE bool usable_as(trivet_type type, const struct view *view) {
    return view->type == type && !view->block && (view->strides[1] == 1 || view->shape[1] == 1);
}

INLINE bool is_stored_as(trivet_type type, const struct operand *operand) {
    return operand->values.type == type && !present(&operand->slope_at);
}

INLINE bool operand_usable_as(trivet_type type, const struct operand *operand) {
    return is_stored_as(type, operand) && usable_as(type, &operand->values);
}

#define NEEDS_NARROW_OPERANDS "needs both operands in bf16, and no activation's slope"

/* Patches have the type of the `struct cpu` that opens them. This one's have a kernel's. */
INLINE struct cpu reading_as(struct cpu cpu, trivet_type type) {
    cpu.type = type;
    cpu.size = type_size(type);
    return cpu;
}

/* Where a patch is staged. */
struct stage {
    char *buffer;
    int64_t pixel_stride; /* in bytes; at least the channels' */
    bool always;          /* even if the tensor could be used in place */
};

/* How a patch lies in a stage. */
struct patch tv_staged_patch(const struct footprint footprint[PIXEL_AXES], struct stage stage);

struct patch tv_open_patch(const struct cpu *cpu, const struct operand *operand,
                           const struct footprint footprint[PIXEL_AXES], struct span channels,
                           struct stage stage);

/* The same for a box that lies inside the tensor. */
struct pixels tv_open_box(const struct cpu *cpu, const struct operand *operand,
                          const struct box *box, struct span channels, struct stage stage);

/* A box of a view from one channel on, and a box of dense pixels in a buffer. */
struct pixels tv_pixels_in_view(const struct view *view, const struct box *box, int64_t channel);
struct pixels tv_pixels_in_buffer(char *buffer, const int64_t count[PIXEL_AXES],
                                  int64_t pixel_stride);

/* The bytes between two channels. */
INLINE int64_t channel_stride(const struct cpu *cpu, const struct pixels *pixels) {
    return pixels->channel_stride ? pixels->channel_stride : cpu->size;
}

/* Reads those of the positions box.start + i * steps that lie inside the tensor. Returns them, as
 * a box of the indices i. */
struct box tv_read_inside(const struct cpu *cpu, struct pixels to, const struct operand *from,
                          struct box box, const int64_t *steps, struct span channels);

/* Copies between a box of any view and pixels of the compute type. The steps are optional. */
void tv_read_box(const struct cpu *cpu, const struct pixels *to, const struct view *from,
                 const struct box *box, const int64_t *steps, struct span channels);
void tv_write_box(const struct cpu *cpu, const struct view *to, const struct pixels *from,
                  const struct box *box, const int64_t *steps, struct span channels);

/* What opening a patch will read. */
void tv_queue_footprint(struct prefetch_queue *queue, const struct operand *operand,
                        const struct footprint footprint[PIXEL_AXES], struct span channels);

#endif
