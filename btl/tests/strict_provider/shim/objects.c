/* The fabric, domain, queue and endpoint, each a shell around a real one. */
#include "strict.h"

#include <stdatomic.h>
#include <sys/eventfd.h>

static atomic_size_t open_endpoints;

#define REAL_OF(type, object) (((struct type *)(object))->real)

/* Address vectors and event queues have no shell. */
static struct fid *real_fid(struct fid *fid)
{
    switch (fid->fclass) {
    case FI_CLASS_FABRIC: return &REAL_OF(fabric, fid)->fid;
    case FI_CLASS_DOMAIN: return &REAL_OF(domain, fid)->fid;
    case FI_CLASS_CQ: return &REAL_OF(queue, fid)->fid;
    case FI_CLASS_EP: return &REAL_OF(endpoint, fid)->fid;
    default: return fid;
    }
}

static int close_object(struct fid *fid)
{
    if (fid->fclass == FI_CLASS_EP) {
        check_none_bound_to((struct endpoint *)fid);
        end_operations_of((struct endpoint *)fid);
        open_endpoints--;
    }
    if (fid->fclass == FI_CLASS_DOMAIN) {
        LOCK_LISTS;
        close_in_cache(fid);
    }
    REQUIRE(fi_close(real_fid(fid)) == 0, "an object was closed before those opened from it");
    free(fid);
    return 0;
}

static int bind_object(struct fid *fid, struct fid *other, uint64_t flags)
{
    if (fid->fclass == FI_CLASS_EP && other->fclass == FI_CLASS_EQ)
        ((struct endpoint *)fid)->has_event_queue = true;
    return real_fid(fid)->ops->bind(real_fid(fid), real_fid(other), flags);
}

static int control_object(struct fid *fid, int command, void *argument)
{
    if (fid->fclass == FI_CLASS_EP && command == FI_ENABLE) {
        REQUIRE(!is_provider("efa") || ((struct endpoint *)fid)->has_event_queue,
                "efa aborts on an error if it has no event queue");
        ((struct endpoint *)fid)->enabled = true;
    }
    /* Nothing but a blocking read clears efa's descriptor. */
    if (command == FI_GETWAIT && is_provider("efa")) {
        *(int *)argument = eventfd(1, EFD_CLOEXEC);
        return 0;
    }
    return fi_control(real_fid(fid), command, argument);
}

static struct fi_ops object_ops = {
    .size = sizeof object_ops,
    .close = close_object,
    .bind = bind_object,
    .control = control_object,
};

#define NEW_SHELL(type, inner, ...)                                                                \
    memcpy(malloc(sizeof(struct type)),                                                            \
           &(struct type){.outer.fid = {.fclass = inner->fid.fclass, .ops = &object_ops},          \
                          .real = inner, __VA_ARGS__},                                             \
           sizeof(struct type))

static ssize_t read_queue(struct fid_cq *queue, void *batch, size_t room)
{
    check_not_torn_down();
    ssize_t count = fi_cq_read(REAL_OF(queue, queue), batch, room);
    for (ssize_t at = 0; at < count; at++)
        end_operation(((struct fi_cq_msg_entry *)batch)[at].op_context);
    return count;
}

static ssize_t read_failure(struct fid_cq *queue, struct fi_cq_err_entry *entry, uint64_t flags)
{
    ssize_t count = fi_cq_readerr(REAL_OF(queue, queue), entry, flags);
    if (count > 0 && entry->op_context)
        end_operation(entry->op_context);
    return count;
}

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **out,
                      void *context)
{
    static struct fi_ops_cq ops = {.size = sizeof ops, .read = read_queue, .readerr = read_failure};
    REQUIRE(attr->format == FI_CQ_FORMAT_MSG, "only FI_CQ_FORMAT_MSG is implemented");
    struct fid_cq *real;
    int status = fi_cq_open(REAL_OF(domain, domain), attr, &real, context);
    if (status == 0)
        *out = NEW_SHELL(queue, real, .outer.ops = &ops);
    return status;
}

static int get_name(struct fid *endpoint, void *name, size_t *len)
{
    return fi_getname(real_fid(endpoint), name, len);
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **out,
                         void *context)
{
    static struct fi_ops_cm names = {.size = sizeof names, .getname = get_name};
    REQUIRE(!rules.completion || (info->tx_attr->op_flags & FI_COMPLETION),
            "reads will not be reported without FI_COMPLETION");
    struct fid_ep *real;
    int status = fi_endpoint(REAL_OF(domain, domain), real_offer(info->caps), &real, context);
    if (status == 0) {
        REQUIRE(++open_endpoints <= rules.contexts, "more endpoints than contexts");
        *out = NEW_SHELL(endpoint, real, .domain = (struct domain *)domain, .outer.cm = &names,
                         .outer.msg = &message_ops, .outer.rma = &rma_ops,
                         .outer.atomic = &atomic_ops, .outer.ops = &option_ops);
    }
    return status;
}

static int open_table(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **out,
                      void *context)
{
    return fi_av_open(REAL_OF(domain, domain), attr, out, context);
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **out,
                       void *context)
{
    static struct fi_ops_domain ops = {
        .size = sizeof ops,
        .av_open = open_table,
        .cq_open = open_queue,
        .endpoint = open_endpoint,
    };
    const struct fi_domain_attr *attr = info->domain_attr;
    REQUIRE(!rules.auth_key || (attr->auth_key && attr->auth_key_size == sizeof rules.auth_key &&
                                memcmp(attr->auth_key, &rules.auth_key, attr->auth_key_size) == 0),
            "the authorization key is wrong");
    struct fid_domain *real;
    int status = fi_domain(REAL_OF(fabric, fabric), real_offer(info->caps), &real, context);
    if (status == 0)
        *out = NEW_SHELL(domain, real, .outer.ops = &ops, .outer.mr = &registration_ops);
    return status;
}

static int try_wait(struct fid_fabric *fabric, struct fid **queues, int count)
{
    REQUIRE(count == 1, "only waiting for one queue is implemented");
    return fi_trywait(REAL_OF(fabric, fabric), &(struct fid *){real_fid(*queues)}, 1);
}

static int open_events(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **out,
                       void *context)
{
    return fi_eq_open(REAL_OF(fabric, fabric), attr, out, context);
}

int wrap_fabric(struct fid_fabric *real, struct fid_fabric **out)
{
    static struct fi_ops_fabric ops = {
        .size = sizeof ops,
        .domain = open_domain,
        .eq_open = open_events,
        .trywait = try_wait,
    };
    *out = NEW_SHELL(fabric, real, .outer.ops = &ops);
    return 0;
}
