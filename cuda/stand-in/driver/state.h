/* What the parts of the stand-in share. One lock guards all of it. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "abi.h"

/* The fields are those of `Counts` in src/lib.rs. */
struct counts {
    uint64_t initializations, contexts_created, live_allocations, live_streams_and_events;
    uint64_t pointer_queries, ipc_exports, ipc_opens, handles_open;
    uint64_t bytes_copied[2][2]; /* by whether the source, then the target, is on a GPU */
    uint64_t blocking_operations, flushes;
};

struct context {
    int device;
    unsigned references;
    uint64_t resets;
    struct stream *streams, *default_stream;
};

/* Where device memory really is: in its owner's memory file, after a page that holds a copy of this. */
struct backing {
    uint64_t process; /* random, since pids repeat */
    int32_t pid, fd;
    uint64_t offset, base, size;
};

enum kind { PINNED, MANAGED, DEVICE, POOLED, IMPORTED };

struct allocation {
    struct allocation *next; /* by address */
    enum kind kind;
    uintptr_t base;
    size_t size;
    char *bytes; /* equal to `base` only if the CPU may touch that */
    uint64_t buffer_id;
    struct context *context;
    bool sync_memops;
    struct backing backing;
};

#define REQUIRE(condition, error) \
    do { \
        if (!(condition)) \
            return (error); \
    } while (0)

#define TRY(call) \
    do { \
        enum result tried = (call); \
        REQUIRE(tried == SUCCESS, tried); \
    } while (0)

/* Each entry point starts with one of these, which hold the lock until it returns. */
#define LOCK() __attribute__((cleanup(unlock), unused)) int held = pthread_mutex_lock(&big_lock)
#define ENTER() \
    LOCK(); \
    REQUIRE(gpus > 0, NOT_INITIALIZED)
#define ENTER_CONTEXT() \
    ENTER(); \
    REQUIRE(current(), INVALID_CONTEXT); \
    REQUIRE(current()->references > 0, CONTEXT_IS_DESTROYED)

#pragma GCC visibility push(hidden)

extern pthread_mutex_t big_lock;
extern struct counts counts;
extern int gpus; /* zero until cuInit */
extern struct allocation *allocations;

static inline void unlock(int *held)
{
    (void)held;
    pthread_mutex_unlock(&big_lock);
}

static inline size_t page_size(void)
{
    return (size_t)getpagesize();
}

bool told_to_fail(const char *feature);
struct context *current(void);

uint64_t this_process(void);
bool is_device_address(uintptr_t address);
struct allocation *allocation_at(uintptr_t address);
/* Gives device memory an address that faults. The mapping starts with the backing's own page. */
enum result place_on_device(uintptr_t *address, enum kind kind, char *mapping, struct backing backing);
void remove_allocation(struct allocation *allocation);

#pragma GCC visibility pop
