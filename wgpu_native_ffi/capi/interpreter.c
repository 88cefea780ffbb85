/* Starting Python without disturbing the host.
 *
 * cffi's own start-up would find the environment through PATH, change the host's locale, print its failures
 * and then return 0, which reads as success.
 */
#include <Python.h>

#include <dlfcn.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

/* From build.py. For a bundle it defines RUNTIME, the folder beside the library that has all modules. Otherwise it
 * has the environment's EXECUTABLE, and PACKAGE_FOLDERS, which ends with NULL. */
#include "environment.h"

#ifdef RUNTIME
static char origin[PATH_MAX + sizeof RUNTIME];

/* On loading, since the library's path may be relative to a working directory that then changes. */
__attribute__((constructor)) static void find_runtime(void) {
    Dl_info own;
    if (dladdr((void *)find_runtime, &own) && realpath(own.dli_fname, origin)) {
        strcpy(strrchr(origin, '/') + 1, RUNTIME);
    }
}

static PyStatus set_paths(PyConfig *config) {
    config->site_import = config->write_bytecode = 0;
    config->module_search_paths_set = 1;
    PyStatus status = PyConfig_SetBytesString(config, &config->home, origin);
    if (PyStatus_Exception(status)) return status;
    return PyWideStringList_Append(&config->module_search_paths, config->home);
}

static const char *const PACKAGE_FOLDERS[] = {NULL};
#define REMEDY "That folder belongs beside the library, whole."
#else
static const char *const origin = EXECUTABLE;
#define REMEDY "Run `wgpu-native-ffi build-c` again."

static PyStatus set_paths(PyConfig *config) { return PyStatus_Ok(); } /* Python derives them from the executable. */
#endif

static PyStatus initialize(void) {
    PyPreConfig before;
    PyPreConfig_InitIsolatedConfig(&before); /* It leaves the locale alone. */
    before.utf8_mode = 1;
    PyStatus status = Py_PreInitialize(&before);
    if (PyStatus_Exception(status)) return status;

    PyConfig config;
    PyConfig_InitIsolatedConfig(&config); /* It ignores PYTHON* variables, and installs no signal handlers. */
    status = PyConfig_SetBytesString(&config, &config.executable, origin);
    if (!PyStatus_Exception(status)) status = set_paths(&config);
    if (!PyStatus_Exception(status)) status = PyWideStringList_Append(&config.warnoptions, L"ignore");
    if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
    PyConfig_Clear(&config);
    return status;
}

/* Leaves `failure` alone if it succeeds, and then does not hold the interpreter's lock. */
void wnfront_start_python(char *failure, size_t size) {
    if (access(origin, F_OK) != 0) {
        snprintf(failure, size, "%s is gone. " REMEDY, origin);
        return;
    }
    /* Extension modules look for Python's functions among the global symbols, even if we were opened locally. */
    Dl_info python;
    if (dladdr((void *)Py_IsInitialized, &python)) dlopen(python.dli_fname, RTLD_NOW | RTLD_GLOBAL | RTLD_NOLOAD);

    struct sigaction on_interrupt;
    sigaction(SIGINT, NULL, &on_interrupt);
    PyStatus status = initialize();
    if (PyStatus_Exception(status)) {
        snprintf(failure, size, "%s, in %s. " REMEDY, status.err_msg ? status.err_msg : "it exited", origin);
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
    PyEval_SaveThread();
}
