/* A receive that is too short gets the message's start and an error. Nothing past it is written, and
 * the sender goes on. */
#include "job.h"
#include "payload.h"

enum { SENDER, RECEIVER };
enum { LARGEST = 2 * MIB };
enum way { POSTED_FIRST, PROBED_FIRST, CLAIMED, STRIDED, WAYS };

static const int SIZES[] = {8, 3000, 40 * KIB, 100 * KIB, 300 * KIB, LARGEST};
static unsigned char arena[2 * LARGEST + 2 * GUARD_SIZE], *const buffer = arena + GUARD_SIZE;

static int receive(enum way way, int room, MPI_Datatype type, MPI_Status *status)
{
    MPI_Request request;
    MPI_Message message;
    if (way == POSTED_FIRST)
        MPI_Irecv(buffer, room, type, SENDER, 0, MPI_COMM_WORLD, &request);
    MPI_Barrier(MPI_COMM_WORLD);
    if (way == POSTED_FIRST)
        return MPI_Wait(&request, status);
    if (way == CLAIMED) {
        MPI_Mprobe(SENDER, 0, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
        return MPI_Mrecv(buffer, room, type, &message, status);
    }
    MPI_Probe(SENDER, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Recv(buffer, room, type, SENDER, 0, MPI_COMM_WORLD, status);
}

static void receive_too_little(enum way way, int size, int room, MPI_Datatype every_other)
{
    int stride = way == STRIDED ? 2 : 1, class;
    MPI_Status status;
    memset(arena, GUARD_BYTE, 2 * size + 2 * GUARD_SIZE);
    MPI_Error_class(receive(way, room, stride == 2 ? every_other : MPI_BYTE, &status), &class);
    CHECK(class == MPI_ERR_TRUNCATE, "the error's class is %d", class);
    CHECK(status.MPI_SOURCE == SENDER && status.MPI_TAG == 0, "the status is wrong");
    for (int i = -GUARD_SIZE; i < 2 * size + GUARD_SIZE; i++) {
        if (i >= 0 && i % stride == 0 && i / stride < room)
            buffer[i / stride] = buffer[i];
        else
            CHECK(buffer[i] == GUARD_BYTE, "byte %d was overwritten", i);
    }
    check_payload(buffer, room, size);
}

int main(void)
{
    int rank = join_job(MPI_THREAD_SINGLE);
    MPI_Datatype every_other;
    MPI_Type_create_resized(MPI_BYTE, 0, 2, &every_other);
    MPI_Type_commit(&every_other);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (int i = 0; i < LENGTH(SIZES); i++) {
        int size = SIZES[i], rooms[] = {0, 5, size / 2, size - 1};
        for (int way = 0; way < WAYS; way++) {
            for (int r = 0; r < LENGTH(rooms); r++) {
                SET_CONTEXT("%d bytes into %d, in way %d", size, rooms[r], way);
                if (rank == RECEIVER) {
                    receive_too_little(way, size, rooms[r], every_other);
                    continue;
                }
                fill_payload(buffer, size, size);
                MPI_Barrier(MPI_COMM_WORLD);
                CHECK(!MPI_Send(buffer, size, MPI_BYTE, RECEIVER, 0, MPI_COMM_WORLD), "it failed");
            }
        }
    }
    MPI_Finalize();
    return 0;
}
