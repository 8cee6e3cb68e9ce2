/* A stand-in for the CUDA driver, which shows GPUs and runs nothing. Its memory is the host's.
 * STAND_IN_GPUS lists what each rank sees, with a letter for each GPU: "ab,cd". They are slices of one
 * card if STAND_IN_MIG is set. With STAND_IN_NO_IPC no handle can be opened. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *gpus(void) {
    const char *list = getenv("STAND_IN_GPUS"), *rank = getenv("OMPI_COMM_WORLD_RANK");
    for (int skipped = rank ? atoi(rank) : 0; skipped > 0; skipped--) list = strchr(list, ',') + 1;
    return list;
}

static void shut_down(void) {
    int (*initialized)(int *) = dlsym(RTLD_DEFAULT, "MPI_Initialized");
    int (*finalized)(int *) = dlsym(RTLD_DEFAULT, "MPI_Finalized");
    int was_started, has_ended;
    initialized(&was_started), finalized(&has_ended);
    if (was_started) fputs(has_ended ? "the driver ends after MPI\n" : "the driver ends before MPI\n", stderr);
}

int cuInit(void) {
    static int calls;
    if (calls++ == 0) atexit(shut_down);
    return strcspn(gpus(), ",") ? 0 : 100;
}

#define GIVES(name, type, value, ...) \
    int name(type *result, ##__VA_ARGS__) { return *result = (type)(value), 0; }
GIVES(cuDriverGetVersion, int, 12080)
GIVES(cuDeviceGetCount, int, strcspn(gpus(), ","))
GIVES(cuDeviceGet, int, number, int number)
GIVES(cuDeviceGetAttribute, int, 8)
GIVES(cuDevicePrimaryCtxRetain, intptr_t, 1 + device, int device)
GIVES(cuCtxGetCurrent, intptr_t, 1)
GIVES(cuStreamCreate, intptr_t, 1)
GIVES(cuEventCreate, intptr_t, 1)
GIVES(cuMemAlloc_v2, intptr_t, calloc(bytes, 1), size_t bytes)
GIVES(cuMemHostAlloc, intptr_t, calloc(bytes, 1), size_t bytes)
GIVES(cuMemHostGetDevicePointer_v2, intptr_t, address, void *address)

int cuGetErrorString(int code, const char **text) { return *text = "the stand-in refuses", 0; }
int cuDeviceGetName(char *name, int len, int device) { return snprintf(name, len, "stand-in %c", gpus()[device]) < 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) { return !memset(uuid, gpus()[device], 16); }
int cuDeviceGetUuid(char *uuid, int device) { return cuDeviceGetUuid_v2(uuid, getenv("STAND_IN_MIG") ? 0 : device); }
int cuMemGetInfo_v2(size_t *free, size_t *total) { return *free = *total = (256 + 64) << 20, 0; }
int cuIpcOpenMemHandle_v2(intptr_t *address) { return *address = 4096, getenv("STAND_IN_NO_IPC") ? 201 : 0; }

#define PASSES(name) \
    int name(void) { return 0; }
PASSES(cuCtxSetCurrent) PASSES(cuCtxPushCurrent_v2) PASSES(cuCtxPopCurrent_v2) PASSES(cuCtxEnablePeerAccess)
PASSES(cuStreamQuery) PASSES(cuStreamWaitEvent) PASSES(cuStreamSynchronize) PASSES(cuStreamDestroy_v2)
PASSES(cuEventRecord) PASSES(cuEventQuery) PASSES(cuEventDestroy_v2)
PASSES(cuMemsetD8Async) PASSES(cuMemcpyHtoDAsync_v2) PASSES(cuMemFree_v2) PASSES(cuMemFreeHost)
PASSES(cuMemHostRegister_v2) PASSES(cuMemHostUnregister) PASSES(cuIpcGetMemHandle) PASSES(cuIpcCloseMemHandle)
