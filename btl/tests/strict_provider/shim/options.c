/* The options of efa's and cxi's endpoints that concern writes and GPUs. */
#include "strict.h"

#include <stdatomic.h>

enum { CUDA_API_PERMITTED = 10 };
enum { EMULATED_WRITE = -251265022, WRITE_IN_ORDER_ALIGNED_128_BYTES = -251265018 };

static atomic_size_t ordered_endpoints, ordered_writes;

static bool is_known(int level, int name, int expected, size_t len)
{
    REQUIRE(is_provider("efa") || (is_provider("cxi") && name == CUDA_API_PERMITTED),
            "the provider has no such option");
    REQUIRE(level == FI_OPT_ENDPOINT && name == expected, "there is no option %d", name);
    REQUIRE(len == sizeof(bool), "the option's length is %zu", len);
    return is_provider("cxi") ? fi_version() >= FI_VERSION(2, 0) : !rules.no_options;
}

static int get_option(fid_t, int level, int name, void *value, size_t *len)
{
    if (!is_known(level, name, EMULATED_WRITE, *len))
        return -FI_ENOPROTOOPT;
    *(bool *)value = !rules.native_writes;
    return 0;
}

static int set_option(fid_t fid, int level, int name, const void *value, size_t len)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    REQUIRE(!endpoint->enabled, "an option was set after fi_enable");
    if (name == CUDA_API_PERMITTED && is_known(level, name, name, len)) {
        endpoint->avoids_cuda = !*(const bool *)value;
        return rules.no_peer_to_peer && endpoint->avoids_cuda ? -FI_EOPNOTSUPP : 0;
    }
    if (name == CUDA_API_PERMITTED || !is_known(level, name, WRITE_IN_ORDER_ALIGNED_128_BYTES, len))
        return -FI_ENOPROTOOPT;
    REQUIRE(*(const bool *)value, "the order was switched off");
    endpoint->orders_writes = ++ordered_endpoints <= rules.ordered;
    return endpoint->orders_writes ? 0 : -FI_EOPNOTSUPP;
}

/* The tests' ordered puts begin where their regions do. */
void check_order(struct endpoint *endpoint, uint64_t offset)
{
    REQUIRE(!endpoint->orders_writes || offset % 128 == 0, "a stripe begins inside 128 bytes");
    ordered_writes += endpoint->orders_writes;
}

size_t strict_ordered_writes(void)
{
    return ordered_writes;
}

struct fi_ops_ep option_ops = {
    .size = sizeof option_ops,
    .getopt = get_option,
    .setopt = set_option,
};
