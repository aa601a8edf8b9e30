/* Every rank sends random messages to every rank, and receives by random patterns, probes and
 * cancellations. Each match must be one that the standard's order allows.
 *
 *   random_messages FIRST_SEED SEEDS */
#include <stdbool.h>

#include "job.h"
#include "payload.h"

enum { COMMS = 3, TAGS = 4, PER_PAIR = 60, MOST_POSTED = 24, LARGEST = 600 * KIB };
enum mode { STANDARD, SYNCHRONOUS, BUFFERED, PERSISTENT, MODES };

struct message {
    int comm, tag, size;
    uint64_t seed;
    bool is_received;
};

struct receive {
    int comm, source, tag;
    bool is_cancelled;
    MPI_Request request;
    MPI_Status status;
    unsigned char bytes[LARGEST];
};

static MPI_Comm comms[COMMS];
static int rank, ranks, seed;
static uint64_t draws;

/* By source, in the order of sending. */
static struct message (*expected)[PER_PAIR];

static struct send {
    MPI_Request request;
    unsigned char *bytes;
} *sends;
static int sent, *sent_to;

static int below(int bound)
{
    return scramble(scramble(draws++)) % bound;
}

/* Both ends work it out. */
static struct message plan(int source, int destination, int index)
{
    static const int BOUNDS[] = {1, 64, 64, 64, 2 * KIB, 20 * KIB, 140 * KIB, LARGEST};
    uint64_t name = scramble(seed_of(source, destination, index) ^ scramble(seed));
    uint64_t bits = scramble(name);
    return (struct message){.comm = bits % COMMS,
                            .tag = (bits >> 8) % TAGS,
                            .size = (bits >> 24) % BOUNDS[(bits >> 16) % LENGTH(BOUNDS)],
                            .seed = name};
}

/* Whoever waits calls this, so every message is sent in the end. */
static void send_one(void)
{
    if (sent == ranks * PER_PAIR)
        return;
    int to = below(ranks);
    while (sent_to[to] == PER_PAIR)
        to = (to + 1) % ranks;
    struct message it = plan(rank, to, sent_to[to]++);
    struct send *send = &sends[sent++];
    fill_payload(send->bytes = allocate(it.size), it.size, it.seed);
    enum mode mode = below(MODES);
    __typeof__(MPI_Isend) *calls[MODES] = {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Send_init};
    calls[mode](send->bytes, it.size, MPI_BYTE, to, it.tag, comms[it.comm], &send->request);
    if (mode == PERSISTENT)
        MPI_Start(&send->request);
}

static bool matches(const struct receive *receive, int source, const struct message *message)
{
    return receive->comm == message->comm &&
           (receive->source == MPI_ANY_SOURCE || receive->source == source) &&
           (receive->tag == MPI_ANY_TAG || receive->tag == message->tag);
}

/* Gives it a pattern that some message still to be received matches. */
static void choose_pattern(struct receive *receive)
{
    int at = below(ranks * PER_PAIR);
    while (expected[at / PER_PAIR][at % PER_PAIR].is_received)
        at = (at + 1) % (ranks * PER_PAIR);
    const struct message *message = &expected[at / PER_PAIR][at % PER_PAIR];
    receive->comm = message->comm;
    receive->source = below(3) ? at / PER_PAIR : MPI_ANY_SOURCE;
    receive->tag = below(3) ? message->tag : MPI_ANY_TAG;
    receive->is_cancelled = false;
}

/* It must have got its source's oldest message that fits. Older receives are checked first. */
static const struct message *check_match(const struct receive *receive)
{
    int source = receive->status.MPI_SOURCE;
    CHECK(source >= 0 && source < ranks, "the source is %d", source);
    for (struct message *it = expected[source]; it < expected[source] + PER_PAIR; it++) {
        if (it->is_received || !matches(receive, source, it))
            continue;
        CHECK(receive->status.MPI_TAG == it->tag, "the tag is %d", receive->status.MPI_TAG);
        check_received_size(&receive->status, it->size);
        check_payload(receive->bytes, it->size, it->seed);
        it->is_received = true;
        return it;
    }
    CHECK(false, "nothing from rank %d fits the receive", source);
    return NULL;
}

