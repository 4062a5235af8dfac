#include "ops/conv/cpu/filter.h"

#include "engine/cpu/parallel.h"
#include "ops/conv/cpu/panels.h"
#include "ops/conv/packed.h"
#include "tile/copy.h"

#include <limits.h>

enum { MOST_PIECE_BYTES = 2 << 20 };

static int64_t taps_of(const struct view *filter) {
    const int64_t *taps = filter->shape + FILTER_TAPS;
    return taps[0] * taps[1] * taps[2];
}

static int64_t group_width(const struct cpu *cpu, enum filter_format format, int64_t channels) {
    return format <= FORMAT_PAIRS ? padded(cpu, channels) : channels;
}

/* Of so many input channels of one output channel. */
static int64_t column_bytes(const struct cpu *cpu, enum filter_format format,
                            const struct view *filter, int64_t channels) {
    return (format == FORMAT_PAIRS ? divide_up(channels, 2) : channels) * taps_of(filter) *
           cpu->size;
}

int64_t tv_piece_bytes(const struct cpu *cpu, enum filter_format format, const struct view *filter,
                       struct filter_piece piece) {
    int64_t columns = piece.groups.count * group_width(cpu, format, piece.out_channels.count);
    return size_product(format == FORMAT_LANES ? lanes_pitch(cpu, columns) : columns,
                        column_bytes(cpu, format, filter, piece.in_channels.count));
}

double tv_transfer_cost(const struct cpu *cpu, enum filter_format format,
                        const struct view *filter) {
    bool adjacent = false; /* along any axis, which then moves as vectors */
    for (int axis = 0; axis < FILTER_RANK; axis++)
        adjacent |= magnitude(filter->strides[axis]) == 1;
    if (format == FORMAT_PAIRS)
        adjacent = filter->strides[FILTER_IN] == 1 || filter->strides[FILTER_OUT] == 1;
    int64_t bytes = tv_piece_bytes(cpu, format, filter, whole_filter(filter));
    return (double)bytes / (double)cpu->size * (format == FORMAT_PAIRS && !adjacent ? 2 : 1) *
           (adjacent ? REARRANGING_COST / (double)cpu->lanes : ELEMENT_COST);
}

static struct view region_of(const struct view *filter, struct filter_piece piece) {
    const int64_t *taps = filter->shape + FILTER_TAPS;
    return tv_view_region(filter,
                          (int64_t[FILTER_RANK]){piece.groups.first, piece.out_channels.first,
                                                 piece.in_channels.first},
                          (int64_t[]){piece.groups.count, piece.out_channels.count,
                                      piece.in_channels.count, taps[0], taps[1], taps[2]},
                          (int64_t[]){1, 1, 1, 1, 1, 1});
}

/* This also describes a single panel, which is one group in FORMAT_LANES. */
struct view tv_packed_view(const struct cpu *cpu, enum filter_format format, char *data,
                           const struct view *filter) {
    struct view view = *filter;
    const int64_t *shape = view.shape;
    view.data = data;
    view.type = cpu->type;
    int64_t stride =
        format == FORMAT_DOTS ? 1 : lanes_pitch(cpu, shape[FILTER_GROUP] * shape[FILTER_OUT]);
    view.strides[FILTER_IN] = stride;
    stride *= shape[FILTER_IN];
    for (int axis = FILTER_RANK - 1; axis >= FILTER_TAPS; stride *= shape[axis--])
        view.strides[axis] = stride;
    view.strides[FILTER_OUT] = format == FORMAT_DOTS ? stride : 1;
    view.strides[FILTER_GROUP] = view.strides[FILTER_OUT] * shape[FILTER_OUT];
    return view;
}

/* An adjoint's taps run backwards. Copies are fast if the plain side runs forwards. */
static void unflip(struct view *plain, struct view *other) {
    for (int axis = FILTER_TAPS; axis < FILTER_RANK; axis++) {
        if (plain->strides[axis] >= 0) continue;
        int64_t taps = plain->shape[axis];
        if (other) *other = tv_view_stepped(other, axis, taps - 1, taps, -1);
        *plain = tv_view_stepped(plain, axis, taps - 1, taps, -1);
    }
}

