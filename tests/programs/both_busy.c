/* A send and a receive are posted, in either order, and then neither rank calls MPI until the bytes
 * have arrived. The ranks signal each other through flags in the working folder. */
#include "flags.h"
#include "job.h"
#include "payload.h"

enum { SENDER, RECEIVER };
enum { LARGEST = 8 * MIB + 1 };

static const int SIZES[] = {MIB, 8, 3000, 50 * KIB, 100 * KIB, 300 * KIB, LARGEST};
static unsigned char buffer[LARGEST], expected[LARGEST];

int main(void)
{
    int rank = join_job(MPI_THREAD_SINGLE);
    for (int i = 0; i < LENGTH(SIZES); i++) {
        for (int first = SENDER; first <= RECEIVER; first++) {
            int size = SIZES[i];
            MPI_Request request;
            SET_CONTEXT("%d bytes, rank %d first", size, first);
            fill_payload(expected, size, size + first);
            spoil_payload(buffer, size, size + first);
            if (rank != first)
                take_flag("posted");
            if (rank == SENDER)
                MPI_Isend(expected, size, MPI_BYTE, RECEIVER, 0, MPI_COMM_WORLD, &request);
            else
                MPI_Irecv(buffer, size, MPI_BYTE, SENDER, 0, MPI_COMM_WORLD, &request);
            if (rank == first)
                raise_flag("posted");
            if (rank == SENDER) {
                take_flag("arrived");
            } else {
                while (memcmp(buffer, expected, size) != 0)
                    usleep(FLAG_POLL_MICROSECONDS);
                raise_flag("arrived");
            }
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            MPI_Barrier(MPI_COMM_WORLD);
        }
    }
    MPI_Finalize();
    return 0;
}
