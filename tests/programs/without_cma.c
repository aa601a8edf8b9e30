/* Runs its arguments as a container would whose seccomp profile denies cross-memory attach. */
#include "cma.h"

int main(int count, char **arguments)
{
    CHECK(count > 1, "name a program");
    deny_calls(SYS_process_vm_readv, SYS_process_vm_writev, EPERM);
    execvp(arguments[1], arguments + 1);
    CHECK(0, "cannot run %s: %s", arguments[1], strerror(errno));
}
