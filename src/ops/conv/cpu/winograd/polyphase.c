#include "ops/conv/cpu/winograd/polyphase.h"

#include "ops/conv/cpu/candidates.h"
#include "ops/conv/cpu/output.h"
#include "ops/conv/cpu/parts.h"
#include "ops/conv/packed.h"

#include <math.h>

int64_t tv_count_phases(const struct view *filter, const int64_t periods[3],
                        const int64_t dilations[3]) {
    int64_t phases = 1;
    bool saves = false;
    for (int axis = 0; axis < 3; axis++) {
        int64_t taps = filter->shape[FILTER_TAPS + axis];
        if (periods[axis] > 1 && (dilations[axis] > 1 || taps < periods[axis])) return 0;
        saves |= taps > periods[axis];
        phases = size_product(phases, periods[axis]);
    }
    bool wide = min(filter->shape[FILTER_IN], filter->shape[FILTER_OUT]) >= LEAST_PHASE_CHANNELS;
    return saves && wide && phases > 1 && phases <= MOST_PHASES ? phases : 0;
}

static int64_t first_tap(const int64_t periods[3], int64_t phase, int axis) {
    for (int later = 2; later > axis; later--) phase /= periods[later];
    return phase % periods[axis];
}

/* Every period-th position from `first` on, of a view that may be absent. */
static void thin_out(struct view *view, int axis, int64_t first, int64_t period) {
    if (present(view) && period > 1)
        *view = tv_view_stepped(view, axis, first, divide_up(view->shape[axis] - first, period),
                                period);
}

struct view tv_phase_filter(const struct view *filter, const int64_t periods[3], int64_t phase) {
    struct view taps = *filter;
    for (int axis = 0; axis < 3; axis++)
        thin_out(&taps, FILTER_TAPS + axis, first_tap(periods, phase, axis), periods[axis]);
    return taps;
}

/* Narrows a strided window, and its input, to the taps from `tap` on. */
static void take_input_phase(struct window *window, struct operand *input, int axis, int64_t tap) {
    int64_t stride = window->stride, shift = floor_divide(tap - window->pad_begin, stride);
    int64_t first = tap - window->pad_begin - shift * stride;
    thin_out(&input->values, 2 + axis, first, stride);
    thin_out(&input->slope_at, 2 + axis, first, stride);
    *window = (struct window){input->values.shape[2 + axis],
                              window->output,
                              divide_up(window->taps - tap, stride),
                              1,
                              window->dilation,
                              -shift};
}

/* The same for an input_dilation, whose taps serve only some of the outputs. */
static void take_output_phase(struct conv_problem *problem, int axis, int64_t tap) {
    struct window *window = &problem->windows[axis];
    int64_t input_dilation = problem->input_dilation[axis],
            shift = floor_divide(window->pad_begin - tap, input_dilation);
    int64_t first = window->pad_begin - tap - shift * input_dilation;
    thin_out(&problem->fusion.residual, 2 + axis, first, input_dilation);
    thin_out(&problem->fusion.pre_activation, 2 + axis, first, input_dilation);
    thin_out(&problem->parts[0], 2 + axis, first, input_dilation);
    *window = (struct window){window->input,
                              problem->parts[0].shape[2 + axis],
                              divide_up(window->taps - tap, input_dilation),
                              1,
                              1,
                              shift};
    problem->input_dilation[axis] = 1;
}

struct polyphase {
    int64_t periods[3], phases;
    const struct candidate *chosen[MOST_PHASES];
};

/* The phases of a stride add up in the output. The first starts it, and the last finishes it. */
static void chain_epilogue(struct conv_problem *part, bool first, bool last) {
    struct fusion *fusion = &part->fusion;
    if (!first) {
        fusion->bias = (struct view){0};
        fusion->residual = part->parts[0];
        fusion->residual_scale = 1;
    }
    fusion->residual_after_activation = false;
    if (last) return;
    fusion->activation = NO_ACTIVATION;
    fusion->pre_activation = part->statistics = (struct view){0};
}

static bool dilates_input(const struct conv_problem *problem) {
    return problem->input_dilation[0] > 1 || problem->input_dilation[1] > 1 ||
           problem->input_dilation[2] > 1;
}

union problem {
    struct conv_problem data;
    struct conv_filter_problem filter;
};

static void pose_data(union problem *room, const void *untyped, const struct polyphase *state,
                      int64_t phase) {
    const struct conv_problem *whole = untyped;
    struct conv_problem *part = &room->data;
    memcpy(part, whole, offsetof(struct conv_problem, parts) + sizeof(struct view));
    part->filter = tv_phase_filter(&whole->filter, state->periods, phase);
    if (whole->packed) part->packed = &whole->packed->phases[phase];
    for (int axis = 0; axis < 3; axis++) {
        int64_t tap = first_tap(state->periods, phase, axis);
        if (whole->input_dilation[axis] > 1) take_output_phase(part, axis, tap);
        else take_input_phase(&part->windows[axis], &part->input, axis, tap);
    }
    if (!dilates_input(whole)) chain_epilogue(part, phase == 0, phase + 1 == state->phases);
}

static void pose_filter(union problem *room, const void *untyped, const struct polyphase *state,
                        int64_t phase) {
    struct conv_filter_problem *part = &room->filter;
    *part = *(const struct conv_filter_problem *)untyped;
    part->dfilter = tv_phase_filter(&part->dfilter, state->periods, phase);
    for (int axis = 0; axis < 3; axis++)
        take_input_phase(&part->windows[axis], &part->input, axis,
                         first_tap(state->periods, phase, axis));
}

