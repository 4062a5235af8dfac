/* The sizes and the cost of convolution by scattering. */
#include "ops/conv/cpu/candidates.h"

#include "ops/conv/cpu/phase.h"
#include "ops/conv/cpu/scatter/job.h"
#include "ops/conv/packed.h"

#include <math.h>

enum { MOST_STAGE_BYTES = 3 << 20 }; /* this keeps the scratch within its limit */

/* The same problem with a plain filter whose columns are the taps along the width, last to first.
 * The output channels lie within those if the strides allow, and else take the taps' place. */
static const struct conv_problem *along_taps(const struct conv_problem *problem,
                                             struct conv_problem *room) {
    enum { ACROSS = FILTER_RANK - 1 };
    memcpy(room, problem,
           offsetof(struct conv_problem, parts) + problem->part_count * sizeof(struct view));
    const struct view *given = problem->packed ? &problem->packed->view : &problem->filter;
    int64_t taps = given->shape[ACROSS], channels = given->shape[FILTER_OUT];
    struct view *filter = &room->filter;
    *filter = tv_view_stepped(given, ACROSS, taps - 1, taps, -1);
    int64_t tap_stride = filter->strides[ACROSS], channel_stride = filter->strides[FILTER_OUT];
    bool merges = channels > 1 && tap_stride == channels * channel_stride;
    filter->shape[FILTER_OUT] = merges ? taps * channels : taps;
    filter->strides[FILTER_OUT] = merges ? channel_stride : tap_stride;
    filter->shape[ACROSS] = merges ? 1 : channels;
    filter->strides[ACROSS] = merges ? 0 : channel_stride;
    room->packed = NULL;
    return room;
}

/* The pairs of an input and a tap that land on an output, along one axis. */
static double count_pairs(const struct conv_problem *problem, int axis) {
    enum { MOST_SAMPLES = 16 };
    const struct window *window = &problem->windows[axis];
    int64_t samples = min(window->taps, MOST_SAMPLES);
    double sum = 0, spacing = (double)window->taps / (double)samples;
    for (int64_t i = 0; i < samples; i++) {
        int64_t tap = (int64_t)(((double)i + 0.5) * spacing);
        sum += (double)pairs_of(window, problem->input_dilation[axis],
                                tap * window->dilation - window->pad_begin, 0, window->output)
                   .count;
    }
    return sum * spacing;
}

/* The most products that one output adds up. */
static int64_t count_additions(const struct scatter_job *scatter) {
    const struct conv_problem *problem = scatter->job.problem;
    int64_t count = divide_up(problem->in_channels, min(scatter->block, scatter->job.cpu.fma->kc));
    for (int axis = 0; axis < 3; axis++) {
        struct phase phase =
            longest_phase(problem->windows, problem->input_dilation[axis], DEPTH + axis, 1);
        count = size_product(count, min(phase.taps, problem->windows[axis].input));
    }
    return count;
}

/* A box's sums should stay in L2. Returns their elements, and sets the bytes to stage. */
static int64_t cut_boxes(struct scatter_job *scatter, int64_t *staged) {
    struct job *job = &scatter->job;
    const struct cpu *cpu = &job->cpu;
    const struct conv_problem *problem = job->problem;
    int64_t channels =
        scatter->along_taps ? job->channels : padded(cpu, min(job->channels, scatter->kernel->nr));
    int64_t room = l2_share(cpu, SCATTER_L2_PERCENT) / cpu->size;
    /* A box computes every panel that reaches it, so one narrower than a panel wastes most. */
    int64_t least = scatter->along_taps ? scatter->margin / scatter->tap_columns : 1;
    for (int64_t pixels = min(max(room / channels + 1, least), volume(job->grid.size));;
         pixels -= divide_up(pixels, 3)) {
        tv_cut_grid(&job->grid, pixels, 1);
        const int64_t *box = job->grid.largest;
        int64_t row = scatter->along_taps
                          ? sums_width(scatter, box[WIDTH]) * (channels / scatter->tap_columns)
                          : box[WIDTH] * channels;
        int64_t sums = size_product(volume(box) / box[WIDTH], row);
        int64_t footprint = tv_footprint_pixels(box, problem->windows, problem->input_dilation);
        *staged =
            job->reads_in_place ? 0 : size_product(footprint, problem->in_channels * cpu->size);
        scatter->stages_taps = *staged > MOST_STAGE_BYTES && pixels <= USUAL_BOX_PIXELS;
        if (scatter->stages_taps)
            *staged = 2 * volume(box) * min(problem->in_channels, MAX_KC) * cpu->size;
        if ((*staged <= MOST_STAGE_BYTES && (sums <= 2 * room || pixels <= least)) || pixels == 1)
            return sums;
    }
}

