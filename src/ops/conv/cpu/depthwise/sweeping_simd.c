/* A register tile of a few pixels sweeps across all the channels, before it moves along the strip.
 * It loads more than a sliding tile does, but reads and writes memory in order. That is what
 * counts for small filters where a vector is only a part of a cache line. */
#include "ops/conv/cpu/depthwise/strip.h"

#include "simd/activation.h"
#include "simd/select.h"
#include "tile/epilogue_simd.h"

#if SWEEPS_CHANNELS

/* The registers hold the tile, the weights of one row of taps, and one value of the input. */
enum { ROWS = 2, COLUMNS = 4, WIDEST = 3, POSITIONS = COLUMNS + WIDEST - 1 };

/* One row of a block's taps. The tile's pixel (r, c) reads inputs[r][c + t] through tap t. Padding
 * points to the strip's zeros, so the kernel has no edges. */
struct tap_row {
    const char *inputs[ROWS][POSITIONS];
    char *weights;
    int64_t taps;
};

/* With a 3x3 filter, loops over the rows of taps would take much of the time. */
enum filter_kind { ANY_FILTER, TAPS_3X3, STRIDED_3X3 };

/* Adjacent tiles of one shape, at the addresses of the first. Several only if none meets padding.
 */
struct run {
    const struct strip *strip;
    struct inlined_epilogue epilogue;
    bool stores; /* straight to the output; otherwise in the strip's sums */
    int rows, columns;
    enum filter_kind filter;
    int64_t tiles;
    struct span channels;
    char *output; /* of channel 0 */
    int64_t output_row_jump, output_column_stride, tap_stride;
    struct tap_row tap_rows[MOST_SWEPT_TAPS + 1]; /* up to one without taps */
};

/* What a loop is compiled for. */
struct tile_kind {
    bool correlates;
    trivet_type type;
    bool partial; /* the vector is not whole */
    int rows, columns;
    enum filter_kind filter;
};

/* Where one vector of channels lies, in bytes from the run's addresses. */
struct place {
    int64_t input, filter, lanes;
};

/* The weights of a row of taps, or the start of their gradients. */
INLINE void open_taps(struct tile_kind kind, int taps, vec *weights, const char *filter,
                      int64_t stride) {
    UNROLL for (int t = 0; t < taps; t++) weights[t] =
        kind.correlates ? vec_zero() : vec_load((const real *)(filter + t * stride));
}

INLINE void close_taps(struct tile_kind kind, int taps, const vec *weights, char *filter,
                       int64_t stride) {
    UNROLL for (int t = 0; t < taps; t++) {
        real *sum = (real *)(filter + t * stride);
        if (kind.correlates) vec_store(sum, vec_load(sum) + weights[t]);
    }
}

/* Adds an input's terms to a row of the tile, or its products with that row to the gradients. */
INLINE void use_input(struct tile_kind kind, int taps, vec *values, vec *weights, vec input,
                      int position) {
    UNROLL for (int t = 0; t < taps; t++) {
        int column = position - t;
        if (column < 0 || column >= kind.columns) continue;
        if (kind.correlates) weights[t] = vec_accumulate(input, values[column], weights[t]);
        else values[column] = vec_accumulate(input, weights[t], values[column]);
    }
}

INLINE void use_taps(struct tile_kind kind, int taps, vec *values, const struct tap_row *row,
                     int64_t tap_stride, struct place place) {
    vec weights[WIDEST];
    open_taps(kind, taps, weights, row->weights + place.filter, tap_stride);
    UNROLL for (int r = 0; r < kind.rows; r++) {
        UNROLL for (int i = 0; i < kind.columns + taps - 1; i++)
            use_input(kind, taps, values + r * kind.columns, weights,
                      load_part(kind.type, row->inputs[r][i] + place.input, 0, place.lanes), i);
    }
    close_taps(kind, taps, weights, row->weights + place.filter, tap_stride);
}

