/* Collectives among any number of ranks. Every input is written before, and every result read after.
 * A size is what each rank gives or gets from one other. Roots take turns. */
#pragma once

#include <stdint.h>

#include "traffic.h"

static int next_root(void)
{
    static int root;
    return root = (root + 1) % ranks;
}

static void read_blocks(const struct traffic *traffic)
{
    struct traffic all = *traffic;
    all.size *= ranks;
    read_payload(&all, 0);
}

static unsigned char *write_blocks(const struct traffic *traffic)
{
    return memset(traffic->outgoing, traffic->stamp, (size_t)traffic->size * ranks);
}

static int terms_of(const struct traffic *traffic)
{
    return traffic->size / sizeof(double);
}

static double *write_terms(const struct traffic *traffic, int blocks)
{
    double *terms = (double *)traffic->outgoing, term = traffic->stamp;
    for (int i = 0, count = terms_of(traffic) * blocks; i < count; i++)
        terms[i] = term;
    return terms;
}

static void read_sums(const struct traffic *traffic, int addends)
{
    /* As integers, since the compiler may compare those several at a time. */
    double sum = (double)traffic->stamp * addends;
    uint64_t expected, difference = 0, *sums = (uint64_t *)traffic->incoming;
    memcpy(&expected, &sum, sizeof sum);
    for (int i = 0, count = terms_of(traffic); i < count; i++)
        difference |= sums[i] ^ expected;
    expect(!difference);
}

static void barrier(struct traffic *traffic)
{
    (void)traffic;
    MPI_Barrier(MPI_COMM_WORLD);
}

static void all_reduce(struct traffic *traffic)
{
    MPI_Allreduce(write_terms(traffic, 1), traffic->incoming, terms_of(traffic), MPI_DOUBLE, MPI_SUM,
                  MPI_COMM_WORLD);
    read_sums(traffic, ranks);
}

static void reduce(struct traffic *traffic)
{
    int root = next_root();
    MPI_Reduce(write_terms(traffic, 1), traffic->incoming, terms_of(traffic), MPI_DOUBLE, MPI_SUM,
               root, MPI_COMM_WORLD);
    if (rank == root)
        read_sums(traffic, ranks);
}

static void reduce_scatter(struct traffic *traffic)
{
    MPI_Reduce_scatter_block(write_terms(traffic, ranks), traffic->incoming, terms_of(traffic),
                             MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    read_sums(traffic, ranks);
}

static void scan(struct traffic *traffic)
{
    MPI_Scan(write_terms(traffic, 1), traffic->incoming, terms_of(traffic), MPI_DOUBLE, MPI_SUM,
             MPI_COMM_WORLD);
    read_sums(traffic, rank + 1);
}

static void broadcast(struct traffic *traffic)
{
    int root = next_root();
    void *buffer = rank == root ? write_payload(traffic, 0) : traffic->incoming;
    MPI_Bcast(buffer, traffic->size, MPI_BYTE, root, MPI_COMM_WORLD);
    if (rank != root)
        read_payload(traffic, 0);
}

static void all_gather(struct traffic *traffic)
{
    MPI_Allgather(write_payload(traffic, 0), traffic->size, MPI_BYTE, traffic->incoming,
                  traffic->size, MPI_BYTE, MPI_COMM_WORLD);
    read_blocks(traffic);
}

static void all_to_all(struct traffic *traffic)
{
    MPI_Alltoall(write_blocks(traffic), traffic->size, MPI_BYTE, traffic->incoming, traffic->size,
                 MPI_BYTE, MPI_COMM_WORLD);
    read_blocks(traffic);
}
