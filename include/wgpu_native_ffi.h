/* GPU kernels, vector search, k-means and array operations for C. C99, and valid C++.
 *
 * `wgpu-native-ffi build-c DIR` makes the library. It carries a Python interpreter, which the first call
 * starts unless the process runs one already.
 *
 * Errors   Each call returns a status, and wn_last_error() says more. A failed call changes no index, unless
 *          it fails with WN_ERROR_TIMEOUT or WN_ERROR_DEVICE_LOST. Nothing is printed.
 * Memory   The caller owns all input and output. No pointer is kept after a call, and only wn_buffer_wrap keeps
 *          a WGPUBuffer. Pointers must not be null unless that is stated, or they point to nothing.
 * Waiting  Writes, copies, clears, dispatches and runs return at once, and the GPU does them in order. Reads,
 *          wn_device_wait, and the calls of indexes and array operations return when their work is done.
 * Handles  They are never reused, so a freed or wrong one gives WN_ERROR_HANDLE. WebGPU's own handles cannot be
 *          checked: one that has been released, as a freed wn_buffer's WGPUBuffer is, can crash the process.
 * Threads  Any thread may make any call, on any handle, at any time; give it 512 KiB of stack. Small searches
 *          share batches, and a change waits for them. While a call runs on an adopted device, the host must
 *          not use that device from another thread. A forked child gets WN_ERROR_STATE.
 */
#ifndef WGPU_NATIVE_FFI_H
#define WGPU_NATIVE_FFI_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* It changes only if programs built with an earlier header would break. */
#define WN_ABI_VERSION 1

typedef int32_t wn_status;
enum {
    WN_OK = 0,
    WN_ERROR_INPUT = 1,          /* a null pointer, or a bad size, enum or value */
    WN_ERROR_HANDLE = 2,         /* a handle that is null, freed or of another kind */
    WN_ERROR_STATE = 3,          /* a closed device, a sequence's freed buffer, an unbuilt index, a forked child */
    WN_ERROR_NOT_FOUND = 4,      /* an id that the index does not have */
    WN_ERROR_OUT_OF_MEMORY = 5,  /* of the budget, the driver or the host */
    WN_ERROR_FILE = 6,           /* a file that cannot be read or written, or is no index */
    WN_ERROR_NO_ADAPTER = 7,     /* no device could be opened */
    WN_ERROR_VALIDATION = 8,     /* a WebGPU rule, such as a buffer's usage; WGSL that does not compile */
    WN_ERROR_TIMEOUT = 9,        /* the GPU is still working after 30 seconds */
    WN_ERROR_DEVICE_LOST = 10,
    WN_ERROR_LIBRARY = 11,       /* wgpu-native is another version, or another copy than the host's */
    WN_ERROR_PYTHON = 12,        /* Python or the package could not be started */
    WN_ERROR_INTERRUPTED = 13,   /* Ctrl-C, in a host that runs Python */
    WN_ERROR_INTERNAL = 14,
    WN_ERROR_CAPACITY = 15       /* more hits than there is room for */
};

typedef int32_t wn_metric;
enum {
    WN_METRIC_EUCLIDEAN = 0,     /* distances, smallest first */
    WN_METRIC_SQEUCLIDEAN = 1,
    WN_METRIC_COSINE = 2,        /* similarities, largest first */
    WN_METRIC_DOT = 3,
    WN_METRIC_HAMMING = 4        /* only what wn_index_get_info reports for a binary index */
};

typedef int32_t wn_dtype;
enum {
    WN_FLOAT32 = 0,
    WN_FLOAT16 = 1,
    WN_BITS = 2                  /* for a binary index: see wn_binary_create */
};

typedef struct wn_device_handle *wn_device;
typedef struct wn_index_handle *wn_index;
typedef struct wn_buffer_handle *wn_buffer;
typedef struct wn_kernel_handle *wn_kernel;
typedef struct wn_sequence_handle *wn_sequence;

/* What webgpu.h's WGPUInstance, WGPUAdapter, WGPUDevice and WGPUBuffer point to */
struct WGPUInstanceImpl;
struct WGPUAdapterImpl;
struct WGPUDeviceImpl;
struct WGPUBufferImpl;

