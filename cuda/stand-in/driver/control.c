/* Starting up, the GPUs' properties, and what tests ask and arrange. */
#include <stdio.h>

#include "state.h"

pthread_mutex_t big_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
struct counts counts;
int gpus;

void stand_in_counts(struct counts *copy)
{
    LOCK();
    *copy = counts;
}

/* Where a stand-in NIC finds the bytes of device memory, or null for any other. */
char *stand_in_bytes(uintptr_t address)
{
    LOCK();
    const struct allocation *found = allocation_at(address);
    return found && found->kind == DEVICE ? found->bytes + (address - found->base) : NULL;
}

bool told_to_fail(const char *feature)
{
    const char *features = getenv("CUDA_STAND_IN_FAIL");
    return features && strstr(features, feature);
}

enum result cuInit(unsigned flags)
{
    LOCK();
    REQUIRE(flags == 0, INVALID_VALUE);
    counts.initializations++;
    const char *setting = getenv("CUDA_STAND_IN_GPUS");
    int wanted = setting ? atoi(setting) : 2;
    REQUIRE(wanted > 0 && wanted <= 8, NO_DEVICE);
    gpus = wanted;
    return SUCCESS;
}

static const char *describe(enum result result)
{
    switch (result) {
    case SUCCESS: return "success";
    case INVALID_VALUE: return "invalid value";
    case OUT_OF_MEMORY: return "out of memory";
    case NOT_INITIALIZED: return "not initialized";
    case NO_DEVICE: return "no device";
    case INVALID_DEVICE: return "invalid device";
    case INVALID_CONTEXT: return "invalid context";
    case MAPPING_FAILED: return "map failed";
    case ALREADY_MAPPED: return "already mapped";
    case INVALID_HANDLE: return "invalid handle";
    case NOT_FOUND: return "not found";
    case NOT_READY: return "not ready";
    case ILLEGAL_ADDRESS: return "illegal address";
    case CONTEXT_IS_DESTROYED: return "context is destroyed";
    case NOT_SUPPORTED: return "not supported";
    }
    return NULL;
}

enum result cuGetErrorString(enum result result, const char **text)
{
    *text = describe(result);
    return *text ? SUCCESS : INVALID_VALUE;
}

enum result cuDeviceGetCount(int *count)
{
    ENTER();
    *count = gpus;
    return SUCCESS;
}

enum result cuDeviceGet(int *device, int ordinal)
{
    ENTER();
    REQUIRE(ordinal >= 0 && ordinal < gpus, INVALID_DEVICE);
    *device = ordinal;
    return SUCCESS;
}

enum result cuDeviceGetPCIBusId(char *text, int len, int device)
{
    TRY(cuDeviceGet(&device, device));
    snprintf(text, len, "0000:%02X:00.0", 0x1A + 0x10 * device);
    return SUCCESS;
}

enum result cuDeviceGetAttribute(int *value, enum device_attribute attribute, int device)
{
    TRY(cuDeviceGet(&device, device));
    switch (attribute) {
    case UNIFIED_ADDRESSING:
    case RDMA: *value = 1; break;
    case FLUSH_OPTIONS: *value = !told_to_fail("flush"); break;
    case WRITE_ORDERING: *value = 0; break;
    case DMA_BUF: *value = !told_to_fail("dma-buf"); break;
    default: return INVALID_VALUE;
    }
    return SUCCESS;
}

enum result cuFlushGPUDirectRDMAWrites(int target, int scope)
{
    ENTER_CONTEXT();
    REQUIRE(target == FLUSH_CURRENT_CONTEXT && (scope == FLUSH_TO_OWNER || scope == FLUSH_TO_ALL), INVALID_VALUE);
    REQUIRE(!told_to_fail("flush"), NOT_SUPPORTED);
    counts.flushes++;
    return SUCCESS;
}
