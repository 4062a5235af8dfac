/* The sizes and the cost of direct convolution, with each micro-kernel. */
#include "ops/conv/cpu/candidates.h"

#include "ops/conv/cpu/direct/job.h"
#include "ops/conv/cpu/taps.h"

#include <math.h>

/* These keep the scratch within its limit. */
enum { MOST_STAGE_BYTES = 4 << 20, MOST_PACKED_TERMS = 6144 };

/* Whether each output reads just its own pixel, from planes that are dense. A vector of pixels is
 * then one load. */
static bool has_plain_planes(const struct conv_problem *problem) {
    const struct view *input = &problem->input.values;
    int64_t plane = 1;
    for (int axis = 2; axis >= 0; plane *= problem->windows[axis--].input) {
        const struct window *window = &problem->windows[axis];
        if (window->taps * window->stride * problem->input_dilation[axis] > 1 ||
            window->pad_begin || window->output != window->input ||
            (window->input > 1 && input->strides[2 + axis] != plane))
            return false;
    }
    return plane >= 32 && input->type == TRIVET_F32 && !input->block &&
           !present(&problem->input.slope_at);
}

/* Channels that leave much of a vector empty join with those of the taps beside them, if those are
 * adjacent however a box is staged. */
static int64_t joinable_taps(const struct cpu *cpu, const struct conv_problem *problem) {
    const struct window *across = &problem->windows[2];
    bool adjacent =
        across->dilation == 1 && problem->input_dilation[2] == 1 && across->stride <= across->taps;
    return adjacent && problem->in_channels < 2 * cpu->lanes ? across->taps : 1;
}

/* The phases of a box share out its pixels and the taps. */
static int64_t packed_box_bytes(const struct direct_job *direct) {
    const struct job *job = &direct->job;
    const struct conv_problem *problem = job->problem;
    int64_t rows = job->grid.largest[SAMPLE];
    for (int axis = DEPTH; axis < PIXEL_AXES; axis++)
        rows *= divide_up(job->grid.largest[axis], problem->input_dilation[axis - DEPTH]);
    return packed_input_bytes(direct->kernel, rows, window_taps(problem->windows),
                              problem->in_channels);
}

static int64_t patch_bytes(const struct direct_job *direct, const struct grid *grid) {
    const struct conv_problem *problem = direct->job.problem;
    return size_product(tv_patch_pixels(grid->largest, problem->windows, problem->input_dilation),
                        pixel_bytes(direct));
}

/* Under a tall window, the rows of a narrow box share most of their input. Returns its bytes. */
static int64_t narrow_boxes(struct direct_job *direct, int64_t pixels) {
    struct grid *grid = &direct->job.grid, narrow = *grid;
    narrow.widest = NARROWEST_BOX * narrow.unit[WIDTH];
    tv_cut_grid(&narrow, pixels, 1);
    if (patch_bytes(direct, &narrow) < patch_bytes(direct, grid) / 2) *grid = narrow;
    return patch_bytes(direct, grid);
}

/* A box's input should stay in L2 while the whole filter passes. Returns the bytes to stage it. */
static int64_t cut_boxes(struct direct_job *direct) {
    struct job *job = &direct->job;
    const struct cpu *cpu = &job->cpu;
    const struct conv_problem *problem = job->problem;
    bool packs = copies_a(direct->kernel);
    int64_t phases = volume(job->grid.unit), least = LEAST_BOX_PIXELS * phases;
    if (problem->windows[1].taps > 1) job->grid.widest = WIDEST_BOX * job->grid.unit[WIDTH];
    int64_t band_bytes = min(job->channels, cpu->nc) * cpu->size;
    int64_t pixels = clamp(cpu->context->l2_bytes / 8 / (pixel_bytes(direct) + band_bytes),
                           USUAL_BOX_PIXELS * (1 + packs) * min(phases, 4), MOST_BOX_PIXELS);
    for (;; pixels -= divide_up(pixels, 4)) {
        pixels = min(pixels, volume(job->grid.size));
        tv_cut_grid(&job->grid, pixels, 1);
        int64_t bytes = patch_bytes(direct, &job->grid);
        if (pixels <= least && bytes > l2_share(cpu, PATCH_L2_PERCENT))
            bytes = narrow_boxes(direct, pixels);
        bool fits = bytes <= l2_share(cpu, PATCH_L2_PERCENT) ||
                    (pixels <= least && bytes <= MOST_STAGE_BYTES);
        /* A packed input is read in order. It may leave L2 rather than the filter be packed often.
         */
        if (packs)
            fits =
                bytes <= MOST_STAGE_BYTES / 2 &&
                packed_box_bytes(direct) <=
                    (pixels > 4 * least ? l2_share(cpu, PACKED_L2_PERCENT) : MOST_STAGE_BYTES / 2);
        if (fits || pixels <= phases) return bytes;
    }
}