/* Returns whether the panel's own kernels could do the copy. */
static bool move_panel(const struct cpu *cpu, const struct view *plain, const struct view *panel,
                       bool packing) {
    const struct panel_kernels *kernels =
        SELECT_KERNELS(struct panel_kernels, tv_panel_kernels, cpu->context, cpu->type);
    struct panel_copy copy = {plain->data,
                              panel->data,
                              plain->shape[FILTER_OUT],
                              plain->shape[FILTER_IN],
                              1,
                              plain->strides[FILTER_OUT],
                              plain->strides[FILTER_IN]};
    if (!kernels->pack || plain->type != cpu->type || copy.outputs % cpu->lanes) return false;
    for (int axis = FILTER_RANK - 1; axis >= FILTER_TAPS; copy.taps *= plain->shape[axis--]) {
        if (plain->shape[axis] == 1) continue;
        if (copy.taps == 1) copy.tap_stride = panel->strides[axis];
        if (plain->strides[axis] != copy.taps ||
            panel->strides[axis] != copy.taps * copy.tap_stride)
            return false;
    }
    if (copy.taps == 1) return false;
    if (copy.input_stride == copy.taps && copy.inputs * copy.taps >= cpu->lanes)
        (packing ? kernels->pack : kernels->unpack)(&copy);
    else if (copy.output_stride == copy.taps && packing) kernels->pack_adjoint(&copy);
    else return false;
    return true;
}

static void transfer(const struct cpu *cpu, enum filter_format format, char *buffer,
                     const struct view *filter, struct filter_piece piece, bool packing) {
    int64_t end = piece.out_channels.first + piece.out_channels.count;
    for (; piece.out_channels.first < end; piece.out_channels.first += piece.out_channels.count) {
        if (format == FORMAT_PANELS)
            piece.out_channels.count = min(cpu->nr, end - piece.out_channels.first);
        int64_t bytes = tv_piece_bytes(cpu, format, filter, piece);
        struct view plain = region_of(filter, piece),
                    packed = tv_packed_view(cpu, format, buffer, &plain);
        if (packing && bytes != plain.elements * cpu->size) memset(buffer, 0, bytes);
        unflip(&plain, &packed);
        if (format != FORMAT_PANELS || !move_panel(cpu, &plain, &packed, packing))
            tv_copy_view_serially(cpu->context, packing ? &packed : &plain,
                                  packing ? &plain : &packed);
        buffer += bytes;
    }
}

void tv_pack_piece(const struct cpu *cpu, enum filter_format format, char *to,
                   const struct view *from, struct filter_piece piece) {
    transfer(cpu, format, to, from, piece, true);
}

void tv_unpack_piece(const struct cpu *cpu, enum filter_format format, const struct view *to,
                     const char *from, struct filter_piece piece) {
    transfer(cpu, format, (char *)from, to, piece, false);
}

/* Where a piece starts in the whole filter. */
static int64_t piece_offset(const struct cpu *cpu, enum filter_format format,
                            const struct view *filter, struct filter_piece piece) {
    int64_t before = piece.groups.first * group_width(cpu, format, filter->shape[FILTER_OUT]) +
                     piece.out_channels.first;
    if (format == FORMAT_LANES) return before * cpu->size;
    return before * column_bytes(cpu, format, filter, filter->shape[FILTER_IN]) +
           padded(cpu, piece.out_channels.count) *
               column_bytes(cpu, format, filter, piece.in_channels.first);
}

