/* GPU kernels, vector search, k-means and array operations for C. This header is C99, and valid C++.
 *
 * `wgpu-native-ffi build-c DIR` compiles the library. It embeds a Python interpreter, which the first call starts
 * unless the process already runs one. Below, "the host" is the program that calls the library, and "host memory"
 * is its ordinary memory, as opposed to a GPU buffer.
 *
 * Errors   Each call returns a status, and wn_last_error() gives the message of a failure. A failed call changes no
 *          index, unless it fails with WN_ERROR_TIMEOUT or WN_ERROR_DEVICE_LOST. The library prints nothing.
 * Memory   The caller owns all input and output, and after a call the library keeps no pointer to them. A pointer may
 *          be null only where that is stated, or if the array that it stands for is empty. Text is null-terminated
 *          UTF-8. So are paths on Windows; elsewhere they are the system's bytes.
 * Buffers  A WGPUBuffer that the host passes in stays the host's. In a wn_input or wn_output, it must stay alive and
 *          unmapped until the call returns, and the library keeps no reference. wn_buffer_wrap takes a reference of
 *          its own, until wn_buffer_free or wn_device_close, so the host may release its own at once.
 * Floats   A call runs with the default floating-point environment, and then restores the calling thread's traps,
 *          rounding and flags. Threads that the library starts have the default. So do the host's WebGPU callbacks,
 *          if they run during a call.
 * Waiting  Writes, copies, clears, dispatches, runs and primitives return at once, and the GPU does them in order.
 *          Reads, wn_device_wait, index calls and array operations return when their work is done.
 * Handles  The library never reuses a handle, so a freed or wrong one gives WN_ERROR_HANDLE. Of the buffers
 *          from wn_buffer_create, it remembers the last 4,096 freed ones while their device is open, and their
 *          WGPUBuffers give WN_ERROR_INPUT. It cannot check WebGPU's other handles, including one that was wrapped:
 *          passing a released one to an adopted device can crash the process.
 * Threads  Any thread may make any call, on any handle, at any time. Give each such thread 512 KiB of stack. Small
 *          searches from several threads run together as a batch, and a change to the index waits for them. While
 *          a call runs on an adopted device, the host must not use that device from another thread. In a forked
 *          child, calls fail with WN_ERROR_STATE.
 */
#ifndef WGPU_NATIVE_FFI_H
#define WGPU_NATIVE_FFI_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* This version changes only if programs built with an earlier header would break. */
#define WN_ABI_VERSION 1

typedef int32_t wn_status;
enum {
    WN_OK = 0,
    WN_ERROR_INPUT = 1,          /* a null pointer, or a bad size, enum or value */
    WN_ERROR_HANDLE = 2,         /* a handle that is null, freed or of another kind */
    WN_ERROR_STATE = 3,          /* a closed device, a sequence's freed buffer, an unbuilt index, a forked child */
    WN_ERROR_NOT_FOUND = 4,      /* an id that the index does not have, or a folder without an index */
    WN_ERROR_OUT_OF_MEMORY = 5,  /* the device's budget, the driver's memory or host memory has run out */
    WN_ERROR_FILE = 6,           /* a file that cannot be read or written, or is not an index */
    WN_ERROR_NO_ADAPTER = 7,     /* no device could be opened */
    WN_ERROR_VALIDATION = 8,     /* a broken WebGPU rule, such as a missing usage, or WGSL that does not compile */
    WN_ERROR_TIMEOUT = 9,        /* the GPU is still working after 30 seconds */
    WN_ERROR_DEVICE_LOST = 10,   /* the device has stopped working, or submitted work did not run */
    WN_ERROR_LIBRARY = 11,       /* wgpu-native has the wrong version, or is not the copy that the host uses */
    WN_ERROR_PYTHON = 12,        /* Python could not be started, or could not import the package */
    WN_ERROR_INTERRUPTED = 13,   /* Ctrl-C, in a host that runs Python */
    WN_ERROR_INTERNAL = 14,      /* an unexpected failure inside the library */
    WN_ERROR_CAPACITY = 15       /* wn_index_search_radius found more hits than there is room for */
};

typedef int32_t wn_metric;
enum {
    WN_METRIC_EUCLIDEAN = 0,     /* Euclidean distance; the smallest is best */
    WN_METRIC_SQEUCLIDEAN = 1,   /* squared Euclidean distance; the smallest is best */
    WN_METRIC_COSINE = 2,        /* cosine similarity; the largest is best */
    WN_METRIC_DOT = 3,           /* dot product; the largest is best */
    WN_METRIC_HAMMING = 4        /* wn_index_get_info reports this for a binary index, but no call takes it */
};

