/* Rank 0 piles up more sends to rank 1 than ob1's sequence numbers can tell apart, around a
 * non-contiguous transfer, while rank 1 stays outside MPI. Rank 2 must still get its message, for
 * only then does it let rank 1 go on; and rank 1 must get all of its own in order. */
#include <signal.h>
#include <unistd.h>

#include "job.h"

enum { SENDER, SLEEPER, BYSTANDER };
enum { BEFORE = 70000, MESSAGES = BEFORE + 2000, ELEMENTS = 100000 };
enum { STRIDED_TAG, PID_TAG, NUMBER_TAG };

static int strided[2 * ELEMENTS];
static MPI_Datatype every_other;

static void pile_up(void)
{
    static int numbers[MESSAGES];
    static MPI_Request sends[MESSAGES];
    MPI_Request transfer;
    int done, pid;
    MPI_Isend(strided, 1, every_other, SLEEPER, STRIDED_TAG, MPI_COMM_WORLD, &transfer);
    MPI_Recv(&pid, 1, MPI_INT, SLEEPER, PID_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    /* The receiver's acknowledgement is on its way, and starts the transfer amid the backlog. */
    usleep(300000);
    for (int i = 0; i < MESSAGES; i++) {
        if (i == BEFORE)
            MPI_Test(&transfer, &done, MPI_STATUS_IGNORE);
        numbers[i] = i;
        MPI_Isend(&numbers[i], 1, MPI_INT, SLEEPER, NUMBER_TAG, MPI_COMM_WORLD, &sends[i]);
    }
    MPI_Test(&transfer, &done, MPI_STATUS_IGNORE);
    MPI_Send(&pid, 1, MPI_INT, BYSTANDER, PID_TAG, MPI_COMM_WORLD);
    MPI_Waitall(MESSAGES, sends, MPI_STATUSES_IGNORE);
    MPI_Wait(&transfer, MPI_STATUS_IGNORE);
}

static void sleep_then_receive(const sigset_t *wake_up)
{
    MPI_Request transfer;
    int pid = getpid(), signal;
    MPI_Probe(SENDER, STRIDED_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Send(&pid, 1, MPI_INT, SENDER, PID_TAG, MPI_COMM_WORLD);
    usleep(100000);
    MPI_Irecv(strided, 1, every_other, SENDER, STRIDED_TAG, MPI_COMM_WORLD, &transfer);
    sigwait(wake_up, &signal);
    for (int i = 0; i < MESSAGES; i++) {
        int number;
        MPI_Recv(&number, 1, MPI_INT, SENDER, NUMBER_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(number == i, "receive %d got message %d", i, number);
    }
    MPI_Wait(&transfer, MPI_STATUS_IGNORE);
}

static void wake_the_sleeper(void)
{
    int pid;
    MPI_Recv(&pid, 1, MPI_INT, SENDER, PID_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    kill(pid, SIGUSR1);
}

int main(void)
{
    sigset_t wake_up;
    sigemptyset(&wake_up);
    sigaddset(&wake_up, SIGUSR1);
    sigprocmask(SIG_BLOCK, &wake_up, NULL);

    int rank = join_job(MPI_THREAD_SINGLE);
    MPI_Type_vector(ELEMENTS, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    if (rank == SENDER)
        pile_up();
    else if (rank == SLEEPER)
        sleep_then_receive(&wake_up);
    else
        wake_the_sleeper();
    MPI_Finalize();
    return 0;
}
