/* A register tile of several rows slides along the strip, one column at each step, and holds the
 * few columns that are unfinished. So each load of the input serves all the rows and columns that
 * meet it. */
#include "ops/conv/cpu/depthwise/strip.h"

#include "simd/activation.h"
#include "simd/select.h"
#include "tile/epilogue_simd.h"

/* The registers hold the tile, one value of the input for each of its rows, and one weight. */
enum {
    ROWS = !TUNED                   ? 3
           : VECTOR_REGISTERS == 32 ? 7
                                    : 5,
    COLUMNS = VECTOR_REGISTERS == 32 || !TUNED ? 3 : 2,
    UNROLLS = TUNED && !SWEEPS_CHANNELS
};

/* With a 3x3 filter, a step is so short that loops over its blocks would take much of the time. So
 * they are unrolled for it, and for the smaller filters in the phases of its data gradient, unless
 * sweeping tiles take those. */
enum filter_kind { ANY_FILTER, TAPS_1X1, TAPS_1X2, TAPS_2X1, TAPS_2X2, TAPS_3X3, STRIDED_3X3 };

struct block_shape {
    int taps, columns;
};

INLINE int count_blocks(enum filter_kind filter) { return filter == STRIDED_3X3 ? 4 : 1; }

INLINE struct block_shape shape_of(enum filter_kind filter, int block) {
    if (filter == STRIDED_3X3) return (struct block_shape){2 - block % 2, 2 - block / 2};
    if (filter == TAPS_3X3) return (struct block_shape){3, 3};
    return (struct block_shape){filter >= TAPS_2X1 ? 2 : 1,
                                filter == TAPS_1X2 || filter == TAPS_2X2 ? 2 : 1};
}

/* What a loop is compiled for. */
struct tile_kind {
    bool correlates;
    trivet_type type;
    bool masked;  /* some rows are padding */
    bool partial; /* the vector is not whole */
    int rows;
    enum filter_kind filter;
};

INLINE int64_t lag_of(struct tile_kind kind, const struct strip *strip) {
    return kind.filter ? shape_of(kind.filter, 0).columns - 1 : strip->lag;
}

/* A tile's way along the strip, for some channels and one chunk of the blocks. */
struct tile {
    const struct strip *strip;
    struct inlined_epilogue epilogue;
    bool stores;      /* straight to the output; otherwise in the strip's sums */
    bool accumulates; /* onto those sums */
    int rows;
    enum filter_kind filter;
    struct span channels;
    const struct tap_block *blocks, *end;
    const char *input;
    char *output;
};

INLINE vec next_row(struct tile_kind kind, const char **row, int64_t stride, bool inside,
                    int64_t lanes) {
    vec value = vec_zero();
    if (!kind.masked || __builtin_expect(inside, 1)) value = load_part(kind.type, *row, 0, lanes);
    *row = offset_address(*row, stride);
    KEEP_IN_REGISTER(*row);
    return value;
}

INLINE void advance_stream(struct tile_kind kind, struct stream *stream, int64_t distance) {
    const char *next = stream->next;
    UNROLL for (int r = 0; r < kind.rows; r++, next = offset_address(next, stream->stride)) {
        prefetch_l2(next);
        if (distance) prefetch_l2(offset_address(next, distance));
    }
    stream->next = next;
}

/* One tap for one column: adds to the tile's values, or their products to the weight's gradient. */
INLINE void use_tap(struct tile_kind kind, vec *values, const vec *window, real *weight) {
    if (kind.correlates) {
        vec sum = window[0] * values[0];
        UNROLL for (int r = 1; r < kind.rows; r++) sum = vec_accumulate(window[r], values[r], sum);
        vec_store(weight, sum + vec_load(weight));
        return;
    }
    vec factor = vec_load(weight);
    UNROLL for (int r = 0; r < kind.rows; r++) values[r] =
        vec_accumulate(window[r], factor, values[r]);
}

