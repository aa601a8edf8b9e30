/* Finalises with sends that are never received.
 *
 *   unreceived late    rank 0 sends, and loses its core in MPI_Finalize until rank 1 has left
 *   unreceived both    each sends more than the other would set aside
 */
#include <dlfcn.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "job.h"

enum { SIZE = 4000, COUNT = 50 * 1000, POLLS = 100 };

static int peers_pid;

static void *opal_function(const char *name)
{
    void *function = dlsym(dlopen(NULL, RTLD_LAZY), name);
    CHECK(function, "%s", dlerror());
    return function;
}

/* Open MPI calls this between its polls of the BTLs. */
static int be_late(void)
{
    static int has_been_late;
    int is_finalising;
    MPI_Finalized(&is_finalising);
    if (is_finalising && !has_been_late++) {
        puts("rank 0 is late");
        kill(peers_pid, SIGUSR1);
        while (kill(peers_pid, 0) == 0)
            usleep(1000);
        for (int i = 0; i < POLLS; i++)
            ((void (*)(void))opal_function("opal_progress"))();
    }
    return 0;
}

int main(int argc, char **argv)
{
    CHECK(argc == 2, "usage: unreceived late | both");
    sigset_t go_on;
    sigemptyset(&go_on);
    sigaddset(&go_on, SIGUSR1);
    sigprocmask(SIG_BLOCK, &go_on, NULL);
    int rank = join_job(MPI_THREAD_SINGLE), is_late = strcmp(argv[1], "late") == 0;
    peers_pid = getpid();
    MPI_Bcast(&peers_pid, 1, MPI_INT, 1, MPI_COMM_WORLD);
    void *bytes = allocate(SIZE);
    for (int i = 0; i < COUNT && (rank == 0 || !is_late); i++) {
        MPI_Request request;
        MPI_Isend(bytes, SIZE, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &request);
        MPI_Request_free(&request);
    }
    if (is_late && rank == 0)
        ((int (*)(int (*)(void)))opal_function("opal_progress_register"))(be_late);
    if (is_late && rank == 1)
        sigwaitinfo(&go_on, NULL);
    MPI_Finalize();
}
