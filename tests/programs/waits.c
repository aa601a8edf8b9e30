/* Usage: waits KIND
 *
 * Ranks wait for each other, in most kinds for ever. Each raises the flag "waiting-RANK" first. */
#include <pthread.h>
#include <signal.h>

#include "flags.h"
#include "job.h"

static int rank, last;
static char buffer[MIB];

static void receive(int source, int tag, MPI_Comm comm)
{
    MPI_Recv(buffer, 8, MPI_BYTE, source, tag, comm, MPI_STATUS_IGNORE);
}

static void wrong_tag(void)
{
    if (rank == 0)
        receive(last, 7, MPI_COMM_WORLD);
    if (rank == last)
        MPI_Send(buffer, 8, MPI_BYTE, 0, 8, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void all_send_first(void)
{
    MPI_Send(buffer, MIB, MPI_BYTE, (rank + 1) % (last + 1), 3, MPI_COMM_WORLD);
}

static void wrong_communicator(void)
{
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Barrier(copy);
    MPI_Barrier(rank == last ? copy : MPI_COMM_WORLD);
}

static void straggler(void)
{
    if (rank == last)
        await_flag("stop");
    int sum;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
}

static void requests(void)
{
    MPI_Comm named;
    MPI_Comm_dup(MPI_COMM_WORLD, &named);
    MPI_Comm_set_name(named, "<b>halo\033[2J");
    MPI_Request pair[2];
    for (int at = 0; at < 2; at++)
        MPI_Irecv(buffer + at, 1, MPI_BYTE, (rank + 1) % (last + 1), at, named, &pair[at]);
    int index;
    if (rank == 0)
        MPI_Waitall(2, pair, MPI_STATUSES_IGNORE);
    else if (rank == 1)
        MPI_Waitany(2, pair, &index, MPI_STATUS_IGNORE);
    else if (rank == 2)
        MPI_Wait(pair, MPI_STATUS_IGNORE);
    else
        MPI_Probe(MPI_ANY_SOURCE, 9, named, MPI_STATUS_IGNORE);
}

static void others_finalize(void)
{
    if (rank == 0)
        receive(last, 7, MPI_COMM_WORLD);
}

static void *send_late(void *unused)
{
    await_flag("stop");
    MPI_Send(&rank, 1, MPI_INT, (rank + last) % (last + 1), 7, MPI_COMM_WORLD);
    return unused;
}

static void threads(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, send_late, NULL);
    receive((rank + 1) % (last + 1), 7, MPI_COMM_WORLD);
    pthread_join(thread, NULL);
}

static void aborts(void)
{
    if (rank == last) {
        await_flag("stop");
        MPI_Abort(MPI_COMM_WORLD, 5);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

static volatile sig_atomic_t signals;

static void count_signal(int number)
{
    signals += number == SIGTERM;
}

static void handler(void)
{
    signal(SIGTERM, count_signal);
    await_flag("stop");
    for (int expected = 1; expected <= 2; expected++) {
        raise(SIGTERM);
        while (signals < expected)
            usleep(1000);
    }
    CHECK(signals == 2, "the handler ran %d times", signals);
}

int main(int argc, char **argv)
{
#define KIND(function) {#function, function}
    const struct {
        const char *name;
        void (*run)(void);
    } kinds[] = {KIND(wrong_tag),       KIND(all_send_first), KIND(wrong_communicator),
                 KIND(straggler),       KIND(requests),       KIND(threads),
                 KIND(others_finalize), KIND(aborts),         KIND(handler)};
    int at = 0;
    while (argc == 2 && at < LENGTH(kinds) && strcmp(kinds[at].name, argv[1]) != 0)
        at++;
    CHECK(argc == 2 && at < LENGTH(kinds), "name a kind");

    rank = join_job(kinds[at].run == threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    last = size_of(MPI_COMM_WORLD) - 1;
    MPI_Sendrecv_replace(buffer, MIB, MPI_BYTE, last - rank, 0, last - rank, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    char flag[32];
    snprintf(flag, sizeof flag, "waiting-%d", rank);
    raise_flag(flag);
    kinds[at].run();
    MPI_Finalize();
    return 0;
}
