/* The sizes, the cost and the tasks of depthwise convolution and of its filter's gradient. */
#include "ops/conv/cpu/candidates.h"

#include "ops/conv/cpu/depthwise/depthwise.h"
#include "ops/conv/cpu/filter_gradient/job.h"
#include "ops/conv/cpu/job.h"
#include "ops/conv/cpu/phase.h"

#include <math.h>

/* These keep the scratch within its limit. */
enum { MOST_STAGE_BYTES = 3 << 20, MOST_BLOCK_FILTER_BYTES = 1 << 19 };

/* Whether the kernels can use the tensor where it lies. They take a 16-bit one in whole vectors. */
static bool suits_strips(const struct cpu *cpu, const struct view *view) {
    bool whole = view->type == cpu->type || view->shape[1] % cpu->lanes == 0;
    return whole && (view->block ? view->block % cpu->lanes == 0 : usable_as(view->type, view));
}

/* With 1,024 channels, all pixels of a window fall into one set of L1, and with 512 into two. A
 * cache line is then gone before the next vector of channels needs it, so a copy with another
 * stride pays. */
static bool crowds_cache(const struct cpu *cpu, const struct view *input, double taps) {
    int64_t stride = size_product(magnitude(input->strides[4]), type_size(input->type));
    if (cpu->lanes * cpu->size >= CACHE_LINE || !has_adjacent_channels(input) || !stride)
        return false;
    int64_t sets = L1_WAY_BYTES / greatest_common_divisor(stride, L1_WAY_BYTES);
    return taps > CROWDING_TAPS * (double)sets && sets <= MOST_CROWDED_SETS;
}

/* Returns why it cannot. */
static const char *begin_depthwise(struct depthwise *depthwise, const struct cpu *cpu,
                                   const struct view *filter, const struct operand *input,
                                   double taps) {
    int64_t inputs = filter->shape[FILTER_IN], outputs = filter->shape[FILTER_OUT];
    int64_t common = greatest_common_divisor(outputs, cpu->lanes);
    if (outputs > cpu->lanes ||
        divide_up(cpu->lanes + outputs - common, outputs) * inputs > 2 * cpu->lanes)
        return "needs narrow groups";
    if (filter->elements / filter->shape[FILTER_GROUP] / outputs * cpu->lanes / common * outputs *
            cpu->size >
        4 * MOST_BLOCK_FILTER_BYTES)
        return TOO_MUCH_SCRATCH;
    *depthwise = (struct depthwise){
        SELECT_KERNELS(struct strip_kernels, tv_sliding_tile_kernels, cpu->context, cpu->type),
        SELECT_KERNELS(struct group_kernels, tv_group_kernels, cpu->context, cpu->type),
        inputs,
        outputs,
        inputs == outputs && common == outputs ? inputs : 1,
        cpu->lanes / common};
    depthwise->stages = replicates(depthwise)
                            ? !operand_usable_as(cpu->type, input)
                            : present(&input->slope_at) || !suits_strips(cpu, &input->values);
    depthwise->crowded = !replicates(depthwise) && crowds_cache(cpu, &input->values, taps);
    depthwise->stages |= depthwise->crowded;
    return NULL;
}

/* The groups of a block. Whole pixels stream best, but a transposed or replicated input is staged
 * in a tall box of few channels. */
static int64_t block_groups(const struct depthwise *depthwise, const struct cpu *cpu,
                            const struct view *filter, bool streams) {
    int64_t groups = filter->shape[FILTER_GROUP];
    int64_t channels = streams && !replicates(depthwise) ? STREAMED_CHANNELS : cpu->nc;
    if (depthwise->crowded) channels = CROWDED_CHANNELS;
    int64_t most = min(channels / depthwise->outputs,
                       MOST_BLOCK_FILTER_BYTES / cpu->size / (filter->elements / groups));
    return min(even_step(groups, most, depthwise->unit), groups);
}

static double inputs_per_output(const struct window windows[3]) {
    double ratio = 1;
    for (int axis = 0; axis < 3; axis++)
        ratio *= (double)windows[axis].input / (double)max(windows[axis].output, 1);
    return ratio;
}

/* Chooses the axes of the strips. Their tiles must not depend on the boxes, since a tile skips the
 * taps that meet only padding, and a weight may be NaN. So the boxes' rows come in whole tiles. */
