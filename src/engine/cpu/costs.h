/* The tuned constants of the CPU engine: what steps cost, and how large pieces of work are. They
 * bear on speed alone. The benchmark's `regret` suite shows how well they choose.
 *
 * The unit of cost is the time of one multiply-add of vectors at the processor's full rate. */
#ifndef TRIVET_ENGINE_CPU_COSTS_H
#define TRIVET_ENGINE_CPU_COSTS_H

#include "core/context.h"

/* Tasks. */
enum {
    TASK_COST = 1000,       /* starting one */
    LEAST_TASK_COST = 6000, /* worth handing to another thread */
    PLANNING_COST = 6000,   /* below this, no rival could win back the time to consider it */
    PART_COST = 20000,      /* planning a part of a problem twice, and waking the threads */
    MANY_THREADS = 64,      /* what a split serves if it may not depend on the threads */
    FEW_ROUNDS = 4,         /* of tasks for each thread, that even out their speeds */
    MANY_ROUNDS = 16        /* so many need not come out even */
};
static const double straggler_share = 0.2; /* of a task, that the others wait for the slowest */

/* The micro-kernels, for one vector of results. */
struct gemm_cost {
    double term, slow_term; /* the second without `features` */
    unsigned features;
    double sum;      /* starting and storing it */
    double packing;  /* one vector of an operand */
    double run, row; /* of dot products: each run of terms, and each row of results */
};
static const struct gemm_cost fma_cost = {1, .sum = 6};
static const struct gemm_cost dots_cost = {1.25, .sum = 10, .run = 0.5, .row = 16};
static const struct gemm_cost pairs_cost = {0.74, 1.4, FEATURE_SPARE_ADDERS, 12, 7};
static const struct gemm_cost pairs_t_cost = {0.71, 1.4, FEATURE_SPARE_ADDERS, 12, 14};
static const struct gemm_cost bf16_cost = {0.52, .sum = 6, .packing = 4};
static const double lone_vector =
    1.2; /* what a panel of one vector counts as: its loads limit it */

/* Moving one vector. */
enum {
    COPYING_COST = 3,      /* along a matrix's rows */
    STAGING_COST = 6,      /* from a box's pixels */
    REARRANGING_COST = 8,  /* with a transposition */
    TRANSPOSING_COST = 10, /* a box's pixels from or to planes */
    NARROW_PIXEL_COST = 5, /* the same for dense pixels of under half a vector */
    ELEMENT_COST = 2,      /* the same for one element, where none are adjacent */
    NEAR_VECTOR_COST = 2,  /* from the last-level cache */
    FAR_VECTOR_COST = 14   /* from memory */
};

/* Matmul. */
enum {
    BLOCK_L2_PERCENT = 40,      /* for a block's chunk of A */
    MOST_BLOCK_ROWS = 768,      /* where the sum is short */
    BLOCK_SUMS_BYTES = 1 << 19, /* of a block whose sum has several chunks */
    MOST_BLOCK_COLUMNS = 2048,  /* where it has one */
    BLOCK_ROW_OVERHEAD = 8,     /* reading B once more costs as much as so many rows */
    BLOCK_COLUMN_OVERHEAD = 16, /* and reading A as much as so many columns */
    LEAST_TILE_VECTORS = 4,     /* fewer sums in registers would wait for each other */
    MOST_UNPACKED_ROWS = 96,    /* that use a value of B too seldom to pack it */
    STREAMED_KC = 64,           /* rows of such a B that stream from memory at once */
    MOST_STREAMING_ROWS = 24,   /* with which the processor's own prefetching of panels is better */
    LEAST_LANES_LENGTH = 64,    /* of the loop along which `lanes` has its vectors */
    MOST_LANES_ELEMENTS = 200,  /* of a, b and y together, where that loop is over matrices */
    MOST_LANES_ROW = 24,        /* terms and results together, where it is over rows or columns */
    MOST_LANES_WIDTH = 4,       /* the results among those */
    LANES_BUFFER_BYTES = 16 << 10, /* for one piece of a, b and y */
    LEAST_PACKING_PANELS = 4,      /* of B, that pay for packing A */
    ALIASING_STRIDE = 2048,        /* bytes between A's rows, at which L2 would hold too few */
    FINISHING_COST = 16,           /* for a vector of results that the kernel cannot store itself */
    LEAST_SLICE_TERMS = 1024,      /* of a sum that several tasks share */
    SLICED_ROWS = 64,              /* a sum is sliced unless each thread has a block this tall */
    SLICED_COLUMNS = 128           /* and this wide */
};

/* Attention. */
enum {
    ATTENTION_ROWS = 256,          /* the most in a block of forward */
    ATTENTION_KEYS = 128,          /* in a tile of forward */
    ATTENTION_GRADIENT_ROWS = 96,  /* in a block of backward */
    ATTENTION_GRADIENT_KEYS = 256, /* the most in a block of backward, and a slice's least rows */
    ATTENTION_L2_PERCENT = 30,     /* for the panels of a block; twice that in backward */
    ATTENTION_TASKS = 64,          /* that slices bring a call up to */
    FEW_QUERIES_EIGHTHS = 3        /* of a vector: rows that are faster as dot products */
};

