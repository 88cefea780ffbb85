/* Keeps the paragraphs of some notes in a folder, and finds the best paragraph of each note that has a tag.
 *
 *     notes FOLDER
 *
 * The first run makes the index. Later runs open it, and find the same paragraphs.
 */
#include <stdio.h>
#include <stdlib.h>

#include "wgpu_native_ffi.h"

enum { PARAGRAPHS = 4, DIM = 2, K = 3 };

static void check(wn_status status) {
    if (status != WN_OK) {
        fprintf(stderr, "%s\n", wn_last_error());
        exit(1);
    }
}

static wn_index make_index(wn_device device, const char *folder) {
    static const float embeddings[PARAGRAPHS * DIM] = {1, 0, 4, 3, 3, 4, 0, 1};
    static const char *const names[PARAGRAPHS] = {"plan-1", "plan-2", "log-1", "diary-1"};
    static const char attributes[] =
        "[{\"note\": \"plan\", \"tags\": [\"work\"]},"
        " {\"note\": \"plan\", \"tags\": [\"work\"]},"
        " {\"note\": \"log\", \"tags\": [\"work\", \"gpu\"], \"at\": {\"$date\": \"2024-05-06T12:00:00Z\"}},"
        " {\"note\": \"diary\", \"tags\": []}]";
    wn_input vectors = {.rows = PARAGRAPHS, .dim = DIM, .data = embeddings};
    wn_ids ids = {.count = PARAGRAPHS, .strings = names};

    wn_index index;
    check(wn_flat_create(device, DIM, WN_METRIC_COSINE, WN_FLOAT32, &index));
    check(wn_index_insert(index, WN_INSERT_ADD, &vectors, &ids, attributes));
    check(wn_index_persist(index, folder)); /* Any later change would be on disk when its call returns. */
    return index;
}

int main(int count, char **arguments) {
    if (count != 2) {
        fputs("Usage: notes FOLDER\n", stderr);
        return 2;
    }
    wn_device device;
    wn_status status = wn_device_open(NULL, 0, &device);
    check(status == WN_ERROR_NO_ADAPTER ? wn_device_open_cpu(&device) : status);

    wn_index index;
    status = wn_index_open(device, arguments[1], 0, &index);
    if (status == WN_ERROR_NOT_FOUND) {
        index = make_index(device, arguments[1]);
    } else {
        check(status);
    }

    const float embedding[DIM] = {0, 1};
    wn_input query = {.rows = 1, .dim = DIM, .data = embedding};
    wn_query_options options = {.where = "{\"tags\": \"work\"}", .group_by = "note", .with_attributes = 1};
    wn_hits hits;
    wn_hits_info found;
    check(wn_index_query(index, &query, K, &options, &hits));
    check(wn_hits_get_info(hits, &found));
    for (uint64_t hit = 0; hit < found.ids.count; hit++) {
        printf("%s %.2f %s\n", found.ids.strings[hit], found.scores[hit], found.attributes[hit]);
    }
    check(wn_hits_free(hits));
    check(wn_shutdown());
    return 0;
}
