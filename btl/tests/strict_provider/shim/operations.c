/* The operations in flight, whose contexts and regions are the provider's. */
#include "strict.h"

static struct operation {
    struct operation *next;
    struct endpoint *endpoint;
    void *context, *desc;
    bool is_receive;
} *operations;

enum { SCRIBBLE = 0xa5 };

static struct operation **place_of(void *context)
{
    struct operation **place = &operations;
    while (*place && (*place)->context != context)
        place = &(*place)->next;
    return place;
}

void begin_operation(struct endpoint *endpoint, void *context, void *desc, bool is_receive)
{
    LOCK_LISTS;
    struct operation **place = place_of(context);
    REQUIRE(context && !*place, "a context is missing or already in flight");
    *place = malloc(sizeof **place);
    **place = (struct operation){NULL, endpoint, context, desc, is_receive};
    if (rules.context2)
        memset(context, SCRIBBLE, sizeof(struct fi_context2));
}

static void end_at(struct operation **place)
{
    struct operation *ended = *place;
    for (size_t at = 0; rules.context2 && at < sizeof(struct fi_context2); at++)
        REQUIRE(((unsigned char *)ended->context)[at] == SCRIBBLE, "a context changed in flight");
    *place = ended->next;
    free(ended);
}

void end_operation(void *context)
{
    LOCK_LISTS;
    struct operation **place = place_of(context);
    REQUIRE(*place, "the real provider reported an unknown operation");
    end_at(place);
}

void end_operations_of(struct endpoint *endpoint)
{
    LOCK_LISTS;
    for (struct operation **place = &operations; *place;)
        if ((*place)->endpoint == endpoint)
            end_at(place);
        else
            place = &(*place)->next;
}

/* A bound region must close before its endpoint, and so with receives still posted. */
void check_unused(struct region *region)
{
    LOCK_LISTS;
    for (const struct operation *user = operations; user; user = user->next)
        REQUIRE(user->desc != region || (user->is_receive && region->bound_to),
                "a region was closed while an operation used it");
}
