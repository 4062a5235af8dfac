#include "ops/conv/cpu/filter_gradient/job.h"

#include "engine/cpu/parallel.h"

#include <math.h>

enum {
    MOST_SLICE_SUMS_BYTES = 3 << 20,
    MERGED_AT_ONCE = 4096 /* elements */
};

void tv_begin_gradient(struct gradient_job *job, const trivet_context *context,
                       const struct conv_filter_problem *problem) {
    *job = (struct gradient_job){.cpu = tv_cpu(context, problem->input.values.type),
                                 .problem = problem,
                                 .format = FORMAT_PANELS,
                                 .grid = tv_output_grid(problem->batch, problem->windows),
                                 .largest = whole_filter(&problem->dfilter),
                                 .looks_ahead = true,
                                 .boxes_in_a_row = 64,
                                 .least_slice_pixels = LEAST_SLICE_PIXELS};
    job->largest.groups.count = 1;
    job->unit = (struct filter_piece){{0, 1}, {0, job->cpu.nr}, {0, LEAST_PIECE_CHANNELS}};
    for (int axis = SAMPLE; axis < PIXEL_AXES; axis++)
        job->grid.size[axis] = max(job->grid.size[axis], 1);
}

static int64_t count_pieces(struct gradient_job *job) {
    const struct conv_filter_problem *problem = job->problem;
    job->pieces[0] = divide_up(problem->groups, job->largest.groups.count);
    job->pieces[1] = divide_up(problem->out_channels, job->largest.out_channels.count);
    job->pieces[2] = divide_up(problem->in_channels, job->largest.in_channels.count);
    job->piece_bytes = tv_piece_bytes(&job->cpu, job->format, &problem->dfilter, job->largest);
    return job->pieces[0] * job->pieces[1] * job->pieces[2];
}

static bool halve(struct span *span, struct span unit) {
    if (span->count <= unit.count) return false;
    span->count = round_up(divide_up(span->count, 2), unit.count);
    return true;
}

static bool shrink_pieces(struct gradient_job *job) {
    struct filter_piece *piece = &job->largest;
    if (job->format == FORMAT_LANES) return halve(&piece->groups, job->unit.groups);
    if (piece->in_channels.count > piece->out_channels.count &&
        halve(&piece->in_channels, job->unit.in_channels))
        return true;
    return halve(&piece->out_channels, job->unit.out_channels) ||
           halve(&piece->in_channels, job->unit.in_channels);
}

/* Makes an odd number of pieces even, if a piece can be that much smaller. */
static void make_even(struct gradient_job *job) {
    bool of_inputs = job->pieces[2] >= job->pieces[1];
    struct span *span = of_inputs ? &job->largest.in_channels : &job->largest.out_channels;
    int64_t all = of_inputs ? job->problem->in_channels : job->problem->out_channels,
            pieces = job->pieces[1 + of_inputs] + 1;
    int64_t count = round_up(divide_up(all, pieces), job->cpu.lanes);
    if (job->format == FORMAT_PANELS && divide_up(all, count) == pieces) span->count = count;
}

static bool can_slice(const struct gradient_job *job, int64_t tasks, bool needed) {
    int64_t slices = 2 * job->slices, least_pixels = job->least_slice_pixels / (needed ? 4 : 1);
    return slices <= job->grid.boxes && volume(job->grid.size) / slices >= least_pixels &&
           size_product(2 * tasks, job->piece_bytes) <= MOST_SLICE_SUMS_BYTES;
}

/* Doubles slices while they are cheap, and then pieces. A few tasks are worth some cost, since most
 * machines can use them; many are made only where they cost next to nothing. Returns their number.
 */
static int64_t split(struct gradient_job *job, double cost) {
    job->slices = 1;
    int64_t tasks;
    while ((tasks = count_pieces(job) * job->slices) < MANY_THREADS) {
        double each = cost / (double)tasks;
        bool uneven = tasks % 2 && tasks < FEW_TASKS;
        if (each < 2 * LEAST_GRADIENT_TASK_COST) break;
        if (can_slice(job, tasks, uneven)) {
            job->slices *= 2;
            continue;
        }
        double affordable =
            tasks == 1 ? 0 : CHEAP_SPLIT_COST * (uneven || tasks < FEW_TASKS / 2 ? 1 : 8);
        if (each <= affordable || !shrink_pieces(job)) break;
    }
    if (job->slices == 1 && tasks > 1 && tasks < FEW_TASKS && tasks % 2) make_even(job);
    return count_pieces(job) * job->slices;
}