typedef int32_t wn_dtype;
enum {
    WN_FLOAT32 = 0,
    WN_FLOAT16 = 1,
    WN_BITS = 2,                 /* packed bits, for a binary index: see wn_binary_create */
    WN_INT32 = 3,                /* this and the next two are only for a wn_array */
    WN_UINT32 = 4,
    WN_BOOL = 5                  /* a byte for each value */
};

typedef struct wn_device_handle *wn_device;
typedef struct wn_index_handle *wn_index;
typedef struct wn_buffer_handle *wn_buffer;
typedef struct wn_kernel_handle *wn_kernel;
typedef struct wn_sequence_handle *wn_sequence;
typedef struct wn_hits_handle *wn_hits;

/* webgpu.h defines WGPUInstance, WGPUAdapter, WGPUDevice and WGPUBuffer as pointers to these structs. */
struct WGPUInstanceImpl;
struct WGPUAdapterImpl;
struct WGPUDeviceImpl;
struct WGPUBufferImpl;

/* An input matrix, stored row after row without gaps. Set `data` if it is in host memory, or `buffer` if it is on
 * the GPU. A buffer's contents stay on the GPU during the call.
 *
 * `buffer` is the `handle` that wn_buffer_get_info gives or, on an adopted device, a buffer of the host's own. A
 * host's buffer needs WGPUBufferUsage_Storage, must reach the end of the 4-byte word that holds the last value, and
 * must not be mapped. */
typedef struct wn_input {
    uint64_t rows;
    uint32_t dim;                /* the number of values in each row */
    wn_dtype dtype;
    const void *data;
    struct WGPUBufferImpl *buffer;
    uint64_t offset;             /* bytes into `data` or `buffer`; in a buffer, a multiple of the dtype's size */
} wn_input;

/* The destination of a result. Set `data` or `buffer`, as in wn_input. A buffer needs the usages Storage and
 * CopyDst, and also CopySrc if the result starts or ends within a 4-byte word. */
typedef struct wn_output {
    uint64_t size;               /* how many bytes there is room for, after the offset */
    void *data;
    struct WGPUBufferImpl *buffer;
    uint64_t offset;             /* bytes into `data` or `buffer` */
} wn_output;

/* ---- The library ---- */

/* Returns the ABI version that the library was built with, to compare with WN_ABI_VERSION. */
uint32_t wn_abi_version(void);

/* Returns the UTF-8 message of this thread's last failed call. It is never null, and stays valid until this thread's
 * next failed call. */
const char *wn_last_error(void);

/* Frees every handle and closes every device. The interpreter keeps running, and the library can be used again. */
wn_status wn_shutdown(void);

/* ---- Devices ---- */

/* The host's own WebGPU objects, for wn_device_adopt. */
typedef struct wn_host {
    struct WGPUInstanceImpl *instance;
    struct WGPUAdapterImpl *adapter;
    struct WGPUDeviceImpl *device;
    /* Set this to wgpuGetVersion. It shows whether the host and the library use the same copy of wgpu-native. */
    uint32_t (*get_version)(void);
} wn_host;

/* A device's description. The four sizes are in bytes, and are 0 for wn_device_open_cpu. */
typedef struct wn_device_info {
    char name[256];
    char backend[32];            /* such as "vulkan"; "numpy" for wn_device_open_cpu */
    int32_t is_hardware;         /* 0 for a software adapter, and for wn_device_open_cpu */
    uint64_t vram_budget;        /* the most that the library's buffers may take */
    uint64_t vram_in_use;
    uint64_t vram_peak;
    uint64_t max_binding_size;   /* the largest storage buffer that one binding can have */
} wn_device_info;

/* Opens a WebGPU device.
 *
 * `adapter` is part of an adapter's name. Null chooses the high-performance adapter, which may be a software one.
 * `vram_budget` is the most bytes that the library's buffers may take. 0 means 10 GiB. On a GPU that shares the
 * machine's memory, 0 means the smaller of 10 GiB and half of that memory.
 *
 * This call replaces any callback and level that the host has given to wgpuSetLogCallback and wgpuSetLogLevel.
 * wn_device_adopt leaves them alone. */
