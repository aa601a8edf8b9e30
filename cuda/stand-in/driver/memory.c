/* Allocations. Device memory has an address in a range that faults, and its bytes elsewhere. */
#include <sys/mman.h>
#include <sys/random.h>

#include "state.h"

enum { ALIGNMENT = 512, GARBAGE = 0xA5 };
static const size_t DEVICE_SPACE = 1ul << 36, LARGEST = 1ul << 33;

struct allocation *allocations;
static uintptr_t device_space;

static size_t round_up(size_t value, size_t step)
{
    return (value + step - 1) / step * step;
}

uint64_t this_process(void)
{
    static uint64_t id;
    if (id == 0 && getentropy(&id, sizeof id) != 0)
        abort();
    return id;
}

bool is_device_address(uintptr_t address)
{
    return device_space && address - device_space < DEVICE_SPACE;
}

struct allocation *allocation_at(uintptr_t address)
{
    struct allocation *found = allocations;
    while (found && address - found->base >= found->size)
        found = found->next;
    return found;
}

static enum result add_allocation(uintptr_t *address, struct allocation fields)
{
    static uint64_t last_buffer_id;
    struct allocation **link = &allocations, *added = malloc(sizeof *added);
    REQUIRE(added, OUT_OF_MEMORY);
    while (*link && (*link)->base < fields.base)
        link = &(*link)->next;
    *added = fields;
    added->buffer_id = ++last_buffer_id;
    added->context = current();
    added->next = *link;
    *link = added;
    ++*(added->kind == IMPORTED ? &counts.handles_open : &counts.live_allocations);
    *address = added->base;
    return SUCCESS;
}

void remove_allocation(struct allocation *gone)
{
    struct allocation **link = &allocations;
    while (*link != gone)
        link = &(*link)->next;
    *link = gone->next;
    --*(gone->kind == IMPORTED ? &counts.handles_open : &counts.live_allocations);

    size_t header = is_device_address(gone->base) ? page_size() : 0;
    if (gone->kind == DEVICE || gone->kind == POOLED)
        madvise(gone->bytes - header, header + gone->size, MADV_REMOVE);
    munmap(gone->bytes - header, header + gone->size);
    free(gone);
}

enum result place_on_device(uintptr_t *address, enum kind kind, char *mapping, struct backing backing)
{
    if (!device_space) {
        void *space = mmap(NULL, DEVICE_SPACE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        REQUIRE(space != MAP_FAILED, OUT_OF_MEMORY);
        device_space = (uintptr_t)space;
    }
    /* The lowest gap, so that a freed address is used again at once. */
    uintptr_t base = device_space;
    for (struct allocation *other = allocations; other; other = other->next)
        if (is_device_address(other->base) && other->base < base + backing.size)
            base = round_up(other->base + other->size, ALIGNMENT);
    REQUIRE(is_device_address(base + backing.size), OUT_OF_MEMORY);
    return add_allocation(address, (struct allocation){.kind = kind, .base = base, .size = backing.size,
                                                       .bytes = mapping + page_size(), .backing = backing});
}

static enum result allocate_on_device(uintptr_t *address, size_t size, enum kind kind)
{
    /* The file only grows, so that a stale mapping never shows a later allocation. */
    static int file = -1;
    static size_t file_size;
    if (file < 0)
        file = memfd_create("stand-in device memory", MFD_CLOEXEC);
    struct backing backing = {this_process(), getpid(), file, .offset = file_size, .size = size};
    size_t mapped = page_size() + round_up(size, page_size());
    REQUIRE(ftruncate(file, file_size += mapped) == 0, OUT_OF_MEMORY);
    char *mapping = mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, backing.offset);
    REQUIRE(mapping != MAP_FAILED, OUT_OF_MEMORY);
    TRY(place_on_device(address, kind, mapping, backing));

    struct allocation *made = allocation_at(*address);
    made->backing.base = made->base;
    memcpy(mapping, &made->backing, sizeof made->backing);
    memset(made->bytes, GARBAGE, size);
    return SUCCESS;
}

static enum result allocate(uintptr_t *address, size_t size, enum kind kind)
{
    ENTER_CONTEXT();
    REQUIRE(size > 0, INVALID_VALUE);
    REQUIRE(size <= LARGEST, OUT_OF_MEMORY);
    if (kind == DEVICE || kind == POOLED)
        return allocate_on_device(address, size, kind);
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(bytes != MAP_FAILED, OUT_OF_MEMORY);
    memset(bytes, GARBAGE, size);
    return add_allocation(address, (struct allocation){.kind = kind, .base = (uintptr_t)bytes,
                                                       .size = size, .bytes = bytes});
}

static enum result release(uintptr_t address, bool pinned)
{
    ENTER_CONTEXT();
    struct allocation *found = allocation_at(address);
    REQUIRE(found && found->base == address, INVALID_VALUE);
    REQUIRE(found->kind != IMPORTED && (found->kind == PINNED) == pinned, INVALID_VALUE);
    remove_allocation(found);
    return SUCCESS;
}

enum result cuMemAlloc_v2(uintptr_t *address, size_t size)
{
    return allocate(address, size, DEVICE);
}

enum result cuMemAllocAsync(uintptr_t *address, size_t size, struct stream *stream)
{
    (void)stream;
    return allocate(address, size, POOLED);
}

enum result cuMemAllocManaged(uintptr_t *address, size_t size, unsigned flags)
{
    return flags == ATTACH_GLOBAL || flags == ATTACH_HOST ? allocate(address, size, MANAGED) : INVALID_VALUE;
}

enum result cuMemHostAlloc(uintptr_t *address, size_t size, unsigned flags)
{
    return flags < 8 ? allocate(address, size, PINNED) : INVALID_VALUE;
}

enum result cuMemFree_v2(uintptr_t address)
{
    return release(address, false);
}

enum result cuMemFreeHost(uintptr_t address)
{
    return release(address, true);
}
