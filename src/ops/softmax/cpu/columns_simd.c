/* Groups that are columns, a lane for each, so that nothing is shuffled. They are taken in panels a
 * few vectors wide, and each phase is a loop down a panel's rows. Those are too many streams for
 * the hardware prefetcher, so SUM, which is bound by arithmetic, prefetches a later panel.
 *
 * A matrix too narrow to fill a panel is folded: since it has no gaps, several rows make one wide
 * row, and the lanes of a group then share their maximum and their sum. */
#include "ops/softmax/cpu/formulas.h"

enum {
    PANEL = UNROLLED * LANES,
    RECOMPUTE = 8 /* with WRITE: from the operands, since no terms were kept */
};

/* What lasts from phase to phase. */
struct panel {
    const struct kernel_args *args;
    struct constants constants;
    int64_t rows, pitch[PLANES];
    int64_t column;            /* the first */
    int64_t width, last_width; /* of a row, and of the last, which folding may leave shorter */
    int64_t read_ahead, write_ahead;
    bool streaming;
    bool copies; /* SUM keeps the operands in the buffer, for a WRITE that recomputes */
    vec maxima[UNROLLED], all[UNROLLED], below[UNROLLED], factors[UNROLLED];
};

/* What a loop down the rows keeps in registers. */
struct cursor {
    const real *in, *dy;
    real *out, *kept;
    bool copies;
    int64_t count; /* of the lanes, in a loop over one vector */
    vec maxima[UNROLLED], factors[UNROLLED];
    struct sums running[UNROLLED];
};

INLINE vec load_row(bool whole, const struct cursor *cursor, const real *from, real idle) {
    if (whole) return vec_load(from);
    return vec_choose(mask_first(cursor->count), vec_load_part(from, cursor->count),
                      vec_splat(idle));
}

/* Returns the result, if the phase is WRITE. */
INLINE vec run_vector(enum softmax_formula formula, int phase, bool whole,
                      const struct constants *constants, struct cursor *cursor, int v) {
    real *kept = cursor->kept + v * LANES;
    if (phase == WRITE)
        return result_of(formula, constants, vec_load(kept), vec_zero(), cursor->factors[v]);
    bool forward = is_forward(formula);
    vec in = load_row(whole, cursor, cursor->in + v * LANES, forward ? -INFINITY : 0);
    vec dy = forward ? in : load_row(whole, cursor, cursor->dy + v * LANES, 0);
    if (phase == MAXIMUM) return cursor->maxima[v] = vec_max(in, cursor->maxima[v]);
    struct sums unused = no_sums(), *sums = phase == SUM ? &cursor->running[v] : &unused;
    vec term = add_term(formula, constants, sums, in, dy, cursor->maxima[v]);
    if (phase == SUM && divides(formula)) vec_store(kept, term);
    if (phase == SUM && !divides(formula) && cursor->copies) {
        vec_store(kept, in);
        if (!forward) vec_store(kept + PANEL, dy);
    }
    return result_of(formula, constants, term, dy, cursor->factors[v]);
}

INLINE void prefetch_row(enum softmax_formula formula, int vectors, const struct panel *panel,
                         const struct cursor *cursor) {
    UNROLL for (int v = 0; v < vectors; v++) {
        if (v * LANES % LINE) continue;
        prefetch_l2(cursor->in + panel->read_ahead + v * LANES);
        if (!is_forward(formula)) prefetch_l2(cursor->dy + panel->read_ahead + v * LANES);
        if (panel->write_ahead) prefetch_l2(cursor->out + panel->write_ahead + v * LANES);
    }
}

INLINE void run_row(enum softmax_formula formula, int phase, int vectors, const struct panel *panel,
                    struct cursor *cursor) {
    if (phase == SUM || (phase & RECOMPUTE && !panel->args->reduces))
        prefetch_row(formula, vectors, panel, cursor);
    vec results[UNROLLED];
    bool whole = vectors > 1 || cursor->count >= LANES;
    UNROLL for (int v = 0; v < vectors; v++) {
        results[v] = run_vector(formula, phase, whole, &panel->constants, cursor, v);
    }
    if (!(phase & WRITE)) return;
    if (whole) write_vectors(cursor->out, results, vectors, vectors > 1 && panel->streaming);
    else vec_store_part(cursor->out, cursor->count, results[0]);
}

