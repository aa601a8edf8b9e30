/* Hands GPU memory to MPI while the default stream still has work to do on it.
 *
 *   gpu_default_stream messages | windows | kernels | overlap
 *
 * "kernels" checks that MPI waits for no more than Open MPI's own copies do, and "overlap" that a
 * kernel which is launched after a send or a receive holds up no other message. */
#include <stdbool.h>
#include <unistd.h>

#include "gpu.h"
#include "job.h"

enum { LONG = 2 * MIB + 3, WAIT_FOR_EQUAL = 1 };

static int rank, peer;

/* The payload is in place only once the default stream has run. Free the result after that. */
static struct buffer fill_late(struct buffer buffer, uint64_t seed)
{
    struct buffer source = new_buffer(DEVICE, buffer.size);
    fill_buffer(source, seed);
    if (buffer.kind == HOST) {
        fill_buffer(buffer, seed);
    } else {
        spoil_buffer(buffer, seed);
        CUDA(cuMemcpyAsync, buffer.bytes, source.bytes, buffer.size, NULL);
    }
    return source;
}

/* Whatever arrives before the default stream has run is wiped. */
static void clear_late(struct buffer buffer)
{
    if (buffer.kind != HOST)
        CUDA(cuMemsetD8Async, buffer.bytes, 0, buffer.size, NULL);
}

/* Rank 0 is the source if `is_put`, and otherwise the destination. */
typedef void move(struct buffer buffer, bool is_put);

