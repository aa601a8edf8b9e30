/* Each rank has the other write to memory that it has never written itself, and checks every byte.
 * Valgrind must not take those bytes for uninitialised. */
#include "job.h"
#include "payload.h"

/* A cache line, the ring's data area, one copy, and a shared copy. */
static const int SIZES[] = {8, 5000, 70000, 3 * MIB};

static int rank, peer;

static unsigned char *fresh(int size)
{
    unsigned char *bytes = malloc(size);
    CHECK(bytes, "no memory for %d bytes", size);
    return bytes;
}

/* A sender with nothing else to do helps with the copy. */
static void send_from(int sender, int size)
{
    SET_CONTEXT("message of %d bytes", size);
    unsigned char *bytes = fresh(size);
    if (rank == sender) {
        fill_payload(bytes, size, size);
        MPI_Send(bytes, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv(bytes, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        check_payload(bytes, size, size);
    }
    free(bytes);
}

static void put_and_get_back(int size)
{
    SET_CONTEXT("put and get of %d bytes", size);
    unsigned char *exposed = fresh(size), *outgoing = fresh(size), *returned = fresh(size);
    fill_payload(outgoing, size, seed_of(rank, 0, size));
    MPI_Win window;
    MPI_Win_create(exposed, size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(outgoing, size, MPI_BYTE, peer, 0, size, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    check_payload(exposed, size, seed_of(peer, 0, size));
    MPI_Get(returned, size, MPI_BYTE, peer, 0, size, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    check_payload(returned, size, seed_of(rank, 0, size));
    MPI_Win_free(&window);
    free(exposed);
    free(outgoing);
    free(returned);
}

int main(void)
{
    rank = join_job(MPI_THREAD_SINGLE);
    peer = 1 - rank;
    for (int i = 0; i < LENGTH(SIZES); i++) {
        send_from(0, SIZES[i]);
        send_from(1, SIZES[i]);
        put_and_get_back(SIZES[i]);
    }
    MPI_Finalize();
    return 0;
}
