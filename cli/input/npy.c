/* A file is the magic string, two bytes of version, the header's length in 2 (format 1) or 4 bytes,
 * the header, which is a Python dictionary, and the elements. */
#include "cli/input/npy.h"

#include "os/file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

enum { MAGIC_BYTES = 6, MOST_HEADER_BYTES = 1 << 20, ALIGNMENT = 64 };
static const char magic[] = "\x93NUMPY";
static const char native_order = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '<' : '>';

static const char *const type_codes[] = {
    [TRIVET_F32] = "f4", [TRIVET_F64] = "f8", [TRIVET_F16] = "f2", [TRIVET_S8] = "i1",
    [TRIVET_U8] = "u1",  [TRIVET_S32] = "i4", [TRIVET_S64] = "i8"};

struct header {
    const char *descr;
    bool has_order, fortran_order, has_shape;
    int rank;
    int64_t shape[TRIVET_MAX_RANK];
};

static bool take_token(const char **text, const char *token) {
    *text += strspn(*text, " \t\r\n");
    const char *rest = after(*text, token);
    if (rest) *text = rest;
    return rest;
}

static const char *take_string(const char **text) {
    if (!take_token(text, "'") && !take_token(text, "\"")) return NULL;
    const char *start = *text, *end = strchr(start, start[-1]);
    if (!end) return NULL;
    *text = end + 1;
    return keep("%.*s", (int)(end - start), start);
}

static bool take_shape(const char **text, struct header *header) {
    header->has_shape = take_token(text, "(");
    for (header->rank = 0; header->has_shape && !take_token(text, ")"); header->rank++) {
        if (header->rank == TRIVET_MAX_RANK)
            return FAIL("it has more than the %d axes that a tensor may have", TRIVET_MAX_RANK);
        if (!take_number(text, INT64_MAX, &header->shape[header->rank]))
            return FAIL("its shape holds something other than sizes from 0 to 2^63 - 1");
        take_token(text, "L"); /* Python 2 */
        if (!take_token(text, ",") && **text != ')') return false;
    }
    return header->has_shape;
}

static bool take_entry(const char **text, struct header *header) {
    const char *key = take_string(text);
    if (!key || !take_token(text, ":")) return false;
    if (equal(key, "shape")) return take_shape(text, header);
    if (equal(key, "fortran_order")) {
        header->fortran_order = take_token(text, "True");
        header->has_order = header->fortran_order || take_token(text, "False");
        return header->has_order;
    }
    if (!equal(key, "descr")) return false;
    if (take_token(text, "[")) return FAIL("it holds records, but must hold plain numbers");
    header->descr = take_string(text);
    return header->descr;
}

static bool parse_header(const char *text, struct header *header) {
    set_failure("its header is damaged: %.80s", text); /* unless a better reason turns up */
    if (!take_token(&text, "{")) return false;
    while (!take_token(&text, "}"))
        if (!take_entry(&text, header) || (!take_token(&text, ",") && *text != '}')) return false;
    return header->descr && header->has_order && header->has_shape;
}

static bool check_read(FILE *file, int64_t found, int64_t wanted, const char *part) {
    if (ferror(file)) return FAIL("cannot read it: %s", strerror(errno));
    return found == wanted ||
           FAIL("it is cut short: %s has %" PRId64 " of %" PRId64 " bytes", part, found, wanted);
}

static bool read_bytes(FILE *file, void *bytes, size_t count, const char *part) {
    return check_read(file, (int64_t)fread(bytes, 1, count, file), (int64_t)count, part);
}

