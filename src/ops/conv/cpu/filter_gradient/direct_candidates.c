/* The sizes and the cost of the filter's direct gradient, with each micro-kernel. */
#include "ops/conv/cpu/candidates.h"
#include "ops/conv/cpu/filter_gradient/direct.h"

#include <math.h>

enum { MOST_STAGE_BYTES = 2 << 20 };

struct direct_gradient_job {
    struct gradient_job job;
    struct direct_gradient direct;
};

static bool compute(const struct partial_sum *partial) {
    return tv_sum_directly(partial, &((const struct direct_gradient_job *)partial->job)->direct);
}

/* With a single tap and no padding, input and output can change places. That pays if it fills the
 * vectors better, or spares transposing the result. */
static bool is_better_swapped(const struct cpu *cpu, const struct conv_filter_problem *problem) {
    for (const struct window *window = problem->windows; window < problem->windows + 3; window++)
        if (window->taps > 1 || window->pad_begin ||
            (window->output - 1) * window->stride >= window->input)
            return false;
    if (!problem->output.values.elements) return false;
    double as_given = vectors_in(cpu, problem->out_channels) * (double)problem->in_channels;
    double swapped = vectors_in(cpu, problem->in_channels) * (double)problem->out_channels;
    if (problem->in_channels < cpu->nr && problem->out_channels > problem->in_channels)
        swapped *= narrow_swap;
    return swapped < as_given || (swapped == as_given && problem->dfilter.strides[FILTER_IN] == 1);
}

static struct view subsampled(const struct view *view, const struct window windows[3]) {
    if (!present(view)) return *view;
    return tv_view_region(
        view, (int64_t[5]){0},
        (int64_t[]){view->shape[0], view->shape[1], windows[0].output, windows[1].output,
                    windows[2].output},
        (int64_t[]){1, 1, windows[0].stride, windows[1].stride, windows[2].stride});
}

/* Returns the problem itself, or its swapped twin in `room`. */
static const struct conv_filter_problem *orient(const trivet_context *context,
                                                const struct conv_filter_problem *problem,
                                                struct conv_filter_problem *room) {
    struct cpu cpu = tv_cpu(context, problem->input.values.type);
    if (!is_better_swapped(&cpu, problem)) return problem;
    *room = *problem;
    room->input = problem->output;
    room->output = problem->input;
    room->output.values = subsampled(&problem->input.values, problem->windows);
    room->output.slope_at = subsampled(&problem->input.slope_at, problem->windows);
    room->in_channels = room->dfilter.shape[FILTER_IN] = problem->out_channels;
    room->out_channels = room->dfilter.shape[FILTER_OUT] = problem->in_channels;
    room->dfilter.strides[FILTER_IN] = problem->dfilter.strides[FILTER_OUT];
    room->dfilter.strides[FILTER_OUT] = problem->dfilter.strides[FILTER_IN];
    for (struct window *window = room->windows; window < room->windows + 3; window++) {
        window->input = window->output;
        window->stride = 1;
    }
    return room;
}

/* A piece's staged input should stay in L2. Its sums pass through once per box, which costs
 * little. */
static void size_pieces(struct gradient_job *job) {
    const struct conv_filter_problem *problem = job->problem;
    const struct cpu *cpu = &job->cpu;
    int64_t taps = window_taps(problem->windows),
            sums_per_tap = PIECE_SUMS_BYTES / cpu->size / taps;
    int64_t channel_bytes =
        size_product(tv_patch_pixels(job->grid.largest, problem->windows, NULL), cpu->size);
    int64_t most = min(MOST_PIECE_CHANNELS / (taps > 1 ? 4 : 1), MOST_STAGE_BYTES / channel_bytes);
    most = max(min(most, sums_per_tap / min(cpu->nc, padded(cpu, problem->out_channels))), 1);
    int64_t in_channels = even_step(problem->in_channels, most, most < cpu->lanes ? 1 : cpu->lanes);
    int64_t out_channels = even_step(problem->out_channels, sums_per_tap / in_channels, cpu->nr);
    job->largest.in_channels.count = min(in_channels, problem->in_channels);
    job->largest.out_channels.count = min(out_channels, problem->out_channels);
}

