/* A stand-in for NVIDIA's driver and libraries, which COMPUTES NOTHING. See stand_in_gpu.py.
 *
 * Its memory is the host's, copies are real, and every kernel returns at once without running.
 * TensorFlow treats a function that is not here as one that failed.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SUCCEEDS(name) int name() { return 0; }
#define GIVES(name, type, value) int name(type *out) { *out = (value); return 0; }
#define HANDLE(name) GIVES(name, void *, malloc(1))
#define ALLOCATES(name) \
    int name(void **out, size_t bytes) { return posix_memalign(out, 256, bytes) ? 2 : 0; }
#define FREES(name) int name(void *memory) { free(memory); return 0; }
#define COPIES(name) \
    int name(void *to, const void *from, size_t bytes) { memmove(to, from, bytes); return 0; }
#define MEMORY ((size_t)8 << 30)

static int setting(const char *name, int otherwise) {
    return getenv(name) ? atoi(getenv(name)) : otherwise;
}

/* The driver and its one device. */
int cuInit() { return setting("STAND_IN_INIT_ERROR", 0); }
int cuGetErrorName(int error, const char **out) { *out = "CUDA_ERROR_OF_THE_STAND_IN"; return 0; }
int cuGetErrorString(int error, const char **out) { *out = "the stand-in lacks this"; return 0; }
GIVES(cuDriverGetVersion, int, setting("STAND_IN_DRIVER", 12090))
GIVES(cuDeviceGetCount, int, 1)
GIVES(cuDeviceGet, int, 0)
GIVES(cuDeviceTotalMem_v2, size_t, MEMORY)
int cuDeviceGetName(char *out, int size) { snprintf(out, size, "Stand-in"); return 0; }
int cuDeviceGetPCIBusId(char *out, int size) { snprintf(out, size, "0000:00:00.0"); return 0; }
int cuMemGetInfo_v2(size_t *unused, size_t *total) { *unused = *total = MEMORY; return 0; }

int cuDeviceGetAttribute(int *out, int attribute) {
    static const int values[256] = {  /* by CUdevice_attribute */
        [1] = 1024, [2] = 1024, [3] = 1024, [4] = 64,  /* threads of a block */
        [5] = INT32_MAX, [6] = 65535, [7] = 65535,     /* blocks of a grid */
        [8] = 49152, [81] = 102400, [97] = 101376,     /* shared memory */
        [12] = 65536, [82] = 65536,                    /* registers */
        [13] = 1700000, [36] = 6250000, [37] = 384,    /* clocks and the bus */
        [10] = 32, [16] = 80, [38] = 6 << 20, [39] = 1536, [106] = 16,  /* warp, cores, cache, occupancy */
        [102] = 1,  /* virtual memory, which XLA demands */
    };
    int capability = setting("STAND_IN_CAPABILITY", 86);
    *out = attribute == 75 ? capability / 10 : attribute == 76 ? capability % 10 : values[attribute & 255];
    return 0;
}

/* Contexts, streams and events. All work is done by the time that it is queued. */
static char context;
GIVES(cuDevicePrimaryCtxRetain, void *, &context)
GIVES(cuCtxGetCurrent, void *, &context)
GIVES(cuCtxGetDevice, int, 0)
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { return *flags = *active = 0; }
int cuCtxGetStreamPriorityRange(int *least, int *greatest) { return *least = *greatest = 0; }
SUCCEEDS(cuDevicePrimaryCtxSetFlags_v2) SUCCEEDS(cuDevicePrimaryCtxRelease_v2)
SUCCEEDS(cuCtxSetCurrent) SUCCEEDS(cuCtxSynchronize)
SUCCEEDS(cuCtxPushCurrent_v2) SUCCEEDS(cuCtxPopCurrent_v2)
HANDLE(cuStreamCreate) HANDLE(cuStreamCreateWithPriority) HANDLE(cuEventCreate)
SUCCEEDS(cuStreamDestroy_v2) SUCCEEDS(cuStreamQuery) SUCCEEDS(cuStreamSynchronize) SUCCEEDS(cuStreamWaitEvent)
SUCCEEDS(cuEventDestroy_v2) SUCCEEDS(cuEventQuery) SUCCEEDS(cuEventSynchronize) SUCCEEDS(cuEventRecord)
GIVES(cuEventElapsedTime, float, 1)
int cuStreamIsCapturing(void *stream, int *status) { return *status = 0; }
int cuLaunchHostFunc(void *stream, void (*function)(void *), void *data) { function(data); return 0; }

/* Memory. It starts as zeros, so that what a kernel should have written is at least finite. */
int cuMemAlloc_v2(void **out, size_t bytes) {
    *out = (void *)(((uintptr_t)calloc(bytes + 256, 1) + 255) & ~(uintptr_t)255);
    return *out ? 0 : 2;
}
int cuMemAddressReserve(void **out, size_t bytes) { return cuMemAlloc_v2(out, bytes); }
GIVES(cuMemGetAllocationGranularity, size_t, 2 << 20)
HANDLE(cuMemCreate) HANDLE(cuMemRetainAllocationHandle)
SUCCEEDS(cuMemMap) SUCCEEDS(cuMemSetAccess) SUCCEEDS(cuMemUnmap)
SUCCEEDS(cuMemRelease) SUCCEEDS(cuMemAddressFree)
SUCCEEDS(cuMemFree_v2) SUCCEEDS(cuMemHostRegister_v2) SUCCEEDS(cuMemHostUnregister)
int cuPointerGetAttribute(void *out, int attribute) {
    if (attribute == 1) *(void **)out = &context;
    if (attribute == 9) *(int *)out = 0;  /* the device's number */
    return attribute != 1 && attribute != 9;
}
ALLOCATES(cuMemHostAlloc) FREES(cuMemFreeHost)
COPIES(cuMemcpyHtoD_v2) COPIES(cuMemcpyDtoH_v2) COPIES(cuMemcpyDtoD_v2) COPIES(cuMemcpyAsync)
COPIES(cuMemcpyHtoDAsync_v2) COPIES(cuMemcpyDtoHAsync_v2) COPIES(cuMemcpyDtoDAsync_v2) COPIES(cudaMemcpyAsync)
int cuMemsetD8Async(void *to, unsigned char value, size_t count) { memset(to, value, count); return 0; }
int cuMemsetD32Async(uint32_t *to, uint32_t value, size_t count) {
    while (count) to[--count] = value;
    return 0;
}

