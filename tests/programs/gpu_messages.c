/* Passes messages round a ring, between memory of every kind and in every mode of sending.
 *
 *   gpu_messages [long | collectives]
 *
 * "long" sends only one long message from GPU to GPU, so that the report shows its way. */
#include "gpu.h"
#include "job.h"

static const int SIZES[] = {0, 1, 200, 4 * KIB, 32 * KIB, 32 * KIB + 1, 64 * KIB + 1, 5 * MIB + 3};

typedef int start_send(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

/* The same bytes, but in a form that Open MPI has to pack: the second half comes first. */
static MPI_Datatype halves_swapped(int size)
{
    MPI_Datatype type;
    int lengths[] = {size - size / 2, size / 2}, starts[] = {size / 2, 0};
    MPI_Type_indexed(2, lengths, starts, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    return type;
}

static void pass(MPI_Comm comm, start_send *send, struct buffer from, MPI_Datatype from_type,
                 struct buffer to, MPI_Datatype to_type)
{
    int rank = rank_in(comm), ranks = size_of(comm);
    int from_count = from_type == MPI_BYTE ? from.size : 1;
    int to_count = to_type == MPI_BYTE ? to.size : 1;
    MPI_Request request;
    send(from.bytes, from_count, from_type, (rank + 1) % ranks, 0, comm, &request);
    MPI_Recv(to.bytes, to_count, to_type, (rank + ranks - 1) % ranks, 0, comm, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void pass_whole(MPI_Comm comm, start_send *send, enum kind from_kind, enum kind to_kind,
                       int size)
{
    static int sequence;
    SET_CONTEXT("%d bytes from %s to %s", size, KIND_NAMES[from_kind], KIND_NAMES[to_kind]);
    int rank = rank_in(comm), ranks = size_of(comm);
    uint64_t expected = seed_of((rank + ranks - 1) % ranks, 0, ++sequence);
    struct buffer from = new_buffer(from_kind, size), to = new_buffer(to_kind, size);
    fill_buffer(from, seed_of(rank, 0, sequence));
    spoil_buffer(to, expected);
    pass(comm, send, from, MPI_BYTE, to, MPI_BYTE);
    check_buffer(to, expected);
    free_buffer(from);
    free_buffer(to);
}

/* Only one end packs, so the other offers or expects a get. A second pass undoes the swap. */
static void pass_packed(enum kind from_kind, enum kind to_kind, int size)
{
    SET_CONTEXT("%d packed bytes from %s to %s", size, KIND_NAMES[from_kind], KIND_NAMES[to_kind]);
    int rank = rank_in(MPI_COMM_WORLD), ranks = size_of(MPI_COMM_WORLD);
    uint64_t expected = seed_of((rank + 2 * ranks - 2) % ranks, 1, 0);
    MPI_Datatype swapped = halves_swapped(size);
    struct buffer first = new_buffer(from_kind, size), second = new_buffer(to_kind, size);
    fill_buffer(first, seed_of(rank, 1, 0));
    pass(MPI_COMM_WORLD, MPI_Isend, first, swapped, second, MPI_BYTE);
    spoil_buffer(first, expected);
    pass(MPI_COMM_WORLD, MPI_Isend, second, MPI_BYTE, first, swapped);
    check_buffer(first, expected);
    MPI_Type_free(&swapped);
    free_buffer(first);
    free_buffer(second);
}

static void pass_in_every_way(enum kind from, enum kind to, int size)
{
    pass_whole(MPI_COMM_WORLD, MPI_Isend, from, to, size);
    pass_whole(MPI_COMM_WORLD, MPI_Issend, from, to, size);
    pass_whole(MPI_COMM_SELF, MPI_Isend, from, to, size);
    pass_packed(from, to, size);
}

/* Each rank has its own kind of memory, so the ranks cannot choose an algorithm by that. */
static void run_collectives(int size)
{
    int rank = rank_in(MPI_COMM_WORLD), ranks = size_of(MPI_COMM_WORLD);
    SET_CONTEXT("collectives of %d bytes", size);
    struct buffer own = new_buffer(rank % KINDS, size), all = new_buffer(rank % KINDS, size * ranks);
    MPI_Barrier(MPI_COMM_WORLD);
    fill_buffer(own, seed_of(rank, 2, 0));
    MPI_Bcast(own.bytes, size, MPI_BYTE, 1, MPI_COMM_WORLD);
    check_buffer(own, seed_of(1, 2, 0));
    fill_buffer(own, seed_of(rank, 2, 1));
    MPI_Allgather(own.bytes, size, MPI_BYTE, all.bytes, size, MPI_BYTE, MPI_COMM_WORLD);
    MPI_Alltoall(MPI_IN_PLACE, 0, MPI_BYTE, all.bytes, size, MPI_BYTE, MPI_COMM_WORLD);
    spoil_buffer(own, seed_of(rank, 2, 1));
    MPI_Sendrecv(all.bytes + (1 - rank % 2) * size, size, MPI_BYTE, 0, 0, own.bytes, size, MPI_BYTE, 0, 0,
                 MPI_COMM_SELF, MPI_STATUS_IGNORE);
    check_buffer(own, seed_of(rank, 2, 1));
    free_buffer(own);
    free_buffer(all);
}

int main(int argc, char **argv)
{
    start_cuda();
    join_job(MPI_THREAD_SINGLE);
    if (argc > 1 && strcmp(argv[1], "long") == 0)
        pass_whole(MPI_COMM_WORLD, MPI_Isend, DEVICE, DEVICE, 5 * MIB);
    else if (argc > 1 && strcmp(argv[1], "collectives") == 0)
        for (int i = 0; i < LENGTH(SIZES); i++)
            run_collectives(SIZES[i]);
    else
        for (int pair = 0; pair < KINDS * KINDS; pair++)
            for (int i = 0; i < LENGTH(SIZES); i++)
                pass_in_every_way(pair / KINDS, pair % KINDS, SIZES[i]);
    MPI_Finalize();
}
