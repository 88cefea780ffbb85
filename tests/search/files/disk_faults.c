/* Preloaded into a process, this makes the disk full, or kills the process, at a chosen write to a file. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

int writes_left = -1; /* How many more writes and syncs succeed, or -1 for all */
int is_fatal = 0;     /* Whether the first that does not succeed kills the process */
int refusals = 0;

static int is_refused(int descriptor, int is_sync) {
    struct stat status;
    if (writes_left < 0 || fstat(descriptor, &status) || !S_ISREG(status.st_mode)) return 0;
    if (is_sync && status.st_size == 0 && !is_fatal) return 0; /* An empty file needs no space. */
    if (writes_left > 0) {
        writes_left--;
        return 0;
    }
    if (is_fatal) raise(SIGKILL);
    refusals++;
    errno = ENOSPC;
    return 1;
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

ssize_t write(int descriptor, const void *data, size_t size) {
    return is_refused(descriptor, 0) ? -1 : REAL(write)(descriptor, data, size);
}

ssize_t pwrite64(int descriptor, const void *data, size_t size, off64_t offset) {
    return is_refused(descriptor, 0) ? -1 : REAL(pwrite64)(descriptor, data, size, offset);
}

int fsync(int descriptor) { return is_refused(descriptor, 1) ? -1 : REAL(fsync)(descriptor); }

int fdatasync(int descriptor) { return is_refused(descriptor, 1) ? -1 : REAL(fdatasync)(descriptor); }
