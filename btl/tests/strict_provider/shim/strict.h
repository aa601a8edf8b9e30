/* A libfabric.so.1 for tests, whose one provider makes the demands of RDMA hardware and ends the
 * process when one is not met. The real library's tcp;ofi_rxm moves the bytes, over loopback.
 * All endpoints must be in one process, which lets it check the targets of RMA too. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#define REQUIRE(condition, ...)                                                                    \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "strict provider: " __VA_ARGS__);                                      \
            fputc('\n', stderr);                                                                   \
            _Exit(EXIT_FAILURE);                                                                   \
        }                                                                                          \
    } while (0)

/* From STRICT_PROVIDER: a provider's name, then words such as `local` and `key_size=4`. */
struct rules {
    const char *name;
    /* FI_CONTEXT2 and the FI_MR_ bits. */
    size_t context2, local, virt_addr, allocated, prov_key, endpoint;
    size_t key_size, max_msg_size, inject_size, depth, contexts;
    size_t auth_key;    /* the 8 bytes that each domain must be given */
    size_t completion;  /* FI_COMPLETION must be a default flag, as for opx's reads */
    size_t lockable;    /* bytes that may be registered at once */
    size_t again;       /* one post in this many is refused */
    size_t hmem;        /* FI_HMEM, for the memory of the stand-in CUDA driver */
    size_t dma_buf;     /* that registers only as a dma-buf */
    size_t version;     /* what fi_version gives, if not the real library's */
    size_t unannounced; /* enforce the rules without advertising them */
    /* efa's: whether writes are native, how many endpoints may order them, and a library too old
     * to know either option. */
    size_t native_writes, ordered, no_options;
    size_t no_peer_to_peer; /* it offers FI_HMEM, but would copy through CUDA */
    size_t no_import;       /* the kernel refuses every dma-buf */
    size_t foreign_monitor; /* another library has imported its memory monitor */
    size_t writable;        /* a source must be writable too */
    size_t dont_fork;       /* registered pages are withheld from a child, as on older kernels */
    size_t swallow_writes;  /* a write never ends, as when efa emulates it and the target hangs */
    size_t slow_teardown;   /* the library's destructor waits to see whether it is still used */
};
extern struct rules rules;

static inline bool is_provider(const char *core)
{
    return strncmp(rules.name, core, strlen(core)) == 0;
}

/* OFI_MR_NOCACHE, which only verbs obeys. */
#define NO_CACHE (1ull << 60)

/* Each starts with what the client sees. */
struct fabric {
    struct fid_fabric outer, *real;
};
struct domain {
    struct fid_domain outer, *real;
};
struct queue {
    struct fid_cq outer, *real;
};
struct endpoint {
    struct fid_ep outer, *real;
    struct domain *domain;
    bool enabled, orders_writes, avoids_cuda, has_event_queue;
};
struct region {
    struct fid_mr outer, *real;
    struct region *next;
    struct domain *domain;
    struct endpoint *bound_to;
    bool enabled;
    bool is_taken_for_host_memory; /* as verbs does with whatever bypasses its cache */
    uintptr_t start;
    size_t len;
    uint64_t access, key;
    ptrdiff_t shift; /* from a GPU's addresses to those of its bytes */
};

/* Guards the lists of regions and operations until the end of the block. */
extern pthread_mutex_t lists;
static inline void unlock_lists(int *unused)
{
    (void)unused;
    pthread_mutex_unlock(&lists);
}
#define LOCK_LISTS __attribute__((cleanup(unlock_lists))) int locked = pthread_mutex_lock(&lists)

/* library.c */
struct fi_info *real_offer(uint64_t caps);
void check_not_torn_down(void);

/* cache.c. The lists must be locked. Without a region, the provider registers for one operation. */
void use_cache(const struct domain *, const struct region *, const void *start, size_t len,
               uint64_t flags);
void close_in_cache(const void *region_or_domain);

/* objects.c */
int wrap_fabric(struct fid_fabric *real, struct fid_fabric **out);

/* nics.c */
void offer_each_nic(struct fi_info **);

/* options.c */
extern struct fi_ops_ep option_ops;
void check_order(struct endpoint *, uint64_t offset);

/* regions.c */
extern struct fi_ops_mr registration_ops;
/* Returns where the real provider finds the bytes. */
void *check_local(struct endpoint *, const void *start, size_t len, void *desc, uint64_t access);
bool is_refused_as_read_only(const void *start, size_t len);
uint64_t remote_offset(uint64_t key, uint64_t address, size_t len, uint64_t access);
void check_none_bound_to(struct endpoint *);

/* posts.c */
extern struct fi_ops_msg message_ops;
extern struct fi_ops_rma rma_ops;
extern struct fi_ops_atomic atomic_ops;

/* operations.c */
void begin_operation(struct endpoint *, void *context, void *desc, bool is_receive);
void end_operation(void *context);
void end_operations_of(struct endpoint *);
void check_unused(struct region *);
