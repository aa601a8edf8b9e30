/* Threads that each exchange messages with their own rank, on a communicator of their own.
 *
 *   mpi_threads THREADS
 *
 * Prints the slowest thread's time for an exchange, as mpi_bench would. Thread t of rank r takes the
 * (r * THREADS + t)th of the CPUs that it may use. */
#define _GNU_SOURCE
#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_THREADS = 64, EXCHANGES = 200 * 1000 };

static pthread_barrier_t start;

struct worker {
    pthread_t thread;
    int cpu;
    MPI_Comm comm;
    double seconds;
};

static void take_cpu(int nth)
{
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &cpus) && nth-- != 0)
            CPU_CLR(cpu, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
}

static double seconds_per_exchange(MPI_Comm comm)
{
    double begin = MPI_Wtime();
    for (long sent = 0, received; sent < EXCHANGES; sent++) {
        MPI_Request request;
        MPI_Irecv(&received, 1, MPI_LONG, 0, 0, comm, &request);
        MPI_Send(&sent, 1, MPI_LONG, 0, 0, comm);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (received != sent)
            MPI_Abort(MPI_COMM_WORLD, 2);
    }
    return (MPI_Wtime() - begin) / EXCHANGES;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    take_cpu(worker->cpu);
    seconds_per_exchange(worker->comm);
    pthread_barrier_wait(&start);
    worker->seconds = seconds_per_exchange(worker->comm);
    return NULL;
}

int main(int argc, char **argv)
{
    int threads = argc == 2 ? atoi(argv[1]) : 0, provided, rank;
    if (threads < 1 || threads > MOST_THREADS)
        return fprintf(stderr, "usage: mpi_threads THREADS, from 1 to %d\n", MOST_THREADS), 2;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    pthread_barrier_init(&start, NULL, threads);
    struct worker workers[MOST_THREADS];
    for (int i = 0; i < threads; i++) {
        workers[i].cpu = rank * threads + i;
        MPI_Comm_dup(MPI_COMM_SELF, &workers[i].comm);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < threads; i++)
        pthread_create(&workers[i].thread, NULL, work, &workers[i]);
    double own = 0, slowest;
    for (int i = 0; i < threads; i++) {
        pthread_join(workers[i].thread, NULL);
        own = workers[i].seconds > own ? workers[i].seconds : own;
    }
    MPI_Reduce(&own, &slowest, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("latency 8 %g us\n", slowest * 1e6);
    MPI_Finalize();
}
