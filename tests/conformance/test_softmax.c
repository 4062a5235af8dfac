/* Softmax, its gradient and cross-entropy against the reference, on all kinds of shapes. */
#include "tests/support/softmax_case.h"

#include <math.h>

static struct shape random_shape(struct random *random) {
    struct shape shape = {.rank = (int)random_between(random, 1, 5)};
    int64_t room = 6000;
    for (int turn = 0, start = (int)random_between(random, 0, 4); turn < shape.rank; turn++) {
        int64_t most = RANDOM_PICK(random, 3, 9, 40, 300);
        int64_t size = random_between(random, 1, most < room ? most : room);
        shape.sizes[(start + turn) % shape.rank] = size;
        room /= size;
    }
    if (random_chance(random, 0.02)) shape.sizes[random_between(random, 0, shape.rank - 1)] = 0;
    return shape;
}

static struct softmax_case random_case(struct random *random, bool several_axes) {
    static const double scales[] = {1, 1, 1, 1, 0.125, 0.0883883, 3.7, -1, -0.3, 0};
    struct softmax_case test = softmax_over(random_shape(random), 0);
    test.axis = (int)random_between(random, 0, test.shape.rank - 1);
    if (several_axes && random_chance(random, 0.3))
        test.axis_count = (int)random_between(random, 1, test.shape.rank - test.axis);
    test.type = random_float_type(random);
    test.algorithm = (trivet_softmax_algorithm)random_between(random, 0, TRIVET_SOFTMAX_LOG);
    test.scale = scales[random_between(random, 0, LENGTH(scales) - 1)];
    if (random_chance(random, 0.3)) test.alpha = 2 * random_normal(random);
    if (random_chance(random, 0.2)) test.beta = random_normal(random);
    test.zero_masked = random_chance(random, 0.5);
    test.in_place = random_chance(random, 0.2);
    test.in_layout = test.dy_layout = test.out_layout = random_layout(random, false);
    if (!test.in_place && random_chance(random, 0.4)) {
        test.in_layout = random_layout(random, true);
        test.dy_layout = random_layout(random, true);
    }
    return test;
}

/* Logits of any spread and mean, at times with masks, masked groups, ties, NaN or infinity. */
static struct twin *random_logits(struct rig *rig, const struct softmax_case *test) {
    struct random *random = &rig->random;
    double mean = (double)RANDOM_PICK(random, 0, 0, 50, -3000);
    double deviation = (double)RANDOM_PICK(random, 1, 4, 30);
    struct twin *x = rig_input(rig, "x", test->type, test->shape, test->in_layout, mean, deviation);
    if (!x->elements || test->in_layout == LAYOUT_BROADCAST || random_chance(random, 0.6)) return x;
    double *values = twin_read(rig, x, EXACT), masked = random_chance(random, 0.5) ? 0.3 : 0;
    for (int64_t i = 0; i < x->elements; i++)
        values[i] = random_chance(random, masked) ? -INFINITY : round(values[i]);
    int64_t length = group_length(test),
            group = random_between(random, 0, x->elements / length - 1);
    for (int64_t i = 0; i < length; i++) values[member_position(test, group, i)] = -INFINITY;
    if (random_chance(random, 0.5))
        values[random_between(random, 0, x->elements - 1)] =
            random_chance(random, 0.5) ? INFINITY : NAN;
    twin_write(rig, x, values);
    return x;
}

static void random_forward(struct rig *rig) {
    struct softmax_case test = random_case(&rig->random, true);
    check_softmax(rig, &test, random_logits(rig, &test));
}

/* y is any data: the formula does not assume that it came from softmax. */
static void random_backward(struct rig *rig) {
    struct softmax_case test = random_case(&rig->random, true);
    struct twin *y = softmax_input(rig, &test, "y", test.in_layout, 1);
    check_softmax_backward(rig, &test, y, softmax_input(rig, &test, "dy", test.dy_layout, 1));
}

static void random_cross_entropy(struct rig *rig) {
    struct random *random = &rig->random;
    struct softmax_case test = random_case(random, false);
    int64_t ignored = RANDOM_PICK(random, -100, 0, 255), outputs = random_between(random, 1, 3);
    struct twin *x = random_logits(rig, &test), *loss = NULL, *dx = NULL;
    struct twin *labels = random_labels(rig, &test, random_layout(random, false), ignored);
    trivet_type type =
        test.type != TRIVET_F64 && random_chance(random, 0.5) ? TRIVET_F32 : test.type;
    if (outputs & 1)
        loss = rig_output(rig, "loss", type, labels_shape(&test), random_layout(random, false));
    if (outputs & 2) dx = test.in_place ? x : softmax_output(rig, &test, "dx");
    check_cross_entropy(rig, &test, x, labels, ignored, loss, dx);
}

static void forward_with_any_options(void **state) { for_each_seed(*state, 500, random_forward); }
static void backward_with_any_options(void **state) { for_each_seed(*state, 300, random_backward); }

