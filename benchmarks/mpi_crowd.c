/* Figures of a node that has more ranks than cores, on any MPI library.
 *
 *   mpi_crowd METRIC:BYTES...
 *
 * Prints one line per figure: METRIC BYTES VALUE UNIT.
 *
 *   start-up     from the first rank's start until every rank has sent BYTES to every other, so
 *                that connecting late gains nothing. It must be the first figure
 *   idle-poll    rank 0's processor time for a probe that finds nothing, once all ranks have
 *                exchanged enough messages of BYTES to be given queues of their own
 *   init         from the first rank's start until the last has returned from MPI_Init
 *   exchange     until every rank has sent BYTES to every other. The first one pays for connecting
 *   descriptors  the most that a rank holds, after as many exchanges as for idle-poll
 *   memory       the ranks' mean proportional set size, after as many more
 *   addresses    the most address space that a rank has had, which `ulimit -v` limits
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { WARM_UP_ROUNDS = 20, POLLS = 200000, NAP_MICROSECONDS = 100000 };

static int rank, ranks;
static double started, initialised;

static _Noreturn void fail(const char *problem, const char *subject)
{
    fprintf(stderr, "mpi_crowd: %s: %s\n", problem, subject);
    MPI_Abort(MPI_COMM_WORLD, 2);
    exit(2);
}

static double seconds_on(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static double over_all_ranks(MPI_Op op, double value)
{
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, op, MPI_COMM_WORLD);
    return value;
}

/* MPI_Alltoall would pass short messages along a few links. */
static void exchange_with_all(unsigned char *buffer, int size)
{
    MPI_Request requests[ranks][2];
    for (int peer = 0; peer < ranks; peer++) {
        unsigned char *place = buffer + (size_t)(peer + 1) * size;
        MPI_Irecv(place, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[peer][0]);
        MPI_Isend(buffer, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[peer][1]);
    }
    MPI_Waitall(2 * ranks, *requests, MPI_STATUSES_IGNORE);
}

static double first_to_last(double start, double end)
{
    return over_all_ranks(MPI_MAX, end) - over_all_ranks(MPI_MIN, start);
}

static double start_up(unsigned char *buffer, int size)
{
    exchange_with_all(buffer, size);
    return first_to_last(started, seconds_on(CLOCK_MONOTONIC));
}

static double init(unsigned char *buffer, int size)
{
    (void)buffer, (void)size;
    return first_to_last(started, initialised);
}

static double exchange(unsigned char *buffer, int size)
{
    MPI_Barrier(MPI_COMM_WORLD);
    double start = seconds_on(CLOCK_MONOTONIC);
    exchange_with_all(buffer, size);
    return first_to_last(start, seconds_on(CLOCK_MONOTONIC));
}

static void warm_up(unsigned char *buffer, int size)
{
    for (int i = 0; i < WARM_UP_ROUNDS; i++)
        exchange_with_all(buffer, size);
}

static double descriptors(unsigned char *buffer, int size)
{
    warm_up(buffer, size);
    DIR *open = opendir("/proc/self/fd");
    if (!open)
        fail("cannot list", "/proc/self/fd");
    int count = -1; /* The listing's own. */
    for (struct dirent *entry; (entry = readdir(open));)
        count += entry->d_name[0] != '.';
    closedir(open);
    return over_all_ranks(MPI_MAX, count);
}

/* The kernel gives these in KiB. */
static double bytes_in(const char *path, const char *key)
{
    FILE *file = fopen(path, "r");
    char line[256];
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0) {
            fclose(file);
            return 1024 * atof(line + strlen(key));
        }
    fail("cannot read", path);
}

static double memory(unsigned char *buffer, int size)
{
    warm_up(buffer, size);
    return over_all_ranks(MPI_SUM, bytes_in("/proc/self/smaps_rollup", "Pss:")) / ranks;
}

static double addresses(unsigned char *buffer, int size)
{
    (void)buffer, (void)size;
    return over_all_ranks(MPI_MAX, bytes_in("/proc/self/status", "VmPeak:"));
}

/* In a crowd Open MPI yields after each idle poll, which costs far more than the poll. */
static bool set_yielding(bool yielding)
{
    bool (*set)(bool) = dlsym(RTLD_DEFAULT, "opal_progress_set_yield_when_idle");
    return set && set(yielding);
}

static double time_polls(void)
{
    bool was_yielding = set_yielding(false);
    double start = seconds_on(CLOCK_THREAD_CPUTIME_ID);
    for (int i = 0, found; i < POLLS; i++)
        MPI_Iprobe(1, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    double seconds = seconds_on(CLOCK_THREAD_CPUTIME_ID) - start;
    set_yielding(was_yielding);
    return seconds / POLLS;
}

static double idle_poll(unsigned char *buffer, int size)
{
    warm_up(buffer, size);
    double seconds = rank == 0 ? time_polls() : 0;
    if (rank != 0)
        usleep(NAP_MICROSECONDS);
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return seconds;
}

static const struct metric {
    const char *name;
    double (*measure)(unsigned char *buffer, int size);
    const char *unit;
    double scale;
} METRICS[] = {
    {"start-up", start_up, "s", 1},
    {"idle-poll", idle_poll, "ns", 1e9},
    {"init", init, "s", 1},
    {"exchange", exchange, "ms", 1e3},
    {"descriptors", descriptors, "files", 1},
    {"memory", memory, "MB", 1e-6},
    {"addresses", addresses, "MB", 1e-6},
};

static const struct metric *find_metric(const char *name)
{
    for (size_t i = 0; i < sizeof METRICS / sizeof *METRICS; i++)
        if (strcmp(name, METRICS[i].name) == 0)
            return &METRICS[i];
    fail("no such metric", name);
}

static void measure(const char *figure)
{
    char name[16], excess;
    int size;
    if (sscanf(figure, "%15[^:]:%9d%c", name, &size, &excess) != 2 || size < 1)
        fail("expected METRIC:BYTES", figure);
    const struct metric *metric = find_metric(name);
    unsigned char *buffer = calloc(ranks + 1, size);
    if (!buffer)
        fail("out of memory", "choose a smaller size");
    double value = metric->measure(buffer, size) * metric->scale;
    if (rank == 0)
        printf("%s %d %g %s\n", name, size, value, metric->unit);
    free(buffer);
}

int main(int argc, char **argv)
{
    started = seconds_on(CLOCK_MONOTONIC);
    MPI_Init(NULL, NULL);
    initialised = seconds_on(CLOCK_MONOTONIC);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks < 2 || argc < 2)
        fail("usage", "mpirun -n RANKS mpi_crowd METRIC:BYTES...");
    for (int i = 1; i < argc; i++)
        measure(argv[i]);
    MPI_Finalize();
    return 0;
}
