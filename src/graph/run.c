/* trivet_graph_run(). */
#include "core/overlap.h"
#include "graph/execute.h"
#include "graph/plan.h"
#include "os/clock.h"

/* What one run at a time needs. A graph has as many as have ever run at once. */
struct runner {
    struct runner *next;
    atomic_bool busy;
    char *arena;
    int64_t arena_bytes;
    int plan_count;
    struct graph_plan plans[]; /* the latest first */
};

static trivet_status acquire_runner(trivet_graph *graph, struct runner **result) {
    struct runner *runner = atomic_load(&graph->runners);
    while (runner && atomic_exchange(&runner->busy, true)) runner = runner->next;
    if (!runner) {
        size_t bytes = sizeof *runner + (size_t)graph->options.plan_count * sizeof *runner->plans;
        TRY(tv_host_allocate(graph->owner, bytes, (void **)&runner));
        memset(runner, 0, bytes);
        atomic_init(&runner->busy, true);
        while (!atomic_compare_exchange_weak(&graph->runners, &runner->next, runner)) continue;
    }
    *result = runner;
    return TRIVET_OK;
}

void tv_release_runners(trivet_graph *graph) {
    for (struct runner *runner = graph->runners, *next; runner; runner = next) {
        next = runner->next;
        /* In a forked child, the thread that had it is gone, perhaps halfway through a change. */
        if (runner->busy) continue;
        for (int i = 0; i < runner->plan_count; i++) tv_release_pool(&runner->plans[i].pool);
        tv_host_release(graph->owner, runner->arena);
        tv_host_release(graph->owner, runner);
    }
}

static trivet_status check_tensor(const trivet_port *port, const char *role,
                                  const trivet_tensor *tensor, struct view *view) {
    TRY(tv_view_tensor("graph", *port->name ? port->name : role, tensor, view));
    const char *rule = NULL;
    if (tensor->memory != TRIVET_MEMORY_HOST) rule = "must be in host memory";
    else if (tensor->channel_block) rule = "may not have blocked channels";
    else if (view->elements && !tensor->data) rule = "has elements, but its data is NULL";
    else if ((uintptr_t)view->data % trivet_type_size(view->type))
        rule = "is not aligned to its type";
    if (rule) return INVALID("graph", "%s \"%.100s\" %s", role, port->name, rule);
    if (tensor->type != port->type)
        return INVALID("graph", "%s \"%.100s\" is %s, but must be %s", role, port->name,
                       trivet_type_name(tensor->type), trivet_type_name(port->type));
    bool fits = port->rank < 0 || port->rank == tensor->rank;
    for (int axis = 0; fits && axis < port->rank; axis++)
        fits = port->shape[axis] < 0 || port->shape[axis] == tensor->shape[axis];
    if (fits) return tv_check_size("graph", tensor);
    return INVALID("graph", "%s \"%.100s\" has shape %s, but must have %s, where -1 is any size",
                   role, port->name, SHAPE(tensor), SHAPE(port));
}

static trivet_status check_output(const trivet_graph_info *info, const trivet_graph_run_args *args,
                                  int64_t index) {
    const char *name = info->outputs[index].name;
    struct view view, other;
    TRY(check_tensor(&info->outputs[index], "output", &args->outputs[index], &view));
    if (tv_overlaps_itself(&view))
        return INVALID("graph", "the elements of output \"%.100s\" must be distinct", name);
    for (int64_t i = -args->input_count; i < index; i++) {
        const trivet_tensor *tensor = i < 0 ? &args->inputs[-1 - i] : &args->outputs[i];
        if (!tensor->data) continue;
        TRY(tv_view_tensor("graph", "a tensor", tensor, &other));
        if (tv_overlap(&view, &other))
            return INVALID("graph", "output \"%.100s\" overlaps \"%.100s\"", name,
                           i < 0 ? info->inputs[-1 - i].name : info->outputs[i].name);
    }
    return TRIVET_OK;
}

