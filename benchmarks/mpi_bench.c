/* Figures of any MPI library: between two ranks, or of collectives among any number.
 *
 *   mpi_bench [--touch] [--threads] [--time SECONDS] METRIC:BYTES...
 *
 * Prints one line per figure: METRIC BYTES VALUE UNIT.
 *
 * By default every message reuses one untouched buffer, as is customary, which flatters every
 * copy. With --touch the sender writes each payload and the receiver reads it, as they always do in
 * mpi_patterns.h and mpi_collectives.h.
 * --threads asks for MPI_THREAD_MULTIPLE, so that the library takes its locks.
 * --time is how long each figure is measured for, after warming up.
 */
#include <limits.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "crossing.h"
#include "mpi_collectives.h"
#include "mpi_patterns.h"
#include "timing.h"
#include "traffic.h"

enum { WINDOW = 64, PAGE = 4096, CACHE_LINE = 64, EACH_RANK = 0 };

/* A stream's window shrinks to fit in this, so that rounds stay short and touched buffers few. */
static const size_t WINDOW_BYTES = 64 << 20;

static bool touch;

static void start_sends(const struct traffic *traffic, MPI_Request *requests)
{
    for (int i = 0; i < traffic->window; i++)
        MPI_Isend(write_payload(traffic, i), traffic->size, MPI_BYTE, peer, PAYLOAD_TAG,
                  MPI_COMM_WORLD, &requests[i]);
}

static void start_receives(const struct traffic *traffic, MPI_Request *requests)
{
    for (int i = 0; i < traffic->window; i++)
        MPI_Irecv(place_of(traffic, i), traffic->size, MPI_BYTE, peer, PAYLOAD_TAG, MPI_COMM_WORLD,
                  &requests[i]);
}

static void finish_sends(const struct traffic *traffic, MPI_Request *requests)
{
    MPI_Waitall(traffic->window, requests, MPI_STATUSES_IGNORE);
}

static void finish_receives(const struct traffic *traffic, MPI_Request *requests)
{
    MPI_Waitall(traffic->window, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < traffic->window; i++)
        read_payload(traffic, i);
}

static void ping_pong(struct traffic *traffic)
{
    if (rank == 0) {
        send_one(traffic);
        receive_one(traffic);
    } else {
        receive_one(traffic);
        send_one(traffic);
    }
}

