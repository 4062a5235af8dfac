/* The depthwise kernels, which compute a strip of outputs in register tiles. Each lane is a channel
 * with weights of its own. Tiles either slide along the strip, or sweep across the channels; see
 * sliding_simd.c and sweeping_simd.c. Offsets and strides are in bytes. */
#ifndef TRIVET_OPS_CONV_CPU_DEPTHWISE_STRIP_H
#define TRIVET_OPS_CONV_CPU_DEPTHWISE_STRIP_H

#include "ops/conv/cpu/box.h"

enum { MOST_ROW_TAPS = 5, MOST_STRIP_COLUMNS = 256, MOST_TILE_ROWS = 7, MOST_SWEPT_TAPS = 49 };

/* In kernels: whether this build has sweeping tiles. A sliding tile would visit each cache line
 * once for each of its vectors. */
#define SWEEPS_CHANNELS (TUNED && VECTOR_BYTES < 64)

/* A few rows and columns of taps that read adjacent positions: at each step, row r of the tile
 * reads the input's row r + t through tap t, for all of the tile's `columns`. Any filter, stride
 * and dilation is cut into such blocks. */
struct tap_block {
    int64_t input;   /* at step 0 and row 0 */
    int64_t weights; /* of tap 0 for the tile's column 0 */
    int taps;
    unsigned columns;             /* as bits */
    int64_t first_step, end_step; /* at which the input's column exists */
    int64_t first_row, end_row;   /* that exist */
    unsigned inside;              /* set by the kernel: those of the current tile, as bits */
};

/* Where the channels of a pixel lie. They may be in blocks of whole vectors. */
struct channels {
    trivet_type type;
    int64_t size;                  /* of an element */
    int block_bits;                /* the logarithm of a block's channels */
    int64_t block_stride, skipped; /* channel 0 lies so many channels into its block */
};

INLINE int64_t channel_offset(const struct channels *channels, int64_t channel) {
    int64_t block = (channel + channels->skipped) >> channels->block_bits;
    return block * channels->block_stride +
           (channel - (block << channels->block_bits)) * channels->size;
}

/* Memory that the next strips will use, which tiles read in an order that processors do not
 * foresee. It is prefetched a little with each row that is loaded or stored: in bursts, much would
 * be lost. */
struct stream {
    const char *next;
    int64_t stride;
};

/* At step s, the tile's column k is output s - lag + k in the forward pass, which stores column 0
 * after each step. In the filter's gradient, which loads column 0 first, it is output s - k. */
struct strip {
    int64_t rows, columns, channels, lag;
    struct tap_block *blocks;
    struct span active; /* the blocks that reach this plane of outputs */

    const char *input;
    int64_t input_row_stride, input_column_stride;
    char *output;
    int64_t output_row_stride, output_column_stride;
    struct channels input_channels, output_channels;

    /* The weights are whole vectors. With groups of `square` channels on both sides, each tap has
     * so many, one diagonal_stride apart; see group_kernels.skew. Otherwise `square` is 1. */
    char *filter;
    int64_t filter_row_stride, filter_column_stride, square, diagonal_stride;

    /* The forward pass. A register adds up so many blocks; a longer sum goes through memory. */
    const struct epilogue *epilogue;
    int64_t chunk_blocks;
    bool has_chunks;
    char *sums; /* MOST_TILE_ROWS * MOST_STRIP_COLUMNS vectors */

    /* The filter's gradient. The output is 0 wherever the values so far from it were clamped. */
    const struct activation *clamp;
    int64_t clamped_distance;

    const char *zeros;      /* for sweeping tiles: one pixel */
    struct stream *streams; /* optional: of the input and the output */
};

/* to[pixel][j][o] = from[pixel][o / outputs * inputs + j], in whole vectors: each output channel
 * gets the inputs of its group in its own lane. */
struct replication {
    int64_t groups, inputs, outputs;
    struct pixels to, from;
    const int64_t *count;
};

struct strip_kernels {
    void (*convolve)(const struct strip *strip);
    void (*correlate)(const struct strip *strip); /* adds to the filter; both types are alike */
    int64_t tile_rows, tile_columns;
};

struct group_kernels {
    void (*replicate)(const struct replication *replication);

    /* Between FORMAT_LANES, with rows of whole vectors, and the diagonals of square groups: lane l
     * of diagonal d is the weight from input l to output l ^ d. Kernels then permute their sums
     * once for each diagonal, and never an input. `to` may be `from`. */
    void (*skew)(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t taps,
                 int64_t square, int64_t channels, bool inverse);
};

DECLARE_KERNELS(struct strip_kernels, tv_sliding_tile_kernels);
DECLARE_KERNELS(struct strip_kernels, tv_sweeping_tile_kernels); /* empty in some builds */
DECLARE_KERNELS(struct group_kernels, tv_group_kernels);

#endif
