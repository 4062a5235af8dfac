/* Building graphs in few words, and a small block whose results are known. */
#ifndef TRIVET_TESTS_CORE_SAMPLE_GRAPH_H
#define TRIVET_TESTS_CORE_SAMPLE_GRAPH_H

#include "fixture.h"

/* Stops adding at the first failure, which it keeps. */
struct builder {
    trivet_graph *graph;
    trivet_status status;
};

/* The graph keeps three plans. */
struct builder begin_graph(trivet_context *context, size_t memory_limit);
trivet_status finish_graph(trivet_context *context, struct builder *builder, trivet_value y);

trivet_node node_of(trivet_op op, int kind, trivet_value a, trivet_value b);
trivet_value add_node(struct builder *builder, trivet_node node);
trivet_value add_op(struct builder *builder, trivet_op op, int kind, trivet_value a,
                    trivet_value b);
trivet_value add_constant(struct builder *builder, trivet_type type, struct shape shape,
                          const void *values);
trivet_value add_graph_input(struct builder *builder, const char *name, trivet_type type,
                             struct shape shape);

enum { CHANNELS = 4, MOST_SIDE = 12, MOST_VALUES = 2 * CHANNELS * MOST_SIDE * MOST_SIDE };

/* y = concat(u, 2 * u) with u = relu(batch_norm(conv(x)) + x). The filter sums the channels, and
 * the batch norm halves and subtracts 1. */
trivet_status build_block(trivet_context *context, size_t memory_limit, trivet_graph **graph);

struct block_run {
    float x[MOST_VALUES], y[MOST_VALUES];
    trivet_tensor input, output;
    trivet_graph_run_args args;
};

void prepare_block(struct block_run *run, int64_t height, int64_t width, trivet_layout layout);
bool block_is_right(const struct block_run *run);

#endif
