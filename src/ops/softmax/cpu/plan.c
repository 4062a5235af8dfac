/* Planning a job: which way the vectors run, what is staged, and the sizes of bands and chunks.
 * Small calls pass through here too, so divisions, which are slow, are kept out of their way. */
#include "ops/softmax/cpu/job.h"

#include <math.h>

enum {
    STAGED_ELEMENTS = 4096, /* in a staged subtile, so that its copies stay in the first cache */
    LEAST_TASK = 8192,      /* elements that repay a task */
    LARGEST_BAND = 4096,    /* groups */
    LEAST_CHUNK = 64,       /* members; a shorter remainder joins the chunk before it */
    MOST_JOINED = 256,      /* chunks of a row in one kernel call */
    LEAST_FOLDED = 96,      /* elements in a band that repay the reduction across folded lanes */
    LARGEST_FOLD = 16,
    LONGEST_TRANSPOSED = 32, /* members of the rows that are staged as columns, going forward */
    LONGEST_TRANSPOSED_GRADIENT = 4,
    SHORT_GRADIENT = 15,  /* vectors in a row that is taken singly */
    WIDEST_BUNDLE = 63,   /* groups */
    LARGEST_BUNDLE = 512, /* elements */
    MANY_ROWS = 32        /* enough to share among threads without cutting them */
};

/* As round_up() and round_down(), for a power of 2. */
INLINE int64_t align_up(int64_t count, int64_t unit) { return (count + unit - 1) & -unit; }
INLINE int64_t align_down(int64_t count, int64_t unit) { return count & -unit; }

/* The size of equal parts, in whole units, that are about as large as `most` allows. */
static int64_t even_part(int64_t count, int64_t most, int64_t unit) {
    if (count <= most) return count;
    return min(count, align_up(divide_up(count, divide_up(count, most)), unit));
}

INLINE bool has(const struct job *job, enum operand operand) { return job->present >> operand & 1; }
INLINE int64_t length_of(const struct job *job) { return job->problem->settings.groups.length; }

/* Groups are columns if OUT, or else IN, is denser along an axis of groups than along the members.
 * If a sample's result must not depend on the batch, then neither may this. */
static void find_loops(struct job *job) {
    const struct view *views[OPERANDS], *given = job->problem->views;
    const struct axis_range *axes = &job->problem->settings.groups;
    struct grouping *grouping = &job->grouping;
    for (int i = 0; i < OPERANDS; i++) views[i] = has(job, i) ? &given[i] : NULL;
    if (!views[OUT]) views[OUT] = views[IN];
    begin_grouping(grouping, views, has(job, LABELS) ? OPERANDS : has(job, DY) ? PLANES : DY);
    views[LABELS] = views[LOSS] = NULL; /* they lack the axis of the classes */
    struct view losses;
    const struct view *per_group[OPERANDS] = {[LABELS] = &given[LABELS], [LOSS] = &given[LOSS]};
    if (smooths_losses(job->problem)) {
        losses = dense_losses(job->problem, NULL);
        per_group[LOSS] = &losses;
    }

    int64_t group_step = INT64_MAX, member_step = INT64_MAX;
    for (int axis = 0; axis < given[IN].rank; axis++) {
        bool member = axis >= axes->axis && axis < axes->axis + axes->axis_count;
        struct loop *loop =
            tv_nest_add_axis(member ? &grouping->members : &grouping->groups, views, axis);
        if (!loop) continue;
        int64_t step = magnitude(loop_step(loop, OUT));
        if (member) member_step = min(member_step, step);
        else if (axis || !job->context->options.batch_invariant) group_step = min(group_step, step);
        for (int i = LABELS; !member && i < OPERANDS; i++)
            if (has(job, i)) set_loop_axis(loop, i, per_group[i], axis - (axis > axes->axis));
    }
    if (grouping->groups.depth > 1) tv_nest_simplify(&grouping->groups);
    if (grouping->members.depth > 1) tv_nest_simplify(&grouping->members);
    grouping->by_row = grouping->members.depth && member_step <= group_step;
}

/* Whether the members of a group are not one plain loop, or some loop is blocked. */
static bool is_irregular(const struct job *job) {
    bool irregular = job->grouping.members.depth > 1;
    for (int i = 0; i < OPERANDS; i++) irregular |= has(job, i) && job->problem->views[i].block;
    return irregular;
}

/* Whether rows are so short that transposing them costs less than reducing across lanes. Gradients
 * have more operands to transpose, and less to save. */
