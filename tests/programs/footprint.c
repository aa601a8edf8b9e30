/* Each rank swaps a message with its REACH nearest ranks on either side. Rank 0 then prints what it
 * holds: "DESCRIPTORS SOCKETS KIB", where the last is its memory apart from libraries' files.
 *
 *   footprint REACH */
#include <dirent.h>
#include <unistd.h>

#include "job.h"

static void print_footprint(void)
{
    int descriptors = -1, sockets = 0; /* The listing has one of its own. */
    DIR *open = opendir("/proc/self/fd");
    CHECK(open, "cannot list the descriptors");
    for (struct dirent *entry; (entry = readdir(open));) {
        char target[8];
        if (readlinkat(dirfd(open), entry->d_name, target, sizeof target) < 0)
            continue;
        descriptors++;
        sockets += memcmp(target, "socket:", 7) == 0;
    }
    closedir(open);

    FILE *status = fopen("/proc/self/status", "r");
    CHECK(status, "cannot read the status");
    long kib = 0, part;
    for (char line[256]; fgets(line, sizeof line, status);)
        if (sscanf(line, "RssAnon: %ld", &part) == 1 || sscanf(line, "RssShmem: %ld", &part) == 1)
            kib += part;
    fclose(status);
    printf("%d %d %ld\n", descriptors, sockets, kib);
}

static void swap_within(int reach, int rank, int ranks)
{
    for (int distance = 1; distance <= reach; distance++) {
        int next = (rank + distance) % ranks, previous = (rank + ranks - distance) % ranks, got;
        MPI_Sendrecv(&rank, 1, MPI_INT, next, 0, &got, 1, MPI_INT, previous, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        CHECK(got == previous, "rank %d sent %d", previous, got);
    }
}

int main(int argc, char **argv)
{
    CHECK(argc == 2, "usage: footprint REACH");
    int rank = join_job(MPI_THREAD_SINGLE), ranks = size_of(MPI_COMM_WORLD);
    swap_within(atoi(argv[1]), rank, ranks);
    if (rank == 0)
        print_footprint();
    return MPI_Finalize();
}
