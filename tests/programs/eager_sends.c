/* Both ranks make many blocking sends before either receives, which works only if they are buffered.
 *
 *   eager_sends MESSAGES BYTES */
#include "job.h"
#include "payload.h"

int main(int argc, char **argv)
{
    CHECK(argc == 3, "give the number of messages, and their size");
    int rank = join_job(MPI_THREAD_SINGLE), messages = atoi(argv[1]), size = atoi(argv[2]);
    unsigned char *bytes = allocate(size);
    for (int i = 0; i < messages; i++) {
        fill_payload(bytes, size, seed_of(rank, 0, i));
        MPI_Send(bytes, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < messages; i++) {
        MPI_Recv(bytes, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        check_payload(bytes, size, seed_of(!rank, 0, i));
    }
    MPI_Finalize();
    return 0;
}
