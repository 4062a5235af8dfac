/* trivet run: one pass of one operation, from .npy files to .npy files. */
#include "cli/base/output_file.h"
#include "cli/commands/commands.h"
#include "cli/input/npy.h"
#include "cli/operations/parts.h"

#include <stdlib.h>

struct job {
    struct problem problem;
    struct operand operands[ROLES];
    const char *files[ROLES];
    trivet_tensor arrays[ROLES];  /* on the host, as the files have them */
    trivet_tensor tensors[ROLES]; /* on the engine, as the call takes them */
    struct output_file outputs[ROLES];
    struct call call;
};

/* The arguments stand for the pass's inputs that no option has named, in order. */
static bool name_inputs(const struct request *request, struct job *job) {
    const struct pass *pass = job->problem.pass;
    int next = 0;
    for (const enum role *role = pass->inputs; *role; role++) {
        if (job->files[*role]) continue;
        if (next == request->arguments.count)
            return FAIL("%s %s needs a file for %s; see trivet run %s --help",
                        request->operation->name, pass->name, role_name(*role),
                        request->operation->name);
        job->files[*role] = request->arguments.items[next++];
    }
    return next == request->arguments.count ||
           FAIL("%s is one file too many for %s %s; see trivet run %s --help",
                request->arguments.items[next], request->operation->name, pass->name,
                request->operation->name);
}

static bool name_files(const struct request *request, struct job *job) {
    const struct pass *pass = job->problem.pass;
    memcpy(job->files, request->files, sizeof job->files);
    if (given(&request->options, OPTION_OUTPUT)) {
        if (job->files[pass->outputs[0]])
            return FAIL("-o and --%s name the same tensor", role_name(pass->outputs[0]));
        job->files[pass->outputs[0]] = request->options.of[OPTION_OUTPUT].text;
    }
    for (enum role role = X; role < ROLES; role++)
        if (job->files[role] && !use_of(pass, role))
            return FAIL("%s %s has no %s; see trivet run %s --help for its other passes",
                        request->operation->name, pass->name, role_name(role),
                        request->operation->name);
    if (!name_inputs(request, job)) return false;
    for (const enum role *role = pass->outputs; *role; role++)
        if (job->files[*role]) return true;
    return FAIL("name the output, as in -o %s.npy", role_name(pass->outputs[0]));
}

/* The array with its axes in the library's order: N, C, spatial. */
static trivet_tensor logical(const struct job *job, enum role role) {
    const trivet_tensor *array = &job->arrays[role];
    trivet_tensor tensor = *array;
    if (!FLAG_OF(&job->problem, CHANNELS_LAST) || !is_data(role)) return tensor;
    for (int axis = 1; axis < array->rank; axis++) {
        int stored = axis == 1 ? array->rank - 1 : axis - 1;
        tensor.shape[axis] = array->shape[stored];
        tensor.strides[axis] = array->strides[stored];
    }
    return tensor;
}

static bool read_old_outputs(struct job *job) {
    for (enum role role = X; role < ROLES; role++)
        if (job->files[role] && job->operands[role].use == UPDATED &&
            !load_npy(job->files[role], &job->arrays[role]))
            return FAIL_AT(keep("the old values of %s are needed", role_name(role)));
    return true;
}

/* An option that the pass would ignore asks for another result than it would give. */
static bool check_unread_options(const struct job *job) {
    const struct problem *problem = &job->problem;
    const struct pass *pass = problem->pass;
    const char *operation = problem->operation->name;
    for (enum option i = 0; i < OPTION_COUNT; i++)
        if (listed(option_rules[i].name, pass->unread) && given(&problem->options, i))
            return FAIL("%s %s does not use --%s", operation, pass->name, option_rules[i].name);
    if (problem->activation && use_of(pass, MASK) == READ && !job->files[MASK])
        return FAIL("%s %s applies --activation through forward's --mask, which is not given",
                    operation, pass->name);
    return true;
}

/* --size is for shapes that the inputs leave open, but must agree with them in any case. */
static bool check_size(const struct problem *problem) {
    struct shape found = is_forward(problem) ? problem->y : problem->x, wanted = found;
    if (!read_per_axis(problem, OPTION_SIZE, found.rank - 2, wanted.sizes + 2)) return false;
    return !memcmp(found.sizes, wanted.sizes, sizeof found.sizes) ||
           FAIL("--size is %s, but the inputs and the other options give %s",
                problem->options.of[OPTION_SIZE].text, sizes_text(found.rank - 2, found.sizes + 2));
}

/* Finds the type and the shapes from the inputs. */
static bool read_inputs(struct job *job) {
    struct problem *problem = &job->problem;
    for (enum role role = X; role < ROLES; role++)
        if (job->files[role] && use_of(problem->pass, role) == READ &&
            !load_npy(job->files[role], &job->arrays[role]))
            return false;
    struct shape shapes[ROLES];
    const struct shape *known[ROLES] = {0};
    for (enum role role = X; role < ROLES; role++) {
        if (!job->arrays[role].data) continue;
        trivet_tensor tensor = logical(job, role);
        shapes[role] = shape_of(&tensor);
        known[role] = &shapes[role];
    }
    problem->type = job->arrays[problem->pass->inputs[0]].type;
    if (!settle_problem(problem) || !problem->operation->infer(problem, known)) return false;
    const char *refusal = refusal_of(problem);
    if (refusal) return FAIL("%s %s %s", problem->operation->name, problem->pass->name, refusal);
    if (!check_unread_options(job) || !check_size(problem)) return false;
    list_operands(problem, job->operands);
    return read_old_outputs(job);
}

