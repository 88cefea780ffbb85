/* Builds an index and searches it.
 *
 *     wgpu-native-ffi build-c wn
 *     cc search.c $(PKG_CONFIG_PATH=wn pkg-config --cflags --libs wgpu-native-ffi) -o search
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "wgpu_native_ffi.h"

enum { ROWS = 1000, DIM = 16, QUERIES = 2, K = 3 };

static void check(wn_status status) {
    if (status != WN_OK) {
        fprintf(stderr, "%s\n", wn_last_error());
        exit(1);
    }
}

int main(void) {
    static float values[(ROWS + QUERIES) * DIM];
    for (int i = 0; i < (ROWS + QUERIES) * DIM; i++) values[i] = (float)(i * i % 10007) / 10007;
    wn_input rows = {.rows = ROWS, .dim = DIM, .dtype = WN_FLOAT32, .data = values};
    wn_input queries = {.rows = QUERIES, .dim = DIM, .dtype = WN_FLOAT32, .data = values + ROWS * DIM};

    wn_device device;
    wn_status opened = wn_device_open(NULL, 0, &device);
    check(opened == WN_ERROR_NO_ADAPTER ? wn_device_open_cpu(&device) : opened);
    wn_index index;
    check(wn_flat_create(device, DIM, WN_METRIC_EUCLIDEAN, WN_FLOAT32, &index));
    check(wn_index_add(index, &rows, NULL, NULL));

    float scores[QUERIES * K];
    int64_t ids[QUERIES * K];
    uint64_t found;
    check(wn_index_search(index, &queries, K, NULL, scores, ids, &found));
    for (int query = 0; query < QUERIES; query++) {
        for (uint64_t hit = 0; hit < found; hit++) {
            printf("query %d: row %" PRId64 " at %f\n", query, ids[query * K + hit], scores[query * K + hit]);
        }
    }
    check(wn_shutdown());
    return 0;
}
