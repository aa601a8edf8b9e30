/* What applications do between two ranks. Every payload is written before and read after. */
#pragma once

#include <stdbool.h>

#include "traffic.h"

enum { FACES = 4, UPDATES = 64, DEPTH = 1024, LOCAL_TERMS = 64 };

/* An odd number, so that a column does not fall on a few of the cache's sets. */
enum { ROW_LENGTH = 9 };

static const double COMPUTING_SECONDS = 500e-6;

/* A stencil's exchange, with each face in a buffer of its own. */
static void halo(struct traffic *traffic)
{
    MPI_Request requests[2 * FACES];
    for (int face = 0; face < FACES; face++)
        MPI_Irecv(place_of(traffic, face), traffic->size, MPI_BYTE, peer, face, MPI_COMM_WORLD,
                  &requests[face]);
    for (int face = 0; face < FACES; face++)
        MPI_Isend(write_payload(traffic, face), traffic->size, MPI_BYTE, peer, face, MPI_COMM_WORLD,
                  &requests[FACES + face]);
    MPI_Waitall(2 * FACES, requests, MPI_STATUSES_IGNORE);
    for (int face = 0; face < FACES; face++)
        read_payload(traffic, face);
}

/* The ranks swap a column of a matrix of doubles. */
static void strided(struct traffic *traffic)
{
    int rows = traffic->size / sizeof(double);
    if (traffic->type == MPI_DATATYPE_NULL) {
        MPI_Type_vector(rows, 1, ROW_LENGTH, MPI_DOUBLE, &traffic->type);
        MPI_Type_commit(&traffic->type);
    }
    double *outgoing = (double *)traffic->outgoing, *incoming = (double *)traffic->incoming;
    for (int row = 0; row < rows; row++)
        outgoing[row * ROW_LENGTH] = traffic->stamp;
    MPI_Sendrecv(outgoing, 1, traffic->type, peer, PAYLOAD_TAG, incoming, 1, traffic->type, peer,
                 PAYLOAD_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int row = 0; row < rows; row++)
        expect(incoming[row * ROW_LENGTH] == traffic->stamp);
}

/* Each rank keeps half of its array, and sends the other half. */
static void transpose(struct traffic *traffic)
{
    int half = traffic->size / 2;
    MPI_Alltoall(write_payload(traffic, 0), half, MPI_BYTE, traffic->incoming, half, MPI_BYTE,
                 MPI_COMM_WORLD);
    read_payload(traffic, 0);
}

static void dot(struct traffic *traffic)
{
    static volatile double one = 1;
    double own = 0, total;
    for (int i = 0; i < LOCAL_TERMS; i++)
        own += one * traffic->stamp;
    MPI_Allreduce(&own, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    expect(total == 2 * own);
}

/* Each rank sends updates, and between them probes for the other's. */
static void updates(struct traffic *traffic)
{
    MPI_Request requests[UPDATES];
    for (int sent = 0, received = 0; sent < UPDATES || received < UPDATES;) {
        if (sent < UPDATES) {
            MPI_Isend(write_payload(traffic, sent), traffic->size, MPI_BYTE, peer, PAYLOAD_TAG,
                      MPI_COMM_WORLD, &requests[sent]);
            sent++;
        }
        int has_come = false;
        MPI_Status status;
        if (received < UPDATES)
            MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &has_come, &status);
        if (has_come) {
            MPI_Recv(place_of(traffic, received), traffic->size, MPI_BYTE, status.MPI_SOURCE,
                     status.MPI_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            read_payload(traffic, received++);
        }
    }
    MPI_Waitall(UPDATES, requests, MPI_STATUSES_IGNORE);
}

/* Many receives are posted, and then matched last first. */
static void deep(struct traffic *traffic)
{
    if (rank == 1) {
        MPI_Recv(NULL, 0, MPI_BYTE, peer, ACK_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int tag = DEPTH - 1; tag >= 0; tag--)
            MPI_Send(write_payload(traffic, tag), traffic->size, MPI_BYTE, peer, tag,
                     MPI_COMM_WORLD);
        return;
    }
    MPI_Request requests[DEPTH];
    for (int tag = 0; tag < DEPTH; tag++)
        MPI_Irecv(place_of(traffic, tag), traffic->size, MPI_BYTE, peer, tag, MPI_COMM_WORLD,
                  &requests[tag]);
    MPI_Send(NULL, 0, MPI_BYTE, peer, ACK_TAG, MPI_COMM_WORLD);
    MPI_Waitall(DEPTH, requests, MPI_STATUSES_IGNORE);
    for (int tag = 0; tag < DEPTH; tag++)
        read_payload(traffic, tag);
}

/* The sender computes after MPI_Isend. Only the receive is timed. */
static void busy(struct traffic *traffic)
{
    const unsigned char *payload = rank == 1 ? write_payload(traffic, 0) : NULL;
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    if (rank == 0) {
        MPI_Recv(traffic->incoming, traffic->size, MPI_BYTE, peer, PAYLOAD_TAG, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
        traffic->timed_seconds += MPI_Wtime() - start;
        read_payload(traffic, 0);
        return;
    }
    MPI_Request request;
    MPI_Isend(payload, traffic->size, MPI_BYTE, peer, PAYLOAD_TAG, MPI_COMM_WORLD, &request);
    while (MPI_Wtime() - start < COMPUTING_SECONDS)
        ;
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* One blocking send after another, with no answer. */
static void blocking(struct traffic *traffic)
{
    if (rank == 0)
        receive_one(traffic);
    else
        send_one(traffic);
}
