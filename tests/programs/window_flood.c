/* Rank 0 starts very many small gets in one epoch, and says how much its memory grew. */
#include "growth.h"
#include "window.h"

enum { OPERATIONS = 300000 };

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    struct window window = open_window(argc, argv, sizeof(long));
    *(long *)window.memory = 100 + window.rank;
    long *values = allocate(OPERATIONS * sizeof *values);
    memset(values, 1, OPERATIONS * sizeof *values);
    MPI_Barrier(window.comm);
    if (window.rank == 0) {
        long before = peak_kib();
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window.handle);
        for (int i = 0; i < OPERATIONS; i++)
            MPI_Get(&values[i], 1, MPI_LONG, 1, window.starts[1], 1, MPI_LONG, window.handle);
        MPI_Win_unlock(1, window.handle);
        print_growth(before);
        for (int i = 0; i < OPERATIONS; i++)
            CHECK(values[i] == 101, "get %d gave %ld", i, values[i]);
    }
    close_window(&window);
    free(values);
    return MPI_Finalize();
}
