/* AVX2 with FMA and F16C. The contract is in vector.h. */
#include <immintrin.h>

#define NATIVE_AVX2 1
#define VECTOR_BYTES 32
#define VECTOR_REGISTERS 16
#define VECTOR_FUSES 1
#define VECTOR_SCALES 0

#if REAL_BITS == 64
#define INTRINSIC(name) _mm256_##name##_pd
#else
#define INTRINSIC(name) _mm256_##name##_ps
#endif
typedef real vec __attribute__((vector_size(VECTOR_BYTES)));

#include "simd/lane_masks.h"

INLINE vec vec_fma(vec a, vec b, vec c) { return INTRINSIC(fmadd)(a, b, c); }
INLINE vec vec_max(vec a, vec b) { return INTRINSIC(max)(a, b); }
INLINE vec vec_min(vec a, vec b) { return INTRINSIC(min)(a, b); }
INLINE vec vec_sqrt(vec a) { return INTRINSIC(sqrt)(a); }
INLINE vec vec_choose(mask set, vec a, vec b) { return INTRINSIC(blendv)(b, a, (vec)set); }
INLINE unsigned mask_bits(mask set) { return (unsigned)INTRINSIC(movemask)((vec)set); }

/* A window into a row of ones followed by zeros. */
INLINE __m256i leading_lanes(int64_t count) {
    static const real_bits ones_then_zeros[16] = {-1, -1, -1, -1, -1, -1, -1, -1};
    return _mm256_loadu_si256((const __m256i *)(ones_then_zeros + 8 - count));
}

INLINE vec vec_load_part(const real *from, int64_t count) {
    return INTRINSIC(maskload)(from, leading_lanes(count));
}

/* AMD's masked store takes as long as a dozen plain ones, so f32 goes in pieces of 4, 2 and 1. */
INLINE void vec_store_part(real *to, int64_t count, vec a) {
#if REAL_BITS == 32
    __m128 rest = _mm256_castps256_ps128(a);
    if (count & 8) _mm256_storeu_ps(to, a);
    if (count & 4) _mm_storeu_ps(to, rest), rest = _mm256_extractf128_ps(a, 1);
    if (count & 2)
        _mm_storel_pi((__m64 *)(to + (count & 4)), rest), rest = _mm_movehl_ps(rest, rest);
    if (count & 1) _mm_store_ss(to + (count & 6), rest);
#else
    _mm256_maskstore_pd(to, leading_lanes(count), a);
#endif
}

#if REAL_BITS == 32
INLINE bits_vec halves_extend(halves a) { return (bits_vec)_mm256_cvtepu16_epi32((__m128i)a); }

INLINE halves halves_truncate(bits_vec a) {
    __m256i low = (__m256i)(a & 0xffff);
    return (halves)_mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
}

INLINE vec f16_widen(halves a) { return _mm256_cvtph_ps((__m128i)a); }
INLINE halves f16_narrow(vec a) { return (halves)_mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT); }
#endif

#undef INTRINSIC