static void orient_strips(struct depthwise *depthwise, const struct window windows[3],
                          const int64_t *input_dilation, int64_t rows, struct grid *grid) {
    int down = grid->size[HEIGHT] > dilation_along(input_dilation, HEIGHT) ? HEIGHT : WIDTH;
    depthwise->row_axis = down;
    for (int axis = HEIGHT; axis < PIXEL_AXES; axis++)
        depthwise->widest_spacing[axis] =
            grid->size[axis] / dilation_along(input_dilation, axis) / LEAST_SHARING_OUTPUTS;
    const struct window *window = &windows[down - DEPTH];
    int64_t period = dilation_along(input_dilation, down);
    int64_t spacing =
        window->dilation / greatest_common_divisor(window->dilation, window->stride * period);
    if (spacing > depthwise->widest_spacing[down]) spacing = 1;
    grid->unit[down] =
        min((down == HEIGHT ? rows : depthwise->kernels->tile_rows) * spacing * period,
            grid->size[down]);
    if (down == HEIGHT)
        grid->widest = MOST_STRIP_COLUMNS * min(dilation_along(input_dilation, WIDTH), 4);
}

/* Wider rows of taps gain more from a sliding tile's fewer loads, unless memory sets the pace. */
static void choose_tiles(struct depthwise *depthwise, const struct cpu *cpu,
                         const struct window windows[3], const int64_t *input_dilation,
                         const struct view *input, const struct view *output) {
    const struct strip_kernels *sweeping =
        SELECT_KERNELS(struct strip_kernels, tv_sweeping_tile_kernels, cpu->context, cpu->type);
    const struct window *across = &windows[WIDTH - DEPTH];
    int64_t taps = window_taps(windows), period = dilation_along(input_dilation, WIDTH);
    bool narrow =
        divide_up(divide_up(across->taps, across->stride), period) <= sweeping->tile_columns;
    depthwise->sweeps = sweeping->convolve && (narrow || depthwise->prefetches) && !input->block &&
                        !output->block &&
                        windows[HEIGHT - DEPTH].output > dilation_along(input_dilation, HEIGHT) &&
                        across->output / period >= sweeping->tile_columns &&
                        taps * (depthwise->inputs / depthwise->square) <= MOST_SWEPT_TAPS &&
                        taps * depthwise->inputs <= MAX_KC;
    if (depthwise->sweeps) depthwise->kernels = sweeping;
}

/* Cuts the grid for blocks of so many groups, and reserves the room for their input and taps. */
static const char *cut_boxes(struct depthwise *depthwise, const struct cpu *cpu,
                             const struct window windows[3], const int64_t *input_dilation,
                             int64_t groups, struct grid *grid, int64_t multiple,
                             int64_t *slot_bytes) {
    int64_t pixel_bytes = padded(cpu, groups * depthwise->outputs) * cpu->size;
    int64_t staged =
        depthwise->stages
            ? unaliased(padded(cpu, groups * depthwise->inputs) * cpu->size) + CACHE_LINE
            : 0;
    int64_t replicas = replicates(depthwise) ? depthwise->inputs * pixel_bytes + CACHE_LINE : 0;
    depthwise->inputs_per_output = inputs_per_output(windows);
    double traffic = (double)pixel_bytes +
                     (double)max(staged + replicas, pixel_bytes) * inputs_per_output(windows);
    int64_t pixels =
        (int64_t)fmin((double)l2_share(cpu, STRIPS_L2_PERCENT) / traffic, MOST_DEPTHWISE_PIXELS);
    int64_t rows = depthwise->kernels->tile_rows,
            columns = staged + replicas ? LEAST_STRIP_COLUMNS : MOST_STRIP_COLUMNS;
    if (depthwise->prefetches) rows = min(rows, STREAMED_ROWS);
    orient_strips(depthwise, windows, input_dilation, rows, grid);
    if (depthwise->row_axis == HEIGHT) {
        int64_t band = grid->unit[HEIGHT] * min(grid->size[WIDTH], columns * grid->unit[WIDTH]);
        if (depthwise->sweeps && !staged && !replicas && !depthwise->prefetches)
            band *= SWEPT_BANDS;
        pixels = depthwise->prefetches ? band : max(pixels, band);
    }
    int64_t footprint;
    for (;; pixels /= 2) {
        tv_cut_grid(grid, pixels, multiple);
        footprint = tv_footprint_pixels(grid->largest, windows, input_dilation);
        if (size_product(footprint, staged + replicas) <= MOST_STAGE_BYTES &&
            size_product(volume(grid->largest), pixel_bytes) <= MOST_STAGE_BYTES / 2)
            break;
        if (pixels <= volume(grid->unit)) return TOO_MUCH_SCRATCH;
    }
    depthwise->stage = reserve(slot_bytes, footprint, staged);
    depthwise->replicas = reserve(slot_bytes, footprint, replicas);
    depthwise->zeros = reserve(slot_bytes, depthwise->sweeps, pixel_bytes);
    depthwise->blocks =
        reserve(slot_bytes, window_taps(windows) * depthwise->inputs / depthwise->square,
                sizeof(struct tap_block));
    return NULL;
}

