/* A window that spans an axis meets it in one place only. Such an axis joins the channels where the
 * strides allow, so that a dense layer written as a convolution runs as a 1x1 one, with the filter
 * where it lies. */
#include "ops/conv/cpu/candidates.h"

#include "engine/cpu/costs.h"
#include "ops/conv/cpu/parts.h"

/* The filter, and the tensors that have the channels of one of its axes. Some may be absent. */
struct joined_views {
    struct view *filter;
    int channel_axis; /* the filter's */
    struct view *data[3];
};

/* The new channel is channel * size + position, or with `outside` position * channels + channel. */
static bool can_join(const struct view *view, int channel_axis, int axis, bool outside) {
    int outer = outside ? axis : channel_axis, inner = outside ? channel_axis : axis;
    return !view->block && (view->shape[channel_axis] == 1 ||
                            view->strides[outer] == view->shape[inner] * view->strides[inner]);
}

static void join(struct view *view, int channel_axis, int axis, bool outside) {
    if (!outside || view->shape[channel_axis] == 1)
        view->strides[channel_axis] = view->strides[axis];
    view->shape[channel_axis] *= view->shape[axis];
    view->shape[axis] = 1;
    view->strides[axis] = 0;
}

static bool join_views(const struct joined_views *views, int axis, bool outside) {
    bool possible = can_join(views->filter, views->channel_axis, FILTER_TAPS + axis, outside);
    for (int i = 0; i < 3 && views->data[i]; i++)
        possible &= !present(views->data[i]) || can_join(views->data[i], 1, 2 + axis, outside);
    if (!possible) return false;
    join(views->filter, views->channel_axis, FILTER_TAPS + axis, outside);
    for (int i = 0; i < 3 && views->data[i]; i++)
        if (present(views->data[i])) join(views->data[i], 1, 2 + axis, outside);
    return true;
}

/* Joins as many of the spanned axes as it can. Returns those, as bits. */
static unsigned join_axes(const struct joined_views *views, unsigned spanned,
                          struct window windows[3]) {
    const int64_t *shape = views->filter->shape;
    int other_axis = FILTER_IN + FILTER_OUT - views->channel_axis;
    if (shape[FILTER_GROUP] > 1 || shape[other_axis] < LEAST_FLATTENED_CHANNELS) return 0;
    unsigned joined = 0;
    for (int turn = 0; turn < 6; turn++) {
        bool outside = turn >= 3;
        int axis = outside ? 5 - turn : turn; /* from the channels' neighbour on */
        if (!((spanned & ~joined) >> axis & 1) || !join_views(views, axis, outside)) continue;
        joined |= 1U << axis;
        windows[axis] = UNIT_WINDOW;
    }
    return joined;
}

/* The axes whose one output reads input q through tap q, as bits. */
static unsigned spanned_inputs(const struct window windows[3], const int64_t *input_dilation) {
    unsigned axes = 0;
    for (int axis = 0; axis < 3; axis++) {
        const struct window *window = &windows[axis];
        axes |= (unsigned)(window->taps > 1 && window->dilation == 1 && window->output == 1 &&
                           window->input == window->taps && !window->pad_begin &&
                           (!input_dilation || input_dilation[axis] == 1))
                << axis;
    }
    return axes;
}

/* Those whose one input reaches output p through tap taps - 1 - p, as in the adjoint. */
static unsigned spanned_outputs(const struct window windows[3]) {
    unsigned axes = 0;
    for (int axis = 0; axis < 3; axis++) {
        const struct window *window = &windows[axis];
        axes |= (unsigned)(window->taps > 1 && window->dilation == 1 && window->stride == 1 &&
                           window->input == 1 && window->output == window->taps &&
                           window->pad_begin == window->taps - 1)
                << axis;
    }
    return axes;
}

static void reverse_taps(struct view *filter, unsigned axes) {
    for (int axis = 0; axis < 3; axis++) {
        int64_t taps = filter->shape[FILTER_TAPS + axis];
        if (axes >> axis & 1)
            *filter = tv_view_stepped(filter, FILTER_TAPS + axis, taps - 1, taps, -1);
    }
}

