/* Geometry that random cases seldom reach, under every algorithm and in all three passes. */
#include "tests/support/conv_case.h"

struct layer {
    struct shape x, filter;
    int64_t groups, stride, dilation, padding;
};

static struct conv_case case_of(const struct layer *layer, enum layout layout) {
    struct conv_case test = plain_conv_case(layer->x, layer->filter, layout);
    test.geometry.groups = layer->groups;
    for (int axis = 0; axis < layer->x.rank - 2; axis++) {
        test.geometry.stride[axis] = layer->stride;
        test.geometry.dilation[axis] = layer->dilation;
        test.geometry.pad_begin[axis] = test.geometry.pad_end[axis] = layer->padding;
    }
    return test;
}

static struct layer current;

static void random_call(struct rig *rig) {
    struct random *random = &rig->random;
    struct conv_case test = case_of(&current, (enum layout)random_between(random, 0, 1));
    test.type = test.filter_type = test.bias_type =
        (trivet_type)RANDOM_PICK(random, TRIVET_F32, TRIVET_F32, TRIVET_BF16);
    pretend_random_machine(rig);
    check_conv_case(rig, (struct conv_case[]){conv_gradient(test, DX)});
    check_conv_case(rig, (struct conv_case[]){conv_gradient(test, DFILTER)});
    test.has[BIAS] = true;
    test.packed = random_chance(random, 0.5);
    check_conv_case(rig, &test);
}

/* These are the CPU's algorithms' cases. */
static void need_host_memory(void **state) {
    const struct rig *rig = *state;
    if (trivet_context_describe(rig->contexts[TESTED])->memory != TRIVET_MEMORY_HOST) skip();
}

static void check_layer(void **state, struct layer layer) {
    need_host_memory(state);
    current = layer;
    for_each_seed(*state, 3, random_call);
}

static void a_filter_that_spans_an_axis(void **state) {
    check_layer(state, (struct layer){{4, {2, 1, 9, 70}}, {4, {6, 1, 5, 70}}, 1, 1, 1, 0});
    check_layer(state, (struct layer){{4, {3, 24, 5, 5}}, {4, {40, 24, 5, 5}}, 1, 1, 1, 0});
}

static void a_long_stride(void **state) {
    check_layer(state, (struct layer){{3, {2, 1, 3000}}, {3, {10, 1, 147}}, 1, 100, 1, 0});
    check_layer(state, (struct layer){{3, {1, 5, 900}}, {3, {7, 5, 64}}, 1, 16, 1, 32});
    check_layer(state, (struct layer){{4, {1, 8, 4, 4}}, {4, {8, 1, 3, 3}}, 8, 1LL << 33, 1, 1});
}

static void more_taps_than_one_register_sums(void **state) {
    check_layer(state, (struct layer){{4, {1, 18, 15, 9}}, {4, {18, 1, 23, 23}}, 18, 1, 1, 11});
    check_layer(state, (struct layer){{3, {1, 16, 40}}, {3, {16, 1, 601}}, 16, 1, 1, 300});
    check_layer(state, (struct layer){{4, {1, 2, 27, 27}}, {4, {3, 2, 25, 25}}, 1, 1, 1, 0});
}

/* Its taps make more ranges than are planned one by one. */
static void the_gradient_of_a_huge_filter(void **state) {
    need_host_memory(state);
    struct layer layer = {{3, {1, 1, 16703}}, {3, {1, 1, 16700}}, 1, 1, 1, 0};
    check_conv_case(*state,
                    (struct conv_case[]){conv_gradient(case_of(&layer, LAYOUT_NHWC), DFILTER)});
}

static void windows_that_are_mostly_padding(void **state) {
    check_layer(state, (struct layer){{4, {1, 20, 9, 9}}, {4, {18, 20, 3, 3}}, 1, 1, 12, 12});
    check_layer(state, (struct layer){{4, {2, 32, 9, 11}}, {4, {32, 1, 3, 3}}, 32, 1, 6, 6});
}

static void a_window_too_large_to_stage(void **state) {
    need_host_memory(state);
    struct layer layer = {{4, {1, 600, 39, 39}}, {4, {1, 600, 2, 2}}, 1, 1, 37, 0};
    check_conv_case(*state, (struct conv_case[]){case_of(&layer, LAYOUT_NCHW)});
}

/* Heights and widths that leave each size of tile, for the filters whose loops are unrolled. */
static void depthwise_3x3_in_every_tile(void **state) {
    for (int64_t height = 8; height <= 14; height++)
        check_layer(state, (struct layer){{4, {1, 32, height * (1 + height % 2), height + 1}},
                                          {4, {32, 1, 3, 3}},
                                          32,
                                          1 + height % 2,
                                          1,
                                          1});
}

/* The rows of such a filter get a longer pitch, and the widest inputs are staged. */
static void channels_that_crowd_the_cache(void **state) {
    need_host_memory(state);
    const struct layer layers[] = {{{4, {2, 1024, 5, 6}}, {4, {1024, 1, 3, 3}}, 1024, 1, 1, 1},
                                   {{4, {1, 512, 7, 5}}, {4, {512, 1, 5, 5}}, 512, 2, 1, 2},
                                   {{4, {1, 1024, 4, 4}}, {4, {1024, 4, 3, 3}}, 256, 1, 1, 1},
                                   {{4, {1, 136, 6, 7}}, {4, {136, 8, 3, 3}}, 17, 1, 1, 1},
                                   {{4, {1, 64, 6, 18}}, {4, {128, 2, 3, 3}}, 32, 1, 1, 1}};
    for (int i = 0; i < 2 * LENGTH(layers); i++) {
        struct conv_case test = case_of(&layers[i / 2], i % 2 ? LAYOUT_NHWC : LAYOUT_NCHW);
        check_conv_case(*state, (struct conv_case[]){conv_gradient(test, DX)});
        check_conv_case(*state, (struct conv_case[]){conv_gradient(test, DFILTER)});
        check_conv_case(*state, &test);
        test.packed = true;
        check_conv_case(*state, &test);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_filter_that_spans_an_axis),      RIG_TEST(a_long_stride),
        RIG_TEST(more_taps_than_one_register_sums), RIG_TEST(the_gradient_of_a_huge_filter),
        RIG_TEST(windows_that_are_mostly_padding),  RIG_TEST(a_window_too_large_to_stage),
        RIG_TEST(depthwise_3x3_in_every_tile),      RIG_TEST(channels_that_crowd_the_cache),
    };
    return RUN_TESTS(tests);
}