/* Kernels, which never run. */
HANDLE(cuModuleLoadData) HANDLE(cuModuleLoadDataEx) HANDLE(cuModuleLoadFatBinary) HANDLE(cuModuleGetFunction)
SUCCEEDS(cuModuleUnload) SUCCEEDS(cuLaunchKernel) SUCCEEDS(cuLaunchKernelEx)
SUCCEEDS(cuFuncSetAttribute) SUCCEEDS(cuFuncSetCacheConfig)
GIVES(cuFuncGetAttribute, int, 0)
GIVES(cuOccupancyMaxActiveBlocksPerMultiprocessor, int, 1)
GIVES(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int, 1)
int cuModuleGetGlobal_v2(void **out, size_t *bytes) { return cuMemAlloc_v2(out, *bytes = 1 << 20); }

/* The runtime. */
GIVES(cudaRuntimeGetVersion, int, 12090)
GIVES(cudaDriverGetVersion, int, setting("STAND_IN_DRIVER", 12090))
GIVES(cudaGetDeviceCount, int, 1)
GIVES(cudaGetDevice, int, 0)
HANDLE(cudaGetFuncBySymbol)
SUCCEEDS(cudaSetDevice) SUCCEEDS(cudaFree) SUCCEEDS(cudaGetLastError) SUCCEEDS(cudaPeekAtLastError)
SUCCEEDS(cudaLaunchKernel) SUCCEEDS(cudaMemsetAsync) SUCCEEDS(cudaStreamSynchronize)
SUCCEEDS(__cudaPushCallConfiguration) SUCCEEDS(__cudaPopCallConfiguration)
const char *cudaGetErrorString() { return "the stand-in lacks this"; }
int cudaDeviceGetAttribute(int *out, int attribute) { return cuDeviceGetAttribute(out, attribute); }
int cudaGetDeviceProperties_v2(char *properties) {
    /* Byte offsets in cudaDeviceProp, each with the attribute that it repeats. */
    static const int fields[][2] = {{308, 10}, {320, 1}, {360, 75}, {364, 76}, {388, 16}, {624, 39}};
    memset(properties, 0, 1032);
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
        cuDeviceGetAttribute((int *)(properties + fields[i][0]), fields[i][1]);
    return 0;
}

/* cuBLAS and cuDNN. */
HANDLE(cublasCreate_v2) HANDLE(cublasLtCreate) HANDLE(cudnnCreate)
SUCCEEDS(cublasDestroy_v2) SUCCEEDS(cublasLtDestroy) SUCCEEDS(cudnnDestroy) SUCCEEDS(cudnnSetStream)
HANDLE(cublasLtMatmulDescCreate) HANDLE(cublasLtMatrixLayoutCreate) HANDLE(cublasLtMatmulPreferenceCreate)
/* XLA reads back only types, and 0 is float32. */
#define ZEROS(name) \
    int name(void *handle, int attribute, void *out, size_t bytes) { memset(out, 0, bytes); return 0; }
ZEROS(cublasLtMatrixLayoutGetAttribute) ZEROS(cublasLtMatmulDescGetAttribute)
SUCCEEDS(cublasLtMatmulDescSetAttribute) SUCCEEDS(cublasLtMatmulDescDestroy)
SUCCEEDS(cublasLtMatrixLayoutSetAttribute) SUCCEEDS(cublasLtMatrixLayoutDestroy)
SUCCEEDS(cublasLtMatmulPreferenceSetAttribute) SUCCEEDS(cublasLtMatmulPreferenceDestroy)
SUCCEEDS(cublasLtMatmul) SUCCEEDS(cublasSetStream_v2) SUCCEEDS(cublasSetWorkspace_v2)
int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c, void *d,
                                   void *preference, int wanted, void *results, int *count) {
    memset(results, 0, 96); /* one cublasLtMatmulHeuristicResult_t */
    *count = 1;
    return 0;
}
const char *cublasGetStatusString() { return "the stand-in lacks this"; }
const char *cudnnGetErrorString() { return "the stand-in lacks this"; }
size_t cudnnGetVersion() { return setting("STAND_IN_CUDNN", 91002); }
int cudnnGetProperty(int part, int *out) {
    int version = cudnnGetVersion();
    *out = part == 0 ? version / 10000 : part == 1 ? version / 100 % 100 : version % 100;
    return 0;
}

/* The management library. */
SUCCEEDS(nvmlInit_v2)
int nvmlSystemGetDriverVersion(char *out, unsigned size) { snprintf(out, size, "575.57.08"); return 0; }
const char *nvmlErrorString() { return "the stand-in lacks this"; }
