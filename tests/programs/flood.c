/* Posts far more sends than any queue holds before anything is received, and checks their order.
 *
 *   flood mutual|incast|quiet|absent MESSAGES BYTES
 *
 * In a mutual flood two ranks flood each other. In an incast all others flood rank 0. The last two
 * are incasts in which one side stays outside MPI: the senders from their last send until all has
 * been received, or rank 0 from when all have greeted it until the flag "return" is raised. */
#include <stdbool.h>

#include "flags.h"
#include "growth.h"
#include "job.h"
#include "payload.h"

enum { GREETING_TAG = 1 };

static int rank, messages, size;

static void start_sends(int target, unsigned char *payloads, MPI_Request *sends)
{
    for (int i = 0; i < messages; i++) {
        unsigned char *payload = payloads + (size_t)i * size;
        fill_payload(payload, size, seed_of(rank, 0, i));
        MPI_Isend(payload, size, MPI_BYTE, target, 0, MPI_COMM_WORLD, &sends[i]);
    }
}

static void receive_from_all_others(void)
{
    int ranks = size_of(MPI_COMM_WORLD), *received = allocate(ranks * sizeof *received);
    unsigned char *payload = allocate(size);
    for (int i = 0; i < (ranks - 1) * messages; i++) {
        MPI_Status status;
        MPI_Recv(payload, size, MPI_BYTE, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &status);
        int sender = status.MPI_SOURCE, sequence = received[sender]++;
        SET_CONTEXT("message %d from rank %d", sequence, sender);
        check_received_size(&status, size);
        check_payload(payload, size, seed_of(sender, 0, sequence));
    }
    free(received);
    free(payload);
}

static void flood(int target, void (*meanwhile)(void))
{
    unsigned char *payloads = allocate((size_t)messages * size);
    MPI_Request *sends = allocate(messages * sizeof *sends);
    start_sends(target, payloads, sends);
    if (meanwhile)
        meanwhile();
    MPI_Waitall(messages, sends, MPI_STATUSES_IGNORE);
    free(payloads);
    free(sends);
}

static void stay_quiet(void)
{
    await_flag("received");
}

static void be_absent(void)
{
    for (int sender = 1; sender < size_of(MPI_COMM_WORLD); sender++)
        MPI_Recv(NULL, 0, MPI_BYTE, sender, GREETING_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    raise_flag("absent");
    await_flag("return");
}

int main(int argc, char **argv)
{
    CHECK(argc == 4, "usage: flood mutual|incast|quiet|absent MESSAGES BYTES");
    bool quiet = strcmp(argv[1], "quiet") == 0, absent = strcmp(argv[1], "absent") == 0;
    messages = atoi(argv[2]);
    size = atoi(argv[3]);
    rank = join_job(MPI_THREAD_SINGLE);
    long before = peak_kib();
    if (strcmp(argv[1], "mutual") == 0) {
        flood(1 - rank, receive_from_all_others);
    } else if (rank == 0) {
        if (absent)
            be_absent();
        receive_from_all_others();
        if (quiet)
            raise_flag("received");
    } else if (absent) {
        MPI_Send(NULL, 0, MPI_BYTE, 0, GREETING_TAG, MPI_COMM_WORLD);
        await_flag("absent");
        flood(0, NULL);
        raise_flag("sent");
    } else {
        flood(0, quiet ? stay_quiet : NULL);
    }
    print_growth(before);
    MPI_Finalize();
    return 0;
}
