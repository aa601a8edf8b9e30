/* Rank 0 works on rank 1's window while rank 1 computes outside MPI. Only rank 0's last put ends
 * the computation, so an operation that needs a call from its target hangs the job. */
#include <stdatomic.h>

#include "payload.h"
#include "window.h"

enum { ORIGIN, TARGET };
enum { SIZE = MIB + 3, PUT_SEED = 1, GET_SEED = 2 };

struct exposed {
    atomic_int computing, released;
    int64_t counter;
    unsigned char put_area[SIZE], get_area[SIZE];
};

static struct window window;
static struct exposed *exposed;

static MPI_Aint at_target(const void *local)
{
    return counterpart(&window, TARGET, local);
}

static void compute_until_released(void)
{
    fill_payload(exposed->get_area, SIZE, GET_SEED);
    exposed->computing = true;
    while (!exposed->released)
        continue;
    check_payload(exposed->put_area, SIZE, PUT_SEED);
    CHECK(exposed->counter == 100, "the counter holds %ld", (long)exposed->counter);
}

static void wait_until_target_computes(void)
{
    for (int computing = false; !computing;) {
        MPI_Get(&computing, 1, MPI_INT, TARGET, at_target(&exposed->computing), 1, MPI_INT,
                window.handle);
        MPI_Win_flush(TARGET, window.handle);
    }
}

static void transfer(void)
{
    static unsigned char outgoing[SIZE], incoming[SIZE];
    fill_payload(outgoing, SIZE, PUT_SEED);
    MPI_Put(outgoing, SIZE, MPI_BYTE, TARGET, at_target(exposed->put_area), SIZE, MPI_BYTE,
            window.handle);
    MPI_Get(incoming, SIZE, MPI_BYTE, TARGET, at_target(exposed->get_area), SIZE, MPI_BYTE,
            window.handle);
    MPI_Win_flush(TARGET, window.handle);
    check_payload(incoming, SIZE, GET_SEED);
}

static void count(void)
{
    MPI_Aint counter = at_target(&exposed->counter);
    int64_t five = 5, ten = 10, hundred = 100, old;
    MPI_Accumulate(&five, 1, MPI_INT64_T, TARGET, counter, 1, MPI_INT64_T, MPI_SUM, window.handle);
    MPI_Win_flush(TARGET, window.handle);
    MPI_Fetch_and_op(&five, &old, MPI_INT64_T, TARGET, counter, MPI_SUM, window.handle);
    MPI_Win_flush(TARGET, window.handle);
    CHECK(old == five, "fetch-and-add found %ld", (long)old);
    MPI_Compare_and_swap(&hundred, &ten, &old, MPI_INT64_T, TARGET, counter, window.handle);
    MPI_Win_flush(TARGET, window.handle);
    CHECK(old == ten, "compare-and-swap found %ld", (long)old);
}

static void work_then_release_target(void)
{
    MPI_Win_lock(MPI_LOCK_SHARED, TARGET, 0, window.handle);
    wait_until_target_computes();
    transfer();
    count();
    MPI_Win_unlock(TARGET, window.handle);

    int released = true;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, window.handle);
    MPI_Put(&released, 1, MPI_INT, TARGET, at_target(&exposed->released), 1, MPI_INT,
            window.handle);
    MPI_Win_unlock(TARGET, window.handle);
}

int main(int argc, char **argv)
{
    int rank = join_job(MPI_THREAD_SINGLE);
    window = open_window(argc, argv, sizeof *exposed);
    exposed = window.memory;
    deny_cma_if_due("midway");
    if (rank == ORIGIN)
        work_then_release_target();
    else
        compute_until_released();
    close_window(&window);
    MPI_Finalize();
    return 0;
}
