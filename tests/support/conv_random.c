/* Making up convolutions. */
#include "conv_case.h"

#include "core/context.h"

#include <math.h>

struct conv_case plain_conv_case(struct shape x, struct shape filter, enum layout layout) {
    struct conv_case test = {.x = x,
                             .filter = filter,
                             .geometry = trivet_conv_geometry_defaults(),
                             .has = {[X] = true, [FILTER] = true, [Y] = true},
                             .alpha = 1,
                             .residual_scale = 1,
                             .bound = 2e-5};
    for (int role = 0; role < CONV_ROLES; role++) test.layouts[role] = layout;
    return test;
}

struct conv_case conv_gradient(struct conv_case test, enum conv_role gradient) {
    test.has[Y] = false;
    test.has[DY] = test.has[gradient] = true;
    return test;
}

/* From 1 to `most`, evenly on a logarithmic scale. */
static int64_t random_size(struct random *random, int64_t most) {
    return most < 1 ? 1 : (int64_t)exp(random_uniform(random) * log((double)most + 1));
}

/* Kernels have paths for whole vectors, and for the remainders on either side of them. */
static int64_t random_channels(struct random *random, int64_t most) {
    int64_t channels = random_size(random, most), unit = RANDOM_PICK(random, 1, 1, 8, 16, 64);
    if (random_chance(random, 0.5)) channels = random_between(random, 1, most < 1 ? 1 : most);
    if (channels <= unit) return channels;
    return channels / unit * unit + RANDOM_PICK(random, 0, 0, 0, 1, -1);
}

/* Half of the windows are those of real networks, which have the fast paths. Returns the taps. */
static int64_t choose_windows(struct random *random, struct conv_case *test) {
    trivet_conv_geometry *geometry = &test->geometry;
    int axes = test->x.rank - 2;
    bool usual = random_chance(random, 0.6), padded = random_chance(random, 0.75);
    bool centred = usual && random_chance(random, 0.75);
    int64_t taps = RANDOM_PICK(random, 1, 1, 3, 3, 3, 3, 3, 3, 2, 4, 5, 5, axes == 3 ? 3 : 7);
    int64_t stride = RANDOM_PICK(random, 1, 1, 1, 2), all_taps = 1;
    int64_t dilation = RANDOM_PICK(random, 1, 1, 1, 1, 1, 1, 2, 3);
    for (int axis = 0; axis < axes; axis++) {
        if (!usual) {
            taps = RANDOM_PICK(random, 1, 1, 2, 3, 3, 4, 5, axes == 3 ? 3 : 7);
            if (random_chance(random, axes == 1 ? 0.4 : 0.05)) taps = random_between(random, 6, 33);
            stride = RANDOM_PICK(random, 1, 1, 1, 2, 2, 3, axes == 3 ? 1 : 5);
            dilation = RANDOM_PICK(random, 1, 1, 1, 2, 3, axes == 1 ? 40 : 1);
        }
        int64_t reach = (taps - 1) * dilation;
        test->filter.sizes[2 + axis] = taps;
        geometry->stride[axis] = stride;
        geometry->dilation[axis] = dilation;
        geometry->pad_begin[axis] = centred ? reach / 2 : random_between(random, 0, reach + 2);
        geometry->pad_end[axis] = centred ? reach / 2 : random_between(random, 0, reach + 2);
        if (!padded) geometry->pad_begin[axis] = geometry->pad_end[axis] = 0;
        if (geometry->transposed)
            geometry->output_padding[axis] =
                random_between(random, 0, (stride > dilation ? stride : dilation) - 1);
        all_taps *= taps;
    }
    if (random_chance(random, 0.2))
        geometry->padding = (trivet_padding)random_between(random, 1, TRIVET_PAD_SAME_LOWER);
    return all_taps;
}

/* Dense, with a few channels on one side, depthwise, or in groups; up to `pairs` in the filter. */
static void choose_channels(struct random *random, struct conv_case *test, int64_t pairs) {
    int64_t groups = 1, first, second;
    switch (random_between(random, 0, 9)) {
    case 0:
        first = random_between(random, 1, 4);
        second = random_channels(random, min(pairs / first, 200));
        break;
    case 1:
    case 2:
        first = 1;
        second = RANDOM_PICK(random, 1, 1, 1, 1, 2, 3);
        groups = random_channels(random, min(pairs / second, 300));
        break;
    case 3:
    case 4:
        first = RANDOM_PICK(random, 2, 3, 4, 4, 8, 8, 16, 24, 33);
        second = random_chance(random, 0.5) ? first : random_size(random, 40);
        groups = 1 + random_size(random, min(pairs / (first * second), 32));
        break;
    default:
        first = random_channels(random, (int64_t)sqrt((double)pairs));
        second = random_channels(random, min(pairs / first, 2100));
    }
    bool swapped = random_chance(random, 0.5);
    test->geometry.groups = groups;
    test->filter.sizes[0] = groups * (swapped ? first : second);
    test->filter.sizes[1] = swapped ? second : first;
    test->x.sizes[1] =
        test->geometry.transposed ? test->filter.sizes[0] : groups * test->filter.sizes[1];
}

