/* Sleep, threads, and peers that end. */
#include "rig.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

enum { THREADS = 4, ROUNDS = 300 };

static char bytes[LONG];

static void *interrupt(void *unused) {
    poll(NULL, 0, 50);
    OK(fi_cq_signal(me.cq));
    return unused;
}

CASE(a_wait_sleeps_until_its_message) {
    if (split(0)) {
        for (int tag = 0; tag < 3; tag++) {
            poll(NULL, 0, tag ? 1000 : 0);
            OK(fi_tsend(me.ep, "", 0, NULL, me.peer, tag, NULL));
            finish(0, 0);
        }
        return;
    }
    for (int tag = 0; tag < 3; tag++) OK(fi_trecv(me.ep, NULL, 0, NULL, me.peer, tag, 0, CONTEXT(tag)));
    finish(0, 0);
    double before = seconds(CLOCK_PROCESS_CPUTIME_ID);
    finish(1, 0);
    struct pollfd wait = {.events = POLLIN};
    struct fid *queue = &me.cq->fid;
    OK(fi_control(queue, FI_GETWAIT, &wait.fd));
    while (fi_cq_read(me.cq, NULL, 0) == -FI_EAGAIN) {
        if (fi_trywait(me.fabric, &queue, 1) == 0) GIVES(1, poll(&wait, 1, 30000));
    }
    finish(2, 0);
    CHECK(seconds(CLOCK_PROCESS_CPUTIME_ID) - before < 0.5);

    pthread_t thread;
    OK(pthread_create(&thread, NULL, interrupt, NULL));
    GIVES(-FI_EAGAIN, fi_cq_sread(me.cq, bytes, 1, NULL, -1));
    OK(pthread_join(thread, NULL));
}

/* Whichever thread reads a completion counts it for the thread whose it is. */
static void *converse(void *tag) {
    static atomic_int finished[THREADS];
    atomic_int *own = &finished[(long)tag];
    for (int round = 0; round < ROUNDS; round++) {
        int answer = -1;
        OK(fi_trecv(me.ep, &answer, sizeof answer, NULL, me.peer, (long)tag, 0, own));
        OK(fi_tsend(me.ep, &round, sizeof round, NULL, me.peer, (long)tag, own));
        while (*own < 2 * round + 2) {
            struct fi_cq_tagged_entry entry;
            ssize_t count = (long)tag % 2 ? fi_cq_read(me.cq, &entry, 1) : fi_cq_sread(me.cq, &entry, 1, NULL, 1);
            if (count == 1) ++*(atomic_int *)entry.op_context;
            else GIVES(-FI_EAGAIN, count);
        }
        CHECK(answer == round);
    }
    return NULL;
}

CASE(threads_share_an_endpoint) {
    pthread_t threads[THREADS];
    split(0);
    for (long i = 0; i < THREADS; i++) OK(pthread_create(&threads[i], NULL, converse, CONTEXT(i)));
    for (int i = 0; i < THREADS; i++) OK(pthread_join(threads[i], NULL));
}

CASE(a_dead_peer_gives_error_completions) {
    if (!split(0)) {
        OK(fi_tsend(me.ep, "last", 5, NULL, me.peer, 1, NULL));
        finish(0, 0);
        barrier();
        idle_barrier();
        pause();
    }
    barrier();
    idle_barrier();
    OK(fi_trecv(me.ep, bytes, 1, NULL, FI_ADDR_UNSPEC, 9, 0, CONTEXT(9)));
    OK(fi_trecv(me.ep, bytes, 1, NULL, me.peer, 2, 0, CONTEXT(1)));
    OK(fi_tsend(me.ep, bytes, LONG, NULL, me.peer, 3, CONTEXT(2)));
    OK(fi_write(me.ep, bytes, 8, NULL, me.peer, 0, 1, CONTEXT(4)));
    kill_child();
    long failed = 0;
    for (int i = 0; i < 3; i++) {
        struct completion done = next();
        CHECK(done.entry.err == FI_ECONNRESET && strstr(done.cause, "died"));
        failed += (long)done.entry.op_context;
    }
    GIVES(1 + 2 + 4, failed);

    OK(fi_tsend(me.ep, bytes, 1, NULL, me.peer, 3, CONTEXT(5)));
    finish(5, FI_ECONNRESET);
    OK(fi_trecv(me.ep, bytes, 1, NULL, me.peer, 2, 0, CONTEXT(6)));
    finish(6, FI_ECONNRESET);
    GIVES(-FI_ECONNRESET, fi_tinject(me.ep, bytes, 1, me.peer, 3));
    OK(fi_trecv(me.ep, bytes, 5, NULL, me.peer, 1, 0, CONTEXT(7)));
    CHECK(finish(7, 0).source == me.peer && strcmp(bytes, "last") == 0);
    RETRY(fi_tinject(me.ep, "", 0, me.self, 9));
    finish(9, 0);
}

CASE(a_receive_from_a_closed_peer_stays_until_it_is_cancelled) {
    if (!split(0)) {
        OK(fi_tsend(me.ep, "", 0, NULL, me.peer, 0, NULL));
        finish(0, 0);
        barrier();
        close_side();
        barrier();
        return;
    }
    for (int tag = 0; tag < 2; tag++) OK(fi_trecv(me.ep, NULL, 0, NULL, me.peer, tag, 0, CONTEXT(tag)));
    finish(0, 0);
    barrier();
    barrier();
    while (fi_tinject(me.ep, "", 0, me.peer, 0) != -FI_ENOTCONN) progress();
    OK(fi_trecv(me.ep, NULL, 0, NULL, me.peer, 2, 0, CONTEXT(2)));
    expect_nothing();
    for (int tag = 1; tag < 3; tag++) {
        OK(fi_cancel(&me.ep->fid, CONTEXT(tag)));
        finish(tag, FI_ECANCELED);
    }
}

CASE(a_progress_thread_receives_while_its_owner_computes) {
    OK(setenv("UCT_PROGRESS_THREAD", "yes", 1));
    if (split(0)) {
        OK(fi_tsend(me.ep, pattern(1, LONG), LONG, NULL, me.peer, 1, CONTEXT(1)));
        finish(1, 0);
        idle_barrier();
        return;
    }
    OK(fi_trecv(me.ep, bytes, LONG, NULL, FI_ADDR_UNSPEC, 1, 0, CONTEXT(2)));
    idle_barrier();
    finish(2, 0);
    CHECK(holds(bytes, 1, LONG));
    double before = seconds(CLOCK_PROCESS_CPUTIME_ID);
    poll(NULL, 0, 500);
    CHECK(seconds(CLOCK_PROCESS_CPUTIME_ID) - before < 0.1);
}

CASE(reading_the_errors_of_a_counter_hides_no_success) {
    open_side(0);
    struct fid *counter = &me.counter->fid;
    OK(fi_cntr_add(me.counter, 1));
    GIVES(0, fi_cntr_readerr(me.counter));
    GIVES(-FI_EAGAIN, fi_trywait(me.fabric, &counter, 1));
}
