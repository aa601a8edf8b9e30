/* Every rank exchanges checked messages with every other, round after round.
 *
 *   steady SEED BYTES...
 *
 * Rank 0 raises the flag "under-way" once private rings have been granted. The job ends a few
 * rounds after it has seen the flag "stop". */
#include "exchange.h"
#include "flags.h"

enum { WARM_UP_ROUNDS = 10, CLOSING_ROUNDS = 3 };

static int rank, ranks, seed;

/* In each step the ranks pair up, and one may be left with itself. */
static void exchange_with_all(int size, int round)
{
    SET_CONTEXT("%d bytes, round %d", size, round);
    for (int step = 0; step < ranks; step++) {
        int peer = (step - rank + ranks) % ranks;
        if (peer != rank)
            exchange_with(MPI_COMM_WORLD, peer, size, seed_of(rank, seed, round),
                          seed_of(peer, seed, round));
    }
}

int main(int argc, char **argv)
{
    CHECK(argc > 2, "usage: steady SEED BYTES...");
    seed = atoi(argv[1]);
    rank = join_job(MPI_THREAD_SINGLE);
    ranks = size_of(MPI_COMM_WORLD);
    for (int round = 0, closing = 0; closing < CLOSING_ROUNDS; round++) {
        for (int i = 2; i < argc; i++)
            exchange_with_all(atoi(argv[i]), round);
        if (rank == 0 && round == WARM_UP_ROUNDS)
            raise_flag("under-way");
        closing += rank == 0 && round >= WARM_UP_ROUNDS && is_raised("stop");
        MPI_Bcast(&closing, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return 0;
}
