/* Checked all-to-all exchanges and reductions among any number of ranks. */
#include "job.h"
#include "payload.h"

enum { ROUNDS = 3 };

static const int SIZES[] = {8, 300, 5000, 100000};

static int rank, ranks;

static void all_to_all(int size, int round)
{
    SET_CONTEXT("all-to-all of %d bytes, round %d", size, round);
    unsigned char(*outgoing)[size] = allocate(ranks * sizeof *outgoing);
    unsigned char(*incoming)[size] = allocate(ranks * sizeof *incoming);
    for (int peer = 0; peer < ranks; peer++) {
        fill_payload(outgoing[peer], size, seed_of(rank, peer, round));
        spoil_payload(incoming[peer], size, seed_of(peer, rank, round));
    }
    MPI_Alltoall(outgoing, size, MPI_BYTE, incoming, size, MPI_BYTE, MPI_COMM_WORLD);
    for (int peer = 0; peer < ranks; peer++)
        check_payload(incoming[peer], size, seed_of(peer, rank, round));
    free(outgoing);
    free(incoming);
}

static void all_reduce(int count, int round)
{
    SET_CONTEXT("reduction of %d terms, round %d", count, round);
    int *sums = allocate(count * sizeof *sums);
    for (int i = 0; i < count; i++)
        sums[i] = (rank + 1) * (i + round);
    MPI_Allreduce(MPI_IN_PLACE, sums, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < count; i++)
        CHECK(sums[i] == ranks * (ranks + 1) / 2 * (i + round), "sum %d is %d", i, sums[i]);
    free(sums);
}

int main(void)
{
    rank = join_job(MPI_THREAD_SINGLE);
    ranks = size_of(MPI_COMM_WORLD);
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < LENGTH(SIZES); i++) {
            all_to_all(SIZES[i], round);
            all_reduce(SIZES[i], round);
        }
    }
    MPI_Finalize();
    return 0;
}
