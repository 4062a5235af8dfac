#include "ops/conv/cpu/panels.h"

#include "simd/shuffle.h"
#include "simd/storage.h"

#if TUNED

/* Each output's weights are one line, which is transposed a square at a time whatever the taps. */
INLINE void move_lines(bool packs, const struct panel_copy *restrict copy) {
    int64_t taps = copy->taps, length = copy->inputs * taps, stride = copy->output_stride;
    int64_t tap_stride = copy->tap_stride, next_input = copy->outputs - (taps - 1) * tap_stride;
    for (int64_t output = 0; output < copy->outputs; output += LANES) {
        real *lines = (real *)copy->plain + output * stride;
        int64_t tap = 0, row = output;
        for (int64_t first = 0; first < length; first += LANES) {
            if (first + LANES > length) { /* the last square steps back to fit */
                first = length - LANES;
                tap = first % taps;
                row = output + first / taps * copy->outputs + tap * tap_stride;
            }
            vec square[LANES];
            if (packs) {
                UNROLL for (int i = 0; i < LANES; i++) square[i] =
                    vec_load(lines + i * stride + first);
                vec_transpose(square);
            }
            UNROLL for (int i = 0; i < LANES; i++) {
                if (packs) vec_store((real *)copy->panel + row, square[i]);
                else square[i] = vec_load((real *)copy->panel + row);
                bool wraps = ++tap == taps;
                row += wraps ? next_input : tap_stride;
                tap = wraps ? 0 : tap;
            }
            if (!packs) {
                vec_transpose(square);
                UNROLL for (int i = 0; i < LANES; i++)
                    vec_store(lines + i * stride + first, square[i]);
            }
        }
    }
}

static void pack(const struct panel_copy *copy) { move_lines(true, copy); }
static void unpack(const struct panel_copy *copy) { move_lines(false, copy); }

/* So many taps, up to a vector, of a vector of outputs. */
INLINE void pack_taps(real *to, int64_t tap_stride, const real *from, int64_t taps, int64_t count) {
    vec square[LANES];
    UNROLL for (int i = 0; i < LANES; i++) square[i] = load_part(REAL_TYPE, from, i * taps, count);
    vec_transpose(square);
    UNROLL for (int i = 0; i < LANES; i++) {
        if (i >= count) break;
        vec_store(to + i * tap_stride, square[i]);
    }
}

static void pack_adjoint(const struct panel_copy *restrict copy) {
    int64_t taps = copy->taps, tap_stride = copy->tap_stride;
    for (int64_t input = 0; input < copy->inputs; input++) {
        for (int64_t output = 0; output < copy->outputs; output += LANES) {
            const real *from =
                (const real *)copy->plain + input * copy->input_stride + output * taps;
            real *to = (real *)copy->panel + input * copy->outputs + output;
            int64_t tap = 0;
            for (; tap + LANES <= taps; tap += LANES)
                pack_taps(to + tap * tap_stride, tap_stride, from + tap, taps, LANES);
            if (taps - tap > 1)
                pack_taps(to + tap * tap_stride, tap_stride, from + tap, taps, taps - tap);
            else if (tap < taps) {
                vec last = vec_zero(); /* a lone tap, as of 3x3 and 5x5 */
                UNROLL for (int i = 0; i < LANES; i++) last[i] = from[i * taps + tap];
                vec_store(to + tap * tap_stride, last);
            }
        }
    }
}

const struct panel_kernels KERNEL_TABLE(tv_panel_kernels) = {pack, IF_GRADIENTS(unpack),
                                                             pack_adjoint};
#else
const struct panel_kernels KERNEL_TABLE(tv_panel_kernels) = {0};
#endif
