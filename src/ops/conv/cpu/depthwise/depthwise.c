#include "ops/conv/cpu/depthwise/depthwise.h"

#include "ops/conv/cpu/phase.h"

struct box_state {
    const struct depthwise *depthwise;
    const struct depthwise_box *job;
    struct strip strip;

    /* The part of the input that the box reads. Replicas are member_step apart in each pixel. */
    struct box footprint;
    struct pixels input;
    int64_t member_step;
    double input_bytes; /* for each vector of outputs */

    /* The current phase, and how its taps share the input along the rows and the columns. */
    const struct phase *phase;
    struct sharing sharing[PIXEL_AXES];
};

static void open_input(struct box_state *state, const struct cpu *cpu, char *slot) {
    const struct depthwise *depthwise = state->depthwise;
    const struct depthwise_box *job = state->job;
    const struct view *view = &job->input->values;
    struct span channels = {job->groups.first * depthwise->inputs,
                            job->groups.count * depthwise->inputs};
    struct footprint footprint[PIXEL_AXES];
    tv_box_footprint(&job->box, job->windows, job->input_dilation, footprint);
    state->footprint = tv_footprint_box(view, footprint);
    bool empty = !volume(state->footprint.count);
    state->member_step = padded(cpu, job->groups.count * depthwise->outputs) * cpu->size;
    state->input =
        empty || depthwise->stages
            ? tv_open_box(cpu, job->input, &state->footprint, channels,
                          (struct stage){offset_address(slot, depthwise->stage),
                                         unaliased(padded(cpu, channels.count) * cpu->size), true})
            : tv_pixels_in_view(view, &state->footprint, channels.first);
    state->strip.input_channels = channels_of(cpu, depthwise->stages ? NULL : view, channels.first);
    if (empty || !replicates(depthwise)) return;
    struct replication replication = {
        job->groups.count,
        depthwise->inputs,
        depthwise->outputs,
        tv_pixels_in_buffer(slot + depthwise->replicas, state->footprint.count,
                            unaliased(depthwise->inputs * state->member_step)),
        state->input,
        state->footprint.count};
    depthwise->group_kernels->replicate(&replication);
    state->input = replication.to;
}

/* Some taps along one axis, of which each reads one `stride` further than the last. The position
 * that the strip's first output reads through the first of them is at `offset`. */
struct tap_run {
    int64_t taps, tap;  /* the first, as the filter counts */
    int64_t first, end; /* of the positions from there on, those that exist */
    int64_t offset;
};

/* The bytes between the positions of a run; 0 if the footprint has room for only one. */
static int64_t input_stride(const struct box_state *state, int axis) {
    int64_t step = state->sharing[axis].spacing * state->phase[axis].input_step;
    return step < state->footprint.count[axis] ? step * state->input.strides[axis] : 0;
}

/* Walks through the taps of an axis, in even runs of up to `most`. */
struct run_cursor {
    int64_t residue, done;
};

static bool next_run(struct tap_run *run, struct run_cursor *cursor, const struct box_state *state,
                     int axis, int64_t output, int64_t most) {
    const struct phase *phase = &state->phase[axis];
    int64_t period = state->sharing[axis].period;
    if (cursor->residue >= min(period, phase->taps)) return false;
    int64_t tap = cursor->residue + cursor->done * period,
            left = -floor_divide(tap - phase->taps, period);
    run->taps = left <= most ? left : even_step(left, most, 1);
    run->tap = phase->first_tap + tap * phase->tap_step;
    cursor->done += run->taps;
    if (run->taps == left) *cursor = (struct run_cursor){cursor->residue + 1};

    int64_t position = phase->input + output * phase->input_step + tap * phase->input_tap_step -
                       state->footprint.start[axis];
    int64_t step = state->sharing[axis].spacing * phase->input_step;
    run->first = max(-floor_divide(position, step), 0);
    run->end = floor_divide(state->footprint.count[axis] - 1 - position, step) + 1;
    if (run->first >= min(run->end, phase->count + run->taps))
        run->first = run->end = run->offset = 0;
    else
        run->offset = (position + run->first * step) * state->input.strides[axis] -
                      run->first * input_stride(state, axis);
    return true;
}

