/* The exported functions of the C API, in front of the entry points that cffi generates.
 *
 * Each wn_NAME makes sure that Python runs and has imported the package, calls cffi's wnpy_NAME, and decodes its
 * result. This file also keeps each thread's last error message, and the host's floating-point environment.
 * build.py generates the rest of the library.
 */
#include <Python.h>

#include <stdarg.h>
#include <stdio.h>

#include "system.h"
#include "wgpu_native_ffi.h"

#define MESSAGE_BYTES 2048 /* The room for an error message and its null. A longer message is cut. */
#define ENTRY_MODULE "wgpu_native_ffi.capi.entry"

/* Runs cffi's own start-up, which calls attach() in entry.py. build.py generates this function. */
int wnpy_start(void);

/* interpreter.c defines these two functions. */
void wnfront_prepare_libraries(void);
void wnfront_start_python(char *failure, size_t size);

static THREAD_LOCAL char last_error[MESSAGE_BYTES];
static THREAD_LOCAL int calls_in_progress; /* This thread's calls that are inside Python. */

static once_flag_t start_once = ONCE_FLAG_INITIALIZER;
static char start_failure[MESSAGE_BYTES]; /* Why Python could not be started, or empty. Set under start_once. */

static shared_flag owns_python; /* This library started Python, and the host did not. */
static shared_flag is_package_imported;
static shared_flag is_forked_child;
static shared_flag has_python_ended;

/* Sets this thread's error message, as printf would format it, and returns `status`. */
static wn_status fail(wn_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(last_error, sizeof last_error, format, arguments);
    va_end(arguments);

    if (length >= MESSAGE_BYTES) {
        /* The cut may have split a UTF-8 character, so drop the last one. Its trailing bytes are 10xxxxxx. */
        int end = MESSAGE_BYTES - 2;
        while (end > 0 && (last_error[end] & 0xc0) == 0x80) end--;
        last_error[end] = '\0';
    }
    return status;
}

/* Sets this thread's error message. entry.py calls this function, and returns the status itself. */
void wnfront_set_error(const char *text) { fail(WN_OK, "%s", text); }

const char *wn_last_error(void) { return last_error; }

uint32_t wn_abi_version(void) { return WN_ABI_VERSION; }

#ifndef _WIN32
static void note_fork(void) { is_forked_child = 1; }
#endif

static void note_python_ended(void) { has_python_ended = 1; }

/* Starts Python, unless the host runs it already. This runs once, under start_once. */
static void start_python(void) {
    wnfront_prepare_libraries();
    if (Py_IsInitialized()) return;
    wnfront_start_python(start_failure, sizeof start_failure);
#ifndef _WIN32
    /* Python learns only of the forks that it makes itself, so it cannot be used after one by the host. */
    pthread_atfork(NULL, NULL, note_fork);
#endif
    owns_python = 1;
}

/* Clears Python's pending exception, and reports it as a failure to import. The caller holds the GIL. */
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

/* Checks Python's version, imports the package, checks its ABI version, and connects cffi's entry points to it.
 *
 * Several threads may do this at once. It cannot run under start_once, because it needs the GIL, and a thread
 * that waits in run_once may be holding the GIL. */
static wn_status import_package(void) {
    int major = 0;
    int minor = 0;
    sscanf(Py_GetVersion(), "%d.%d", &major, &minor);
    if (major != PY_MAJOR_VERSION || minor != PY_MINOR_VERSION) {
        return fail(WN_ERROR_PYTHON, "This process runs Python %d.%d, but the library was built for %d.%d.",
                    major, minor, PY_MAJOR_VERSION, PY_MINOR_VERSION);
    }

    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *module = PyImport_ImportModule(ENTRY_MODULE);
    PyObject *result = module ? PyObject_CallMethod(module, "require_abi", "i", WN_ABI_VERSION) : NULL;
    wn_status status = result ? WN_OK : fail_with_exception();
    Py_XDECREF(result);
    Py_XDECREF(module);

    if (status == WN_OK) {
        /* Run cffi's start-up here, with the GIL released. If it were left to the first call, that call could
         * wait for cffi's start-up lock while holding the GIL, and deadlock. */
        Py_BEGIN_ALLOW_THREADS
        wnpy_start();
        Py_END_ALLOW_THREADS
        if (!set_flag(&is_package_imported)) Py_AtExit(note_python_ended);
    }
    PyGILState_Release(gil);
    return status;
}

