#include "ops/conv/cpu/scatter/job.h"

struct scatter_state {
    const struct task *task;
    const struct scatter_job *scatter;
    struct box footprint;
    struct pixels input, sums;
    struct pairs pairs[PIXEL_AXES];
    struct gemm_args args;
    struct gemm_run run;
    int64_t period;
    bool has_totals;
};

/* Points the product's rows at the inputs of the current pairs. */
static void open_rows(struct scatter_state *state, const int64_t *count, struct span inputs,
                      bool listed) {
    const struct task *task = state->task;
    const struct cpu *cpu = &task->job->cpu;
    struct pixels rows = state->input;
    struct box box;
    int64_t steps[PIXEL_AXES];
    for (int axis = SAMPLE; axis < PIXEL_AXES; axis++) {
        box.start[axis] = state->pairs[axis].first_input;
        box.count[axis] = count[axis];
        steps[axis] = count[axis] > 1 ? state->pairs[axis].input_step : 1;
        rows.data += (box.start[axis] - state->footprint.start[axis]) * rows.strides[axis];
        rows.strides[axis] *= steps[axis];
    }
    rows.data += inputs.first * cpu->size;
    if (state->scatter->stages_taps) {
        rows = tv_pixels_in_buffer(task->slot + state->scatter->stage, count,
                                   inputs.count * cpu->size);
        inputs.first += input_span(task).first;
        tv_read_inside(cpu, rows, &task->job->problem->input, box, steps, inputs);
    }
    state->args.a = rows.data;
    if (!listed || state->scatter->stages_taps)
        tv_list_offsets((int64_t *)state->args.a_rows, count, rows.strides);
}

/* Adds the products of the current pairs with so many rows of the filter. */
static void add_products(struct scatter_state *state, char *sums, const char *filter,
                         struct span inputs) {
    const struct gemm_kernel *kernel = state->scatter->kernel;
    struct gemm_args *args = &state->args;
    int64_t count[PIXEL_AXES], strides[PIXEL_AXES];
    args->c = sums;
    for (int axis = SAMPLE; axis < PIXEL_AXES; axis++) {
        const struct pairs *pairs = &state->pairs[axis];
        count[axis] = pairs->count;
        args->c += (pairs->first_output - state->task->box.start[axis]) * state->sums.strides[axis];
        strides[axis] = pairs->count > 1 ? pairs->output_step * state->sums.strides[axis] : 0;
    }
    args->rows = volume(count);
    tv_list_offsets((int64_t *)args->c_rows, count, strides);
    int64_t chunk =
        inputs.count <= kernel->kc ? inputs.count : even_step(inputs.count, kernel->kc, 1);
    for (int64_t done = 0; done < inputs.count; done += chunk) {
        open_rows(state, count, span_within(inputs, done, chunk), done > 0);
        args->b = filter + done * args->b_step;
        state->run.length = min(chunk, inputs.count - done);
        kernel->multiply(args);
    }
}

/* Moves the sums to the totals, if a product starts another period. */
static void enter_period(struct scatter_state *state, int64_t period) {
    const struct cpu *cpu = &state->task->job->cpu;
    if (period == state->period) return;
    int64_t bytes = volume(state->task->box.count) * state->sums.strides[WIDTH];
    cpu->epilogue->blend(state->task->slot + state->scatter->totals, state->has_totals,
                         state->sums.data, 1, bytes / cpu->size);
    memset(state->sums.data, 0, bytes);
    state->period = period;
    state->has_totals = true;
}

/* Returns whether the tap takes any input to the box. */
static bool select_tap(struct scatter_state *state, int axis, int64_t tap) {
    const struct conv_problem *problem = state->scatter->job.problem;
    const struct window *window = &problem->windows[axis - DEPTH];
    const struct box *box = &state->task->box;
    state->pairs[axis] =
        pairs_of(window, problem->input_dilation[axis - DEPTH],
                 tap * window->dilation - window->pad_begin, box->start[axis], box->count[axis]);
    return state->pairs[axis].count > 0;
}

/* The columns from `first` on land side by side, since the taps count from the last. The rows of
 * one product must not overlap, so the inputs take turns. */