/* The bytes between the filter's taps along an axis. */
static int64_t filter_stride(const struct box_state *state, int axis) {
    int64_t stride = state->depthwise->inputs * state->strip.diagonal_stride;
    for (; axis < WIDTH; axis++) stride *= state->job->windows[axis + 1 - DEPTH].taps;
    return stride;
}

static int column_axis(const struct depthwise *depthwise) {
    return HEIGHT + WIDTH - depthwise->row_axis;
}

/* Lists the blocks of one plane of taps, for the strip that starts at `output`. Returns their
 * number, which is the same for all strips of the phase. */
static int64_t list_plane(struct box_state *state, const int64_t *output) {
    struct strip *strip = &state->strip;
    int down = state->depthwise->row_axis, across = column_axis(state->depthwise);
    struct tap_block *block = strip->blocks;
    struct tap_run rows, columns;
    for (struct run_cursor i = {0};
         next_run(&columns, &i, state, across, output[across], strip->lag + 1);) {
        /* The forward tile's column 0 is its oldest, and so reads through the run's last tap. */
        int64_t newest = strip->epilogue ? columns.taps - 1 : 0,
                shift = strip->epilogue ? newest - strip->lag : 0;
        for (struct run_cursor j = {0};
             next_run(&rows, &j, state, down, output[down], MOST_ROW_TAPS);)
            *block++ = (struct tap_block){
                rows.offset + columns.offset + shift * strip->input_column_stride,
                rows.tap * filter_stride(state, down) + columns.tap * filter_stride(state, across) -
                    newest * strip->filter_column_stride,
                (int)rows.taps,
                (1U << columns.taps) - 1,
                columns.first - shift,
                columns.end - shift,
                rows.first,
                rows.end};
    }
    return block - strip->blocks;
}

/* Repeats that list for each member of a replicated group, and for each tap along the depth.
 * Returns the blocks of one such tap. */
static int64_t list_blocks(struct box_state *state, const int64_t *output) {
    const struct phase *deep = &state->phase[DEPTH];
    struct strip *strip = &state->strip;
    int64_t count = deep->taps ? list_plane(state, output) : 0;
    int64_t members = state->depthwise->inputs / strip->square;
    int64_t plane_stride = deep->input_tap_step < state->footprint.count[DEPTH]
                               ? deep->input_tap_step * state->input.strides[DEPTH]
                               : 0;
    for (int64_t tap = deep->taps - 1; tap >= 0; tap--) {
        for (int64_t member = members - 1; member >= 0; member--) {
            struct tap_block *copy = strip->blocks + (tap * members + member) * count;
            for (int64_t i = 0; i < count; i++) {
                copy[i] = strip->blocks[i];
                copy[i].input += tap * plane_stride + member * state->member_step;
                copy[i].weights +=
                    (deep->first_tap + tap * deep->tap_step) * filter_stride(state, DEPTH) +
                    member * strip->diagonal_stride;
            }
        }
    }
    strip->has_chunks = deep->taps * members * count > strip->chunk_blocks;
    return members * count;
}

/* The strip that starts at an output of the phase. */
static void run_strip(struct box_state *state, const int64_t *output, int64_t plane_blocks) {
    const struct phase *deep = &state->phase[DEPTH];
    const struct pixels *pixels = &state->job->output;
    struct strip *strip = &state->strip;
    int64_t position =
        deep->input + output[DEPTH] * deep->input_step - state->footprint.start[DEPTH];
    int64_t first = clamp(-floor_divide(position, deep->input_tap_step), 0, deep->taps),
            end = clamp(
                floor_divide(state->footprint.count[DEPTH] - 1 - position, deep->input_tap_step) +
                    1,
                first, deep->taps);
    strip->active = (struct span){first * plane_blocks, (end - first) * plane_blocks};
    if (strip->streams)
        strip->streams[0].stride =
            (int64_t)(state->input_bytes / (double)max(strip->active.count, 1));
    if (strip->active.count)
        strip->input = offset_address(
            state->input.data,
            output[SAMPLE] * state->input.strides[SAMPLE] +
                (position + first * deep->input_tap_step) * state->input.strides[DEPTH] -
                (strip->blocks[strip->active.first].input - strip->blocks[0].input));
    strip->output = pixels->data;
    for (int axis = SAMPLE; axis < PIXEL_AXES; axis++)
        strip->output += (state->phase[axis].first + output[axis] * state->phase[axis].step) *
                         pixels->strides[axis];
    (strip->epilogue ? state->depthwise->kernels->convolve
                     : state->depthwise->kernels->correlate)(strip);
}

