/* The buffers that two ranks send each other. */
#pragma once

#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PAYLOAD_TAG = 1, ACK_TAG = 2 };

static int rank, ranks, peer;

struct traffic {
    void (*round)(struct traffic *);
    bool touch, is_collective;
    int size;
    int window;
    size_t stride; /* From one message's buffer to the next; 0 when they share one. */
    unsigned char *outgoing, *incoming;
    unsigned char stamp;  /* Fills this round's payloads. */
    MPI_Datatype type;    /* A round may make one, for the rounds after it. */
    double timed_seconds; /* Where only a part of each round counts. */
};

static _Noreturn void fail(const char *problem, const char *subject)
{
    fprintf(stderr, "mpi_bench: %s: %s\n", problem, subject);
    MPI_Abort(MPI_COMM_WORLD, 2);
    exit(2);
}

static void expect(bool is_intact)
{
    if (!is_intact)
        fail("the transport is broken", "a payload arrived changed");
}

static unsigned char *write_payload(const struct traffic *traffic, int message)
{
    unsigned char *payload = traffic->outgoing + message * traffic->stride;
    if (traffic->touch)
        memset(payload, traffic->stamp, traffic->size);
    return payload;
}

static unsigned char *place_of(const struct traffic *traffic, int message)
{
    return traffic->incoming + message * traffic->stride;
}

static void read_payload(const struct traffic *traffic, int message)
{
    if (!traffic->touch)
        return;
    const unsigned char *payload = place_of(traffic, message);
    unsigned char difference = 0;
    for (int i = 0; i < traffic->size; i++)
        difference |= payload[i] ^ traffic->stamp;
    expect(!difference);
}

static void send_one(const struct traffic *traffic)
{
    MPI_Send(write_payload(traffic, 0), traffic->size, MPI_BYTE, peer, PAYLOAD_TAG, MPI_COMM_WORLD);
}

static void receive_one(const struct traffic *traffic)
{
    MPI_Recv(traffic->incoming, traffic->size, MPI_BYTE, peer, PAYLOAD_TAG, MPI_COMM_WORLD,
             MPI_STATUS_IGNORE);
    read_payload(traffic, 0);
}