wn_status wn_device_open(const char *adapter, uint64_t vram_budget, wn_device *device);

/* Opens a device that computes with NumPy. It needs no driver, and is much faster than a software adapter. */
wn_status wn_device_open_cpu(wn_device *device);

/* Adopts the host's own WebGPU device, so that both can use the same buffers. `vram_budget` is as for wn_device_open.
 *
 * The library takes its own references to the host's objects, and destroys none of them. The library's errors do
 * not reach the host's error callback. Its calls poll the device, so they may run the host's pending callbacks.
 * This call runs a small test kernel, and so waits for the work that the host has submitted. */
wn_status wn_device_adopt(const wn_host *host, uint64_t vram_budget, wn_device *device);

wn_status wn_device_get_info(wn_device device, wn_device_info *info);

/* Waits until the work submitted so far is done. Fails with WN_ERROR_DEVICE_LOST if any of it did not run. */
wn_status wn_device_wait(wn_device device);

/* Closes the device. If it is a WebGPU device, the objects that were made on it stop working, but their handles
 * must still be freed. */
wn_status wn_device_close(wn_device device);

/* ---- Buffers ----
 *
 * Sizes and offsets are in bytes. A device from wn_device_open_cpu has no buffers, kernels or sequences. */

typedef struct wn_buffer_info {
    uint64_t size;
    struct WGPUBufferImpl *handle;  /* borrowed until wn_buffer_free: do not release, destroy or map it */
} wn_buffer_info;

/* Creates a buffer that holds a copy of `data`, or zeros if `data` is null. It counts against the device's budget.
 *
 * The buffer has the usages Storage, Uniform, CopySrc and CopyDst. `usage` is 0, or adds WGPUBufferUsage_Vertex,
 * _Index or _Indirect for the host's own use of the buffer. */
wn_status wn_buffer_create(wn_device device, const void *data, uint64_t size, uint64_t usage, wn_buffer *buffer);

/* Makes a wn_buffer of the first `size` bytes of a host's buffer, on an adopted device. The library takes its own
 * reference to the buffer, which does not count against the budget.
 *
 * The buffer needs the usage Storage. It also needs Uniform to be bound as a uniform, CopySrc to be read, and
 * CopyDst to be written. The host must not map or destroy it before wn_buffer_free, which only releases the
 * library's reference. */
wn_status wn_buffer_wrap(wn_device device, struct WGPUBufferImpl *handle, uint64_t size, wn_buffer *buffer);

/* These write, read and zero `size` bytes at `offset`. Any range within the buffer is allowed. Multiples of 4 are
 * fastest, and with other offsets or sizes the call may wait for the GPU. */
wn_status wn_buffer_write(wn_buffer buffer, uint64_t offset, const void *data, uint64_t size);
wn_status wn_buffer_read(wn_buffer buffer, uint64_t offset, void *data, uint64_t size);
wn_status wn_buffer_clear(wn_buffer buffer, uint64_t offset, uint64_t size);

/* Copies `size` bytes. `source` and `target` may be the same wn_buffer, and the two ranges may then overlap. */
wn_status wn_buffer_copy(wn_buffer source, uint64_t source_offset, wn_buffer target, uint64_t target_offset,
                         uint64_t size);

wn_status wn_buffer_get_info(wn_buffer buffer, wn_buffer_info *info);

/* Frees the buffer. Work that has already been submitted with it still completes. */
wn_status wn_buffer_free(wn_buffer buffer);

/* ---- Kernels ---- */

/* A value for an `override` declaration in the WGSL. */
typedef struct wn_constant {
    const char *name;            /* the declaration's name, or its @id in decimal */
    double value;
} wn_constant;

/* A member that is zero or null gets its default. */
typedef struct wn_kernel_options {
    const char *entry_point;     /* default: the only entry point, or else "main" */
    const wn_constant *constants;
    uint32_t constant_count;     /* at most 1,024 */
    /* If set, the kernel has no bounds checks and its workgroup memory is not zeroed. That is faster, but a faulty
     * kernel can then crash. */
    int32_t trusted;
} wn_kernel_options;

typedef struct wn_kernel_info {
    uint32_t workgroup_size[3];
} wn_kernel_info;