static void stream_one_way(struct traffic *traffic)
{
    MPI_Request requests[WINDOW];
    if (rank == 0) {
        start_sends(traffic, requests);
        finish_sends(traffic, requests);
        MPI_Recv(NULL, 0, MPI_BYTE, peer, ACK_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        start_receives(traffic, requests);
        finish_receives(traffic, requests);
        MPI_Send(NULL, 0, MPI_BYTE, peer, ACK_TAG, MPI_COMM_WORLD);
    }
}

static void stream_both_ways(struct traffic *traffic)
{
    MPI_Request sends[WINDOW], receives[WINDOW];
    start_receives(traffic, receives);
    start_sends(traffic, sends);
    finish_sends(traffic, sends);
    finish_receives(traffic, receives);
}

static const struct metric {
    const char *name;
    void (*round)(struct traffic *);
    int window;     /* The messages of a round in one direction, each with its buffer. */
    int directions; /* Those whose messages a round's time is divided among; 0 for a whole round's. */
    enum unit { MICROSECONDS, GIGABYTES_PER_SECOND, MILLION_MESSAGES_PER_SECOND } unit;
    bool is_pattern;
} METRICS[] = {
    {"latency", ping_pong, 1, 2, MICROSECONDS, false},
    {"bandwidth", stream_one_way, WINDOW, 1, GIGABYTES_PER_SECOND, false},
    {"two-way", stream_both_ways, WINDOW, 2, GIGABYTES_PER_SECOND, false},
    {"rate", stream_one_way, WINDOW, 1, MILLION_MESSAGES_PER_SECOND, false},
    {"halo", halo, FACES, 0, MICROSECONDS, true},
    {"strided", strided, ROW_LENGTH, 0, MICROSECONDS, true},
    {"transpose", transpose, 1, 0, MICROSECONDS, true},
    {"dot", dot, 1, 0, MICROSECONDS, true},
    {"updates", updates, UPDATES, 1, MICROSECONDS, true},
    {"deep", deep, DEPTH, 1, MICROSECONDS, true},
    {"busy", busy, 1, 0, MICROSECONDS, true},
    {"blocking", blocking, 1, 0, MICROSECONDS, true},
    {"barrier", barrier, EACH_RANK, 0, MICROSECONDS, true},
    {"all-reduce", all_reduce, EACH_RANK, 0, MICROSECONDS, true},
    {"broadcast", broadcast, EACH_RANK, 0, MICROSECONDS, true},
    {"all-gather", all_gather, EACH_RANK, 0, MICROSECONDS, true},
    {"all-to-all", all_to_all, EACH_RANK, 0, MICROSECONDS, true},
    {"reduce", reduce, EACH_RANK, 0, MICROSECONDS, true},
    {"reduce-scatter", reduce_scatter, EACH_RANK, 0, MICROSECONDS, true},
    {"scan", scan, EACH_RANK, 0, MICROSECONDS, true},
};

static size_t round_up(size_t bytes, size_t unit)
{
    return (bytes + unit - 1) / unit * unit;
}

static unsigned char *resident_buffer(size_t bytes)
{
    unsigned char *buffer = aligned_alloc(PAGE, round_up(bytes + 1, PAGE));
    if (!buffer)
        fail("out of memory", "choose a smaller size");
    return memset(buffer, 1, bytes);
}

static struct traffic prepare_traffic(const struct metric *metric, int size)
{
    int window = metric->window == EACH_RANK ? ranks : metric->window;
    bool touches = touch || metric->is_pattern;
    size_t stride = touches ? round_up(size, CACHE_LINE) : 0;
    while (!metric->is_pattern && window > 1 && (size_t)window * size > WINDOW_BYTES)
        window /= 2;
    size_t bytes = (window - 1) * stride + size;
    return (struct traffic){.round = metric->round, .touch = touches, .size = size, .window = window,
                            .stride = stride, .outgoing = resident_buffer(bytes),
                            .incoming = resident_buffer(bytes), .type = MPI_DATATYPE_NULL,
                            .is_collective = metric->window == EACH_RANK};
}

static void run_traffic(void *work, long rounds)
{
    struct traffic *traffic = work;
    traffic->timed_seconds = 0;
    for (long i = 0; i < rounds; i++) {
        traffic->stamp++;
        traffic->round(traffic);
    }
    /* Rank 0 keeps the time, and in some collectives it can run far ahead. */
    if (traffic->is_collective)
        MPI_Barrier(MPI_COMM_WORLD);
    traffic->timed_seconds /= rounds;
}

static double seconds_per_message(const struct metric *metric, int size)
{
    struct traffic traffic = prepare_traffic(metric, size);
    double seconds = seconds_per_round(run_traffic, &traffic);
    if (traffic.timed_seconds > 0)
        seconds = traffic.timed_seconds;
    if (traffic.type != MPI_DATATYPE_NULL)
        MPI_Type_free(&traffic.type);
    free(traffic.outgoing);
    free(traffic.incoming);
    return metric->directions ? seconds / (traffic.window * metric->directions) : seconds;
}

static void print_figure(const struct metric *metric, int size, double seconds)
{
    printf("%s %d ", metric->name, size);
    switch (metric->unit) {
    case MICROSECONDS:
        printf("%g us\n", seconds * 1e6);
        break;
    case GIGABYTES_PER_SECOND:
        printf("%g GB/s\n", size / seconds / 1e9);
        break;
    case MILLION_MESSAGES_PER_SECOND:
        printf("%g Mmsg/s\n", 1 / seconds / 1e6);
        break;
    }
}

static const struct metric *find_metric(const char *name)
{
    for (size_t i = 0; i < sizeof METRICS / sizeof *METRICS; i++)
        if (strcmp(name, METRICS[i].name) == 0)
            return &METRICS[i];
    fail("no such metric; scripts/compare --help lists them", name);
}

static void measure(const char *figure)
{
    char name[16], excess;
    long size;
    if (sscanf(figure, "%15[^:]:%ld%c", name, &size, &excess) != 2 || size < 0 || size > INT_MAX)
        fail("expected METRIC:BYTES, with less than 2 GiB", figure);
    if (strcmp(name, "crossing") == 0) {
        double seconds = seconds_per_crossing(rank);
        if (rank == 0)
            printf("crossing %ld %g ns\n", size, seconds * 1e9);
        return;
    }
    const struct metric *metric = find_metric(name);
    if (ranks != 2 && metric->window != EACH_RANK)
        fail("this metric takes two ranks", name);
    double seconds = seconds_per_message(metric, size);
    if (rank == 0)
        print_figure(metric, size, seconds);
}

int main(int argc, char **argv)
{
    int wanted_threads = MPI_THREAD_SINGLE, first_figure = 1;
    for (; first_figure < argc; first_figure++) {
        if (strcmp(argv[first_figure], "--touch") == 0)
            touch = true;
        else if (strcmp(argv[first_figure], "--threads") == 0)
            wanted_threads = MPI_THREAD_MULTIPLE;
        else if (strcmp(argv[first_figure], "--time") == 0 && first_figure + 1 < argc)
            measured_seconds = atof(argv[++first_figure]);
        else
            break;
    }

    int provided_threads;
    MPI_Init_thread(NULL, NULL, wanted_threads, &provided_threads);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    peer = 1 - rank;
    if (first_figure == argc || !(measured_seconds > 0))
        fail("usage", "mpirun -n RANKS mpi_bench [--touch] [--threads] [--time SECONDS] METRIC:BYTES...");
    if (provided_threads < wanted_threads)
        fail("this MPI library lacks MPI_THREAD_MULTIPLE", "leave out --threads");

    for (int i = first_figure; i < argc; i++)
        measure(argv[i]);
    MPI_Finalize();
    return 0;
}
