/* What two processes of one node can do with no library between them.
 *
 *   mpirun -n 2 --bind-to core bare LIMIT...
 *
 * Prints one line per limit: LIMIT BYTES VALUE UNIT. MPI only starts the processes, gives them
 * shared memory and lines them up before a timed run.
 */
#define _GNU_SOURCE
#include <stdalign.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "timing.h"

/* Processors fetch cache lines in pairs. */
enum { CACHE_LINE = 64, LINE_PAIR = 128, PAGE = 4096 };
enum { SLOTS = 256, SLOTS_PER_CREDIT = 64, BLOCK = 1 << 20 };

struct ring {
    struct slot {
        alignas(CACHE_LINE) _Atomic uint64_t number;
        uint64_t payload;
    } slots[SLOTS];
    alignas(LINE_PAIR) _Atomic uint64_t freed;
};

static struct shared {
    struct ring to_rank[2];
    alignas(PAGE) unsigned char source[BLOCK];
    unsigned char destination[BLOCK];
} *shared;

static int rank;
static uint64_t sent, received, known_freed;

static alignas(PAGE) unsigned char private_block[BLOCK];
static struct address {
    pid_t process;
    void *block;
} of_rank_1;

static _Noreturn void fail(const char *problem, const char *subject)
{
    fprintf(stderr, "bare: %s: %s\n", problem, subject);
    MPI_Abort(MPI_COMM_WORLD, 2);
    exit(2);
}

static inline void send_word(void)
{
    struct ring *ring = &shared->to_rank[1 - rank];
    /* Pairs with the release of `freed` in receive_word. */
    while (sent - known_freed == SLOTS)
        known_freed = atomic_load_explicit(&ring->freed, memory_order_acquire);
    struct slot *slot = &ring->slots[sent++ % SLOTS];
    slot->payload = ~sent;
    /* Pairs with the acquire of `number` in receive_word. */
    atomic_store_explicit(&slot->number, sent, memory_order_release);
}

static inline void receive_word(void)
{
    struct ring *ring = &shared->to_rank[rank];
    struct slot *slot = &ring->slots[received++ % SLOTS];
    while (atomic_load_explicit(&slot->number, memory_order_acquire) != received)
        continue;
    if (slot->payload != ~received)
        fail("the ring is broken", "a payload arrived changed");
    if (received % SLOTS_PER_CREDIT == 0)
        atomic_store_explicit(&ring->freed, received, memory_order_release);
}

static void ping_pong(long rounds)
{
    for (long i = 0; i < rounds; i++) {
        if (rank == 0)
            send_word();
        receive_word();
        if (rank == 1)
            send_word();
    }
}

/* Rank 0 has the clock, so it is the receiver. */
static void stream(long rounds)
{
    for (long i = 0; i < rounds; i++)
        rank == 0 ? receive_word() : send_word();
}

static void copy(size_t offset, size_t bytes)
{
    /* The compiler may neither drop a repeated copy nor put its own in place of the library's. */
    static void *(*volatile library_memcpy)(void *, const void *, size_t) = memcpy;
    library_memcpy(shared->destination + offset, shared->source + offset, bytes);
}

static void copy_at_one_end(long rounds)
{
    for (long i = 0; rank == 0 && i < rounds; i++)
        copy(0, BLOCK);
}

/* A block has arrived once each end has heard that the other's half is done. */
static void copy_at_both_ends(long rounds)
{
    for (long i = 0; i < rounds; i++) {
        copy(rank * (BLOCK / 2), BLOCK / 2);
        send_word();
        receive_word();
    }
}

static void copy_by_kernel(long rounds)
{
    struct iovec local = {private_block, BLOCK}, remote = {of_rank_1.block, BLOCK};
    for (long i = 0; rank == 0 && i < rounds; i++)
        if (process_vm_readv(of_rank_1.process, &local, 1, &remote, 1, 0) != BLOCK)
            fail("process_vm_readv failed", "this machine does not allow single copies");
}

static struct limit {
    const char *name;
    void (*run)(long rounds);
    enum { LATENCY, RATE, BANDWIDTH } metric;
} LIMITS[] = {
    {"ring-latency", ping_pong, LATENCY},
    {"ring-rate", stream, RATE},
    {"memcpy", copy_at_one_end, BANDWIDTH},
    {"memcpy-both", copy_at_both_ends, BANDWIDTH},
    {"process_vm_readv", copy_by_kernel, BANDWIDTH},
};

static void run_limit(void *limit, long rounds)
{
    ((struct limit *)limit)->run(rounds);
}

static struct limit *find_limit(const char *name)
{
    for (size_t i = 0; i < sizeof LIMITS / sizeof *LIMITS; i++)
        if (strcmp(name, LIMITS[i].name) == 0)
            return &LIMITS[i];
    fail("expected ring-latency, ring-rate, memcpy, memcpy-both or process_vm_readv", name);
}

static void print_limit(const struct limit *limit, double seconds)
{
    switch (limit->metric) {
    case LATENCY:
        printf("%s 8 %g us\n", limit->name, seconds / 2 * 1e6);
        break;
    case RATE:
        printf("%s 8 %g Mmsg/s\n", limit->name, 1 / seconds / 1e6);
        break;
    case BANDWIDTH:
        printf("%s %d %g GB/s\n", limit->name, BLOCK, BLOCK / seconds / 1e9);
        break;
    }
}

static MPI_Win share_memory(void)
{
    MPI_Win window;
    MPI_Aint bytes = rank == 0 ? sizeof *shared + PAGE : 0;
    int unit;
    char *start;
    MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &start, &window);
    MPI_Win_shared_query(window, 0, &bytes, &unit, &start);
    shared = (struct shared *)(start + -(uintptr_t)start % PAGE);
    if (rank == 0)
        memset(shared, 0, sizeof *shared);
    return window;
}

static void offer_private_block(void)
{
    memset(private_block, 1, BLOCK);
    /* Under Yama, siblings may not otherwise read each other. */
    prctl(PR_SET_PTRACER, getppid());
    of_rank_1 = (struct address){getpid(), private_block};
    MPI_Bcast(&of_rank_1, sizeof of_rank_1, MPI_BYTE, 1, MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    int ranks;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks != 2 || argc < 2)
        fail("usage", "mpirun -n 2 --bind-to core bare LIMIT...");

    MPI_Win window = share_memory();
    offer_private_block();
    for (int i = 1; i < argc; i++) {
        struct limit *limit = find_limit(argv[i]);
        double seconds = seconds_per_round(run_limit, limit);
        if (rank == 0)
            print_limit(limit, seconds);
    }
    MPI_Win_free(&window);
    MPI_Finalize();
    return 0;
}
