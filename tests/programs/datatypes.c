/* Two ranks send between every pair of memory layouts, and check the data and the gaps. */
#include "job.h"
#include "payload.h"

/* After `lead` unused bytes comes a block of data every `stride` bytes. The last may be short. */
static const struct layout {
    const char *name;
    int lead, block, stride;
} LAYOUTS[] = {
    {"contiguous", 0, 8 * MIB, 8 * MIB},
    {"displaced", 4099, 8 * MIB, 8 * MIB},
    {"tiny blocks", 0, 3, 7},
    {"medium blocks", 5, 1000, 1013},
    {"large blocks", 0, 64 * KIB + 1, 65 * KIB},
};

static const int SIZES[] = {1, 7, 40, 255, 1500, 4000, 4097, 33000, 70001, MIB + 3, 5 * MIB + 1};

static int rank, peer;

static size_t position_of(const struct layout *layout, size_t offset)
{
    return layout->lead + offset / layout->block * layout->stride + offset % layout->block;
}

static size_t footprint(const struct layout *layout, int size)
{
    return position_of(layout, size) + GUARD_SIZE;
}

static MPI_Datatype describe(const struct layout *layout, int size)
{
    int rest = size % layout->block;
    MPI_Datatype whole_blocks, type;
    MPI_Type_vector(size / layout->block, layout->block, layout->stride, MPI_BYTE, &whole_blocks);
    MPI_Type_create_struct(2, (int[]){size > rest, rest},
                           (MPI_Aint[]){layout->lead, position_of(layout, size - rest)},
                           (MPI_Datatype[]){whole_blocks, MPI_BYTE}, &type);
    MPI_Type_commit(&type);
    MPI_Type_free(&whole_blocks);
    return type;
}

/* Lays out what `write` produces, without MPI's help, and fills the gaps with guard bytes. */
static unsigned char *lay_out(const struct layout *layout, int size, uint64_t seed,
                              void (*write)(unsigned char *, size_t, uint64_t))
{
    unsigned char *packed = allocate(size), *spread = allocate(footprint(layout, size));
    write(packed, size, seed);
    memset(spread, GUARD_BYTE, footprint(layout, size));
    for (int offset = 0; offset < size; offset += layout->block) {
        int rest = size - offset;
        memcpy(spread + position_of(layout, offset), packed + offset,
               rest < layout->block ? rest : layout->block);
    }
    free(packed);
    return spread;
}

static void exchange(int size, const struct layout *from, const struct layout *to)
{
    static int sequence;
    SET_CONTEXT("%d bytes from %s to %s", size, from->name, to->name);
    sequence++;
    unsigned char *outgoing = lay_out(from, size, seed_of(rank, 0, sequence), fill_payload);
    unsigned char *incoming = lay_out(to, size, seed_of(peer, 0, sequence), spoil_payload);
    unsigned char *expected = lay_out(to, size, seed_of(peer, 0, sequence), fill_payload);
    MPI_Datatype send_type = describe(from, size), receive_type = describe(to, size);

    MPI_Sendrecv(outgoing, 1, send_type, peer, 0, incoming, 1, receive_type, peer, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    check_bytes(incoming, expected, 0, footprint(to, size), footprint(to, size));

    MPI_Type_free(&send_type);
    MPI_Type_free(&receive_type);
    free(outgoing);
    free(incoming);
    free(expected);
}

int main(void)
{
    rank = join_job(MPI_THREAD_SINGLE);
    peer = 1 - rank;
    for (int size = 0; size < LENGTH(SIZES); size++)
        for (int from = 0; from < LENGTH(LAYOUTS); from++)
            for (int to = 0; to < LENGTH(LAYOUTS); to++)
                exchange(SIZES[size], &LAYOUTS[from], &LAYOUTS[to]);
    MPI_Finalize();
    return 0;
}
