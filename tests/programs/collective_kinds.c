/* collective_kinds SEED
 *
 * Each blocking collective with random roots, counts and communicators, in place or not. A rank's
 * datatype has gaps at random, so the ranks' datatypes differ. The operation does not commute. */
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "job.h"

enum { CALLS = 400, GAP = 0x5a5a5a5a };

static const int COUNTS[] = {0, 1, 1, 12, 13, 300, 2100, 16384, 16385, 40000};

static MPI_Comm comm;
static MPI_Datatype with_gaps;
static MPI_Op compose;
static int rank, ranks, call;

/* All ranks draw alike from the first. */
static unsigned common_seed, own_seed;

static int draw(int bound)
{
    return rand_r(&common_seed) % bound;
}

/* Words, each followed by a gap if the stride is 2. */
struct array {
    uint32_t *words;
    int stride, count;
    MPI_Datatype type;
};

static struct array array_of(int count, bool has_gaps)
{
    struct array array = {allocate(count * 8), 1 + has_gaps, count, has_gaps ? with_gaps : MPI_UINT32_T};
    for (int i = 0; i < 2 * count; i++)
        array.words[i] = GAP;
    return array;
}

static struct array any_array(int count)
{
    return array_of(count, rand_r(&own_seed) % 3 == 0);
}

static uint32_t word(int from, int to, int index)
{
    return (uint32_t)(call * 7919 + from * 104729 + to * 31 + index) * 2654435761u;
}

static void fill(struct array array, int start, int count, int from, int to)
{
    for (int i = 0; i < count; i++)
        array.words[(start + i) * array.stride] = word(from, to, i);
}

static void expect(struct array array, int index, uint32_t expected)
{
    uint32_t *place = array.words + index * array.stride;
    CHECK(*place == expected, "word %d is %x and not %x", index, *place, expected);
    *place = GAP;
}

static void expect_block(struct array array, int start, int count, int from, int to)
{
    for (int i = 0; i < count; i++)
        expect(array, start + i, word(from, to, i));
}

/* Each word that was to be written has been expected. */
static void expect_nothing_else(struct array array)
{
    for (int i = 0; i < 2 * array.count; i++)
        CHECK(array.words[i] == GAP, "word %d of the memory has been written", i);
    free(array.words);
}

/* A word is the map a x + b, modulo 2^16. */
static uint32_t composed(uint32_t first, uint32_t second)
{
    uint32_t a = second | 1;
    return ((first | 1) * a & 0xffff) | ((first >> 16) * a + (second >> 16)) << 16;
}

static void compose_arrays(void *in, void *in_out, int *count, MPI_Datatype *type)
{
    uint32_t *first = in, *second = in_out;
    for (int i = 0, stride = *type == with_gaps ? 2 : 1; i < *count * stride; i += stride)
        second[i] = composed(first[i], second[i]);
}

static void expect_reduced(struct array array, int count, int among, int to, MPI_Op op)
{
    for (int i = 0; i < count; i++) {
        uint32_t total = word(0, to, i);
        for (int from = 1; from < among; from++)
            total = op == compose ? composed(total, word(from, to, i)) : total + word(from, to, i);
        expect(array, i, total);
    }
}

static void broadcast(int count, int root)
{
    struct array array = any_array(count);
    if (rank == root)
        fill(array, 0, count, root, 0);
    MPI_Bcast(array.words, count, array.type, root, comm);
    expect_block(array, 0, count, root, 0);
    expect_nothing_else(array);
}

static void reduction(int count, int root, bool in_place)
{
    enum { REDUCE, ALL_REDUCE, SCAN, EXCLUSIVE_SCAN } kind = draw(4);
    MPI_Op op = draw(2) ? compose : MPI_SUM;
    bool has_gaps = draw(2) && op == compose;
    in_place &= kind != REDUCE || rank == root;
    struct array input = array_of(count, has_gaps), output = array_of(count, has_gaps);
    fill(in_place ? output : input, 0, count, rank, 0);
    void *from = in_place ? MPI_IN_PLACE : input.words;
    int among[] = {rank == root ? ranks : 0, ranks, rank + 1, rank};
    if (kind == REDUCE)
        MPI_Reduce(from, rank == root ? output.words : NULL, count, output.type, op, root, comm);
    else
        (kind == ALL_REDUCE ? MPI_Allreduce : kind == SCAN ? MPI_Scan : MPI_Exscan)(
            from, output.words, count, output.type, op, comm);
    if (among[kind] > 0)
        expect_reduced(output, count, among[kind], 0, op);
    else if (kind == EXCLUSIVE_SCAN)
        output.count = 0; /* The standard leaves it undefined. */
    expect_block(input, 0, in_place ? 0 : count, rank, 0);
    expect_nothing_else(input);
    expect_nothing_else(output);
}

