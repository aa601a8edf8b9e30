/* Open MPI turns its CUDA support off unless it finds these too. */
#include "state.h"

/* A copy takes any host memory, so there is nothing to pin. */
enum result cuMemHostRegister_v2(void *start, size_t size, unsigned flags)
{
    ENTER_CONTEXT();
    return start && size > 0 && flags < 16 && !is_device_address((uintptr_t)start) ? SUCCESS : INVALID_VALUE;
}

enum result cuMemHostUnregister(void *start)
{
    ENTER_CONTEXT();
    return start ? SUCCESS : INVALID_VALUE;
}

/* Only Open MPI's own smcuda BTL calls the rest. */
#define UNSUPPORTED(name) \
    enum result name(void) \
    { \
        return NOT_SUPPORTED; \
    }

UNSUPPORTED(cuDeviceCanAccessPeer)
UNSUPPORTED(cuIpcGetEventHandle)
UNSUPPORTED(cuIpcOpenEventHandle)
UNSUPPORTED(cuIpcOpenMemHandle)
UNSUPPORTED(cuStreamWaitEvent)
