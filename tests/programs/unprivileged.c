/* Fails unless this process has the usual soft limit on files, and the kernel holds it to its limits. */
#include "check.h"
#include <errno.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

enum { FILES = 16 };

static void lower(int resource, rlim_t most)
{
    CHECK(setrlimit(resource, &(struct rlimit){most, most}) == 0, "cannot lower a limit");
}

static int send_descriptor(int socket)
{
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(int))];
    } control = {.room = {0}}; /* It names descriptor 0. */
    control.header = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    struct msghdr message = {.msg_control = &control, .msg_controllen = sizeof control};
    return sendmsg(socket, &message, MSG_DONTWAIT);
}

int main(void)
{
    struct rlimit files;
    CHECK(getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur <= 1024, "ulimit -n is unusual");

    int pair[2], sent = 0;
    CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) == 0, "no sockets");
    lower(RLIMIT_NOFILE, FILES);
    while (sent < 2 * FILES && send_descriptor(pair[0]) == 0)
        sent++;
    CHECK(sent < 2 * FILES && errno == ETOOMANYREFS, "%d descriptors are in flight", sent);

    lower(RLIMIT_MEMLOCK, 0);
    CHECK(mlock(&files, sizeof files) != 0, "ulimit -l does not bind");
    return 0;
}
