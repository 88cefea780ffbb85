/* The C in front of the entry points that cffi generates. It has Python started, and keeps each thread's message. */
#include <Python.h>

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "wgpu_native_ffi.h"

#define MESSAGE_BYTES 2048
#define ENTRY_MODULE "wgpu_native_ffi.capi.entry"

static _Thread_local char message[MESSAGE_BYTES];
static char start_failure[MESSAGE_BYTES];
static pthread_once_t once = PTHREAD_ONCE_INIT;
static atomic_bool imported, forked, ended, owns_python;
static _Thread_local int open_calls;

static wn_status fail(wn_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (length >= MESSAGE_BYTES) { /* Leave no half of a character. */
        int end = MESSAGE_BYTES - 2;
        while (end > 0 && (message[end] & 0xc0) == 0x80) end--;
        message[end] = '\0';
    }
    return status;
}

void wnfront_set_error(const char *text) { fail(WN_OK, "%s", text); }

const char *wn_last_error(void) { return message; }

uint32_t wn_abi_version(void) { return WN_ABI_VERSION; }

static void note_fork(void) { forked = 1; }

static void note_end(void) { ended = 1; }

int wnpy_start(void); /* cffi's own start-up; see build.py */

void wnfront_start_python(char *failure, size_t size); /* interpreter.c */

static void start_python(void) {
    if (Py_IsInitialized()) return;
    wnfront_start_python(start_failure, sizeof start_failure);
    pthread_atfork(NULL, NULL, note_fork); /* Python hears only of its own forks. */
    owns_python = 1;
}

static wn_status fail_with_exception(void) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    PyObject *text = value ? PyObject_Str(value) : NULL;
    const char *cause = text ? PyUnicode_AsUTF8(text) : NULL;
    fail(WN_ERROR_PYTHON, "Python cannot use the package wgpu_native_ffi: %s. Install it, and run "
         "`wgpu-native-ffi build-c` again.", cause ? cause : "no reason is known");
    PyErr_Clear();
    Py_XDECREF(text);
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
    return WN_ERROR_PYTHON;
}

/* Outside `once`: a thread that waits there may hold the interpreter's lock. */
static wn_status import_package(void) {
    int major = 0, minor = 0;
    sscanf(Py_GetVersion(), "%d.%d", &major, &minor);
    if (major != PY_MAJOR_VERSION || minor != PY_MINOR_VERSION) {
        return fail(WN_ERROR_PYTHON, "This process runs Python %d.%d, but the library was built for %d.%d.",
                    major, minor, PY_MAJOR_VERSION, PY_MINOR_VERSION);
    }
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *module = PyImport_ImportModule(ENTRY_MODULE);
    PyObject *result = module ? PyObject_CallMethod(module, "require_abi", "i", WN_ABI_VERSION) : NULL;
    wn_status status = result ? WN_OK : fail_with_exception();
    Py_XDECREF(result);
    Py_XDECREF(module);
    if (status == WN_OK) {
        /* Left to the first call, it could wait for cffi's lock while holding the interpreter's. */
        Py_BEGIN_ALLOW_THREADS
        wnpy_start();
        Py_END_ALLOW_THREADS
        if (!atomic_exchange(&imported, 1)) Py_AtExit(note_end);
    }
    PyGILState_Release(state);
    return status;
}

static wn_status start(void) {
    if (forked) return fail(WN_ERROR_STATE, "The library does not survive fork. Call exec in the child first.");
    pthread_once(&once, start_python);
    if (start_failure[0]) return fail(WN_ERROR_PYTHON, "Python could not be started: %s", start_failure);
    if (ended || !Py_IsInitialized()) return fail(WN_ERROR_PYTHON, "The host has shut Python down.");
    return imported ? WN_OK : import_package();
}

/* Python returns the complement of a status, so that 0 means that it did not run. */
static wn_status finish(int answer) {
    open_calls--;
    return answer ? ~answer : fail(WN_ERROR_PYTHON, "The call did not reach Python.");
}

/* A driver that is still starting a pipeline when the process exits can crash it. Python's own exit handlers do
 * not run in a C host. An exit from within a call, as by a signal handler, may hold locks and cannot wait. */
static void finish_work(void) {
    if (open_calls || start() != WN_OK) return;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *module = PyImport_ImportModule(ENTRY_MODULE);
    Py_XDECREF(module ? PyObject_CallMethod(module, "finish_work", NULL) : NULL);
    Py_XDECREF(module);
    PyErr_Clear();
    PyGILState_Release(state);
}

#define FORWARD(linkage, function, name, parameters, arguments)     \
    int wnpy_##name parameters;                                     \
    linkage wn_status function parameters {                         \
        wn_status started = start();                                \
        if (started) return started;                                \
        open_calls++;                                               \
        return finish(wnpy_##name arguments);                       \
    }

/* From build.py. Each function of the header; those below are static, and named forward_ in place of wn_. */
#include "forwarded.h"

wn_status wn_shutdown(void) { return imported ? forward_shutdown() : WN_OK; }

/* Exit handlers run newest first, so ours is registered late: after those of the driver and its compiler. */
wn_status wn_kernel_create(wn_device device, const char *wgsl, const wn_kernel_options *options, wn_kernel *kernel) {
    static atomic_bool is_registered;
    wn_status status = forward_kernel_create(device, wgsl, options, kernel);
    if (status == WN_OK && owns_python && !atomic_exchange(&is_registered, 1)) atexit(finish_work);
    return status;
}
