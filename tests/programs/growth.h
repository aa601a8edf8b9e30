/* How much memory a rank has come to use. */
#pragma once

#include "check.h"

static inline long peak_kib(void)
{
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];
    long kib = -1;
    while (status && fgets(line, sizeof line, status))
        sscanf(line, "VmHWM: %ld", &kib);
    CHECK(kib >= 0, "/proc/self/status lacks VmHWM");
    fclose(status);
    return kib;
}

static inline void print_growth(long earlier_peak)
{
    printf("rank %d grew by %ld KiB\n", launcher_rank(), peak_kib() - earlier_peak);
}