/* One block at one step, for some of the tile's columns. */
INLINE void use_block(struct tile_kind kind, vec values[][ROWS], const struct strip *strip,
                      const struct tap_block *block, struct block_shape shape, unsigned columns,
                      int64_t step, const char *input, char *filter, int64_t lanes) {
    if (step < block->first_step || step >= block->end_step || (kind.masked && !block->inside))
        return;
    if (strip->streams) advance_stream(kind, strip->streams, 0);
    vec window[ROWS + MOST_ROW_TAPS - 1];
    const char *row = offset_address(input, block->input);
    char *weights = filter + block->weights;
    int64_t stride = strip->input_row_stride, column_stride = strip->filter_column_stride;
    unsigned inside = block->inside;
    bool tests = kind.correlates || !kind.filter;
    UNROLL for (int r = 0; r < kind.rows - 1; r++) window[r] =
        next_row(kind, &row, stride, inside >> r & 1, lanes);
    UNROLL for (int t = 0; t < MOST_ROW_TAPS; t++) {
        int last = t + kind.rows - 1;
        window[last] = next_row(kind, &row, stride, inside >> last & 1, lanes);
        UNROLL for (int k = 0; k < COLUMNS; k++) {
            if (kind.filter && k == shape.columns) break;
            if (tests) KEEP_IN_REGISTER(columns); /* or the loop is copied for each outcome */
            if (!kind.filter && k && columns < 1U << k) break;
            if (!tests || __builtin_expect(columns >> k & 1, 1))
                use_tap(kind, values[k], window + t, (real *)(weights + k * column_stride));
        }
        if (t + 1 == shape.taps) break;
        weights += strip->filter_row_stride;
        KEEP_IN_REGISTER(weights);
    }
}

/* All the blocks at one step. Of the tile's columns, only some are outputs of the strip; the sums
 * of the others are never stored, but the filter's gradient must leave them out. */
INLINE void use_blocks(struct tile_kind kind, vec values[][ROWS], const struct tile *tile,
                       int64_t step, unsigned columns, const char *input, char *filter,
                       int64_t lanes) {
    const struct strip *strip = tile->strip;
    if (kind.filter) {
        UNROLL for (int i = 0; i < 4; i++) {
            if (i < count_blocks(kind.filter))
                use_block(kind, values, strip, tile->blocks + i, shape_of(kind.filter, i), columns,
                          step, input, filter, lanes);
        }
        return;
    }
    for (int64_t diagonal = 0;; filter += strip->diagonal_stride) {
        for (const struct tap_block *block = tile->blocks; block < tile->end; block++)
            use_block(kind, values, strip, block, (struct block_shape){block->taps},
                      columns & block->columns, step, input, filter, lanes);
        if (__builtin_expect(strip->square == 1, 1)) return;
        real_bits change = (real_bits)((diagonal ^ (diagonal + 1)) & (strip->square - 1));
        UNROLL for (int k = 0; k < COLUMNS; k++) {
            if (k > strip->lag) break;
            UNROLL for (int r = 0; r < kind.rows; r++) values[k][r] =
                vec_pick(values[k][r], lane_numbers() ^ change);
        }
        if (++diagonal == strip->square) return;
    }
}

INLINE void store_column(struct tile_kind kind, vec *sums, const struct tile *tile, char *row,
                         int64_t stride, int64_t lanes) {
    if (tile->stores) {
        clamp_vectors(&tile->epilogue, kind.rows, sums);
        UNROLL for (int r = 0; r < kind.rows; r++, row = offset_address(row, stride)) {
            KEEP_IN_REGISTER(row);
            store_part(kind.type, row, 0, lanes, sums[r]);
        }
        return;
    }
    vec *kept = (vec *)row;
    if (tile->accumulates) {
        UNROLL for (int r = 0; r < kind.rows; r++) sums[r] += kept[r];
    }
    UNROLL for (int r = 0; r < kind.rows; r++) kept[r] = sums[r];
}

