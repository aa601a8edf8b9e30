/* Questions about addresses. */
#include "state.h"

/* `found` is null for an address that the driver does not know. */
static enum result answer(void *value, enum attribute attribute, const struct allocation *found)
{
    uint32_t *narrow = value;
    uint64_t *wide = value;
    switch (attribute) {
    case CONTEXT: *wide = found && found->kind != POOLED ? (uintptr_t)found->context : 0; break;
    case MEMORY_TYPE: *narrow = !found ? 0 : found->kind == PINNED ? ON_HOST : ON_DEVICE; break;
    case SYNC_MEMOPS: *narrow = found && found->sync_memops; break;
    case BUFFER_ID: *wide = found ? found->buffer_id : 0; break;
    case IS_MANAGED: *narrow = found && found->kind == MANAGED; break;
    case DEVICE_ORDINAL: *narrow = found ? found->context->device : -2; break;
    case IS_IPC_CAPABLE: *narrow = found && found->kind == DEVICE; break;
    case RANGE_START: *wide = found ? found->base : 0; break;
    case RANGE_SIZE: *wide = found ? found->size : 0; break;
    default: return INVALID_VALUE;
    }
    return SUCCESS;
}

enum result cuPointerGetAttribute(void *value, enum attribute attribute, uintptr_t address)
{
    ENTER();
    counts.pointer_queries++;
    struct allocation *found = allocation_at(address);
    return found ? answer(value, attribute, found) : INVALID_VALUE;
}

enum result cuPointerGetAttributes(unsigned count, enum attribute *attributes, void **values, uintptr_t address)
{
    ENTER();
    counts.pointer_queries++;
    struct allocation *found = allocation_at(address);
    for (unsigned i = 0; i < count; i++)
        TRY(answer(values[i], attributes[i], found));
    return SUCCESS;
}

enum result cuPointerSetAttribute(const unsigned *value, enum attribute attribute, uintptr_t address)
{
    ENTER_CONTEXT();
    struct allocation *found = allocation_at(address);
    REQUIRE(found && attribute == SYNC_MEMOPS, INVALID_VALUE);
    REQUIRE(found->kind != POOLED, NOT_SUPPORTED);
    found->sync_memops = *value;
    return SUCCESS;
}

enum result cuMemGetAddressRange_v2(uintptr_t *base, size_t *size, uintptr_t address)
{
    ENTER_CONTEXT();
    struct allocation *found = allocation_at(address);
    REQUIRE(found, NOT_FOUND);
    if (base)
        *base = found->base;
    if (size)
        *size = found->size;
    return SUCCESS;
}