static double estimate(const struct scatter_job *scatter, double pairs) {
    const struct job *job = &scatter->job;
    const struct cpu *cpu = &job->cpu;
    const struct conv_problem *problem = job->problem;
    const int64_t *shape = problem->filter.shape, columns = shape[FILTER_OUT];
    double chunks = (double)divide_up(problem->in_channels, scatter->block),
           vectors = vectors_in(cpu, columns);
    double rows = pairs * costed_samples(job) * (double)job->channels / (double)columns, turns = 1;
    if (scatter->along_taps)
        turns = (double)min(divide_up(min(scatter->kernel->nr, columns),
                                      scatter->tap_columns * problem->input_dilation[2]),
                            problem->windows[2].input);
    double panels = (double)divide_up(columns, scatter->kernel->nr);
    double products =
        fmin(rows, (double)job->grid.boxes * (double)(shape[3] * shape[4] * shape[5]) * turns);
    double results =
        tv_costed_pixels(job) * (job->stages_itself ? (double)job->channels / (double)cpu->lanes
                                                    : vectors_in(cpu, job->channels));
    double row = tv_gemm_row_cost(cpu, GEMM_FMA, columns, 1, problem->in_channels) +
                 chunks * (vectors * SCATTER_SUM_COST + panels * LISTING_COST);
    if (scatter->stages_taps)
        row += panels * TRANSPOSING_COST * vectors_in(cpu, problem->in_channels);
    double lines = job->stages_itself ? tv_costed_pixels(job) / (double)job->grid.size[WIDTH] *
                                            (double)job->channels
                                      : 0;
    return (double)problem->groups *
           (GROUP_COST + lines * SCATTER_LINE_COST +
            fmax(rows, products * LEAST_PRODUCT_ROWS) * row +
            products * chunks * panels * PRODUCT_COST + results * FINISHING_COST);
}

/* With few pixels of input, the time goes on reading the filter, which packing would double. */
static bool streams_filter(const trivet_context *context, const struct conv_problem *problem) {
    double rows = context->options.batch_invariant ? 1 : (double)problem->batch;
    for (int axis = 0; axis < 3; axis++) rows *= (double)problem->windows[axis].input;
    return !problem->packed && rows <= MOST_FEW_ROWS && problem->filter.strides[FILTER_OUT] == 1;
}

static void choose_kernel(struct scatter_job *scatter) {
    const struct job *job = &scatter->job;
    const struct conv_problem *problem = job->problem;
    const struct view *filter = &problem->filter;
    bool streams = streams_filter(job->cpu.context, problem);
    (void)tv_choose_gemm(&scatter->kernel, &job->cpu, streams ? GEMM_ROWS : GEMM_FMA);
    scatter->block = streams
                         ? problem->in_channels
                         : channel_block(&job->cpu, problem->in_channels,
                                         filter->shape[3] * filter->shape[4] * filter->shape[5]);
    scatter->margin = padded(&job->cpu, min(scatter->kernel->nr, filter->shape[FILTER_OUT]) +
                                            scatter->tap_columns);
}

