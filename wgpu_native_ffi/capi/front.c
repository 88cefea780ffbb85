/* The C in front of the entry points that cffi generates. It starts Python and keeps each thread's message.
 *
 * cffi's own start-up would find the environment through PATH, change the host's locale, print its failures
 * and then return 0, which reads as success. build.py writes the two headers that are included here.
 */
#include <Python.h>

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "wgpu_native_ffi.h"
#include "environment.h" /* EXECUTABLE, and PACKAGE_FOLDERS, which ends with NULL */

#define MESSAGE_BYTES 2048

static _Thread_local char message[MESSAGE_BYTES];
static char start_failure[MESSAGE_BYTES];
static pthread_once_t once = PTHREAD_ONCE_INIT;
static atomic_bool imported, forked, ended;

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

static PyStatus initialize(void) {
    PyPreConfig before;
    PyPreConfig_InitIsolatedConfig(&before); /* It leaves the locale alone. */
    before.utf8_mode = 1;
    PyStatus status = Py_PreInitialize(&before);
    if (PyStatus_Exception(status)) return status;

    PyConfig config;
    PyConfig_InitIsolatedConfig(&config); /* It ignores PYTHON* variables, and installs no signal handlers. */
    status = PyConfig_SetBytesString(&config, &config.executable, EXECUTABLE);
    if (!PyStatus_Exception(status)) status = PyWideStringList_Append(&config.warnoptions, L"ignore");
    if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
    PyConfig_Clear(&config);
    return status;
}

static void start_python(void) {
    if (Py_IsInitialized()) return;
    if (access(EXECUTABLE, F_OK) != 0) {
        snprintf(start_failure, sizeof start_failure, "%s is gone", EXECUTABLE);
        return;
    }
    /* Extension modules look for Python's functions among the global symbols, even if we were opened locally. */
    Dl_info python;
    if (dladdr((void *)Py_IsInitialized, &python)) dlopen(python.dli_fname, RTLD_NOW | RTLD_GLOBAL | RTLD_NOLOAD);

    struct sigaction on_interrupt;
    sigaction(SIGINT, NULL, &on_interrupt);
    PyStatus status = initialize();
    if (PyStatus_Exception(status)) {
        snprintf(start_failure, sizeof start_failure, "%s", status.err_msg ? status.err_msg : "it exited");
        return;
    }
    /* The first import of this module takes over SIGINT, whatever the configuration says. */
    Py_XDECREF(PyImport_ImportModule("signal"));
    sigaction(SIGINT, &on_interrupt, NULL);

    for (const char *const *folder = PACKAGE_FOLDERS; *folder; folder++) {
        PyObject *name = PyUnicode_DecodeFSDefault(*folder);
        if (name) PyList_Append(PySys_GetObject("path"), name);
        Py_XDECREF(name);
    }
    PyErr_Clear();
    pthread_atfork(NULL, NULL, note_fork); /* Python hears only of its own forks. */
    PyEval_SaveThread();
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
    PyObject *module = PyImport_ImportModule("wgpu_native_ffi.capi.entry");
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
    if (start_failure[0]) {
        return fail(WN_ERROR_PYTHON, "Python could not be started: %s. Run `wgpu-native-ffi build-c` again.",
                    start_failure);
    }
    if (ended || !Py_IsInitialized()) return fail(WN_ERROR_PYTHON, "The host has shut Python down.");
    return imported ? WN_OK : import_package();
}

/* Python returns the complement of a status, so that 0 means that it did not run. */
static wn_status finish(int answer) {
    return answer ? ~answer : fail(WN_ERROR_PYTHON, "The call did not reach Python.");
}

#define FORWARD(name, parameters, arguments)                        \
    int wnpy_##name parameters;                                     \
    wn_status wn_##name parameters {                                \
        wn_status started = start();                                \
        return started ? started : finish(wnpy_##name arguments);   \
    }

#include "forwarded.h"

int wnpy_shutdown(void);

wn_status wn_shutdown(void) {
    if (!imported) return WN_OK;
    wn_status started = start();
    return started ? started : finish(wnpy_shutdown());
}