static bool copy(const struct job *job, const trivet_tensor *to, const trivet_tensor *from) {
    trivet_copy_args args = trivet_copy_defaults();
    args.x = from;
    args.y = to;
    return succeeded(trivet_copy(job->call.context, &args));
}

/* Values take the call's types. Labels, indices, masks and quantised tensors keep their own, for
 * the library to judge, and so does every shape. Rounding a quantised tensor from reals here would
 * ignore its scale, and make most weights 0. */
static bool place_tensor(struct job *job, enum role role) {
    const struct operand *operand = &job->operands[role];
    trivet_tensor *tensor = &job->tensors[role], from = logical(job, role);
    bool quantized = is_quantized(&job->problem);
    if (quantized && from.data && is_8_bit(operand->type) && from.type < TRIVET_S8)
        return FAIL("%s holds %s, but this 8-bit call needs integers there; make them with "
                    "trivet run quantize, or compute on reals with --type f32",
                    job->files[role], trivet_type_name(from.type));
    bool integers = operand->type > TRIVET_S8 || (quantized && from.type >= TRIVET_S8);
    trivet_type type = from.data && integers ? from.type : operand->type;
    struct shape shape = from.data ? shape_of(&from) : operand->shape;
    *tensor = layout_tensor(&(struct random){0}, type, shape, operand->layout);
    job->call.tensors[role] = tensor;
    return succeeded(trivet_allocate(job->call.context, tensor)) &&
           (!from.data || copy(job, tensor, &from));
}

static bool compute(struct job *job) {
    for (enum role role = X; role < ROLES; role++)
        if (job->files[role] && !place_tensor(job, role)) return FAIL_AT(role_name(role));
    return succeeded(pack_operand(&job->call)) && succeeded(make_call(&job->call));
}

/* NumPy has no bf16, so that goes out as f32, which holds it exactly. */
static bool fetch_array(struct job *job, enum role role) {
    const trivet_tensor *tensor = &job->tensors[role];
    struct shape shape = shape_of(tensor);
    if (FLAG_OF(&job->problem, CHANNELS_LAST) && is_data(role))
        for (int axis = 1; axis < shape.rank; axis++)
            shape.sizes[axis] = tensor->shape[axis + 1 < shape.rank ? axis + 1 : 1];
    trivet_tensor *array = &job->arrays[role];
    free(array->data);
    *array = trivet_tensor_dense(NULL, tensor->type == TRIVET_BF16 ? TRIVET_F32 : tensor->type,
                                 TRIVET_CHANNELS_FIRST, shape.rank, shape.sizes);
    array->data = malloc((size_t)trivet_tensor_bytes(array) + 1);
    if (!array->data) return FAIL("there is no memory for %s", role_name(role));
    trivet_tensor to = logical(job, role);
    return copy(job, &to, tensor);
}

/* No file is replaced until all are on the disk. */
static bool write_outputs(struct job *job) {
    const enum role *roles = job->problem.pass->outputs;
    for (const enum role *role = roles; *role; role++) {
        struct output_file *file = &job->outputs[*role];
        if (!job->files[*role]) continue;
        if (!fetch_array(job, *role) || !open_output(job->files[*role], file)) return false;
        for (const enum role *earlier = roles; earlier < role; earlier++)
            if (have_one_target(&job->outputs[*earlier], file))
                return FAIL("%s and %s would both go to %s", role_name(*earlier), role_name(*role),
                            file->name);
        if (!write_npy(file->staged.stream, &job->arrays[*role])) return fail_to_write(file);
        if (!close_output(file)) return false;
    }
    for (const enum role *role = roles; *role; role++)
        if (!publish_output(&job->outputs[*role])) return false;
    return true;
}

static bool run_job(const struct request *request, struct job *job) {
    if (!request->operation && request->arguments.count)
        return find_operation(request->arguments.items[0], &job->problem.operation);
    if (!request->operation) return FAIL("name an operation; see trivet run --help");
    job->problem = (struct problem){request->operation, request->options};
    if (FLAG_OF(&job->problem, CHANNELS_LAST)) job->problem.layout = LAYOUT_NHWC;
    if (!settle_problem(&job->problem) || !name_files(request, job) || !read_inputs(job))
        return false;
    job->call = (struct call){open_context(request, 0), &job->problem};
    return job->call.context && compute(job) && write_outputs(job);
}

enum exit_status run_command(const struct request *request) {
    struct job *job = keep_bytes(sizeof *job);
    bool done = run_job(request, job);
    release_packed(&job->call);
    for (enum role role = X; role < ROLES; role++) {
        tv_discard_staged(&job->outputs[role].staged);
        trivet_release(job->call.context, &job->tensors[role]);
        free(job->arrays[role].data);
    }
    trivet_context_destroy(job->call.context);
    return done ? ALL_RIGHT : BAD_INPUT;
}