/* The strip's sums are [vector][column][row]. */
INLINE void convolve_vector(struct tile_kind kind, const struct tile *tile, int64_t channel,
                            const char *input, int64_t lanes) {
    const struct strip *strip = tile->strip;
    int64_t lag = lag_of(kind, strip), count = strip->columns;
    int64_t stride = tile->stores ? strip->output_column_stride : kind.rows * VECTOR_BYTES;
    char *output = tile->stores
                       ? tile->output + channel_offset(&strip->output_channels, channel)
                       : strip->sums + (channel - tile->channels.first) / LANES * count * stride;
    vec sums[COLUMNS][ROWS];
    vec start =
        tile->stores && tile->epilogue.bias ? vec_load(tile->epilogue.bias + channel) : vec_zero();
    UNROLL for (int i = 0; i < COLUMNS * kind.rows; i++) sums[i / kind.rows][i % kind.rows] = start;
    unsigned columns = 0;
    for (int64_t step = 0; step < count + lag; step++) {
        columns = columns >> 1 | (unsigned)(step < count) << lag;
        use_blocks(kind, sums, tile, step, columns, input, strip->filter + channel * sizeof(real),
                   lanes);
        input = offset_address(input, strip->input_column_stride);
        if (step >= lag) {
            if (strip->streams) advance_stream(kind, strip->streams + 1, 0);
            store_column(kind, sums[0], tile, output, strip->output_row_stride, lanes);
            output = offset_address(output, stride);
        }
        UNROLL for (int i = 0; i < COLUMNS * kind.rows; i++) {
            int k = i / kind.rows, r = i % kind.rows;
            sums[k][r] = k + 1 < COLUMNS && (!kind.filter || k < lag) ? sums[k + 1][r] : start;
        }
    }
}

INLINE void load_column(struct tile_kind kind, vec *values, const struct strip *strip,
                        const char *row, int64_t lanes) {
    const char *clamped = offset_address(row, strip->clamped_distance);
    int64_t stride = strip->output_row_stride;
    UNROLL for (int r = 0; r < kind.rows; r++) values[r] =
        next_row(kind, &row, stride, true, lanes);
    if (strip->streams) advance_stream(kind, strip->streams + 1, strip->clamped_distance);
    if (!strip->clamp) return;
    vec low = vec_splat((real)strip->clamp->low), high = vec_splat((real)strip->clamp->high);
    UNROLL for (int r = 0; r < kind.rows; r++) values[r] =
        vec_clamp_gradient(values[r], next_row(kind, &clamped, stride, true, lanes), low, high);
}

INLINE void correlate_vector(struct tile_kind kind, const struct tile *tile, int64_t channel,
                             const char *input, int64_t lanes) {
    const struct strip *strip = tile->strip;
    const char *output = tile->output + channel_offset(&strip->output_channels, channel);
    int64_t count = strip->columns;
    vec values[COLUMNS][ROWS] = {0};
    unsigned columns = 0;
    for (int64_t step = 0; step < count + lag_of(kind, strip); step++) {
        UNROLL for (int i = COLUMNS * kind.rows - 1; i >= kind.rows; i--)
            values[i / kind.rows][i % kind.rows] = values[i / kind.rows - 1][i % kind.rows];
        if (step < count) load_column(kind, values[0], strip, output, lanes);
        columns = columns << 1 | (step < count);
        use_blocks(kind, values, tile, step, columns, input, strip->filter + channel * sizeof(real),
                   lanes);
        input = offset_address(input, strip->input_column_stride);
        output = offset_address(output, strip->output_column_stride);
    }
}

INLINE void slide_rows(struct tile_kind kind, int rows, enum filter_kind filter,
                       const struct tile *tile) {
    kind.rows = rows;
    kind.filter = filter;
    int64_t end = tile->channels.first + tile->channels.count;
    for (int64_t channel = tile->channels.first; channel < end; channel += LANES) {
        const char *input =
            offset_address(tile->input, channel_offset(&tile->strip->input_channels, channel));
        int64_t lanes = kind.partial ? end - channel : LANES;
        if (kind.correlates) correlate_vector(kind, tile, channel, input, lanes);
        else convolve_vector(kind, tile, channel, input, lanes);
    }
}

/* The rows of the next tile. */
INLINE int tile_rows(int64_t left) {
    return left >= ROWS ? ROWS : left > 4 ? (int)left - 2 : (int)left;
}

/* Returns whether the tile's filter has loops of its own. */
INLINE bool slide_unrolled(struct tile_kind kind, int rows, const struct tile *tile) {
    bool has_phases = !kind.correlates && kind.masked;
    if (tile->filter == TAPS_3X3) slide_rows(kind, rows, TAPS_3X3, tile);
    else if (tile->filter == STRIDED_3X3 || !kind.masked) slide_rows(kind, rows, STRIDED_3X3, tile);
    else if (has_phases && tile->filter == TAPS_2X2) slide_rows(kind, rows, TAPS_2X2, tile);
    else if (has_phases && tile->filter == TAPS_2X1) slide_rows(kind, rows, TAPS_2X1, tile);
    else if (has_phases && tile->filter == TAPS_1X2) slide_rows(kind, rows, TAPS_1X2, tile);
    else if (has_phases && tile->filter == TAPS_1X1) slide_rows(kind, rows, TAPS_1X1, tile);
    else return false;
    return true;
}

