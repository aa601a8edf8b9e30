/* collective_habits CASE
 *
 * What programs count on from collectives, besides their results. */
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include "growth.h"
#include "job.h"

/* After so many calls a communicator has its shared slots. */
enum { WARM = 40 };

static int rank, ranks;

static MPI_Comm duplicate(int barriers)
{
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    while (barriers--)
        MPI_Barrier(comm);
    return comm;
}

/* Each predefined operation on each type that suits it, against MPI_Reduce_local. */
static void operations(void)
{
    MPI_Op ops[] = {MPI_MAX, MPI_MIN, MPI_SUM, MPI_PROD, MPI_LAND, MPI_LOR, MPI_LXOR, MPI_BAND,
                    MPI_BOR, MPI_BXOR, MPI_MAXLOC, MPI_MINLOC};
#define CASE(type, c_type, first_op, end_op)                                                       \
    for (int op = first_op; op < end_op; op++)                                                     \
        for (int count = 1; count < 300; count = 3 * count + 1) {                                  \
            SET_CONTEXT("operation %d on %d of " #type, op, count);                                \
            c_type input[2 * count], result[2 * count], expected[2 * count], operand[2 * count];   \
            for (int from = 0; from < ranks; from++) {                                             \
                for (int i = 0; i < 2 * count; i++)                                                \
                    operand[i] = (i * 7 + from * (i % 5)) % 3;                                     \
                memcpy(from == rank ? input : result, operand, sizeof operand);                    \
                if (from == 0)                                                                     \
                    memcpy(expected, operand, sizeof operand);                                     \
                else                                                                               \
                    MPI_Reduce_local(operand, expected, count, type, ops[op]);                     \
            }                                                                                      \
            MPI_Allreduce(input, result, count, type, ops[op], MPI_COMM_WORLD);                    \
            for (int i = 0; i < (op < 10 ? count : 2 * count); i++)                                \
                CHECK(result[i] == expected[i], "element %d is wrong", i);                         \
        }
    CASE(MPI_INT8_T, int8_t, 0, 10) CASE(MPI_UINT8_T, uint8_t, 0, 10)
    CASE(MPI_INT16_T, int16_t, 0, 10) CASE(MPI_UINT16_T, uint16_t, 0, 10)
    CASE(MPI_INT, int, 0, 10) CASE(MPI_UNSIGNED, unsigned, 0, 10)
    CASE(MPI_LONG, long, 0, 10) CASE(MPI_UINT64_T, uint64_t, 0, 10)
    CASE(MPI_FLOAT, float, 0, 4) CASE(MPI_DOUBLE, double, 0, 4) CASE(MPI_LONG_DOUBLE, long double, 0, 4)
    CASE(MPI_C_FLOAT_COMPLEX, float _Complex, 2, 4) CASE(MPI_C_DOUBLE_COMPLEX, double _Complex, 2, 4)
    CASE(MPI_C_BOOL, bool, 4, 7) CASE(MPI_BYTE, uint8_t, 7, 10) CASE(MPI_2INT, int, 10, 12)
    CASE(MPI_INTEGER, int, 0, 4) CASE(MPI_DOUBLE_PRECISION, double, 0, 4) CASE(MPI_LOGICAL, int, 4, 7)
    CASE(MPI_2REAL, float, 10, 12) CASE(MPI_2DOUBLE_PRECISION, double, 10, 12)

    struct { double value; int rank; } own = {-rank, rank}, least;
    MPI_Allreduce(&own, &least, 1, MPI_DOUBLE_INT, MPI_MINLOC, MPI_COMM_WORLD);
    CHECK(least.rank == ranks - 1, "the least is rank %d's", least.rank);
}

/* Sums that round, from a communicator's first call on. Each rank prints a digest of them. */
static void same_bits(void)
{
    enum { LONGEST = 20000 };
    static double terms[LONGEST], first[LONGEST], sums[LONGEST];
    unsigned seed = rank;
    uint64_t digest = 0;
    for (int i = 0; i < LONGEST; i++)
        terms[i] = 1.0 / (1 + rand_r(&seed) % 1000);
    for (int count = 2; count <= LONGEST; count *= 100) {
        MPI_Comm comm = duplicate(0);
        MPI_Allreduce(terms, first, count, MPI_DOUBLE, MPI_SUM, comm);
        for (int call = 0; call < 2 * WARM; call++) {
            memcpy(sums, terms, sizeof sums);
            MPI_Allreduce(call % 2 ? MPI_IN_PLACE : terms, sums, count, MPI_DOUBLE, MPI_SUM, comm);
            CHECK(!memcmp(sums, first, count * sizeof *sums), "call %d of %d differs", call, count);
        }
        for (size_t i = 0; i < count * sizeof *first; i++)
            digest = digest * 31 + ((unsigned char *)first)[i];
    }
    printf("digest %lx\n", digest);
}

/* The others enter only once the root has left, which the standard does not promise. */
static void root_runs_ahead(void)
{
    for (int barriers = 0; barriers <= WARM; barriers += WARM) {
        MPI_Comm comm = duplicate(barriers);
        int word = rank, sum;
        if (rank > 0)
            MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Bcast(&word, 1, MPI_INT, 0, comm);
        MPI_Reduce(&word, &sum, 1, MPI_INT, MPI_SUM, 1, comm);
        for (int other = 1; rank == 0 && other < ranks; other++)
            MPI_Send(NULL, 0, MPI_INT, other, 0, MPI_COMM_WORLD);
        CHECK(word == 0, "the broadcast gave %d", word);
    }
}

/* Counts that differ, and buffers that do not, as Open MPI lets them. */
static void loose_counts(void)
{
    MPI_Comm comm = duplicate(WARM);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    int words[3] = {rank, rank, rank}, all[ranks][2], class;
    CHECK(!MPI_Bcast(words, rank ? 3 : 1, MPI_INT, 0, comm), "a longer buffer was refused");
    CHECK(words[0] == 0 && words[1] == rank, "the broadcast gave %d and %d", words[0], words[1]);
    MPI_Error_class(MPI_Bcast(words, rank == ranks - 1 ? 1 : 2, MPI_INT, 0, comm), &class);
    CHECK(class == (rank == ranks - 1 ? MPI_ERR_TRUNCATE : 0), "the class is %d", class);
    CHECK(!MPI_Allgather(&rank, 1, MPI_INT, all, 2, MPI_INT, comm), "longer blocks were refused");
    CHECK(all[1][0] == 1, "the all-gather gave %d", all[1][0]);

    char *twice = memset(allocate(ranks * MIB), rank, MIB);
    MPI_Allgather(twice, MIB, MPI_BYTE, twice, MIB, MPI_BYTE, duplicate(0));
    for (int i = 0; i < ranks * MIB; i++)
        CHECK(twice[i] == i / MIB, "byte %d of a buffer that was given twice is wrong", i);
}

/* Rank 0 is needed for messages and a nonblocking collective while it waits in a barrier. */
static void progress(void)
{
    MPI_Comm comm = duplicate(WARM);
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    int one = 1, sum;
    MPI_Iallreduce(&one, &sum, 1, MPI_INT, MPI_SUM, comm, &requests[0]);
    if (rank == 0)
        MPI_Irecv(allocate(MIB), MIB, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &requests[1]);
    if (rank == 1)
        MPI_Ssend(allocate(MIB), MIB, MPI_BYTE, 0, 0, comm);
    if (rank > 0)
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Barrier(comm);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(sum == ranks, "the sum is %d", sum);
}

/* Rank 0 comes last to each all-reduce, and the others' nonblocking barrier needs it all the same. */
static void latecomer(void)
{
    MPI_Comm comm = duplicate(WARM);
    MPI_Request request;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    for (int is_over = 0; !is_over;) {
        if (rank == 0)
            usleep(2000);
        if (rank == 1)
            MPI_Test(&request, &is_over, MPI_STATUS_IGNORE);
        MPI_Allreduce(MPI_IN_PLACE, &is_over, 1, MPI_INT, MPI_MAX, comm);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* A mismatch fails both ranks, and not the next communicator with the same context. */
static void mismatch(void)
{
    MPI_Comm comm = duplicate(WARM);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    int words[2] = {0};
    if (rank == 0)
        usleep(100000);
    CHECK(MPI_Allreduce(MPI_IN_PLACE, words, rank ? 1 : 2, MPI_INT, MPI_SUM, comm), "it succeeded");
    MPI_Comm_free(&comm);
    comm = duplicate(0);
    usleep(100000 * rank);
    MPI_Barrier(comm);
}

static void *sum_repeatedly(void *comm)
{
    for (int call = 0, sum; call < 5 * WARM; call++) {
        MPI_Allreduce(&call, &sum, 1, MPI_INT, MPI_SUM, *(MPI_Comm *)comm);
        CHECK(sum == call * ranks, "sum %d is %d", call, sum);
    }
    return NULL;
}

static void threads(void)
{
    MPI_Comm comms[] = {duplicate(0), duplicate(0), duplicate(0)};
    pthread_t threads[LENGTH(comms)];
    for (int i = 0; i < LENGTH(comms); i++)
        pthread_create(&threads[i], NULL, sum_repeatedly, &comms[i]);
    for (int i = 0; i < LENGTH(comms); i++)
        pthread_join(threads[i], NULL);
}

static int mappings_of_slots(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    int count = 0;
    for (char line[512]; fgets(line, sizeof line, maps);)
        count += strstr(line, "bytelane-slots") != NULL;
    fclose(maps);
    return count;
}

/* Prints how much 10,000 communicators take. One in ten is used a lot. */
static void many_communicators(void)
{
    static MPI_Comm comms[10000];
    long peak = peak_kib();
    for (int i = 0; i < LENGTH(comms); i++)
        comms[i] = duplicate(i % 10 ? 1 : WARM);
    print_growth(peak);
    CHECK(mappings_of_slots() <= 64, "%d communicators have slots", mappings_of_slots());
    for (int i = 0; i < LENGTH(comms); i++)
        MPI_Comm_free(&comms[i]);
    CHECK(mappings_of_slots() <= 1, "%d sets of slots are left", mappings_of_slots());
}

static void death(void)
{
    MPI_Comm comm = duplicate(WARM);
    if (rank == ranks - 1)
        raise(SIGKILL);
    MPI_Barrier(comm);
    CHECK(false, "the barrier has ended");
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } CASES[] = {
        {"operations", operations}, {"same-bits", same_bits}, {"root-runs-ahead", root_runs_ahead},
        {"loose-counts", loose_counts}, {"progress", progress}, {"threads", threads},
        {"many-communicators", many_communicators}, {"death", death}, {"latecomer", latecomer},
        {"mismatch", mismatch},
    };
    CHECK(argc == 2, "name a case");
    rank = join_job(strcmp(argv[1], "threads") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE);
    ranks = size_of(MPI_COMM_WORLD);
    int index = 0;
    while (strcmp(argv[1], CASES[index].name))
        CHECK(++index < LENGTH(CASES), "there is no case %s", argv[1]);
    CASES[index].run();
    MPI_Finalize();
    return 0;
}
