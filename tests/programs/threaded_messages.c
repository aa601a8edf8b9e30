/* Each thread streams mixed sizes round a ring of ranks. All share one communicator, and each
 * thread's messages share a tag, so only their order tells them apart. */
#include "job.h"
#include "payload.h"
#include "threads.h"

enum { BATCHES = 100, BATCH = 8, LARGEST = 300 * KIB };

static const int SIZES[] = {8, LARGEST, 0, 40, 5000, 1, 200, 70000, 2000, 24, 20000};

static int rank, next, previous;

static int size_at(int thread, int sequence)
{
    return SIZES[(thread + sequence) % LENGTH(SIZES)];
}

static void stream(int thread)
{
    unsigned char(*outgoing)[LARGEST] = allocate(BATCH * LARGEST);
    unsigned char *incoming = allocate(LARGEST);

    for (int first = 0; first < BATCHES * BATCH; first += BATCH) {
        MPI_Request sends[BATCH];
        for (int i = 0; i < BATCH; i++) {
            int size = size_at(thread, first + i);
            fill_payload(outgoing[i], size, seed_of(rank, thread, first + i));
            MPI_Isend(outgoing[i], size, MPI_BYTE, next, thread, MPI_COMM_WORLD, &sends[i]);
        }
        for (int sequence = first; sequence < first + BATCH; sequence++) {
            SET_CONTEXT("thread %d, message %d", thread, sequence);
            MPI_Status status;
            MPI_Recv(incoming, LARGEST, MPI_BYTE, previous, thread, MPI_COMM_WORLD, &status);
            check_received_size(&status, size_at(thread, sequence));
            check_payload(incoming, size_at(thread, sequence), seed_of(previous, thread, sequence));
        }
        MPI_Waitall(BATCH, sends, MPI_STATUSES_IGNORE);
    }
    free(outgoing);
    free(incoming);
}

int main(void)
{
    rank = join_job(MPI_THREAD_MULTIPLE);
    int ranks = size_of(MPI_COMM_WORLD);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
    run_in_threads(stream);
    MPI_Finalize();
    return 0;
}