/* Of one sample. */
static double sample_cost(const struct depthwise *depthwise, const struct cpu *cpu,
                          const struct window windows[3], const int64_t *input_dilation,
                          int64_t groups, double taps) {
    double rows = (double)windows[depthwise->row_axis - DEPTH].output /
                  (double)dilation_along(input_dilation, depthwise->row_axis);
    bool shares = taps > (double)windows[1].stride * (double)windows[2].stride;
    double term = (shares ? sliding_term : loading_term) * fmax(1, FEW_STRIP_ROWS / fmax(rows, 1));
    double replicas = replicates(depthwise) ? STAGING_COST * inputs_per_output(windows) : 0;
    double vector = (double)depthwise->inputs * (taps * term + replicas) + STRIP_SUM_COST;
    double pixel = vectors_in(cpu, groups * depthwise->outputs) * vector +
                   (depthwise->row_axis == WIDTH ? SINGLE_ROW_COST : 0);
    return (double)window_outputs(windows) * pixel + STRIP_COST * (double)windows[0].output;
}

/* Beyond the usual staging, for one sample: a few planes go to and from whole vectors in parts. */
static double narrow_planes_cost(const struct cpu *cpu, const struct view *view) {
    bool narrow = view->shape[1] < min(cpu->lanes, FEW_PLANES) && !has_adjacent_channels(view);
    return narrow ? NARROW_PLANES_COST * sample_pixels(view) : 0;
}

/* Near the cache, prefetching would cost these kernels more than it saves. */
static bool needs_prefetching(const struct depthwise *depthwise, const struct cpu *cpu,
                              const struct view *filter, const struct view *input,
                              const struct view *output) {
    int64_t elements = (input->elements + output->elements) /
                       (cpu->context->options.batch_invariant ? max(input->shape[0], 1) : 1);
    return !depthwise->stages && !replicates(depthwise) && input->strides[4] == input->shape[1] &&
           output->strides[4] == input->shape[1] && input->shape[1] <= STREAMED_CHANNELS &&
           filter->elements <= MOST_STREAMED_TERMS * input->shape[1] &&
           elements > cpu->context->l3_bytes / 2 / type_size(input->type);
}

struct depthwise_job {
    struct job job;
    struct depthwise depthwise;
    int64_t diagonals; /* an offset in a slot */
};

static struct span groups_of(const struct depthwise *depthwise, const struct task *task) {
    return (struct span){task->channels.first / depthwise->outputs,
                         task->channels.count / depthwise->outputs};
}

static void convolve(const struct task *task) {
    const struct job *job = task->job;
    const struct depthwise_job *state = (const struct depthwise_job *)job;
    const struct depthwise *depthwise = &state->depthwise;
    const struct conv_problem *problem = job->problem;
    const struct cpu *cpu = &job->cpu;
    struct filter_piece piece = whole_filter(&problem->filter);
    piece.groups = groups_of(depthwise, task);
    struct output output = tv_open_output(&task->writer, &task->box, task->channels);
    int64_t row = job->filter.place == FILTER_PER_TASK ? task->channels.count : job->channels;
    struct depthwise_box box = {
        &problem->input,
        problem->windows,
        problem->input_dilation,
        task->box,
        piece.groups,
        output.pixels,
        {.output_channels =
             channels_of(cpu, job->output.buffered ? NULL : problem->parts, task->channels.first),
         .filter = (char *)tv_open_filter(cpu, &job->filter, piece, task->slot, NULL),
         .diagonal_stride = lanes_pitch(cpu, row) * cpu->size,
         .epilogue = &output.epilogue}};
    if (depthwise->square > 1) {
        int64_t step = lanes_pitch(cpu, task->channels.count) * cpu->size;
        depthwise->group_kernels->skew(task->slot + state->diagonals, step, box.strip.filter,
                                       box.strip.diagonal_stride, window_taps(problem->windows),
                                       depthwise->square, task->channels.count, false);
        box.strip.filter = task->slot + state->diagonals;
        box.strip.diagonal_stride = step;
    }
    tv_run_depthwise(depthwise, cpu, &box, task->slot);
    tv_close_output(&task->writer, &output, &task->box, task->channels);
}

