/* A program with habits that a library must not disturb: floating-point traps, a fast timer, much
 * thread-local data, and an exit handler that communicates and finalizes.
 *
 * With an argument it first loads that library, as another part of the program might. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fenv.h>
#include <signal.h>
#include <sys/time.h>

#include "exchange.h"

/* Each thread's copy comes out of its stack. */
static _Thread_local volatile char scratch[4 << 20];

static int rank, size;

static void exchange_at(int distance, int len)
{
    int peer = rank ^ distance;
    if (peer < size)
        exchange_with(MPI_COMM_WORLD, peer, len, seed_of(rank, 0, len), seed_of(peer, 0, len));
}

/* Of four ranks, these pairs have not met yet. */
static void finish(void)
{
    exchange_at(3, 8);
    exchange_at(3, 4 * MIB);
    MPI_Finalize();
}

static void tick(int signal)
{
    (void)signal;
    scratch[0]++;
}

int main(int argc, char **argv)
{
    CHECK(argc < 2 || dlopen(argv[1], RTLD_NOW), "%s", dlerror());
    atexit(finish);
    int (*trap)(int) = dlsym(dlopen("libm.so.6", RTLD_NOW), "feenableexcept");
    trap(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW);
    rank = join_job(MPI_THREAD_SINGLE);
    size = size_of(MPI_COMM_WORLD);

    struct timeval often = {.tv_usec = 500};
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){often, often}, NULL);
    for (int len = 8; len <= 16 * MIB; len *= 8)
        exchange_at(1, len);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    return 0;
}