static void by_message(struct buffer buffer, bool is_put)
{
    if (is_put == (rank == 0))
        MPI_Send(buffer.bytes, buffer.size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
    else
        MPI_Recv(buffer.bytes, buffer.size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void by_window(struct buffer buffer, bool is_put)
{
    MPI_Win window;
    MPI_Aint start;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    if (rank == 1)
        MPI_Win_attach(window, buffer.bytes, buffer.size);
    MPI_Get_address(buffer.bytes, &start);
    MPI_Bcast(&start, 1, MPI_AINT, 1, MPI_COMM_WORLD);
    MPI_Win_fence(0, window);
    if (rank == 0 && is_put)
        MPI_Put(buffer.bytes, buffer.size, MPI_BYTE, 1, start, buffer.size, MPI_BYTE, window);
    else if (rank == 0)
        MPI_Get(buffer.bytes, buffer.size, MPI_BYTE, 1, start, buffer.size, MPI_BYTE, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    if (rank == 1)
        MPI_Win_detach(window, buffer.bytes);
    MPI_Win_free(&window);
}

static void move_late(move *move, const enum kind kinds[2], int size, bool is_put)
{
    static int sequence;
    SET_CONTEXT("%d bytes of %s memory %s %s memory", size, KIND_NAMES[kinds[0]],
                is_put ? "to" : "from", KIND_NAMES[kinds[1]]);
    uint64_t seed = seed_of(0, 0, ++sequence);
    struct buffer buffer = new_buffer(kinds[rank], size);
    if (is_put == (rank == 0)) {
        struct buffer source = fill_late(buffer, seed);
        move(buffer, is_put);
        check_buffer(buffer, seed);
        free_buffer(source);
    } else {
        spoil_buffer(buffer, seed);
        clear_late(buffer);
        move(buffer, is_put);
        check_buffer(buffer, seed);
    }
    free_buffer(buffer);
}

/* Stands for a kernel, which ends when the word that is returned is set to 1. */
static volatile uint32_t *launch_kernel(void *stream)
{
    uint32_t *may_end;
    CUDA(cuMemHostAlloc, &may_end, sizeof *may_end, 0);
    *may_end = 0;
    CUDA(cuStreamWaitValue32_v2, stream, may_end, 1, WAIT_FOR_EQUAL);
    return may_end;
}

/* A send waits for its kernel, but neither the call nor a later message does. */
static void overtake_a_waiting_send(struct buffer buffer)
{
    MPI_Request request;
    if (rank == 0) {
        volatile uint32_t *may_end = launch_kernel(NULL);
        MPI_Isend(buffer.bytes, buffer.size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &request);
        MPI_Ssend(NULL, 0, MPI_BYTE, peer, 1, MPI_COMM_WORLD);
        *may_end = 1;
        MPI_Send(NULL, 0, MPI_BYTE, peer, 1, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        for (int i = 0; i < 2; i++)
            MPI_Recv(NULL, 0, MPI_BYTE, peer, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        by_message(buffer, true);
    }
}

static void post_a_receive_behind_a_kernel(struct buffer buffer)
{
    MPI_Request request;
    if (rank == 0) {
        by_message(buffer, true);
    } else {
        volatile uint32_t *may_end = launch_kernel(NULL);
        MPI_Probe(peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Irecv(buffer.bytes, buffer.size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &request);
        *may_end = 1;
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

/* The default stream would wait for such a kernel, so MPI must put nothing on it. */
static void send_beside_another_streams_kernel(struct buffer buffer)
{
    void *stream;
    CUDA(cuStreamCreate, &stream, 0);
    volatile uint32_t *may_end = launch_kernel(stream);
    by_message(buffer, true);
    *may_end = 1;
}

/* The kernel stands for one that needs the receiver, such as NCCL's. */
static void launch_a_kernel_after_a_send(struct buffer buffer)
{
    MPI_Request request;
    if (rank == 0) {
        MPI_Isend(buffer.bytes, buffer.size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &request);
        volatile uint32_t *may_end = launch_kernel(NULL);
        MPI_Send(NULL, 0, MPI_BYTE, peer, 1, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        *may_end = 1;
    } else {
        MPI_Recv(NULL, 0, MPI_BYTE, peer, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        by_message(buffer, true);
    }
}

/* The message comes while the receiver computes, and must not keep it from its next call. */
static void launch_a_kernel_after_a_receive(struct buffer buffer)
{
    MPI_Request request;
    if (rank == 0) {
        MPI_Recv(NULL, 0, MPI_BYTE, peer, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Isend(buffer.bytes, buffer.size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &request);
        MPI_Recv(NULL, 0, MPI_BYTE, peer, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        MPI_Irecv(buffer.bytes, buffer.size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &request);
        volatile uint32_t *may_end = launch_kernel(NULL);
        MPI_Send(NULL, 0, MPI_BYTE, peer, 1, MPI_COMM_WORLD);
        usleep(100000);
        MPI_Ssend(NULL, 0, MPI_BYTE, peer, 1, MPI_COMM_WORLD);
        *may_end = 1;
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void run_step(void (*step)(struct buffer), int size)
{
    static int sequence;
    uint64_t seed = seed_of(0, 1, ++sequence);
    struct buffer buffer = new_buffer(DEVICE, size);
    (rank == 0 ? fill_buffer : spoil_buffer)(buffer, seed);
    step(buffer);
    check_buffer(buffer, seed);
    free_buffer(buffer);
}

static void run_beside_kernels(void)
{
    run_step(overtake_a_waiting_send, LONG);
    run_step(post_a_receive_behind_a_kernel, LONG);
    run_step(send_beside_another_streams_kernel, LONG);
}

static void overlap_with_kernels(void)
{
    /* The first few messages get a private ring, which the later ones need to go in pieces. */
    const int sizes[] = {200, 200, 200, 200, 200, 200, 200, 200, 50 * KIB, 50 * KIB, LONG};
    for (int i = 0; i < LENGTH(sizes); i++) {
        SET_CONTEXT("%d bytes", sizes[i]);
        run_step(launch_a_kernel_after_a_send, sizes[i]);
        run_step(launch_a_kernel_after_a_receive, sizes[i]);
    }
}

static void move_late_in_every_way(move *move)
{
    for (int pair = 0; pair < KINDS * KINDS; pair++)
        for (int is_put = 0; is_put < 2; is_put++) {
            const enum kind kinds[] = {pair / KINDS, pair % KINDS};
            move_late(move, kinds, 200, is_put);
            move_late(move, kinds, LONG, is_put);
        }
}

int main(int argc, char **argv)
{
    CHECK(argc == 2, "usage: gpu_default_stream messages | windows | kernels | overlap");
    start_cuda();
    rank = join_job(MPI_THREAD_SINGLE), peer = 1 - rank;
    if (strcmp(argv[1], "kernels") == 0)
        run_beside_kernels();
    else if (strcmp(argv[1], "overlap") == 0)
        overlap_with_kernels();
    else
        move_late_in_every_way(strcmp(argv[1], "windows") == 0 ? by_window : by_message);
    MPI_Finalize();
}
