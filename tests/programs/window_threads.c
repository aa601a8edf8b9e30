/* The threads of two ranks put to and get from their own areas at the peer, and share a counter. */
#include "payload.h"
#include "threads.h"
#include "window.h"

enum { ROUNDS = 60, LARGEST = 200 * KIB };

static const int SIZES[] = {8, 3000, LARGEST, 61, 40000};

struct exposed {
    int64_t counter;
    unsigned char areas[THREADS][LARGEST];
};

static struct window window;
static struct exposed *exposed;
static int peer;

static void put_get_and_count(int thread)
{
    unsigned char *buffer = allocate(LARGEST);
    MPI_Aint area = counterpart(&window, peer, exposed->areas[thread]);
    MPI_Aint counter = counterpart(&window, peer, &exposed->counter);
    int64_t one = 1, last_ticket = -1;

    for (int round = 0; round < ROUNDS; round++) {
        int size = SIZES[(thread + round) % LENGTH(SIZES)];
        uint64_t seed = seed_of(window.rank, thread, round);
        SET_CONTEXT("thread %d, round %d, %d bytes", thread, round, size);

        fill_payload(buffer, size, seed);
        MPI_Put(buffer, size, MPI_BYTE, peer, area, size, MPI_BYTE, window.handle);
        MPI_Win_flush(peer, window.handle);
        spoil_payload(buffer, size, seed);
        MPI_Get(buffer, size, MPI_BYTE, peer, area, size, MPI_BYTE, window.handle);
        MPI_Win_flush(peer, window.handle);
        check_payload(buffer, size, seed);

        int64_t ticket;
        MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, peer, counter, MPI_SUM, window.handle);
        MPI_Win_flush(peer, window.handle);
        CHECK(ticket > last_ticket, "ticket %ld came after %ld", (long)ticket, (long)last_ticket);
        last_ticket = ticket;
    }
    free(buffer);
}

int main(int argc, char **argv)
{
    peer = 1 - join_job(MPI_THREAD_MULTIPLE);
    window = open_window(argc, argv, sizeof *exposed);
    exposed = window.memory;

    MPI_Win_lock_all(0, window.handle);
    run_in_threads(put_get_and_count);
    MPI_Win_unlock_all(window.handle);
    MPI_Barrier(window.comm);
    CHECK(exposed->counter == THREADS * ROUNDS, "the counter holds %ld", (long)exposed->counter);

    close_window(&window);
    MPI_Finalize();
    return 0;
}
