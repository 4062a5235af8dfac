/* The graph: worked values, what it fuses, its rules and its promises. The tests in tests/onnx
 * judge its operations, fusions and layouts, against ONNX Runtime. */
#include "sample_graph.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static void list_step(void *text, const trivet_step *step) {
    sprintf((char *)text + strlen(text), "%s:%s ", step->name, step->operation);
}

static void a_block_becomes_two_calls_at_any_size_and_layout(void **state) {
    (void)state;
    trivet_context *context = open_with_threads(2);
    trivet_graph *graph;
    assert_ok(build_block(context, 0, &graph));
    struct block_run run;
    for (int turn = 0; turn < 20; turn++) {
        char steps[200] = "";
        prepare_block(&run, 1 + turn % 5, 2 + turn % 3,
                      turn % 2 ? TRIVET_CHANNELS_LAST : TRIVET_CHANNELS_FIRST);
        run.args.report = list_step;
        run.args.report_user = steps;
        assert_ok(trivet_graph_run(context, graph, &run.args));
        assert_true(block_is_right(&run));
        assert_string_equal(steps, "first:conv+add+relu :add ");
    }
    trivet_graph_destroy(graph);
    trivet_context_destroy(context);
}

static void outputs_are_described_or_allocated_on_request(void **state) {
    (void)state;
    struct ledger ledger = {0};
    trivet_context_options options = ledger_options(&ledger);
    trivet_context *context = open_context(&options);
    trivet_graph *graph;
    struct block_run run;
    assert_ok(build_block(context, 0, &graph));
    prepare_block(&run, 3, 5, TRIVET_CHANNELS_FIRST);
    run.output = (trivet_tensor){0};
    run.args.shapes_only = true;
    assert_ok(trivet_graph_run(context, graph, &run.args));
    assert_null(run.output.data);
    assert_int_equal(trivet_tensor_elements(&run.output), 2 * CHANNELS * 15);
    run.args.shapes_only = false;
    assert_ok(trivet_graph_run(context, graph, &run.args));
    assert_true(block_is_right(&run));

    int requests = ledger.requests;
    assert_ok(trivet_graph_run(context, graph, &run.args));
    assert_int_equal(ledger.requests, requests);
    trivet_release(context, &run.output);
    trivet_context_destroy(context);
    trivet_graph_destroy(graph);
    assert_int_equal(ledger.live_bytes, 0);
}

static void memory_stays_flat_over_many_sizes(void **state) {
    (void)state;
    struct ledger ledger = {0};
    trivet_context_options options = ledger_options(&ledger);
    trivet_context *context = open_context(&options);
    trivet_graph *graph;
    struct block_run run;
    assert_ok(build_block(context, 0, &graph));
    size_t settled = 0;
    for (int size = MOST_SIDE * MOST_SIDE; size > 0; size--) {
        prepare_block(&run, 1, size, TRIVET_CHANNELS_FIRST);
        assert_ok(trivet_graph_run(context, graph, &run.args));
        if (size == MOST_SIDE * MOST_SIDE - 4) settled = ledger.live_bytes;
    }
    assert_int_equal(ledger.live_bytes, settled);
    trivet_graph_destroy(graph);
    trivet_context_destroy(context);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    trivet_status status = TRIVET_OUT_OF_MEMORY;
    for (int failing = 2; status != TRIVET_OK; failing++) {
        struct ledger ledger = {0};
        trivet_context_options options = ledger_options(&ledger);
        trivet_context *context = open_context(&options);
        trivet_graph *graph;
        struct block_run run;
        prepare_block(&run, 3, 5, TRIVET_CHANNELS_FIRST);
        run.output.data = NULL;
        ledger = (struct ledger){1, failing, ledger.live_bytes};
        if ((status = build_block(context, 0, &graph)) == TRIVET_OK &&
            (status = trivet_graph_run(context, graph, &run.args)) != TRIVET_OK) {
            assert_null(run.output.data);
            assert_ok(trivet_graph_run(context, graph, &run.args));
        }
        assert_int_equal(status, ledger.requests >= failing ? TRIVET_OUT_OF_MEMORY : TRIVET_OK);
        assert_true(!run.output.data || block_is_right(&run));
        trivet_release(context, &run.output);
        trivet_graph_destroy(graph);
        trivet_context_destroy(context);
        assert_int_equal(ledger.live_bytes, 0);
    }
}

static void *run_many(void *graph) {
    trivet_context_options options = trivet_context_defaults();
    options.threads = 1;
    trivet_context *context;
    struct block_run run;
    bool right = trivet_context_create(&options, &context) == TRIVET_OK;
    for (int turn = 0; turn < 200 && right; turn++) {
        prepare_block(&run, MOST_SIDE, 1 + turn % 5, TRIVET_CHANNELS_LAST);
        right = trivet_graph_run(context, graph, &run.args) == TRIVET_OK && block_is_right(&run);
    }
    trivet_context_destroy(context);
    return right ? graph : NULL;
}