/* A contiguous matrix, row after row, in host memory or in a buffer. Set one of the two. A buffer's contents
 * stay on the GPU. It is a wn_buffer's `handle`, or the host's own on an adopted device: that needs
 * WGPUBufferUsage_Storage, must reach the end of the last value's 4-byte word, and must not be mapped. */
typedef struct wn_input {
    uint64_t rows;
    uint32_t dim;
    wn_dtype dtype;
    const void *data;
    struct WGPUBufferImpl *buffer;
    uint64_t offset;             /* bytes into either; in a buffer, a multiple of the dtype's size */
} wn_input;

/* Where a result goes. Set `data` or `buffer`. A buffer needs the usages Storage and CopyDst, and CopySrc too
 * if the result starts or ends within a 4-byte word. */
typedef struct wn_output {
    uint64_t size;               /* how many bytes there is room for, after the offset */
    void *data;
    struct WGPUBufferImpl *buffer;
    uint64_t offset;
} wn_output;

/* ---- The library ---- */

/* That of the library, to compare with WN_ABI_VERSION. */
uint32_t wn_abi_version(void);

/* The message of this thread's last failed call, in UTF-8, valid until its next. Never null. */
const char *wn_last_error(void);

/* Frees every handle and closes every device. The interpreter stays, and the library can be used again. */
wn_status wn_shutdown(void);

/* ---- Devices ---- */

typedef struct wn_host {
    struct WGPUInstanceImpl *instance;
    struct WGPUAdapterImpl *adapter;
    struct WGPUDeviceImpl *device;
    /* The host's own wgpuGetVersion. It shows whether both sides use one copy of wgpu-native. */
    uint32_t (*get_version)(void);
} wn_host;

typedef struct wn_device_info {
    char name[256];
    char backend[32];            /* such as "vulkan"; "numpy" for wn_device_open_cpu */
    int32_t is_hardware;
    uint64_t vram_budget;        /* these are bytes, and 0 on the CPU */
    uint64_t vram_in_use;
    uint64_t vram_peak;
    uint64_t max_binding_size;
} wn_device_info;

/* `adapter` is part of an adapter's name, or null for the high-performance one, which may be a software
 * adapter. `vram_budget` caps the library's buffers, in bytes; 0 means 10 GiB, or half of the host's memory
 * if that is less and the GPU shares it. This replaces any callback and level that the host has given to
 * wgpuSetLogCallback and wgpuSetLogLevel; adopting does not. */
wn_status wn_device_open(const char *adapter, uint64_t vram_budget, wn_device *device);

/* Computes with NumPy, which needs no driver and is much faster than a software adapter. */
wn_status wn_device_open_cpu(wn_device *device);

/* Computes on the host's device. The library takes its own references, and destroys nothing. Its errors do
 * not reach the host's callback. Its calls poll the device, so they may run the host's pending callbacks.
 * This one runs a small test kernel, and so waits for the work that the host has submitted. */
wn_status wn_device_adopt(const wn_host *host, uint64_t vram_budget, wn_device *device);

wn_status wn_device_get_info(wn_device device, wn_device_info *info);

/* Until the work submitted so far is done. If any of it has not run, that is WN_ERROR_DEVICE_LOST. */
wn_status wn_device_wait(wn_device device);

/* What was made on a GPU stops working with it, and must still be freed. */
wn_status wn_device_close(wn_device device);

/* ---- Buffers. Sizes and offsets are bytes. wn_device_open_cpu has no buffers, kernels or sequences. ---- */

typedef struct wn_buffer_info {
    uint64_t size;
    struct WGPUBufferImpl *handle;  /* borrowed until wn_buffer_free: do not release, destroy or map it */
} wn_buffer_info;

/* A copy of `data`, or zeros if that is null. It counts in the budget. Its usages are Storage, Uniform, CopySrc
 * and CopyDst; `usage` is 0, or adds WGPUBufferUsage_Vertex, _Index or _Indirect for the host. */
wn_status wn_buffer_create(wn_device device, const void *data, uint64_t size, uint64_t usage, wn_buffer *buffer);

/* The start of a host's buffer on an adopted device, with a reference of its own and outside the budget. It needs
 * the usage Storage, and Uniform, CopySrc or CopyDst to be a uniform, read or written. The host must not map or
 * destroy it until wn_buffer_free, which only releases it. */