/* The argument for one binding of a kernel. Set `buffer` or `data`. With neither, the argument is left out.
 *
 * An offset into `buffer` must be a multiple of the device's binding alignment. A multiple of 256 suits every device.
 *
 * `data` is a small value, which is copied during the call. It can have up to 64 KiB, and its binding must be one
 * that the kernel only reads. It has WGSL's layout, in which a vec3 is aligned to 16 bytes. For a uniform or for
 * immediate data, `size` must be the size of the WGSL type, or that size rounded up to a multiple of 16. Immediate
 * data must be given by name. */
typedef struct wn_argument {
    const char *name;            /* the WGSL variable, in any group; if null, argument i is @group(0) @binding(i) */
    wn_buffer buffer;
    uint64_t offset;             /* bytes into `buffer` or `data` */
    const void *data;
    uint64_t size;               /* in bytes; for a buffer, 0 means everything after the offset */
} wn_argument;

typedef int32_t wn_grid_kind;
enum {
    WN_GRID_THREADS = 0,         /* `counts` are threads, which are rounded up to whole workgroups */
    WN_GRID_GROUPS = 1,          /* `counts` are workgroups */
    WN_GRID_INDIRECT = 2         /* `buffer` holds three uint32_t workgroup counts when the dispatch runs */
};

/* The size of a dispatch. */
typedef struct wn_grid {
    wn_grid_kind kind;
    uint32_t counts[3];          /* x, y and z, such as {n}. A 0 for y or z means 1, and for x runs nothing. */
    wn_buffer buffer;            /* null unless `kind` is WN_GRID_INDIRECT */
    uint64_t offset;             /* bytes into `buffer`; a multiple of 4 */
} wn_grid;

/* Compiles a kernel from `wgsl`, a null-terminated UTF-8 string. `options` may be null. If the WGSL does not compile,
 * the error message has the line, the column and an excerpt. */
wn_status wn_kernel_create(wn_device device, const char *wgsl, const wn_kernel_options *options, wn_kernel *kernel);

wn_status wn_kernel_get_info(wn_kernel kernel, wn_kernel_info *info);

/* Submits one dispatch of the kernel. `count` is the number of `arguments`, and is at most 1,024. */
wn_status wn_kernel_dispatch(wn_kernel kernel, const wn_argument *arguments, uint32_t count, const wn_grid *grid);

/* Frees the kernel. Sequences that use it keep working. */
wn_status wn_kernel_free(wn_kernel kernel);

/* ---- Sequences ----
 *
 * A sequence is a list of steps that are checked and bound once, and then submitted together any number of times. */

wn_status wn_sequence_create(wn_device device, wn_sequence *sequence);

/* Appends a dispatch, which sees what the earlier steps have written. Its buffers are read when the sequence runs,
 * and must not be freed before then. Unless `step` is null, it gets the step's number for wn_sequence_update. */
wn_status wn_sequence_add(wn_sequence sequence, wn_kernel kernel, const wn_argument *arguments, uint32_t count,
                          const wn_grid *grid, uint32_t *step);

/* These append a step that copies or zeroes `size` bytes. Each end of a range must be a multiple of 4, or the end
 * of a buffer from wn_buffer_create. */
wn_status wn_sequence_copy(wn_sequence sequence, wn_buffer source, uint64_t source_offset, wn_buffer target,
                           uint64_t target_offset, uint64_t size);
wn_status wn_sequence_clear(wn_sequence sequence, wn_buffer buffer, uint64_t offset, uint64_t size);

/* Changes a dispatch for all later runs. Arguments that are left out stay as they are, and so does the grid if
 * `grid` is null. Changing only values and counts rebuilds nothing on the GPU. */
wn_status wn_sequence_update(wn_sequence sequence, uint32_t step, const wn_argument *arguments, uint32_t count,
                             const wn_grid *grid);

/* Submits all the steps, `repeat` times over. Unless `gpu_seconds` is null, the call waits for them and stores the
 * time that the GPU took. That time is NaN if no dispatch ran, or if the device has no timestamp queries. */
wn_status wn_sequence_run(wn_sequence sequence, uint32_t repeat, double *gpu_seconds);

/* Runs the sequence once, and then reads as wn_buffer_read does. A small result comes back in the same submission. */
wn_status wn_sequence_run_and_read(wn_sequence sequence, wn_buffer buffer, uint64_t offset, void *data,
                                   uint64_t size);

wn_status wn_sequence_free(wn_sequence sequence);

/* ---- Indexes ----
 *
 * A flat index searches all of its rows, exactly. An IVF index groups its rows into lists by k-means, and searches
 * only the `nprobe` lists nearest to a query. A quantized index is an IVF index that estimates scores from short
 * codes, and then rescores the best candidates exactly from the full rows, its "originals". */

