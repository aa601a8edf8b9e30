/* The start that every test program shares. */
#pragma once

#include <mpi.h>

#include "check.h"
#include "cma.h"

static inline int rank_in(MPI_Comm comm)
{
    int rank;
    MPI_Comm_rank(comm, &rank);
    return rank;
}

static inline int size_of(MPI_Comm comm)
{
    int size;
    MPI_Comm_size(comm, &size);
    return size;
}

/* Initialises MPI, and returns this process's rank. */
static inline int join_job(int thread_level)
{
    deny_cma_if_due("start");
    int provided;
    MPI_Init_thread(NULL, NULL, thread_level, &provided);
    CHECK(provided >= thread_level, "thread level %d is not available", thread_level);
    return rank_in(MPI_COMM_WORLD);
}

static inline void check_received_size(const MPI_Status *status, int expected)
{
    int size;
    MPI_Get_count(status, MPI_BYTE, &size);
    CHECK(size == expected, "received %d bytes instead of %d", size, expected);
}
