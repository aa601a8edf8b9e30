/* All ranks, the owner too, draw tickets from counters on rank 0. Each must be drawn once. */
#include <inttypes.h>

#include "window.h"

enum { TICKETS_PER_RANK = 300 };

/* Neighbours show a 32-bit operation that touches 64 bits. */
static const uint32_t NEIGHBOUR = 0x5A5A5A5A;

struct exposed {
    uint64_t wide;
    uint32_t before, narrow, after;
};

/* Holds an operand of either width where MPI expects it. */
union operand {
    uint32_t narrow;
    uint64_t wide;
};

struct counter {
    bool wide;
    MPI_Datatype type;
    MPI_Aint place;
    uint64_t first_ticket;
};

static struct window window;

static union operand to_operand(const struct counter *counter, uint64_t value)
{
    return counter->wide ? (union operand){.wide = value} : (union operand){.narrow = value};
}

static uint64_t to_value(const struct counter *counter, union operand operand)
{
    return counter->wide ? operand.wide : operand.narrow;
}

static uint64_t fetch_and_apply(const struct counter *counter, MPI_Op operation, uint64_t value)
{
    union operand operand = to_operand(counter, value), old;
    MPI_Fetch_and_op(&operand, &old, counter->type, 0, counter->place, operation, window.handle);
    MPI_Win_flush(0, window.handle);
    return to_value(counter, old);
}

static uint64_t draw_by_adding(const struct counter *counter)
{
    return fetch_and_apply(counter, MPI_SUM, 1);
}

static uint64_t draw_by_swapping(const struct counter *counter)
{
    for (uint64_t guess = counter->first_ticket;;) {
        union operand expected = to_operand(counter, guess), new = to_operand(counter, guess + 1);
        union operand old;
        MPI_Compare_and_swap(&new, &expected, &old, counter->type, 0, counter->place,
                             window.handle);
        MPI_Win_flush(0, window.handle);
        if (to_value(counter, old) == guess)
            return guess;
        guess = to_value(counter, old);
    }
}

static void check_fetch(const struct counter *counter, MPI_Op operation, uint64_t value,
                        uint64_t expected)
{
    uint64_t old = fetch_and_apply(counter, operation, value);
    CHECK(old == expected, "fetched %#" PRIx64 " instead of %#" PRIx64, old, expected);
}

static void check_tickets(const struct counter *counter, uint64_t (*draw)(const struct counter *))
{
    int total = TICKETS_PER_RANK * window.ranks, *draws = allocate(total * sizeof *draws);
    if (window.rank == 0)
        fetch_and_apply(counter, MPI_REPLACE, counter->first_ticket);
    MPI_Barrier(window.comm);

    for (int i = 0; i < TICKETS_PER_RANK; i++) {
        uint64_t ticket = draw(counter) - counter->first_ticket;
        CHECK(ticket < (uint64_t)total, "ticket %" PRIu64 " is out of range", ticket);
        draws[ticket]++;
    }
    MPI_Allreduce(MPI_IN_PLACE, draws, total, MPI_INT, MPI_SUM, window.comm);
    for (int i = 0; i < total; i++)
        CHECK(draws[i] == 1, "ticket %d was drawn %d times", i, draws[i]);
    check_fetch(counter, MPI_SUM, 0, counter->first_ticket + total);
    MPI_Barrier(window.comm);
    free(draws);
}

/* Each fetch shows what the operation before it left. */
static void check_other_operations(const struct counter *counter)
{
    if (window.rank == window.ranks - 1) {
        fetch_and_apply(counter, MPI_REPLACE, 0x0FF0);
        check_fetch(counter, MPI_BAND, 0x00FF, 0x0FF0);
        check_fetch(counter, MPI_BOR, 0x0F10, 0x00F0);
        check_fetch(counter, MPI_BXOR, 0x00FF, 0x0FF0);
        check_fetch(counter, MPI_MAX, 0x1000, 0x0F0F);
        check_fetch(counter, MPI_MIN, 0x0007, 0x1000);
        check_fetch(counter, MPI_REPLACE, 0x0042, 0x0007);
        check_fetch(counter, MPI_NO_OP, 0, 0x0042);
    }
    MPI_Barrier(window.comm);
}

static void check_counter(const struct counter *counter)
{
    int bits = counter->wide ? 64 : 32;
    SET_CONTEXT("fetch-and-add, %d bits", bits);
    check_tickets(counter, draw_by_adding);
    SET_CONTEXT("compare-and-swap, %d bits", bits);
    check_tickets(counter, draw_by_swapping);
    SET_CONTEXT("other operations, %d bits", bits);
    check_other_operations(counter);
}

int main(int argc, char **argv)
{
    join_job(MPI_THREAD_SINGLE);
    window = open_window(argc, argv, sizeof(struct exposed));
    struct exposed *exposed = window.memory;
    exposed->before = exposed->after = NEIGHBOUR;
    MPI_Barrier(window.comm);

    /* The wide counter carries into its upper half, and the narrow one into its top bit. */
    struct counter wide = {true, MPI_UINT64_T, counterpart(&window, 0, &exposed->wide),
                           UINT32_MAX - 100};
    struct counter narrow = {false, MPI_UINT32_T, counterpart(&window, 0, &exposed->narrow),
                             INT32_MAX - 100};
    MPI_Win_lock_all(0, window.handle);
    check_counter(&wide);
    check_counter(&narrow);
    MPI_Win_unlock_all(window.handle);

    CHECK(exposed->before == NEIGHBOUR && exposed->after == NEIGHBOUR,
          "a neighbour of the 32-bit counter changed");
    close_window(&window);
    MPI_Finalize();
    return 0;
}
