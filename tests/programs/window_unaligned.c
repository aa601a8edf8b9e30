/* Rank 0 accumulates into words of rank 1's window that no processor could change atomically. */
#include <stdint.h>

#include "payload.h"
#include "window.h"

enum { ORIGIN, TARGET };

struct __attribute__((packed)) exposed {
    int32_t padding;
    int pair[2];
    char more_padding;
    int64_t counter;
};

static void work_on(const struct window *window)
{
    MPI_Aint start = window->starts[TARGET];
    MPI_Aint pair = start + offsetof(struct exposed, pair);
    MPI_Aint counter = start + offsetof(struct exposed, counter);
    int two_ints[2] = {5, 6};
    int64_t five = 5, ten = 10, hundred = 100, old;

    MPI_Win_lock(MPI_LOCK_SHARED, TARGET, 0, window->handle);
    MPI_Accumulate(two_ints, 1, MPI_2INT, TARGET, pair, 1, MPI_2INT, MPI_REPLACE, window->handle);
    MPI_Accumulate(&five, 1, MPI_INT64_T, TARGET, counter, 1, MPI_INT64_T, MPI_SUM, window->handle);
    MPI_Win_flush(TARGET, window->handle);
    MPI_Fetch_and_op(&five, &old, MPI_INT64_T, TARGET, counter, MPI_SUM, window->handle);
    MPI_Win_flush(TARGET, window->handle);
    CHECK(old == five, "fetch-and-add found %ld", (long)old);
    MPI_Compare_and_swap(&hundred, &ten, &old, MPI_INT64_T, TARGET, counter, window->handle);
    MPI_Win_unlock(TARGET, window->handle);
    CHECK(old == ten, "compare-and-swap found %ld", (long)old);
}

int main(int argc, char **argv)
{
    int rank = join_job(MPI_THREAD_SINGLE);
    struct window window = open_window(argc, argv, sizeof(struct exposed));
    if (rank == ORIGIN)
        work_on(&window);
    MPI_Barrier(window.comm);
    const struct exposed *exposed = window.memory;
    if (rank == TARGET) {
        CHECK(exposed->pair[0] == 5 && exposed->pair[1] == 6, "the pair was not replaced");
        CHECK(exposed->counter == 100, "the counter holds %ld", (long)exposed->counter);
    }
    close_window(&window);
    MPI_Finalize();
    return 0;
}