/* Three rows of three taps, each of which reads one row further. So they share their loads. */
INLINE void use_3x3(struct tile_kind kind, vec *values, const struct tap_row *rows,
                    int64_t tap_stride, struct place place) {
    vec weights[3][3];
    UNROLL for (int y = 0; y < ROWS + 2; y++) {
        if (y < 3) open_taps(kind, 3, weights[y], rows[y].weights + place.filter, tap_stride);
        const char *const *inputs = y < 3 ? rows[y].inputs[0] : rows[2].inputs[y - 2];
        UNROLL for (int i = 0; i < kind.columns + 2; i++) {
            vec input = load_part(kind.type, inputs[i] + place.input, 0, place.lanes);
            UNROLL for (int r = 0; r < ROWS; r++) {
                if (y >= r && y - r < 3)
                    use_input(kind, 3, values + r * kind.columns, weights[y - r], input, i);
            }
        }
        if (y >= ROWS - 1)
            close_taps(kind, 3, weights[y - ROWS + 1], rows[y - ROWS + 1].weights + place.filter,
                       tap_stride);
    }
}

INLINE void use_filter(struct tile_kind kind, vec *values, const struct run *run,
                       struct place place) {
    const struct strip *strip = run->strip;
    int64_t stride = run->tap_stride;
    for (int64_t diagonal = 0;; place.filter += strip->diagonal_stride) {
        const struct tap_row *row = run->tap_rows;
        KEEP_IN_REGISTER(row);
        if (kind.filter == TAPS_3X3) use_3x3(kind, values, row, stride, place);
        else if (kind.filter == STRIDED_3X3) {
            UNROLL for (int i = 0; i < 6; i++)
                use_taps(kind, 2 - i / 3, values, row + i, stride, place);
        } else do {
                for (; row->taps == 3; row++) use_taps(kind, 3, values, row, stride, place);
                for (; row->taps == 2; row++) use_taps(kind, 2, values, row, stride, place);
                for (; row->taps == 1; row++) use_taps(kind, 1, values, row, stride, place);
            } while (row->taps);
        if (__builtin_expect(strip->square == 1, 1)) return;
        real_bits change = (real_bits)((diagonal ^ (diagonal + 1)) & (strip->square - 1));
        UNROLL for (int i = 0; i < kind.rows * kind.columns; i++) values[i] =
            vec_pick(values[i], lane_numbers() ^ change);
        if (++diagonal == strip->square) return;
    }
}

/* The address of the tile's pixel `index`, given that of the one before. */
INLINE char *next_pixel(struct tile_kind kind, const struct run *run, char *pixel, int index) {
    if (index)
        pixel = offset_address(pixel, index % kind.columns ? run->output_column_stride
                                                           : run->output_row_jump);
    KEEP_IN_REGISTER(pixel);
    return pixel;
}

INLINE void convolve_vector(struct tile_kind kind, const struct run *run, int64_t channel,
                            char *output, struct place place) {
    int count = kind.rows * kind.columns;
    vec sums[ROWS * COLUMNS];
    vec start = run->epilogue.bias ? vec_load(run->epilogue.bias + channel) : vec_zero();
    UNROLL for (int i = 0; i < count; i++) sums[i] = start;
    use_filter(kind, sums, run, place);
    clamp_vectors(&run->epilogue, count, sums);
    if (run->stores && (kind.partial || !is_real(kind.type))) {
        UNROLL for (int i = 0; i < count; i++) store_part(
            kind.type, output = next_pixel(kind, run, output, i), channel, place.lanes, sums[i]);
        return;
    }
    UNROLL for (int i = 0; i < count; i++)
        store(REAL_TYPE, output = next_pixel(kind, run, output, i), channel, sums[i]);
}

INLINE void correlate_vector(struct tile_kind kind, const struct run *run, int64_t channel,
                             char *output, struct place place) {
    const struct strip *strip = run->strip;
    int count = kind.rows * kind.columns;
    vec values[ROWS * COLUMNS];
    char *clamped = offset_address(output, strip->clamped_distance);
    UNROLL for (int i = 0; i < count; i++) values[i] =
        load_part(kind.type, output = next_pixel(kind, run, output, i), channel, place.lanes);
    if (strip->clamp) {
        vec low = vec_splat((real)strip->clamp->low), high = vec_splat((real)strip->clamp->high);
        UNROLL for (int i = 0; i < count; i++) values[i] = vec_clamp_gradient(
            values[i],
            load_part(kind.type, clamped = next_pixel(kind, run, clamped, i), channel, place.lanes),
            low, high);
    }
    use_filter(kind, values, run, place);
}