/* A member that is zero gets its default. */
typedef struct wn_ivf_options {
    uint32_t n_list;                /* the number of lists; default: the square root of the row count */
    uint32_t nprobe;                /* the lists that a query searches; default: a sixteenth of them */
    uint32_t training_sample_size;  /* the rows that k-means trains on; default: 256 for each list */
    uint32_t kmeans_iters;          /* the most iterations of k-means; default: 20 */
    uint64_t seed;                  /* the random seed of the training */
} wn_ivf_options;

/* With this value of `rescore`, each query rescores more and more candidates, until the errors of their estimates
 * make it unlikely that a hit is still missing. */
#define WN_RESCORE_ADAPTIVE 4294967295u

/* A member that is zero or null gets its default. */
typedef struct wn_quantized_options {
    wn_ivf_options lists;
    uint32_t bits;                  /* 1, 2 or 4 bits for each dimension; default: 2 */
    uint32_t rescore;               /* a search rescores `rescore` * k candidates; default: WN_RESCORE_ADAPTIVE */
    int32_t no_originals;           /* if set, only the codes are kept, and searches report estimates */
    const char *originals_folder;   /* a folder for a temporary file of the originals; default: they stay in memory */
} wn_quantized_options;

/* All members are 0 for an index that is not quantized. */
typedef struct wn_quantized_info {
    uint32_t bits;
    uint32_t rescore;
    int32_t has_originals;
} wn_quantized_info;

/* A member that is zero or null gets its default. */
typedef struct wn_search_options {
    uint32_t nprobe;             /* the lists to search, for an IVF index; default: the index's own nprobe */
    const int64_t *allow;        /* the only ids that this search may find; default: all ids */
    uint64_t allow_count;        /* the number of ids in `allow`; if `allow` is set, 0 allows none */
} wn_search_options;

/* The settings that wn_ivf_tune has chosen. */
typedef struct wn_tuning {
    uint32_t nprobe;
    uint32_t rescore;            /* 0 unless the index is quantized */
    double recall;               /* the recall that was measured with this nprobe and rescore */
    uint64_t queries;            /* the number of queries that the recall was measured on */
} wn_tuning;

typedef struct wn_index_info {
    uint64_t count;              /* the number of rows */
    uint32_t dim;
    wn_metric metric;
    wn_dtype dtype;
    int32_t is_ivf;              /* set for an IVF index and for a quantized index */
    uint32_t n_list;             /* 0 unless `is_ivf` is set; also 0 before training, if it was left to its default */
    uint32_t nprobe;             /* 0 unless `is_ivf` is set; also 0 while `n_list` is, if it was left to its default */
} wn_index_info;

/* Creates a flat index, for exact search. It stores its rows as `dtype`. */
wn_status wn_flat_create(wn_device device, uint32_t dim, wn_metric metric, wn_dtype dtype, wn_index *index);

/* Creates an IVF index, for approximate search. Fill it with wn_ivf_build. `options` may be null. */
wn_status wn_ivf_create(wn_device device, uint32_t dim, wn_metric metric, wn_dtype dtype,
                        const wn_ivf_options *options, wn_index *index);

/* Creates a quantized index. It keeps only a few bits for each dimension on the GPU, and its originals as `dtype`
 * on the host. The wn_ivf_ calls below also take such an index. `options` may be null. */
wn_status wn_quantized_create(wn_device device, uint32_t dim, wn_metric metric, wn_dtype dtype,
                              const wn_quantized_options *options, wn_index *index);

/* Makes later searches rescore `rescore` * k candidates, or choose the number with WN_RESCORE_ADAPTIVE. With 0,
 * they rescore none and report estimates. */
wn_status wn_quantized_set_rescore(wn_index index, uint32_t rescore);

wn_status wn_quantized_get_info(wn_index index, wn_quantized_info *info);

/* Creates a binary index, for exact search by Hamming distance. Its vectors and queries must be WN_BITS in host
 * memory, with `n_bits` as their `dim`. A row has (n_bits + 7) / 8 bytes, and any spare low bits of its last byte
 * must be zeros. */
wn_status wn_binary_create(wn_device device, uint32_t n_bits, wn_index *index);

/* These make the lists of an empty index: by k-means on a sample of rows, or from given centroids. wn_index_add can
 * then fill the index in batches. */
