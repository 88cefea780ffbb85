/* What front.c needs from the system: flags and variables for threads, a call that runs once, and the floating-point
 * environment. */
#ifndef WNFRONT_SYSTEM_H
#define WNFRONT_SYSTEM_H

#ifdef _WIN32
#include <windows.h>

/* MSVC has C11's atomics only as an experiment. An aligned long is read whole. */
typedef volatile LONG shared_flag;
#define set_flag(flag) InterlockedExchange(flag, 1)

typedef INIT_ONCE once_flag_t;
#define ONCE_FLAG_INITIALIZER INIT_ONCE_STATIC_INIT

static void run_once(once_flag_t *once, void (*function)(void)) {
    BOOL is_first;
    InitOnceBeginInitialize(once, 0, &is_first, NULL);
    if (!is_first) return;
    function();
    InitOnceComplete(once, 0, NULL);
}

#else
#include <pthread.h>
#include <stdatomic.h>

typedef atomic_bool shared_flag;
#define set_flag(flag) atomic_exchange(flag, 1)

typedef pthread_once_t once_flag_t;
#define ONCE_FLAG_INITIALIZER PTHREAD_ONCE_INIT
#define run_once pthread_once
#endif

#ifdef _MSC_VER
#define THREAD_LOCAL __declspec(thread)
#else
#define THREAD_LOCAL _Thread_local
#endif

#include <fenv.h>

/* MinGW's fesetenv sets only the x87, although compiled code uses SSE. */
#if defined(__MINGW32__) && defined(__x86_64__)
#include <xmmintrin.h>
#define get_sse_state() _mm_getcsr()
#define set_sse_state(state) _mm_setcsr(state)
#else
#define get_sse_state() 0
#define set_sse_state(state) ((void)0)
#endif
#define DEFAULT_SSE_STATE 0x1f80

typedef struct {
    fenv_t environment;
    unsigned sse_state;
} arithmetic_t;

/* Returns this thread's floating-point environment, and replaces it with the default: no traps, rounding to nearest,
 * and no flushing to zero. NumPy, the shader compiler and drivers all compute infinities and NaNs on purpose. A thread
 * that starts meanwhile inherits the default. */
static arithmetic_t use_default_arithmetic(void) {
    arithmetic_t saved;
    saved.sse_state = get_sse_state();
    fegetenv(&saved.environment);
    fesetenv(FE_DFL_ENV);
    set_sse_state(DEFAULT_SSE_STATE);
    return saved;
}

/* Puts an environment back, with its flags as they were. */
static void restore_arithmetic(const arithmetic_t *saved) {
    fesetenv(&saved->environment);
    set_sse_state(saved->sse_state);
}

#endif
