/* Streams and events. Work happens as late as it may, so that a missing wait shows.
 *
 * The default stream is CUDA's legacy one. Its work follows all earlier work on the context's blocking
 * streams, and theirs follows its. */
#include <sched.h>

#include "state.h"

/* A copy, a fill, a wait for a word to have a value, or the recording of an event. */
struct operation {
    struct operation *next;
    uint64_t number; /* in the order of queueing, on any stream */
    uintptr_t to, from; /* a fill has no source */
    size_t len;
    uint32_t value;
    const volatile uint32_t *word;
    struct event *event;
};

struct stream {
    struct stream *next; /* of its context */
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
        memset(to.bytes, work->value, work->len);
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

static bool step(struct stream *stream);

static bool follows(const struct stream *stream, const struct stream *other)
{
    const struct stream *legacy = stream->context->default_stream;
    return stream->blocking && other->blocking && (stream == legacy) != (other == legacy);
}

/* Does the other streams' work that must precede this one's next. */
static bool step_predecessors(struct stream *stream)
{
    for (struct stream *other = stream->context->streams; other; other = other->next)
        while (follows(stream, other) && other->first && other->first->number < stream->first->number)
            if (!step(other))
                return false;
    return true;
}

/* False if a wait for a word holds the stream up. */
static bool step(struct stream *stream)
{
    struct operation *work = stream->first;
    if (!step_predecessors(stream) || (work->word && *work->word != work->value))
        return false;
    stream->first = work->next;
    if (work->len > 0 && perform(work) != SUCCESS)
        stream->failure = ILLEGAL_ADDRESS;
    if (work->event)
        settle(work->event, stream->failure);
    free(work);
    return true;
}

static enum result drain(struct stream *stream)
{
    while (stream->first)
        REQUIRE(step(stream), NOT_READY);
    return stream->failure;
}

static enum result create_stream(struct stream **stream, bool blocking)
{
    REQUIRE(*stream = malloc(sizeof **stream), OUT_OF_MEMORY);
    **stream = (struct stream){
        .next = current()->streams, .context = current(), .resets = current()->resets, .blocking = blocking};
    current()->streams = *stream;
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
    static uint64_t last_number;
    TRY(choose(&stream));
    struct operation *queued = malloc(sizeof *queued);
    REQUIRE(queued, OUT_OF_MEMORY);
    *queued = work;
    queued->number = ++last_number;
    *(stream->first ? &stream->last->next : &stream->first) = queued;
    stream->last = queued;
    stream->polled = false;
    counts.blocking_operations += stream->blocking;
    return SUCCESS;
}

enum result cuStreamCreate(struct stream **stream, unsigned flags)
{
    ENTER_CONTEXT();
    REQUIRE(flags <= NON_BLOCKING, INVALID_VALUE);
    counts.live_streams_and_events++;
    return create_stream(stream, flags != NON_BLOCKING);
}

enum result cuStreamQuery(struct stream *stream)
{
    ENTER_CONTEXT();
    TRY(choose(&stream));
    bool early = stream->first && !stream->polled;
    stream->polled = true;
    return early ? NOT_READY : drain(stream);
}

/* The calls that wait hold no lock meanwhile. */
enum result cuStreamSynchronize(struct stream *stream)
{
    enum result result;
    while ((result = cuStreamQuery(stream)) == NOT_READY)
        sched_yield();
    return result;
}

enum result cuStreamDestroy_v2(struct stream *stream)
{
    REQUIRE(stream, INVALID_HANDLE);
    cuStreamSynchronize(stream);
    ENTER_CONTEXT();
    TRY(choose(&stream));
    struct stream **link = &current()->streams;
    while (*link != stream)
        link = &(*link)->next;
    *link = stream->next;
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

static bool allows_early_return(uintptr_t address)
{
    LOCK();
    return is_device_address(address) && !allocation_at(address)->sync_memops;
}

/* Between two device addresses this does not wait, as the real one does not, unless SYNC_MEMOPS is set. */
enum result cuMemcpy(uintptr_t to, uintptr_t from, size_t len)
{
    TRY(cuMemcpyAsync(to, from, len, NULL));
    REQUIRE(len > 0, SUCCESS);
    return allows_early_return(to) && allows_early_return(from) ? SUCCESS : cuStreamSynchronize(NULL);
}

enum result cuMemsetD8Async(uintptr_t to, uint8_t byte, size_t len, struct stream *stream)
{
    ENTER_CONTEXT();
    struct range checked;
    REQUIRE(allocation_at(to), INVALID_VALUE);
    TRY(resolve(&checked, to, len));
    return queue(stream, (struct operation){.to = to, .value = byte, .len = len});
}

/* It stands for a kernel that runs until the program lets it end. */
enum result cuStreamWaitValue32_v2(struct stream *stream, uintptr_t address, uint32_t value, unsigned flags)
{
    ENTER_CONTEXT();
    struct range word;
    REQUIRE(allocation_at(address) && flags == WAIT_FOR_EQUAL, INVALID_VALUE);
    TRY(resolve(&word, address, sizeof value));
    return queue(stream, (struct operation){.word = (uint32_t *)word.bytes, .value = value});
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

enum result cuEventQuery(struct event *event)
{
    ENTER_CONTEXT();
    bool early = event->stream && !event->polled;
    event->polled = true;
    REQUIRE(!early, NOT_READY);
    while (event->stream)
        REQUIRE(step(event->stream), NOT_READY);
    return event->failure;
}

enum result cuEventSynchronize(struct event *event)
{
    enum result result;
    while ((result = cuEventQuery(event)) == NOT_READY)
        sched_yield();
    return result;
}

enum result cuEventDestroy_v2(struct event *event)
{
    ENTER_CONTEXT();
    settle(event, SUCCESS);
    free(event);
    counts.live_streams_and_events--;
    return SUCCESS;
}
