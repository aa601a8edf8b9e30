/* Each rank puts to, gets from and accumulates into the next, under each kind of epoch. */
#include "payload.h"
#include "window.h"

enum { LARGEST = 2 * MIB + 5, ALIGNMENTS = 13, MOST_TERMS = 50000 };

static const int SIZES[] = {1, 8, 57, 1000, 4096, 40001, 300000, LARGEST};
static const int TERM_COUNTS[] = {1, 3, 2000, MOST_TERMS};

struct exposed {
    int64_t sums[MOST_TERMS];
    unsigned char arena[LARGEST + ALIGNMENTS + 2 * GUARD_SIZE];
};

static struct window window;
static struct exposed *exposed;
static int next, previous, sequence;
static unsigned char local_arena[LARGEST + 2 * GUARD_SIZE];

static void fence(void)
{
    MPI_Win_fence(0, window.handle);
}

static MPI_Group group_of(int rank)
{
    MPI_Group everyone, group;
    MPI_Comm_group(window.comm, &everyone);
    MPI_Group_incl(everyone, 1, &rank, &group);
    MPI_Group_free(&everyone);
    return group;
}

static void post_and_start(void)
{
    MPI_Group origin = group_of(previous), target = group_of(next);
    MPI_Win_post(origin, 0, window.handle);
    MPI_Win_start(target, 0, window.handle);
    MPI_Group_free(&origin);
    MPI_Group_free(&target);
}

static void complete_and_wait(void)
{
    MPI_Win_complete(window.handle);
    MPI_Win_wait(window.handle);
}

static void lock(void)
{
    MPI_Barrier(window.comm);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, window.handle);
}

static void unlock(void)
{
    MPI_Win_unlock(next, window.handle);
    MPI_Barrier(window.comm);
}

static void lock_all(void)
{
    MPI_Barrier(window.comm);
    MPI_Win_lock_all(0, window.handle);
}

static void unlock_all(void)
{
    MPI_Win_unlock_all(window.handle);
    MPI_Barrier(window.comm);
}

/* `open` waits until the target is ready, and `close` until the origin has finished. */
static const struct epoch {
    const char *name;
    void (*open)(void), (*close)(void);
} EPOCHS[] = {
    {"post-start-complete-wait", post_and_start, complete_and_wait},
    {"lock", lock, unlock},
    {"lock_all", lock_all, unlock_all},
    {"fence", fence, fence},
};

static unsigned char *next_place(void)
{
    return exposed->arena + GUARD_SIZE + ++sequence % ALIGNMENTS;
}

static void put(const struct epoch *epoch, int size)
{
    SET_CONTEXT("put of %d bytes under %s", size, epoch->name);
    unsigned char *place = next_place();
    fill_payload(local_arena, size, seed_of(window.rank, 0, sequence));
    await_payload(place, size, seed_of(previous, 0, sequence));

    epoch->open();
    MPI_Put(local_arena, size, MPI_BYTE, next, counterpart(&window, next, place), size, MPI_BYTE,
            window.handle);
    epoch->close();
    check_arrival(place, size, seed_of(previous, 0, sequence));
}

static void get(const struct epoch *epoch, int size)
{
    SET_CONTEXT("get of %d bytes under %s", size, epoch->name);
    unsigned char *place = next_place(), *copy = local_arena + GUARD_SIZE;
    fill_payload(place, size, seed_of(window.rank, 0, sequence));
    await_payload(copy, size, seed_of(next, 0, sequence));

    epoch->open();
    MPI_Get(copy, size, MPI_BYTE, next, counterpart(&window, next, place), size, MPI_BYTE,
            window.handle);
    epoch->close();
    check_arrival(copy, size, seed_of(next, 0, sequence));
}

static int64_t term_of(int rank, int index)
{
    return ((int64_t)(rank + 1) << 40) + index;
}

static void accumulate(const struct epoch *epoch, int count)
{
    static int64_t terms[MOST_TERMS];
    SET_CONTEXT("accumulation of %d terms under %s", count, epoch->name);
    for (int i = 0; i < MOST_TERMS; i++) {
        terms[i] = term_of(window.rank, i);
        exposed->sums[i] = -i;
    }

    epoch->open();
    MPI_Accumulate(terms, count, MPI_INT64_T, next, counterpart(&window, next, exposed->sums),
                   count, MPI_INT64_T, MPI_SUM, window.handle);
    epoch->close();
    for (int i = 0; i < MOST_TERMS; i++)
        CHECK(exposed->sums[i] == (i < count ? term_of(previous, i) : 0) - i, "sum %d is wrong", i);
}

int main(int argc, char **argv)
{
    join_job(MPI_THREAD_SINGLE);
    window = open_window(argc, argv, sizeof *exposed);
    exposed = window.memory;
    next = (window.rank + 1) % window.ranks;
    previous = (window.rank + window.ranks - 1) % window.ranks;

    for (const struct epoch *epoch = EPOCHS; epoch < EPOCHS + LENGTH(EPOCHS); epoch++) {
        for (int i = 0; i < LENGTH(SIZES); i++) {
            put(epoch, SIZES[i]);
            get(epoch, SIZES[i]);
        }
        for (int i = 0; i < LENGTH(TERM_COUNTS); i++)
            accumulate(epoch, TERM_COUNTS[i]);
        if (epoch == EPOCHS)
            deny_cma_if_due("midway");
    }
    close_window(&window);
    MPI_Finalize();
    return 0;
}
