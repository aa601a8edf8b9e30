/* Messages keep to their communicator and tag, whatever its kind. Needs an even number of ranks, and
 * a working folder. */
#include <limits.h>

#include "exchange.h"

/* Nearly as many as ob1 has. */
enum { MANY = 60000 };

static const int SIZES[] = {8, 200 * KIB};
static int rank, ranks, partner;

static void exchange(MPI_Comm comm, int peer)
{
    for (int i = 0; i < LENGTH(SIZES); i++)
        exchange_with(comm, peer, SIZES[i], rank, partner);
}

static void use_the_highest_tag(void)
{
    int *highest, is_set, got;
    MPI_Status status;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &highest, &is_set);
    CHECK(*highest == INT_MAX, "the highest tag is %d", *highest);
    MPI_Sendrecv(&rank, 1, MPI_INT, partner, INT_MAX, &got, 1, MPI_INT, partner, MPI_ANY_TAG,
                 MPI_COMM_WORLD, &status);
    CHECK(got == partner && status.MPI_TAG == INT_MAX, "the tag is %d", status.MPI_TAG);
}

static void keep_collectives_from_wildcards(void)
{
    MPI_Request any;
    int got, sum, is_done;
    MPI_Irecv(&got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &any);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Test(&any, &is_done, MPI_STATUS_IGNORE);
    CHECK(!is_done && sum == ranks * (ranks - 1) / 2, "a wildcard took a collective's message");
    MPI_Cancel(&any);
    MPI_Wait(&any, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void use_many(void)
{
    static MPI_Comm comms[MANY];
    for (int i = 0; i < MANY; i++)
        MPI_Comm_dup(MPI_COMM_SELF, &comms[i]);
    MPI_Comm last;
    MPI_Comm_dup(MPI_COMM_WORLD, &last);
    exchange(last, partner);
    MPI_Comm_free(&last);
    for (int i = 0; i < MANY; i++)
        MPI_Send(&i, 1, MPI_INT, 0, 0, comms[i]);
    for (int i = MANY - 1, got; i >= 0; i--) {
        MPI_Recv(&got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comms[i], MPI_STATUS_IGNORE);
        CHECK(got == i, "communicator %d got the message of %d", i, got);
        MPI_Comm_free(&comms[i]);
    }
}

static void leave_a_message_then_reuse_the_context(void)
{
    for (int round = 0; round < 4; round++) {
        MPI_Comm comm;
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        exchange(comm, partner);
        MPI_Send(&round, 1, MPI_INT, partner, 0, comm);
        MPI_Probe(partner, 0, comm, MPI_STATUS_IGNORE);
        MPI_Comm_free(&comm);
    }
}

static void reverse_the_ranks(void)
{
    MPI_Comm reversed;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    exchange(reversed, ranks - 1 - partner);
    MPI_Comm_free(&reversed);
}

/* A rank's partner has the same rank in the other half. */
static void join_the_halves(void)
{
    MPI_Comm half, between, merged;
    int side = rank >= ranks / 2;
    MPI_Comm_split(MPI_COMM_WORLD, side, rank, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, side ? 0 : ranks / 2, 1, &between);
    exchange(between, rank_in(half));
    MPI_Intercomm_merge(between, side, &merged);
    exchange(merged, partner);
    MPI_Comm_free(&merged);
    MPI_Comm_free(&between);

    char port[MPI_MAX_PORT_NAME] = "";
    if (rank == 0)
        MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, MPI_COMM_WORLD);
    (side ? MPI_Comm_connect : MPI_Comm_accept)(port, MPI_INFO_NULL, 0, half, &between);
    exchange(between, rank_in(half));
    MPI_Comm_disconnect(&between);
    MPI_Comm_free(&half);
}

static void share_a_file(void)
{
    enum { SIZE = 300 * KIB };
    static unsigned char bytes[SIZE];
    MPI_File file;
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    CHECK(!MPI_File_open(MPI_COMM_WORLD, "shared", mode, MPI_INFO_NULL, &file), "cannot open");
    fill_payload(bytes, SIZE, rank);
    MPI_File_write_at_all(file, rank * SIZE, bytes, SIZE, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_File_sync(file);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_File_read_at_all(file, partner * SIZE, bytes, SIZE, MPI_BYTE, MPI_STATUS_IGNORE);
    check_payload(bytes, SIZE, partner);
    MPI_File_close(&file);
}

int main(void)
{
    rank = join_job(MPI_THREAD_SINGLE);
    ranks = size_of(MPI_COMM_WORLD);
    partner = (rank + ranks / 2) % ranks;
    use_the_highest_tag();
    keep_collectives_from_wildcards();
    use_many();
    leave_a_message_then_reuse_the_context();
    reverse_the_ranks();
    join_the_halves();
    share_a_file();
    MPI_Finalize();
    return 0;
}