/* One block of one panel, to or from FORMAT_PAIRS. Returns the least exponent of new pairs. */
static int convert_pairs(const struct cpu *cpu, char *to, struct filter_source from,
                         struct filter_piece block) {
    const struct gemm_kernel *kernel = pairing_kernel(cpu, TRIVET_BF16);
    const struct view *view = from.view;
    int64_t terms = block.in_channels.count, columns = block.out_channels.count;
    int64_t step = padded(cpu, columns) * cpu->size, pair_bytes = divide_up(terms, 2) * step;
    int64_t index[FILTER_RANK] = {block.groups.first, block.out_channels.first,
                                  block.in_channels.first};
    int64_t least = INT_MAX, tap = 0;
    do {
        if (from.pairs)
            kernel->unpair_b(to + tap * terms * step,
                             from.pairs + piece_offset(cpu, FORMAT_PAIRS, view, block) +
                                 tap * pair_bytes,
                             terms, columns);
        else
            least = min(least, kernel->pair_b(to + tap * pair_bytes, step,
                                              (struct plane){element_at(view->type, view->data,
                                                                        view_offset(view, index)),
                                                             view->type, view->strides[FILTER_IN],
                                                             view->strides[FILTER_OUT]},
                                              terms, columns));
        tap++;
    } while (next_index(3, view->shape + FILTER_TAPS, index + FILTER_TAPS));
    return (int)least;
}

static int pack_blocks(const struct cpu *cpu, enum filter_format format, char *to,
                       struct filter_source from, struct filter_piece piece) {
    int64_t least = INT_MAX,
            block = channel_block(cpu, from.view->shape[FILTER_IN], taps_of(from.view));
    if (format > FORMAT_PAIRS) tv_pack_piece(cpu, format, to, from.view, piece);
    for (int64_t output = 0; format <= FORMAT_PAIRS && output < piece.out_channels.count;
         output += cpu->nr) {
        for (int64_t input = 0; input < piece.in_channels.count; input += block) {
            struct filter_piece part = {piece.groups,
                                        span_within(piece.out_channels, output, cpu->nr),
                                        span_within(piece.in_channels, input, block)};
            if (format == FORMAT_PAIRS || from.pairs)
                least = min(least, convert_pairs(cpu, to, from, part));
            else tv_pack_piece(cpu, format, to, from.view, part);
            to += tv_piece_bytes(cpu, format, from.view, part);
        }
    }
    return (int)least;
}

struct packing {
    const struct cpu *cpu;
    enum filter_format format;
    char *to;
    struct filter_source from;
    int64_t bands; /* in a group */
    atomic_int *least_exponent;
};

static void pack_band(const void *untyped, int64_t index, void *slot) {
    (void)slot;
    const struct packing *job = untyped;
    struct filter_piece piece = whole_filter(job->from.view);
    piece.groups = (struct span){index / job->bands, 1};
    piece.out_channels =
        span_within(piece.out_channels, index % job->bands * job->cpu->nc, job->cpu->nc);
    char *to = job->to + piece_offset(job->cpu, job->format, job->from.view, piece);
    lower_to(job->least_exponent, pack_blocks(job->cpu, job->format, to, job->from, piece));
}

int tv_pack_whole_filter(const struct cpu *cpu, enum filter_format format, char *to,
                         struct filter_source from, const struct plan *plan) {
    atomic_int least = INT_MAX;
    const int64_t *shape = from.view->shape;
    struct packing job = {cpu, format, to, from, divide_up(shape[FILTER_OUT], cpu->nc), &least};
    if (format == FORMAT_LANES) tv_pack_piece(cpu, format, to, from.view, whole_filter(from.view));
    else tv_parallel(plan, shape[FILTER_GROUP] * job.bands, pack_band, &job);
    return least;
}

/* Returns whether the problem's filter can be packed in that format. */
static bool find_source(struct filter_source *source, const struct conv_problem *problem,
                        enum filter_format format) {
    const trivet_packed_filter *packed = problem->packed;
    *source = (struct filter_source){&problem->filter};
    if (!packed) return true;
    if (packed->format == FORMAT_PAIRS) source->pairs = packed->panels;
    if (present(&packed->view)) source->view = &packed->view;
    return source->pairs ? format == FORMAT_PANELS
                         : present(&packed->view) && format != FORMAT_PAIRS;
}

static bool has_format(const struct cpu *cpu, const struct conv_problem *problem,
                       enum filter_format format) {
    if (problem->packed)
        return problem->packed->format == (int)format ||
               (format == FORMAT_PANELS && problem->packed->widened);
    if (format != FORMAT_DOTS || problem->filter.type != cpu->type) return false;
    struct view packed = tv_packed_view(cpu, format, NULL, &problem->filter);
    for (int axis = 0; axis < FILTER_RANK; axis++)
        if (packed.shape[axis] > 1 && packed.strides[axis] != problem->filter.strides[axis])
            return false;
    return true;
}

