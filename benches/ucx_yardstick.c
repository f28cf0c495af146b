/* UCX doing the work that README.md beside this file defines. `cargo xtask bench` builds and runs it.
 *
 *   echo ITERATIONS | ucx_yardstick TEST TRANSPORT SIZE [--fresh]
 *
 * Each line of input starts a run in new processes, which prints one line of JSON with its "ns_per_op".
 * One program serves many runs because loading UCX takes several times as long as a run.
 */
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <ucm/api/ucm.h>
#include <ucp/api/ucp.h>
#include <ucs/datastruct/mpool.h>
#include <ucs/memory/rcache.h>
#include <uct/api/uct.h>

/* UCX dictates the parameters of its callbacks. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

#define OK(call) check((call), #call)
#define IS(name) (strcmp(test, name) == 0)
enum { BLOB = 2048, MAX_WINDOW = 32, WINDOW_BYTES = 64 << 20, MAX_SECONDS = 60 };

static const char *test, *transport;
static size_t size, stride, window = 1; /* each of the `window` messages in flight has its own buffers */
static long iterations;
static int fresh; /* the tag tests write each source and read each sink */
static int side, control; /* side 0 starts the exchange and reports */
static char *source, *sink;
static uint64_t sent, received;

_Noreturn static void die(const char *what) { fprintf(stderr, "ucx_yardstick: %s\n", what); exit(1); }

static void check(ucs_status_t status, const char *call) {
    if (status >= 0) return;
    fprintf(stderr, "ucx_yardstick: %s: %s\n", call, ucs_status_string(status));
    exit(1);
}

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1e9 + t.tv_nsec;
}

/* Nanoseconds per iteration of `run`, after a warm-up a tenth as long. */
static double measure(void (*run)(long)) {
    run(iterations / 10 + 1);
    double start = now();
    run(iterations);
    return (now() - start) / iterations;
}

static char *private_buffer(size_t length) {
    char *buffer = aligned_alloc(getpagesize(), roundup(length, getpagesize()));
    if (!buffer) die("out of memory");
    return memset(buffer, 1, length);
}

/* Forks, and pins the two sides to the first two allowed CPUs. */
static void split(void) {
    int pair[2], cpu = -1;
    cpu_set_t cpus;
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair)) die("socketpair");
    side = fork() == 0;
    if (side) prctl(PR_SET_PDEATHSIG, SIGKILL);
    control = pair[side];
    close(pair[!side]);
    sched_getaffinity(0, sizeof cpus, &cpus);
    if (CPU_COUNT(&cpus) < 2) die("needs two CPUs");
    for (int found = 0; found <= side; found += CPU_ISSET(++cpu, &cpus) != 0) {}
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
    stride = (size + 63) & ~(size_t)63;
    source = private_buffer(window * stride);
    sink = private_buffer(window * stride);
}

/* Trades `blob` for the other side's, calling `idle` meanwhile. */
static void swap(void *blob, size_t length, void (*idle)(void)) {
    char byte;
    if (write(control, blob, length) != (ssize_t)length) die("peer gone");
    while (idle && recv(control, &byte, 1, MSG_PEEK | MSG_DONTWAIT) < 0)
        for (int i = 0; i < 1000; i++) idle();
    if (recv(control, blob, length, MSG_WAITALL) != (ssize_t)length) die("peer gone");
}

static void barrier(void (*idle)(void)) { char byte = 0; swap(&byte, 1, idle); }

/* ---- UCT: active messages and put ---- */

static uct_component_h component;
static uct_md_h md;
static uct_worker_h worker;
static uct_iface_h iface;
static uct_iface_attr_t attr;
static uct_ep_h ep;
static uint64_t remote;
static uct_rkey_bundle_t rkey;

static void progress(void) { uct_worker_progress(worker); }

static ucs_status_t on_message(void *arg, void *data, size_t length, unsigned flags) {
    memcpy(sink, data, length);
    if (*(uint64_t *)sink != received++) die("message out of order");
    return UCS_OK;
}

static size_t pack(void *destination, void *arg) { memcpy(destination, source, size); return size; }

