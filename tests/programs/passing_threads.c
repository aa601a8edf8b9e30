/* On two ranks, short-lived threads start messages and end. Their successors finish them. */
#include <pthread.h>

#include "job.h"
#include "payload.h"

enum { GENERATIONS = 50, THREADS = 3 };

static const int SIZES[THREADS] = {8, 20 * KIB, 300 * KIB};

static int rank, generation;

static struct stream {
    unsigned char outgoing[300 * KIB], incoming[300 * KIB];
    MPI_Request requests[2];
} streams[THREADS];

static void *carry_on(void *argument)
{
    struct stream *stream = argument;
    int index = stream - streams, size = SIZES[index], peer = 1 - rank;
    SET_CONTEXT("generation %d, stream %d", generation, index);
    if (generation > 0) {
        MPI_Waitall(2, stream->requests, MPI_STATUSES_IGNORE);
        check_payload(stream->incoming, size, seed_of(peer, index, generation - 1));
    }
    if (generation < GENERATIONS) {
        MPI_Request *requests = stream->requests;
        fill_payload(stream->outgoing, size, seed_of(rank, index, generation));
        MPI_Irecv(stream->incoming, size, MPI_BYTE, peer, index, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(stream->outgoing, size, MPI_BYTE, peer, index, MPI_COMM_WORLD, &requests[1]);
    }
    return NULL;
}

int main(void)
{
    rank = join_job(MPI_THREAD_MULTIPLE);
    for (generation = 0; generation <= GENERATIONS; generation++) {
        pthread_t threads[THREADS];
        for (int i = 0; i < THREADS; i++)
            CHECK(!pthread_create(&threads[i], NULL, carry_on, &streams[i]), "no thread");
        for (int i = 0; i < THREADS; i++)
            pthread_join(threads[i], NULL);
    }
    MPI_Finalize();
    return 0;
}