INLINE void slide(struct tile_kind kind, const struct tile *tile) {
    if (UNROLLS && !kind.partial) {
        if ((tile->rows == ROWS || !kind.masked) && slide_unrolled(kind, ROWS, tile)) return;
        if (is_real(kind.type) && tile->rows == 4 && slide_unrolled(kind, 4, tile)) return;
        if (is_real(kind.type) && tile->rows == 2 && slide_unrolled(kind, 2, tile)) return;
    }
    if (tile->rows == ROWS) slide_rows(kind, ROWS, ANY_FILTER, tile);
    else if (ROWS > 4 && tile->rows == 4) slide_rows(kind, 4, ANY_FILTER, tile);
    else if (ROWS > 3 && tile->rows == 3) slide_rows(kind, 3, ANY_FILTER, tile);
    else if (tile->rows == 2) slide_rows(kind, 2, ANY_FILTER, tile);
    else slide_rows(kind, 1, ANY_FILTER, tile);
}

/* A function for each, since in one the compiler would take every loop for cold, and spill. */
NOINLINE void convolve_interior(const struct tile *tile) {
    slide((struct tile_kind){false, REAL_TYPE}, tile);
}
NOINLINE void correlate_interior(const struct tile *tile) {
    slide((struct tile_kind){true, REAL_TYPE}, tile);
}
NOINLINE void convolve_edge(const struct tile *tile) {
    slide((struct tile_kind){false, REAL_TYPE, true}, tile);
}
NOINLINE void correlate_edge(const struct tile *tile) {
    slide((struct tile_kind){true, REAL_TYPE, true}, tile);
}
NOINLINE void convolve_partial(const struct tile *tile) {
    slide((struct tile_kind){false, REAL_TYPE, true, true}, tile);
}
NOINLINE void correlate_partial(const struct tile *tile) {
    slide((struct tile_kind){true, REAL_TYPE, true, true}, tile);
}
NOINLINE void convolve_f16(const struct tile *tile) {
    slide((struct tile_kind){false, TRIVET_F16, true}, tile);
}
NOINLINE void correlate_f16(const struct tile *tile) {
    slide((struct tile_kind){true, TRIVET_F16, true}, tile);
}
NOINLINE void convolve_bf16(const struct tile *tile) {
    slide((struct tile_kind){false, TRIVET_BF16, true}, tile);
}
NOINLINE void correlate_bf16(const struct tile *tile) {
    slide((struct tile_kind){true, TRIVET_BF16, true}, tile);
}

INLINE void run_tile(bool correlates, const struct tile *tile, bool interior) {
    trivet_type type = tile->strip->input_channels.type;
    if (!is_real(type) && type == TRIVET_F16) (correlates ? correlate_f16 : convolve_f16)(tile);
    else if (!is_real(type)) (correlates ? correlate_bf16 : convolve_bf16)(tile);
    else if (tile->channels.count < LANES)
        (correlates ? correlate_partial : convolve_partial)(tile);
    else if (UNROLLS && interior) (correlates ? correlate_interior : convolve_interior)(tile);
    else (correlates ? correlate_edge : convolve_edge)(tile);
}

static enum filter_kind find_filter(const struct strip *strip) {
    const struct tap_block *blocks = strip->blocks + strip->active.first;
    enum filter_kind filter =
        UNROLLS && strip->square == 1 && !strip->has_chunks ? STRIDED_3X3 : ANY_FILTER;
    for (; filter != ANY_FILTER; filter--) {
        bool matches = count_blocks(filter) == strip->active.count &&
                       shape_of(filter, 0).columns == strip->lag + 1;
        for (int i = 0; matches && i < count_blocks(filter); i++)
            matches = blocks[i].taps == shape_of(filter, i).taps &&
                      blocks[i].columns == (1U << shape_of(filter, i).columns) - 1;
        if (matches) break;
    }
    return filter;
}