wn_status wn_ivf_train(wn_index index, const wn_input *sample);
wn_status wn_ivf_set_centroids(wn_index index, const wn_input *centroids);

/* Trains the lists on `vectors`, and replaces the index's rows with them. If `ids` is null, the rows are numbered
 * from 0. */
wn_status wn_ivf_build(wn_index index, const wn_input *vectors, const int64_t *ids);

/* Sets the smallest nprobe, and for a quantized index the rescore, with which searches find the share `recall` of
 * the exact top k. If `queries` is null, a sample of the index's rows serves as the queries, and each is left out of
 * its own answer. Unless `tuning` is null, it gets the chosen settings. */
wn_status wn_ivf_tune(wn_index index, double recall, const wn_input *queries, uint64_t k, wn_tuning *tuning);

/* Adds rows to the index. If `ids` is null, they are numbered from 0, or from above the largest id that the index
 * has ever had. Unless `ids_out` is null, it gets each row's id. */
wn_status wn_index_add(wn_index index, const wn_input *vectors, const int64_t *ids, int64_t *ids_out);

/* Adds rows with the given `ids`, which are required. A vector whose id is already in the index replaces that row. */
wn_status wn_index_upsert(wn_index index, const wn_input *vectors, const int64_t *ids);

/* Removes the rows that have these `count` ids. */
wn_status wn_index_remove(wn_index index, const int64_t *ids, uint64_t count);

/* Writes the rows that have these `count` ids to `vectors`: as float32, or as packed bits from a binary index. */
wn_status wn_index_get(wn_index index, const int64_t *ids, uint64_t count, const wn_output *vectors);

/* Finds the k best rows for each query. `options` may be null.
 *
 * `scores` and `ids` must each have room for k values for each query. The hits of query i start at [i * k], best
 * first. Each query gets `*found` hits, which is less than k only if the index has fewer allowed rows. */
wn_status wn_index_search(wn_index index, const wn_input *queries, uint64_t k, const wn_search_options *options,
                          float *scores, int64_t *ids, uint64_t *found);

/* Finds all rows within a distance of `radius` from each query, or with at least that similarity. `options` may be
 * null.
 *
 * `scores` and `ids` must each have room for `capacity` values, and `offsets` for one more value than there are
 * queries. The hits of query i lie from offsets[i] up to offsets[i + 1], best first. If there are more hits than
 * `capacity`, the call fills only `offsets`, whose last value is their number, and returns WN_ERROR_CAPACITY. */
wn_status wn_index_search_radius(wn_index index, const wn_input *queries, double radius,
                                 const wn_search_options *options, uint64_t capacity, float *scores, int64_t *ids,
                                 uint64_t *offsets);

wn_status wn_index_get_info(wn_index index, wn_index_info *info);

/* Saves the index to a file, which Python's load_index can also open. An existing file at `path` stays intact until
 * the new one is complete. */
wn_status wn_index_save(wn_index index, const char *path);

/* Loads a saved index. If its ids are strings, search it with wn_index_query. */
wn_status wn_index_load(wn_device device, const char *path, wn_index *index);

/* Loads as wn_index_load does, except that a quantized index leaves its originals in the file and keeps it open. */
wn_status wn_index_load_mapped(wn_device device, const char *path, wn_index *index);

wn_status wn_index_free(wn_index index);

/* ---- String ids, attributes, filters and groups ----
 *
 * These calls work on every kind of index. An index's ids are all integers or all strings.
 *
 * `attributes` is JSON: an array with an object for each row, such as [{"doc": "a", "tags": ["x"], "page": 3}]. A value
 * is a number, a boolean, a string, an array of strings, or a datetime, which is {"$date": "2024-05-06T12:00:00Z"}. Nested
 * objects get dotted names. A row that exists keeps the attributes that its object does not name, and null deletes one.
 *
 * `where` is a filter as a JSON object, such as {"tags": "x", "page": {"$gte": 2}}. The manual's page "Attributes and
 * filters" has the operators. */

/* Some ids. Set `integers` or `strings`. */
typedef struct wn_ids {
    uint64_t count;
    const int64_t *integers;
    const char *const *strings;
} wn_ids;

typedef int32_t wn_insert_mode;
enum {
    WN_INSERT_ADD = 0,           /* as wn_index_add: an id that the index has is an error */
    WN_INSERT_UPSERT = 1,        /* as wn_index_upsert: it replaces that row */
    WN_INSERT_BUILD = 2          /* as wn_ivf_build: train the lists, and replace all the rows */
};