/* A kernel that packs both operands packs each again for every piece of the other. */
static double estimate(const struct gradient_job *job, const struct gemm_kernel *kernel,
                       enum gemm_kind kind) {
    const struct conv_filter_problem *problem = job->problem;
    const struct cpu *cpu = &job->cpu;
    int64_t taps = window_taps(problem->windows), in_channels = job->largest.in_channels.count;
    double sums = (double)problem->groups * (double)(taps * problem->in_channels) *
                  vectors_in(cpu, problem->out_channels);
    double pixels = (double)volume(job->grid.size), rows = (double)(taps * in_channels);
    double cost = gradient_term * tv_gemm_term_cost(cpu, kind) * pixels + GRADIENT_SUM_COST;
    double vectors = vectors_in(cpu, min(problem->out_channels, cpu->nr));
    cost *= fmax(1, LEAST_GRADIENT_SUMS / (rows * vectors));
    if (problem->out_channels % cpu->lanes) /* the last panel is staged */
        cost += pixels * 2 * STAGING_COST / (rows * vectors_in(cpu, problem->out_channels));
    if (!copies_b(kernel)) return sums * cost;
    double input = vectors_in(cpu, taps * in_channels) / rows;
    if (taps > 1 && in_channels % cpu->lanes) input *= GATHERING_FACTOR;
    double packed = input / vectors_in(cpu, job->largest.out_channels.count) + 1 / rows;
    return sums * (cost + pixels * packed * tv_gemm_packing_cost(kind));
}

static void cut_boxes(struct gradient_job *job) {
    if (job->problem->windows[1].taps > 1) job->grid.widest = WIDEST_BOX;
    /* A narrow panel of the output should stay in L1. Slices come out even from an even number of
     * boxes. */
    tv_cut_grid(&job->grid, job->cpu.nr == job->cpu.nc ? MAX_KC : MAX_KC / 2, 1);
    if (job->grid.boxes > 1) tv_cut_grid(&job->grid, volume(job->grid.largest), 2);
}

/* Returns why the kernel cannot take the problem. */
static const char *check_kernel(const struct gemm_kernel *kernel, const struct gradient_job *job) {
    const struct conv_filter_problem *problem = job->problem;
    if (kernel->a_type == kernel->sum_type) return NULL;
    if (!is_stored_as(kernel->a_type, &problem->input) ||
        !is_stored_as(kernel->b_type, &problem->output))
        return NEEDS_NARROW_OPERANDS;
    bool whole = (job->largest.in_channels.count | problem->in_channels) % job->cpu.lanes == 0;
    return whole || window_taps(problem->windows) == 1
               ? NULL
               : "needs whole vectors of channels, or a single tap";
}

static const char *plan_kernel(const trivet_context *context, const void *given, struct plan *plan,
                               enum gemm_kind kind) {
    struct conv_filter_problem room;
    const struct conv_filter_problem *problem = orient(context, given, &room);
    struct direct_gradient_job *state = PLAN_STATE(plan, struct direct_gradient_job);
    struct gradient_job *job = &state->job;
    tv_begin_gradient(job, context, problem);
    const struct gemm_kernel *kernel;
    const char *refusal = tv_choose_gemm(&kernel, &job->cpu, kind);
    if (refusal) return refusal;
    job->compute = compute;
    job->reads_in_place = kernel->a_type != kernel->sum_type;
    cut_boxes(job);
    size_pieces(job);
    tv_plan_gradient(job, plan, estimate(job, kernel, kind));

    /* Several taps share their input where it lies, but would each need a packed copy. */
    if (kind == GEMM_FMA_T &&
        (window_taps(problem->windows) > 1 ||
         job->largest.out_channels.count < LEAST_PACKING_PANELS * job->cpu.nr))
        kernel = job->cpu.fma;
    state->direct = tv_plan_direct_gradient(job, kernel, &plan->slot_bytes);
    refusal = check_kernel(kernel, job);
    return refusal ? refusal : check_gradient_scratch(plan);
}

static const char *plan_direct(const trivet_context *context, const void *problem,
                               struct plan *plan) {
    return plan_kernel(context, problem, plan, GEMM_FMA_T);
}

static const char *plan_pairs(const trivet_context *context, const void *problem,
                              struct plan *plan) {
    return plan_kernel(context, problem, plan, GEMM_PAIRS_T);
}

static const char *plan_bf16(const trivet_context *context, const void *problem,
                             struct plan *plan) {
    return plan_kernel(context, problem, plan, GEMM_BF16_T);
}

static trivet_status run_direct(const void *problem, const struct plan *plan) {
    struct conv_filter_problem room;
    return tv_run_gradient(orient(plan->context, problem, &room), plan);
}

const struct candidate tv_conv_filter_direct = {"direct", FAMILY_CPU, .plan = plan_direct,
                                                .run = run_direct};
const struct candidate tv_conv_filter_pairs = {"winograd_pairs", FAMILY_CPU, .plan = plan_pairs,
                                               .run = run_direct};
const struct candidate tv_conv_filter_bf16 = {"bf16", FAMILY_CPU, .plan = plan_bf16,
                                              .run = run_direct};
