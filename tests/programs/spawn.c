/* Parents spawn children, talk to each, and disconnect; then do it again with new children.
 *
 *   spawn [HOSTS GENERATIONS] */
#include "exchange.h"

enum { GENERATIONS = 3, CHILDREN = 2 };
enum side { PARENT_SIDE, CHILD_SIDE };

static const int SIZES[] = {8, 3000, 50000, 2 * MIB + 1};

static void talk_then_disconnect(MPI_Comm *other_side, enum side side)
{
    int rank = rank_in(*other_side), peers;
    MPI_Comm_remote_size(*other_side, &peers);
    for (int peer = 0; peer < peers; peer++) {
        for (int i = 0; i < LENGTH(SIZES); i++) {
            SET_CONTEXT("%d bytes with %s %d", SIZES[i], side == PARENT_SIDE ? "child" : "parent",
                        peer);
            exchange_with(*other_side, peer, SIZES[i], seed_of(rank, side, peer),
                          seed_of(peer, !side, rank));
        }
    }
    MPI_Comm_disconnect(other_side);
}

int main(int argc, char **argv)
{
    join_job(MPI_THREAD_SINGLE);
    MPI_Comm parents, children;
    MPI_Comm_get_parent(&parents);
    if (parents != MPI_COMM_NULL) {
        talk_then_disconnect(&parents, CHILD_SIDE);
    } else {
        MPI_Info info;
        MPI_Info_create(&info);
        if (argc > 1)
            MPI_Info_set(info, "host", argv[1]);
        int generations = argc > 2 ? atoi(argv[2]) : GENERATIONS;
        for (int generation = 0; generation < generations; generation++) {
            MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, CHILDREN, info, 0, MPI_COMM_WORLD, &children,
                           MPI_ERRCODES_IGNORE);
            talk_then_disconnect(&children, PARENT_SIDE);
        }
        MPI_Info_free(&info);
    }
    MPI_Finalize();
    return 0;
}
