/* Exporting device memory, to other processes and as dma-buf. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

#include "state.h"

_Static_assert(sizeof(struct backing) <= sizeof(struct handle), "a handle holds a backing");

enum result cuIpcGetMemHandle(struct handle *handle, uintptr_t address)
{
    ENTER_CONTEXT();
    struct allocation *found = allocation_at(address);
    REQUIRE(found && found->kind == DEVICE && found->base == address, INVALID_VALUE);
    REQUIRE(!told_to_fail("ipc-export"), NOT_SUPPORTED);
    memset(handle, 0, sizeof *handle);
    memcpy(handle, &found->backing, sizeof found->backing);
    counts.ipc_exports++;
    return SUCCESS;
}

static enum result check_against_open_handles(const struct backing *wanted)
{
    for (struct allocation *open = allocations; open; open = open->next) {
        const struct backing *had = &open->backing;
        if (open->kind != IMPORTED || had->process != wanted->process || open->context->device != current()->device)
            continue;
        REQUIRE(open->context == current(), INVALID_CONTEXT);
        REQUIRE(had->base + had->size <= wanted->base || wanted->base + wanted->size <= had->base, ALREADY_MAPPED);
    }
    return SUCCESS;
}

/* Null unless the allocation is still alive. */
static char *map_backing(const struct backing *wanted)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", wanted->pid, wanted->fd);
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return NULL;
    struct backing header;
    char *mapping = MAP_FAILED;
    if (pread(file, &header, sizeof header, wanted->offset) == sizeof header && !memcmp(&header, wanted, sizeof header))
        mapping = mmap(NULL, page_size() + wanted->size, PROT_READ | PROT_WRITE, MAP_SHARED, file, wanted->offset);
    close(file);
    return mapping == MAP_FAILED ? NULL : mapping;
}

enum result cuIpcOpenMemHandle_v2(uintptr_t *address, struct handle handle, unsigned flags)
{
    ENTER_CONTEXT();
    REQUIRE(flags == LAZY_PEER_ACCESS, INVALID_VALUE);
    REQUIRE(!told_to_fail("ipc-open"), MAPPING_FAILED);
    struct backing wanted;
    memcpy(&wanted, &handle, sizeof wanted);
    REQUIRE(wanted.process != this_process(), INVALID_CONTEXT);
    TRY(check_against_open_handles(&wanted));
    char *mapping = map_backing(&wanted);
    REQUIRE(mapping, INVALID_HANDLE);
    counts.ipc_opens++;
    return place_on_device(address, IMPORTED, mapping, wanted);
}

enum result cuIpcCloseMemHandle(uintptr_t address)
{
    ENTER_CONTEXT();
    struct allocation *found = allocation_at(address);
    REQUIRE(found && found->kind == IMPORTED && found->base == address, INVALID_VALUE);
    REQUIRE(found->context == current(), INVALID_CONTEXT);
    remove_allocation(found);
    return SUCCESS;
}

enum result cuMemGetHandleForAddressRange(int *fd, uintptr_t start, size_t size, int type, uint64_t flags)
{
    ENTER_CONTEXT();
    REQUIRE(!told_to_fail("dma-buf"), NOT_SUPPORTED);
    REQUIRE(type == HANDLE_IS_DMA_BUF && flags == 0, INVALID_VALUE);
    REQUIRE(size > 0 && (start | size) % page_size() == 0, INVALID_VALUE);
    /* One allocation must reach into both the first page and the last. */
    struct allocation *found = allocations;
    while (found && found->base + found->size <= start + size - page_size())
        found = found->next;
    REQUIRE(found && found->kind == DEVICE && found->base < start + page_size(), INVALID_VALUE);
    *fd = memfd_create("stand-in dma-buf", MFD_CLOEXEC);
    return ftruncate(*fd, size) == 0 ? SUCCESS : OUT_OF_MEMORY;
}