/* A member that is zero or null gets its default. */
typedef struct wn_query_options {
    const char *where;           /* a filter, or an array with a filter or null for each query; default: all rows */
    const char *group_by;        /* an attribute's name: the hits are the best row of each of the k best values.
                                  * A row without a value is a group of its own. */
    const wn_ids *allow;         /* the only ids that this search may find, which the index must have; default: all */
    uint32_t nprobe;             /* the lists to search, for an IVF index; default: the index's own nprobe */
    int32_t with_attributes;     /* if set, the hits come with their attributes */
} wn_query_options;

/* The rows in a wn_hits. The library owns all that this points to, until wn_hits_free. */
typedef struct wn_hits_info {
    uint64_t query_count;        /* 1 unless the rows are from wn_index_query */
    const uint64_t *offsets;     /* the rows of query i lie from offsets[i] up to offsets[i + 1], best first */
    const float *scores;         /* null unless the rows are from wn_index_query */
    wn_ids ids;
    const char *const *attributes;  /* if they were asked for, a JSON object for each row, without missing values */
} wn_hits_info;

/* Adds rows. `attributes` may be null. So may `ids`, except for an upsert: the rows are then numbered. */
wn_status wn_index_insert(wn_index index, wn_insert_mode mode, const wn_input *vectors, const wn_ids *ids,
                          const char *attributes);

wn_status wn_index_set_attributes(wn_index index, const wn_ids *ids, const char *attributes);

/* Lets filters name attributes that no row has yet, until the index is next built. `types` is a JSON object such as
 * {"tags": "strings"}, whose values are "integer", "float", "boolean", "string", "strings" or "datetime". */
wn_status wn_index_declare_attributes(wn_index index, const char *types);

/* Removes the rows that have these ids and match `where`. One of the two may be null, but without ids the filter must
 * not be {}. The ids must be of the index's kind, and one that the index does not have is ignored. Unless `removed`
 * is null, it gets the number of removed rows. */
wn_status wn_index_delete(wn_index index, const wn_ids *ids, const char *where, uint64_t *removed);

/* Does what wn_index_get does, for either kind of id. */
wn_status wn_index_get_vectors(wn_index index, const wn_ids *ids, const wn_output *vectors);

/* Returns the rows that have these ids, in the same order, with their attributes. */
wn_status wn_index_get_attributes(wn_index index, const wn_ids *ids, wn_hits *hits);

/* Returns the rows that match `where`, or all if it is null, in the order in which they were added or replaced. */
wn_status wn_index_select(wn_index index, const char *where, int32_t with_attributes, wn_hits *hits);

/* Finds the k best rows for each query, or fewer if fewer are allowed. `options` may be null. */
wn_status wn_index_query(wn_index index, const wn_input *queries, uint64_t k, const wn_query_options *options,
                         wn_hits *hits);

wn_status wn_hits_get_info(wn_hits hits, wn_hits_info *info);

wn_status wn_hits_free(wn_hits hits);

/* ---- Persisted indexes ---- */

/* Writes the index to a folder that has none. From then on, each change is on disk before its call returns. The index
 * is the folder's only writer until wn_index_free. */
wn_status wn_index_persist(wn_index index, const char *folder);

/* Opens a persisted index as its writer or, unless `read_only` is 0, as one of any number of readers. It fails with
 * WN_ERROR_NOT_FOUND if the folder has no index, and with WN_ERROR_STATE for a second writer. */
wn_status wn_index_open(wn_device device, const char *folder, int32_t read_only, wn_index *index);

/* Gives a reader the writer's later changes. Unless `has_changed` is null, it gets 1 if there were any, and else 0. */
wn_status wn_index_refresh(wn_index index, int32_t *has_changed);

/* ---- Clustering and array operations ---- */

/* Groups the rows into k clusters. It seeds them by greedy k-means++, and runs at most `iterations` iterations.
 *
 * `centroids` gets k * dim values, `labels` gets each row's cluster, and `inertia` gets the sum of the rows' squared
 * distances from their centroids. `labels` and `inertia` may be null. */
wn_status wn_kmeans(wn_device device, const wn_input *vectors, uint32_t k, uint32_t iterations, uint64_t seed,
                    float *centroids, int64_t *labels, double *inertia);

/* Computes each row's Euclidean length, as float32. */
wn_status wn_norms(wn_device device, const wn_input *vectors, const wn_output *norms);