/* Moves the tile to a row of the strip. Returns whether it can do without masks. */
static bool place_tile(struct tile *tile, int64_t row) {
    const struct strip *strip = tile->strip;
    tile->rows = tile_rows(strip->rows - row);
    tile->input = offset_address(strip->input, row * strip->input_row_stride);
    tile->output = strip->output + row * strip->output_row_stride;
    bool interior = tile->rows == ROWS && tile->filter >= TAPS_3X3;
    struct tap_block *block = strip->blocks + strip->active.first,
                     *end = block + strip->active.count;
    for (tile->blocks = block, tile->end = end; block < end; block++) {
        int64_t all = tile->rows + block->taps - 1, low = clamp(block->first_row - row, 0, all),
                high = clamp(block->end_row - row, low, all);
        block->inside = (1U << high) - (1U << low);
        interior &= high - low == all;
    }
    return interior;
}

/* Up to `most` channels in whole vectors, or the last few. */
INLINE struct span channels_from(const struct strip *strip, int64_t first, int64_t most) {
    int64_t left = strip->channels - first;
    return (struct span){first, left < LANES ? left : min(left & -LANES, most)};
}

static void sum_chunks(struct tile *tile, bool interior) {
    const struct strip *strip = tile->strip;
    int64_t first = strip->active.first, end = first + strip->active.count;
    tile->accumulates = false;
    do {
        int64_t next = strip->has_chunks ? min(round_up(first + 1, strip->chunk_blocks), end) : end;
        tile->blocks = strip->blocks + first;
        tile->end = strip->blocks + next;
        run_tile(false, tile, interior);
        tile->accumulates = true;
        first = next;
    } while (first < end);
}

/* Takes the strip's sums through the whole epilogue. */
static void finish_tile(const struct tile *tile, const int64_t *offsets) {
    const struct strip *strip = tile->strip;
    int64_t pixels = tile->rows * strip->columns;
    for (int64_t done = 0; done < tile->channels.count; done += LANES) {
        int64_t channel = tile->channels.first + done;
        struct epilogue epilogue = epilogue_from(*strip->epilogue, channel);
        apply_epilogue(
            &epilogue, (const vec *)strip->sums + done / LANES * pixels, 1,
            (struct output_rows){tile->output + channel_offset(&strip->output_channels, channel),
                                 offsets, pixels, min(tile->channels.count, LANES)});
    }
}

static void convolve(const struct strip *strip) {
    enum { FINISHED_COLUMNS = 16 }; /* of one vector, whose sums stay in L1 */
    struct tile tile = {strip, inline_epilogue(strip->epilogue, strip->input_channels.type),
                        .filter = find_filter(strip)};
    tile.stores = tile.epilogue.suffices && !tile.epilogue.has_residual && !strip->has_chunks;
    int64_t offsets[ROWS * MOST_STRIP_COLUMNS], listed_rows = 0;
    int64_t most = tile.stores ? SIZE_LIMIT : max(FINISHED_COLUMNS / strip->columns, 1) * LANES;
    for (int64_t row = 0; row < strip->rows; row += tile.rows) {
        bool interior = place_tile(&tile, row);
        for (int64_t first = 0; first < strip->channels; first += tile.channels.count) {
            tile.channels = channels_from(strip, first, most);
            sum_chunks(&tile, interior);
            if (tile.stores) continue;
            if (listed_rows != tile.rows)
                tv_list_offsets(
                    offsets, (int64_t[]){1, 1, strip->columns, listed_rows = tile.rows},
                    (int64_t[]){0, 0, strip->output_column_stride, strip->output_row_stride});
            finish_tile(&tile, offsets);
        }
    }
}

static void correlate(const struct strip *strip) {
    struct tile tile = {strip, .filter = find_filter(strip)};
    for (int64_t row = 0; row < strip->rows; row += tile.rows) {
        bool interior = place_tile(&tile, row);
        for (int64_t first = 0; first < strip->channels; first += tile.channels.count) {
            tile.channels = channels_from(strip, first, SIZE_LIMIT);
            run_tile(true, &tile, interior);
        }
    }
}

const struct strip_kernels KERNEL_TABLE(tv_sliding_tile_kernels) = {
    convolve, IF_GRADIENTS(correlate), ROWS, COLUMNS};
