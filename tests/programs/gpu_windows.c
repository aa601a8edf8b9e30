/* Puts, gets and atomics on dynamic windows, with memory of every kind at both ends.
 *
 *   gpu_windows [intrinsic]
 *
 * "intrinsic" is as in window.h. */
#include "gpu.h"
#include "job.h"

enum { ROUNDS = 20 };

static const int SIZES[] = {1, 200, 64 * KIB + 1, 2 * MIB + 3};

static MPI_Win window;
static int rank, ranks;

/* Returns where `target` has attached its own. */
static MPI_Aint attach(struct buffer memory, int target)
{
    MPI_Aint own, starts[ranks];
    MPI_Win_attach(window, memory.bytes, memory.size);
    MPI_Get_address(memory.bytes, &own);
    MPI_Allgather(&own, 1, MPI_AINT, starts, 1, MPI_AINT, MPI_COMM_WORLD);
    return starts[target];
}

static void detach(struct buffer memory)
{
    MPI_Win_detach(window, memory.bytes);
    free_buffer(memory);
}

/* Each rank gets from the one `distance` ahead, and then puts to it. */
static void transfer(enum kind origin_kind, enum kind target_kind, int size, int distance)
{
    SET_CONTEXT("%d bytes between %s and a %s window at distance %d", size,
                KIND_NAMES[origin_kind], KIND_NAMES[target_kind], distance);
    int target = (rank + distance) % ranks, origin = (rank + ranks - distance) % ranks;
    /* Leaves a hole in the page before the window. */
    struct buffer hole = new_buffer(target_kind, 1);
    struct buffer memory = new_buffer(target_kind, size), local = new_buffer(origin_kind, size);
    free_buffer(hole);
    fill_buffer(memory, seed_of(rank, 0, size));
    spoil_buffer(local, seed_of(target, 0, size));
    MPI_Aint start = attach(memory, target);

    MPI_Win_fence(0, window);
    MPI_Get(local.bytes, size, MPI_BYTE, target, start, size, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    check_buffer(local, seed_of(target, 0, size));
    fill_buffer(local, seed_of(rank, 1, size));
    MPI_Put(local.bytes, size, MPI_BYTE, target, start, size, MPI_BYTE, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    check_buffer(memory, seed_of(origin, 1, size));
    detach(memory);
    free_buffer(local);
}

/* The other ranks add to a word of rank 0's, in three ways. Its own additions would be made by
 * osc/rdma, with the CPU. */
static void count(enum kind kind)
{
    SET_CONTEXT("counting in %s memory", KIND_NAMES[kind]);
    struct buffer memory = new_buffer(kind, sizeof(int64_t));
    copy_with_guards(memory.bytes, memory.mirror, memory.size);
    MPI_Aint word = attach(memory, 0);
    int64_t one = 1, found, expected, next;
    for (int round = 0; rank > 0 && round < ROUNDS; round++) {
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
        MPI_Accumulate(&one, 1, MPI_INT64_T, 0, word, 1, MPI_INT64_T, MPI_SUM, window);
        MPI_Fetch_and_op(&one, &found, MPI_INT64_T, 0, word, MPI_SUM, window);
        MPI_Win_flush(0, window);
        do {
            expected = found, next = found + 1;
            MPI_Compare_and_swap(&next, &expected, &found, MPI_INT64_T, 0, word, window);
            MPI_Win_flush(0, window);
        } while (found != expected);
        MPI_Win_unlock(0, window);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    copy_with_guards(memory.mirror, memory.bytes, memory.size);
    memcpy(&found, memory.mirror, sizeof found);
    CHECK(found == (rank == 0 ? 3 * ROUNDS * (ranks - 1) : 0), "the count is %ld", (long)found);
    detach(memory);
}

int main(int argc, char **argv)
{
    start_cuda();
    rank = join_job(MPI_THREAD_SINGLE);
    ranks = size_of(MPI_COMM_WORLD);
    MPI_Info info;
    MPI_Info_create(&info);
    if (argc > 1 && strcmp(argv[1], "intrinsic") == 0)
        MPI_Info_set(info, "acc_single_intrinsic", "true");
    MPI_Win_create_dynamic(info, MPI_COMM_WORLD, &window);
    MPI_Info_free(&info);

    for (int pair = 0; pair < KINDS * KINDS; pair++)
        for (int i = 0; i < LENGTH(SIZES); i++)
            for (int distance = 0; distance < 2; distance++)
                transfer(pair / KINDS, pair % KINDS, SIZES[i], distance);
    for (enum kind kind = 0; kind < KINDS; kind++)
        count(kind);
    MPI_Win_free(&window);
    MPI_Finalize();
}