/* Scores every query against every vector. The result is float32, with a row for each query and a column for each
 * vector. */
wn_status wn_pairwise_scores(wn_device device, const wn_input *queries, const wn_input *vectors, wn_metric metric,
                             const wn_output *scores);

/* Converts WN_FLOAT32 values to float16, rounding to nearest even. */
wn_status wn_to_float16(wn_device device, const wn_input *values, const wn_output *halves);

/* Converts WN_FLOAT16 values to float32. */
wn_status wn_to_float32(wn_device device, const wn_input *halves, const wn_output *values);

/* ---- Parallel primitives ----
 *
 * These work on buffers, and give NumPy's results: sorting is stable, NaN sorts last, and integers wrap.
 *
 * `sequence` may be null. The operation is then submitted, and the call returns without waiting. Otherwise it is
 * appended to that sequence. `out` must have exactly the result's shape and dtype, and must not overlap an input, except
 * where that is stated. An index that is out of range makes the device's next read or wait fail with WN_ERROR_INPUT.
 */

/* Some of a buffer's bytes, seen as an array that is stored row after row. */
typedef struct wn_array {
    wn_buffer buffer;
    uint64_t offset;             /* in bytes, and a multiple of the dtype's size */
    wn_dtype dtype;
    uint32_t ndim;               /* the number of axes, up to 3; 0 is a single value */
    uint64_t shape[3];           /* only the first `ndim` lengths are read */
} wn_array;

typedef int32_t wn_reduction;
enum {
    WN_REDUCE_SUM = 0,
    WN_REDUCE_MIN = 1,
    WN_REDUCE_MAX = 2,
    WN_REDUCE_ARGMIN = 3,        /* this and the next give the first such value's position, as WN_UINT32 */
    WN_REDUCE_ARGMAX = 4
};

/* Pass this as the axis to reduce all the values to one. */
#define WN_ALL_AXES 255

/* Reduces `x` along one axis, counted from 0. `out` has the other axes. WN_FLOAT16 values give WN_FLOAT32 results. */
wn_status wn_reduce(wn_sequence sequence, wn_reduction reduction, const wn_array *x, uint32_t axis,
                    const wn_array *out);

/* Computes running totals into a flat `out`, which may be `x`. Unless `exclusive` is 0, the first total is 0. */
wn_status wn_cumsum(wn_sequence sequence, const wn_array *x, int32_t exclusive, const wn_array *out);

/* Sorts a flat array. `out` may be `keys`. */
wn_status wn_sort(wn_sequence sequence, const wn_array *keys, const wn_array *out);

/* Finds the positions that sort a flat array, as WN_UINT32. */
wn_status wn_argsort(wn_sequence sequence, const wn_array *keys, const wn_array *out);

/* Gathers the rows of `x` that `indices` names. A negative index counts from the end. */
wn_status wn_take(wn_sequence sequence, const wn_array *x, const wn_array *indices, const wn_array *out);

/* Counts how often each number occurs in `x`. `out` is flat, and has a WN_UINT32 for each number from 0 on. */
wn_status wn_bincount(wn_sequence sequence, const wn_array *x, const wn_array *out);

/* Copies the values of `x` whose condition is not 0 to the start of a flat `out`, and puts their number in `count`, which
 * is one WN_UINT32. If `out` is too short for them, that counts as an index out of range. */
wn_status wn_compress(wn_sequence sequence, const wn_array *condition, const wn_array *x, const wn_array *out,
                      const wn_array *count);

/* Multiplies matrices, or batches of them along a first axis. Unless `transpose_b` is 0, each matrix of `b` is transposed
 * first. */
wn_status wn_matmul(wn_sequence sequence, const wn_array *a, const wn_array *b, int32_t transpose_b,
                    const wn_array *out);

/* A variable of wn_elementwise. If `array.buffer` is null, it is `number`, with the type `array.dtype`. */
typedef struct wn_variable {
    const char *name;
    wn_array array;
    double number;
} wn_variable;

/* Runs WGSL statements, such as "out = max(a + b, 0.0)", once for each element of the arrays. A smaller array is broadcast
 * along leading and trailing axes, as in NumPy. The arrays that the statements assign are written, and each may be one
 * of the others. `i` is the element's index. */
wn_status wn_elementwise(wn_sequence sequence, const char *statements, const wn_variable *variables, uint64_t count);

#ifdef __cplusplus
}
#endif

#endif