/* Only the oldest is sure of a message. The others are cancelled, youngest first. */
static int receive_by_posting(struct receive *receives)
{
    int posted = 1 + below(MOST_POSTED), matched = 0, flag = 0;
    for (struct receive *it = receives; it < receives + posted; it++) {
        choose_pattern(it);
        MPI_Irecv(it->bytes, LARGEST, MPI_BYTE, it->source, it->tag, comms[it->comm], &it->request);
    }
    for (; !flag; send_one())
        MPI_Test(&receives->request, &flag, &receives->status);
    for (struct receive *it = receives + posted - 1; it > receives; it--) {
        MPI_Cancel(&it->request);
        for (flag = 0; MPI_Test(&it->request, &flag, &it->status), !flag;)
            send_one();
        MPI_Test_cancelled(&it->status, &flag);
        it->is_cancelled = flag;
    }
    for (struct receive *it = receives; it < receives + posted; it++) {
        if (it->is_cancelled)
            continue;
        const struct message *message = check_match(it);
        for (struct receive *older = receives; older < it; older++)
            CHECK(!older->is_cancelled || !matches(older, it->status.MPI_SOURCE, message),
                  "a message passed an older receive");
        matched++;
    }
    return matched;
}

static int receive_by_probing(struct receive *it)
{
    choose_pattern(it);
    MPI_Comm comm = comms[it->comm];
    MPI_Status probed;
    MPI_Message claimed = MPI_MESSAGE_NULL;
    bool claims = below(2);
    for (int has_come = 0; !has_come; send_one()) {
        if (claims)
            MPI_Improbe(it->source, it->tag, comm, &has_come, &claimed, &probed);
        else
            MPI_Iprobe(it->source, it->tag, comm, &has_come, &probed);
    }
    if (claims)
        MPI_Mrecv(it->bytes, LARGEST, MPI_BYTE, &claimed, &it->status);
    else
        MPI_Recv(it->bytes, LARGEST, MPI_BYTE, probed.MPI_SOURCE, probed.MPI_TAG, comm, &it->status);
    check_received_size(&probed, check_match(it)->size);
    return 1;
}

static void run_seed(void)
{
    static struct receive receives[MOST_POSTED];
    SET_CONTEXT("seed %d", seed);
    draws = scramble(seed_of(rank, 0, seed));
    sent = 0;
    for (int peer = 0; peer < ranks; peer++) {
        sent_to[peer] = 0;
        for (int i = 0; i < PER_PAIR; i++)
            expected[peer][i] = plan(peer, rank, i);
    }
    int burst = 1 + below(40);
    for (int received = 0; received < ranks * PER_PAIR;) {
        for (int i = below(burst); i > 0; i--)
            send_one();
        received += below(4) ? receive_by_posting(receives) : receive_by_probing(receives);
    }
    while (sent < ranks * PER_PAIR)
        send_one();
    for (struct send *it = sends; it < sends + sent; it++) {
        MPI_Wait(&it->request, MPI_STATUS_IGNORE);
        if (it->request != MPI_REQUEST_NULL)
            MPI_Request_free(&it->request);
        free(it->bytes);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    CHECK(argc == 3, "give the first seed, and how many");
    rank = join_job(MPI_THREAD_SINGLE);
    ranks = size_of(MPI_COMM_WORLD);
    expected = allocate(ranks * sizeof *expected);
    sends = allocate(ranks * PER_PAIR * sizeof *sends);
    sent_to = allocate(ranks * sizeof *sent_to);
    int attached = ranks * PER_PAIR * LARGEST;
    MPI_Buffer_attach(allocate(attached), attached);
    for (int i = 0; i < COMMS; i++)
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    for (seed = atoi(argv[1]); seed < atoi(argv[1]) + atoi(argv[2]); seed++)
        run_seed();
    MPI_Finalize();
    return 0;
}
