/* Rank 1 ends badly.
 *
 *   early_end kill BYTES    it is killed at an arbitrary point in endless traffic
 *   early_end exit STATUS   it finalises, and exits with that status
 */
#include <signal.h>
#include <time.h>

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

int main(int argc, char **argv)
{
    CHECK(argc == 3, "usage: early_end kill BYTES | exit STATUS");
    int rank = join_job(MPI_THREAD_SINGLE), peer = 1 - rank;
    exchange_with(MPI_COMM_WORLD, peer, MIB, seed_of(rank, 0, 0), seed_of(peer, 0, 0));

    if (strcmp(argv[1], "kill") == 0) {
        if (rank == VICTIM)
            schedule_own_death();
        exchange_for_ever(peer, atoi(argv[2]));
    }
    MPI_Finalize();
    return rank == VICTIM ? atoi(argv[2]) : 0;
}
