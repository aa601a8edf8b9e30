/* Rank 0 sends rank 1 messages whose lengths do not fit an int. Every byte is checked.
 *
 *   huge BYTES...    with the longest first, and none a prime
 */
#include <limits.h>
#include <sys/mman.h>

#include "job.h"
#include "payload.h"

static void transfer(int rank, unsigned char *bytes, size_t size)
{
    SET_CONTEXT("%zu bytes", size);
    int factor = 2;
    while (size % factor != 0 || size / factor > INT_MAX)
        factor++;
    MPI_Datatype piece;
    MPI_Type_contiguous(factor, MPI_BYTE, &piece);
    MPI_Type_commit(&piece);
    if (rank == 0) {
        fill_payload(bytes, size, size);
        MPI_Send(bytes, size / factor, piece, 1, 0, MPI_COMM_WORLD);
    } else {
        await_payload(bytes, size, size);
        MPI_Recv(bytes, size / factor, piece, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        check_arrival(bytes, size, size);
    }
    MPI_Type_free(&piece);
}

int main(int argc, char **argv)
{
    CHECK(argc > 1, "usage: huge BYTES...");
    int rank = join_job(MPI_THREAD_SINGLE);
    size_t room = atoll(argv[1]) + 2 * GUARD_SIZE;
    unsigned char *memory =
        mmap(NULL, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED, "no memory for %zu bytes", room);
    /* Page faults would take most of the time. */
    madvise(memory, room, MADV_HUGEPAGE);
    for (int i = 1; i < argc; i++)
        transfer(rank, memory + GUARD_SIZE, atoll(argv[i]));
    MPI_Finalize();
    return 0;
}