/* One phase on a whole panel, or on its vector `first` alone. */
INLINE void run_rows(enum softmax_formula formula, int phase, int vectors, struct panel *shared,
                     int first) {
    const struct kernel_args args = *shared->args;
    struct panel panel = *shared; /* a copy that the stores cannot distance stays in registers */
    panel.args = &args;
    int64_t lane = first * LANES, last_count = max(panel.last_width - lane, 0);
    struct cursor cursor;
    struct sums totals[UNROLLED];
    cursor.in = (real *)args.data[IN] + panel.column + lane;
    cursor.dy = (real *)args.data[DY] + panel.column + lane;
    cursor.out = (real *)args.data[OUT] + panel.column + lane;
    cursor.kept = (real *)args.buffer + lane;
    cursor.copies = panel.copies;
    int64_t kept_pitch = is_forward(formula) ? PANEL : 2 * PANEL;
    if (phase & RECOMPUTE && panel.copies) {
        cursor.in = cursor.kept;
        cursor.dy = cursor.kept + PANEL;
        panel.pitch[IN] = panel.pitch[DY] = kept_pitch;
    }
    UNROLL for (int v = 0; v < vectors; v++) {
        cursor.maxima[v] = phase == MAXIMUM ? vec_splat(-REAL_MAX) : shared->maxima[first + v];
        cursor.factors[v] = shared->factors[first + v];
        cursor.running[v] = totals[v] = no_sums();
    }
    for (int64_t row = 0; row < panel.rows;) {
        UNROLL for (int v = 0; v < vectors; v++) {
            if (phase == SUM && row) flush_sums(&totals[v], &cursor.running[v]);
        }
        int64_t end = phase == SUM ? min(panel.rows, row + FLUSH_AFTER) : panel.rows;
        for (; row < end; row++) {
            cursor.count = row + 1 < panel.rows ? panel.width - lane : last_count;
            run_row(formula, phase, vectors, &panel, &cursor);
            cursor.in += panel.pitch[IN];
            cursor.dy += panel.pitch[DY];
            cursor.out += panel.pitch[OUT];
            cursor.kept += kept_pitch;
        }
    }
    UNROLL for (int v = 0; v < vectors; v++) {
        struct sums sums = sums_plus(totals[v], cursor.running[v]);
        if (phase == MAXIMUM) shared->maxima[first + v] = cursor.maxima[v];
        if (phase == SUM) shared->all[first + v] = sums.all;
        if (phase == SUM && takes_logarithm(formula)) shared->below[first + v] = sums.below;
    }
}

/* The portable build, which is seldom run, keeps small by taking every panel a vector at a time. */
INLINE void run_phase(enum softmax_formula formula, int phase, struct panel *panel) {
    if (VECTOR_FUSES && panel->last_width == PANEL) run_rows(formula, phase, UNROLLED, panel, 0);
    else
        for (int v = 0; v * LANES < panel->width; v++) run_rows(formula, phase, 1, panel, v);
}

/* Gives every lane of a folded group the largest of their values, or their sum. */
NOINLINE void reduce_folds(const struct kernel_args *args, vec *vectors, bool largest) {
    int64_t groups = args->groups, end = groups * args->fold;
    real *lanes = (real *)vectors;
    for (int64_t group = 0; group < groups; group++) {
        real maximum = lanes[group];
        double sum = maximum;
        for (int64_t i = group + groups; i < end; i += groups) {
            maximum = maximum > lanes[i] ? maximum : lanes[i];
            sum += lanes[i];
        }
        for (int64_t i = group; i < end; i += groups) lanes[i] = largest ? maximum : (real)sum;
    }
}

NOINLINE void find_maxima(struct panel *panel) {
    run_phase(PROBABILITY, MAXIMUM, panel);
    if (panel->args->fold > 1) reduce_folds(panel->args, panel->maxima, true);
}

/* For both formulas that divide. */
NOINLINE void write_quotients(struct panel *panel) {
    if (panel->args->reduces) run_phase(PROBABILITY, WRITE, panel);
    else run_phase(PROBABILITY, WRITE | RECOMPUTE, panel);
}

/* Stores the panel's maxima and sums, or else loads them, once for each fold. */
NOINLINE void exchange_sums(struct panel *panel) {
    const struct kernel_args *args = panel->args;
    int64_t groups = args->fold > 1 ? args->groups : panel->width;
    real *maxima = (real *)args->maxima + panel->column, *sums = (real *)args->sums + panel->column;
    size_t bytes = (size_t)groups * sizeof(real);
    if (args->reduces) {
        memcpy(maxima, panel->maxima, bytes);
        memcpy(sums, panel->all, bytes);
        return;
    }
    for (int64_t lane = 0; lane < panel->width; lane += groups) {
        memcpy((real *)panel->maxima + lane, maxima, bytes);
        memcpy((real *)panel->all + lane, sums, bytes);
    }
}