static const char *plan_depthwise(const trivet_context *context, const void *untyped,
                                  struct plan *plan) {
    const struct conv_problem *problem = untyped;
    if (problem->groups == 1) return "needs several groups";
    struct depthwise_job *state = PLAN_STATE(plan, struct depthwise_job);
    struct job *job = &state->job;
    struct depthwise *depthwise = &state->depthwise;
    tv_begin_job(job, context, problem);
    const struct cpu *cpu = &job->cpu;
    const char *refusal = begin_depthwise(depthwise, cpu, &problem->filter, &problem->input,
                                          taps_per_output(problem));
    if (refusal) return refusal;
    struct filter_piece largest = whole_filter(&problem->filter);
    job->writes_blocks = true;
    job->looks_ahead = false;
    depthwise->prefetches =
        needs_prefetching(depthwise, cpu, &problem->filter, &problem->input.values, problem->parts);
    bool streams =
        has_adjacent_channels(&problem->input.values) && has_adjacent_channels(problem->parts);
    largest.groups.count = block_groups(depthwise, cpu, &problem->filter, streams);
    choose_tiles(depthwise, cpu, problem->windows, problem->input_dilation, &problem->input.values,
                 problem->parts);
    int64_t *slot = &plan->slot_bytes;
    refusal = cut_boxes(depthwise, cpu, problem->windows, problem->input_dilation,
                        largest.groups.count, &job->grid, 1, slot);
    if (!refusal)
        refusal = tv_plan_filter(&job->filter, cpu, problem, FORMAT_LANES, largest, job->grid.boxes,
                                 plan);
    if (refusal) return refusal;

    job->compute = convolve;
    job->groups = 1;
    job->channels = problem->groups * problem->out_channels;
    job->channel_unit = depthwise->unit * depthwise->outputs;
    job->block_channels = largest.groups.count * depthwise->outputs;
    job->box_overhead = (job->filter.place == FILTER_PER_TASK ? PACKING_BOX_OVERHEAD : 1) +
                        (double)depthwise->square;
    job->block_overhead = (double)cpu->nc;
    job->by_box = true;
    job->reads_in_place = !depthwise->stages;
    depthwise->sums = reserve(slot, MOST_TILE_ROWS * MOST_STRIP_COLUMNS, cpu->lanes * cpu->size);
    state->diagonals = reserve(slot, depthwise->square > 1,
                               tv_piece_bytes(cpu, FORMAT_LANES, &problem->filter, largest));
    double cost = sample_cost(depthwise, cpu, problem->windows, problem->input_dilation,
                              problem->groups, taps_per_output(problem)) +
                  narrow_planes_cost(cpu, &problem->input.values) +
                  narrow_planes_cost(cpu, problem->parts);
    tv_plan_job(job, plan, costed_samples(job) * cost + job->filter.cost, job->block_channels);
    return NULL;
}

const struct candidate tv_conv_depthwise = {"depthwise", FAMILY_CPU, plan_depthwise, tv_run_job};

struct depthwise_gradient_job {
    struct gradient_job job;
    struct depthwise depthwise;
    bool stages_output;
    int64_t output; /* the offset of its stage in a slot */
};

