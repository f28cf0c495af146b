/* `fabric CASE` runs one case, and ends with 0 if it holds. */
#include "rig.h"

#include <poll.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>

enum { MAX_CASES = 100, MAX_SECONDS = 60 };

struct side me;
pid_t child;

static int control = -1, case_count;
static struct { const char *name; void (*run)(void); } cases[MAX_CASES];

void fail(const char *file, int line, const char *what, long value) {
    fprintf(stderr, "%s:%d: %s (%ld: %s)\n", file, line, what, value, fi_strerror(-value));
    exit(1);
}

void expect(const char *file, int line, const char *what, long expected, long value) {
    if (value != expected) fail(file, line, what, value);
}

void add_case(const char *name, void (*run)(void)) {
    CHECK(case_count < MAX_CASES);
    cases[case_count].name = name, cases[case_count++].run = run;
}

struct fi_info *usual_hints(void) {
    struct fi_info *hints = fi_allocinfo();
    hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->mr_mode = FI_MR_PROV_KEY | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED;
    hints->domain_attr->threading = FI_THREAD_SAFE;
    hints->fabric_attr->prov_name = strdup("uct");
    return hints;
}

int get_info(const struct fi_info *hints, struct fi_info **info) {
    return fi_getinfo(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), NULL, NULL, 0, hints, info);
}

void open_side(uint64_t queue_flags) {
    size_t len = NAME_LEN;
    OK(get_info(usual_hints(), &me.info));
    OK(fi_fabric(me.info->fabric_attr, &me.fabric, NULL));
    OK(fi_domain(me.fabric, me.info, &me.domain, NULL));
    OK(fi_av_open(me.domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &me.av, NULL));
    OK(fi_cq_open(me.domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD}, &me.cq, NULL));
    OK(fi_cntr_open(me.domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_UNSPEC}, &me.counter, NULL));
    OK(fi_endpoint(me.domain, me.info, &me.ep, NULL));
    OK(fi_ep_bind(me.ep, &me.av->fid, 0));
    OK(fi_ep_bind(me.ep, &me.cq->fid, FI_SEND | FI_RECV | queue_flags));
    OK(fi_ep_bind(me.ep, &me.counter->fid, FI_SEND | FI_RECV | FI_READ | FI_WRITE));
    OK(fi_enable(me.ep));
    OK(fi_getname(&me.ep->fid, me.name, &len));
    GIVES(1, fi_av_insert(me.av, me.name, 1, &me.self, 0, NULL));
}

void close_side(void) {
    struct fid *all[] = {&me.ep->fid, &me.counter->fid, &me.cq->fid, &me.av->fid, &me.domain->fid, &me.fabric->fid};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++) OK(fi_close(all[i]));
    me.ep = NULL;
}

bool split(uint64_t queue_flags) {
    int pair[2];
    char name[NAME_LEN];
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    child = fork();
    if (!child) prctl(PR_SET_PDEATHSIG, SIGKILL);
    control = pair[!child];
    close(pair[!!child]);
    open_side(queue_flags);
    trade(memcpy(name, me.name, NAME_LEN), NAME_LEN);
    GIVES(1, fi_av_insert(me.av, name, 1, &me.peer, 0, NULL));
    return child;
}

void kill_child(void) {
    OK(kill(child, SIGKILL));
    GIVES(child, waitpid(child, NULL, 0));
    child = 0, control = -1;
}

static void exchange(void *bytes, size_t len, bool progresses) {
    GIVES(len, write(control, bytes, len));
    while (progresses && poll(&(struct pollfd){control, POLLIN, 0}, 1, 0) == 0) progress();
    GIVES(len, recv(control, bytes, len, MSG_WAITALL));
}

void trade(void *bytes, size_t len) { exchange(bytes, len, false); }
void idle_barrier(void) { exchange(&(char){0}, 1, false); }
void barrier(void) { exchange(&(char){0}, 1, me.ep); }

void progress(void) { fi_cq_read(me.cq, NULL, 0); }

struct completion next(void) {
    struct completion done = {.source = FI_ADDR_NOTAVAIL};
    ssize_t count = fi_cq_sreadfrom(me.cq, &done.entry, 1, &done.source, NULL, 30000);
    if (count == -FI_EAVAIL) {
        count = fi_cq_readerr(me.cq, &done.entry, 0);
        fi_cq_strerror(me.cq, done.entry.prov_errno, done.entry.err_data, done.cause, sizeof done.cause);
    }
    GIVES(1, count);
    return done;
}

struct completion finish(long context, int error) {
    struct completion done = next();
    GIVES(-error, -done.entry.err);
    GIVES(context, (long)done.entry.op_context);
    return done;
}

void expect_nothing(void) { GIVES(-FI_EAGAIN, fi_cq_sread(me.cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, 30)); }

unsigned char *pattern(unsigned seed, size_t len) {
    unsigned char *bytes = malloc(len + 1);
    CHECK(bytes);
    for (size_t i = 0; i < len; i++) bytes[i] = (seed + i) * 2654435761u >> 24;
    return bytes;
}

bool holds(const void *bytes, unsigned seed, size_t len) {
    unsigned char *expected = pattern(seed, len);
    bool is_same = memcmp(bytes, expected, len) == 0;
    free(expected);
    return is_same;
}

double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    int found = 0, status = 0;
    CHECK(argc == 2);
    while (found < case_count && strcmp(cases[found].name, argv[1]) != 0) found++;
    CHECK(found < case_count);
    alarm(MAX_SECONDS);
    cases[found].run();
    if (control >= 0) barrier();
    if (me.ep) close_side();
    if (child) GIVES(child, waitpid(child, &status, 0));
    return status != 0;
}
