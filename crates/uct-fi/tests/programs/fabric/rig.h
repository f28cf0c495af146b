/* What the cases share: an endpoint with its queue, and a second process to talk to. */
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition, 0))
#define GIVES(expected, call) expect(__FILE__, __LINE__, #call, (expected), (call))
#define OK(call) GIVES(0, call)
/* Repeats a call for as long as there is no room for it. */
#define RETRY(call) \
    for (ssize_t result_; (result_ = (call)) != 0; progress()) GIVES(-FI_EAGAIN, result_)
#define CONTEXT(number) ((void *)(uintptr_t)(number))
/* Defines a case, which `main` finds by its name. */
#define CASE(name) \
    static void name(void); \
    __attribute__((constructor)) static void add_##name(void) { add_case(#name, name); } \
    static void name(void)

enum { NAME_LEN = 64, EAGER = 1000, LONG = 300000 };

struct side {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_cntr *counter;
    struct fid_ep *ep;
    char name[NAME_LEN];
    fi_addr_t self, peer;
};

struct completion {
    struct fi_cq_err_entry entry;
    fi_addr_t source;
    char cause[200];
};

extern struct side me;
/* In the first process, the id of the second. There it is zero. */
extern pid_t child;

_Noreturn void fail(const char *file, int line, const char *what, long value);
void expect(const char *file, int line, const char *what, long expected, long value);
void add_case(const char *name, void (*run)(void));

struct fi_info *usual_hints(void);
int get_info(const struct fi_info *hints, struct fi_info **info);
/* Opens `me`, with these flags on its queue. Its counter counts all operations. */
void open_side(uint64_t queue_flags);
void close_side(void);
/* Goes on as two processes that each have the other's address, and returns true in the first. */
bool split(uint64_t queue_flags);
void kill_child(void);

/* Each of these meets the same call in the other process. Only `barrier` progresses meanwhile. */
void trade(void *bytes, size_t len);
void idle_barrier(void);
void barrier(void);

void progress(void);
struct completion next(void);
/* The next completion, which must be of this context and have this error number, or zero. */
struct completion finish(long context, int error);
void expect_nothing(void);

unsigned char *pattern(unsigned seed, size_t len);
bool holds(const void *bytes, unsigned seed, size_t len);
double seconds(clockid_t clock);
