/* Takes cross-memory attach (CMA) away from this process, as a container's seccomp profile does.
 *
 * TEST_DENY_CMA_TO names a rank, or is "all". TEST_DENY_CMA_AT is "start" or "midway". */
#pragma once

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

/* Makes two system calls, or one that is named twice, fail with `error`. */
static inline void deny_calls(int first, int second, int error)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, first, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, second, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
    };
    struct sock_fprog filter = {.len = LENGTH(rules), .filter = rules};

    /* TSYNC extends the filter to the threads that the transport has already started. */
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
              !syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter),
          "cannot install a seccomp filter: %s", strerror(errno));
    CHECK(syscall(first, getpid(), NULL, 0, NULL, 0, 0) == -1 && errno == error,
          "the seccomp filter lets the call through");
}

static inline void deny_cma_if_due(const char *moment)
{
    const char *due = getenv("TEST_DENY_CMA_AT"), *ranks = getenv("TEST_DENY_CMA_TO");
    if (!due || !ranks || strcmp(due, moment) != 0)
        return;
    if (strcmp(ranks, "all") == 0 || atoi(ranks) == launcher_rank())
        deny_calls(SYS_process_vm_readv, SYS_process_vm_writev, EPERM);
}
