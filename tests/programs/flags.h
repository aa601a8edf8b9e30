/* Signals that need no MPI call and no file descriptor: empty folders in the working folder. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"

enum { FLAG_POLL_MICROSECONDS = 1000 };

static inline void raise_flag(const char *name)
{
    CHECK(mkdir(name, 0700) == 0 || errno == EEXIST, "cannot raise %s: %s", name, strerror(errno));
}

static inline bool is_raised(const char *name)
{
    return access(name, F_OK) == 0;
}

static inline void await_flag(const char *name)
{
    while (!is_raised(name))
        usleep(FLAG_POLL_MICROSECONDS);
}

static inline void take_flag(const char *name)
{
    await_flag(name);
    rmdir(name);
}
