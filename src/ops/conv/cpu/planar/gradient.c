/* The gradient of a small filter, with vectors along the pixels: each weight's is a dot product of
 * an output plane with an input plane. */
#include "ops/conv/cpu/candidates.h"
#include "ops/conv/cpu/filter_gradient/job.h"
#include "ops/conv/cpu/planar/planes.h"

/* These keep the scratch within its limit. */
enum { MOST_BUFFER_BYTES = 2 << 20, MOST_GROUP_WEIGHTS = 1 << 14 };

struct planar_gradient_job {
    struct gradient_job job;
    const struct gemm_kernel *kernel;
    int64_t input, output, input_rows, sum_rows, runs, sums; /* in a slot */
};

static const struct window unit_windows[3] = {{1, 1, 1, 1, 1}, {1, 1, 1, 1, 1}, {1, 1, 1, 1, 1}};

static struct planes open_box(const struct cpu *cpu, const struct operand *operand,
                              const struct window windows[3], const struct box *box,
                              struct span channels, char *buffer) {
    struct phases phases;
    first_phase(&phases, windows, NULL, box);
    return tv_open_planes(cpu, operand, phases.along, channels, buffer, true);
}

/* The product's rows are [taps][input channel], as in FORMAT_LANES, and its runs the box's rows. */
static void list_product(struct gemm_args *args, const struct conv_filter_problem *problem,
                         const struct box *box, const struct planes *input,
                         const struct planes *output) {
    int64_t index[PIXEL_AXES] = {0}, *row = (int64_t *)args->a_rows;
    do {
        int64_t offset = 0;
        for (int axis = DEPTH; axis < PIXEL_AXES; axis++)
            offset += tap_offset(input, axis, index[axis]);
        for (int64_t channel = 0; channel < problem->in_channels; channel++)
            *row++ = offset + channel * input->pixels.channel_stride;
    } while (next_index(3, problem->dfilter.shape + FILTER_TAPS, index + DEPTH));
    args->run_count = 0;
    args->b_step = args->a_step;
    do
        append_run((struct gemm_run *)args->runs, args,
                   (struct gemm_run){row_offset(index, input->pixels.strides),
                                     row_offset(index, output->pixels.strides), box->count[WIDTH]});
    while (next_index(WIDTH, box->count, index));
    args->b_step = output->pixels.channel_stride;
}

static bool correlate(const struct partial_sum *partial) {
    const struct gradient_job *job = partial->job;
    const struct planar_gradient_job *planar = (const struct planar_gradient_job *)job;
    const struct conv_filter_problem *problem = job->problem;
    const struct cpu *cpu = &job->cpu;
    struct span outputs = partial_out_channels(partial);
    struct epilogue adding = {cpu->type, .alpha = 1, .residual_scale = 1, .has_residual = true};
    struct gemm_args args = {window_taps(problem->windows) * problem->in_channels,
                             problem->out_channels,
                             .a_rows = (int64_t *)(partial->slot + planar->input_rows),
                             .a_step = cpu->size,
                             .runs = (struct gemm_run *)(partial->slot + planar->runs),
                             .sums = partial->slot + planar->sums,
                             .c_rows = (int64_t *)(partial->slot + planar->sum_rows),
                             .epilogue = &adding};
    tv_list_offsets((int64_t *)args.c_rows, (int64_t[]){1, 1, 1, args.rows},
                    (int64_t[]){0, 0, 0, lanes_pitch(cpu, outputs.count) * cpu->size});
    memset(partial->sums, 0, tv_piece_bytes(cpu, FORMAT_LANES, &problem->dfilter, partial->piece));
    for (int64_t i = 0; i < partial->boxes.count; i++) {
        struct box box = tv_box_at(&job->grid, partial->boxes.first + i);
        struct planes input = open_box(cpu, &problem->input, problem->windows, &box,
                                       partial_in_channels(partial), partial->slot + planar->input);
        struct planes output = open_box(cpu, &problem->output, unit_windows, &box, outputs,
                                        partial->slot + planar->output);
        list_product(&args, problem, &box, &input, &output);
        for (int64_t group = 0; group < partial->piece.groups.count; group++) {
            args.a = input.pixels.data + group * problem->in_channels * input.pixels.channel_stride;
            args.b = output.pixels.data + group * args.columns * args.b_step;
            args.c = partial->sums + group * args.columns * cpu->size;
            planar->kernel->multiply(&args);
        }
    }
    return false;
}

