/* Rank 0's send must complete before rank 1 posts its receive, or the job hangs. The standard
 * promises no such thing, but many programs rely on it up to the size that their MPI allows.
 *
 *   unawaited_send BYTES */
#include "job.h"
#include "payload.h"

enum { SENDER, RECEIVER };
enum { PAYLOAD_TAG, SENT_TAG };

int main(int argc, char **argv)
{
    CHECK(argc == 2, "usage: unawaited_send BYTES");
    int size = atoi(argv[1]);
    unsigned char *payload = allocate(size);
    if (join_job(MPI_THREAD_SINGLE) == SENDER) {
        fill_payload(payload, size, size);
        MPI_Send(payload, size, MPI_BYTE, RECEIVER, PAYLOAD_TAG, MPI_COMM_WORLD);
        MPI_Send(NULL, 0, MPI_BYTE, RECEIVER, SENT_TAG, MPI_COMM_WORLD);
    } else {
        MPI_Recv(NULL, 0, MPI_BYTE, SENDER, SENT_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(payload, size, MPI_BYTE, SENDER, PAYLOAD_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        check_payload(payload, size, size);
    }
    free(payload);
    MPI_Finalize();
    return 0;
}