/* Prefetches as much as so many vectors of outputs use. */
NOINLINE void advance_streams(const struct strip *strip, int64_t vectors) {
    struct stream *input = strip->streams, *output = input + 1;
    int64_t input_bytes = vectors * strip->active.count * input->stride,
            output_bytes = vectors * output->stride;
    for (int64_t done = 0; done < input_bytes; done += CACHE_LINE)
        prefetch_l2(offset_address(input->next, done));
    for (int64_t done = 0; done < output_bytes; done += CACHE_LINE) {
        prefetch_l2(offset_address(output->next, done));
        if (strip->clamp) prefetch_l2(offset_address(output->next, done + strip->clamped_distance));
    }
    input->next = offset_address(input->next, input_bytes);
    output->next = offset_address(output->next, output_bytes);
}

INLINE void sweep_tiles(struct tile_kind kind, int rows, int columns, enum filter_kind filter,
                        const struct run *restrict run) {
    kind.filter = filter;
    kind.rows = rows;
    kind.columns = columns;
    const struct strip *strip = run->strip;
    int64_t end = run->channels.first + run->channels.count;
    for (int64_t column = 0; column < run->tiles * columns; column += columns) {
        char *output = offset_address(run->output, column * run->output_column_stride);
        int64_t input = column * strip->input_column_stride;
        for (int64_t channel = run->channels.first; channel < end; channel += LANES) {
            if (strip->streams) advance_streams(strip, (int64_t)rows * columns);
            struct place place = {input + channel * type_size(kind.type),
                                  channel * (int64_t)sizeof(real),
                                  kind.partial ? end - channel : LANES};
            if (kind.correlates) correlate_vector(kind, run, channel, output, place);
            else convolve_vector(kind, run, channel, output, place);
        }
    }
}

/* Returns whether the run's filter has loops of its own. */
INLINE bool sweep_unrolled(struct tile_kind kind, int columns, const struct run *restrict run) {
    if (run->columns != columns) return false;
    if (run->filter == TAPS_3X3) sweep_tiles(kind, ROWS, columns, TAPS_3X3, run);
    else if (run->filter == STRIDED_3X3 && is_real(kind.type))
        sweep_tiles(kind, ROWS, columns, STRIDED_3X3, run);
    else return false;
    return true;
}

INLINE void sweep_rows(struct tile_kind kind, int rows, const struct run *restrict run) {
    if (run->columns == 4) sweep_tiles(kind, rows, 4, ANY_FILTER, run);
    else if (run->columns == 3) sweep_tiles(kind, rows, 3, ANY_FILTER, run);
    else sweep_tiles(kind, rows, 1, ANY_FILTER, run);
}

INLINE void sweep(struct tile_kind kind, const struct run *restrict run) {
    if (!kind.partial && sweep_unrolled(kind, 4, run)) return;
    if (!kind.partial && is_real(kind.type) && sweep_unrolled(kind, 3, run)) return;
    if (run->rows == ROWS) sweep_rows(kind, ROWS, run);
    else sweep_rows(kind, 1, run);
}

/* A function for each, since in one the compiler would take every loop for cold, and spill. */
NOINLINE void convolve_whole(const struct run *restrict run) {
    sweep((struct tile_kind){false, REAL_TYPE}, run);
}
NOINLINE void correlate_whole(const struct run *restrict run) {
    sweep((struct tile_kind){true, REAL_TYPE}, run);
}
NOINLINE void convolve_partial(const struct run *restrict run) {
    sweep((struct tile_kind){false, REAL_TYPE, true}, run);
}
NOINLINE void correlate_partial(const struct run *restrict run) {
    sweep((struct tile_kind){true, REAL_TYPE, true}, run);
}
NOINLINE void convolve_f16(const struct run *restrict run) {
    sweep((struct tile_kind){false, TRIVET_F16}, run);
}
NOINLINE void correlate_f16(const struct run *restrict run) {
    sweep((struct tile_kind){true, TRIVET_F16}, run);
}
NOINLINE void convolve_bf16(const struct run *restrict run) {
    sweep((struct tile_kind){false, TRIVET_BF16}, run);
}
NOINLINE void correlate_bf16(const struct run *restrict run) {
    sweep((struct tile_kind){true, TRIVET_BF16}, run);
}