static void open_uct(void) {
    uct_component_h *components;
    unsigned count;
    OK(uct_query_components(&components, &count));
    for (unsigned i = 0; i < count; i++) {
        uct_component_attr_t a = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME};
        OK(uct_component_query(components[i], &a));
        if (strcmp(a.name, transport) == 0) component = components[i];
    }
    if (!component) die("unknown transport");

    uct_md_config_t *md_config;
    uct_iface_config_t *config;
    ucs_async_context_t *async;
    uct_iface_params_t params = {
        .field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE,
        .open_mode = UCT_IFACE_OPEN_MODE_DEVICE,
        .mode.device = {transport, strcmp(transport, "tcp") ? "memory" : "lo"}};
    OK(uct_md_config_read(component, NULL, NULL, &md_config));
    OK(uct_md_open(component, transport, md_config, &md));
    OK(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, &async));
    OK(uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker));
    OK(uct_md_iface_config_read(md, transport, NULL, NULL, &config));
    OK(uct_iface_open(md, worker, &params, config, &iface));
    OK(uct_iface_query(iface, &attr));
    if (attr.cap.flags & UCT_IFACE_FLAG_AM_BCOPY) OK(uct_iface_set_am_handler(iface, 0, on_message, NULL, 0));
    uct_iface_progress_enable(iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);

    struct { char device[BLOB], iface[BLOB]; } address = {0};
    OK(uct_iface_get_device_address(iface, (void *)address.device));
    OK(uct_iface_get_address(iface, (void *)address.iface));
    swap(&address, sizeof address, NULL);
    uct_ep_params_t ep_params = {
        .field_mask = UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR,
        .iface = iface, .dev_addr = (void *)address.device, .iface_addr = (void *)address.iface};
    OK(uct_ep_create(&ep_params, &ep));
    barrier(progress);
}

static inline void send_message(size_t length) {
    ssize_t status;
    *(uint64_t *)source = sent;
    do {
        status = length <= attr.cap.am.max_short ? uct_ep_am_short(ep, 0, sent, source + 8, length - 8)
                                                 : uct_ep_am_bcopy(ep, 0, pack, NULL, 0);
        if (status == UCS_ERR_NO_RESOURCE) progress();
    } while (status == UCS_ERR_NO_RESOURCE);
    if (status < 0) check(status, "send");
    sent++;
}

static inline void await_messages(long count) {
    static uint64_t awaited;
    for (awaited += count; received < awaited;) progress();
}

static void am_lat(long count) {
    while (count--) {
        if (side == 0) send_message(size);
        await_messages(1);
        if (side == 1) send_message(size);
    }
}

static void am_bw(long count) {
    if (side == 0) {
        while (count--) send_message(size);
        await_messages(1);
    } else {
        await_messages(count);
        send_message(8);
    }
}

static void share_region(void) {
    struct { uint64_t address; char key[BLOB]; } region = {.address = (uintptr_t)sink};
    uct_md_attr_t md_attr;
    OK(uct_md_query(md, &md_attr));
    if (md_attr.cap.flags & UCT_MD_FLAG_ALLOC) {
        uct_allocated_memory_t memory;
        OK(uct_iface_mem_alloc(iface, size, UCT_MD_MEM_ACCESS_ALL, "region", &memory));
        OK(uct_md_mkey_pack(md, memory.memh, region.key));
        region.address = (uintptr_t)memset(memory.address, 0, size);
    }
    swap(&region, sizeof region, progress);
    remote = region.address;
    if (md_attr.cap.flags & UCT_MD_FLAG_ALLOC) OK(uct_rkey_unpack(component, region.key, &rkey));
}

static void put_bw(long count) {
    uct_iov_t iov = {source, size, UCT_MEM_HANDLE_NULL, 0, 1};
    ucs_status_t status;
    while (side == 0 && count--) {
        do {
            status = size <= attr.cap.put.max_short ? uct_ep_put_short(ep, source, size, remote, rkey.rkey)
                                                    : uct_ep_put_zcopy(ep, &iov, 1, remote, rkey.rkey, NULL);
            if (status != UCS_OK) progress();
        } while (status == UCS_ERR_NO_RESOURCE);
        if (status < 0) check(status, "put");
    }
    while (side == 0 && uct_iface_flush(iface, 0, NULL) != UCS_OK) progress();
    barrier(strcmp(transport, "tcp") ? NULL : progress);
}