static double estimate(const struct gradient_job *job, int64_t staged, int64_t groups) {
    const struct conv_filter_problem *problem = job->problem;
    const struct cpu *cpu = &job->cpu;
    const struct window *across = &problem->windows[2];
    const struct operand *input = &problem->input, *output = &problem->output;
    int64_t pixels = volume(job->grid.largest),
            length = window_extent(across) == 1 ? pixels : job->grid.largest[WIDTH];
    double rows = (double)(window_taps(problem->windows) * problem->in_channels),
           runs = (double)pixels / (double)length;
    double term = problem->out_channels == 1   ? lone_plane_term
                  : problem->out_channels == 2 ? paired_plane_term
                                               : 1;
    double each =
        rows * term * tv_gemm_row_cost(cpu, GEMM_DOTS, problem->out_channels, runs, length) +
        PLANE_COST + runs * rows * PLANE_RUN_COST;
    if (!has_plain_rows(cpu, &input->values) || across->stride > 1 || across->pad_begin ||
        problem->windows[1].pad_begin)
        each +=
            (double)(staged * problem->in_channels) *
            tv_plane_copy_cost(cpu, &input->values, across->stride, groups * problem->in_channels);
    if (!has_plain_rows(cpu, &output->values) || present(&output->slope_at))
        each += (double)(pixels * problem->out_channels) *
                tv_plane_copy_cost(cpu, &output->values, 1, groups * problem->out_channels);
    double copies = 1;
    for (const struct window *window = problem->windows; window <= across; window++)
        copies *= (double)min(window->stride, window->taps);
    return (double)job->grid.boxes * ((double)problem->groups * each +
                                      (double)divide_up(problem->groups, groups) *
                                          ((copies + 1) * PLANE_COPY_COST + LISTING_COST * rows));
}

static const char *plan_gradient(const trivet_context *context, const void *untyped,
                                 struct plan *plan) {
    const struct conv_filter_problem *problem = untyped;
    struct planar_gradient_job *planar = PLAN_STATE(plan, struct planar_gradient_job);
    struct gradient_job *job = &planar->job;
    int64_t rows = window_taps(problem->windows) * problem->in_channels;
    if (size_product(rows, problem->out_channels) > MOST_GROUP_WEIGHTS)
        return "needs a small filter";
    tv_begin_gradient(job, context, problem);
    const struct cpu *cpu = &job->cpu;
    if (is_outbid(plan, (double)rows * (double)problem->output.values.elements /
                            (double)cpu->lanes * tv_gemm_term_cost(cpu, GEMM_DOTS)))
        return OUTBID;
    (void)tv_choose_gemm(&planar->kernel, cpu, GEMM_DOTS);
    if (problem->windows[1].taps > 1) job->grid.widest = WIDEST_PLANE;
    int64_t groups = tv_least_plane_groups(cpu, &problem->dfilter, &problem->input.values,
                                           &problem->output.values);
    int64_t staged, outputs, bytes;
    for (int64_t pixels = MAX_KC / 2 * cpu->lanes;; pixels /= 2) {
        tv_cut_grid(&job->grid, pixels, 2);
        staged = tv_plane_sizes(cpu, job->grid.largest, problem->windows, NULL).staged;
        outputs = tv_plane_sizes(cpu, job->grid.largest, unit_windows, NULL).staged;
        bytes = (size_product(staged, problem->in_channels * cpu->size) +
                 outputs * problem->out_channels * cpu->size);
        /* Each lane adds up one term of every vector, however short the rows are. */
        bool accurate = volume(job->grid.largest) / job->grid.largest[WIDTH] <= MAX_KC / 2;
        if (accurate && (size_product(bytes, groups) <= l2_share(cpu, PLANES_L2_PERCENT) ||
                         pixels <= LEAST_PLANE_PIXELS))
            break;
    }
    if (bytes > MOST_BUFFER_BYTES) return TOO_MUCH_SCRATCH;
    groups = min(max(groups, cpu->context->l1_bytes / bytes),
                 MOST_BUFFER_BYTES / max(bytes, 4 * rows * problem->out_channels * cpu->size));
    groups = even_step(problem->groups, groups, 1);

    job->compute = correlate;
    job->format = FORMAT_LANES;
    job->largest.groups.count = groups;
    job->looks_ahead = false;
    job->reads_in_place = true;
    int64_t *slot = &plan->slot_bytes;
    planar->input = reserve(slot, groups * problem->in_channels, staged * cpu->size);
    planar->output = reserve(slot, groups * problem->out_channels, outputs * cpu->size);
    planar->input_rows = reserve(slot, rows, sizeof(int64_t));
    planar->sum_rows = reserve(slot, rows, sizeof(int64_t));
    planar->runs = reserve(slot, MAX_KC / 2, sizeof(struct gemm_run));
    planar->sums = reserve(slot, rows, padded(cpu, problem->out_channels) * cpu->size);
    tv_plan_gradient(job, plan, estimate(job, staged, groups));
    return NULL;
}

const struct candidate tv_conv_filter_planar = {"planar", FAMILY_CPU, plan_gradient,
                                                tv_run_gradient};
