/* A checked exchange of one message each way. */
#pragma once

#include "job.h"
#include "payload.h"

static inline void exchange_with(MPI_Comm comm, int peer, int size, uint64_t sent_seed,
                                 uint64_t received_seed)
{
    unsigned char *outgoing = allocate(size), *arena = allocate(size + 2 * GUARD_SIZE);
    unsigned char *incoming = arena + GUARD_SIZE;
    fill_payload(outgoing, size, sent_seed);
    await_payload(incoming, size, received_seed);

    MPI_Status status;
    MPI_Sendrecv(outgoing, size, MPI_BYTE, peer, 0, incoming, size, MPI_BYTE, peer, 0, comm,
                 &status);
    check_received_size(&status, size);
    check_arrival(incoming, size, received_seed);
    free(outgoing);
    free(arena);
}