static bool worth_transposing(const struct job *job, int lanes) {
    bool forward = is_forward(job->problem->formula);
    if (length_of(job) > (forward ? LONGEST_TRANSPOSED : LONGEST_TRANSPOSED_GRADIENT)) return false;
    return job->context->options.batch_invariant ||
           innermost_count(&job->grouping.groups) > 2 * lanes;
}

/* Whether a few adjacent columns, with all their members, are a short run without gaps. */
static bool worth_bundling(const struct job *job, const struct loop *inner,
                           const struct softmax_kernels *kernels) {
    if (has(job, LABELS) || inner[-1].count < kernels->lanes || is_irregular(job)) return false;
    if (inner->count > WIDEST_BUNDLE || inner->count % kernels->panel == 0 ||
        inner->count * length_of(job) > LARGEST_BUNDLE)
        return false;
    for (int i = 0; i < PLANES; i++)
        if (has(job, i) && (inner->strides[i] != 1 ||
                            nest_segment(&job->grouping.members, i, 0).stride != inner->count))
            return false;
    return true;
}

/* Columns too few to fill vectors are gathered from the next loop. Bundled, [group][member][few]
 * is staged as [member][few][group]; otherwise the two innermost loops change places. */
static void widen_columns(struct job *job, const struct softmax_kernels *kernels) {
    struct nest *groups = &job->grouping.groups, *members = &job->grouping.members;
    struct loop *inner = &groups->loops[groups->depth - 1], narrow = *inner;
    if (worth_bundling(job, inner, kernels)) {
        job->bundle = (int)narrow.count;
        members->loops[members->depth++] = groups->loops[--groups->depth];
    } else if (narrow.count <= kernels->lanes / 2 && narrow.count * length_of(job) < LEAST_FOLDED &&
               inner[-1].count > narrow.count) {
        inner[0] = inner[-1];
        inner[-1] = narrow;
    }
}

/* Whether rows of a 16-bit type could be used in place. Staging costs as much as the arithmetic. */
static bool suits_halves(const struct job *job) {
    const struct softmax_problem *problem = job->problem;
    bool takes = problem->settings.beta == 0 && !is_irregular(job);
    for (int i = 0; takes && i < PLANES; i++)
        takes = !has(job, i) || is_row_major(&job->grouping, i, problem->views[IN].type);
    return takes;
}

static const struct softmax_kernels *choose_kernels(struct job *job) {
    const trivet_context *context = job->context;
    struct grouping *grouping = &job->grouping;
    trivet_type type = job->problem->views[IN].type;
    const struct softmax_kernels *columns =
        SELECT_KERNELS(struct softmax_kernels, tv_softmax_column_kernels, context, type);
    job->type = compute_type(type);
    job->bundle = 1;
    if (grouping->by_row) grouping->by_row = !worth_transposing(job, columns->lanes);
    else if (grouping->groups.depth > 1) widen_columns(job, columns);
    if (!grouping->by_row) return columns;
    const struct softmax_kernels *rows =
        SELECT_KERNELS(struct softmax_kernels, tv_softmax_row_kernels, context, type);
    bool forward = is_forward(job->problem->formula),
         halves = type != job->type && suits_halves(job);
    if (!forward && halves && length_of(job) > rows->lanes) {
        job->type = type;
    } else if (length_of(job) > (forward ? 2 : SHORT_GRADIENT) * rows->lanes) {
        if (halves && rows->takes_halves && job->problem->formula == PROBABILITY &&
            job->factor == 1)
            job->type = type;
        return rows;
    }
    return SELECT_KERNELS(struct softmax_kernels, tv_softmax_single_row_kernels, context, type);
}

/* The kernels take a positive scale of moderate size. IN is first multiplied by the rest: a sign
 * and a power of 2, which round nothing, or 0. */
static void choose_scale(struct job *job) {
    enum { MODERATE = 99, LARGEST_F32_POWER = 126 };
    const struct softmax_problem *problem = job->problem;
    double scale = problem->settings.scale, size = fabs(scale);
    bool forward = is_forward(problem->formula);
    bool differentiates = !forward || problem->formula == CROSS_ENTROPY;
    job->gain = problem->settings.alpha * (differentiates ? scale : 1);
    job->scale = forward && size != 0 ? size : 1;
    job->factor = !forward ? 1 : size == 0 ? 0 : copysign(1, scale);
    if (job->scale >= 0x1p-100 && job->scale <= 0x1p100) return;
    int64_t excess = ilogb(size) - clamp(ilogb(size), -MODERATE, MODERATE);
    job->scale = ldexp(size, (int)-excess);
    if (problem->views[IN].type != TRIVET_F64)
        excess = clamp(excess, -LARGEST_F32_POWER, LARGEST_F32_POWER);
    job->factor = ldexp(job->factor, (int)excess);
}

