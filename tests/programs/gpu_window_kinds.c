/* Tries both ways of making a window of GPU memory, and puts into each that MPI accepts.
 *
 * Each rank prints "created" or "not created", and "attached" or "not attached". Last, neighbours
 * swap a long message, so that the report shows its way. */
#include "gpu.h"
#include "job.h"

enum { SIZE = 2 * MIB };

static int rank, ranks;

/* `start` is that of this rank's memory, as the window names it. */
static void put_round_the_ring(MPI_Win window, struct buffer memory, MPI_Aint start, int round)
{
    int target = (rank + 1) % ranks, origin = (rank + ranks - 1) % ranks;
    MPI_Aint starts[ranks];
    MPI_Allgather(&start, 1, MPI_AINT, starts, 1, MPI_AINT, MPI_COMM_WORLD);
    struct buffer local = new_buffer(HOST, SIZE);
    fill_buffer(local, seed_of(rank, 0, round));
    spoil_buffer(memory, seed_of(origin, 0, round));
    MPI_Win_fence(0, window);
    MPI_Put(local.bytes, SIZE, MPI_BYTE, target, starts[target], SIZE, MPI_BYTE, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    check_buffer(memory, seed_of(origin, 0, round));
    free_buffer(local);
}

static int create(struct buffer memory)
{
    MPI_Win window;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int error = MPI_Win_create(memory.bytes, SIZE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    if (!error) {
        put_round_the_ring(window, memory, 0, 0);
        MPI_Win_free(&window);
    }
    return error;
}

static int attach(struct buffer memory)
{
    MPI_Win window;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    int error = MPI_Win_attach(window, memory.bytes, SIZE);
    MPI_Win_set_errhandler(window, MPI_ERRORS_ARE_FATAL);
    if (!error) {
        put_round_the_ring(window, memory, (MPI_Aint)memory.bytes, 1);
        MPI_Win_detach(window, memory.bytes);
    }
    MPI_Win_free(&window);
    return error;
}

static void swap_with_neighbour(struct buffer from)
{
    struct buffer to = new_buffer(DEVICE, SIZE);
    fill_buffer(from, seed_of(rank, 1, 0));
    spoil_buffer(to, seed_of(rank ^ 1, 1, 0));
    MPI_Sendrecv(from.bytes, SIZE, MPI_BYTE, rank ^ 1, 0, to.bytes, SIZE, MPI_BYTE, rank ^ 1, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    check_buffer(to, seed_of(rank ^ 1, 1, 0));
    free_buffer(to);
}

int main(void)
{
    start_cuda();
    rank = join_job(MPI_THREAD_SINGLE);
    ranks = size_of(MPI_COMM_WORLD);
    struct buffer memory = new_buffer(DEVICE, SIZE);
    const char *created = create(memory) ? "not created" : "created";
    printf("%s, %s\n", created, attach(memory) ? "not attached" : "attached");
    swap_with_neighbour(memory);
    free_buffer(memory);
    MPI_Finalize();
}
