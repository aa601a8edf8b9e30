/* Preloaded into any program, takes cross-memory attach away from it.
 *
 *   TEST_DENIAL="start|signal read|write|both ERRNO"
 *
 * With "signal" that happens at whatever instruction SIGUSR1 interrupts, and raises the flag
 * "denied". */
#include <signal.h>

#include "cma.h"
#include "flags.h"

static int first = SYS_process_vm_readv, second = SYS_process_vm_writev, error;

static void deny(int signal)
{
    (void)signal;
    int interrupted_errno = errno;
    deny_calls(first, second, error);
    raise_flag("denied");
    errno = interrupted_errno;
}

__attribute__((constructor)) static void arrange_denial(void)
{
    char moment[8], calls[8];
    const char *denial = getenv("TEST_DENIAL");
    CHECK(denial && sscanf(denial, "%7s %7s %d", moment, calls, &error) == 3, "bad TEST_DENIAL");
    if (strcmp(calls, "read") == 0)
        second = first;
    if (strcmp(calls, "write") == 0)
        first = second;
    if (strcmp(moment, "start") == 0)
        deny(0);
    else
        signal(SIGUSR1, deny);
}
