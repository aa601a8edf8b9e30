/* Usage: nccl_bench PLUGIN BYTES
 *
 * Streams messages from rank 0 to rank 1 through a NCCL network plugin's v11 table, and prints the
 * bandwidth in GB/s. MPI only carries the handle and keeps the ranks in step. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* NCCL keeps this many messages in flight on a connection. */
enum { DEPTH = 8, ROUND = 8 * DEPTH, HANDLE_BYTES = 128, HOST_MEMORY = 1 };
static const double WARM_UP_SECONDS = 0.025, SECONDS = 0.1;

#define REQUIRE(condition)                                                                         \
    ((condition) ? 0 : (fputs("failed: " #condition "\n", stderr), MPI_Abort(MPI_COMM_WORLD, 1)))

static const struct {
    const char *name;
    int (*init)(void **context, uint64_t id, void *config, void *logger, void *profiler);
    void *devices, *properties;
    int (*listen)(void *context, int device, void *handle, void **listener);
    int (*connect)(void *context, int device, void *handle, void **comm, void *gpu_handle);
    int (*accept)(void *listener, void **comm, void *gpu_handle);
    int (*reg)(void *comm, void *start, size_t len, int type, void **memory);
    void *reg_dma_buf;
    int (*dereg)(void *comm, void *memory);
    int (*send)(void *comm, void *start, size_t len, int tag, void *memory, void *profiler,
                void **request);
    int (*receive)(void *comm, int count, void **starts, size_t *lens, int *tags, void **memories,
                   void **profilers, void **request);
    void *flush;
    int (*test)(void *request, int *done, int *sizes);
    int (*close_send)(void *comm), (*close_receive)(void *comm), (*close_listener)(void *listener);
} *net;

static int is_sender;
static void *comm, *memory, *buffer;
static size_t len;

static void log_warning(int level, unsigned long flags, const char *file, int line,
                        const char *format, const char *text)
{
    (void)flags, (void)file, (void)line, (void)format;
    if (level == 2)
        fprintf(stderr, "%s\n", text);
}

static void open_connection(void)
{
    void *context, *listener = NULL;
    char handle[HANDLE_BYTES];
    REQUIRE(net->init(&context, 0, NULL, log_warning, NULL) == 0);
    REQUIRE(is_sender || net->listen(context, 0, handle, &listener) == 0);
    MPI_Bcast(handle, sizeof handle, MPI_BYTE, 1, MPI_COMM_WORLD);
    while (!comm)
        REQUIRE((is_sender ? net->connect(context, 0, handle, &comm, NULL)
                           : net->accept(listener, &comm, NULL)) == 0);
    REQUIRE(is_sender || net->close_listener(listener) == 0);
}

/* As in `bytelane bench`, the messages take turns in two buffers. */
static void *post(int message)
{
    void *request = NULL, *start = (char *)buffer + message % 2 * len;
    int tag = 0;
    REQUIRE((is_sender ? net->send(comm, start, len, tag, memory, NULL, &request)
                       : net->receive(comm, 1, &start, &len, &tag, &memory, NULL, &request)) == 0);
    REQUIRE(request);
    return request;
}

static void run_round(void)
{
    void *requests[DEPTH];
    for (int posted = 0, ended = 0; ended < ROUND; ended++) {
        for (; posted < ROUND && posted < ended + DEPTH; posted++)
            requests[posted % DEPTH] = post(posted);
        int done = 0, size;
        while (!done)
            REQUIRE(net->test(requests[ended % DEPTH], &done, &size) == 0);
        REQUIRE((size_t)size == len);
    }
}

/* Returns bytes per second. */
static double stream_for(double seconds)
{
    double start = MPI_Wtime(), elapsed = 0, bytes = 0;
    for (; elapsed < seconds; bytes += ROUND * len) {
        run_round();
        elapsed = MPI_Wtime() - start;
        MPI_Allreduce(MPI_IN_PLACE, &elapsed, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    }
    return bytes / elapsed;
}

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    is_sender = rank == 0;
    REQUIRE(argc == 3);
    void *library = dlopen(argv[1], RTLD_NOW);
    REQUIRE(library && (net = dlsym(library, "ncclNetPlugin_v11")));
    len = strtoull(argv[2], NULL, 10);
    REQUIRE(buffer = malloc(2 * len));
    memset(buffer, 1, 2 * len);

    open_connection();
    REQUIRE(net->reg(comm, buffer, 2 * len, HOST_MEMORY, &memory) == 0);
    stream_for(WARM_UP_SECONDS);
    double bandwidth = stream_for(SECONDS);
    if (is_sender)
        printf("%f\n", bandwidth / 1e9);

    REQUIRE(net->dereg(comm, memory) == 0);
    REQUIRE((is_sender ? net->close_send : net->close_receive)(comm) == 0);
    return MPI_Finalize();
}