static double pixel_cost(const struct direct_job *direct, enum gemm_kind kind) {
    const struct job *job = &direct->job;
    const struct conv_problem *problem = job->problem;
    double taps = taps_per_output(problem), vectors = vectors_in(&job->cpu, problem->in_channels);
    int64_t length =
        round_up(problem->in_channels, direct->kernel->pair_b ? 2 : 1) * direct->joined_taps;
    double cost = tv_gemm_row_cost(&job->cpu, kind, problem->out_channels,
                                   taps / (double)direct->joined_taps, length);
    cost += PIXEL_COST;
    if (direct->kernel->b_is_transposed) return cost;
    const struct window *across = &problem->windows[2];
    bool joins = across->dilation == 1 && problem->input_dilation[2] == 1;
    cost += RUN_COST * taps / (double)(joins ? across->taps : 1);

    /* A group's padding is staged a few channels at a time, which is slow. */
    if (problem->groups > 1 && taps > 1 && job->reads_in_place)
        cost += STAGING_COST * vectors * (double)problem->windows[1].stride *
                (double)problem->windows[2].stride;

    /* Packing planes costs no more than the transposing that it spares. */
    if (copies_a(direct->kernel) && !direct->reads_planes)
        cost += scattered_packing * tv_gemm_packing_cost(kind) * taps * vectors;
    return cost;
}

/* The vectors of the filter that the kernel packs for each pixel: each phase of each box packs its
 * part anew. */
static double packed_filter_vectors(const struct job *job) {
    const struct conv_problem *problem = job->problem;
    double terms = (double)(window_taps(problem->windows) * problem->in_channels);
    double boxes = job->channels > job->cpu.nr ? 1 : 2; /* for threads to share */
    return terms * vectors_in(&job->cpu, problem->out_channels) /
           fmin(USUAL_BOX_PIXELS * (double)volume(job->grid.unit), tv_costed_pixels(job) / boxes);
}

/* Each phase of each box is a product of its own, in each panel. */
static double phases_cost(const struct job *job) {
    const struct conv_problem *problem = job->problem;
    const int64_t *dilation = problem->input_dilation;
    double phases = (double)dilation[0] * (double)dilation[1] * (double)dilation[2],
           pixels = tv_costed_pixels(job);
    double products = pixels / fmax(fmin(pixels, MOST_BOX_PIXELS) / phases, 1);
    return phases == 1
               ? 0
               : PHASE_PRODUCT_COST * products *
                     (double)(problem->groups * divide_up(problem->out_channels, job->cpu.nr));
}

/* Returns why the kernel cannot take the problem. */
static const char *check_kernel(const struct gemm_kernel *kernel,
                                const struct conv_problem *problem) {
    if (copies_a(kernel) &&
        window_taps(problem->windows) * problem->in_channels > MOST_PACKED_TERMS)
        return TOO_MUCH_SCRATCH;
    if (kernel->a_type == kernel->sum_type) return NULL;
    return is_stored_as(kernel->a_type, &problem->input) && problem->filter.type == kernel->b_type
               ? NULL
               : NEEDS_NARROW_OPERANDS;
}

