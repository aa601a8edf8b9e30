/* Two ranks fork while messages are in flight. Each child overwrites its copy of their buffers, and
 * leaves by exit, which runs the exit handlers of every library. */
#include <sys/wait.h>

#include "job.h"
#include "payload.h"

enum { ROUNDS = 30 };

static const int SIZES[] = {8, 20 * KIB, MIB};

static unsigned char outgoing[MIB], incoming[MIB];

int main(void)
{
    int rank = join_job(MPI_THREAD_SINGLE), peer = 1 - rank;
    for (int round = 0; round < ROUNDS; round++) {
        int size = SIZES[round % LENGTH(SIZES)], status;
        SET_CONTEXT("round %d", round);
        MPI_Request requests[2];
        fill_payload(outgoing, size, seed_of(rank, 0, round));
        MPI_Irecv(incoming, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(outgoing, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[1]);

        pid_t child = fork();
        CHECK(child >= 0, "cannot fork: %s", strerror(errno));
        if (child == 0) {
            check_payload(outgoing, size, seed_of(rank, 0, round));
            memset(outgoing, 0, size);
            memset(incoming, 0, size);
            exit(0);
        }
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK(waitpid(child, &status, 0) == child && status == 0, "the child failed");
        check_payload(incoming, size, seed_of(peer, 0, round));
    }
    MPI_Finalize();
    return 0;
}
