#include "ops/conv/cpu/patch.h"

#include "tile/slope.h"

#include <math.h>

void tv_box_footprint(const struct box *box, const struct window windows[3],
                      const int64_t *input_dilation, struct footprint footprint[PIXEL_AXES]) {
    footprint[SAMPLE] = (struct footprint){box->start[SAMPLE], box->count[SAMPLE], 1, 1, 1};
    for (int axis = DEPTH; axis < PIXEL_AXES; axis++) {
        const struct window *window = &windows[axis - DEPTH];
        int64_t first = box->start[axis] * window->stride - window->pad_begin;
        int64_t count = box->count[axis], gap = input_dilation ? input_dilation[axis - DEPTH] : 1;
        footprint[axis] =
            (struct footprint){first, count, window->stride, window->taps, window->dilation};
        if (gap == 1) continue;
        int64_t last = floor_divide(first + count + window_extent(window) - 2, gap);
        first = -floor_divide(-first, gap);
        footprint[axis] = (struct footprint){first, max(last - first + 1, 1), 1, 1, 1};
    }
}

static int64_t extent(const struct footprint *footprint) {
    return (footprint->count - 1) * footprint->step + (footprint->taps - 1) * footprint->tap_step +
           1;
}

/* An axis is staged as one range, or as a row of positions for each tap if that is shorter. */
static int64_t staged_length(const struct footprint *footprint) {
    return min(extent(footprint), size_product(footprint->taps, footprint->count));
}

void tv_staged_lengths(const struct footprint footprint[PIXEL_AXES], int64_t lengths[PIXEL_AXES]) {
    for (int axis = SAMPLE; axis < PIXEL_AXES; axis++)
        lengths[axis] = staged_length(&footprint[axis]);
}

int64_t tv_staged_pixels(const struct footprint footprint[PIXEL_AXES]) {
    int64_t lengths[PIXEL_AXES];
    tv_staged_lengths(footprint, lengths);
    return volume(lengths);
}

struct box tv_footprint_box(const struct view *view, const struct footprint footprint[PIXEL_AXES]) {
    struct box box;
    for (int axis = SAMPLE; axis < PIXEL_AXES; axis++) {
        int64_t size = view->shape[view_axis(axis)];
        box.start[axis] = clamp(footprint[axis].first, 0, size);
        box.count[axis] =
            clamp(footprint[axis].first + extent(&footprint[axis]), 0, size) - box.start[axis];
    }
    return box;
}

static int64_t pixel_bound(const int64_t largest[PIXEL_AXES], const struct window windows[3],
                           const int64_t *input_dilation, bool staged) {
    int64_t pixels = largest[SAMPLE];
    for (int axis = 0; axis < 3; axis++) {
        const struct window *window = &windows[axis];
        struct footprint footprint = {0, largest[DEPTH + axis], window->stride, window->taps,
                                      window->dilation};
        int64_t length = staged ? staged_length(&footprint) : extent(&footprint);
        if (input_dilation && input_dilation[axis] > 1)
            length = divide_up(extent(&footprint), input_dilation[axis]);
        pixels = size_product(pixels, staged ? length : min(length, window->input));
    }
    return pixels;
}

int64_t tv_patch_pixels(const int64_t largest[PIXEL_AXES], const struct window windows[3],
                        const int64_t *input_dilation) {
    return pixel_bound(largest, windows, input_dilation, true);
}

int64_t tv_footprint_pixels(const int64_t largest[PIXEL_AXES], const struct window windows[3],
                            const int64_t *input_dilation) {
    return pixel_bound(largest, windows, input_dilation, false);
}

double tv_narrow_groups_cost(const struct view *input, const struct view *output, int64_t groups) {
    if (groups == 1 || input->strides[1] != 1 || output->strides[1] != 1 ||
        min(input->shape[1], output->shape[1]) > NARROW_GROUP_CHANNELS * groups)
        return 0;
    return NARROW_GROUP_COST * (double)groups * fmax(sample_pixels(input), sample_pixels(output));
}

double tv_staging_cost(const struct cpu *cpu, const struct view *view, int64_t groups) {
    return sample_pixels(view) * (double)groups * vectors_in(cpu, view->shape[1] / groups) *
           (has_adjacent_channels(view) ? STAGING_COST
                                        : transposing_cost(cpu, view->shape[1] / groups));
}

struct pixels tv_pixels_in_view(const struct view *view, const struct box *box, int64_t channel) {
    struct pixels pixels = {0};
    int64_t offset = axis_offset(view, 1, channel) * type_size(view->type);
    for (int axis = SAMPLE; axis < PIXEL_AXES; axis++) {
        pixels.strides[axis] = view->strides[view_axis(axis)] * type_size(view->type);
        offset += box->start[axis] * pixels.strides[axis];
    }
    pixels.data = offset_address(view->data, offset); /* an empty view has no data */
    return pixels;
}