static trivet_status check_arguments(const trivet_graph_info *info,
                                     const trivet_graph_run_args *args) {
    if (args->reserved) return INVALID("graph", "reserved is %d, but must be 0", args->reserved);
    if (args->input_count != info->input_count || args->output_count != info->output_count)
        return INVALID("graph",
                       "input_count is %" PRId64 " and output_count %" PRId64
                       ", but the graph has %" PRId64 " and %" PRId64,
                       args->input_count, args->output_count, info->input_count,
                       info->output_count);
    if ((args->input_count && !args->inputs) || !args->outputs)
        return INVALID("graph", "inputs or outputs is NULL");
    struct view view;
    for (int64_t i = 0; i < args->input_count; i++)
        TRY(check_tensor(&info->inputs[i], "input", &args->inputs[i], &view));
    for (int64_t i = 0; i < args->output_count; i++)
        if (args->outputs[i].data) TRY(check_output(info, args, i));
    return TRIVET_OK;
}

static bool same_values(const trivet_tensor *a, const trivet_tensor *b) {
    for (int64_t i = 0, count = tv_elements(a); i < count; i++)
        if (memcmp(tv_element(a, i), tv_element(b, i), trivet_type_size(a->type)) != 0)
            return false;
    return true;
}

static bool plan_fits(const struct graph_plan *plan, const trivet_graph_run_args *args) {
    for (int64_t i = 0; i < args->input_count; i++) {
        const trivet_tensor *planned = &plan->inputs[i]->y, *given = &args->inputs[i];
        if (!tv_same_shape(planned, given)) return false;
        if (plan->inputs[i]->known ? !same_values(planned, given)
                                   : tv_elements(given) && !tv_same_strides(planned, given))
            return false;
    }
    for (int64_t i = 0; i < args->output_count && !args->shapes_only; i++) {
        trivet_tensor planned = plan->outputs[i]->y, wanted = args->outputs[i];
        if (!wanted.data || !tv_same_shape(&planned, &wanted)) {
            wanted = planned;
            tv_make_dense(&wanted, tv_row_major());
        }
        if (!tv_same_strides(&planned, &wanted)) return false;
    }
    return true;
}

/* Brings the plan for these arguments to the front, in the place of the oldest if it is new. */
static trivet_status find_plan(trivet_context *context, const trivet_graph *graph,
                               struct runner *runner, const trivet_graph_run_args *args) {
    struct graph_plan plan = {{graph->owner, graph->pool.limit}};
    int found = 0;
    while (found < runner->plan_count && !plan_fits(&runner->plans[found], args)) found++;
    if (found < runner->plan_count) {
        plan = runner->plans[found];
    } else {
        trivet_status status = tv_make_plan(context, graph, args->inputs, args->outputs, &plan);
        if (status != TRIVET_OK) {
            tv_release_pool(&plan.pool);
            return status;
        }
        if (found == graph->options.plan_count) tv_release_pool(&runner->plans[--found].pool);
        else runner->plan_count++;
    }
    memmove(runner->plans + 1, runner->plans, (size_t)found * sizeof plan);
    runner->plans[0] = plan;
    return TRIVET_OK;
}

static trivet_status grow_arena(const trivet_graph *graph, struct runner *runner, int64_t bytes) {
    if (runner->arena && bytes <= runner->arena_bytes) return TRIVET_OK;
    if (runner->arena) /* sizes that have grown once are likely to grow again */
        bytes = max(bytes, min(bytes + bytes / 4, graph->pool.limit));
    tv_host_release(graph->owner, runner->arena);
    runner->arena = NULL;
    runner->arena_bytes = bytes;
    return tv_host_allocate(graph->owner, max(bytes, 1), (void **)&runner->arena);
}

static double multiply_adds(const struct node *node) {
    if (node->op > TRIVET_OP_ATTENTION) return 0;
    const trivet_tensor *x = &node->inputs[0]->y, *second = &node->inputs[1]->y, *y = &node->y;
    double outputs = (double)tv_elements(y), depth = (double)x->shape[x->rank - 1];
    if (node->op == TRIVET_OP_MATMUL) return outputs * depth;
    if (node->op == TRIVET_OP_CONV)
        return (node->conv.transposed ? (double)tv_elements(x) : outputs) *
               (double)tv_elements(second) / (double)max(second->shape[0], 1);
    double keys = (double)node->inputs[2]->y.shape[y->rank - 2];
    return keys * (outputs + (double)tv_elements(x));
}

