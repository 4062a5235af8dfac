#include "ops/conv/cpu/job.h"

#include "engine/cpu/parallel.h"
#include "ops/conv/cpu/statistics.h"

#include <math.h>

enum { MOST_MOMENTS = 1 << 16 }; /* channels times ranges */

void tv_begin_job(struct job *job, const trivet_context *context,
                  const struct conv_problem *problem) {
    *job = (struct job){.cpu = tv_cpu(context, problem->input.values.type),
                        .problem = problem,
                        .grid = tv_output_grid(max(problem->batch, 1), problem->windows),
                        .groups = problem->groups,
                        .channels = problem->out_channels,
                        .block_channels = problem->out_channels,
                        .looks_ahead = true};
    job->reads_in_place = operand_usable_as(job->cpu.type, &problem->input);
    job->channel_unit = job->cpu.nr;
    for (int axis = DEPTH; axis < PIXEL_AXES; axis++) {
        job->grid.size[axis] = max(job->grid.size[axis], 1);
        job->grid.unit[axis] = min(problem->input_dilation[axis - DEPTH], 4);
    }
}

double tv_costed_pixels(const struct job *job) {
    return costed_samples(job) * (double)job->grid.size[DEPTH] * (double)job->grid.size[HEIGHT] *
           (double)job->grid.size[WIDTH];
}

/* Blocks and boxes, and how long the threads then take, in pixels times channels. */
struct split {
    int64_t blocks;
    struct grid grid;
    double time;
};

static double finishing_time(const struct job *job, const struct split *split, int64_t threads,
                             int64_t most_tasks) {
    int64_t units = divide_up(divide_up(job->channels, job->channel_unit), split->blocks);
    double channels = (double)min(units * job->channel_unit, job->channels);
    double all = (double)volume(job->grid.size) * (double)(job->groups * job->channels);
    double task = ((double)tv_whole_pixels(&split->grid) + job->box_overhead) *
                      (channels + job->block_overhead) +
                  all / (double)most_tasks * TASK_COST / LEAST_TASK_COST;
    int64_t rounds = divide_up(job->groups * split->blocks * split->grid.boxes, threads);
    return task * ((double)rounds + straggler_share);
}

/* Chooses the blocks and boxes with which the threads finish first. For each number of blocks,
 * boxes are added only as far as they fill the last round of tasks, or a few rounds. */
static void split(struct job *job, int64_t threads, int64_t most_tasks, bool may_recut) {
    threads = min(threads, most_tasks);
    int64_t units = divide_up(job->channels, job->channel_unit),
            least = divide_up(units, divide_up(job->block_channels, job->channel_unit));
    struct split best = {least, job->grid, INFINITY};
    bool plenty = threads == 1 || job->groups * least * job->grid.boxes >= MANY_ROUNDS * threads;
    bool cuts_cheaply =
        window_taps(job->problem->windows) == 1 && most_tasks >= MANY_ROUNDS * threads;
    int64_t most = cuts_cheaply ? FEW_ROUNDS * threads : threads;
    for (int64_t tasks = threads; !plenty && tasks <= most; tasks *= FEW_ROUNDS) {
        for (int64_t blocks = least; blocks < least + tasks && blocks <= units; blocks++) {
            if (blocks > least && divide_up(units, blocks) == divide_up(units, blocks - 1))
                continue;
            struct split next = {blocks, job->grid};
            int64_t others = job->groups * blocks;
            if (may_recut)
                tv_refine_grid(&next.grid, round_up(others * next.grid.boxes, tasks) / others);
            next.time = finishing_time(job, &next, threads, most_tasks);
            if (next.time < best.time) best = next;
        }
    }
    job->blocks = best.blocks;
    job->grid = best.grid;
    if (may_recut) job->ranges = job->grid.boxes;
}

