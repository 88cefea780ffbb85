/* GPU vector search, k-means and array operations for C. C99, and valid C++.
 *
 * `wgpu-native-ffi build-c DIR` makes the library. It carries a Python interpreter, which the first call
 * starts unless the process runs one already.
 *
 * Errors   Each call returns a status, and wn_last_error() says more. A failed call changes no index, unless
 *          it fails with WN_ERROR_TIMEOUT or WN_ERROR_DEVICE_LOST. Nothing is printed.
 * Memory   The caller owns all input and output. No pointer or WGPUBuffer is kept after a call, and a call
 *          returns only when its work on the GPU is done. Pointers must not be null unless that is stated,
 *          or they point to nothing.
 * Handles  They are never reused, so a freed or wrong one gives WN_ERROR_HANDLE.
 * Threads  Any thread may make any call, on any handle, at any time; give it 512 KiB of stack. Searches run
 *          side by side, and a change waits for them. While a call runs on an adopted device, the host must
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
    WN_ERROR_STATE = 3,          /* a closed device, an index that is not built, a forked child */
    WN_ERROR_NOT_FOUND = 4,      /* an id that the index does not have */
    WN_ERROR_OUT_OF_MEMORY = 5,  /* of the budget, the driver or the host */
    WN_ERROR_FILE = 6,           /* a file that cannot be read or written, or is no index */
    WN_ERROR_NO_ADAPTER = 7,     /* no device could be opened */
    WN_ERROR_VALIDATION = 8,     /* a WebGPU rule, such as a buffer's usage */
    WN_ERROR_TIMEOUT = 9,        /* the GPU is still working after 30 seconds */
    WN_ERROR_DEVICE_LOST = 10,
    WN_ERROR_LIBRARY = 11,       /* wgpu-native is another version, or another copy than the host's */
    WN_ERROR_PYTHON = 12,        /* Python or the package could not be started */
    WN_ERROR_INTERRUPTED = 13,   /* Ctrl-C, in a host that runs Python */
    WN_ERROR_INTERNAL = 14
};

typedef int32_t wn_metric;
enum {
    WN_METRIC_EUCLIDEAN = 0,     /* distances, smallest first */
    WN_METRIC_SQEUCLIDEAN = 1,
    WN_METRIC_COSINE = 2,        /* similarities, largest first */
    WN_METRIC_DOT = 3
};

typedef int32_t wn_dtype;
enum {
    WN_FLOAT32 = 0,
    WN_FLOAT16 = 1
};

typedef struct wn_device_handle *wn_device;
typedef struct wn_index_handle *wn_index;

/* What webgpu.h's WGPUInstance, WGPUAdapter, WGPUDevice and WGPUBuffer point to */
struct WGPUInstanceImpl;
struct WGPUAdapterImpl;
struct WGPUDeviceImpl;
struct WGPUBufferImpl;

/* A contiguous matrix, row after row, in host memory or in a buffer of an adopted device. Set one of the
 * two. A buffer needs WGPUBufferUsage_Storage, must reach the end of the last value's 4-byte word, and must
 * not be mapped. Its contents stay on the GPU. */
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

/* Frees every index and closes every device. The interpreter stays, and the library can be used again. */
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
 * adapter. `vram_budget` caps the library's buffers, in bytes; 0 means 10 GiB. This replaces any callback
 * and level that the host has given to wgpuSetLogCallback and wgpuSetLogLevel; adopting does not. */
wn_status wn_device_open(const char *adapter, uint64_t vram_budget, wn_device *device);

/* Computes with NumPy, which needs no driver and is much faster than a software adapter. */
wn_status wn_device_open_cpu(wn_device *device);

/* Computes on the host's device. The library takes its own references, and destroys nothing. Its errors do
 * not reach the host's callback. Its calls poll the device, so they may run the host's pending callbacks. */
wn_status wn_device_adopt(const wn_host *host, uint64_t vram_budget, wn_device *device);

wn_status wn_device_get_info(wn_device device, wn_device_info *info);

/* Indexes on a GPU stop working with it, and must still be freed. */
wn_status wn_device_close(wn_device device);

/* ---- Indexes ---- */

/* Zeros give the defaults. */
typedef struct wn_ivf_options {
    uint32_t n_list;                /* the square root of the row count */
    uint32_t nprobe;                /* a sixteenth of the lists */
    uint32_t training_sample_size;  /* 256 rows for each list */
    uint32_t kmeans_iters;          /* 20 */
    uint64_t seed;
} wn_ivf_options;

/* Zeros give the defaults. */
typedef struct wn_search_options {
    uint32_t nprobe;             /* for IVF: this search's own */
    const int64_t *allow;        /* unless null, only these ids can be found */
    uint64_t allow_count;
} wn_search_options;

typedef struct wn_index_info {
    uint64_t count;
    uint32_t dim;
    wn_metric metric;
    wn_dtype dtype;
    int32_t is_ivf;
    uint32_t n_list;             /* both 0 for a flat index, or while they are unknown */
    uint32_t nprobe;
} wn_index_info;

/* An index for exact search. Its rows are stored as `dtype`. */
wn_status wn_flat_create(wn_device device, uint32_t dim, wn_metric metric, wn_dtype dtype, wn_index *index);

/* An index for approximate search, which wn_ivf_build fills. `options` may be null. */
wn_status wn_ivf_create(wn_device device, uint32_t dim, wn_metric metric, wn_dtype dtype,
                        const wn_ivf_options *options, wn_index *index);

/* Trains the lists and replaces the index's rows. With null `ids`, rows are numbered from 0. */
wn_status wn_ivf_build(wn_index index, const wn_input *vectors, const int64_t *ids);

/* With null `ids`, rows are numbered from 0, or from above the largest id that the index has had.
 * `ids_out`, which may be null, gets each row's id. */
wn_status wn_index_add(wn_index index, const wn_input *vectors, const int64_t *ids, int64_t *ids_out);

wn_status wn_index_remove(wn_index index, const int64_t *ids, uint64_t count);

/* `scores` and `ids` have room for k hits for each query. Query i's start at [i * k], best first. Each query
 * gets `*found` of them, which is less than k only if the index has fewer allowed rows. `options` may be null. */
wn_status wn_index_search(wn_index index, const wn_input *queries, uint64_t k, const wn_search_options *options,
                          float *scores, int64_t *ids, uint64_t *found);

wn_status wn_index_get_info(wn_index index, wn_index_info *info);

/* Any old file stays whole until the new one is. Python's load_index opens it. */
wn_status wn_index_save(wn_index index, const char *path);

/* An index whose ids are strings is refused. */
wn_status wn_index_load(wn_device device, const char *path, wn_index *index);

wn_status wn_index_free(wn_index index);

/* ---- Clustering and array operations ---- */

/* At most so many iterations from k-means++. `centroids` gets k * dim values, `labels` one for each row, and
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