static void scatter_panel(struct scatter_state *state, char *sums, const char *filter,
                          struct span inputs, int64_t first) {
    const struct job *job = &state->scatter->job;
    const struct window *window = &job->problem->windows[2];
    const struct box *box = &state->task->box;
    int64_t unit = state->scatter->tap_columns, dilation = job->problem->input_dilation[2];
    int64_t reach = (first % unit + state->args.columns - 1) / unit;
    struct pairs all =
        pairs_of(window, dilation, window->taps - 1 - first / unit - window->pad_begin,
                 box->start[WIDTH] - reach, box->count[WIDTH] + reach);
    int64_t turns = min(divide_up(divide_up(state->args.columns, unit), dilation), window->input);
    for (int64_t turn = 0; turn < turns && all.count; turn++) {
        int64_t skipped = (turn + turns - all.first_input % turns) % turns;
        if (skipped >= all.count) continue;
        state->pairs[WIDTH] = (struct pairs){divide_up(all.count - skipped, turns),
                                             all.first_output + skipped * dilation,
                                             turns * dilation, all.first_input + skipped, turns};
        add_products(state, sums + first % unit * job->cpu.size, filter, inputs);
    }
}

/* One block of one panel, and the bytes between its taps. */
static const char *open_block(struct scatter_state *state, struct filter_piece piece,
                              int64_t strides[3]) {
    const struct job *job = &state->scatter->job;
    const struct view *filter = &job->problem->filter;
    int64_t size = job->cpu.size;
    if (state->scatter->kernel != job->cpu.fma) {
        int64_t index[FILTER_RANK] = {piece.groups.first, piece.out_channels.first,
                                      piece.in_channels.first};
        size = type_size(filter->type);
        state->args.b_type = filter->type;
        state->args.b_step = filter->strides[FILTER_IN] * size;
        for (int axis = 0; axis < 3; axis++)
            strides[axis] = filter->strides[FILTER_TAPS + axis] * size;
        return element_at(filter->type, filter->data, view_offset(filter, index));
    }
    state->args.b_step = padded(&job->cpu, piece.out_channels.count) * size;
    strides[2] = piece.in_channels.count * state->args.b_step;
    for (int axis = 1; axis >= 0; axis--)
        strides[axis] = strides[axis + 1] * filter->shape[FILTER_TAPS + axis + 1];
    return tv_open_filter(&job->cpu, &job->filter, piece, state->task->slot, NULL);
}

/* All of one panel of the filter, in the order in which it is packed. */
static void add_panel(struct scatter_state *state, struct span columns) {
    const struct scatter_job *scatter = state->scatter;
    const int64_t *taps = scatter->job.problem->filter.shape + FILTER_TAPS;
    struct span all = {0, scatter->job.problem->in_channels};
    state->args.columns = columns.count;
    for (int64_t first = 0, strides[3]; first < all.count; first += scatter->block) {
        struct span inputs = span_within(all, first, scatter->block);
        const char *block = open_block(
            state, (struct filter_piece){{state->task->group, 1}, columns, inputs}, strides);
        for (int64_t d = 0; d < taps[0]; d++) {
            if (!select_tap(state, DEPTH, d)) continue;
            for (int64_t h = 0; h < taps[1]; h++) {
                if (!select_tap(state, HEIGHT, h)) continue;
                for (int64_t w = 0; w < taps[2]; w++) {
                    const char *filter = block + d * strides[0] + h * strides[1] + w * strides[2];
                    if (scatter->along_taps)
                        scatter_panel(state, state->sums.data + w * state->sums.channel_stride,
                                      filter, inputs, columns.first);
                    if (scatter->along_taps || !select_tap(state, WIDTH, w)) continue;
                    int64_t index =
                        ((first / scatter->block * taps[0] + d) * taps[1] + h) * taps[2] + w;
                    if (scatter->period) enter_period(state, index / scatter->period);
                    add_products(state, state->sums.data, filter, inputs);
                }
            }
        }
    }
}

/* Takes channels-last sums through the epilogue, a row of the box at a time. */
static void finish_pixels(const struct scatter_state *state, struct span channels) {
    const struct task *task = state->task;
    const struct job *job = task->job;
    const int64_t *count = task->box.count;
    channels.first += task->group * job->channels;
    struct output output = tv_open_output(&task->writer, &task->box, channels);
    int64_t rows[PIXEL_AXES], index[PIXEL_AXES] = {0},
                              length = join_rows(rows, count, state->sums.strides);
    int64_t *offsets = (int64_t *)state->args.c_rows;
    tv_list_offsets(offsets, count, output.pixels.strides);
    do {
        job->cpu.epilogue->apply(
            &output.epilogue, state->sums.data + row_offset(index, state->sums.strides),
            state->sums.strides[WIDTH],
            &(struct output_rows){output.pixels.data, offsets, length, channels.count});
        offsets += length;
    } while (next_index(WIDTH, rows, index));
    tv_close_output(&task->writer, &output, &task->box, channels);
}

