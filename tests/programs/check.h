/* Ends the job, saying where and why, when something does not hold.
 *
 * MPI calls need no checks: the default error handler aborts. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

enum { KIB = 1 << 10, MIB = 1 << 20 };

/* What this thread is doing, for the message of a failed check. */
static _Thread_local char check_context[160];

#define SET_CONTEXT(...) snprintf(check_context, sizeof check_context, __VA_ARGS__)

/* Leaves by _Exit, which works before MPI_Init and asks nothing of a broken transport. */
#define CHECK(condition, format, ...)                                                              \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "check failed on rank %d at %s:%d [%s]: " format "\n",                 \
                    launcher_rank(), __FILE__, __LINE__, check_context, ##__VA_ARGS__);            \
            _Exit(EXIT_FAILURE);                                                                   \
        }                                                                                          \
    } while (0)

/* The rank in MPI_COMM_WORLD, which is known even before MPI_Init. */
static inline int launcher_rank(void)
{
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    return rank ? atoi(rank) : 0;
}

static inline void *allocate(size_t bytes)
{
    void *memory = calloc(bytes + 1, 1);
    CHECK(memory, "no memory for %zu bytes", bytes);
    return memory;
}