const char *tv_plan_filter(struct filter_plan *filter, const struct cpu *cpu,
                           const struct conv_problem *problem, enum filter_format format,
                           struct filter_piece largest, int64_t uses, struct plan *plan) {
    *filter = (struct filter_plan){format, FILTER_READY};
    if (has_format(cpu, problem, format)) return NULL;
    if (!find_source(&filter->source, problem, format))
        return "cannot use the form that the filter was packed in";
    int64_t whole = tv_piece_bytes(cpu, format, &problem->filter, whole_filter(&problem->filter));
    int64_t piece = tv_piece_bytes(cpu, format, &problem->filter, largest);
    bool shared = uses > MOST_PIECE_USES || piece > MOST_PIECE_BYTES;
    filter->place = shared ? FILTER_SHARED : FILTER_PER_TASK;
    filter->offset =
        shared ? reserve(&plan->shared_bytes, 1, whole) : reserve(&plan->slot_bytes, 1, piece);
    filter->cost = tv_transfer_cost(cpu, format, filter->source.view);
    return NULL;
}

const char *tv_plan_strided_filter(struct filter_plan *filter, const struct cpu *cpu,
                                   const struct conv_problem *problem, struct plan *plan) {
    const trivet_packed_filter *packed = problem->packed;
    bool one_block =
        channel_block(cpu, problem->in_channels, taps_of(&problem->filter)) == problem->in_channels;
    *filter = (struct filter_plan){packed ? (enum filter_format)packed->format : FORMAT_LANES,
                                   FILTER_READY};
    if (packed ? present(&packed->view) || (filter->format == FORMAT_PANELS && one_block)
               : problem->filter.type == cpu->type)
        return NULL;
    if (packed) return "cannot use the form that the filter was packed in";
    return tv_plan_filter(filter, cpu, problem, FORMAT_LANES, whole_filter(&problem->filter),
                          SIZE_LIMIT, plan);
}

void tv_start_filter(const struct cpu *cpu, struct filter_plan *filter,
                     const struct conv_problem *problem, const struct plan *plan) {
    (void)find_source(&filter->source, problem, filter->format);
    filter->least_exponent = problem->packed ? problem->packed->least_exponent : 0;
    filter->whole = problem->packed ? problem->packed->panels : problem->filter.data;
    if (problem->packed && filter->source.pairs && filter->format == FORMAT_PANELS &&
        filter->place == FILTER_READY)
        filter->whole = problem->packed->widened;
    if (filter->place != FILTER_SHARED) return;
    char *whole = (char *)plan->scratch + filter->offset;
    filter->least_exponent = tv_pack_whole_filter(cpu, filter->format, whole, filter->source, plan);
    filter->whole = whole;
}

const char *tv_open_filter(const struct cpu *cpu, const struct filter_plan *filter,
                           struct filter_piece piece, char *slot, int *least_exponent) {
    bool packs = filter->place == FILTER_PER_TASK;
    int least = packs
                    ? pack_blocks(cpu, filter->format, slot + filter->offset, filter->source, piece)
                    : filter->least_exponent;
    if (least_exponent) *least_exponent = least;
    return packs ? slot + filter->offset
                 : filter->whole + piece_offset(cpu, filter->format, filter->source.view, piece);
}

void tv_queue_filter(struct prefetch_queue *queue, const struct cpu *cpu,
                     const struct filter_plan *filter, struct filter_piece piece) {
    const struct view *view = filter->source.view;
    bool packs = filter->place == FILTER_PER_TASK;
    if (packs && !filter->source.pairs) {
        struct view region = region_of(view, piece);
        unflip(&region, NULL);
        tv_queue_view(queue, &region);
        return;
    }
    enum filter_format format = packs ? FORMAT_PAIRS : filter->format;
    queue_bytes(queue, filter->whole + piece_offset(cpu, format, view, piece),
                tv_piece_bytes(cpu, format, view, piece));
}
