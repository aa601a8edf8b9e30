/* MPI Sessions, one after another: communicators made from groups, which each rank numbers in its own
 * way; threads that are asked for late; and a partitioned send. Needs Open MPI 5 and an even number of ranks. */
#include <pthread.h>

#include "exchange.h"

#if OMPI_MAJOR_VERSION >= 5
enum { THREADS = 3, PARTITIONS = 4, PARTITION = 50 * KIB };

static MPI_Comm communicator_of(MPI_Session session, const char *set)
{
    MPI_Group group;
    MPI_Comm comm;
    MPI_Group_from_session_pset(session, set, &group);
    MPI_Comm_create_from_group(group, set, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    return comm;
}

static void send_in_partitions(MPI_Comm comm, int rank)
{
    static unsigned char bytes[PARTITIONS * PARTITION];
    MPI_Request request;
    write_pattern(bytes, sizeof bytes, rank / 2, rank % 2 ? UINT64_MAX : 0);
    if (rank % 2)
        MPI_Precv_init(bytes, PARTITIONS, PARTITION, MPI_BYTE, rank ^ 1, 1, comm, MPI_INFO_NULL,
                       &request);
    else
        MPI_Psend_init(bytes, PARTITIONS, PARTITION, MPI_BYTE, rank ^ 1, 1, comm, MPI_INFO_NULL,
                       &request);
    MPI_Start(&request);
    for (int i = 0; rank % 2 == 0 && i < PARTITIONS; i++)
        MPI_Pready(i, request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
    check_payload(bytes, sizeof bytes, rank / 2);
}

static void join_evens_and_odds(MPI_Comm all)
{
    int rank = rank_in(all), last = size_of(all) - 1;
    MPI_Group everyone, sides[2];
    MPI_Comm between;
    MPI_Comm_group(all, &everyone);
    for (int side = 0; side < 2; side++)
        MPI_Group_range_incl(everyone, 1, (int[][3]){{side, last, 2}}, &sides[side]);
    MPI_Intercomm_create_from_groups(sides[rank % 2], 0, sides[!(rank % 2)], 0, "sides",
                                     MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &between);
    exchange_with(between, rank / 2, 100 * KIB, rank, rank ^ 1);
    MPI_Comm_free(&between);
}

static void run_session(int round)
{
    MPI_Session session;
    MPI_Comm own = MPI_COMM_NULL, copy;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    if (launcher_rank() % 2)
        own = communicator_of(session, "mpi://SELF");
    MPI_Comm all = communicator_of(session, "mpi://WORLD");
    int rank = rank_in(all), sum;
    SET_CONTEXT("session %d", round);
    MPI_Comm_dup(all, &copy);
    exchange_with(all, rank ^ 1, 8, rank, rank ^ 1);
    exchange_with(copy, rank ^ 1, MIB, rank, rank ^ 1);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, copy);
    CHECK(sum == size_of(all) * (size_of(all) - 1) / 2, "the sum is %d", sum);
    join_evens_and_odds(all);
    MPI_Comm_free(&copy);
    MPI_Comm_free(&all);
    if (own != MPI_COMM_NULL)
        MPI_Comm_free(&own);
    MPI_Session_finalize(&session);
}

static void *exchange_often(void *comm)
{
    int rank = rank_in(*(MPI_Comm *)comm);
    for (int i = 0; i < 3000; i++)
        exchange_with(*(MPI_Comm *)comm, rank ^ 1, 100, seed_of(rank, 0, i), seed_of(rank ^ 1, 0, i));
    return NULL;
}

static void exchange_on_threads(void)
{
    MPI_Comm comms[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, exchange_often, &comms[i]);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

int main(void)
{
    run_session(0);
    run_session(1);
    /* This one starts the components, before anything has asked for threads. */
    MPI_Session first;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &first);
    int rank = join_job(MPI_THREAD_MULTIPLE);
    MPI_Session_finalize(&first);
    run_session(2);
    exchange_on_threads();
    send_in_partitions(MPI_COMM_WORLD, rank);
    MPI_Finalize();
    return 0;
}
#else
int main(void)
{
    CHECK(0, "this Open MPI has no sessions");
}
#endif
