/* Boxes of pixels: the unit in which every CPU algorithm reads, computes and writes. */
#ifndef TRIVET_OPS_CONV_CPU_BOX_H
#define TRIVET_OPS_CONV_CPU_BOX_H

#include "engine/cpu/costs.h"
#include "gemm/gemm.h"
#include "ops/conv/conv.h"

/* What an algorithm may use on each thread, beside one rearranged filter. */
enum { MOST_SCRATCH_BYTES = 8000000 };
#define TOO_MUCH_SCRATCH "would need too much scratch"

/* A pixel's axes are the sample, then depth, height and width. */
enum { SAMPLE, DEPTH, HEIGHT, WIDTH, PIXEL_AXES };

INLINE int view_axis(int pixel_axis) { return pixel_axis == SAMPLE ? 0 : pixel_axis + 1; }

struct box {
    int64_t start[PIXEL_AXES], count[PIXEL_AXES];
};

/* Pixels in memory. The one at `index` is at data + sum(index * strides), in bytes. */
struct pixels {
    char *data;
    int64_t strides[PIXEL_AXES];
    int64_t channel_stride; /* 0 stands for adjacent channels, which all but planar kernels need */
};

/* A range of channels. */
struct span {
    int64_t first, count;
};

/* Up to `most` of a span's channels, after the first `skipped`. */
INLINE struct span span_within(struct span span, int64_t skipped, int64_t most) {
    return (struct span){span.first + skipped, min(most, span.count - skipped)};
}

INLINE int64_t volume(const int64_t count[PIXEL_AXES]) {
    return size_product(size_product(count[0], count[1]), size_product(count[2], count[3]));
}

/* Of the row that holds a pixel. */
INLINE int64_t row_offset(const int64_t *index, const int64_t strides[PIXEL_AXES]) {
    return index[SAMPLE] * strides[SAMPLE] + index[DEPTH] * strides[DEPTH] +
           index[HEIGHT] * strides[HEIGHT];
}

/* Joins the rows of a box that follow on from each other. Returns their length, and sets the counts
 * of those that are left. */
INLINE int64_t join_rows(int64_t rows[PIXEL_AXES], const int64_t count[PIXEL_AXES],
                         const int64_t strides[PIXEL_AXES]) {
    int64_t length = count[WIDTH];
    bool joined = true;
    for (int axis = HEIGHT; axis >= SAMPLE; axis--) {
        joined &= count[axis] == 1 || strides[axis] == length * strides[WIDTH];
        rows[axis] = joined ? 1 : count[axis];
        if (joined) length *= count[axis];
    }
    return length;
}

/* Piece `index` of `count` items in `pieces` nearly equal pieces, the longer ones first. */
INLINE struct span even_piece(int64_t count, int64_t pieces, int64_t index) {
    if (pieces == 1) return (struct span){0, count};
    int64_t least = count / pieces, longer = count - least * pieces;
    return (struct span){index * least + min(index, longer), least + (index < longer)};
}

/* All pixels, cut into nearly equal boxes whose edges lie on multiples of a unit. */
struct grid {
    int64_t size[PIXEL_AXES], unit[PIXEL_AXES];
    int64_t widest; /* a box's width stays under this, if the unit does */

    /* Set by tv_cut_grid(). */
    int64_t pieces[PIXEL_AXES];
    int64_t largest[PIXEL_AXES]; /* no box is longer */
    int64_t boxes;
};

/* The grid of a problem's outputs, not yet cut, with units of 1. */
struct grid tv_output_grid(int64_t batch, const struct window windows[3]);

/* Cuts into boxes of up to about `pixels`, as wide as possible. If it can do so with smaller ones,
 * it makes their number a multiple of `multiple`. */
void tv_cut_grid(struct grid *grid, int64_t pixels, int64_t multiple);

/* Cuts it further, into at most so many boxes. None gets longer on any axis. */
void tv_refine_grid(struct grid *grid, int64_t most_boxes);

/* Of the largest box, in whole units. */
int64_t tv_whole_pixels(const struct grid *grid);

struct box tv_box_at(const struct grid *grid, int64_t index);

/* Some channels of a box that is not empty. With `steps`, its pixels are so far apart. */
struct view tv_box_view(const struct view *view, const struct box *box, const int64_t *steps,
                        struct span channels);

/* Queues the same for prefetching, unless the view is absent or has channel blocks. */
void tv_queue_box(struct prefetch_queue *queue, const struct view *view, const struct box *box,
                  const int64_t *steps, struct span channels);

/* The offset of each pixel of a box of `count`, in row-major order. */
void tv_list_offsets(int64_t *offsets, const int64_t count[PIXEL_AXES],
                     const int64_t strides[PIXEL_AXES]);

#endif