/* Returns whether any axis has joined the channels. */
static bool flatten(struct conv_problem *flat, const struct conv_problem *problem) {
    unsigned inputs = spanned_inputs(problem->windows, problem->input_dilation);
    bool has_plain_output = problem->part_count == 1 && !present(&problem->fusion.bias) &&
                            !present(&problem->statistics);
    unsigned outputs = has_plain_output ? spanned_outputs(problem->windows) : 0;
    if (problem->packed || !(inputs | outputs)) return false;
    memcpy(flat, problem,
           offsetof(struct conv_problem, parts) + problem->part_count * sizeof(struct view));
    unsigned joined = join_axes(
        &(struct joined_views){
            &flat->filter, FILTER_IN, {&flat->input.values, &flat->input.slope_at}},
        inputs, flat->windows);
    reverse_taps(&flat->filter, outputs);
    joined |= join_axes(
        &(struct joined_views){&flat->filter,
                               FILTER_OUT,
                               {flat->parts, &flat->fusion.residual, &flat->fusion.pre_activation}},
        outputs, flat->windows);
    reverse_taps(&flat->filter, outputs & ~joined);
    for (int axis = 0; axis < 3; axis++)
        if (joined >> axis & 1) flat->input_dilation[axis] = 1;
    flat->in_channels = flat->filter.shape[FILTER_IN];
    flat->out_channels = flat->filter.shape[FILTER_OUT];
    return joined;
}

static bool flatten_gradient(struct conv_filter_problem *flat,
                             const struct conv_filter_problem *problem) {
    unsigned inputs = spanned_inputs(problem->windows, NULL);
    if (!inputs) return false;
    *flat = *problem;
    unsigned joined = join_axes(
        &(struct joined_views){
            &flat->dfilter, FILTER_IN, {&flat->input.values, &flat->input.slope_at}},
        inputs, flat->windows);
    flat->in_channels = flat->dfilter.shape[FILTER_IN];
    return joined;
}

static const char needs_spanned_axis[] =
    "needs one wide group, and a plain filter that spans an axis next to its channels";

static const char *plan_flat(struct plan *plan, const void *flat,
                             const struct candidate *const *candidates) {
    return tv_plan_part(plan, flat, candidates, flattened_share,
                        PLAN_STATE(plan, const struct candidate *));
}

static const char *plan_conv(const trivet_context *context, const void *problem,
                             struct plan *plan) {
    (void)context;
    static const struct candidate *const candidates[] = {&tv_conv_direct, &tv_conv_dots,
                                                         &tv_conv_scatter, NULL};
    struct conv_problem flat;
    return flatten(&flat, problem) ? plan_flat(plan, &flat, candidates) : needs_spanned_axis;
}

static trivet_status run_conv(const void *problem, const struct plan *plan) {
    struct conv_problem flat;
    (void)flatten(&flat, problem);
    return tv_run_part(plan, &flat, *PLAN_STATE(plan, const struct candidate *const));
}

static const char *plan_gradient(const trivet_context *context, const void *problem,
                                 struct plan *plan) {
    (void)context;
    static const struct candidate *const candidates[] = {IF_GRADIENTS(&tv_conv_filter_direct),
                                                         NULL};
    struct conv_filter_problem flat;
    return flatten_gradient(&flat, problem) ? plan_flat(plan, &flat, candidates)
                                            : needs_spanned_axis;
}

static trivet_status run_gradient(const void *problem, const struct plan *plan) {
    struct conv_filter_problem flat;
    (void)flatten_gradient(&flat, problem);
    return tv_run_part(plan, &flat, *PLAN_STATE(plan, const struct candidate *const));
}

const struct candidate tv_conv_flattened = {"flattened", FAMILY_CPU, plan_conv, run_conv};
const struct candidate tv_conv_filter_flattened = {"flattened", FAMILY_CPU, plan_gradient,
                                                   run_gradient};
