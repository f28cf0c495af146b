/* Hints, addresses and arguments, in one process. */
#include "rig.h"

#include <glob.h>

static int outcome(void (*change)(struct fi_info *)) {
    struct fi_info *hints = usual_hints(), *info = NULL;
    change(hints);
    int result = get_info(hints, &info);
    CHECK(result != 0 || (strcmp(info->fabric_attr->prov_name, "uct") == 0 && !info->next && (hints->caps & ~info->caps) == 0));
    fi_freeinfo(info);
    fi_freeinfo(hints);
    return result;
}

static void gpu(struct fi_info *hints) { hints->caps |= FI_HMEM; }
static void connected(struct fi_info *hints) { hints->ep_attr->type = FI_EP_MSG; }
static void datagrams(struct fi_info *hints) { hints->ep_attr->type = FI_EP_DGRAM; }
static void automatic(struct fi_info *hints) { hints->domain_attr->data_progress = FI_PROGRESS_AUTO; }
static void own_keys(struct fi_info *hints) { hints->domain_attr->mr_mode = FI_MR_ALLOCATED; }
static void wide_data(struct fi_info *hints) { hints->domain_attr->cq_data_size = 8; }
static void all_in_order(struct fi_info *hints) { hints->tx_attr->msg_order = FI_ORDER_SAW; }
static void sockets(struct fi_info *hints) { hints->addr_format = FI_SOCKADDR_IN; }
static void other_domain(struct fi_info *hints) { hints->domain_attr->name = strdup("eth0"); }
static void only_tags(struct fi_info *hints) { hints->caps = FI_TAGGED, hints->domain_attr->mr_mode = 0; }
static void offsets(struct fi_info *hints) { hints->domain_attr->mr_mode &= ~FI_MR_VIRT_ADDR; }

CASE(only_hints_that_work_are_met) {
    void (*const refused[])(struct fi_info *) = {gpu, connected, datagrams, own_keys, wide_data, all_in_order, sockets, other_domain};
    for (size_t i = 0; i < sizeof refused / sizeof *refused; i++) GIVES(-FI_ENODATA, outcome(refused[i]));
    OK(outcome(only_tags));
    OK(outcome(offsets));
    OK(outcome(automatic));

    struct fi_info *info, *again;
    OK(get_info(usual_hints(), &info));
    CHECK(info->src_addrlen == NAME_LEN && info->src_addr);
    info->dest_addr = pattern(1, NAME_LEN), info->dest_addrlen = NAME_LEN;
    OK(get_info(info, &again));
    CHECK(again->dest_addrlen == NAME_LEN && holds(again->dest_addr, 1, NAME_LEN));
    info->dest_addrlen = 16;
    GIVES(-FI_ENODATA, get_info(info, &again));
}

static size_t open_fds(void) {
    glob_t found;
    OK(glob("/proc/self/fd/*", 0, NULL, &found));
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

CASE(many_addresses_open_nothing) {
    enum { COUNT = 100000 };
    static char names[COUNT][NAME_LEN];
    static fi_addr_t addresses[COUNT];
    struct fid_ep *other;
    char found[NAME_LEN];
    size_t len = NAME_LEN;
    open_side(0);
    OK(fi_endpoint(me.domain, me.info, &other, NULL));
    for (int i = 0; i < COUNT; i++) OK(fi_getname(&other->fid, names[i], &len));
    size_t before = open_fds();
    GIVES(COUNT, fi_av_insert(me.av, names, COUNT, addresses, 0, NULL));
    progress();
    CHECK(open_fds() == before && addresses[0] == 1 && addresses[COUNT - 1] == COUNT);
    OK(fi_av_lookup(me.av, COUNT, found, &len));
    CHECK(memcmp(found, names[0], NAME_LEN) == 0);

    OK(fi_av_remove(me.av, addresses, COUNT, 0));
    GIVES(-FI_EINVAL, fi_av_lookup(me.av, 1, found, &len));
    GIVES(-FI_EINVAL, fi_tinject(me.ep, "", 0, 1, 0));
    names[0][20] ^= 1;
    int errors[2];
    GIVES(1, fi_av_insert(me.av, names, 2, addresses, FI_SYNC_ERR, errors));
    CHECK(addresses[0] == FI_ADDR_NOTAVAIL && errors[0] == FI_EINVAL && addresses[1] == 1 && errors[1] == 0);
    OK(fi_close(&other->fid));
}

CASE(bad_arguments_are_refused) {
    static char bytes[LONG];
    struct iovec many[1000] = {0}, huge[] = {{bytes, SIZE_MAX / 2}, {bytes, SIZE_MAX / 2}};
    struct fid_ep *unbound;
    size_t len = 10;
    open_side(0);
    GIVES(-FI_EINVAL, fi_tsend(me.ep, NULL, 1, NULL, me.self, 0, NULL));
    GIVES(-FI_EINVAL, fi_tsend(me.ep, bytes, 1, NULL, FI_ADDR_UNSPEC, 0, NULL));
    GIVES(-FI_EINVAL, fi_trecv(me.ep, bytes, 1, NULL, 77, 0, 0, NULL));
    GIVES(-FI_EINVAL, fi_sendv(me.ep, many, NULL, me.info->tx_attr->iov_limit + 1, me.self, NULL));
    GIVES(-FI_EMSGSIZE, fi_recvv(me.ep, huge, NULL, 2, me.self, NULL));
    GIVES(-FI_EMSGSIZE, fi_inject(me.ep, bytes, me.info->tx_attr->inject_size + 1, me.self));
    GIVES(-FI_EBADFLAGS, fi_sendmsg(me.ep, &(struct fi_msg){0}, FI_FENCE));
    GIVES(-FI_EINVAL, fi_sendmsg(me.ep, NULL, 0));
    GIVES(-FI_ETOOSMALL, fi_getname(&me.ep->fid, bytes, &len));
    GIVES(NAME_LEN, len);
    GIVES(-FI_ENOSYS, fi_scalable_ep(me.domain, me.info, &unbound, NULL));
    GIVES(-FI_EBUSY, fi_close(&me.cq->fid));
    GIVES(-FI_EBUSY, fi_close(&me.domain->fid));

    OK(fi_endpoint(me.domain, me.info, &unbound, NULL));
    GIVES(-FI_EOPBADSTATE, fi_send(unbound, bytes, 1, NULL, me.self, NULL));
    GIVES(-FI_EOPBADSTATE, fi_recv(unbound, bytes, 1, NULL, FI_ADDR_UNSPEC, NULL));
    GIVES(-FI_ENOAV, fi_enable(unbound));
    GIVES(-FI_EINVAL, fi_ep_bind(unbound, &me.domain->fid, 0));
    OK(fi_close(&unbound->fid));
    expect_nothing();
}