struct pixels tv_pixels_in_buffer(char *buffer, const int64_t count[PIXEL_AXES],
                                  int64_t pixel_stride) {
    struct pixels pixels = {buffer};
    for (int axis = WIDTH; axis >= SAMPLE; axis--) {
        pixels.strides[axis] = pixel_stride;
        pixel_stride *= count[axis];
    }
    return pixels;
}

/* How many of the channels one view of a blocked tensor can hold: the rest of a block goes first.
 */
static struct span leading_piece(const struct view *view, struct span channels) {
    if (!view->block || channels.first % view->block == 0) return channels;
    return span_within(channels, 0, view->block - channels.first % view->block);
}

/* Copies between pixels and the positions box.start + i * steps of a view. What is read is
 * multiplied on the way by the slope of `sloped`, if that has one. */
static void transfer(const struct cpu *cpu, const struct pixels *pixels, const struct view *view,
                     const struct operand *sloped, const struct box *box, const int64_t *steps,
                     struct span channels, bool reading) {
    bool has_slope = sloped && present(&sloped->slope_at);
    struct span piece;
    for (int64_t done = 0; done < channels.count; done += piece.count) {
        piece = leading_piece(view, span_within(channels, done, channels.count));
        if (has_slope) piece = leading_piece(&sloped->slope_at, piece);
        struct view tensor = tv_box_view(view, box, steps, piece), buffer = tensor;
        buffer.data = pixels->data + done * channel_stride(cpu, pixels);
        buffer.type = cpu->type;
        buffer.block = 0;
        buffer.strides[1] = channel_stride(cpu, pixels) >> __builtin_ctzll(cpu->size);
        for (int axis = SAMPLE; axis < PIXEL_AXES; axis++)
            buffer.strides[view_axis(axis)] = pixels->strides[axis] >> __builtin_ctzll(cpu->size);
        if (has_slope) {
            struct view slope_at = tv_box_view(&sloped->slope_at, box, steps, piece);
            struct formula formula = slope_formula(sloped, 1, 0);
            tv_map_serially(cpu->context, &formula, &buffer, &tensor, &slope_at);
        } else {
            tv_copy_view_serially(cpu->context, reading ? &buffer : &tensor,
                                  reading ? &tensor : &buffer);
        }
    }
}

void tv_read_box(const struct cpu *cpu, const struct pixels *to, const struct view *from,
                 const struct box *box, const int64_t *steps, struct span channels) {
    transfer(cpu, to, from, NULL, box, steps, channels, true);
}

void tv_write_box(const struct cpu *cpu, const struct view *to, const struct pixels *from,
                  const struct box *box, const int64_t *steps, struct span channels) {
    transfer(cpu, from, to, NULL, box, steps, channels, false);
}

/* Zeroes the pixels of a box of `count` that are not in `inside`. */
static void zero_outside(const struct pixels *pixels, const int64_t *count,
                         const struct box *inside) {
    int64_t index[PIXEL_AXES] = {0}, stride = pixels->strides[WIDTH];
    do {
        char *row = pixels->data;
        bool crosses = true;
        for (int axis = SAMPLE; axis < WIDTH; axis++) {
            int64_t within = index[axis] - inside->start[axis];
            crosses &= within >= 0 && within < inside->count[axis];
            row += index[axis] * pixels->strides[axis];
        }
        int64_t left = crosses ? inside->start[WIDTH] : count[WIDTH];
        int64_t right = crosses ? left + inside->count[WIDTH] : left;
        if (left) memset(row, 0, left * stride);
        if (right < count[WIDTH]) memset(row + right * stride, 0, (count[WIDTH] - right) * stride);
    } while (next_index(WIDTH, count, index));
}

struct box tv_read_inside(const struct cpu *cpu, struct pixels to, const struct operand *from,
                          struct box box, const int64_t *steps, struct span channels) {
    const struct view *view = &from->values;
    struct box inside;
    for (int axis = SAMPLE; axis < PIXEL_AXES; axis++) {
        int64_t first = box.start[axis], last = view->shape[view_axis(axis)] - 1;
        inside.start[axis] = clamp(-floor_divide(first, steps[axis]), 0, box.count[axis]);
        int64_t end = floor_divide(last - first, steps[axis]) + 1;
        inside.count[axis] = clamp(end, inside.start[axis], box.count[axis]) - inside.start[axis];
    }
    if (!volume(inside.count)) return inside;
    for (int axis = SAMPLE; axis < PIXEL_AXES; axis++) {
        box.start[axis] += inside.start[axis] * steps[axis];
        box.count[axis] = inside.count[axis];
        to.data += inside.start[axis] * to.strides[axis];
    }
    transfer(cpu, &to, view, from, &box, steps, channels, true);
    return inside;
}

