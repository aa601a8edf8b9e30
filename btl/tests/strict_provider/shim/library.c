/* The functions that libfabric exports, and the offer that advertises the rules. */
#include "strict.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <unistd.h>

struct rules rules = {
    .key_size = 8,
    .max_msg_size = SIZE_MAX,
    .inject_size = 64,
    .depth = 256,
    .contexts = 1024,
    .lockable = SIZE_MAX,
};
pthread_mutex_t lists = PTHREAD_MUTEX_INITIALIZER;

static struct rules advertised;
static void *real_library;

#define REAL(function, version) ((typeof(&function))dlvsym(real_library, #function, version))

static void read_rule(char *word)
{
#define RULE(name) {#name, &rules.name}
    const struct {
        const char *name;
        size_t *value;
    } known[] = {
        RULE(context2), RULE(local),    RULE(virt_addr),    RULE(allocated),   RULE(prov_key),
        RULE(endpoint), RULE(key_size), RULE(max_msg_size), RULE(inject_size), RULE(depth),
        RULE(contexts), RULE(auth_key), RULE(completion),   RULE(lockable),    RULE(again),
        RULE(hmem),     RULE(dma_buf),  RULE(version),      RULE(unannounced),
        RULE(native_writes), RULE(ordered), RULE(no_options), RULE(no_peer_to_peer), RULE(no_import),
        RULE(foreign_monitor), RULE(writable), RULE(dont_fork), RULE(swallow_writes),
        RULE(slow_teardown),
    };
    const char *name = strsep(&word, "=");
    size_t at = 0;
    while (strcmp(known[at].name, name) != 0)
        REQUIRE(++at < sizeof known / sizeof *known, "there is no rule %s", name);
    *known[at].value = word ? strtoull(word, NULL, 0) : 1;
}

__attribute__((constructor)) static void load(void)
{
    const char *text = getenv("STRICT_PROVIDER"), *path = getenv("STRICT_PROVIDER_WRAPS");
    REQUIRE(text && path, "set STRICT_PROVIDER and STRICT_PROVIDER_WRAPS");
    real_library = dlopen(path, RTLD_NOW);
    REQUIRE(real_library, "%s", dlerror());

    advertised = rules;
    char *words = strdup(text);
    rules.name = strsep(&words, " ");
    while (words)
        read_rule(strsep(&words, " "));
    if (!rules.unannounced)
        advertised = rules;
}

static atomic_bool is_torn_down;

__attribute__((destructor)) static void tear_down(void)
{
    is_torn_down = rules.slow_teardown;
    usleep(rules.slow_teardown ? 200000 : 0);
}

void check_not_torn_down(void)
{
    REQUIRE(!is_torn_down, "a queue was read during the library's teardown");
}

uint32_t fi_version(void)
{
    return rules.version ? rules.version : REAL(fi_version, "FABRIC_1.0")();
}

const char *fi_strerror(int error)
{
    return REAL(fi_strerror, "FABRIC_1.0")(error);
}

struct fi_info *fi_dupinfo(const struct fi_info *info)
{
    return REAL(fi_dupinfo, "FABRIC_1.3")(info);
}

void fi_freeinfo(struct fi_info *info)
{
    REAL(fi_freeinfo, "FABRIC_1.3")(info);
}

static void rename_to(char **name, const char *text)
{
    free(*name);
    *name = strdup(text);
}

/* It has atomics if `caps` asks for them, and lasts for ever. */
struct fi_info *real_offer(uint64_t caps)
{
    static struct fi_info *offers[2];
    struct fi_info **offer = &offers[(caps & FI_ATOMIC) != 0];
    LOCK_LISTS;
    if (!*offer) {
        struct fi_info *hints = fi_allocinfo();
        hints->caps = FI_MSG | FI_RMA | (caps & FI_ATOMIC);
        hints->ep_attr->type = FI_EP_RDM;
        hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
        hints->domain_attr->threading = FI_THREAD_SAFE;
        rename_to(&hints->fabric_attr->prov_name, "tcp;ofi_rxm");
        int status = REAL(fi_getinfo, "FABRIC_1.3")(FI_VERSION(1, 17), "127.0.0.1", NULL, FI_SOURCE,
                                                    hints, offer);
        REQUIRE(status == 0, "libfabric lacks tcp;ofi_rxm on loopback");
        fi_freeinfo(hints);
    }
    return *offer;
}

int fi_getinfo(uint32_t version, const char *, const char *, uint64_t, const struct fi_info *hints,
               struct fi_info **out)
{
    REQUIRE(version >= FI_VERSION(1, 18) || version == fi_version(),
            "an API before 1.18 was asked for, which turns off efa's RDMA");
    const uint64_t mode = advertised.context2 * FI_CONTEXT2;
    const int mr_mode = advertised.local * FI_MR_LOCAL | advertised.virt_addr * FI_MR_VIRT_ADDR |
                        advertised.allocated * FI_MR_ALLOCATED |
                        advertised.prov_key * FI_MR_PROV_KEY | advertised.endpoint * FI_MR_ENDPOINT;
    const uint64_t hmem = hints->caps & FI_HMEM;
    if (hmem && !(rules.hmem && (hints->domain_attr->mr_mode & FI_MR_HMEM)))
        return -FI_ENODATA;
    REQUIRE(!hmem || rules.version < FI_VERSION(1, 20) || version >= FI_VERSION(1, 20),
            "no dma-buf before API 1.20");
    const char *wanted = hints->fabric_attr->prov_name;
    if ((mode & ~hints->mode) || (mr_mode & ~hints->domain_attr->mr_mode) ||
        (wanted && strcmp(wanted, rules.name) != 0))
        return -FI_ENODATA;

    struct fi_info *offer = *out = fi_dupinfo(real_offer(hints->caps));
    rename_to(&offer->fabric_attr->prov_name, rules.name);
    /* Such as cxi0, which Slingshot's variables name. */
    free(offer->domain_attr->name);
    REQUIRE(asprintf(&offer->domain_attr->name, "%s0", rules.name) > 0, "no memory");
    offer->mode = offer->tx_attr->mode = offer->rx_attr->mode = mode;
    offer->caps |= hmem;
    offer->domain_attr->mr_mode = mr_mode;
    offer->domain_attr->mr_key_size = advertised.key_size;
    offer->domain_attr->ep_cnt = advertised.contexts;
    offer->ep_attr->max_msg_size = advertised.max_msg_size;
    offer->tx_attr->inject_size = advertised.inject_size;
    offer->tx_attr->op_flags = hints->tx_attr->op_flags;
    offer->tx_attr->size = offer->rx_attr->size = advertised.depth;
    offer_each_nic(out);
    return 0;
}

int fi_fabric(struct fi_fabric_attr *, struct fid_fabric **out, void *context)
{
    struct fid_fabric *real;
    int status = REAL(fi_fabric, "FABRIC_1.1")(real_offer(0)->fabric_attr, &real, context);
    return status ? status : wrap_fabric(real, out);
}
