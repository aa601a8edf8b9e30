/* Checks each post, and either refuses it for now or hands it to the real provider. */
#include "strict.h"

#define SHELL(outer) ((struct endpoint *)(outer))

/* From a fixed seed. */
static bool refuses(void)
{
    static unsigned seed = 1;
    LOCK_LISTS;
    return rules.again && rand_r(&seed) % rules.again == 0;
}

/* Yields the status of `call`, which is made unless the post is refused. */
#define POST(outer, context, desc, is_receive, call)                                               \
    ({                                                                                             \
        begin_operation(SHELL(outer), context, desc, is_receive);                                  \
        const ssize_t status = refuses() ? -FI_EAGAIN : call;                                      \
        if (status)                                                                                \
            end_operation(context);                                                                \
        status;                                                                                    \
    })

static ssize_t post_inject(struct fid_ep *ep, const void *start, size_t len, fi_addr_t to)
{
    REQUIRE(len <= rules.inject_size, "a message exceeds inject_size");
    return refuses() ? -FI_EAGAIN : fi_inject(SHELL(ep)->real, start, len, to);
}

static ssize_t post_send(struct fid_ep *ep, const void *start, size_t len, void *desc, fi_addr_t to,
                         void *context)
{
    check_local(SHELL(ep), start, len, desc, FI_SEND);
    return POST(ep, context, desc, false, fi_send(SHELL(ep)->real, start, len, NULL, to, context));
}

static ssize_t post_receive(struct fid_ep *ep, void *start, size_t len, void *desc, fi_addr_t from,
                            void *context)
{
    check_local(SHELL(ep), start, len, desc, FI_RECV);
    return POST(ep, context, desc, true, fi_recv(SHELL(ep)->real, start, len, NULL, from, context));
}

struct fi_ops_msg message_ops = {
    .size = sizeof message_ops,
    .inject = post_inject,
    .send = post_send,
    .recv = post_receive,
};

static ssize_t post_read(struct fid_ep *ep, void *start, size_t len, void *desc, fi_addr_t from,
                         uint64_t address, uint64_t key, void *context)
{
    start = check_local(SHELL(ep), start, len, desc, FI_READ);
    const uint64_t offset = remote_offset(key, address, len, FI_REMOTE_READ);
    return POST(ep, context, desc, false,
                fi_read(SHELL(ep)->real, start, len, NULL, from, offset, key, context));
}

static ssize_t post_write(struct fid_ep *ep, const struct fi_msg_rma *write, uint64_t flags)
{
    REQUIRE(write->iov_count == 1 && write->rma_iov_count == 1, "a vector has several buffers");
    REQUIRE(flags & FI_DELIVERY_COMPLETE, "a write may complete before it is visible");
    void *desc = write->desc ? *write->desc : NULL;
    struct iovec source = *write->msg_iov;
    source.iov_base = check_local(SHELL(ep), source.iov_base, source.iov_len, desc, FI_WRITE);
    if (!desc && is_refused_as_read_only(source.iov_base, source.iov_len))
        return -FI_EFAULT;
    struct fi_rma_iov target = *write->rma_iov;
    target.addr = remote_offset(target.key, target.addr, target.len, FI_REMOTE_WRITE);
    check_order(SHELL(ep), target.addr);
    struct fi_msg_rma real = *write;
    real.msg_iov = &source;
    real.desc = NULL;
    real.rma_iov = &target;
    return POST(ep, write->context, desc, false,
                rules.swallow_writes ? 0 : fi_writemsg(SHELL(ep)->real, &real, flags));
}

struct fi_ops_rma rma_ops = {.size = sizeof rma_ops, .read = post_read, .writemsg = post_write};

/* Without `expected`, it is a plain fetching atomic. */
static ssize_t post_compare(struct fid_ep *ep, const void *operand, size_t count, void *desc,
                            const void *expected, void *expected_desc, void *old, void *old_desc,
                            fi_addr_t to, uint64_t address, uint64_t key, enum fi_datatype type,
                            enum fi_op op, void *context)
{
    const size_t len = count * (type == FI_UINT32 ? 4 : 8);
    check_local(SHELL(ep), operand, len, desc, FI_WRITE);
    check_local(SHELL(ep), old, len, old_desc, FI_READ);
    if (expected)
        check_local(SHELL(ep), expected, len, expected_desc, FI_WRITE);
    const uint64_t offset = remote_offset(key, address, len, FI_REMOTE_READ | FI_REMOTE_WRITE);
    struct fid_ep *real = SHELL(ep)->real;
    return POST(ep, context, desc, false,
                expected ? fi_compare_atomic(real, operand, count, NULL, expected, NULL, old, NULL,
                                             to, offset, key, type, op, context)
                         : fi_fetch_atomic(real, operand, count, NULL, old, NULL, to, offset, key,
                                           type, op, context));
}

static ssize_t post_fetch(struct fid_ep *ep, const void *operand, size_t count, void *desc,
                          void *old, void *old_desc, fi_addr_t to, uint64_t address, uint64_t key,
                          enum fi_datatype type, enum fi_op op, void *context)
{
    return post_compare(ep, operand, count, desc, NULL, NULL, old, old_desc, to, address, key, type,
                        op, context);
}

static int has_fetch(struct fid_ep *ep, enum fi_datatype type, enum fi_op op, size_t *count)
{
    return fi_fetch_atomicvalid(SHELL(ep)->real, type, op, count);
}

static int has_compare(struct fid_ep *ep, enum fi_datatype type, enum fi_op op, size_t *count)
{
    return fi_compare_atomicvalid(SHELL(ep)->real, type, op, count);
}

struct fi_ops_atomic atomic_ops = {
    .size = sizeof atomic_ops,
    .readwrite = post_fetch,
    .compwrite = post_compare,
    .readwritevalid = has_fetch,
    .compwritevalid = has_compare,
};
