/* Opens a window in the way that the command line asks:
 *
 *   PROGRAM create|allocate|dynamic world|self [intrinsic]
 *
 * "intrinsic" makes osc/rdma use the BTL's atomics instead of a lock, a get and a put. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#include "job.h"

struct window {
    MPI_Win handle;
    MPI_Comm comm;
    int rank, ranks;
    void *memory;     /* This rank's part, zeroed at first. */
    MPI_Aint *starts; /* The displacement at which each rank's part starts. */
    bool dynamic, owns_memory;
};

static inline struct window open_window(int argc, char **argv, size_t size)
{
    CHECK(argc >= 3, "usage: %s create|allocate|dynamic world|self [intrinsic]", argv[0]);
    const char *flavour = argv[1];
    MPI_Comm comm = strcmp(argv[2], "self") == 0 ? MPI_COMM_SELF : MPI_COMM_WORLD;
    struct window window = {
        .comm = comm,
        .rank = rank_in(comm),
        .ranks = size_of(comm),
        .starts = allocate(size_of(comm) * sizeof(MPI_Aint)),
        .dynamic = strcmp(flavour, "dynamic") == 0,
        .owns_memory = strcmp(flavour, "allocate") != 0,
    };
    MPI_Info info;
    MPI_Info_create(&info);
    if (argc > 3 && strcmp(argv[3], "intrinsic") == 0)
        MPI_Info_set(info, "acc_single_intrinsic", "true");

    MPI_Aint start = 0;
    if (window.dynamic) {
        window.memory = allocate(size);
        MPI_Win_create_dynamic(info, comm, &window.handle);
        MPI_Win_attach(window.handle, window.memory, size);
        MPI_Get_address(window.memory, &start);
    } else if (window.owns_memory) {
        window.memory = allocate(size);
        MPI_Win_create(window.memory, size, 1, info, comm, &window.handle);
    } else {
        MPI_Win_allocate(size, 1, info, comm, &window.memory, &window.handle);
        memset(window.memory, 0, size);
    }
    MPI_Info_free(&info);
    MPI_Allgather(&start, 1, MPI_AINT, window.starts, 1, MPI_AINT, comm);
    return window;
}

/* The displacement, at `target`, of what lies at `local` in this rank's own part. */
static inline MPI_Aint counterpart(const struct window *window, int target, const void *local)
{
    return window->starts[target] + ((const char *)local - (const char *)window->memory);
}

static inline void close_window(struct window *window)
{
    MPI_Barrier(window->comm);
    if (window->dynamic)
        MPI_Win_detach(window->handle, window->memory);
    MPI_Win_free(&window->handle);
    if (window->owns_memory)
        free(window->memory);
    free(window->starts);
}