/* With few channels, the processor's own prefetching keeps up with the last-level cache. */
static bool goes_in_order(const struct job *job) {
    const struct conv_problem *problem = job->problem;
    bool narrow = max(problem->in_channels, job->channels) < 3 * job->cpu.nc &&
                  min(problem->in_channels, job->channels) < job->cpu.nc;
    return job->groups == 1 && (narrow || job->filter.format == FORMAT_DOTS) &&
           problem->input.values.strides[1] == 1 && problem->parts[0].strides[1] == 1;
}

/* The statistics' sums follow the boxes, which then must not vary with the threads. So they are cut
 * evenly for two, and then for many, as far as blocks of channels leave a need and it costs little.
 */
static void fix_boxes(struct job *job, int64_t most_tasks) {
    split(job, 2, most_tasks, true);
    int64_t tasks = min(2 * MANY_THREADS, most_tasks), channels = job->groups * job->channels;
    int64_t needed = divide_up(tasks, divide_up(channels, job->channel_unit));
    double affordable = (double)volume(job->grid.size) / (job->box_overhead * BOX_TO_OVERHEAD);
    int64_t boxes = round_down((int64_t)fmin((double)(needed + 1), affordable), 2);
    if (boxes > job->grid.boxes) tv_refine_grid(&job->grid, boxes);
    job->ranges =
        clamp(MOST_MOMENTS / channels, 1, min(job->grid.boxes, FEW_ROUNDS * MANY_THREADS));
}

void tv_plan_job(struct job *job, struct plan *plan, double cost, int64_t out_channels) {
    const struct conv_problem *problem = job->problem;
    if (!job->stages_itself)
        job->output = tv_plan_output(&job->cpu, problem, volume(job->grid.largest), out_channels,
                                     job->writes_blocks, &plan->slot_bytes);
    double samples = costed_samples(job);
    if (!job->reads_in_place && !job->stages_itself)
        cost += samples * tv_staging_cost(&job->cpu, &problem->input.values, job->groups);
    for (int i = 0; job->output.buffered && i < problem->part_count; i++)
        cost += samples * tv_staging_cost(&job->cpu, &problem->parts[i], job->groups);
    cost += samples * tv_narrow_groups_cost(&problem->input.values, problem->parts, job->groups);
    double all_cost = cost * (double)volume(job->grid.size) / tv_costed_pixels(job);
    plan->cost = cost + 1;
    plan->tasks = all_cost < 1e15 ? (int64_t)all_cost / LEAST_TASK_COST + 1 : SIZE_LIMIT;
    double elements = (double)problem->input.values.elements + (double)problem->parts[0].elements +
                      (double)problem->filter.elements;
    const trivet_context *context = job->cpu.context;
    int64_t near_bytes = goes_in_order(job) ? context->l3_bytes / 2 : context->l2_bytes;
    job->looks_ahead &= job->filter.format != FORMAT_DOTS || !goes_in_order(job);
    job->looks_ahead &= elements * (double)job->cpu.size > (double)near_bytes;

    job->ahead = reserve(&plan->slot_bytes, job->looks_ahead, sizeof(struct lookahead));
    if (!present(&problem->statistics)) return;
    fix_boxes(job, plan->tasks);
    job->moments = reserve(&plan->shared_bytes, job->groups * job->channels,
                           job->ranges * 3 * (int64_t)sizeof(double));
}

/* Unless by_box, tasks go by group, then block, then box: a thread keeps its share of the filter.
 */
static void locate(struct task *task, int64_t block_index, int64_t box_index) {
    const struct job *job = task->job;
    task->box = tv_box_at(&job->grid, box_index);
    task->group = job->groups == 1 ? 0 : block_index / job->blocks;
    task->channels = (struct span){0, job->channels};
    if (job->blocks == 1) return;
    struct span units = even_piece(divide_up(job->channels, job->channel_unit), job->blocks,
                                   block_index - task->group * job->blocks);
    task->channels.first = units.first * job->channel_unit;
    task->channels.count =
        min(units.count * job->channel_unit, job->channels - task->channels.first);
}

