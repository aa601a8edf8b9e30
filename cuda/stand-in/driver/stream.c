/* Streams and events. Work happens as late as it may, so that a missing wait shows. */
#include "state.h"

enum { NON_BLOCKING = 1 };

/* A copy, a fill, or the recording of an event. */
struct operation {
    struct operation *next;
    uintptr_t to, from; /* a fill has no source */
    size_t len;
    uint8_t byte;
    struct event *event;
};

struct stream {
    struct context *context;
    uint64_t resets;
    bool blocking, polled;
    enum result failure;
    struct operation *first, *last;
};

struct event {
    struct context *context;
    struct stream *stream; /* while it is pending */
    struct operation *mark;
    bool polled;
    enum result failure;
};

struct range {
    char *bytes;
    bool on_gpu;
};

static enum result resolve(struct range *range, uintptr_t address, size_t len)
{
    struct allocation *found = allocation_at(address);
    if (!found) {
        *range = (struct range){(char *)address, false};
        return address && !is_device_address(address) ? SUCCESS : INVALID_VALUE;
    }
    size_t offset = address - found->base;
    REQUIRE(len <= found->size - offset, INVALID_VALUE);
    *range = (struct range){found->bytes + offset, found->kind != PINNED};
    return SUCCESS;
}

static enum result perform(const struct operation *work)
{
    struct range to, from;
    TRY(resolve(&to, work->to, work->len));
    if (!work->from) {
        memset(to.bytes, work->byte, work->len);
        return SUCCESS;
    }
    TRY(resolve(&from, work->from, work->len));
    memmove(to.bytes, from.bytes, work->len);
    counts.bytes_copied[from.on_gpu][to.on_gpu] += work->len;
    return SUCCESS;
}

static void settle(struct event *event, enum result failure)
{
    if (event->mark)
        event->mark->event = NULL;
    *event = (struct event){.context = event->context, .failure = failure};
}

static void step(struct stream *stream)
{
    struct operation *work = stream->first;
    stream->first = work->next;
    if (work->len > 0 && perform(work) != SUCCESS)
        stream->failure = ILLEGAL_ADDRESS;
    if (work->event)
        settle(work->event, stream->failure);
    free(work);
}

static enum result drain(struct stream *stream)
{
    if (stream->resets != stream->context->resets)
        abort();
    while (stream->first)
        step(stream);
    return stream->failure;
}

static enum result create_stream(struct stream **stream, bool blocking)
{
    REQUIRE(*stream = malloc(sizeof **stream), OUT_OF_MEMORY);
    **stream = (struct stream){.context = current(), .resets = current()->resets, .blocking = blocking};
    return SUCCESS;
}

/* Null names the current context's default stream. Any other must be of that context too. */
static enum result choose(struct stream **stream)
{
    if (!*stream && !current()->default_stream)
        TRY(create_stream(&current()->default_stream, true));
    if (!*stream)
        *stream = current()->default_stream;
    if ((*stream)->resets != (*stream)->context->resets)
        abort();
    return (*stream)->context == current() ? SUCCESS : INVALID_HANDLE;
}

static enum result queue(struct stream *stream, struct operation work)
{
    TRY(choose(&stream));
    struct operation *queued = malloc(sizeof *queued);
    REQUIRE(queued, OUT_OF_MEMORY);
    *queued = work;
    *(stream->first ? &stream->last->next : &stream->first) = queued;
    stream->last = queued;
    stream->polled = false;
    counts.blocking_operations += stream->blocking && work.len > 0;
    return SUCCESS;
}

enum result cuStreamCreate(struct stream **stream, unsigned flags)
{
    ENTER_CONTEXT();
    REQUIRE(flags <= NON_BLOCKING, INVALID_VALUE);
    counts.live_streams_and_events++;
    return create_stream(stream, flags != NON_BLOCKING);
}

enum result cuStreamSynchronize(struct stream *stream)
{
    ENTER_CONTEXT();
    TRY(choose(&stream));
    return drain(stream);
}

enum result cuStreamQuery(struct stream *stream)
{
    ENTER_CONTEXT();
    TRY(choose(&stream));
    bool early = stream->first && !stream->polled;
    stream->polled = true;
    return early ? NOT_READY : drain(stream);
}

enum result cuStreamDestroy_v2(struct stream *stream)
{
    ENTER_CONTEXT();
    REQUIRE(stream, INVALID_HANDLE);
    drain(stream);
    free(stream);
    counts.live_streams_and_events--;
    return SUCCESS;
}

enum result cuMemcpyAsync(uintptr_t to, uintptr_t from, size_t len, struct stream *stream)
{
    ENTER_CONTEXT();
    struct range checked;
    REQUIRE(len > 0, SUCCESS);
    TRY(resolve(&checked, to, len));
    TRY(resolve(&checked, from, len));
    return queue(stream, (struct operation){.to = to, .from = from, .len = len});
}

/* Between two device addresses this does not wait, as the real one does not, unless SYNC_MEMOPS is set. */
enum result cuMemcpy(uintptr_t to, uintptr_t from, size_t len)
{
    ENTER_CONTEXT();
    REQUIRE(len > 0, SUCCESS);
    TRY(cuMemcpyAsync(to, from, len, NULL));
    bool deferred = is_device_address(to) && is_device_address(from) && !allocation_at(to)->sync_memops &&
                    !allocation_at(from)->sync_memops;
    return deferred ? SUCCESS : cuStreamSynchronize(NULL);
}

enum result cuMemsetD8Async(uintptr_t to, uint8_t byte, size_t len, struct stream *stream)
{
    ENTER_CONTEXT();
    struct range checked;
    REQUIRE(allocation_at(to), INVALID_VALUE);
    TRY(resolve(&checked, to, len));
    return queue(stream, (struct operation){.to = to, .byte = byte, .len = len});
}

enum result cuEventCreate(struct event **event, unsigned flags)
{
    ENTER_CONTEXT();
    REQUIRE(flags < 8, INVALID_VALUE);
    REQUIRE(*event = malloc(sizeof **event), OUT_OF_MEMORY);
    **event = (struct event){.context = current()};
    counts.live_streams_and_events++;
    return SUCCESS;
}

enum result cuEventRecord(struct event *event, struct stream *stream)
{
    ENTER_CONTEXT();
    TRY(choose(&stream));
    REQUIRE(event && event->context == stream->context, INVALID_HANDLE);
    TRY(queue(stream, (struct operation){.event = event}));
    settle(event, SUCCESS);
    event->stream = stream;
    event->mark = stream->last;
    return SUCCESS;
}

enum result cuEventSynchronize(struct event *event)
{
    ENTER_CONTEXT();
    while (event->stream)
        step(event->stream);
    return event->failure;
}

enum result cuEventQuery(struct event *event)
{
    ENTER_CONTEXT();
    bool early = event->stream && !event->polled;
    event->polled = true;
    return early ? NOT_READY : cuEventSynchronize(event);
}

enum result cuEventDestroy_v2(struct event *event)
{
    ENTER_CONTEXT();
    settle(event, SUCCESS);
    free(event);
    counts.live_streams_and_events--;
    return SUCCESS;
}