static void start_phase(struct box_state *state) {
    const struct depthwise *depthwise = state->depthwise;
    struct strip *strip = &state->strip;
    int down = depthwise->row_axis, across = column_axis(depthwise);
    int64_t output_strides[PIXEL_AXES], filter_strides[PIXEL_AXES];
    for (int axis = HEIGHT; axis < PIXEL_AXES; axis++) {
        const struct phase *phase = &state->phase[axis];
        struct sharing sharing = state->sharing[axis] =
            sharing_of(phase, depthwise->widest_spacing[axis]);
        output_strides[axis] =
            min(sharing.spacing, phase->count) * phase->step * state->job->output.strides[axis];
        filter_strides[axis] = sharing.period * phase->tap_step * filter_stride(state, axis);
    }
    strip->input_row_stride = input_stride(state, down);
    strip->input_column_stride = input_stride(state, across);
    strip->output_row_stride = output_strides[down];
    strip->output_column_stride = output_strides[across];
    strip->filter_row_stride = filter_strides[down];
    strip->filter_column_stride =
        strip->epilogue ? -filter_strides[across] : filter_strides[across];
    int64_t shared = -floor_divide(-state->phase[across].taps, state->sharing[across].period);
    strip->lag = clamp(shared, 1, depthwise->kernels->tile_columns) - 1;
    strip->chunk_blocks = MAX_KC / (MOST_ROW_TAPS * (strip->lag + 1) * strip->square);
}

/* Outputs that share their input are a spacing apart, so there is a strip for each start. */
static void run_phase(struct box_state *state) {
    const struct phase *phase = state->phase;
    int down = state->depthwise->row_axis, across = column_axis(state->depthwise);
    int64_t output[PIXEL_AXES] = {0},
            counts[PIXEL_AXES] = {phase[SAMPLE].count, phase[DEPTH].count};
    for (int axis = HEIGHT; axis < PIXEL_AXES; axis++)
        counts[axis] = min(state->sharing[axis].spacing, phase[axis].count);
    do {
        state->strip.rows =
            -floor_divide(output[down] - phase[down].count, state->sharing[down].spacing);
        state->strip.columns =
            -floor_divide(output[across] - phase[across].count, state->sharing[across].spacing);
        int64_t plane_blocks = list_blocks(state, output);
        do run_strip(state, output, plane_blocks);
        while (next_index(HEIGHT, counts, output));
    } while (next_index(2, counts + HEIGHT, output + HEIGHT));
}

/* Where the pixels after a box's last begin. */
static const char *end_of(const struct pixels *pixels, const int64_t *count) {
    int64_t last[] = {count[SAMPLE] - 1, count[DEPTH] - 1, count[HEIGHT] - 1};
    return offset_address(pixels->data, row_offset(last, pixels->strides) +
                                            count[WIDTH] * pixels->strides[WIDTH]);
}

void tv_run_depthwise(const struct depthwise *depthwise, const struct cpu *cpu,
                      const struct depthwise_box *box, char *slot) {
    struct box_state state;
    struct stream streams[2];
    state.depthwise = depthwise;
    state.job = box;
    state.strip = box->strip;
    open_input(&state, cpu, slot);
    state.strip.input = state.input.data;
    state.strip.channels = box->groups.count * depthwise->outputs;
    state.strip.blocks = (struct tap_block *)(slot + depthwise->blocks);
    state.strip.square = depthwise->square;
    state.strip.sums = offset_address(slot, depthwise->sums);
    if (depthwise->sweeps)
        state.strip.zeros = memset(slot + depthwise->zeros, 0, state.strip.channels * cpu->size);
    if (depthwise->prefetches) {
        state.strip.streams = streams;
        streams[0].next = end_of(&state.input, state.footprint.count);
        streams[1] = (struct stream){end_of(&box->output, box->box.count),
                                     cpu->lanes * box->strip.output_channels.size};
        state.input_bytes =
            depthwise->inputs_per_output * (double)(cpu->lanes * state.strip.input_channels.size);
    }
    struct phases phases;
    first_phase(&phases, box->windows, box->input_dilation, &box->box);
    state.phase = phases.along;
    do {
        start_phase(&state);
        run_phase(&state);
    } while (next_phase(&phases, box->windows, box->input_dilation, &box->box));
}
