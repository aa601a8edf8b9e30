/* Sends an empty write with completion data, which needs no key, to a port on loopback. */
#include <arpa/inet.h>
#include <assert.h>
#include <rdma/fabric.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct fid_ep *open_endpoint(const char *provider, struct fid_av **av, struct fid_cq **cq) {
    struct fi_info *hints = fi_allocinfo(), *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_ep *ep;
    hints->caps = FI_MSG | FI_RMA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->addr_format = FI_SOCKADDR_IN;
    hints->fabric_attr->prov_name = strdup(provider);
    assert(!fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", NULL, FI_SOURCE, hints, &info));
    assert(!fi_fabric(info->fabric_attr, &fabric, NULL));
    assert(!fi_domain(fabric, info, &domain, NULL));
    assert(!fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, av, NULL));
    assert(!fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_MSG}, cq, NULL));
    assert(!fi_endpoint(domain, info, &ep, NULL));
    assert(!fi_ep_bind(ep, &(*av)->fid, 0));
    assert(!fi_ep_bind(ep, &(*cq)->fid, FI_SEND | FI_RECV));
    assert(!fi_enable(ep));
    return ep;
}

int main(int argc, char **argv) {
    assert(argc == 3);
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_ep *ep = open_endpoint(argv[1], &av, &cq);
    struct sockaddr_in to = {.sin_family = AF_INET,
                             .sin_port = htons(atoi(argv[2])),
                             .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct fi_msg_rma message = {.msg_iov = &(struct iovec){0}, .rma_iov = &(struct fi_rma_iov){0}};
    assert(fi_av_insert(av, &to, 1, &message.addr, 0, NULL) == 1);
    bool sent = false;
    for (int polls_since = 0; polls_since < 200; polls_since += sent) {
        sent = sent || fi_writemsg(ep, &message, FI_REMOTE_CQ_DATA) == 0;
        fi_cq_read(cq, &(struct fi_cq_msg_entry){0}, 1);
        usleep(1000);
    }
    _exit(0);
}