static void threads_share_a_graph(void **state) {
    (void)state;
    trivet_context *context = open_with_threads(1);
    trivet_graph *graph;
    pthread_t threads[4];
    assert_ok(build_block(context, 0, &graph));
    for (int i = 0; i < LENGTH(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_many, graph), 0);
    for (int i = 0; i < LENGTH(threads); i++) {
        void *result;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    trivet_graph_destroy(graph);
    trivet_context_destroy(context);
}

static void a_shape_may_follow_the_values_of_an_input(void **state) {
    (void)state;
    trivet_context *context = open_with_threads(1);
    struct builder b = begin_graph(context, 1 << 20);
    trivet_value count = add_graph_input(&b, "count", TRIVET_S64, (struct shape){0});
    trivet_node range =
        node_of(TRIVET_OP_RANGE, 0, add_constant(&b, TRIVET_S64, (struct shape){0}, &(int64_t){0}),
                add_op(&b, TRIVET_OP_BINARY, TRIVET_MULTIPLY, count, count));
    range.inputs[2] = count;
    assert_ok(finish_graph(context, &b, add_node(&b, range)));
    int64_t value;
    trivet_tensor given = {&value, .type = TRIVET_S64}, y = {0};
    trivet_graph_run_args args = trivet_graph_run_defaults();
    args.inputs = &given;
    args.outputs = &y;
    for (int turn = 0; turn < 8; turn++) {
        value = 2 + turn % 2 + turn / 4;
        assert_ok(trivet_graph_run(context, b.graph, &args));
        assert_int_equal(y.shape[0], value);
        assert_int_equal(((int64_t *)y.data)[value - 1], value * (value - 1));
        trivet_release(context, &y);
    }
    value = 1 << 20;
    assert_fails(trivet_graph_run(context, b.graph, &args), TRIVET_OUT_OF_MEMORY,
                 "memory_limit is 1048576");
    trivet_graph_destroy(b.graph);
    trivet_context_destroy(context);
}

static void bad_nodes_are_refused(void **state) {
    (void)state;
    trivet_context *context = open_with_threads(1);
    struct builder b = begin_graph(context, 0);
    trivet_value x = add_graph_input(&b, "x", TRIVET_F32, (struct shape){1, {-1}}), y;
    trivet_value whole = add_graph_input(&b, "n", TRIVET_S32, (struct shape){0});
    const struct {
        trivet_node node;
        const char *message;
    } cases[] = {{node_of((trivet_op)99, 0, x, 0), "op is 99"},
                 {node_of(TRIVET_OP_BINARY, 0, x, 0), "binary: input 1 is missing"},
                 {node_of(TRIVET_OP_BINARY, 0, x, 7), "7 is no value"},
                 {node_of(TRIVET_OP_BINARY, 0, x, whole), "input 1 is s32, but must be f32"},
                 {node_of(TRIVET_OP_BINARY, 9, x, x), "kind is 9"},
                 {node_of(TRIVET_OP_SOFTMAX, 0, whole, 0), "must be floating-point"},
                 {node_of(TRIVET_OP_SOFTMAX, 0, x, x), "it takes only 1"},
                 {node_of(TRIVET_OP_RESHAPE, 0, x, x), "must be s32 or s64"}};
    for (int i = 0; i < LENGTH(cases); i++)
        assert_refused(trivet_graph_add(b.graph, &cases[i].node, &y), cases[i].message);
    trivet_graph_run_args args = trivet_graph_run_defaults();
    assert_refused(trivet_graph_run(context, b.graph, &args), "is not finished");
    assert_refused(trivet_graph_finish(context, b.graph), "has no output");
    assert_ok(finish_graph(context, &b, x));
    assert_refused(trivet_graph_output(b.graph, "z", x), "is finished");
    trivet_graph_destroy(b.graph);
    trivet_context_destroy(context);
}

static void bad_runs_are_refused(void **state) {
    (void)state;
    trivet_context *context = open_with_threads(1);
    trivet_graph *graph;
    struct block_run good, run;
    assert_ok(build_block(context, 0, &graph));
    prepare_block(&good, 2, 3, TRIVET_CHANNELS_FIRST);
    const char *const messages[] = {
        "\"x\" has shape [1, 3, 2, 3], but must have [1, 4, -1, -1]",
        "\"x\" is f16, but must be f32",
        "\"y\" has shape [1, 8, 2, 2], but these inputs give [1, 8, 2, 3]",
        "output \"y\" overlaps \"x\"",
        "input_count is 2",
        "its data is NULL",
        "must be distinct"};
    for (int i = 0; i < LENGTH(messages); i++) {
        prepare_block(&run, 2, 3, TRIVET_CHANNELS_FIRST);
        if (i == 0) run.input.shape[1] = 3;
        if (i == 1) run.input.type = TRIVET_F16;
        if (i == 2) run.output.shape[3] = 2;
        if (i == 3) run.output.data = run.x;
        if (i == 4) run.args.input_count = 2;
        if (i == 5) run.input.data = NULL;
        if (i == 6) run.output.strides[1] = 0;
        assert_refused(trivet_graph_run(context, graph, &run.args), messages[i]);
        assert_true(isnan(run.y[0]));
    }
    assert_ok(trivet_graph_run(context, graph, &good.args));
    assert_true(block_is_right(&good));
    trivet_graph_destroy(graph);
    trivet_context_destroy(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_block_becomes_two_calls_at_any_size_and_layout),
        cmocka_unit_test(outputs_are_described_or_allocated_on_request),
        cmocka_unit_test(memory_stays_flat_over_many_sizes),
        cmocka_unit_test(any_allocation_may_fail),
        cmocka_unit_test(threads_share_a_graph),
        cmocka_unit_test(a_shape_may_follow_the_values_of_an_input),
        cmocka_unit_test(bad_nodes_are_refused),
        cmocka_unit_test(bad_runs_are_refused),
    };
    return RUN_TESTS(tests);
}