wn_status wn_buffer_wrap(wn_device device, struct WGPUBufferImpl *handle, uint64_t size, wn_buffer *buffer);

/* These take any offset and size within the buffer. Multiples of 4 are fastest; others may wait for the GPU. */
wn_status wn_buffer_write(wn_buffer buffer, uint64_t offset, const void *data, uint64_t size);
wn_status wn_buffer_read(wn_buffer buffer, uint64_t offset, void *data, uint64_t size);
wn_status wn_buffer_clear(wn_buffer buffer, uint64_t offset, uint64_t size);

/* Within one wn_buffer too, where the two ranges may overlap. */
wn_status wn_buffer_copy(wn_buffer source, uint64_t source_offset, wn_buffer target, uint64_t target_offset,
                         uint64_t size);

wn_status wn_buffer_get_info(wn_buffer buffer, wn_buffer_info *info);

/* Work that is already submitted goes on. */
wn_status wn_buffer_free(wn_buffer buffer);

/* ---- Kernels ---- */

/* A value for an `override` declaration. */
typedef struct wn_constant {
    const char *name;            /* or its @id, in decimal */
    double value;
} wn_constant;

/* Zeros give the defaults. */
typedef struct wn_kernel_options {
    const char *entry_point;     /* the only one, or else "main" */
    const wn_constant *constants;
    uint32_t constant_count;
    int32_t trusted;             /* no bounds checks or zeroed workgroup memory: faster, but a fault can crash */
} wn_kernel_options;

typedef struct wn_kernel_info {
    uint32_t workgroup_size[3];
} wn_kernel_info;

/* What one binding gets. Set `buffer` or `data`; with neither, the argument is left out.
 *
 * `data` is a small value, which is copied during the call: up to 64 KiB, for a binding that the kernel only
 * reads. It has WGSL's layout, in which a vec3 is aligned to 16 bytes. For a uniform or immediate data, `size` is
 * that of the WGSL type, or that rounded up to a multiple of 16. Immediate data must be given by name. */
typedef struct wn_argument {
    const char *name;            /* the WGSL variable, in any group; if null, argument i is @group(0) @binding(i) */
    wn_buffer buffer;
    uint64_t offset;             /* into either; in a buffer, a multiple of 256 suits every device */
    const void *data;
    uint64_t size;               /* for a buffer, 0 means all of it after the offset */
} wn_argument;

typedef int32_t wn_grid_kind;
enum {
    WN_GRID_THREADS = 0,         /* `counts` are threads, which are rounded up to whole workgroups */
    WN_GRID_GROUPS = 1,          /* `counts` are workgroups */
    WN_GRID_INDIRECT = 2         /* `buffer` holds three uint32_t workgroup counts when the dispatch runs */
};

typedef struct wn_grid {
    wn_grid_kind kind;
    uint32_t counts[3];          /* x, y and z, such as {n, 1, 1}. Only x may be 0, which runs nothing. */
    wn_buffer buffer;
    uint64_t offset;             /* a multiple of 4 */
} wn_grid;

/* Compiles WGSL, which is UTF-8 and ends with a null. `options` may be null. The message for WGSL that does not
 * compile has the line, the column and an excerpt. */
wn_status wn_kernel_create(wn_device device, const char *wgsl, const wn_kernel_options *options, wn_kernel *kernel);

wn_status wn_kernel_get_info(wn_kernel kernel, wn_kernel_info *info);

/* Submits one dispatch. It has at most 1,024 arguments, as a kernel has at most 1,024 constants. */
wn_status wn_kernel_dispatch(wn_kernel kernel, const wn_argument *arguments, uint32_t count, const wn_grid *grid);

/* Sequences that have it go on working. */
wn_status wn_kernel_free(wn_kernel kernel);

/* ---- Sequences: steps that are checked and bound once, and submitted together any number of times ---- */

wn_status wn_sequence_create(wn_device device, wn_sequence *sequence);

/* Appends a dispatch, which sees what the steps before it wrote. Its buffers are read when it runs, and must not
 * be freed before that. `step` may be null; it gets a number for wn_sequence_update. */
wn_status wn_sequence_add(wn_sequence sequence, wn_kernel kernel, const wn_argument *arguments, uint32_t count,
                          const wn_grid *grid, uint32_t *step);

