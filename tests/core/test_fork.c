/* A forked child has its parent's contexts, but none of their threads. */
#include "sample_graph.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

static bool succeeds(pid_t child) {
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static bool gives(trivet_context *context, uint64_t expected) {
    return sample_result(context, CALL_SOFTMAX, TRIVET_CHANNELS_LAST) == expected;
}

/* A child that hangs is ended by its alarm. */
static bool child_can_use(trivet_context *context, uint64_t expected, int generations) {
    pid_t child = fork();
    if (child) return succeeds(child);
    alarm(60);
    bool good = gives(context, expected);
    if (generations > 1) good = good && child_can_use(context, expected, generations - 1);
    trivet_context_destroy(context);
    _exit(!good);
}

static void children_use_an_inherited_context(void **state) {
    trivet_context *context = ((struct rig *)*state)->contexts[TESTED];
    uint64_t expected = sample_result(context, CALL_SOFTMAX, TRIVET_CHANNELS_LAST);
    assert_true(expected);
    assert_true(child_can_use(context, expected, 2));
    assert_true(gives(context, expected));
    usleep(20000); /* now the parent's helpers are asleep */
    assert_true(child_can_use(context, expected, 1));
}

static void check_in_child(struct sample *sample) {
    if (sample->form.variant || sample->form.algorithms) return;
    trivet_context *context = open_with_threads(3);
    uint64_t expected = run_afresh(context, sample);
    sample_fill(sample);
    pid_t child = fork();
    if (!child) {
        alarm(60);
        bool good = sample_run(context, sample) == TRIVET_OK && sample_hash(sample) == expected;
        trivet_context_destroy(context);
        _exit(!good);
    }
    if (!succeeds(child)) fail_msg("%s failed in the child", sample_name(sample));
    trivet_context_destroy(context);
}

static void every_operation_works_in_a_child(void **state) {
    (void)state;
    for_each_sample(check_in_child);
}

static void a_child_destroys_a_context_that_it_never_used(void **state) {
    trivet_context *context = ((struct rig *)*state)->contexts[TESTED];
    assert_true(sample_result(context, CALL_COPY, TRIVET_CHANNELS_LAST));
    usleep(20000);
    pid_t child = fork();
    if (!child) {
        alarm(60);
        trivet_context_destroy(context);
        _exit(0);
    }
    assert_true(succeeds(child));
}

struct graph_user {
    trivet_context *context;
    trivet_graph *graph;
    atomic_bool stops;
};

static bool runs_block(trivet_context *context, trivet_graph *graph, int64_t width) {
    struct block_run run;
    prepare_block(&run, MOST_SIDE, width, TRIVET_CHANNELS_LAST);
    return trivet_graph_run(context, graph, &run.args) == TRIVET_OK && block_is_right(&run);
}

/* There are more sizes than the graph keeps plans, so each run frees one and makes one. */
static void *keep_planning(void *untyped) {
    struct graph_user *user = untyped;
    bool right = true;
    for (int64_t turn = 0; right && !user->stops; turn++)
        right = runs_block(user->context, user->graph, 1 + turn % 5);
    return right ? user : NULL;
}

static void a_child_uses_a_graph_that_another_thread_was_running(void **state) {
    trivet_context *context = ((struct rig *)*state)->contexts[TESTED];
    struct graph_user other = {open_with_threads(1)};
    pthread_t thread;
    assert_ok(build_block(context, 0, &other.graph));
    assert_true(runs_block(context, other.graph, MOST_SIDE));
    assert_int_equal(pthread_create(&thread, NULL, keep_planning, &other), 0);
    int failures = 0;
    for (int turn = 0; turn < 300; turn++) {
        pid_t child = fork();
        if (!child) {
            alarm(60);
            bool good = runs_block(context, other.graph, MOST_SIDE);
            trivet_graph_destroy(other.graph);
            _exit(!good);
        }
        failures += !succeeds(child);
    }
    other.stops = true;
    void *result;
    pthread_join(thread, &result);
    assert_non_null(result);
    assert_int_equal(failures, 0);
    trivet_graph_destroy(other.graph);
    trivet_context_destroy(other.context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(children_use_an_inherited_context),
        cmocka_unit_test(every_operation_works_in_a_child),
        RIG_TEST(a_child_destroys_a_context_that_it_never_used),
        RIG_TEST(a_child_uses_a_graph_that_another_thread_was_running),
    };
    return RUN_TESTS(tests);
}