/* ---- UCP: tagged messages between private buffers ---- */

static ucp_worker_h ucp_worker;
static ucp_ep_h ucp_ep;
static const ucp_request_param_t plain;

static void ucp_progress(void) { ucp_worker_progress(ucp_worker); }

static void open_ucp(void) {
    ucp_config_t *config;
    ucp_context_h context;
    ucp_address_t *own;
    size_t length;
    char address[BLOB] = {0};
    int tcp = strcmp(transport, "tcp") == 0;
    OK(ucp_config_read(NULL, NULL, &config));
    OK(ucp_config_modify(config, "TLS", tcp ? "tcp" : "sm"));
    if (tcp) OK(ucp_config_modify(config, "NET_DEVICES", "lo"));
    OK(ucp_init(&(ucp_params_t){.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG}, config, &context));
    OK(ucp_worker_create(context, &(ucp_worker_params_t){0}, &ucp_worker));
    OK(ucp_worker_get_address(ucp_worker, &own, &length));
    if (length > BLOB) die("address too long");
    memcpy(address, own, length);
    swap(address, BLOB, NULL);
    OK(ucp_ep_create(ucp_worker, &(ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                                    .address = (void *)address}, &ucp_ep));
}

static inline void finish(void *request) {
    if (!request) return;
    if (UCS_PTR_IS_ERR(request)) check(UCS_PTR_STATUS(request), "tag operation");
    while (ucp_request_check_status(request) == UCS_INPROGRESS) ucp_progress();
    OK(ucp_request_check_status(request));
    ucp_request_free(request);
}

static inline void *tag_send(size_t slot, size_t length) {
    if (fresh) memset(source + slot * stride, (int)++sent, length);
    return ucp_tag_send_nbx(ucp_ep, source + slot * stride, length, 7, &plain);
}

static inline void *tag_recv(size_t slot, size_t length) {
    return ucp_tag_recv_nbx(ucp_worker, sink + slot * stride, length, 7, -1, &plain);
}

static inline void read_sink(size_t slot) {
    const volatile char *bytes = sink + slot * stride;
    for (size_t at = 0; fresh && at < size; at += 64) received += bytes[at];
}

static void tag_lat(long count) {
    while (count--) {
        if (side == 0) finish(tag_send(0, size));
        finish(tag_recv(0, size));
        read_sink(0);
        if (side == 1) finish(tag_send(0, size));
    }
}

static void tag_bw(long count) {
    void *requests[MAX_WINDOW] = {0};
    for (long i = 0, slot = 0; i < count + (long)window; i++, slot = slot + 1 < (long)window ? slot + 1 : 0) {
        finish(requests[slot]);
        if (side == 1 && i >= (long)window && i - (long)window < count) read_sink(slot);
        requests[slot] = i >= count ? NULL : side == 0 ? tag_send(slot, size) : tag_recv(slot, size);
    }
    finish(side == 0 ? tag_recv(0, 8) : tag_send(0, 8));
}

/* ---- UCS: one process; SIZE counts regions or objects ---- */

static ucs_rcache_t *rcache;
static ucs_mpool_t pool;
static char *arena;
static size_t page;
enum { REGION = 64 << 10, OBJECT = 256 };

static ucs_status_t no_reg(void *c, ucs_rcache_t *r, void *a, ucs_rcache_region_t *region, uint16_t f) { return UCS_OK; }
static void no_dereg(void *c, ucs_rcache_t *r, ucs_rcache_region_t *region) {}
static void no_merge(void *c, ucs_rcache_t *r, void *a, ucs_rcache_region_t *region) {}
static void no_dump(void *c, ucs_rcache_t *r, ucs_rcache_region_t *region, char *text, size_t max) { *text = 0; }

