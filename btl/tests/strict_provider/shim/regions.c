/* Registered memory, and the checks on every use of it. A descriptor is its region's address. */
#include "strict.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static struct region *regions;
static size_t locked_bytes;
static atomic_size_t registrations;

/* How many have been asked for, granted or not. */
size_t strict_registrations(void)
{
    return registrations;
}

static struct region *with_key(uint64_t key)
{
    struct region *region = regions;
    while (region && region->key != key)
        region = region->next;
    return region;
}

/* Gives the advice for each page that the range touches. */
static int advise(uintptr_t start, size_t len, int advice)
{
    const uintptr_t slack = start % getpagesize();
    return madvise((void *)(start - slack), len + slack, advice);
}

bool is_refused_as_read_only(const void *start, size_t len)
{
    return rules.writable && advise((uintptr_t)start, len, MADV_POPULATE_WRITE) != 0;
}

static void check_mapped(uintptr_t start, size_t len)
{
    const uintptr_t slack = start % getpagesize();
    REQUIRE(!rules.allocated || msync((void *)(start - slack), len + slack, MS_ASYNC) == 0,
            "a region's memory is not mapped");
}

static void check_use(const struct region *region, uint64_t offset, size_t len, uint64_t access)
{
    REQUIRE(region->enabled, "a region was used before it was bound and enabled");
    REQUIRE(offset <= region->len && len <= region->len - offset, "a range is outside its region");
    REQUIRE((region->access & access) == access, "a region was not registered for this access");
}

void *check_local(struct endpoint *endpoint, const void *start, size_t len, void *desc,
                  uint64_t access)
{
    REQUIRE(len <= rules.max_msg_size, "a transfer exceeds max_msg_size");
    LOCK_LISTS;
    if (!desc && !rules.local) {
        use_cache(endpoint->domain, NULL, start, len, 0);
        return (void *)start;
    }
    struct region *region = regions;
    while (region && region != desc)
        region = region->next;
    REQUIRE(region, "a local buffer has no valid descriptor");
    check_use(region, (uintptr_t)start - region->start, len, access);
    REQUIRE(region->domain == endpoint->domain && (!rules.endpoint || region->bound_to == endpoint),
            "a descriptor is another endpoint's");
    REQUIRE(!region->shift || endpoint->avoids_cuda || is_provider("verbs"),
            "the provider was left free to call CUDA");
    REQUIRE(!region->is_taken_for_host_memory, "the CPU may copy from GPU memory");
    return (char *)start + region->shift;
}

/* The real provider addresses regions by offset. */
uint64_t remote_offset(uint64_t key, uint64_t address, size_t len, uint64_t access)
{
    LOCK_LISTS;
    const struct region *region = with_key(key);
    REQUIRE(region, "no region has the key");
    const uint64_t offset = address - (rules.virt_addr ? region->start : 0);
    check_use(region, offset, len, access);
    return offset;
}

void check_none_bound_to(struct endpoint *endpoint)
{
    LOCK_LISTS;
    for (const struct region *region = regions; region; region = region->next)
        REQUIRE(region->bound_to != endpoint, "an endpoint was closed before its regions");
}

static void enable(struct region *region)
{
    region->enabled = true;
    region->outer.key = region->key;
}

static int bind_region(struct fid *fid, struct fid *to, uint64_t flags)
{
    struct region *region = (struct region *)fid;
    LOCK_LISTS;
    REQUIRE(rules.endpoint && !region->bound_to && to->fclass == FI_CLASS_EP && flags == 0,
            "a region was bound wrongly");
    region->bound_to = (struct endpoint *)to;
    return 0;
}

static int control_region(struct fid *fid, int command, void *)
{
    struct region *region = (struct region *)fid;
    LOCK_LISTS;
    REQUIRE(command == FI_ENABLE && region->bound_to, "a region was enabled before it was bound");
    enable(region);
    return 0;
}

static int close_region(struct fid *fid)
{
    struct region *region = (struct region *)fid;
    check_mapped(region->start, region->len);
    check_unused(region);
    const int status = fi_close(&region->real->fid);
    LOCK_LISTS;
    struct region **place = &regions;
    while (*place != region)
        place = &(*place)->next;
    *place = region->next;
    locked_bytes -= region->len;
    close_in_cache(region);
    free(region);
    return status;
}