/* A layer that halves or doubles an image: strides within the window, and whole vectors. */
static int64_t make_resampling(struct random *random, struct conv_case *test, int64_t work) {
    trivet_conv_geometry *geometry = &test->geometry;
    int64_t all_taps = 1, groups = geometry->groups = RANDOM_PICK(random, 1, 1, 1, 2);
    for (int axis = 0; axis < test->x.rank - 2; axis++) {
        int64_t stride = geometry->stride[axis] = RANDOM_PICK(random, 2, 2, 2, 2, 1, 3);
        all_taps *= test->filter.sizes[2 + axis] = stride + RANDOM_PICK(random, 0, 1, 1, 1, 2, 3);
        geometry->dilation[axis] = 1;
        geometry->pad_begin[axis] = random_between(random, 0, 2);
        geometry->pad_end[axis] = random_between(random, 0, 2);
        geometry->output_padding[axis] %= stride;
    }
    int64_t most = (int64_t)sqrt((double)work / (double)(100 * all_taps));
    test->filter.sizes[0] = groups * (11 + random_size(random, most));
    test->filter.sizes[1] = 11 + random_size(random, most);
    test->x.sizes[1] =
        geometry->transposed ? test->filter.sizes[0] : groups * test->filter.sizes[1];
    return all_taps;
}

/* Sets x's size on one axis so that the window takes about this many positions. */
static void fit_axis(struct random *random, struct conv_case *test, int axis, int64_t positions) {
    trivet_conv_geometry *geometry = &test->geometry;
    int64_t stride = geometry->stride[axis];
    int64_t extent = (test->filter.sizes[2 + axis] - 1) * geometry->dilation[axis] + 1;
    int64_t span = (positions - 1) * stride + extent;
    int64_t padding = geometry->pad_begin[axis] + geometry->pad_end[axis];
    if (geometry->padding != TRIVET_PAD_EXPLICIT)
        padding = geometry->padding == TRIVET_PAD_VALID ? 0 : extent - 1;
    if (geometry->transposed) {
        if (padding >= span) geometry->pad_begin[axis] = geometry->pad_end[axis] = 0;
        test->x.sizes[2 + axis] = positions;
    } else {
        int64_t size = span - padding + random_between(random, 0, stride - 1);
        test->x.sizes[2 + axis] = size > 0 ? size : 1;
    }
}

static void choose_sizes(struct random *random, struct conv_case *test, int64_t positions) {
    int axes = test->x.rank - 2, start = (int)random_between(random, 0, 2);
    positions = random_chance(random, 0.2) ? random_size(random, positions) : positions;
    int64_t batch = random_chance(random, 0.1) ? random_size(random, positions)
                                               : RANDOM_PICK(random, 1, 1, 2, 3);
    test->x.sizes[0] = random_chance(random, 0.01) ? 0 : batch;
    positions = positions / batch + 1;
    for (int turn = 0; turn < axes; turn++) {
        int64_t even = (int64_t)pow((double)positions, 1.0 / (axes - turn));
        int64_t size = random_chance(random, 0.2) ? random_size(random, positions)
                                                  : random_between(random, (even + 1) / 2, even);
        fit_axis(random, test, (start + turn) % axes, size);
        positions /= size;
    }
}

/* A dense layer written as a convolution: on most axes, the window takes a single position. */
static void make_spanning(struct random *random, struct conv_case *test) {
    trivet_conv_geometry *geometry = &test->geometry;
    enum layout layout = random_chance(random, 0.6) ? LAYOUT_NCHW : LAYOUT_NHWC;
    for (int role = 0; role < CONV_ROLES; role++)
        if (random_chance(random, 0.97)) test->layouts[role] = layout;
    geometry->padding = TRIVET_PAD_EXPLICIT;
    for (int axis = 0; axis < test->x.rank - 2; axis++) {
        geometry->pad_begin[axis] = geometry->pad_end[axis] = geometry->output_padding[axis] = 0;
        geometry->dilation[axis] = 1;
        test->x.sizes[2 + axis] = (geometry->transposed ? 1 : test->filter.sizes[2 + axis]) +
                                  RANDOM_PICK(random, 0, 0, 0, 0, 0, 0, 0, 3);
    }
}

static void choose_layouts(struct random *random, struct conv_case *test) {
    bool alike = random_chance(random, 0.6);
    enum layout common = random_layout(random, false);
    for (int role = 0; role < CONV_ROLES; role++)
        test->layouts[role] = alike ? common : random_layout(random, role < Y);
}

static void choose_epilogue(struct random *random, struct conv_case *test) {
    if (random_chance(random, 0.6))
        test->activation = random_chance(random, 0.3)
                               ? TRIVET_RELU
                               : (trivet_activation)random_between(random, 1, TRIVET_GELU);
    test->activation_parameter = test->activation == TRIVET_LEAKY_RELU
                                     ? (double)RANDOM_PICK(random, 1, 2, -3) / 10
                                     : (double)random_between(random, 1, 8) / 4;
    if (random_chance(random, 0.3)) test->alpha = 2 * random_normal(random);
    if (random_chance(random, 0.4)) test->residual_scale = random_normal(random);
    if (random_chance(random, 0.03)) test->residual_scale = 0;
    test->residual_after_activation = random_chance(random, 0.3);
}