/* What differs between the two canonical problems. */
struct kind {
    void (*pose)(union problem *part, const void *whole, const struct polyphase *state,
                 int64_t phase);
    const struct candidate *candidates[6]; /* NULL after the last */
};

static const struct kind data_kind = {pose_data,
                                      {&tv_conv_direct, &tv_conv_winograd_4, &tv_conv_winograd_6,
                                       &tv_conv_winograd_8, &tv_conv_pairs}};
static const struct kind filter_kind = {pose_filter,
                                        {&tv_conv_filter_direct, &tv_conv_filter_winograd_4,
                                         &tv_conv_filter_winograd_6, &tv_conv_filter_winograd_8,
                                         &tv_conv_filter_pairs}};

static const char *count_phases(struct polyphase *state, const trivet_context *context,
                                const struct view *filter, const struct window windows[3],
                                const int64_t *input_dilation) {
    int64_t dilations[3];
    bool reaches = true;
    for (int axis = 0; axis < 3; axis++) {
        state->periods[axis] = windows[axis].stride * (input_dilation ? input_dilation[axis] : 1);
        dilations[axis] = windows[axis].dilation;
        reaches &= windows[axis].input >= windows[axis].stride &&
                   windows[axis].output >= (input_dilation ? input_dilation[axis] : 1);
    }
    state->phases = reaches ? tv_count_phases(filter, state->periods, dilations) : 0;
    if (context->options.strict) return STRICT_EXCLUDES;
    return state->phases ? NULL : "needs a small stride, more taps than that, and 12 channels";
}

static const char *plan_phases(const struct kind *kind, const void *problem, struct plan *plan) {
    struct polyphase *state = PLAN_STATE(plan, struct polyphase);
    if (is_outbid(plan, (double)state->phases * PART_COST)) return OUTBID;
    for (int64_t phase = 0; phase < state->phases; phase++) {
        union problem part;
        kind->pose(&part, problem, state, phase);
        const char *refusal = tv_plan_part(plan, &part, kind->candidates, 1, &state->chosen[phase]);
        if (refusal) return refusal;
    }
    return NULL;
}

static trivet_status run_phases(const struct kind *kind, const void *problem,
                                const struct plan *plan) {
    const struct polyphase *state = PLAN_STATE(plan, const struct polyphase);
    for (int64_t phase = 0; phase < state->phases; phase++) {
        union problem part;
        kind->pose(&part, problem, state, phase);
        TRY(tv_run_part(plan, &part, state->chosen[phase]));
    }
    return TRIVET_OK;
}

/* Each phase passes through both tensors anew, which costs most if they outgrow the cache. */
static double traffic_cost(const struct plan *plan, const struct view *input,
                           const struct view *output) {
    const struct polyphase *state = PLAN_STATE(plan, const struct polyphase);
    struct cpu cpu = tv_cpu(plan->context, input->type);
    double samples = plan->context->options.batch_invariant ? 1 : (double)input->shape[0];
    double input_plane = sample_pixels(input), output_plane = sample_pixels(output);
    double input_vectors = samples * vectors_in(&cpu, input->shape[1]),
           output_vectors = samples * vectors_in(&cpu, output->shape[1]);
    double bytes = (input_plane * input_vectors + output_plane * output_vectors) *
                   (double)(cpu.lanes * cpu.size);
    return (bytes > (double)plan->context->l3_bytes / 4 ? FAR_VECTOR_COST : NEAR_VECTOR_COST) *
           (double)state->phases * fmin(input_plane, output_plane) *
           (input_vectors + output_vectors);
}

static const char *plan_data(const trivet_context *context, const void *untyped,
                             struct plan *plan) {
    const struct conv_problem *problem = untyped;
    const char *refusal = count_phases(PLAN_STATE(plan, struct polyphase), context,
                                       &problem->filter, problem->windows, problem->input_dilation);
    if (refusal) return refusal;
    if (problem->packed && !problem->packed->phases)
        return "was not prepared when the filter was packed";
    const struct view *output = &problem->parts[0];
    if (problem->part_count > 1 || !output->elements || !problem->input.values.elements ||
        !has_adjacent_channels(output) || !has_adjacent_channels(&problem->input.values))
        return "needs channels-last data and a single output";
    if (dilates_input(problem)
            ? present(&problem->statistics)
            : output->type != compute_type(output->type) ||
                  (present(&problem->fusion.residual) && problem->fusion.residual_after_activation))
        return "cannot share this epilogue among its phases";
    plan->cost = traffic_cost(plan, &problem->input.values, output);
    return plan_phases(&data_kind, problem, plan);
}

static const char *plan_filter(const trivet_context *context, const void *untyped,
                               struct plan *plan) {
    const struct conv_filter_problem *problem = untyped;
    const char *refusal = count_phases(PLAN_STATE(plan, struct polyphase), context,
                                       &problem->dfilter, problem->windows, NULL);
    if (refusal) return refusal;
    if (!problem->input.values.elements || !has_adjacent_channels(&problem->input.values))
        return "needs channels-last data";
    plan->cost = traffic_cost(plan, &problem->input.values, &problem->output.values);
    return plan_phases(&filter_kind, problem, plan);
}

static trivet_status run_data(const void *problem, const struct plan *plan) {
    return run_phases(&data_kind, problem, plan);
}

static trivet_status run_filter(const void *problem, const struct plan *plan) {
    return run_phases(&filter_kind, problem, plan);
}

const struct candidate tv_conv_polyphase = {"winograd_phases", FAMILY_CPU, .plan = plan_data,
                                            .run = run_data};
const struct candidate tv_conv_filter_polyphase = {"winograd_phases", FAMILY_CPU,
                                                   .plan = plan_filter, .run = run_filter};