/* Each appends a step. Both ends of a range are multiples of 4, or the end of a buffer from wn_buffer_create. */
wn_status wn_sequence_copy(wn_sequence sequence, wn_buffer source, uint64_t source_offset, wn_buffer target,
                           uint64_t target_offset, uint64_t size);
wn_status wn_sequence_clear(wn_sequence sequence, wn_buffer buffer, uint64_t offset, uint64_t size);

/* Changes the arguments that are given, and the grid unless that is null, for the runs from now on. New values
 * and counts rebuild nothing on the GPU. */
wn_status wn_sequence_update(wn_sequence sequence, uint32_t step, const wn_argument *arguments, uint32_t count,
                             const wn_grid *grid);

/* Submits all the steps, `repeat` times over. Unless `gpu_seconds` is null, it waits, and puts the GPU's time
 * there: NaN if no dispatch ran, or the device has no timestamp queries. */
wn_status wn_sequence_run(wn_sequence sequence, uint32_t repeat, double *gpu_seconds);

/* One run and then wn_buffer_read. A small result comes back in the same submission. */
wn_status wn_sequence_run_and_read(wn_sequence sequence, wn_buffer buffer, uint64_t offset, void *data,
                                   uint64_t size);

wn_status wn_sequence_free(wn_sequence sequence);

/* ---- Indexes ---- */

/* Zeros give the defaults. */
typedef struct wn_ivf_options {
    uint32_t n_list;                /* the square root of the row count */
    uint32_t nprobe;                /* a sixteenth of the lists */
    uint32_t training_sample_size;  /* 256 rows for each list */
    uint32_t kmeans_iters;          /* 20 */
    uint64_t seed;
} wn_ivf_options;

/* As `rescore`: each query gets exact scores for as many candidates as it needs. */
#define WN_RESCORE_ADAPTIVE 4294967295u

/* Zeros give the defaults. */
typedef struct wn_quantized_options {
    wn_ivf_options lists;
    uint32_t bits;                  /* 1, 2 or 4 for each dimension; 2 */
    uint32_t rescore;               /* WN_RESCORE_ADAPTIVE. Or a search rescores this many times k candidates. */
    int32_t no_originals;           /* if set, only codes are kept, and searches report estimates */
    const char *originals_folder;   /* for a temporary file of the originals; null keeps them in memory */
} wn_quantized_options;

typedef struct wn_quantized_info {
    uint32_t bits;                  /* all 0 for another kind of index */
    uint32_t rescore;
    int32_t has_originals;
} wn_quantized_info;

/* Zeros give the defaults. */
typedef struct wn_search_options {
    uint32_t nprobe;             /* for IVF: this search's own */
    const int64_t *allow;        /* unless null, only these ids can be found */
    uint64_t allow_count;
} wn_search_options;

typedef struct wn_tuning {
    uint32_t nprobe;
    uint32_t rescore;            /* 0 unless the index is a quantized one */
    double recall;               /* as measured with these two */
    uint64_t queries;            /* how many it was measured on */
} wn_tuning;

typedef struct wn_index_info {
    uint64_t count;
    uint32_t dim;
    wn_metric metric;
    wn_dtype dtype;
    int32_t is_ivf;              /* a quantized index is one too */
    uint32_t n_list;             /* both 0 for a flat index, or while they are unknown */
    uint32_t nprobe;
} wn_index_info;

/* An index for exact search. Its rows are stored as `dtype`. */
wn_status wn_flat_create(wn_device device, uint32_t dim, wn_metric metric, wn_dtype dtype, wn_index *index);

/* An index for approximate search, which wn_ivf_build fills. `options` may be null. */
wn_status wn_ivf_create(wn_device device, uint32_t dim, wn_metric metric, wn_dtype dtype,
                        const wn_ivf_options *options, wn_index *index);

/* An IVF index that keeps only a few bits a dimension on the GPU, and its rows as `dtype` on the host. The
 * wn_ivf_ calls below take it. `options` may be null. */
wn_status wn_quantized_create(wn_device device, uint32_t dim, wn_metric metric, wn_dtype dtype,
                              const wn_quantized_options *options, wn_index *index);

/* With 0, searches report estimates. */
wn_status wn_quantized_set_rescore(wn_index index, uint32_t rescore);

wn_status wn_quantized_get_info(wn_index index, wn_quantized_info *info);