/* Direct convolution. */
enum {
    GROUP_COST = 1000,         /* starting a group */
    NARROW_GROUP_CHANNELS = 8, /* so few on one side, channels-last, cost this much for a pixel: */
    NARROW_GROUP_COST = 30,
    PIXEL_COST = 6,            /* listing a pixel, and finding it again */
    PHASE_PRODUCT_COST = 500,  /* starting a phase of a box, in one panel */
    RUN_COST = 2,              /* starting a run of terms, for each pixel */
    LEAST_BOX_PIXELS = 56,     /* that pay for reading the filter */
    USUAL_BOX_PIXELS = 256,    /* that a box has if they fit */
    MOST_BOX_PIXELS = 1024,    /* that it has with few channels */
    WIDEST_BOX = 64,           /* where rows share their inputs, so that a box has several */
    NARROWEST_BOX = 8,         /* where even the least box's input is too large */
    PATCH_L2_PERCENT = 40,     /* for a box's input */
    PACKED_L2_PERCENT = 60,    /* for that input once a kernel has packed it */
    BOX_OVERHEAD = 3,          /* in pixels: reading the filter once more */
    PACKING_BOX_OVERHEAD = 10, /* the same if the box packs the filter itself */
    BOX_TO_OVERHEAD = 32       /* the least ratio of the two, in a split for many threads */
};
static const double scattered_packing = 1.5; /* packing pixels that are not adjacent, as a factor */

/* Depthwise convolution. */
enum {
    STREAMED_CHANNELS = 1280,     /* of a block, where they are adjacent */
    CROWDED_CHANNELS = 128,       /* of a block, where the input is staged for another stride */
    CROWDING_TAPS = 6,            /* more in each set of L1 are a reason for that, */
    MOST_CROWDED_SETS = 4,        /* if the pixels fall into so few sets */
    L1_WAY_BYTES = 4096,          /* addresses so far apart share a set */
    MOST_STREAMED_TERMS = 25,     /* with more, arithmetic hides the time that memory takes */
    STREAMED_ROWS = 4,            /* of a box from memory, which is fastest in a few long streams */
    SWEPT_BANDS = 4,              /* of a box at least, if sweeping tiles read it in place */
    STRIPS_L2_PERCENT = 40,       /* for a box's input and output */
    MOST_DEPTHWISE_PIXELS = 2048, /* of a box */
    LEAST_STRIP_COLUMNS = 16,     /* to which a box is narrowed */
    LEAST_SHARING_OUTPUTS = 3,    /* along an axis, that pay for spacing them by the dilation */
    FEW_STRIP_ROWS = 3,           /* a tile of fewer takes as long as one of so many */
    STRIP_SUM_COST = 3,           /* starting and storing one vector of results */
    SINGLE_ROW_COST = 16,         /* for each pixel, where tiles have nothing to slide along */
    FEW_PLANES = 8,               /* of a channels-first tensor */
    NARROW_PLANES_COST = 35,      /* for each pixel of fewer */
    STRIP_COST = 200              /* starting a strip */
};
static const double sliding_term = 1.15; /* where neighbouring taps share their loads */
static const double loading_term = 2;    /* where they do not */

/* Planar convolution. */
enum {
    MOST_PLANE_PIXELS = 4096,    /* of a box, in each phase */
    LEAST_PLANE_PIXELS = 128,    /* that pay for reading the filter */
    WIDEST_PLANE = 256,          /* where rows share their inputs, so that a box has several */
    PLANES_L2_PERCENT = 50,      /* for a box's input and results */
    MOST_UNSTAGED_CHANNELS = 32, /* more outputs pay for aligning their input */
    LEAST_PLANE_SUMS = 8,        /* fewer vectors in a tile take as long as so many */
    PLANE_SUM_COST = 5,          /* starting and storing one of them */
    PLANE_COST = 100,            /* starting a group */
    PLANE_COPY_COST = 600,       /* starting a copy between a tensor and planes */
    PLANE_ELEMENT_COST = 3,      /* each of its elements, where none are adjacent */
    SHORT_ROW_COST = 6,          /* or else each of its rows */
    PLANE_RUN_COST = 3,          /* a row of pixels, for each weight's gradient */
    LISTING_COST = 4             /* a term's offsets */
};
static const double plane_term = 1.1;        /* one term, for a vector of pixels */
static const double paired_plane_term = 1.3; /* with two output channels, which loads limit */
static const double lone_plane_term = 2.2;   /* with one */

/* Convolution by scattering. */
enum {
    SCATTER_L2_PERCENT = 25, /* for a box's sums */
    SCATTER_SUM_COST = 4,    /* adding a vector to them */
    LEAST_PRODUCT_ROWS = 3,  /* a product with fewer takes as long as one with so many */
    SCATTER_LINE_COST = 200, /* clearing and finishing a row of one channel's sums */
    PRODUCT_COST = 250       /* starting one */
};
static const double scatter_term = 1.1; /* the factor for working without prefetches */