struct patch tv_staged_patch(const struct footprint footprint[PIXEL_AXES], struct stage stage) {
    int64_t lengths[PIXEL_AXES];
    tv_staged_lengths(footprint, lengths);
    struct patch patch = {tv_pixels_in_buffer(stage.buffer, lengths, stage.pixel_stride)};
    for (int axis = SAMPLE; axis < PIXEL_AXES; axis++) {
        bool by_tap = lengths[axis] < extent(&footprint[axis]);
        if (footprint[axis].taps > 1)
            patch.tap_strides[axis] = patch.pixels.strides[axis] *
                                      (by_tap ? footprint[axis].count : footprint[axis].tap_step);
        patch.pixels.strides[axis] *=
            by_tap || footprint[axis].count == 1 ? 1 : footprint[axis].step;
    }
    return patch;
}

static struct patch stage_patch(const struct cpu *cpu, const struct operand *operand,
                                const struct footprint *footprint, struct span channels,
                                struct stage stage) {
    int64_t lengths[PIXEL_AXES], rows[PIXEL_AXES], steps[PIXEL_AXES];
    tv_staged_lengths(footprint, lengths);
    struct pixels whole = tv_pixels_in_buffer(stage.buffer, lengths, stage.pixel_stride);
    struct patch patch = tv_staged_patch(footprint, stage);
    struct box piece;
    for (int axis = SAMPLE; axis < PIXEL_AXES; axis++) {
        bool by_tap = lengths[axis] < extent(&footprint[axis]);
        rows[axis] = by_tap ? footprint[axis].taps : 1;
        steps[axis] = by_tap ? footprint[axis].step : 1;
        piece.count[axis] = by_tap ? footprint[axis].count : lengths[axis];
    }
    int64_t tap[PIXEL_AXES] = {0};
    do {
        struct pixels place = whole;
        for (int axis = SAMPLE; axis < PIXEL_AXES; axis++) {
            piece.start[axis] = footprint[axis].first + tap[axis] * footprint[axis].tap_step;
            place.data += tap[axis] * patch.tap_strides[axis];
        }
        struct box inside = tv_read_inside(cpu, place, operand, piece, steps, channels);
        if (volume(inside.count) < volume(piece.count)) zero_outside(&place, piece.count, &inside);
    } while (next_index(PIXEL_AXES, rows, tap));
    return patch;
}

static bool may_skip_stage(const struct cpu *cpu, const struct operand *operand,
                           struct stage stage) {
    return !stage.always && operand_usable_as(cpu->type, operand);
}

struct patch tv_open_patch(const struct cpu *cpu, const struct operand *operand,
                           const struct footprint footprint[PIXEL_AXES], struct span channels,
                           struct stage stage) {
    struct box inside = tv_footprint_box(&operand->values, footprint);
    bool in_place = may_skip_stage(cpu, operand, stage);
    for (int axis = SAMPLE; axis < PIXEL_AXES; axis++)
        in_place &= inside.count[axis] == extent(&footprint[axis]);
    if (!in_place) return stage_patch(cpu, operand, footprint, channels, stage);
    struct patch patch = {tv_pixels_in_view(&operand->values, &inside, channels.first)};
    for (int axis = SAMPLE; axis < PIXEL_AXES; axis++) {
        int64_t stride = patch.pixels.strides[axis];
        patch.tap_strides[axis] = footprint[axis].taps > 1 ? stride * footprint[axis].tap_step : 0;
        patch.pixels.strides[axis] = footprint[axis].count > 1 ? stride * footprint[axis].step : 0;
    }
    return patch;
}

struct pixels tv_open_box(const struct cpu *cpu, const struct operand *operand,
                          const struct box *box, struct span channels, struct stage stage) {
    if (!volume(box->count)) return (struct pixels){stage.buffer};
    if (may_skip_stage(cpu, operand, stage))
        return tv_pixels_in_view(&operand->values, box, channels.first);
    struct footprint footprint[PIXEL_AXES];
    for (int axis = SAMPLE; axis < PIXEL_AXES; axis++)
        footprint[axis] = (struct footprint){box->start[axis], box->count[axis], 1, 1, 1};
    return tv_open_patch(cpu, operand, footprint, channels, stage).pixels;
}

void tv_queue_footprint(struct prefetch_queue *queue, const struct operand *operand,
                        const struct footprint footprint[PIXEL_AXES], struct span channels) {
    struct box box = tv_footprint_box(&operand->values, footprint);
    int64_t steps[PIXEL_AXES];
    for (int axis = SAMPLE; axis < PIXEL_AXES; axis++) {
        steps[axis] =
            footprint[axis].taps == 1 && footprint[axis].first >= 0 ? footprint[axis].step : 1;
        if (steps[axis] > 1) box.count[axis] = divide_up(box.count[axis], steps[axis]);
    }
    tv_queue_box(queue, &operand->values, &box, steps, channels);
    tv_queue_box(queue, &operand->slope_at, &box, steps, channels);
}