void tv_plan_gradient(struct gradient_job *job, struct plan *plan, double cost) {
    const struct conv_filter_problem *problem = job->problem;
    cost += tv_transfer_cost(&job->cpu, job->format, &problem->dfilter);
    const struct operand *operands[] = {&problem->input, &problem->output};
    for (int i = 0; i < COUNT_OF(operands) && !job->reads_in_place; i++)
        if (!operand_usable_as(job->cpu.type, operands[i]))
            cost += (double)problem->batch *
                    tv_staging_cost(&job->cpu, &operands[i]->values,
                                    job->format == FORMAT_LANES ? 1 : problem->groups);
    if (job->format != FORMAT_LANES)
        cost += (double)problem->batch *
                tv_narrow_groups_cost(&operands[0]->values, &operands[1]->values, problem->groups);
    int64_t tasks = split(job, cost);
    plan->cost = cost + 1;
    plan->tasks = (int64_t)fmin((double)tasks, cost / LEAST_GRADIENT_TASK_COST + 1);
    int64_t slice_boxes = divide_up(job->grid.boxes, job->slices);
    job->boxes_in_a_row = max(job->boxes_in_a_row, (int64_t)sqrt((double)slice_boxes));
    job->piece_bytes = round_up(job->piece_bytes, CACHE_LINE);
    job->slice_sums = reserve(&plan->shared_bytes, job->slices > 1 ? tasks : 0, job->piece_bytes);
    job->sums = reserve(&plan->slot_bytes, job->slices == 1, job->piece_bytes);
    job->spare = reserve(&plan->slot_bytes, problem->beta != 0 || slice_boxes > job->boxes_in_a_row,
                         job->piece_bytes);
    double elements =
        (double)problem->input.values.elements + (double)problem->output.values.elements;
    job->looks_ahead &= elements * (double)job->cpu.size > (double)job->cpu.context->l2_bytes;
    job->ahead = reserve(&plan->slot_bytes, job->looks_ahead, sizeof(struct lookahead));
    reserve(&plan->slot_bytes, !plan->slot_bytes,
            1); /* tasks add offsets to it, so it must exist */
}

static struct span span_at(int64_t index, struct span largest, int64_t all) {
    return (struct span){index * largest.count, min(largest.count, all - index * largest.count)};
}

static struct filter_piece piece_at(const struct gradient_job *job, int64_t index) {
    const struct conv_filter_problem *problem = job->problem;
    const int64_t *pieces = job->pieces;
    return (struct filter_piece){
        span_at(index / pieces[2] / pieces[1], job->largest.groups, problem->groups),
        span_at(index / pieces[2] % pieces[1], job->largest.out_channels, problem->out_channels),
        span_at(index % pieces[2], job->largest.in_channels, problem->in_channels)};
}

static int64_t piece_elements(const struct gradient_job *job, struct filter_piece piece) {
    return tv_piece_bytes(&job->cpu, job->format, &job->problem->dfilter, piece) / job->cpu.size;
}

/* dfilter = alpha * sums + beta * dfilter */
static void write_piece(const struct gradient_job *job, struct filter_piece piece, char *sums,
                        char *slot) {
    const struct conv_filter_problem *problem = job->problem;
    const struct cpu *cpu = &job->cpu;
    if (problem->beta != 0) {
        tv_pack_piece(cpu, job->format, slot + job->spare, &problem->dfilter, piece);
        cpu->epilogue->blend(slot + job->spare, problem->beta, sums, problem->alpha,
                             piece_elements(job, piece));
        sums = slot + job->spare;
    } else if (problem->alpha != 1) {
        cpu->epilogue->blend(sums, 0, sums, problem->alpha, piece_elements(job, piece));
    }
    tv_unpack_piece(cpu, job->format, &problem->dfilter, sums, piece);
}

static char *slice_sums_at(const struct gradient_job *job, int64_t slice, int64_t piece) {
    return job->shared + job->slice_sums + (piece * job->slices + slice) * job->piece_bytes;
}