static void sum_along_channels(struct scatter_state *state) {
    const struct task *task = state->task;
    const struct job *job = task->job;
    const struct cpu *cpu = &job->cpu;
    int64_t width = state->scatter->kernel->nr;
    for (int64_t done = 0; done < task->channels.count; done += width) {
        struct span columns = span_within(task->channels, done, width);
        int64_t stride = padded(cpu, columns.count) * cpu->size, pixels = volume(task->box.count);
        state->sums =
            tv_pixels_in_buffer(task->slot + state->scatter->sums, task->box.count, stride);
        memset(state->sums.data, 0, pixels * stride);
        state->period = 0;
        state->has_totals = false;
        add_panel(state, columns);
        if (state->has_totals)
            cpu->epilogue->blend(state->sums.data, 1, task->slot + state->scatter->totals, 1,
                                 pixels * stride / cpu->size);
        finish_pixels(state, columns);
    }
}

static void sum_along_taps(struct scatter_state *state) {
    const struct task *task = state->task;
    const struct scatter_job *scatter = state->scatter;
    const struct job *job = task->job;
    const struct cpu *cpu = &job->cpu;
    const int64_t *count = task->box.count, *shape = job->problem->filter.shape;
    int64_t lengths[] = {count[SAMPLE], count[DEPTH], count[HEIGHT],
                         sums_width(scatter, count[WIDTH])};
    state->sums = tv_pixels_in_buffer(task->slot + scatter->sums, lengths, cpu->size);
    state->sums.channel_stride = volume(lengths) * cpu->size;
    state->sums.strides[WIDTH] *= scatter->tap_columns;
    memset(state->sums.data, 0, shape[FILTER_RANK - 1] * state->sums.channel_stride);
    state->sums.data += scatter->margin * cpu->size;
    struct span columns = {0, shape[FILTER_OUT]},
                channels = {task->group * job->channels, job->channels};
    for (int64_t first = 0; first < columns.count; first += scatter->kernel->nr)
        add_panel(state, span_within(columns, first, scatter->kernel->nr));
    if (scatter->tap_columns > 1) {
        finish_pixels(state, task->channels);
        return;
    }
    struct epilogue epilogue =
        tv_epilogue(cpu->context, &job->problem->fusion, job->problem->parts, channels.first,
                    channels.count, task->slot + scatter->bias);
    tv_finish_planes(&task->writer, epilogue, &state->sums, volume(lengths) - scatter->margin,
                     task->slot + scatter->output, &task->box, NULL, channels);
}

void tv_compute_scatter(const struct task *task) {
    const struct scatter_job *scatter = (const struct scatter_job *)task->job;
    const struct conv_problem *problem = task->job->problem;
    const struct cpu *cpu = &task->job->cpu;
    const struct box *box = &task->box;
    struct epilogue adding = {cpu->type, .alpha = 1, .residual_scale = 1, .has_residual = true};
    struct scatter_state state = {
        task, scatter,
        .pairs = {{box->count[SAMPLE], box->start[SAMPLE], 1, box->start[SAMPLE], 1}},
        .args = {.a_rows = (int64_t *)(task->slot + scatter->input_rows),
                 .a_step = cpu->size,
                 .runs = &state.run,
                 .run_count = 1,
                 .sums = task->slot + scatter->sums,
                 .c_rows = (int64_t *)(task->slot + scatter->sum_rows),
                 .epilogue = &adding}};
    struct footprint footprint[PIXEL_AXES];
    tv_box_footprint(box, problem->windows, problem->input_dilation, footprint);
    state.footprint = tv_footprint_box(&problem->input.values, footprint);
    state.input.data = task->slot;
    if (!scatter->stages_taps)
        state.input = tv_open_box(
            cpu, &problem->input, &state.footprint, input_span(task),
            (struct stage){task->slot + scatter->stage, problem->in_channels * cpu->size});
    if (scatter->along_taps) sum_along_taps(&state);
    else sum_along_channels(&state);
}
