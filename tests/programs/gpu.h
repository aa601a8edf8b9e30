/* Guarded payloads in memory of any kind, through a CUDA driver that is found at run time. */
#pragma once

#include <dlfcn.h>

#include "payload.h"

enum kind { HOST, DEVICE, MANAGED, KINDS };

static const char *const KIND_NAMES[KINDS] = {"host", "device", "managed"};

static inline void *cuda_function(const char *name)
{
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    void *function = driver ? dlsym(driver, name) : NULL;
    CHECK(function, "%s", dlerror());
    return function;
}

/* Each argument must have the type that the function takes. */
#define CUDA(name, ...)                                                                            \
    do {                                                                                           \
        int result = ((int (*)())cuda_function(#name))(__VA_ARGS__);                               \
        CHECK(result == 0, #name " gave error %d", result);                                        \
    } while (0)

static inline void start_cuda(void)
{
    int gpus;
    void *context;
    CUDA(cuInit, 0);
    CUDA(cuDeviceGetCount, &gpus);
    CUDA(cuDevicePrimaryCtxRetain, &context, launcher_rank() % gpus);
    CUDA(cuCtxSetCurrent, context);
}

/* `bytes` is for MPI. The CPU works on `mirror`, which is copied with its guards. */
struct buffer {
    enum kind kind;
    size_t size;
    unsigned char *bytes, *mirror;
};

static inline struct buffer new_buffer(enum kind kind, size_t size)
{
    size_t whole = size + 2 * GUARD_SIZE;
    unsigned char *mirror = allocate(whole), *bytes = mirror;
    if (kind == DEVICE)
        CUDA(cuMemAlloc_v2, &bytes, whole);
    if (kind == MANAGED)
        CUDA(cuMemAllocManaged, &bytes, whole, 1);
    return (struct buffer){kind, size, bytes + GUARD_SIZE, mirror + GUARD_SIZE};
}

static inline void free_buffer(struct buffer buffer)
{
    if (buffer.kind != HOST)
        CUDA(cuMemFree_v2, buffer.bytes - GUARD_SIZE);
    free(buffer.mirror - GUARD_SIZE);
}

static inline void copy_with_guards(unsigned char *to, const unsigned char *from, size_t size)
{
    if (to == from)
        return;
    CUDA(cuMemcpy, to - GUARD_SIZE, from - GUARD_SIZE, size + 2 * GUARD_SIZE);
    CUDA(cuStreamSynchronize, NULL);
}

static inline void fill_buffer(struct buffer buffer, uint64_t seed)
{
    set_guards(buffer.mirror, buffer.size);
    fill_payload(buffer.mirror, buffer.size, seed);
    copy_with_guards(buffer.bytes, buffer.mirror, buffer.size);
}

static inline void spoil_buffer(struct buffer buffer, uint64_t seed)
{
    await_payload(buffer.mirror, buffer.size, seed);
    copy_with_guards(buffer.bytes, buffer.mirror, buffer.size);
}

static inline void check_buffer(struct buffer buffer, uint64_t seed)
{
    copy_with_guards(buffer.mirror, buffer.bytes, buffer.size);
    check_arrival(buffer.mirror, buffer.size, seed);
}
