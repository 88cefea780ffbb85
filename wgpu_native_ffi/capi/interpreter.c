/* Starts the embedded Python without disturbing the host.
 *
 * cffi's own start-up is not used for this. It would find the environment through PATH, change the host's locale,
 * print its failures and then return 0, which the host would read as WN_OK.
 */
#include <Python.h>

#include <stdio.h>

/* build.py generates this file. For a bundle it defines RUNTIME, the name of the folder beside the library that
 * has all the modules. Otherwise it defines EXECUTABLE, the path of the environment's Python, and PYTHON_HOME, the
 * folder of its installation. PACKAGE_FOLDERS has the folders to append to sys.path, and ends with NULL. */
#include "environment.h"

/* Each system has the same four functions. Paths are in UTF-8 on Windows.
 *
 *   library_path()               returns the absolute path of this library, which is empty if it is unknown
 *   exists(path)
 *   wnfront_prepare_libraries()  does what the system's loader needs before the first call
 *   initialize_from(config)      calls Py_InitializeFromConfig, and undoes what that does to the host
 */
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#include <windows.h>

#define MAX_PATH_LENGTH 32768 /* In UTF-16 units, each of which takes up to three bytes in UTF-8 */
#define MAX_PATH_BYTES (3 * MAX_PATH_LENGTH)
#define SEPARATOR '\\'

static wchar_t wide_path[MAX_PATH_LENGTH];

/* Returns this library's module, and pins it, because Python cannot be unloaded. */
static HMODULE pin_library(void) {
    HMODULE library = NULL;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN, wide_path, &library);
    return library;
}

static const char *library_path(void) {
    static char path[MAX_PATH_BYTES];
    if (GetModuleFileNameW(pin_library(), wide_path, MAX_PATH_LENGTH)) {
        WideCharToMultiByte(CP_UTF8, 0, wide_path, -1, path, MAX_PATH_BYTES, NULL, NULL);
    }
    return path;
}

static int exists(const char *path) {
    if (!MultiByteToWideChar(CP_UTF8, 0, path, -1, wide_path, MAX_PATH_LENGTH)) return 0;
    return GetFileAttributesW(wide_path) != INVALID_FILE_ATTRIBUTES;
}

void wnfront_prepare_libraries(void) { pin_library(); }

/* Python puts the standard streams in binary mode. A host without a console may have none. */
static PyStatus initialize_from(const PyConfig *config) {
    int descriptors[] = {_fileno(stdin), _fileno(stdout), _fileno(stderr)};
    int modes[] = {-1, -1, -1};
    fflush(stdout);
    for (int i = 0; i < 3; i++) {
        if (descriptors[i] >= 0) modes[i] = _setmode(descriptors[i], _O_BINARY);
    }
    PyStatus status = Py_InitializeFromConfig(config);
    for (int i = 0; i < 3; i++) {
        if (modes[i] != -1) _setmode(descriptors[i], modes[i]);
    }
    return status;
}

#else
#include <dlfcn.h>
#include <limits.h>
#include <unistd.h>

#define MAX_PATH_BYTES PATH_MAX
#define SEPARATOR '/'

static char own_path[MAX_PATH_BYTES];

/* This runs when the library is loaded, because the library's path may be relative to a working directory that the
 * host then leaves. */
__attribute__((constructor)) static void find_library(void) {
    Dl_info library;
    if (!dladdr(own_path, &library) || !realpath(library.dli_fname, own_path)) own_path[0] = '\0';
}

static const char *library_path(void) { return own_path; }

static int exists(const char *path) { return access(path, F_OK) == 0; }

/* Keeps this library loaded, because Python cannot be unloaded, and makes libpython's symbols global. Extension
 * modules look for Python's functions among those, even if the host has opened this library with RTLD_LOCAL. */
void wnfront_prepare_libraries(void) {
    Dl_info library;
    if (dladdr(own_path, &library)) dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
    if (dladdr((void *)Py_IsInitialized, &library)) dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
}

static PyStatus initialize_from(const PyConfig *config) { return Py_InitializeFromConfig(config); }
#endif

#ifdef RUNTIME
#define REMEDY "Keep that whole folder beside the library."

/* Returns the path of the bundle's runtime folder. */
static const char *find_python(void) {
    static char runtime[MAX_PATH_BYTES + sizeof RUNTIME];
    strcpy(runtime, library_path());
    char *separator = strrchr(runtime, SEPARATOR);
    if (separator) strcpy(separator + 1, RUNTIME);
    return runtime;
}