static void choose_forward_options(struct random *random, struct conv_case *test) {
    test->has[BIAS] = random_chance(random, 0.5);
    test->has[RESIDUAL] = random_chance(random, 0.4);
    test->has[PRE_ACTIVATION] = random_chance(random, 0.15);
    test->has[STATISTICS] = random_chance(random, 0.2);
    test->packed = random_chance(random, 0.35);
    test->packed_for_any = random_chance(random, 0.4);
    if (random_chance(random, 0.85)) {
        test->in_place = test->has[RESIDUAL] && random_chance(random, 0.4);
        return;
    }
    int parts = (int)random_between(random, 2, MOST_PARTS);
    int64_t left = conv_y_shape(test).sizes[1];
    for (int part = 0; part < parts; part++) {
        test->has[Y + part] = true;
        test->part_channels[part] = part == parts - 1 ? left : random_between(random, 0, left);
        left -= test->part_channels[part];
    }
}

static void choose_backward_options(struct random *random, struct conv_case *test) {
    int64_t wanted = random_between(random, 0, 19);
    *test = conv_gradient(*test, wanted < 9 ? DX : wanted < 19 ? DFILTER : DBIAS);
    test->has[DX] |= wanted == 9 || wanted == 10;
    test->has[DBIAS] |= random_chance(random, 0.3);
    test->has[DRESIDUAL] = random_chance(random, 0.2);
    test->has[X] = test->has[DFILTER] || random_chance(random, 0.3);
    test->has[FILTER] = test->has[DX] || random_chance(random, 0.3);
    for (int role = DX; role <= DRESIDUAL; role++)
        if (random_chance(random, 0.3))
            test->betas[role] = random_chance(random, 0.5) ? 1 : random_normal(random);
    if (random_chance(random, 0.3)) test->activation = TRIVET_IDENTITY;
    test->has[GATE] = test->activation != TRIVET_IDENTITY;
    test->gate_is_output =
        !trivet_activation_needs_input(test->activation, test->activation_parameter) &&
        !test->residual_after_activation && random_chance(random, 0.6);
}

struct conv_case random_conv_case(struct random *random, bool backward, int64_t work) {
    struct shape unsized = {.rank = (int)RANDOM_PICK(random, 3, 4, 4, 4, 4, 5)};
    struct conv_case test = plain_conv_case(unsized, unsized, LAYOUT_NCHW);
    test.geometry.transposed = random_chance(random, 0.2);
    int64_t taps = choose_windows(random, &test), spread = 1;
    bool resampling = random_chance(random, 0.17);
    if (resampling) taps = make_resampling(random, &test, work);
    else choose_channels(random, &test, work / taps / RANDOM_PICK(random, 60, 150, 600) + 2);

    /* Making and comparing an element takes as long as some 60 multiply-adds of the reference. */
    for (int axis = 0; axis < unsized.rank - 2; axis++) spread *= test.geometry.stride[axis];
    int64_t outer = test.filter.sizes[0], inner = test.filter.sizes[1];
    int64_t elements = outer + spread * test.geometry.groups * inner;
    choose_sizes(random, &test, work / (outer * inner * taps + 60 * elements) + 1);

    test.type = random_float_type(random);
    bool narrow = trivet_type_size(test.type) == 2;
    test.filter_type = narrow && random_chance(random, 0.4) ? TRIVET_F32 : test.type;
    test.bias_type = narrow && random_chance(random, 0.5) ? TRIVET_F32 : test.type;
    choose_layouts(random, &test);
    for (int role = 0; resampling && role < CONV_ROLES; role++)
        if (role != FILTER && role != DFILTER && random_chance(random, 0.95))
            test.layouts[role] = random_chance(random, 0.8) ? LAYOUT_NHWC : LAYOUT_NHWC_CROP;
    if (resampling && random_chance(random, 0.3)) make_spanning(random, &test);
    if (random_chance(random, 0.75)) choose_epilogue(random, &test);
    if (backward) choose_backward_options(random, &test);
    else choose_forward_options(random, &test);
    return test;
}

void pretend_spare_adders(struct rig *rig, bool spare) {
    unsigned *features = &rig->contexts[TESTED]->features;
    *features = spare ? *features | FEATURE_SPARE_ADDERS : *features & ~FEATURE_SPARE_ADDERS;
}

void pretend_random_machine(struct rig *rig) {
    rig->contexts[TESTED]->l2_bytes = RANDOM_PICK(&rig->random, 8, 32, 128, 512, 1024, 2048) << 10;
    rig->contexts[TESTED]->l3_bytes = RANDOM_PICK(&rig->random, 4, 256, 32768) << 10;
    pretend_spare_adders(rig, random_chance(&rig->random, 0.5));
    pretend_many_processors(rig->contexts[TESTED]);
    if (rig->contexts[TESTED]->isa == ISA_PORTABLE) /* which stands in for the instruction */
        rig->contexts[TESTED]->features |= FEATURE_FAST_BF16;
}
