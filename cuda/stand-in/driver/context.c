/* Contexts, and each thread's stack of them. */
#include "state.h"

enum { DEEPEST = 32 };

static struct context primaries[8];
static __thread struct context *stack[DEEPEST];
static __thread int depth, capture_mode;

struct context *current(void)
{
    return depth > 0 ? stack[depth - 1] : NULL;
}

static enum result check_device(int device)
{
    return device >= 0 && device < gpus ? SUCCESS : INVALID_DEVICE;
}

enum result cuDevicePrimaryCtxRetain(struct context **context, int device)
{
    ENTER();
    TRY(check_device(device));
    *context = &primaries[device];
    (*context)->device = device;
    if ((*context)->references++ == 0)
        counts.contexts_created++;
    return SUCCESS;
}

enum result cuDevicePrimaryCtxRelease_v2(int device)
{
    ENTER();
    TRY(check_device(device));
    REQUIRE(primaries[device].references > 0, INVALID_CONTEXT);
    primaries[device].references--;
    return SUCCESS;
}

/* Its streams and events end the process if they are used again. */
enum result cuDevicePrimaryCtxReset_v2(int device)
{
    ENTER();
    TRY(check_device(device));
    primaries[device].resets++;
    primaries[device].streams = primaries[device].default_stream = NULL;
    for (struct allocation *each = allocations, *next; each; each = next) {
        next = each->next;
        if (each->context == &primaries[device])
            remove_allocation(each);
    }
    return SUCCESS;
}

enum result cuCtxGetId(struct context *context, uint64_t *id)
{
    ENTER();
    REQUIRE(context && context->references > 0, INVALID_CONTEXT);
    REQUIRE(!told_to_fail("context-id"), NOT_SUPPORTED);
    *id = (uintptr_t)context + (context->resets << 48);
    return SUCCESS;
}

enum result cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active)
{
    ENTER();
    TRY(check_device(device));
    *flags = 0;
    *active = primaries[device].references > 0;
    return SUCCESS;
}

enum result cuCtxPushCurrent_v2(struct context *context)
{
    ENTER();
    REQUIRE(context && context->references > 0, INVALID_CONTEXT);
    REQUIRE(depth < DEEPEST, OUT_OF_MEMORY);
    stack[depth++] = context;
    return SUCCESS;
}

enum result cuCtxPopCurrent_v2(struct context **popped)
{
    ENTER();
    REQUIRE(depth > 0, INVALID_CONTEXT);
    if (popped)
        *popped = current();
    depth--;
    return SUCCESS;
}

enum result cuCtxSetCurrent(struct context *context)
{
    ENTER();
    if (depth > 0)
        depth--;
    return context ? cuCtxPushCurrent_v2(context) : SUCCESS;
}

enum result cuCtxCreate_v2(struct context **context, unsigned flags, int device)
{
    (void)flags;
    ENTER();
    TRY(check_device(device));
    REQUIRE(*context = malloc(sizeof **context), OUT_OF_MEMORY);
    **context = (struct context){.device = device, .references = 1};
    counts.contexts_created++;
    return cuCtxPushCurrent_v2(*context);
}

enum result cuCtxGetCurrent(struct context **context)
{
    ENTER();
    *context = current();
    return SUCCESS;
}

enum result cuCtxGetDevice(int *device)
{
    ENTER_CONTEXT();
    *device = current()->device;
    return SUCCESS;
}

enum result cuThreadExchangeStreamCaptureMode(int *mode)
{
    ENTER();
    REQUIRE(*mode >= 0 && *mode <= CAPTURE_RELAXED, INVALID_VALUE);
    int previous = capture_mode;
    capture_mode = *mode;
    *mode = previous;
    return SUCCESS;
}