static void choose_staging(struct job *job) {
    bool all = job->bundle > 1 || is_irregular(job);
    job->staged = job->factor != 1 ? 1U << IN : 0;
    for (int i = 0; i < PLANES; i++)
        if (has(job, i) && (all || !is_row_major(&job->grouping, i, job->type)))
            job->staged |= 1U << i;
}

static int choose_fold(const struct job *job, int64_t panel) {
    int64_t width = innermost_count(&job->grouping.groups), length = length_of(job);
    if (job->grouping.by_row || job->context->options.batch_invariant) return 1;
    if (job->bundle > 1 || width * 2 > panel || width * length < LEAST_FOLDED) return 1;
    for (int i = 0; i < PLANES; i++)
        if ((job->present & ~job->staged) >> i & 1 &&
            nest_segment(&job->grouping.members, i, 0).stride != width)
            return 1;
    return (int)clamp(min(panel / width, length / 4), 1, LARGEST_FOLD);
}

/* The elements that a row, or a panel, may have before it is cut into chunks: as many as stay in
 * the second cache beside its results and its successor. Where memory is the limit anyway, it pays
 * more to keep rows whole, so that their phases overlap. */
static int64_t cached_elements(const struct job *job) {
    int64_t room =
        clamp(job->context->l2_bytes / (job->type == TRIVET_F64 ? 32 : 16), 16384, 65536);
    bool overlapping = job->large && job->grouping.by_row && !uses_buffers(job) &&
                       innermost_count(&job->grouping.groups) >= MANY_ROWS &&
                       !job->context->options.batch_invariant;
    return overlapping ? 8 * room : room;
}

static void split_job(struct job *job, int64_t band, int64_t chunk) {
    const struct nest *groups = &job->grouping.groups;
    int64_t members = length_of(job) * job->bundle;
    job->reduction.bands = split_by(tv_nest_count(groups), innermost_count(groups), band);
    struct split *chunks = &job->reduction.chunks;
    *chunks = split_by(members, members, members <= chunk + LEAST_CHUNK ? members : chunk);
    if (members - part_start(chunks, chunks->parts - 1) <= LEAST_CHUNK && chunks->parts > 1)
        chunks->period_parts = --chunks->parts;
}

/* The most members in a kernel call. */
static int64_t longest_call(const struct job *job) {
    const struct split *chunks = &job->reduction.chunks;
    return min(chunks->total, job->joined_chunks * chunks->step + LEAST_CHUNK);
}

/* These two return the elements of the kernel's buffer. */
static int64_t split_rows(struct job *job, int64_t subtile, int lanes) {
    int64_t length = length_of(job), rows = innermost_count(&job->grouping.groups);
    if (length > cached_elements(job)) {
        job->joined_chunks = uses_buffers(job) ? subtile / BATCH_ELEMENTS : MOST_JOINED;
        split_job(job, 1, BATCH_ELEMENTS);
        return BATCH_ELEMENTS + LEAST_CHUNK + lanes;
    }
    int64_t most =
        rows * length <= subtile ? LARGEST_BAND : clamp(subtile / length, 1, LARGEST_BAND);
    split_job(job, even_part(rows, most, most >= 4 * lanes ? lanes : 1), length);
    return min(rows * align_up(length, lanes), max(BATCH_ELEMENTS, length) + lanes * lanes);
}

static int64_t split_columns(struct job *job, int64_t subtile,
                             const struct softmax_kernels *kernels) {
    int64_t panel = kernels->panel, length = length_of(job), lanes = kernels->lanes;
    int64_t most = cached_elements(job) / panel * job->fold,
            chunk = length <= most ? length : most / 2;
    /* Rows that lie far apart are worth a few panels each, for the sake of their pages. */
    int64_t least = length <= most && job->staged >> IN & 1 ? panel : 4 * panel;
    int64_t width = clamp(align_down(subtile / chunk, panel), least, LARGEST_BAND);
    if (job->bundle > 1) width = max(align_down(width / job->bundle, lanes), lanes);
    width =
        even_part(innermost_count(&job->grouping.groups), width, job->bundle > 1 ? lanes : panel);
    split_job(job, width, chunk * job->bundle);
    return divide_up(min(length, longest_call(job)), job->fold) * panel;
}

