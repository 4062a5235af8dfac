#include "sample_graph.h"

#include <math.h>

trivet_value add_node(struct builder *builder, trivet_node node) {
    trivet_value value = 0;
    if (!builder->status) builder->status = trivet_graph_add(builder->graph, &node, &value);
    return value;
}

trivet_node node_of(trivet_op op, int kind, trivet_value a, trivet_value b) {
    trivet_node node = trivet_node_defaults();
    node.op = op;
    node.kind = kind;
    node.inputs[0] = a;
    node.inputs[1] = b;
    return node;
}

trivet_value add_op(struct builder *builder, trivet_op op, int kind, trivet_value a,
                    trivet_value b) {
    return add_node(builder, node_of(op, kind, a, b));
}

trivet_value add_constant(struct builder *builder, trivet_type type, struct shape shape,
                          const void *values) {
    trivet_tensor tensor = dense((void *)values, type, TRIVET_CHANNELS_FIRST, shape);
    trivet_value value = 0;
    if (!builder->status) builder->status = trivet_graph_constant(builder->graph, &tensor, &value);
    return value;
}

trivet_value add_graph_input(struct builder *builder, const char *name, trivet_type type,
                             struct shape shape) {
    trivet_value value = 0;
    if (!builder->status)
        builder->status =
            trivet_graph_input(builder->graph, name, type, shape.rank, shape.sizes, &value);
    return value;
}

struct builder begin_graph(trivet_context *context, size_t memory_limit) {
    trivet_graph_options options = trivet_graph_defaults();
    options.memory_limit = memory_limit;
    options.plan_count = 3;
    struct builder builder;
    builder.status = trivet_graph_create(context, &options, &builder.graph);
    return builder;
}

trivet_status finish_graph(trivet_context *context, struct builder *builder, trivet_value y) {
    if (!builder->status) builder->status = trivet_graph_output(builder->graph, "y", y);
    return builder->status ? builder->status : trivet_graph_finish(context, builder->graph);
}

trivet_status build_block(trivet_context *context, size_t memory_limit, trivet_graph **graph) {
    static const float ones[] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    static const float parameters[4][CHANNELS] = {{1, 1, 1, 1}, {0}, {2, 2, 2, 2}, {4, 4, 4, 4}};
    struct builder b = begin_graph(context, memory_limit);
    trivet_value x = add_graph_input(&b, "x", TRIVET_F32, (struct shape){4, {1, CHANNELS, -1, -1}});
    trivet_value filter =
        add_constant(&b, TRIVET_F32, (struct shape){4, {CHANNELS, CHANNELS, 1, 1}}, ones);
    trivet_node conv = node_of(TRIVET_OP_CONV, 0, x, filter);
    conv.name = "first";
    trivet_node norm = node_of(TRIVET_OP_BATCH_NORM, 0, add_node(&b, conv), 0);
    norm.epsilon = 0;
    for (int i = 0; i < 4; i++)
        norm.inputs[1 + i] =
            add_constant(&b, TRIVET_F32, (struct shape){1, {CHANNELS}}, parameters[i]);
    trivet_value sum = add_op(&b, TRIVET_OP_BINARY, TRIVET_ADD, add_node(&b, norm), x);
    trivet_value zero = add_constant(&b, TRIVET_F32, (struct shape){0}, &(float){0});
    trivet_value u = add_op(&b, TRIVET_OP_BINARY, TRIVET_MAXIMUM, sum, zero);
    trivet_node concat =
        node_of(TRIVET_OP_CONCAT, 0, u, add_op(&b, TRIVET_OP_BINARY, TRIVET_ADD, u, u));
    concat.axis = 1;
    *graph = b.graph;
    return finish_graph(context, &b, add_node(&b, concat));
}

void prepare_block(struct block_run *run, int64_t height, int64_t width, trivet_layout layout) {
    for (int i = 0; i < MOST_VALUES; i++) run->x[i] = (float)(i % 7 - 3), run->y[i] = NAN;
    run->input = dense(run->x, TRIVET_F32, layout, (struct shape){4, {1, CHANNELS, height, width}});
    run->output =
        dense(run->y, TRIVET_F32, layout, (struct shape){4, {1, 2 * CHANNELS, height, width}});
    run->args = trivet_graph_run_defaults();
    run->args.inputs = &run->input;
    run->args.outputs = &run->output;
}

bool block_is_right(const struct block_run *run) {
    const int64_t *from = run->input.strides, *to = run->output.strides;
    const float *y = run->output.data;
    bool right = true;
    for (int64_t pixel = 0; pixel < run->input.shape[2] * run->input.shape[3]; pixel++) {
        float sum = 0;
        for (int c = 0; c < CHANNELS; c++) sum += run->x[c * from[1] + pixel * from[3]];
        for (int c = 0; c < 2 * CHANNELS; c++) {
            float u = fmaxf(sum / 2 - 1 + run->x[c % CHANNELS * from[1] + pixel * from[3]], 0);
            right &= y[c * to[1] + pixel * to[3]] == (c < CHANNELS ? u : 2 * u);
        }
    }
    return right;
}