/* Returns WN_OK if Python can take a call, after starting it and importing the package if need be. */
static wn_status ensure_started(void) {
    if (is_forked_child) {
        return fail(WN_ERROR_STATE, "The library does not survive fork. Call exec in the child first.");
    }
    run_once(&start_once, start_python);
    if (start_failure[0]) return fail(WN_ERROR_PYTHON, "Python could not be started: %s", start_failure);
    if (has_python_ended || !Py_IsInitialized()) return fail(WN_ERROR_PYTHON, "The host has shut Python down.");
    return is_package_imported ? WN_OK : import_package();
}

/* Ends a call, and decodes its status. Python returns the bitwise complement of the status, because cffi returns
 * 0 if the Python function did not run. */
static wn_status finish_call(int encoded_status) {
    calls_in_progress--;
    if (encoded_status == 0) return fail(WN_ERROR_PYTHON, "The call did not reach Python.");
    return ~encoded_status;
}

/* Defines the C function `c_name`, which forwards its arguments to the Python function `name`. `parameters` and
 * `arguments` are lists in parentheses, with and without the types. */
#define FORWARD(linkage, c_name, name, parameters, arguments)       \
    int wnpy_##name parameters;                                     \
    linkage wn_status c_name parameters {                           \
        arithmetic_t host_arithmetic = use_default_arithmetic();    \
        wn_status status = ensure_started();                        \
        if (status == WN_OK) {                                      \
            calls_in_progress++;                                    \
            status = finish_call(wnpy_##name arguments);            \
        }                                                           \
        restore_arithmetic(&host_arithmetic);                       \
        return status;                                              \
    }

/* build.py generates this file, with a FORWARD line for each function that Python implements. For the two
 * functions below, that line defines a static forward_NAME in place of wn_NAME. */
#include "forwarded.h"

/* Before the first call there is nothing to shut down, so Python is not started for this one. */
wn_status wn_shutdown(void) { return is_package_imported ? forward_shutdown() : WN_OK; }

#ifdef _WIN32
/* Windows ends all other threads before it runs a library's exit handlers, so none could wait for the GPU. */
static void register_exit_handler(void) {}
#else
/* Waits at exit for the GPU's running work, because a driver that is still starting a pipeline can crash the
 * exiting process. Python's own exit handlers do not run in a C host. */
static void finish_work_at_exit(void) {
    /* An exit from within a call, as by a signal handler, may hold locks, so it cannot wait. */
    if (calls_in_progress || ensure_started() != WN_OK) return;

    arithmetic_t host_arithmetic = use_default_arithmetic();
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *module = PyImport_ImportModule(ENTRY_MODULE);
    PyObject *result = module ? PyObject_CallMethod(module, "finish_work", NULL) : NULL;
    Py_XDECREF(result);
    Py_XDECREF(module);
    PyErr_Clear();
    PyGILState_Release(gil);
    restore_arithmetic(&host_arithmetic);
}

static void register_exit_handler(void) { atexit(finish_work_at_exit); }
#endif

/* Exit handlers run newest first. Ours must run before those of the driver and its compiler, so it is registered
 * late: once the first kernel has been compiled. */
wn_status wn_kernel_create(wn_device device, const char *wgsl, const wn_kernel_options *options, wn_kernel *kernel) {
    static shared_flag is_registered;
    wn_status status = forward_kernel_create(device, wgsl, options, kernel);
    if (status == WN_OK && owns_python && !set_flag(&is_registered)) register_exit_handler();
    return status;
}