static bool read_header(FILE *file, struct header *header) {
    unsigned char start[MAGIC_BYTES + 2] = {0}, digits[4] = {0};
    bool whole = read_bytes(file, start, sizeof start, "its signature");
    if (!memcmp(start, "PK", 2))
        return FAIL("it is a zip archive such as .npz; save the one array with numpy.save()");
    if ((whole || start[0]) && memcmp(start, magic, whole ? MAGIC_BYTES : 1) != 0)
        return FAIL("it is not a .npy file");
    if (!whole) return false;
    int version = start[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return FAIL("it has format %d.%d, but only 1 to 3 are known", version,
                    start[MAGIC_BYTES + 1]);
    if (!read_bytes(file, digits, version == 1 ? 2 : 4, "its header's length")) return false;
    size_t length = digits[0] | digits[1] << 8 | digits[2] << 16 | (size_t)digits[3] << 24;
    if (length > MOST_HEADER_BYTES)
        return FAIL("its header claims %zu bytes, but may have %d", length, MOST_HEADER_BYTES);
    char *text = keep_bytes(length + 1);
    return read_bytes(file, text, length, "its header") && parse_header(text, header);
}

static bool describe_array(const struct header *header, trivet_tensor *array) {
    const char *code = header->descr + (*header->descr && strchr("<>|=", *header->descr));
    if (equal(code, "b1")) code = type_codes[TRIVET_U8]; /* a boolean mask */
    int type = 0;
    while (type < COUNT_OF(type_codes) && !(type_codes[type] && equal(code, type_codes[type])))
        type++;
    if (type == COUNT_OF(type_codes))
        return FAIL("its type is '%.20s', but must be float16, 32 or 64, int8, 32 or 64, or uint8",
                    header->descr);

    /* Fortran order is row-major order with the axes reversed. */
    int64_t stored[TRIVET_MAX_RANK];
    int places[TRIVET_MAX_RANK];
    for (int axis = 0; axis < header->rank; axis++) {
        places[axis] = header->fortran_order ? header->rank - 1 - axis : axis;
        stored[places[axis]] = header->shape[axis];
    }
    trivet_tensor dense =
        trivet_tensor_dense(NULL, (trivet_type)type, TRIVET_CHANNELS_FIRST, header->rank, stored);
    *array = dense;
    for (int axis = 0; axis < header->rank; axis++) {
        array->shape[axis] = header->shape[axis];
        array->strides[axis] = dense.strides[places[axis]];
    }
    return trivet_tensor_bytes(array) >= 0 ||
           FAIL("its shape, %s, is too large", sizes_text(header->rank, header->shape));
}

/* Finds a wrong length before any memory is spent on it. A pipe cannot tell its length. */
static bool check_length(FILE *file, const trivet_tensor *array) {
    off_t start = ftello(file);
    if (!tv_is_regular(file) || start < 0 || fseeko(file, 0, SEEK_END)) return true;
    int64_t found = ftello(file) - start, wanted = trivet_tensor_bytes(array);
    if (fseeko(file, start, SEEK_SET)) return FAIL("cannot read it: %s", strerror(errno));
    return found == wanted ||
           FAIL("it is %s: %s [%s] takes %" PRId64 " bytes, but %" PRId64 " follow the header",
                found < wanted ? "cut short" : "too long", trivet_type_name(array->type),
                sizes_text(array->rank, array->shape), wanted, found);
}

static void reverse_bytes(unsigned char *bytes, size_t count, size_t size) {
    for (unsigned char *element = bytes; element < bytes + count; element += size)
        for (size_t i = 0; i < size / 2; i++) {
            unsigned char byte = element[i];
            element[i] = element[size - 1 - i];
            element[size - 1 - i] = byte;
        }
}

/* Only its header vouches for a pipe's length, so its memory grows as the bytes arrive. The caller
 * frees *data in any case. */
static bool read_data(FILE *file, int64_t wanted, unsigned char **data) {
    enum { FIRST_BYTES = 1 << 20 };
    int64_t done = 0, room = tv_is_regular(file) || wanted < FIRST_BYTES ? wanted : FIRST_BYTES;
    for (;; room = room < wanted / 2 ? 2 * room : wanted) {
        unsigned char *grown = room < PTRDIFF_MAX ? realloc(*data, (size_t)room + 1) : NULL;
        if (!grown) return FAIL("there is no memory for its %" PRId64 " bytes", wanted);
        *data = grown;
        done += (int64_t)fread(grown + done, 1, (size_t)(room - done), file);
        if (done < room || done == wanted) break;
    }
    return check_read(file, done, wanted, "its data") &&
           (getc(file) == EOF || FAIL("it is too long: more follows its data"));
}

bool read_npy(FILE *file, trivet_tensor *array) {
    struct header header = {0};
    if (!read_header(file, &header) || !describe_array(&header, array) ||
        !check_length(file, array))
        return false;
    int64_t wanted = trivet_tensor_bytes(array);
    unsigned char *data = NULL;
    if (!read_data(file, wanted, &data)) {
        free(data);
        return false;
    }
    if (strchr("<>", *header.descr) && *header.descr != native_order)
        reverse_bytes(data, (size_t)wanted, trivet_type_size(array->type));
    array->data = data;
    return true;
}

bool load_npy(const char *path, trivet_tensor *array) {
    if (equal(path, "-")) return read_npy(stdin, array) || FAIL_AT("standard input");
    FILE *file = tv_open_to_read(path);
    if (!file) return FAIL("cannot read %s: %s", path, strerror(errno));
    bool read = read_npy(file, array);
    fclose(file);
    return read || FAIL_AT(path);
}

bool write_npy(FILE *file, const trivet_tensor *array) {
    const char *shape = "";
    for (int axis = 0; axis < array->rank; axis++)
        shape = keep("%s%s%" PRId64, shape, axis ? ", " : "", array->shape[axis]);
    const char *header = keep("{'descr': '%c%s', 'fortran_order': False, 'shape': (%s%s), }",
                              trivet_type_size(array->type) > 1 ? native_order : '|',
                              type_codes[array->type], shape, array->rank == 1 ? "," : "");
    int before = MAGIC_BYTES + 4;
    int length = (before + (int)strlen(header) + ALIGNMENT) / ALIGNMENT * ALIGNMENT - before;
    size_t bytes = (size_t)trivet_tensor_bytes(array);
    return fprintf(file, "%s%c%c%c%c%-*s\n", magic, 1, 0, length & 0xff, length >> 8, length - 1,
                   header) > 0 &&
           fwrite(array->data, 1, bytes, file) == bytes;
}
