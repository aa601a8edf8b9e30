/* The registration cache of verbs and cxi, under a monitor that misses every unmapping. What it
 * keeps past a region's close may be stale, so a later hit is a violation. */
#include "strict.h"

#include <rdma/fi_ext.h>

static struct entry {
    struct entry *next;
    const struct domain *domain;
    const struct region *open_as;
    uintptr_t start, end;
} *entries;

static struct fid_mem_monitor *monitor;

static void notify(struct fid_mem_monitor *, const void *start, size_t len)
{
    LOCK_LISTS;
    for (struct entry *entry = entries; entry; entry = entry->next)
        if (entry->start < (uintptr_t)start + len && (uintptr_t)start < entry->end)
            entry->domain = NULL;
}

static int import_monitor(struct fid *, struct fid *fid, uint64_t flags)
{
    static struct fi_ops_mem_notify ops = {.size = sizeof ops, .notify = notify};
    REQUIRE(fid->fclass == FI_CLASS_MEM_MONITOR && flags == 0, "only a monitor can be imported");
    if (rules.foreign_monitor || monitor)
        return -FI_EBUSY;
    monitor = (struct fid_mem_monitor *)fid;
    monitor->import_ops = &ops;
    return monitor->export_ops->start(monitor);
}

static int close_caches(struct fid *)
{
    return 0;
}

int fi_open(uint32_t, const char *name, void *, size_t, uint64_t, struct fid **out, void *)
{
    static struct fi_ops ops = {.size = sizeof ops, .close = close_caches, .bind = import_monitor};
    static struct fid caches = {.ops = &ops};
    REQUIRE(strcmp(name, "mr_cache") == 0, "only mr_cache can be opened");
    *out = &caches;
    return 0;
}

void use_cache(const struct domain *domain, const struct region *region, const void *start,
               size_t len, uint64_t flags)
{
    if (!(is_provider("cxi") || (is_provider("verbs") && !(flags & NO_CACHE))))
        return;
    const uintptr_t end = (uintptr_t)start + len;
    for (const struct entry *entry = entries; entry; entry = entry->next)
        if (entry->domain == domain && entry->start <= (uintptr_t)start && end <= entry->end) {
            REQUIRE(entry->open_as, "the cache has served a registration that may be stale");
            return;
        }
    if (monitor && monitor->export_ops->subscribe(monitor, start, len) != 0)
        return;
    struct entry *entry = malloc(sizeof *entry);
    *entry = (struct entry){entries, domain, region, (uintptr_t)start, end};
    entries = entry;
}

void close_in_cache(const void *region_or_domain)
{
    for (struct entry *entry = entries; entry; entry = entry->next) {
        if (entry->open_as == region_or_domain)
            entry->open_as = NULL;
        if (entry->domain == region_or_domain)
            entry->domain = NULL;
    }
}
