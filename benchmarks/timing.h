/* How the benchmarks time their work, on every rank at once. */
#include <mpi.h>

/* Runs are short because a virtual machine's cores move, and with them every figure. */
static double measured_seconds = 0.04;

typedef void run_rounds(void *work, long rounds);

/* Every rank returns rank 0's time, so that they agree on how many rounds come next. */
static double time_rounds(run_rounds *run, void *work, long rounds)
{
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    run(work, rounds);
    double seconds = MPI_Wtime() - start;
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return seconds;
}

/* With its warming up, this takes nearly twice `measured_seconds`, and at least three rounds. */
static double seconds_per_round(run_rounds *run, void *work)
{
    /* The first round pays for connecting, and so says nothing about the pace. */
    time_rounds(run, work, 1);
    long rounds = 1;
    double seconds;
    while ((seconds = time_rounds(run, work, rounds)) < measured_seconds / 4)
        rounds *= 2;

    /* An interruption during the warm-up makes the pace look slow, and the next run too short. */
    do {
        rounds = 1 + (long)(rounds * measured_seconds / seconds);
        seconds = time_rounds(run, work, rounds);
    } while (seconds < measured_seconds / 2);
    return seconds / rounds;
}