static void cross_entropy_with_any_options(void **state) {
    for_each_seed(*state, 300, random_cross_entropy);
}

/* The rig puts every tensor against a guard page. */
static void check_shape(struct rig *rig, struct shape shape, trivet_type type) {
    struct softmax_case test = softmax_over(shape, 1);
    rig_reset(rig, (uint64_t)(group_length(&test) * 1000 + member_step(&test)));
    test.type = type;
    test.in_place = random_chance(&rig->random, 0.3);
    check_softmax_passes(rig, test);
    if (rig->failure[0])
        fail_msg("%d x %d x %d: %s", (int)shape.sizes[0], (int)shape.sizes[1],
                 (int)member_step(&test), rig->failure);
}

static trivet_type type_by_turns(int64_t turn) { return turn % 5 == 3 ? TRIVET_F64 : TRIVET_F32; }

static void rows_of_every_length_around_the_vectors(void **state) {
    for (int64_t length = 1; length <= 258; length += length > (slow_lane() ? 18 : 131) ? 7 : 1) {
        check_shape(*state, SHAPE_OF(1 + length % (length < 70 ? 19 : 4), length), TRIVET_F32);
        if (length < 42) check_shape(*state, SHAPE_OF(1 + length % 7, length), TRIVET_F64);
        if (length < 36 || length > 250)
            check_shape(*state, SHAPE_OF(2, length), length % 2 ? TRIVET_F16 : TRIVET_BF16);
    }
}

/* Enough of them to be turned into columns, in whole squares and with some left over. */
static void many_short_rows_of_every_length(void **state) {
    const trivet_type others[] = {TRIVET_F64, TRIVET_F16, TRIVET_BF16};
    for (int64_t length = 1; length <= 34; length += slow_lane() ? 3 : 1) {
        int64_t rows = length % 3 ? 33 + length % 7 : 48;
        check_shape(*state, SHAPE_OF(rows, length), TRIVET_F32);
        if (length < 19) check_shape(*state, SHAPE_OF(rows, length), others[length % 3]);
    }
}

static void rows_of_lengths_around_the_blocks(void **state) {
    for (int64_t block = 256; block <= (slow_lane() ? 1024 : 4096); block *= 2)
        for (int64_t length = block - 1; length <= block + 1; length++)
            check_shape(*state, SHAPE_OF(block > 512 ? 2 : 5, length), type_by_turns(length));
}

static void columns_of_every_width_and_length(void **state) {
    for (int64_t width = 2; width <= 131; width += slow_lane() && width > 18 ? 7 : 1)
        check_shape(*state, SHAPE_OF(2, 1 + width % (width < 70 ? 35 : 5), width),
                    type_by_turns(width));
    for (int64_t width = 2; width <= 33; width += slow_lane() ? 5 : 1)
        check_shape(*state, SHAPE_OF(2, 400 / width + 17, width), type_by_turns(width));
    for (int64_t width = 2; width <= 9; width++)
        check_shape(*state, SHAPE_OF(37, 12 - width, width), type_by_turns(width));
}

/* The kernel then works from a copy of each panel. */
static void columns_whose_rows_crowd_the_cache(void **state) {
    if (slow_lane()) skip();
    check_shape(*state, SHAPE_OF(1, 65, 4096), TRIVET_F32);
    check_shape(*state, SHAPE_OF(1, 17, 8192), TRIVET_F64);
}

/* Just long enough to be split whatever the caches, in one band and in several. */
static void groups_in_several_pieces(void **state) {
    const struct shape shapes[] = {SHAPE_OF(1, 65537), SHAPE_OF(1, 4099, 17),
                                   SHAPE_OF(1, 33001, 2)};
    for (int i = 0; i < (slow_lane() ? 2 : LENGTH(shapes)); i++)
        check_shape(*state, shapes[i], TRIVET_F32);
    if (slow_lane()) return;
    struct softmax_case test = softmax_over(SHAPE_OF(1, 65601), 1);
    test.type = TRIVET_BF16;
    test.scale = -0.7;
    test.alpha = test.beta = 0.5;
    check_softmax_passes(*state, test);
    test.beta = 0;
    struct twin *y = softmax_input(*state, &test, "y", LAYOUT_NCHW, 0.01);
    check_softmax_backward(*state, &test, y, softmax_input(*state, &test, "dy", LAYOUT_NCHW, 1));
    assert_rig((struct rig *)*state);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(forward_with_any_options),
        RIG_TEST(backward_with_any_options),
        RIG_TEST(cross_entropy_with_any_options),
        RIG_TEST(rows_of_every_length_around_the_vectors),
        RIG_TEST(many_short_rows_of_every_length),
        RIG_TEST(rows_of_lengths_around_the_blocks),
        RIG_TEST(columns_of_every_width_and_length),
        RIG_TEST(columns_whose_rows_crowd_the_cache),
        RIG_TEST(groups_in_several_pieces),
    };
    return RUN_TESTS(tests);
}