static inline void touch_region(size_t index) {
    ucs_rcache_region_t *region;
    OK(ucs_rcache_get(rcache, arena + index * 2 * REGION, REGION, page, PROT_READ | PROT_WRITE, NULL, &region));
    ucs_rcache_region_put(rcache, region);
}

static void open_rcache(void) {
    static const ucs_rcache_ops_t ops = {no_reg, no_dereg, no_merge, no_dump};
    ucs_rcache_params_t params = {
        .region_struct_size = sizeof(ucs_rcache_region_t), .ucm_events = UCM_EVENT_VM_UNMAPPED, .ops = &ops,
        .flags = UCS_RCACHE_FLAG_NO_PFN_CHECK, .max_regions = -1, .max_size = -1, .max_unreleased = -1};
    arena = mmap(NULL, size * 2 * REGION, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (arena == MAP_FAILED) die("out of memory");
    page = getpagesize();
    OK(ucs_rcache_create(&params, "yardstick", NULL, &rcache));
    for (size_t i = 0; i < size; i++) touch_region(i);
}

static void rcache_hit(long count) {
    for (uint64_t state = 1; count--;) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        touch_region((state >> 32) * size >> 32);
    }
}

static void open_mpool(void) {
    static const ucs_mpool_ops_t ops = {.chunk_alloc = ucs_mpool_chunk_mmap, .chunk_release = ucs_mpool_chunk_munmap};
    ucs_mpool_params_t params;
    ucs_mpool_params_reset(&params);
    params.elem_size = OBJECT, params.alignment = 64, params.ops = &ops, params.name = "yardstick";
    OK(ucs_mpool_init(&params, &pool));
}

static void mpool(long count) {
    void *held[size];
    for (; count > 0; count -= size) {
        for (size_t i = 0; i < size; i++) *(volatile char *)(held[i] = ucs_mpool_get(&pool)) = 1;
        for (size_t i = 0; i < size; i++) ucs_mpool_put(held[i]);
    }
}

/* ---- The runs ---- */

_Noreturn static void run_test(void) {
    double ns;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(MAX_SECONDS);
    if (IS("rcache_hit")) {
        open_rcache();
        ns = measure(rcache_hit);
    } else if (IS("mpool")) {
        open_mpool();
        ns = measure(mpool);
    } else if (size < 8) {
        die("SIZE must be at least 8");
    } else if (IS("tag_lat") || IS("tag_bw")) {
        if (IS("tag_bw")) window = MAX(2, MIN(MAX_WINDOW, WINDOW_BYTES / size));
        split(), open_ucp();
        ns = IS("tag_lat") ? measure(tag_lat) / 2 : measure(tag_bw);
        barrier(ucp_progress);
    } else if (IS("am_lat") || IS("am_bw")) {
        split(), open_uct();
        if (size > attr.cap.am.max_bcopy) die("SIZE is above this transport's limit");
        ns = IS("am_lat") ? measure(am_lat) / 2 : measure(am_bw);
        barrier(progress);
    } else if (IS("put_bw")) {
        split(), open_uct(), share_region();
        ns = measure(put_bw);
    } else {
        die("unknown test");
    }
    if (side == 0) {
        wait(NULL);
        printf("{\"version\":\"%s\",\"ns_per_op\":%.3f}\n", ucp_get_version_string(), ns);
    }
    fflush(stdout);
    _exit(0);
}

int main(int argc, char **argv) {
    fresh = argc == 5 && strcmp(argv[4], "--fresh") == 0;
    if (argc != 4 + fresh) die("usage: echo ITERATIONS | ucx_yardstick TEST TRANSPORT SIZE [--fresh]");
    test = argv[1], transport = argv[2], size = MAX(0, atol(argv[3]));
    while (scanf("%ld", &iterations) == 1) {
        if (size == 0 || iterations < 1) die("SIZE and ITERATIONS must be positive");
        int status;
        pid_t child = fork();
        if (child == 0) run_test();
        if (child < 0 || waitpid(child, &status, 0) < 0) die("cannot start a run");
        if (WIFSIGNALED(status)) die(WTERMSIG(status) == SIGALRM ? "the run took too long" : "the run crashed");
        if (WEXITSTATUS(status)) return 1;
    }
    return 0;
}
