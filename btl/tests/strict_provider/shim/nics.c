/* Several NICs that have no IP address, as on an EC2 instance. */
#include "strict.h"

/* Replaces the offer with one for each name in STRICT_PROVIDER_NICS, if that is set. */
void offer_each_nic(struct fi_info **out)
{
    const char *list = getenv("STRICT_PROVIDER_NICS");
    if (!list)
        return;
    struct fi_info *model = *out;
    char *names = strdupa(list);
    while (names) {
        struct fi_info *offer = *out = fi_dupinfo(model);
        offer->addr_format = FI_ADDR_EFA;
        free(offer->domain_attr->name);
        REQUIRE(asprintf(&offer->domain_attr->name, "%s-rdm", strsep(&names, ",")) > 0, "no memory");
        out = &offer->next;
    }
    fi_freeinfo(model);
}
