/* The formulas of conv.h as plain loops in f64. An index is {n, c, d, h, w}. */
#include "ops/conv/conv.h"

/* The elements of an operand from an index on, `step` apart along one axis. Sums run along lines
 * so that a network's layers take seconds to check, and not minutes. */
struct line {
    const struct operand *operand;
    int axis;
    int64_t first, step;
    int64_t values_offset, slope_offset; /* of position 0 on the axis */
};

INLINE struct line line_from(const struct operand *operand, const int64_t *index, int axis,
                             int64_t step) {
    const struct view *values = &operand->values, *slope_at = &operand->slope_at;
    struct line line = {operand, axis, index[axis], step};
    line.values_offset = view_offset(values, index) - axis_offset(values, axis, line.first);
    if (present(slope_at))
        line.slope_offset = view_offset(slope_at, index) - axis_offset(slope_at, axis, line.first);
    return line;
}

INLINE double line_at(const struct line *line, int64_t i) {
    const struct operand *operand = line->operand;
    int64_t position = line->first + i * line->step;
    return operand_value(
        operand, line->values_offset + axis_offset(&operand->values, line->axis, position),
        line->slope_offset + axis_offset(&operand->slope_at, line->axis, position));
}

INLINE double dot(struct line a, struct line b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += line_at(&a, i) * line_at(&b, i);
    return sum;
}

static double sum_at(const struct conv_problem *problem, const struct operand *filter,
                     const int64_t *index) {
    int64_t group = index[1] / problem->out_channels;
    int64_t input[5] = {index[0], group * problem->in_channels};
    int64_t weight[FILTER_RANK] = {group, index[1] % problem->out_channels};
    int64_t first[3], count[3], tap[3] = {0};
    for (int axis = 0; axis < 3; axis++) {
        /* The taps that fall between the input's first position and its last. */
        const struct window *window = &problem->windows[axis];
        int64_t start = index[2 + axis] * window->stride - window->pad_begin;
        int64_t last = (window->input - 1) * problem->input_dilation[axis];
        first[axis] = max(-floor_divide(start, window->dilation), 0);
        count[axis] =
            min(floor_divide(last - start, window->dilation) + 1, window->taps) - first[axis];
        if (count[axis] <= 0) return 0;
    }
    double sum = 0;
    do {
        bool inside = true;
        for (int axis = 0; axis < 3 && inside; axis++) {
            weight[FILTER_TAPS + axis] = first[axis] + tap[axis];
            inside = find_input(&problem->windows[axis], problem->input_dilation[axis],
                                index[2 + axis], weight[FILTER_TAPS + axis], &input[2 + axis]);
        }
        if (inside)
            sum += dot(line_from(&problem->input, input, 1, 1),
                       line_from(filter, weight, FILTER_IN, 1), problem->in_channels);
    } while (next_index(3, count, tap));
    return sum;
}

/* Count, mean and M2 of a view that holds one channel. */
static void write_statistics(const struct view *statistics, int64_t column,
                             const struct view *channel) {
    double rows[3] = {(double)channel->elements, 0, 0};
    for (int64_t i = 0; i < channel->elements; i++)
        rows[1] += view_load(channel, tv_flat_offset(channel, i));
    if (channel->elements) rows[1] /= rows[0];
    for (int64_t i = 0; i < channel->elements; i++) {
        double deviation = view_load(channel, tv_flat_offset(channel, i)) - rows[1];
        rows[2] += deviation * deviation;
    }
    for (int64_t row = 0; row < 3; row++)
        view_blend(statistics, view_offset(statistics, (int64_t[]){row, column}), rows[row], 0);
}

static trivet_status run_conv(const void *untyped, const struct plan *plan) {
    (void)plan;
    const struct conv_problem *problem = untyped;
    const struct operand filter = {.values = problem->filter};
    int64_t channel = 0;
    for (const struct view *part = problem->parts; part < problem->parts + problem->part_count;
         part++) {
        for (int64_t within = 0; within < part->shape[1]; within++, channel++) {
            struct view y = tv_view_slice(part, 1, within, 1);
            int64_t place[5] = {0};
            for (bool more = y.elements > 0; more; more = next_index(5, y.shape, place)) {
                int64_t index[5] = {place[0], channel, place[2], place[3], place[4]};
                double value =
                    tv_fused_value(&problem->fusion, index, 1, sum_at(problem, &filter, index));
                view_blend(&y, view_offset(&y, place), value, 0);
            }
            if (present(&problem->statistics)) write_statistics(&problem->statistics, channel, &y);
        }
    }
    return TRIVET_OK;
}

static double filter_sum_at(const struct conv_filter_problem *problem, const int64_t *weight) {
    const struct window *windows = problem->windows, *across = &windows[2];
    const int64_t *tap = weight + FILTER_TAPS, group = weight[FILTER_GROUP];

    /* In each row, the outputs from `first` to `end` read the input and not its padding. */
    int64_t shift = tap[2] * across->dilation - across->pad_begin;
    int64_t first = divide_up(max(-shift, 0), across->stride);
    int64_t end = min(across->output, divide_up(max(across->input - shift, 0), across->stride));
    int64_t rows[3] = {problem->batch, windows[0].output, windows[1].output}, row[3] = {0};
    double sum = 0;
    for (bool more = first < end && problem->output.values.elements; more;
         more = next_index(3, rows, row)) {
        int64_t input[5] = {row[0], group * problem->in_channels + weight[FILTER_IN], 0, 0,
                            first * across->stride + shift};
        int64_t output[5] = {row[0], group * problem->out_channels + weight[FILTER_OUT], row[1],
                             row[2], first};
        if (find_input(&windows[0], 1, row[1], tap[0], &input[2]) &&
            find_input(&windows[1], 1, row[2], tap[1], &input[3]))
            sum += dot(line_from(&problem->input, input, 4, across->stride),
                       line_from(&problem->output, output, 4, 1), end - first);
    }
    return sum;
}

static trivet_status run_filter(const void *untyped, const struct plan *plan) {
    (void)plan;
    const struct conv_filter_problem *problem = untyped;
    const struct view *dfilter = &problem->dfilter;
    int64_t weight[FILTER_RANK] = {0};
    do {
        view_blend(dfilter, view_offset(dfilter, weight),
                   problem->alpha * filter_sum_at(problem, weight), problem->beta);
    } while (next_index(FILTER_RANK, dfilter->shape, weight));
    return TRIVET_OK;
}

const struct candidate tv_conv_reference = {"reference", FAMILY_REFERENCE, .run = run_conv};
const struct candidate tv_conv_filter_reference = {"reference", FAMILY_REFERENCE,
                                                   .run = run_filter};