static int open_region(struct fid *fid, const void *start, size_t len, uint64_t access,
                       uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **out,
                       void *context, bool is_gpu)
{
    static struct fi_ops ops = {
        .size = sizeof ops,
        .close = close_region,
        .bind = bind_region,
        .control = control_region,
    };
    const size_t number = ++registrations;
    if (rules.prov_key)
        key = 0x10000 + number;
    REQUIRE(rules.key_size == 8 || key >> (8 * rules.key_size) == 0, "a key is too long");
    REQUIRE(len > 0 && offset == 0, "a region is empty, or has an offset");
    check_mapped((uintptr_t)start, len);

    REQUIRE(flags == 0 || (flags == NO_CACHE && is_provider("verbs")), "a flag is unknown");
    if (is_refused_as_read_only(start, len))
        return -FI_EFAULT;
    if (rules.dont_fork)
        advise((uintptr_t)start, len, MADV_DONTFORK);

    LOCK_LISTS;
    if (len > rules.lockable - locked_bytes)
        return -FI_ENOMEM;
    if (with_key(key))
        return -FI_ENOKEY;
    struct domain *domain = (struct domain *)fid;
    struct fid_mr *real;
    int status = fi_mr_reg(domain->real, start, len, access, 0, key, 0, &real, context);
    if (status)
        return status;
    struct region *region = malloc(sizeof *region);
    *region = (struct region){
        .outer = {.fid = {FI_CLASS_MR, context, &ops}, .mem_desc = region, .key = FI_KEY_NOTAVAIL},
        .real = real,
        .next = regions,
        .domain = domain,
        .start = (uintptr_t)start,
        .len = len,
        .access = access,
        .key = key,
    };
    if (!rules.endpoint)
        enable(region);
    regions = region;
    if (!is_gpu)
        use_cache(domain, region, start, len, flags);
    locked_bytes += len;
    *out = &region->outer;
    return 0;
}

static int open_host_region(struct fid *fid, const void *start, size_t len, uint64_t access,
                            uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **out,
                            void *context)
{
    return open_region(fid, start, len, access, offset, key, flags, out, context, false);
}

/* The range that `attr` names, by a dma-buf or by its address. */
static struct iovec gpu_range(const struct fi_mr_attr *attr, uint64_t flags)
{
    const bool ignores_flags = is_provider("cxi") && fi_version() < FI_VERSION(2, 5);
    if (flags == 0 || ignores_flags)
        return *attr->mr_iov;
    const struct {
        int fd;
        uint64_t offset;
        size_t len;
        char *base;
    } *dma_buf = (const void *)attr->mr_iov;
    struct stat file;
    REQUIRE(flags == 1ull << 40 && fi_version() >= FI_VERSION(1, 20), "a flag is unknown");
    REQUIRE(fstat(dma_buf->fd, &file) == 0 && dma_buf->offset + dma_buf->len <= (size_t)file.st_size,
            "a range is outside its dma-buf");
    return (struct iovec){dma_buf->base + dma_buf->offset, dma_buf->len};
}

static int open_gpu_region(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
                           struct fid_mr **out)
{
    REQUIRE(rules.hmem && attr->iface == FI_HMEM_CUDA && attr->iov_count == 1,
            "GPU memory was registered wrongly");
    const bool bypasses_cache = flags & NO_CACHE;
    flags &= ~NO_CACHE;
    if (flags == 0 ? rules.dma_buf : rules.no_import)
        return -FI_EFAULT;
    const struct iovec range = gpu_range(attr, flags);
    char *(*find)(void *) = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), "stand_in_bytes");
    char *bytes = find(range.iov_base);
    REQUIRE(bytes, "a region is not device memory");
    const int status = open_region(fid, bytes, range.iov_len, attr->access, attr->offset,
                                   attr->requested_key, 0, out, attr->context, true);
    if (status == 0) {
        struct region *region = (struct region *)*out;
        LOCK_LISTS;
        region->start = (uintptr_t)range.iov_base;
        region->is_taken_for_host_memory = bypasses_cache;
        region->shift = bytes - (char *)range.iov_base;
    }
    return status;
}

struct fi_ops_mr registration_ops = {
    .size = sizeof registration_ops,
    .reg = open_host_region,
    .regattr = open_gpu_region,
};