INLINE void sweep_vectors(bool correlates, struct run *run, struct span channels) {
    trivet_type type = run->strip->input_channels.type;
    run->channels = channels;
    if (channels.count < LANES) (correlates ? correlate_partial : convolve_partial)(run);
    else if (type == TRIVET_F16) (correlates ? correlate_f16 : convolve_f16)(run);
    else if (type == TRIVET_BF16) (correlates ? correlate_bf16 : convolve_bf16)(run);
    else (correlates ? correlate_whole : convolve_whole)(run);
}

/* A part of a vector is slow to store, so the last one steps back to fit where it can. */
INLINE void sweep_channels(bool correlates, struct run *run, struct span channels) {
    int64_t rest = channels.count % LANES, whole = channels.count - rest;
    if (whole) sweep_vectors(correlates, run, (struct span){channels.first, whole});
    if (!rest) return;
    if (whole && !correlates && run->stores) rest = LANES;
    sweep_vectors(correlates, run, (struct span){channels.first + channels.count - rest, rest});
}

/* Moves the run to an output of the strip, and gives it up to `most` columns. */
static void place_run(struct run *run, int64_t row, int64_t column, int64_t most) {
    const struct strip *strip = run->strip;
    run->rows = (int)min(strip->rows - row, ROWS);
    int64_t remaining = strip->columns - column;
    run->columns = remaining % 4 == 0 ? 4 : remaining >= 3 ? 3 : 1;
    run->output =
        strip->output + row * strip->output_row_stride + column * strip->output_column_stride;
    run->output_row_jump =
        strip->output_row_stride - (run->columns - 1) * strip->output_column_stride;
    struct tap_row *tap_row = run->tap_rows;
    int64_t stride = strip->input_column_stride;
    int64_t reach = min(remaining, most); /* the columns that meet no padding */
    const struct tap_block *block = strip->blocks + strip->active.first;
    for (int64_t left = strip->active.count; left; left--, block++) {
        /* The forward pass counts a block's columns from the last tap to the first. */
        int64_t taps = __builtin_popcount(block->columns);
        int64_t step = column + (strip->epilogue ? strip->lag + 1 - taps : 0);
        int64_t first = block->first_step - step, end = block->end_step - step;
        char *weights = strip->filter + block->weights +
                        (strip->epilogue ? (taps - 1) * strip->filter_column_stride : 0);
        unsigned outside = ((1U << clamp(first, 0, POSITIONS)) - 1) |
                           ((1U << POSITIONS) - (1U << clamp(end, 0, POSITIONS)));
        reach = first > 0 ? 0 : min(reach, end - taps + 1);
        for (int64_t top = row; top < row + block->taps;
             top++, weights += strip->filter_row_stride) {
            if (top + run->rows <= block->first_row || top >= block->end_row) continue;
            tap_row->weights = weights;
            tap_row->taps = taps;
            for (int r = 0; r < run->rows; r++) {
                bool inside = top + r >= block->first_row && top + r < block->end_row;
                const char *input = offset_address(
                    strip->input, block->input + (top + r) * strip->input_row_stride +
                                      step * strip->input_column_stride);
                const char **inputs = tap_row->inputs[r];
                UNROLL for (int i = 0; i < POSITIONS; i++) inputs[i] =
                    offset_address(input, i * stride);
                for (unsigned rest = inside ? outside : (1U << POSITIONS) - 1; rest;
                     rest &= rest - 1)
                    inputs[__builtin_ctz(rest)] = strip->zeros;
                if (!inside) reach = 0;
            }
            tap_row++;
        }
    }
    tap_row->taps = 0;
    const struct tap_row *rows = run->tap_rows;
    run->filter = ANY_FILTER;
    if (run->rows == ROWS && strip->active.count == 1 && tap_row == rows + 3 && rows->taps == 3)
        run->filter = TAPS_3X3;
    if (run->rows == ROWS && tap_row == rows + 6) {
        run->filter = STRIDED_3X3;
        for (int i = 0; i < 6; i++)
            if (rows[i].taps != 2 - i / 3) run->filter = ANY_FILTER;
    }
    run->tiles = run->columns == 4 ? max(reach / 4, 1) : 1;
}

