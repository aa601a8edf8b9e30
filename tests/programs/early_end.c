/* Rank 1 ends badly.
 *
 *   early_end kill BYTES    it is killed at an arbitrary point in endless traffic
 *   early_end exit STATUS   it finalises, and exits with that status
 *   early_end desert HOW    it exits with 43 and does not finalise. Rank 0 then needs it (recv, probe
 *                           or send), or works with rank 2 for a while (carry-on)
 */
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "exchange.h"

enum { VICTIM = 1, NANOSECONDS_TO_LIVE = 50 * 1000 * 1000 };

static void schedule_own_death(void)
{
    struct sigevent death = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec delay = {.it_value.tv_nsec = NANOSECONDS_TO_LIVE};
    timer_t timer;
    puts("the victim's time is running out");
    fflush(stdout);
    CHECK(timer_create(CLOCK_MONOTONIC, &death, &timer) == 0 &&
              timer_settime(timer, 0, &delay, NULL) == 0,
          "cannot set a timer: %s", strerror(errno));
}

/* Nothing is checked between messages, so that death comes inside the transport. */
static _Noreturn void exchange_for_ever(int peer, int size)
{
    unsigned char *outgoing = allocate(size), *incoming = allocate(size);
    for (;;)
        MPI_Sendrecv(outgoing, size, MPI_BYTE, peer, 0, incoming, size, MPI_BYTE, peer, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void outlive_the_victim(int rank, const char *how)
{
    int word = 0;
    if (strcmp(how, "carry-on") == 0) {
        /* Each waits for the other for longer than any peer_timeout that the test gives. */
        for (int turn = 0; turn <= 2; turn += 2) {
            if (rank == turn)
                sleep(2);
            MPI_Sendrecv_replace(&word, 1, MPI_INT, 2 - rank, 0, 2 - rank, 0, MPI_COMM_WORLD,
                                 MPI_STATUS_IGNORE);
        }
        puts("carried on");
    } else if (strcmp(how, "recv") == 0) {
        MPI_Recv(&word, 1, MPI_INT, VICTIM, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (strcmp(how, "probe") == 0) {
        MPI_Probe(VICTIM, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        MPI_Ssend(&word, 1, MPI_INT, VICTIM, 0, MPI_COMM_WORLD);
    }
}

int main(int argc, char **argv)
{
    CHECK(argc == 3, "usage: early_end kill BYTES | exit STATUS | desert HOW");
    int rank = join_job(MPI_THREAD_SINGLE), peer = 1 - rank;
    if (rank < 2)
        exchange_with(MPI_COMM_WORLD, peer, MIB, seed_of(rank, 0, 0), seed_of(peer, 0, 0));

    if (strcmp(argv[1], "desert") == 0) {
        if (rank != VICTIM)
            outlive_the_victim(rank, argv[2]);
        return rank == VICTIM ? 43 : 0;
    }
    if (strcmp(argv[1], "kill") == 0) {
        if (rank == VICTIM)
            schedule_own_death();
        exchange_for_ever(peer, atoi(argv[2]));
    }
    MPI_Finalize();
    return rank == VICTIM ? atoi(argv[2]) : 0;
}
