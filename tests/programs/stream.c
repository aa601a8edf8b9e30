/* Rank 0 sends rank 1 a long stream, and both say how their memory grew once it was under way.
 *
 *   stream MESSAGES:BYTES...
 *
 * The lengths are BYTES and its two neighbours in turn. Only each message's ends are checked. */
#include "growth.h"
#include "job.h"
#include "payload.h"

enum { WINDOW = 16, END = sizeof(uint64_t), WARM_UP_SHARE = 20 };

static int rank;

static void stream(int messages, int middle_size)
{
    unsigned char(*places)[middle_size + 1] = allocate(WINDOW * sizeof *places);
    MPI_Request sends[WINDOW];
    for (int i = 0; i < messages; i++) {
        int slot = i % WINDOW, size = middle_size - 1 + i % 3;
        unsigned char *place = places[slot];
        if (rank == 0) {
            fill_payload(place, END, i);
            fill_payload(place + size - END, END, ~i);
            MPI_Isend(place, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &sends[slot]);
        } else {
            MPI_Status status;
            MPI_Recv(place, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &status);
            check_received_size(&status, size);
            check_payload(place, END, i);
            check_payload(place + size - END, END, ~i);
        }
        if (slot == WINDOW - 1 || i == messages - 1) {
            if (rank == 0)
                MPI_Waitall(slot + 1, sends, MPI_STATUSES_IGNORE);
            /* Or Open MPI would keep ever more unexpected messages. */
            MPI_Barrier(MPI_COMM_WORLD);
        }
    }
    free(places);
}

static void stream_all(char **streams, int divisor)
{
    for (; *streams; streams++) {
        int messages, size;
        CHECK(sscanf(*streams, "%d:%d", &messages, &size) == 2, "usage: stream MESSAGES:BYTES...");
        SET_CONTEXT("%s", *streams);
        stream(messages / divisor, size);
    }
}

int main(int argc, char **argv)
{
    CHECK(argc > 1, "usage: stream MESSAGES:BYTES...");
    rank = join_job(MPI_THREAD_SINGLE);
    stream_all(argv + 1, WARM_UP_SHARE);
    long before = peak_kib();
    stream_all(argv + 1, 1);
    print_growth(before);
    MPI_Finalize();
    return 0;
}