static void begin_runs(struct run *run, const struct strip *strip) {
    run->strip = strip;
    run->output_column_stride = strip->output_column_stride;
    run->tap_stride = strip->epilogue ? -strip->filter_column_stride : strip->filter_column_stride;
}

enum { FINISHED_VECTORS = 256 }; /* whose sums stay in L1 */

/* Takes the run through the strip's sums, which are [column][row][vector], and the whole epilogue.
 */
static void finish_run(struct run *run, int64_t vectors, const int64_t *offsets) {
    const struct strip *strip = run->strip;
    char *output = run->output;
    run->output_column_stride = run->rows * vectors * VECTOR_BYTES;
    run->output_row_jump = vectors * VECTOR_BYTES - (run->columns - 1) * run->output_column_stride;
    for (int64_t first = 0; first < strip->channels; first += vectors * LANES) {
        struct span channels = {first, min(vectors * LANES, strip->channels - first)};
        run->output = offset_address(strip->sums, -first * (int64_t)sizeof(real));
        sweep_channels(false, run, channels);
        struct epilogue epilogue = epilogue_from(*strip->epilogue, first);
        apply_epilogue(&epilogue, (const vec *)strip->sums, vectors,
                       (struct output_rows){output + first * strip->output_channels.size, offsets,
                                            run->tiles * run->columns * run->rows, channels.count});
    }
}

static void convolve(const struct strip *strip) {
    struct run run;
    begin_runs(&run, strip);
    run.epilogue = inline_epilogue(strip->epilogue, strip->input_channels.type);
    run.stores = run.epilogue.suffices && !run.epilogue.has_residual;
    if (!run.stores) run.epilogue = (struct inlined_epilogue){0};
    int64_t vectors = min(divide_up(strip->channels, LANES), FINISHED_VECTORS / ROWS / COLUMNS);
    int64_t most =
        run.stores ? strip->columns : min(FINISHED_VECTORS / ROWS / vectors, strip->columns);
    int64_t offsets[FINISHED_VECTORS], listed_rows = 0;
    for (int64_t row = 0; row < strip->rows; row += ROWS) {
        for (int64_t column = 0; column < strip->columns; column += run.tiles * run.columns) {
            place_run(&run, row, column, most);
            if (run.stores) {
                sweep_channels(false, &run, (struct span){0, strip->channels});
                continue;
            }
            if (listed_rows != run.rows)
                tv_list_offsets(
                    offsets, (int64_t[]){1, 1, most, listed_rows = run.rows},
                    (int64_t[]){0, 0, strip->output_column_stride, strip->output_row_stride});
            finish_run(&run, vectors, offsets);
        }
    }
}

static void correlate(const struct strip *strip) {
    struct run run;
    begin_runs(&run, strip);
    for (int64_t row = 0; row < strip->rows; row += ROWS) {
        for (int64_t column = 0; column < strip->columns; column += run.tiles * run.columns) {
            place_run(&run, row, column, strip->columns);
            sweep_channels(true, &run, (struct span){0, strip->channels});
        }
    }
}

const struct strip_kernels KERNEL_TABLE(tv_sweeping_tile_kernels) = {
    convolve, IF_GRADIENTS(correlate), ROWS, WIDEST};
#else
const struct strip_kernels KERNEL_TABLE(tv_sweeping_tile_kernels) = {0};
#endif