static void reduce_scatter(int count, bool in_place, bool is_unequal)
{
    MPI_Op op = draw(2) ? compose : MPI_SUM;
    bool has_gaps = draw(2) && op == compose;
    struct array input = array_of(count * ranks, has_gaps), output = array_of(count, has_gaps);
    int counts[ranks];
    for (int to = 0, start = 0; to < ranks; start += counts[to++])
        fill(input, start, counts[to] = is_unequal ? draw(count + 1) * draw(2) : count, rank, to);
    void *from = in_place ? MPI_IN_PLACE : input.words, *to = (in_place ? input : output).words;
    if (is_unequal)
        MPI_Reduce_scatter(from, to, counts, input.type, op, comm);
    else
        MPI_Reduce_scatter_block(from, to, count, input.type, op, comm);
    expect_reduced(in_place ? input : output, counts[rank], ranks, rank, op);
    expect_nothing_else(output);
    free(input.words);
}

/* Unequal blocks lie in reverse, around the address that MPI is given. */
static void all_gather(int count, bool in_place, bool is_unequal)
{
    struct array input = any_array(count), output = any_array(count * ranks);
    int counts[ranks], starts[ranks], offsets[ranks], middle = ranks / 2 * count;
    for (int from = 0; from < ranks; from++) {
        counts[from] = is_unequal ? draw(count + 1) * draw(2) : count;
        starts[from] = (is_unequal ? ranks - 1 - from : from) * count;
        offsets[from] = starts[from] - middle;
    }
    fill(in_place ? output : input, in_place ? starts[rank] : 0, counts[rank], rank, 0);
    void *from = in_place ? MPI_IN_PLACE : input.words;
    if (is_unequal)
        MPI_Allgatherv(from, counts[rank], input.type, output.words + middle * output.stride, counts,
                       offsets, output.type, comm);
    else
        MPI_Allgather(from, count, input.type, output.words, count, output.type, comm);
    for (int from = 0; from < ranks; from++)
        expect_block(output, starts[from], counts[from], from, 0);
    expect_nothing_else(output);
    free(input.words);
}

static void all_to_all(int count, bool in_place)
{
    struct array input = any_array(count * ranks), output = any_array(count * ranks);
    for (int to = 0; to < ranks; to++)
        fill(in_place ? output : input, to * count, count, rank, to);
    MPI_Alltoall(in_place ? MPI_IN_PLACE : input.words, count, input.type, output.words, count,
                 output.type, comm);
    for (int from = 0; from < ranks; from++)
        expect_block(output, from * count, count, from, rank);
    expect_nothing_else(output);
    free(input.words);
}

int main(int argc, char **argv)
{
    int world_rank = join_job(MPI_THREAD_SINGLE);
    CHECK(argc == 2, "give a seed");
    own_seed = atoi(argv[1]) + world_rank;
    MPI_Type_create_resized(MPI_UINT32_T, 0, 8, &with_gaps);
    MPI_Type_commit(&with_gaps);
    MPI_Op_create(compose_arrays, false, &compose);

    MPI_Comm comms[3] = {MPI_COMM_WORLD};
    MPI_Comm_split(MPI_COMM_WORLD, 0, world_rank % 2, &comms[1]);
    MPI_Comm_split(MPI_COMM_WORLD, world_rank % 3 == 1, -world_rank, &comms[2]);
    for (call = 0; call < CALLS; call++) {
        common_seed = (atoi(argv[1]) * CALLS + call) * 2654435761u;
        comm = comms[draw(LENGTH(comms))];
        rank = rank_in(comm), ranks = size_of(comm);
        int kind = draw(8), count = COUNTS[draw(LENGTH(COUNTS))], root = draw(ranks);
        bool in_place = draw(2), is_unequal = draw(2);
        SET_CONTEXT("call %d: kind %d, count %d, root %d, in place %d", call, kind, count, root, in_place);
        if (kind == 0)
            MPI_Barrier(comm);
        else if (kind == 1)
            broadcast(count, root);
        else if (kind == 2)
            reduce_scatter(count, in_place, is_unequal);
        else if (kind == 3)
            all_gather(count, in_place, is_unequal);
        else if (kind == 4)
            all_to_all(count, in_place);
        else
            reduction(count, root, in_place);
    }
    MPI_Finalize();
    return 0;
}