static double *range_moments(const struct job *job, int64_t range) {
    return (double *)(job->shared + job->moments) + range * 3 * job->groups * job->channels;
}

static void run_range(const void *untyped, int64_t index, void *slot) {
    const struct job *job = untyped;
    int64_t blocks = job->groups * job->blocks;
    int64_t block = job->by_box ? index % blocks : index / job->ranges;
    int64_t range = job->by_box ? index / blocks : index - block * job->ranges;
    struct task next = {job}, task = {job, slot, {&job->cpu, job->problem, &job->output, slot}};
    if (job->looks_ahead) task.ahead = (struct lookahead *)(task.slot + job->ahead);
    if (present(&job->problem->statistics)) task.writer.moments = range_moments(job, range);
    struct span boxes = {range, 1};
    if (job->ranges < job->grid.boxes) boxes = even_piece(job->grid.boxes, job->ranges, range);
    for (int64_t box = boxes.first; box < boxes.first + boxes.count; box++) {
        locate(&task, block, box);
        bool moves_on = job->by_box ? block + 1 == blocks : box + 1 < job->grid.boxes;
        int64_t next_box = moves_on ? box + 1 : job->by_box ? box : 0;
        int64_t next_block = !moves_on ? block + 1 : job->by_box ? 0 : block;
        task.next = task.ahead && next_box < job->grid.boxes && next_block < blocks ? &next : NULL;
        if (task.next) locate(&next, next_block, next_box);
        task.writer.first_box = box == boxes.first;
        job->compute(&task);
    }
}

struct job *tv_start_job(const struct conv_problem *problem, const struct plan *plan) {
    struct job *job = PLAN_STATE(plan, struct job);
    job->problem = problem;
    job->shared = plan->scratch;
    split(job, tv_running_workers(plan), plan->tasks, !present(&problem->statistics));
    tv_start_filter(&job->cpu, &job->filter, problem, plan);
    return job;
}

void tv_finish_job(struct job *job, const struct plan *plan) {
    bool empty = !job->problem->batch || !window_outputs(job->problem->windows);
    if (!empty) tv_parallel(plan, job->groups * job->blocks * job->ranges, run_range, job);
    if (present(&job->problem->statistics))
        tv_write_statistics(&job->problem->statistics, range_moments(job, 0), &job->grid,
                            empty ? 0 : job->ranges);
}

trivet_status tv_run_job(const void *problem, const struct plan *plan) {
    tv_finish_job(tv_start_job(problem, plan), plan);
    return TRIVET_OK;
}

void tv_queue_after_band(const struct task *task, int64_t channel) {
    const struct job *job = task->job;
    const struct task *next = task->next;
    struct lookahead *ahead = task->ahead;
    if (!ahead) return;
    if (channel == task->channels.first) {
        clear_queue(&ahead->rows);
        if (next && (job->grid.boxes > 1 || next->group != task->group)) {
            struct footprint footprint[PIXEL_AXES];
            tv_box_footprint(&next->box, job->problem->windows, job->problem->input_dilation,
                             footprint);
            tv_queue_footprint(&ahead->rows, &job->problem->input, footprint, input_span(next));
        }
    }
    clear_queue(&ahead->band);
    int64_t left = task->channels.first + task->channels.count - channel,
            band = band_span(task, channel).count;
    const struct task *owner = left > band ? task : next;
    if (owner) {
        int64_t following = owner == task ? channel + band : next->channels.first;
        if (job->packs_bands)
            tv_queue_filter(&ahead->band, &job->cpu, &job->filter, band_piece(owner, following));
        tv_queue_output(&ahead->band, job->problem, &owner->box, band_span(owner, following));
    }
    tv_move_share(&ahead->band, &ahead->rows, 1 + divide_up(left - band, job->cpu.nc));
}