/* Results go to IN's buffer, which is OUT's too unless OUT's old values are needed. */
static void reserve_scratch(struct job *job, int64_t kernel_elements, struct plan *plan) {
    int64_t size = type_size(compute_type(job->type)), band = job->reduction.bands.step;
    int64_t elements = uses_buffers(job) ? band * longest_call(job) : 0, *bytes = &plan->slot_bytes;
    bool blends = job->problem->settings.beta != 0, chunked = job->reduction.chunks.parts > 1;
    reserve(bytes, kernel_elements, size);
    job->buffers_at[IN] = job->buffers_at[OUT] = reserve(bytes, elements, size);
    if (job->staged >> DY & 1) job->buffers_at[DY] = reserve(bytes, elements, size);
    else job->buffers_at[DY] = 0;
    if (blends && job->staged >> OUT & 1) job->buffers_at[OUT] = reserve(bytes, elements, size);
    job->array_bytes =
        align_up(max(band, job->joined_chunks) * (int64_t)sizeof(double), CACHE_LINE);
    job->arrays_at = reserve(bytes, has(job, LABELS) || chunked ? ARRAYS : 0, job->array_bytes);
    if (chunked) tv_reserve_reduction(&job->reduction, &plan->shared_bytes, bytes);
}

static void count_tasks(struct job *job, struct plan *plan) {
    struct reduction *reduction = &job->reduction;
    int64_t elements = job->problem->views[IN].elements;
    reduction->fewest_chunks = 1;
    if (elements < 2 * LEAST_TASK) return;
    reduction->fewest_chunks =
        max(1, LEAST_TASK / (reduction->bands.step * reduction->chunks.step));
    plan->tasks = min(reduction->bands.parts * reduction->chunks.parts / reduction->fewest_chunks,
                      elements / LEAST_TASK);
}

static const char *plan_job(const trivet_context *context, const void *untyped, struct plan *plan) {
    const struct softmax_problem *problem = untyped;
    const struct view *views = problem->views;
    if (!views[IN].elements) return NULL;
    struct job *job = PLAN_STATE(plan, struct job);
    job->context = context;
    job->problem = problem;
    job->present = 0;
    for (int i = 0; i < OPERANDS; i++) job->present |= (unsigned)present(&views[i]) << i;
    find_loops(job);
    choose_scale(job);
    const struct softmax_kernels *kernels = choose_kernels(job);
    job->kernel = kernels->run[problem->formula];
    choose_staging(job);
    job->fold = choose_fold(job, kernels->panel);

    bool forward = is_forward(problem->formula), by_row = job->grouping.by_row;
    int64_t bytes = views[IN].elements * type_size(views[IN].type);
    job->large = bytes > context->l3_bytes * 7 / 8 / (forward ? 2 : 3);
    job->joined_chunks = 1;
    job->reduction = (struct reduction){.result_arrays = 2,
                                        .partial_arrays = 2,
                                        .lanes = 1,
                                        .rounds = {{tv_softmax_reduce, tv_softmax_merge}},
                                        .apply = tv_softmax_write};
    int64_t subtile = uses_buffers(job) ? STAGED_ELEMENTS : LEAST_TASK;
    int64_t buffer =
        by_row ? split_rows(job, subtile, kernels->lanes) : split_columns(job, subtile, kernels);
    count_tasks(job, plan);
    reserve_scratch(job, forward ? buffer : by_row ? 0 : 2 * buffer, plan);
    job->target = (struct soft_target){0};
    if (has_soft_target(problem)) tv_plan_soft_target(job, plan);

    /* Streaming saves fetching OUT, unless the call reads it anyway or comes back to it. */
    job->streaming = job->large && !has(job, LABELS) && !(job->staged >> OUT & 1) &&
                     problem->settings.beta == 0 && views[OUT].data != views[IN].data &&
                     (forward || views[OUT].data != views[DY].data);
    /* Exponentials that wait in the cache are quicker to fetch than to compute again. */
    bool chunked = job->reduction.chunks.parts > 1;
    job->rescaling = problem->formula == PROBABILITY && chunked && by_row && !uses_buffers(job) &&
                     !job->large && !context->options.batch_invariant && type_size(job->type) > 2;
    static const char *const names[2][2] = {{"columns", "split_columns"}, {"rows", "split_rows"}};
    plan->algorithm = names[by_row][chunked];
    return NULL;
}

const struct candidate tv_softmax_cpu = {"tiles", FAMILY_CPU, .plan = plan_job,
                                         .run = tv_softmax_run};