/* Flattened convolution. */
enum { LEAST_FLATTENED_CHANNELS = 8 }; /* on the side that does not grow */
static const double flattened_share =
    0.9; /* others' costs leave out the small pieces of long windows */

/* Convolution's filter. */
enum {
    BLOCK_CHANNELS = 64,     /* input channels whose taps stay together */
    LEAST_WIDENED_TAPS = 9,  /* of a bf16 filter, with which Winograd's algorithm in f32 can pay */
    MOST_PIECE_USES = 2,     /* boxes that each pack the filter for themselves */
    LEAST_STREAMED_ROWS = 4, /* with fewer pixels, the processor's own prefetching is as good */
    STREAMED_L2_PERCENT = 12 /* a smaller filter stays in the cache */
};

/* Winograd's algorithm. */
enum {
    INPUT_TRANSFORM_COST = 6,   /* for each position and vector; twice that with a stride */
    FILTER_TRANSFORM_COST = 5,  /* likewise */
    INVERSE_TRANSFORM_COST = 6, /* likewise */
    CHUNK_COST = 4,             /* likewise: adding a further chunk to the sums */
    TILE_STORE_COST = 5,        /* for each vector of results, as tiles are not stored in order */
    POSITION_COST = 60,         /* starting a position's product */
    TILE_COST = 150,            /* listing a tile */
    TILING_COST = 4000,         /* starting a group */
    PIXEL_NORM_COST = 50,       /* the guard, for each input pixel */
    VECTOR_NORM_COST = 4,       /* and for each of its vectors */
    CHECK_COST = 60,            /* and for each tile in a panel */
    TILES_L2_PERCENT = 50,      /* for a box's transformed input and its sums */
    MOST_BOX_TILES = 96,        /* however few the channels */
    LEAST_BOX_TILES = 12,       /* that pay for reading a transformed filter from L2 */
    LEAST_SHARING_TILES = 48,   /* and from L3 */
    LEAST_TRANSFORMING_TILES = 64, /* and for transforming it */
    SHARED_FILTER_TILES = 256,     /* in all, that pay for transforming the filter beforehand */
    LEAST_PHASE_CHANNELS = 12      /* with which phases can pay */
};
static const double further_part = 1.1; /* the factor for cutting a long filter into parts */

/* The filter's gradient. */
enum {
    LEAST_GRADIENT_TASK_COST = 12000, /* worth handing to another thread */
    CHEAP_SPLIT_COST = 4000000,       /* a task this long can afford a smaller piece */
    FEW_TASKS = 16,                   /* fewer should come out even */
    LEAST_SLICE_PIXELS = 1024,        /* that are worth a further set of sums */
    LEAST_SLICE_TILES = 256,          /* the same for Winograd's algorithm */
    LEAST_PIECE_CHANNELS = 32,        /* input channels that pay for reading dy once more */
    MOST_PIECE_CHANNELS = 256,        /* whose box stays in L2; a quarter with several taps */
    PIECE_SUMS_BYTES = 1 << 20,       /* that pass through the cache once for each box */
    FEW_GRADIENT_ROWS = 32,           /* with which the time goes on reading dy */
    GRADIENT_SUM_COST = 2,            /* starting and storing one vector of sums */
    LEAST_GRADIENT_SUMS = 8,          /* a product with fewer takes as long as one with so many */
    GATHERING_FACTOR = 4,             /* for packing rows that are not whole vectors */
    GRADIENT_BOX_TILES = 64,          /* Winograd's box */
    MOST_GRADIENT_DEPTH = 128,        /* its input channels times parts */
    GRADIENT_TILE_BYTES = 18 << 10,   /* one of its tiles, transformed */
    GRADIENT_SUMS_BYTES = 1200 << 10  /* its sums */
};
static const double gradient_term = 1.08;          /* one term, over a forward pass's */
static const double winograd_gradient_term = 1.05; /* the same on transformed tiles */
static const double narrow_transforms = 1.7;       /* the factor for tiles of under half a vector */
static const double cropped_share = 0.75; /* of the outputs: taps that reach fewer go one by one */
static const double narrow_swap = 1.05;   /* the factor for making few input channels the columns */

/* 8-bit products. */
enum {
    INT8_SUM_COST = 5,      /* requantising a vector */
    INT8_STREAMED_ROWS = 6, /* fewer take as long, as they wait for the weights */
    INT8_LEAST_ROWS = 12,   /* in a block, unless it would stage more than this: */
    INT8_MOST_STAGED = 2 << 20,
    INT8_GOOD_ROWS = 96,             /* enough to repay reading a panel */
    INT8_DEPTHWISE_BYTES = 96 << 10, /* of a box's staged input */
    INT8_WINOGRAD_CHANNELS = 16,     /* fewer, on either side, do not repay the transforms */
    INT8_WINOGRAD_WEIGHTS =
        1 << 16,             /* the most pairs of channels with large tiles, at full speed */
    INT8_POINT_COST = 8,     /* transforming a vector of one point */
    INT8_STREAM_COST = 6,    /* reading a vector of transformed weights */
    INT8_WINOGRAD_TILES = 64 /* in a box */
};
static const double int8_winograd_gain = 1.5; /* the least, in multiplications, that repays it */

#endif