static const char *plan_scatter(const trivet_context *context, const struct conv_problem *problem,
                                struct plan *plan, bool is_along_taps) {
    struct scatter_job *scatter = PLAN_STATE(plan, struct scatter_job);
    struct job *job = &scatter->job;
    tv_begin_job(job, context, problem);
    const struct cpu *cpu = &job->cpu;
    int64_t columns = problem->filter.shape[FILTER_OUT];
    if (is_along_taps && 2 * columns < cpu->lanes)
        return "needs half a vector of taps along the width";
    double pairs = count_pairs(problem, 0) * count_pairs(problem, 1) * count_pairs(problem, 2);
    double terms = (double)(problem->groups * problem->in_channels) *
                   (double)problem->out_channels / (double)cpu->lanes;
    if (is_outbid(plan, scatter_term * pairs * costed_samples(job) * terms)) return OUTBID;
    scatter->along_taps = is_along_taps;
    scatter->tap_columns = is_along_taps ? columns / problem->windows[2].taps : 1;
    job->stages_itself = is_along_taps && scatter->tap_columns == 1;
    if (job->stages_itself && present(&problem->statistics)) return "has no statistics";
    choose_kernel(scatter);
    int64_t additions = count_additions(scatter),
            all = divide_up(problem->in_channels, scatter->block) * window_taps(problem->windows);
    if (is_along_taps && additions > MAX_KC) return "would lose accuracy in so long a sum";
    scatter->period = additions > MAX_KC ? max(CHUNKS_IN_A_ROW, (int64_t)sqrt((double)all)) : 0;

    for (int axis = SAMPLE; axis < PIXEL_AXES; axis++) job->grid.unit[axis] = 1;
    if (scatter->kernel != cpu->fma)
        job->grid.unit[SAMPLE] = (int64_t)costed_samples(job); /* they share the filter */
    if (context->options.batch_invariant)
        job->grid.size[SAMPLE] = 1; /* the cost depends on the boxes */
    int64_t staged, sums = cut_boxes(scatter, &staged), *slot = &plan->slot_bytes;
    if (sums > MOST_STAGE_BYTES / 3 / cpu->size) return TOO_MUCH_SCRATCH;
    double cost = scatter_term * estimate(scatter, pairs);
    cover_batch(job);
    int64_t panel = min(scatter->kernel->nr, columns), pixels = volume(job->grid.largest);
    const char *refusal =
        scatter->kernel != cpu->fma
            ? NULL
            : tv_plan_filter(&job->filter, cpu, problem, FORMAT_PANELS,
                             (struct filter_piece){{0, 1}, {0, panel}, {0, scatter->block}},
                             job->grid.boxes, plan);
    if (refusal) return refusal;
    int64_t rows =
        is_along_taps ? 2 * pixels : pixels; /* in one turn, a row overhangs by one input */
    scatter->stage = reserve(slot, 1, staged);
    scatter->input_rows = reserve(slot, rows, sizeof(int64_t));
    scatter->sum_rows = reserve(slot, rows, sizeof(int64_t));
    scatter->sums = reserve(slot, sums, cpu->size);
    scatter->totals = reserve(slot, scatter->period ? sums : 0, cpu->size);
    if (is_along_taps) job->channel_unit = job->channels;
    else if (scatter->kernel != cpu->fma) job->channel_unit = cpu->nc;
    if (job->stages_itself) {
        scatter->bias = reserve(slot, job->channels, cpu->size);
        scatter->output = reserve(slot, 2 * sums, cpu->size);
        cost +=
            costed_samples(job) *
            (job->reads_in_place ? 0
                                 : tv_staging_cost(cpu, &problem->input.values, problem->groups));
    }
    job->compute = tv_compute_scatter;
    job->looks_ahead = false;
    job->box_overhead = (double)PACKING_BOX_OVERHEAD * (double)window_outputs(problem->windows) /
                        fmax(pairs / (double)window_taps(problem->windows), 1);
    tv_plan_job(job, plan, cost + job->filter.cost, is_along_taps ? job->channels : panel);
    return NULL;
}

/* Whether nearly every tap meets an input, so that there is no work to spare. */
static bool has_no_gaps(const struct conv_problem *problem) {
    bool dense = true;
    for (int axis = 0; axis < 3; axis++) {
        const struct window *window = &problem->windows[axis];
        dense &=
            problem->input_dilation[axis] == 1 && 8 * (window_extent(window) - 1) <= window->input;
    }
    return dense;
}

static const char *plan_channels(const trivet_context *context, const void *untyped,
                                 struct plan *plan) {
    return has_no_gaps(untyped) && !streams_filter(context, untyped) && is_outbid(plan, INFINITY)
               ? OUTBID
               : plan_scatter(context, untyped, plan, false);
}

static const char *plan_taps(const trivet_context *context, const void *untyped,
                             struct plan *plan) {
    const struct conv_problem *problem = untyped;
    const struct window *across = &problem->windows[2];
    if (across->stride > 1 || across->dilation > 1 || across->taps == 1)
        return "needs taps along the width that land side by side";
    bool spares_little = has_no_gaps(problem) && problem->out_channels >= across->taps;
    if (is_outbid(plan, spares_little ? INFINITY : (double)problem->groups * GROUP_COST))
        return OUTBID;
    if (problem->packed && !present(&problem->packed->view))
        return "cannot use the form that the filter was packed in";
    struct conv_problem room;
    return plan_scatter(context, along_taps(problem, &room), plan, true);
}

static trivet_status run_taps(const void *problem, const struct plan *plan) {
    struct conv_problem room;
    return tv_run_job(along_taps(problem, &room), plan);
}

const struct candidate tv_conv_scatter = {"scatter_channels", FAMILY_CPU, plan_channels,
                                          tv_run_job};
const struct candidate tv_conv_scatter_taps = {"scatter_taps", FAMILY_CPU, plan_taps, run_taps};