/* Tasks go by slice and then by piece, so that a thread keeps its share of the pixels. */
static void sum_slice(const void *untyped, int64_t index, void *slot) {
    const struct gradient_job *job = untyped;
    int64_t pieces = job->pieces[0] * job->pieces[1] * job->pieces[2];
    int64_t slice = index / pieces, piece = index - slice * pieces;
    struct partial_sum partial = {job, slot, .piece = piece_at(job, piece)};
    if (job->looks_ahead) partial.ahead = (struct lookahead *)(partial.slot + job->ahead);
    char *sums = job->slices > 1 ? slice_sums_at(job, slice, piece) : partial.slot + job->sums;
    int64_t first = job->grid.boxes * slice / job->slices,
            end = job->grid.boxes * (slice + 1) / job->slices;
    if (!job->problem->output.values.elements) {
        memset(sums, 0, job->piece_bytes);
        end = first;
    }
    partial.whole = job->slices == 1 && end - first <= job->boxes_in_a_row;
    for (int64_t box = first; box < end; box += job->boxes_in_a_row) {
        partial.boxes = (struct span){box, min(job->boxes_in_a_row, end - box)};
        partial.sums = box == first ? sums : partial.slot + job->spare;
        partial.next_box = box + partial.boxes.count;
        partial.next_piece = partial.piece;
        if (partial.next_box == end && partial.ahead) {
            partial.next_piece = piece_at(job, (piece + 1) % pieces);
            partial.next_box = piece + 1 < pieces ? first : end < job->grid.boxes ? end : -1;
        }
        if (job->compute(&partial)) return;
        if (box > first)
            job->cpu.epilogue->blend(sums, 1, partial.sums, 1, piece_elements(job, partial.piece));
    }
    if (job->slices == 1) write_piece(job, partial.piece, sums, slot);
}

/* Adds up the slices of one panel of a piece, or of all of it in FORMAT_LANES. */
static void merge_slices(const void *untyped, int64_t index, void *slot) {
    const struct gradient_job *job = untyped;
    const struct cpu *cpu = &job->cpu;
    int64_t step = job->format == FORMAT_LANES ? job->largest.out_channels.count : cpu->nr;
    int64_t parts = divide_up(job->largest.out_channels.count, step),
            skipped = index % parts * step;
    struct filter_piece piece = piece_at(job, index / parts), before = piece;
    if (skipped >= piece.out_channels.count) return;
    before.out_channels.count = skipped;
    piece.out_channels = (struct span){piece.out_channels.first + skipped,
                                       min(step, piece.out_channels.count - skipped)};
    char *sums = slice_sums_at(job, 0, index / parts) + piece_elements(job, before) * cpu->size;
    for (int64_t elements = piece_elements(job, piece), done = 0; done < elements;
         done += MERGED_AT_ONCE) {
        char *part = sums + done * cpu->size;
        for (int64_t slice = 1; slice < job->slices; slice++)
            cpu->epilogue->blend(part, 1, part + slice * job->piece_bytes, 1,
                                 min(MERGED_AT_ONCE, elements - done));
    }
    write_piece(job, piece, sums, slot);
}

trivet_status tv_run_gradient(const void *problem, const struct plan *plan) {
    struct gradient_job *job = PLAN_STATE(plan, struct gradient_job);
    job->problem = problem;
    job->shared = plan->scratch;
    int64_t pieces = job->pieces[0] * job->pieces[1] * job->pieces[2];
    tv_parallel(plan, pieces * job->slices, sum_slice, job);
    int64_t parts =
        job->format == FORMAT_LANES ? 1 : divide_up(job->largest.out_channels.count, job->cpu.nr);
    if (job->slices > 1) tv_parallel(plan, pieces * parts, merge_slices, job);
    return TRIVET_OK;
}

static void queue_output(const struct partial_sum *partial, int64_t index, struct span channels) {
    const struct operand *output = &partial->job->problem->output;
    struct box box = tv_box_at(&partial->job->grid, index);
    tv_queue_box(&partial->ahead->band, &output->values, &box, NULL, channels);
    tv_queue_box(&partial->ahead->band, &output->slope_at, &box, NULL, channels);
}

void tv_queue_after_panel(const struct partial_sum *partial, int64_t box, int64_t column) {
    const struct gradient_job *job = partial->job;
    struct lookahead *ahead = partial->ahead;
    int64_t band = job->cpu.nc;
    if (!ahead || column % band) return;
    struct partial_sum next = *partial;
    int64_t next_box = box + 1,
            bands_left = divide_up(partial->piece.out_channels.count - column, band);
    if (next_box == partial->boxes.first + partial->boxes.count) {
        next.piece = partial->next_piece;
        next_box = partial->next_box;
    }
    if (column == 0) clear_queue(&ahead->rows);
    if (column == 0 && next_box >= 0) {
        struct box coming = tv_box_at(&job->grid, next_box);
        struct footprint footprint[PIXEL_AXES];
        tv_box_footprint(&coming, job->problem->windows, NULL, footprint);
        tv_queue_footprint(&ahead->rows, &job->problem->input, footprint,
                           partial_in_channels(&next));
    }
    clear_queue(&ahead->band);
    if (bands_left > 1)
        queue_output(partial, box, span_within(partial_out_channels(partial), column + band, band));
    else if (next_box >= 0)
        queue_output(partial, next_box, span_within(partial_out_channels(&next), 0, band));
    if (bands_left <= 2) tv_move_share(&ahead->band, &ahead->rows, bands_left);
}
