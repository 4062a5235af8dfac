/* Filters in the forms that kernels read: of the compute type, with one axis adjacent. A packed
 * filter has its form already. A plain one is packed by each task, a piece at a time and into
 * cache, unless so many tasks use each piece that packing all of it first is cheaper. */
#ifndef TRIVET_OPS_CONV_CPU_FILTER_H
#define TRIVET_OPS_CONV_CPU_FILTER_H

#include "ops/conv/cpu/box.h"

/* Where output channels are innermost, they are filled up to whole vectors with zeros. */
enum filter_format {
    FORMAT_PANELS, /* [group][panel][block][tap][input within the block][output within the panel] */
    FORMAT_PAIRS,  /* the same with two bf16 inputs in each element, for GEMM_BF16 */
    FORMAT_DOTS,   /* [group][output][tap][input] */
    FORMAT_LANES   /* [tap][input][group and output] */
};

/* The input channels in a block of FORMAT_PANELS. Its taps then stay together in the cache. */
INLINE int64_t channel_block(const struct cpu *cpu, int64_t in_channels, int64_t taps) {
    if (taps == 1 || in_channels <= BLOCK_CHANNELS) return in_channels;
    /* Many channels leave little of L2 for wide blocks. */
    bool crowded = in_channels > 5 * BLOCK_CHANNELS && cpu->nr == cpu->nc;
    return even_step(in_channels, crowded ? BLOCK_CHANNELS / 2 : BLOCK_CHANNELS, cpu->lanes);
}

/* The elements between the rows of FORMAT_LANES, so that a vector's taps do not crowd into a few
 * sets of the cache. It never falls as the columns grow, and a panel's rows are too short to
 * change. */
INLINE int64_t lanes_pitch(const struct cpu *cpu, int64_t columns) {
    int64_t bytes = size_product(padded(cpu, columns), cpu->size);
    int64_t lines = round_down(bytes, CACHE_LINE);
    return max(bytes, lines ? unaliased(lines) : 0) / cpu->size;
}

/* In FORMAT_LANES a piece has all output channels of its groups; in the others it has one group. */
struct filter_piece {
    struct span groups, out_channels, in_channels;
};

INLINE struct filter_piece whole_filter(const struct view *filter) {
    const int64_t *shape = filter->shape;
    return (struct filter_piece){
        {0, shape[FILTER_GROUP]}, {0, shape[FILTER_OUT]}, {0, shape[FILTER_IN]}};
}

int64_t tv_piece_bytes(const struct cpu *cpu, enum filter_format format, const struct view *filter,
                       struct filter_piece piece);

/* Copies between a piece of a canonical filter view, and a buffer that holds only that piece, with
 * all its input channels as one block. */
void tv_pack_piece(const struct cpu *cpu, enum filter_format format, char *to,
                   const struct view *from, struct filter_piece piece);
void tv_unpack_piece(const struct cpu *cpu, enum filter_format format, const struct view *to,
                     const char *from, struct filter_piece piece);

/* What a filter is packed from: a view, or FORMAT_PAIRS in that view's shape. */
struct filter_source {
    const struct view *view;
    const char *pairs;
};

/* What packing or scattering all of a filter costs. */
double tv_transfer_cost(const struct cpu *cpu, enum filter_format format,
                        const struct view *filter);

/* Packs all of a filter, on the plan's threads. Returns the least exponent of FORMAT_PAIRS. */
int tv_pack_whole_filter(const struct cpu *cpu, enum filter_format format, char *to,
                         struct filter_source from, const struct plan *plan);

/* The view of a whole filter, shaped like `filter`, in a form other than panels. */
struct view tv_packed_view(const struct cpu *cpu, enum filter_format format, char *data,
                           const struct view *filter);

/* Where a problem's tasks find its filter. */
struct filter_plan {
    enum filter_format format;
    enum { FILTER_READY, FILTER_SHARED, FILTER_PER_TASK } place;
    int64_t offset; /* in the shared scratch, or in a slot */
    double cost;    /* of packing it once */

    /* Set when the run starts. */
    struct filter_source source;
    const char *whole; /* unless it is packed per task */
    int least_exponent;
};

/* For tasks that open pieces up to `largest`, each about `uses` times. Returns why it cannot. */
const char *tv_plan_filter(struct filter_plan *filter, const struct cpu *cpu,
                           const struct conv_problem *problem, enum filter_format format,
                           struct filter_piece largest, int64_t uses, struct plan *plan);
/* The same for a kernel that takes any strides in the compute type. It then finds a plain filter
 * where it lies or else shared in FORMAT_LANES, and a packed one as it is. */
const char *tv_plan_strided_filter(struct filter_plan *filter, const struct cpu *cpu,
                                   const struct conv_problem *problem, struct plan *plan);
void tv_start_filter(const struct cpu *cpu, struct filter_plan *filter,
                     const struct conv_problem *problem, const struct plan *plan);

/* The first element of a piece, which is whole panels or whole blocks of one. In FORMAT_LANES, rows
 * are as long as those of the whole filter unless the piece is packed per task. The exponent is for
 * FORMAT_PAIRS, and may be NULL. */
const char *tv_open_filter(const struct cpu *cpu, const struct filter_plan *filter,
                           struct filter_piece piece, char *slot, int *least_exponent);

/* What opening the piece and using it will read. */
void tv_queue_filter(struct prefetch_queue *queue, const struct cpu *cpu,
                     const struct filter_plan *filter, struct filter_piece piece);

#endif