/* Makes the runtime folder Python's home and the only entry of sys.path. The option tells native/loader.py that
 * wgpu-native lies beside that folder. The bundle's bytecode has no docstrings, which NumPy must know. */
static PyStatus set_paths(PyConfig *config, const char *runtime) {
    config->site_import = 0;
    config->write_bytecode = 0;
    config->optimization_level = 2;
    config->module_search_paths_set = 1;
    PyStatus status = PyConfig_SetBytesString(config, &config->home, runtime);
    if (!PyStatus_Exception(status)) status = PyWideStringList_Append(&config->xoptions, L"wgpu_native_ffi_bundle");
    if (!PyStatus_Exception(status)) status = PyWideStringList_Append(&config->module_search_paths, config->home);
    return status;
}

#else
#define REMEDY "Run `wgpu-native-ffi build-c` again."

static const char *find_python(void) { return EXECUTABLE; }

/* Says where the standard library is. On Windows and macOS, Python would look for it beside the host's program. */
static PyStatus set_paths(PyConfig *config, const char *executable) {
    return PyConfig_SetBytesString(config, &config->home, PYTHON_HOME);
}
#endif

/* Initializes an isolated interpreter, in UTF-8 mode and with warnings off. */
static PyStatus initialize_python(const char *location) {
    /* The isolated pre-configuration leaves the host's locale alone. */
    PyPreConfig preconfig;
    PyPreConfig_InitIsolatedConfig(&preconfig);
    preconfig.utf8_mode = 1;
    PyStatus status = Py_PreInitialize(&preconfig);
    if (PyStatus_Exception(status)) return status;

    /* The isolated configuration ignores the PYTHON* variables, and installs no signal handlers. */
    PyConfig config;
    PyConfig_InitIsolatedConfig(&config);
    status = PyConfig_SetBytesString(&config, &config.executable, location);
    if (!PyStatus_Exception(status)) status = set_paths(&config, location);
    if (!PyStatus_Exception(status)) status = PyWideStringList_Append(&config.warnoptions, L"ignore");
    if (!PyStatus_Exception(status)) status = initialize_from(&config);
    PyConfig_Clear(&config);
    return status;
}

/* Python runs this once it has started. */
static const char START_UP_SCRIPT[] =
    "import os, signal, sys\n"
    "# The first import of `signal` takes over SIGINT, whatever the configuration says, unless it has a handler.\n"
    "if signal.getsignal(signal.SIGINT) is signal.default_int_handler:\n"
    "    signal.signal(signal.SIGINT, signal.SIG_DFL)\n"
    "# Extension modules need DLLs that Windows would look for beside python.exe or, for conda, on the PATH.\n"
    "if os.name == 'nt':\n"
    "    for folder in filter(os.path.isdir, [sys.base_prefix, os.path.join(sys.base_prefix, 'Library', 'bin')]):\n"
    "        os.add_dll_directory(folder)\n";

/* Runs START_UP_SCRIPT, and appends PACKAGE_FOLDERS to sys.path. The caller holds the GIL. */
static void finish_start_up(void) {
    PyObject *variables = PyDict_New();
    if (variables) Py_XDECREF(PyRun_String(START_UP_SCRIPT, Py_file_input, variables, variables));
    Py_XDECREF(variables);
    PyErr_Clear();

    for (const char *const *folder = PACKAGE_FOLDERS; *folder; folder++) {
        PyObject *name = PyUnicode_DecodeFSDefault(*folder);
        if (name) PyList_Append(PySys_GetObject("path"), name);
        Py_XDECREF(name);
    }
    PyErr_Clear();
}

/* Starts Python. On success, returns with the GIL released and `failure` unchanged. Otherwise writes the reason,
 * in at most `size` bytes, to `failure`. */
void wnfront_start_python(char *failure, size_t size) {
    const char *location = find_python();
    if (!exists(location)) {
        snprintf(failure, size, "%s is gone. " REMEDY, location);
        return;
    }

    PyStatus status = initialize_python(location);
    if (PyStatus_Exception(status)) {
        const char *cause = status.err_msg ? status.err_msg : "it exited";
        snprintf(failure, size, "%s, in %s. " REMEDY, cause, location);
        return;
    }
    finish_start_up();
    PyEval_SaveThread();
}