static void report(const trivet_context *context, const struct node *node, double seconds,
                   const trivet_graph_run_args *args) {
    static const char *const kinds[] = {"add",     "multiply", "subtract", "divide",
                                        "minimum", "maximum",  "power",    "prelu"};
    const char *name = tv_op_rules[node->op].name;
    const char *activation = trivet_activation_name(node->activation.kind);
    bool adds = is_product(node) && node->inputs[RESIDUAL];
    if (node->op == TRIVET_OP_BINARY) name = kinds[node->kind];
    if (node->op == TRIVET_OP_CONV && node->conv.transposed) name = "deconv";
    if (is_view(node->op)) name = "copy";
    struct text text = {0};
    tv_append(&text, "%s", node->op == TRIVET_OP_ACTIVATE ? activation : name);
    if (adds && !node->residual_last) tv_append(&text, "+add");
    if (node->activation.kind && node->op != TRIVET_OP_ACTIVATE)
        tv_append(&text, "+%s", activation);
    if (adds && node->residual_last) tv_append(&text, "+add");
    trivet_step step = {node->name,
                        text.characters,
                        context->last_plan.algorithm,
                        &node->inputs[0]->y,
                        &node->y,
                        multiply_adds(node),
                        seconds};
    args->report(args->report_user, &step);
}

static trivet_status run_steps(trivet_context *context, const struct runner *runner,
                               const trivet_graph_run_args *args) {
    const struct graph_plan *plan = runner->plans;
    for (int i = 0; i < plan->count; i++) {
        struct node *node = plan->nodes[i];
        const struct node *holder = node->holder;
        if (holder->op == OP_INPUT) node->y.data = first_element(&args->inputs[holder->port]);
        else if (holder->op == OP_OUTPUT)
            node->y.data = first_element(&args->outputs[holder->port]);
        else node->y.data = runner->arena + holder->buffer.offset;
        if (node->idle) continue;
        double start = args->report ? tv_clock_seconds() : 0;
        context->last_plan.algorithm = "plain";
        TRY(tv_blame(node, tv_execute_node(context, node)));
        if (args->report) report(context, node, tv_clock_seconds() - start, args);
    }
    return TRIVET_OK;
}

static trivet_tensor described(const struct node *output) {
    return trivet_tensor_dense(NULL, output->y.type, TRIVET_CHANNELS_FIRST, output->y.rank,
                               output->y.shape);
}

/* The storage of an output's node records the memory that it gets here. */
static trivet_status prepare_outputs(trivet_context *context, const trivet_graph_info *info,
                                     const struct graph_plan *plan, trivet_tensor *outputs) {
    for (int64_t i = 0; i < info->output_count; i++) {
        const trivet_tensor *planned = &plan->outputs[i]->y;
        if (outputs[i].data && !tv_same_shape(&outputs[i], planned))
            return INVALID("graph", "output \"%.100s\" has shape %s, but these inputs give %s",
                           info->outputs[i].name, SHAPE(&outputs[i]), SHAPE(planned));
        if (outputs[i].data) continue;
        outputs[i] = described(plan->outputs[i]);
        if (tv_elements(planned)) TRY(trivet_allocate(context, &outputs[i]));
        plan->outputs[i]->storage = outputs[i].data;
    }
    return TRIVET_OK;
}

static trivet_status run(trivet_context *context, const trivet_graph *graph, struct runner *runner,
                         const trivet_graph_run_args *args) {
    TRY(find_plan(context, graph, runner, args));
    const struct graph_plan *plan = runner->plans;
    if (args->shapes_only) {
        for (int64_t i = 0; i < args->output_count; i++)
            args->outputs[i] = described(plan->outputs[i]);
        return TRIVET_OK;
    }
    TRY(grow_arena(graph, runner, plan->arena_bytes));
    trivet_status status = prepare_outputs(context, &graph->info, plan, args->outputs);
    if (status == TRIVET_OK) status = run_steps(context, runner, args);
    for (int64_t i = 0; i < args->output_count; i++) {
        if (status != TRIVET_OK && plan->outputs[i]->storage)
            trivet_release(context, &args->outputs[i]);
        plan->outputs[i]->storage = NULL;
    }
    return status;
}

trivet_status trivet_graph_run(trivet_context *context, trivet_graph *graph,
                               const trivet_graph_run_args *given) {
    if (!context) return INVALID("graph", "the context is NULL");
    trivet_graph_run_args args = trivet_graph_run_defaults();
    TRY(tv_read_struct("graph", &args, given));
    TRY(tv_check_graph("graph", graph, FINISHED, context));
    TRY(check_arguments(&graph->info, &args));
    struct runner *runner;
    TRY(acquire_runner(graph, &runner));
    trivet_status status = run(context, graph, runner, &args);
    atomic_store(&runner->busy, false);
    return status;
}
