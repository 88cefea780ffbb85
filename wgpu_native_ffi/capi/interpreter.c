/* Starts the embedded Python without disturbing the host.
 *
 * cffi's own start-up is not used for this. It would find the environment through PATH, change the host's locale,
 * print its failures and then return 0, which the host would read as WN_OK.
 */
#include <Python.h>

#include <dlfcn.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

/* build.py generates this file. For a bundle it defines RUNTIME, the name of the folder beside the library that
 * has all the modules. Otherwise it defines EXECUTABLE, the path of the environment's Python, and
 * PACKAGE_FOLDERS, the folders to append to sys.path, which end with NULL. */
#include "environment.h"

#ifdef RUNTIME
/* The absolute path of the bundle's runtime folder. */
static char python_location[PATH_MAX + sizeof RUNTIME];

/* Sets python_location. This runs when the library is loaded, because the library's path may be relative to a
 * working directory that the host then leaves. */
__attribute__((constructor)) static void find_runtime(void) {
    Dl_info library;
    if (dladdr((void *)find_runtime, &library) && realpath(library.dli_fname, python_location)) {
        char *file_name = strrchr(python_location, '/') + 1;
        strcpy(file_name, RUNTIME);
    }
}

/* Makes the runtime folder Python's home and the only entry of sys.path. */
static PyStatus set_paths(PyConfig *config) {
    config->site_import = 0;
    config->write_bytecode = 0;
    config->module_search_paths_set = 1;
    PyStatus status = PyConfig_SetBytesString(config, &config->home, python_location);
    if (PyStatus_Exception(status)) return status;
    return PyWideStringList_Append(&config->module_search_paths, config->home);
}

static const char *const PACKAGE_FOLDERS[] = {NULL};
#define REMEDY "Keep that whole folder beside the library."
#else
static const char *const python_location = EXECUTABLE;
#define REMEDY "Run `wgpu-native-ffi build-c` again."

/* Sets nothing, since Python derives its paths from the location of its executable. */
static PyStatus set_paths(PyConfig *config) { return PyStatus_Ok(); }
#endif

/* Initializes an isolated interpreter, in UTF-8 mode and with warnings off. */
static PyStatus initialize_python(void) {
    /* The isolated pre-configuration leaves the host's locale alone. */
    PyPreConfig preconfig;
    PyPreConfig_InitIsolatedConfig(&preconfig);
    preconfig.utf8_mode = 1;
    PyStatus status = Py_PreInitialize(&preconfig);
    if (PyStatus_Exception(status)) return status;

    /* The isolated configuration ignores the PYTHON* variables, and installs no signal handlers. */
    PyConfig config;
    PyConfig_InitIsolatedConfig(&config);
    status = PyConfig_SetBytesString(&config, &config.executable, python_location);
    if (!PyStatus_Exception(status)) status = set_paths(&config);
    if (!PyStatus_Exception(status)) status = PyWideStringList_Append(&config.warnoptions, L"ignore");
    if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
    PyConfig_Clear(&config);
    return status;
}

/* Makes libpython's symbols global. Extension modules look for Python's functions among the global symbols, even
 * if the host has opened this library with RTLD_LOCAL. */
static void make_python_symbols_global(void) {
    Dl_info libpython;
    if (dladdr((void *)Py_IsInitialized, &libpython)) {
        dlopen(libpython.dli_fname, RTLD_NOW | RTLD_GLOBAL | RTLD_NOLOAD);
    }
}

/* Appends PACKAGE_FOLDERS to sys.path. The caller holds the GIL. */
static void append_package_folders(void) {
    for (const char *const *folder = PACKAGE_FOLDERS; *folder; folder++) {
        PyObject *name = PyUnicode_DecodeFSDefault(*folder);
        if (name) PyList_Append(PySys_GetObject("path"), name);
        Py_XDECREF(name);
    }
}

/* Starts Python. On success, returns with the GIL released and `failure` unchanged. Otherwise writes the reason,
 * in at most `size` bytes, to `failure`. */
void wnfront_start_python(char *failure, size_t size) {
    if (access(python_location, F_OK) != 0) {
        snprintf(failure, size, "%s is gone. " REMEDY, python_location);
        return;
    }
    make_python_symbols_global();

    struct sigaction host_sigint_action;
    sigaction(SIGINT, NULL, &host_sigint_action);
    PyStatus status = initialize_python();
    if (PyStatus_Exception(status)) {
        const char *cause = status.err_msg ? status.err_msg : "it exited";
        snprintf(failure, size, "%s, in %s. " REMEDY, cause, python_location);
        return;
    }

    /* The first import of `signal` takes over SIGINT, whatever the configuration says. So import it here, and then
     * put the host's handler back. */
    Py_XDECREF(PyImport_ImportModule("signal"));
    sigaction(SIGINT, &host_sigint_action, NULL);

    append_package_folders();
    PyErr_Clear();
    PyEval_SaveThread();
}
