/* What the standard promises of each kind of send and request, between two ranks. */
#include <unistd.h>

#include "job.h"
#include "payload.h"

enum { SENDER, RECEIVER };
enum { LARGEST = MIB + 3, TAG = 7, GO = 8 };

static const int SIZES[] = {0, 8, 3000, 40 * KIB, 100 * KIB, LARGEST};
static unsigned char buffer[LARGEST];
static int rank;

static void signal_peer(void)
{
    MPI_Send(NULL, 0, MPI_BYTE, !rank, GO, MPI_COMM_WORLD);
}

static void await_peer(void)
{
    MPI_Recv(NULL, 0, MPI_BYTE, !rank, GO, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void receive(int size, uint64_t seed)
{
    MPI_Status status = {.MPI_ERROR = 12345};
    spoil_payload(buffer, size, seed);
    MPI_Recv(buffer, size, MPI_BYTE, SENDER, TAG, MPI_COMM_WORLD, &status);
    CHECK(status.MPI_ERROR == 12345, "a blocking receive set the status's error");
    check_received_size(&status, size);
    check_payload(buffer, size, seed);
}

static void a_synchronous_send_waits_for_its_receive(int size)
{
    if (rank == RECEIVER) {
        MPI_Probe(SENDER, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        signal_peer();
        await_peer();
        receive(size, size);
        return;
    }
    MPI_Request send;
    int is_done;
    MPI_Issend(buffer, size, MPI_BYTE, RECEIVER, TAG, MPI_COMM_WORLD, &send);
    await_peer();
    MPI_Test(&send, &is_done, MPI_STATUS_IGNORE);
    CHECK(!is_done, "it was done once probed");
    signal_peer();
    MPI_Wait(&send, MPI_STATUS_IGNORE);
}

static void a_buffered_send_does_not_and_returns_its_space(int size)
{
    if (rank == RECEIVER) {
        await_peer();
        receive(size, size);
        return;
    }
    int room = size + MPI_BSEND_OVERHEAD;
    void *space = allocate(room);
    MPI_Buffer_attach(space, room);
    MPI_Bsend(buffer, size, MPI_BYTE, RECEIVER, TAG, MPI_COMM_WORLD);
    spoil_payload(buffer, size, size);
    signal_peer();
    MPI_Buffer_detach(&space, &room);
    free(space);
}

static void a_ready_send_meets_its_receive(int size)
{
    if (rank == SENDER) {
        await_peer();
        MPI_Rsend(buffer, size, MPI_BYTE, RECEIVER, TAG, MPI_COMM_WORLD);
        return;
    }
    MPI_Request request;
    spoil_payload(buffer, size, size);
    MPI_Irecv(buffer, size, MPI_BYTE, SENDER, TAG, MPI_COMM_WORLD, &request);
    signal_peer();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    check_payload(buffer, size, size);
}

static void a_persistent_request_outlives_its_datatype_and_communicator(int size)
{
    MPI_Request request;
    MPI_Datatype bytes;
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Type_contiguous(size, MPI_BYTE, &bytes);
    MPI_Type_commit(&bytes);
    if (rank == SENDER)
        MPI_Send_init(buffer, 1, bytes, RECEIVER, TAG, comm, &request);
    else
        MPI_Recv_init(buffer, 1, bytes, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &request);
    MPI_Type_free(&bytes);
    MPI_Comm_free(&comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int round = 0; round < 3; round++) {
        write_pattern(buffer, size, round, rank == SENDER ? 0 : UINT64_MAX);
        MPI_Startall(1, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        check_payload(buffer, size, round);
    }
    MPI_Request_free(&request);
}

static void a_freed_send_still_arrives(int size)
{
    if (rank == RECEIVER) {
        await_peer();
        receive(size, size);
        signal_peer();
        return;
    }
    MPI_Request send;
    MPI_Issend(buffer, size, MPI_BYTE, RECEIVER, TAG, MPI_COMM_WORLD, &send);
    MPI_Request_free(&send);
    CHECK(send == MPI_REQUEST_NULL, "the handle was left");
    signal_peer();
    await_peer();
}

static void a_freed_receive_is_filled_before_a_later_one(int size)
{
    if (size > 3000)
        return;
    if (rank == SENDER) {
        await_peer();
        MPI_Send(buffer, size, MPI_BYTE, RECEIVER, TAG, MPI_COMM_WORLD);
        signal_peer();
        return;
    }
    MPI_Request request;
    MPI_Datatype every_other;
    MPI_Type_create_resized(MPI_BYTE, 0, 2, &every_other);
    MPI_Type_commit(&every_other);
    memset(buffer, 0, 2 * size);
    MPI_Irecv(buffer, size, every_other, SENDER, TAG, MPI_COMM_WORLD, &request);
    MPI_Request_free(&request);
    MPI_Type_free(&every_other);
    signal_peer();
    /* Both messages come meanwhile. */
    usleep(50000);
    await_peer();
    for (int i = 0; i < size; i++)
        buffer[i] = buffer[2 * i];
    check_payload(buffer, size, size);
}

static void a_cancelled_receive_takes_nothing(int size)
{
    if (rank == SENDER) {
        await_peer();
        MPI_Send(buffer, size, MPI_BYTE, RECEIVER, TAG, MPI_COMM_WORLD);
        return;
    }
    MPI_Request request;
    MPI_Status status;
    int is_cancelled;
    MPI_Recv_init(buffer, size, MPI_BYTE, SENDER, TAG, MPI_COMM_WORLD, &request);
    for (int round = 0; round < 2; round++) {
        MPI_Start(&request);
        if (round == 0)
            MPI_Cancel(&request);
        else
            signal_peer();
        MPI_Wait(&request, &status);
        MPI_Test_cancelled(&status, &is_cancelled);
        CHECK(is_cancelled == (round == 0), "in round %d, cancelled is %d", round, is_cancelled);
    }
    MPI_Request_free(&request);
    check_received_size(&status, size);
}

static void a_send_is_cancelled_or_received_but_not_both(int size)
{
    int is_cancelled, has_come;
    MPI_Request request;
    MPI_Status status;
    if (rank == SENDER) {
        MPI_Isend(buffer, size, MPI_BYTE, RECEIVER, TAG, MPI_COMM_WORLD, &request);
        MPI_Cancel(&request);
        signal_peer();
        MPI_Wait(&request, &status);
        MPI_Test_cancelled(&status, &is_cancelled);
        MPI_Send(&is_cancelled, 1, MPI_INT, RECEIVER, GO, MPI_COMM_WORLD);
        return;
    }
    await_peer();
    MPI_Iprobe(SENDER, TAG, MPI_COMM_WORLD, &has_come, MPI_STATUS_IGNORE);
    if (has_come)
        receive(size, size);
    MPI_Recv(&is_cancelled, 1, MPI_INT, SENDER, GO, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(has_come != is_cancelled, "cancelled and received are both %d", has_come);
}

/* The receiver is the slower, so its messages are always there. */
static void a_collective_advances_during_receives_that_never_wait(int size)
{
    enum { MESSAGES = 400 };
    if (size != 8)
        return;
    MPI_Request request;
    MPI_Comm copy;
    int is_done = 0, rounds = 0;
    MPI_Comm_idup(MPI_COMM_WORLD, &copy, &request);
    do {
        if (rank == SENDER)
            MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
        else
            usleep(2000);
        for (int i = 0; i < MESSAGES; i++) {
            if (rank == SENDER)
                MPI_Send(&is_done, 1, MPI_INT, RECEIVER, TAG, MPI_COMM_WORLD);
            else
                MPI_Recv(&is_done, 1, MPI_INT, SENDER, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        CHECK(rank == SENDER || ++rounds < 5000, "the collective stands still");
    } while (!is_done);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_free(&copy);
}

static void handles_survive_fortran(int size)
{
    if (rank == SENDER) {
        MPI_Send(buffer, size, MPI_BYTE, RECEIVER, TAG, MPI_COMM_WORLD);
        return;
    }
    MPI_Message message;
    MPI_Request request;
    MPI_Mprobe(SENDER, TAG, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Fint message_index = MPI_Message_c2f(message);
    message = MPI_Message_f2c(message_index);
    spoil_payload(buffer, size, size);
    MPI_Imrecv(buffer, size, MPI_BYTE, &message, &request);
    MPI_Fint request_index = MPI_Request_c2f(request);
    request = MPI_Request_f2c(request_index);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    check_payload(buffer, size, size);
    CHECK(message == MPI_MESSAGE_NULL && !MPI_Message_f2c(message_index), "a message was left");
    CHECK(request == MPI_REQUEST_NULL && !MPI_Request_f2c(request_index), "a request was left");
}

#define CASE(name) {#name, name}

static const struct {
    const char *name;
    void (*run)(int size);
} CASES[] = {
    CASE(a_synchronous_send_waits_for_its_receive),
    CASE(a_buffered_send_does_not_and_returns_its_space),
    CASE(a_ready_send_meets_its_receive),
    CASE(a_persistent_request_outlives_its_datatype_and_communicator),
    CASE(a_freed_send_still_arrives),
    CASE(a_freed_receive_is_filled_before_a_later_one),
    CASE(a_cancelled_receive_takes_nothing),
    CASE(a_send_is_cancelled_or_received_but_not_both),
    CASE(a_collective_advances_during_receives_that_never_wait),
    CASE(handles_survive_fortran),
};

int main(int argc, char **argv)
{
    (void)argv;
    rank = join_job(argc > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    for (int c = 0; c < LENGTH(CASES); c++) {
        for (int i = 0; i < LENGTH(SIZES); i++) {
            SET_CONTEXT("%s, %d bytes", CASES[c].name, SIZES[i]);
            fill_payload(buffer, SIZES[i], SIZES[i]);
            CASES[c].run(SIZES[i]);
            MPI_Barrier(MPI_COMM_WORLD);
        }
    }
    MPI_Finalize();
    return 0;
}