/* An index for exact search by Hamming distance. Its vectors and queries are WN_BITS in host memory, with
 * `n_bits` as their `dim`. A row is (n_bits + 7) / 8 bytes, and any spare low bits of its last byte are zeros. */
wn_status wn_binary_create(wn_device device, uint32_t n_bits, wn_index *index);

/* Each makes the lists of an empty index, which wn_index_add can then fill in batches. */
wn_status wn_ivf_train(wn_index index, const wn_input *sample);
wn_status wn_ivf_set_centroids(wn_index index, const wn_input *centroids);

/* Trains the lists and replaces the index's rows. With null `ids`, rows are numbered from 0. */
wn_status wn_ivf_build(wn_index index, const wn_input *vectors, const int64_t *ids);

/* Sets the least nprobe, and for a quantized index the rescore, that find this share of the exact top k. With
 * null `queries` it uses a sample of the rows, each held out of its own answer. `tuning` may be null. */
wn_status wn_ivf_tune(wn_index index, double recall, const wn_input *queries, uint64_t k, wn_tuning *tuning);

/* With null `ids`, rows are numbered from 0, or from above the largest id that the index has had.
 * `ids_out`, which may be null, gets each row's id. */
wn_status wn_index_add(wn_index index, const wn_input *vectors, const int64_t *ids, int64_t *ids_out);

/* Like wn_index_add, but a vector replaces the one that has its id. */
wn_status wn_index_upsert(wn_index index, const wn_input *vectors, const int64_t *ids);

wn_status wn_index_remove(wn_index index, const int64_t *ids, uint64_t count);

/* The rows that have these ids, as float32, or as bits from a binary index. */
wn_status wn_index_get(wn_index index, const int64_t *ids, uint64_t count, const wn_output *vectors);

/* `scores` and `ids` have room for k hits for each query. Query i's start at [i * k], best first. Each query
 * gets `*found` of them, which is less than k only if the index has fewer allowed rows. `options` may be null. */
wn_status wn_index_search(wn_index index, const wn_input *queries, uint64_t k, const wn_search_options *options,
                          float *scores, int64_t *ids, uint64_t *found);

/* All rows within a distance of `radius`, or with at least that similarity. Query i's hits are those from
 * offsets[i] up to offsets[i + 1], best first; `offsets` has room for one more than the queries. `scores` and `ids`
 * have room for `capacity` hits in all. If there are more, it fills only `offsets`, whose last is their count, and
 * returns WN_ERROR_CAPACITY. `options` may be null. */
wn_status wn_index_search_radius(wn_index index, const wn_input *queries, double radius,
                                 const wn_search_options *options, uint64_t capacity, float *scores, int64_t *ids,
                                 uint64_t *offsets);

wn_status wn_index_get_info(wn_index index, wn_index_info *info);

/* Any old file stays whole until the new one is. Python's load_index opens it. */
wn_status wn_index_save(wn_index index, const char *path);

/* An index whose ids are strings is refused. */
wn_status wn_index_load(wn_device device, const char *path, wn_index *index);

/* The same, but a quantized index's originals stay in the file, which it keeps open. */
wn_status wn_index_load_mapped(wn_device device, const char *path, wn_index *index);

wn_status wn_index_free(wn_index index);

/* ---- Clustering and array operations ---- */

/* At most so many iterations from greedy k-means++. `centroids` gets k * dim values, `labels` one for each row, and
 * `inertia` the sum of squared distances. Those last two may be null. */
wn_status wn_kmeans(wn_device device, const wn_input *vectors, uint32_t k, uint32_t iterations, uint64_t seed,
                    float *centroids, int64_t *labels, double *inertia);

/* Each row's Euclidean length, as float32. */
wn_status wn_norms(wn_device device, const wn_input *vectors, const wn_output *norms);

/* A row of float32 scores for each query, with one for each vector. */
wn_status wn_pairwise_scores(wn_device device, const wn_input *queries, const wn_input *vectors, wn_metric metric,
                             const wn_output *scores);

/* From WN_FLOAT32, rounded to nearest even. */
wn_status wn_to_float16(wn_device device, const wn_input *values, const wn_output *halves);

/* From WN_FLOAT16. */
wn_status wn_to_float32(wn_device device, const wn_input *halves, const wn_output *values);

#ifdef __cplusplus
}
#endif

#endif
