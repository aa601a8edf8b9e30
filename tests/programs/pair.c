/* Ranks 0 and 1 exchange a small and a large message. Any other rank stays silent. */
#include "exchange.h"

int main(void)
{
    int rank = join_job(MPI_THREAD_SINGLE), peer = 1 - rank;
    if (rank < 2) {
        exchange_with(MPI_COMM_WORLD, peer, 8, seed_of(rank, 0, 0), seed_of(peer, 0, 0));
        exchange_with(MPI_COMM_WORLD, peer, MIB, seed_of(rank, 0, 1), seed_of(peer, 0, 1));
    }
    MPI_Finalize();
    return 0;
}
