/* Rank 0 starts a large send, then stays outside MPI until rank 1 has received all of it, so a
 * receive that needs a call from its sender hangs the job. The ranks signal each other through
 * flags in the working folder. */
#include "flags.h"
#include "job.h"
#include "payload.h"

enum { SENDER, RECEIVER };
enum { LARGEST = 16 * MIB + 1 };

/* The first is also the first contact between the two ranks. */
static const int SIZES[] = {MIB, 100 * KIB, LARGEST};

static unsigned char buffer[LARGEST];

static void send_and_leave(int size)
{
    MPI_Request send;
    fill_payload(buffer, size, size);
    MPI_Isend(buffer, size, MPI_BYTE, RECEIVER, 0, MPI_COMM_WORLD, &send);
    raise_flag("sender-is-busy");
    take_flag("received");
    MPI_Wait(&send, MPI_STATUS_IGNORE);
}

static void receive_unaided(int size)
{
    spoil_payload(buffer, size, size);
    take_flag("sender-is-busy");
    MPI_Recv(buffer, size, MPI_BYTE, SENDER, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    check_payload(buffer, size, size);
    raise_flag("received");
}

int main(void)
{
    int rank = join_job(MPI_THREAD_SINGLE);
    for (int i = 0; i < LENGTH(SIZES); i++) {
        SET_CONTEXT("%d bytes", SIZES[i]);
        if (rank == SENDER)
            send_and_leave(SIZES[i]);
        else
            receive_unaided(SIZES[i]);
        if (i == 0)
            deny_cma_if_due("midway");
    }
    MPI_Finalize();
    return 0;
}