static bool correlate(const struct partial_sum *partial) {
    const struct gradient_job *job = partial->job;
    const struct depthwise_gradient_job *state = (const struct depthwise_gradient_job *)job;
    const struct depthwise *depthwise = &state->depthwise;
    const struct conv_filter_problem *problem = job->problem;
    const struct operand *output = &problem->output;
    const struct cpu *cpu = &job->cpu;
    struct span channels = partial_out_channels(partial);
    int64_t step = lanes_pitch(cpu, channels.count) * cpu->size;
    struct depthwise_box box = {
        &problem->input, problem->windows, .groups = partial->piece.groups,
        .strip = {.output_channels = channels_of(cpu, state->stages_output ? NULL : &output->values,
                                                 channels.first),
                  .filter = partial->sums,
                  .diagonal_stride = step}};
    if (!state->stages_output && present(&output->slope_at)) {
        box.strip.clamp = &output->activation;
        box.strip.clamped_distance = view_distance(&output->values, &output->slope_at);
    }
    memset(partial->sums, 0, tv_piece_bytes(cpu, FORMAT_LANES, &problem->dfilter, partial->piece));
    for (int64_t index = partial->boxes.first, end = index + partial->boxes.count; index < end;
         index++) {
        box.box = tv_box_at(&job->grid, index);
        box.output = state->stages_output
                         ? tv_open_box(cpu, output, &box.box, channels,
                                       (struct stage){partial->slot + state->output, step, true})
                         : tv_pixels_in_view(&output->values, &box.box, channels.first);
        tv_run_depthwise(depthwise, cpu, &box, partial->slot);
    }
    if (depthwise->square > 1)
        depthwise->group_kernels->skew(partial->sums, step, partial->sums, step,
                                       window_taps(problem->windows), depthwise->square,
                                       channels.count, true);
    return false;
}

/* The kernel reads both operands in one type, and applies a clamp's slope itself. */
static void choose_staging(struct depthwise_gradient_job *state) {
    const struct cpu *cpu = &state->job.cpu;
    const struct operand *output = &state->job.problem->output;
    bool clamps = output->activation.clamps && output->activation.kind != TRIVET_IDENTITY &&
                  has_strides_of(&output->slope_at, &output->values);
    state->stages_output =
        !suits_strips(cpu, &output->values) || (present(&output->slope_at) && !clamps);
    if (output->values.type != cpu->type && (state->stages_output || state->depthwise.stages))
        state->stages_output = state->depthwise.stages = true;
}

static const char *plan_gradient(const trivet_context *context, const void *untyped,
                                 struct plan *plan) {
    const struct conv_filter_problem *problem = untyped;
    if (problem->groups == 1) return "needs several groups";
    struct depthwise_gradient_job *state = PLAN_STATE(plan, struct depthwise_gradient_job);
    struct gradient_job *job = &state->job;
    struct depthwise *depthwise = &state->depthwise;
    tv_begin_gradient(job, context, problem);
    const struct cpu *cpu = &job->cpu;
    const char *refusal = begin_depthwise(depthwise, cpu, &problem->dfilter, &problem->input,
                                          (double)window_taps(problem->windows));
    if (refusal) return refusal;
    choose_staging(state);
    const struct view *input = &problem->input.values, *output = &problem->output.values;
    int64_t groups = block_groups(depthwise, cpu, &problem->dfilter,
                                  has_adjacent_channels(input) && has_adjacent_channels(output));
    job->looks_ahead = false;
    depthwise->prefetches = !state->stages_output &&
                            needs_prefetching(depthwise, cpu, &problem->dfilter, input, output);
    choose_tiles(depthwise, cpu, problem->windows, NULL, input, output);
    refusal =
        cut_boxes(depthwise, cpu, problem->windows, NULL, groups, &job->grid, 2, &plan->slot_bytes);
    if (refusal) return refusal;

    job->compute = correlate;
    job->format = FORMAT_LANES;
    job->largest.groups.count = groups;
    job->unit.groups.count = depthwise->unit;
    job->least_slice_pixels = LEAST_SLICE_PIXELS / 4;
    job->reads_in_place = !depthwise->stages && !state->stages_output;
    /* Each step of a tile adds to the sums once. */
    const int64_t *box = job->grid.largest;
    job->boxes_in_a_row = max(MAX_KC / (divide_up(volume(box), 4)), 1);
    state->output = reserve(&plan->slot_bytes, state->stages_output ? volume(box) : 0,
                            lanes_pitch(cpu, groups * depthwise->outputs) * cpu->size);
    double cost = sample_cost(depthwise, cpu, problem->windows, NULL, problem->groups,
                              (double)window_taps(problem->windows)) +
                  narrow_planes_cost(cpu, input) + narrow_planes_cost(cpu, output);
    tv_plan_gradient(job, plan, (double)problem->batch * cost);
    return NULL;
}

const struct candidate tv_conv_filter_depthwise = {"depthwise", FAMILY_CPU, plan_gradient,
                                                   tv_run_gradient};