INLINE void run_panel(enum softmax_formula formula, struct panel *panel) {
    const struct kernel_args *args = panel->args;
    if (args->reduces) {
        if (is_forward(formula)) find_maxima(panel);
        run_phase(formula, SUM, panel);
        if (args->fold > 1) reduce_folds(args, panel->all, false);
        if (args->fold > 1 && takes_logarithm(formula)) reduce_folds(args, panel->below, false);
        for (int v = 0; v * LANES < panel->width; v++)
            panel->all[v] = reduced_sum(formula, (struct sums){panel->all[v], panel->below[v]});
    }
    if (args->sums) exchange_sums(panel);
    if (!args->writes) return;
    for (int v = 0; v * LANES < panel->width; v++)
        panel->factors[v] = factor_of(formula, &panel->constants, panel->all[v]);
    if (divides(formula)) write_quotients(panel);
    else run_phase(formula, WRITE | RECOMPUTE, panel);
}

/* Rows that lie a large power of 2 apart, as the classes of a 512x512 image do, share a few sets of
 * L2. They then evict each other between two phases. */
INLINE bool crowds_cache(const struct panel *panel) {
    enum { WAY_BYTES = 65536, MOST_IN_A_SET = 16 };
    int64_t pitch = panel->pitch[IN] * (int64_t)sizeof(real);
    return panel->rows * min(pitch & -pitch, WAY_BYTES) > (int64_t)MOST_IN_A_SET * WAY_BYTES;
}

NOINLINE void begin_panels(struct panel *panel, const struct kernel_args *args) {
    panel->args = args;
    for (int plane = 0; plane < PLANES; plane++)
        panel->pitch[plane] = args->pitch[plane] * args->fold;
    panel->rows = args->fold > 1 ? divide_up(args->length, args->fold) : args->length;
    panel->column = panel->width = 0;
    panel->copies = args->reduces && args->writes && crowds_cache(panel);
    panel->streaming = VECTOR_STREAMS && args->streaming && args->pitch[OUT] % LINE == 0 &&
                       args->fold == 1 && args->groups >= 4 * PANEL;
    UNROLL for (int v = 0; v < UNROLLED; v++) {
        panel->maxima[v] = panel->all[v] = panel->below[v] = panel->factors[v] = vec_zero();
    }
}

/* The prefetch distance along a row, to the data that is wanted a few hundred rows from now. A
 * small matrix without gaps prefetches the next one. */
INLINE int64_t prefetch_distance(const struct panel *panel, enum operand plane) {
    enum { NEAR = 512 / sizeof(real), MANY_ROWS = 64 };
    const struct kernel_args *args = panel->args;
    if (args->pitch[plane] == args->groups && args->groups <= NEAR)
        return args->followed ? args->length * args->groups : 0;
    int64_t distance = panel->rows > MANY_ROWS ? max(PANEL, LINE) : NEAR;
    return args->followed || panel->column + distance + PANEL <= args->groups ? distance : 0;
}

/* Moves on, or returns false. Streamed panels begin where the output's cache lines do. */
NOINLINE bool next_panel(struct panel *panel) {
    const struct kernel_args *args = panel->args;
    panel->column += panel->width;
    panel->width = min(PANEL, args->groups * args->fold - panel->column);
    if (panel->streaming && !panel->column && to_next_line(args->data[OUT]))
        panel->width = min(panel->width, to_next_line(args->data[OUT]));
    panel->last_width = panel->width - (panel->rows * args->fold - args->length) * args->groups;
    panel->read_ahead = prefetch_distance(panel, IN);
    panel->write_ahead = args->writes && !panel->streaming ? prefetch_distance(panel, OUT) : 0;
    return panel->width > 0;
}

INLINE void run_columns(enum softmax_formula formula, const struct kernel_args *args) {
    uint64_t mode = enter_mode_of(formula);
    struct panel panel;
    begin_panels(&panel, args);
    panel.constants = constants_of(formula, args);
    /* With no exponential to wait for, this formula is slowed by streaming lines that far apart. */
    if (formula == GRADIENT && panel.copies) panel.streaming = false;
    while (next_panel(&panel)) run_panel(formula, &panel);
    if (panel.streaming) end_streaming();
    leave_mode_of(formula, mode);
}

static void probability(const struct kernel_args *args) { run_columns(PROBABILITY, args); }
static void log_probability(const struct kernel_args *args) { run_columns(LOG_PROBABILITY, args); }
static void cross_entropy(const struct kernel_args *args) { run_columns(CROSS_ENTROPY, args); }
static void gradient(const struct kernel_args *args) { run_columns(GRADIENT, args); }
static void log_gradient(const struct kernel_args *args) { run_columns(LOG_GRADIENT, args); }

const struct softmax_kernels KERNEL_TABLE(tv_softmax_column_kernels) = {
    {TUNED ? probability : cross_entropy, log_probability, cross_entropy, IF_GRADIENTS(gradient),
     IF_GRADIENTS(log_gradient)},
    LANES,
    PANEL};