static const char *plan_kernel(const trivet_context *context, const struct conv_problem *problem,
                               struct plan *plan, enum gemm_kind kind) {
    if (is_outbid(plan, (double)problem->groups * GROUP_COST)) return OUTBID;
    struct direct_job *direct = PLAN_STATE(plan, struct direct_job);
    struct job *job = &direct->job;
    tv_begin_job(job, context, problem);
    const struct cpu *cpu = &job->cpu;
    job->compute = tv_compute_direct;
    const char *refusal = tv_choose_gemm(&direct->kernel, cpu, kind);
    if (!refusal) refusal = check_kernel(direct->kernel, problem);
    if (refusal) return refusal;
    const struct gemm_kernel *kernel = direct->kernel;
    direct->joined_taps = kernel->b_is_transposed ? joinable_taps(cpu, problem) : 1;
    direct->reads_planes = copies_a(kernel) && has_plain_planes(problem);
    job->reads_in_place =
        direct->reads_planes || operand_usable_as(kernel->a_type, &problem->input);
    double all_pixels = tv_costed_pixels(job) * (double)problem->groups,
           cost = all_pixels * pixel_cost(direct, kind);
    if (is_outbid(plan, cost)) return OUTBID;

    int64_t *slot = &plan->slot_bytes;
    direct->stage = reserve(slot, !direct->reads_planes, cut_boxes(direct));
    cost += phases_cost(job);
    int64_t pixels = volume(job->grid.largest), band = min(cpu->nc, problem->out_channels);
    int64_t taps = window_taps(problem->windows), terms = taps * problem->in_channels;
    direct->input_rows = reserve(slot, pixels, sizeof(int64_t));
    direct->output_rows = reserve(slot, pixels, sizeof(int64_t));
    direct->sums = reserve(slot, sum_levels(terms) * pixels, padded(cpu, band) * cpu->size);
    direct->packed_input = reserve(slot, 1, packed_box_bytes(direct));
    direct->packed_filter =
        reserve(slot, 1, packed_bytes(kernel, kernel->packed_b, cpu->nr, min(terms, MAX_KC)));
    struct filter_piece largest = {{0, 1}, {0, band}, {0, problem->in_channels}};
    bool dots = kernel->b_is_transposed;
    refusal = tv_plan_filter(&job->filter, cpu, problem,
                             dots             ? FORMAT_DOTS
                             : kernel->pair_b ? FORMAT_PAIRS
                                              : FORMAT_PANELS,
                             largest, job->grid.boxes, plan);
    if (refusal) return refusal;

    direct->block = kernel_terms(kernel, dots ? problem->in_channels * direct->joined_taps
                                              : channel_block(cpu, problem->in_channels, taps));
    if (!dots) job->channel_unit = min(cpu->nr, 2 * cpu->lanes);
    job->packs_bands = job->filter.place == FILTER_PER_TASK;
    job->box_overhead = job->packs_bands ? PACKING_BOX_OVERHEAD : BOX_OVERHEAD;
    job->block_overhead =
        (double)cpu->lanes * (job->reads_in_place ? 1 : STAGING_COST) / (double)taps;
    double packing = tv_gemm_packing_cost(kind);
    if (copies_a(kernel)) job->block_overhead = fmax(job->block_overhead, 2 * packing);
    if (copies_b(kernel)) {
        job->box_overhead += 2 * packing;
        cost += all_pixels * packed_filter_vectors(job) * packing;
    }
    cost += job->filter.cost + (double)problem->groups * GROUP_COST;
    tv_plan_job(job, plan, cost, band);
    if (cost < PLANNING_COST) plan->cost = 0;
    return *slot > MOST_SCRATCH_BYTES ? TOO_MUCH_SCRATCH : NULL;
}

static const char *plan_fma(const trivet_context *context, const void *problem, struct plan *plan) {
    return plan_kernel(context, problem, plan, GEMM_FMA);
}

static const char *plan_dots(const trivet_context *context, const void *problem,
                             struct plan *plan) {
    return plan_kernel(context, problem, plan, GEMM_DOTS);
}

static const char *plan_pairs(const trivet_context *context, const void *problem,
                              struct plan *plan) {
    return plan_kernel(context, problem, plan, GEMM_PAIRS);
}

static const char *plan_bf16(const trivet_context *context, const void *problem,
                             struct plan *plan) {
    return plan_kernel(context, problem, plan, GEMM_BF16);
}

const struct candidate tv_conv_direct = {"direct", FAMILY_CPU, plan_fma, tv_run_job};
const struct candidate tv_conv_dots = {"dots", FAMILY_CPU, plan_dots, tv_run_job};
const struct candidate tv_conv_pairs = {"winograd_pairs", FAMILY_CPU, plan_pairs, tv_run_job};
const struct candidate tv_conv_bf16 = {"bf16", FAMILY_CPU, plan_bf16, tv_run_job};
