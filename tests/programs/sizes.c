/* Two ranks check every byte at every size near which a protocol could change.
 *
 *   sizes [STEP]    above the providers' own thresholds, try only every STEPth size
 */
#include <stdbool.h>

#include "job.h"
#include "payload.h"

enum {
    ALL_SIZES_UP_TO = 320,
    WINDOWS_UP_TO = 128 * KIB,
    /* Headers count towards a threshold, so the payload's own lies somewhat below it. */
    WINDOW_BELOW = 72,
    WINDOW_ABOVE = 8,
    PROVIDERS_UP_TO = 24 * KIB,
    LARGEST_POWER = 8 * MIB,
    /* Primes, so that all alignments meet each other. */
    SEND_ALIGNMENTS = 67,
    RECEIVE_ALIGNMENTS = 61,
    ARENA_SIZE = LARGEST_POWER + 4 * KIB,
};

static const struct send_mode {
    const char *name;
    int (*start)(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);
    bool buffered;
} SEND_MODES[] = {
    {"standard", MPI_Isend, false},
    {"synchronous", MPI_Issend, false},
    {"buffered", MPI_Ibsend, true},
};

struct message {
    unsigned char *bytes;
    int size;
    uint64_t seed;
};

static int rank, peer, sequence, step = 1;
static unsigned char send_arena[ARENA_SIZE], receive_arena[ARENA_SIZE], bsend_space[ARENA_SIZE];

static struct message prepare_outgoing(int size)
{
    struct message message = {send_arena + GUARD_SIZE + sequence % SEND_ALIGNMENTS, size,
                              seed_of(rank, 0, sequence)};
    fill_payload(message.bytes, size, message.seed);
    return message;
}

static struct message prepare_incoming(int size)
{
    struct message message = {receive_arena + GUARD_SIZE + sequence % RECEIVE_ALIGNMENTS, size,
                              seed_of(peer, 0, sequence)};
    await_payload(message.bytes, size, message.seed);
    return message;
}

/* Offers the guard as room too, so that a message that grew is seen and not truncated. */
static void start_receive(struct message message, MPI_Request *request)
{
    MPI_Irecv(message.bytes, message.size + GUARD_SIZE, MPI_BYTE, peer, 0, MPI_COMM_WORLD, request);
}

static void finish_receive(struct message message, MPI_Request *request)
{
    MPI_Status status;
    MPI_Wait(request, &status);
    check_received_size(&status, message.size);
    check_arrival(message.bytes, message.size, message.seed);
}

/* A completed send's buffer is ours again. Spoiling it exposes a transport that still reads it. */
static void reuse(struct message message)
{
    spoil_payload(message.bytes, message.size, message.seed);
}

static void send_both_ways(int size, const struct send_mode *mode, bool expected)
{
    SET_CONTEXT("%d bytes both ways, %s, %s", size, mode->name,
                expected ? "expected" : "unexpected");
    sequence++;
    struct message outgoing = prepare_outgoing(size), incoming = prepare_incoming(size);
    MPI_Request send, receive;
    if (mode->buffered)
        MPI_Buffer_attach(bsend_space, sizeof bsend_space);

    if (expected)
        start_receive(incoming, &receive);
    MPI_Barrier(MPI_COMM_WORLD);
    mode->start(outgoing.bytes, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &send);
    if (!expected) {
        MPI_Probe(peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        start_receive(incoming, &receive);
    }
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    reuse(outgoing);
    finish_receive(incoming, &receive);

    if (mode->buffered)
        MPI_Buffer_detach(&(void *){NULL}, &(int){0});
}

/* A sender with nothing to receive is free to help with the copy, which is another path. */
static void send_one_way(int size, int sender)
{
    SET_CONTEXT("%d bytes from rank %d", size, sender);
    sequence++;
    if (rank == sender) {
        struct message outgoing = prepare_outgoing(size);
        MPI_Send(outgoing.bytes, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
        reuse(outgoing);
    } else {
        struct message incoming = prepare_incoming(size);
        MPI_Request receive;
        start_receive(incoming, &receive);
        finish_receive(incoming, &receive);
    }
}

static void try_sizes(int smallest, int largest)
{
    for (int size = smallest; size <= largest; size += size > PROVIDERS_UP_TO ? step : 1) {
        send_one_way(size, 0);
        send_one_way(size, 1);
        for (int mode = 0; mode < LENGTH(SEND_MODES); mode++) {
            send_both_ways(size, &SEND_MODES[mode], true);
            send_both_ways(size, &SEND_MODES[mode], false);
        }
    }
}

int main(int argc, char **argv)
{
    if (argc > 1)
        step = atoi(argv[1]);
    rank = join_job(MPI_THREAD_SINGLE);
    peer = 1 - rank;

    /* After these the transport trusts CMA, and every size below meets its loss. */
    send_one_way(LARGEST_POWER, 0);
    send_one_way(LARGEST_POWER, 1);
    deny_cma_if_due("midway");
    send_one_way(LARGEST_POWER, 0);

    try_sizes(0, ALL_SIZES_UP_TO);
    for (int power = 512; power <= WINDOWS_UP_TO; power *= 2) {
        int halfway = power + power / 2;
        try_sizes(power - WINDOW_BELOW, power + WINDOW_ABOVE);
        if (halfway < WINDOWS_UP_TO)
            try_sizes(halfway - WINDOW_BELOW, halfway + WINDOW_ABOVE);
    }
    for (int power = 2 * WINDOWS_UP_TO; power <= LARGEST_POWER; power *= 2)
        try_sizes(power - 1, power + 1);

    MPI_Finalize();
    return 0;
}
