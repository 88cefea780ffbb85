/* A demanding host. It opens the library that its argument names with dlopen, locally, and searches from
 * several threads. It prints the first failure, or "fine". */
#define _POSIX_C_SOURCE 200809L
#include <dlfcn.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "wgpu_native_ffi.h"

enum { ROWS = 200, THREADS = 4, SEARCHES = 25 };

#define FUNCTIONS(EACH) EACH(wn_last_error) EACH(wn_device_open) EACH(wn_device_open_cpu) EACH(wn_flat_create) \
    EACH(wn_index_add) EACH(wn_index_search) EACH(wn_index_free) EACH(wn_shutdown)
#define DECLARE(name) static __typeof__(name) *my_##name;
#define FIND(name) *(void **)&my_##name = dlsym(library, #name);
FUNCTIONS(DECLARE)

#define REQUIRE(holds) \
    if (!(holds)) { printf("%s: %s\n", #holds, my_wn_last_error()); fflush(stdout); _exit(0); }

static wn_index shared;
static pthread_barrier_t together;

static void *work(void *number) {
    int own = *(int *)number;
    wn_device device;
    pthread_barrier_wait(&together);
    REQUIRE(my_wn_device_open_cpu(&device) == WN_OK) /* All threads make the first call at once. */
    REQUIRE(my_wn_last_error()[0] == '\0')
    if (own == 0) {
        float line[ROWS];
        for (int i = 0; i < ROWS; i++) line[i] = (float)i;
        setenv("XDG_RUNTIME_DIR", "/mine", 1);
        REQUIRE(my_wn_device_open(NULL, 0, &device) == WN_OK && getenv("XDG_RUNTIME_DIR"))
        REQUIRE(my_wn_flat_create(device, 1, WN_METRIC_EUCLIDEAN, WN_FLOAT32, &shared) == WN_OK)
        REQUIRE(my_wn_index_add(shared, &(wn_input){.rows = ROWS, .dim = 1, .data = line}, NULL, NULL) == WN_OK)
    }
    wn_index none;
    char mine[16];
    snprintf(mine, sizeof mine, "is %d,", 100 + own);
    REQUIRE(my_wn_flat_create(device, 1, 100 + own, WN_FLOAT32, &none) == WN_ERROR_INPUT)
    pthread_barrier_wait(&together);
    for (int row = own * SEARCHES; row < (own + 1) * SEARCHES; row++) {
        float query = (float)row + 0.25f, score;
        int64_t id;
        uint64_t found;
        wn_input queries = {.rows = 1, .dim = 1, .data = &query};
        REQUIRE(my_wn_index_search(shared, &queries, 1, NULL, &score, &id, &found) == WN_OK)
        REQUIRE(found == 1 && id == row && score == 0.25f)
    }
    REQUIRE(strstr(my_wn_last_error(), mine))
    return NULL;
}

static int is_default(int number) {
    struct sigaction action;
    sigaction(number, NULL, &action);
    return action.sa_handler == SIG_DFL;
}

int main(int count, char **arguments) {
    void *library = dlopen(arguments[count - 1], RTLD_NOW | RTLD_LOCAL);
    if (!library) return puts(dlerror());
    FUNCTIONS(FIND)
    signal(SIGINT, SIG_DFL);
    signal(SIGPIPE, SIG_DFL);
    REQUIRE(my_wn_shutdown() == WN_OK)

    pthread_t threads[THREADS];
    int numbers[THREADS];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 512 << 10);
    pthread_barrier_init(&together, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) numbers[i] = i, pthread_create(&threads[i], &small, work, &numbers[i]);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);

    REQUIRE(is_default(SIGINT) && is_default(SIGPIPE))
    REQUIRE(strcmp(setlocale(LC_CTYPE, NULL), "C") == 0)
    int status;
    if (fork() == 0) _exit(my_wn_index_free(shared));
    REQUIRE(wait(&status) > 0 && WEXITSTATUS(status) == WN_ERROR_STATE)

    wn_device again;
    REQUIRE(my_wn_shutdown() == WN_OK && my_wn_index_free(shared) == WN_ERROR_HANDLE)
    dlclose(library);
    REQUIRE(my_wn_device_open(NULL, 0, &again) == WN_OK) /* It is still open at exit. */
    puts("fine");
    return 0;
}
