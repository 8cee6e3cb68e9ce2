// Loaded before libc, it notes each write into a draft in the file that WRITES names, as a line of
// the process, the file's length at that moment, the offset and the bytes.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

ssize_t pwrite64(int file, const void *bytes, size_t count, off64_t offset) {
    char link[64], name[4096] = {0};
    struct stat status;
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, name, sizeof name - 1) > 0 && strstr(name, ".partial") && !fstat(file, &status)) {
        int log = open(getenv("WRITES"), O_WRONLY | O_APPEND | O_CREAT, 0600);
        dprintf(log, "%d %ld %ld %zu\n", getpid(), (long)status.st_size, (long)offset, count);
        close(log);
    }
    ssize_t (*real)(int, const void *, size_t, off64_t) = dlsym(RTLD_NEXT, "pwrite64");
    return real(file, bytes, count, offset);
}
