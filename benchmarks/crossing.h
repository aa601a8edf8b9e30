/* How long a cache line takes to cross between two ranks of a node, which tells near cores from far. */
#pragma once

#include <mpi.h>
#include <stdatomic.h>

enum { CROSSINGS = 400, CROSSING_TRIALS = 3 };

/* The best of a few trials, since an interrupt spoils one. */
static double seconds_per_crossing(int rank)
{
    static _Atomic long *turn;
    static long next;
    if (!turn) {
        MPI_Win window;
        MPI_Aint size;
        int unit;
        MPI_Win_allocate_shared(rank ? 0 : 4096, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &turn, &window);
        MPI_Win_shared_query(window, 0, &size, &unit, &turn);
        turn += 2048 / sizeof *turn;
        *turn = 0;
        next = rank;
    }
    double best = 1;
    MPI_Barrier(MPI_COMM_WORLD);
    for (int trial = 0; trial < CROSSING_TRIALS; trial++) {
        double start = MPI_Wtime();
        for (long end = next + CROSSINGS; next < end; next += 2) {
            while (atomic_load_explicit(turn, memory_order_relaxed) != next)
                ;
            atomic_store_explicit(turn, next + 1, memory_order_relaxed);
        }
        double seconds = (MPI_Wtime() - start) / CROSSINGS;
        best = seconds < best ? seconds : best;
    }
    return best;
}
