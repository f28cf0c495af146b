/* Sends and receives. */
#include "rig.h"

#define TOP_TAG 0xfedcba9876543210

static unsigned char sink[5 << 20];

static void send_pattern(uint64_t tag, size_t len) {
    OK(fi_tsend(me.ep, pattern(tag, len), len, NULL, me.peer, tag, CONTEXT(tag)));
}

static ssize_t post_with(uint64_t flags, uint64_t tag, size_t len, long context) {
    struct iovec iov = {sink, len};
    struct fi_msg_tagged msg = {.msg_iov = &iov, .iov_count = 1, .addr = FI_ADDR_UNSPEC, .tag = tag, .context = CONTEXT(context)};
    return fi_trecvmsg(me.ep, &msg, flags);
}

static ssize_t send_with(uint64_t flags, uint64_t tag, void *bytes, size_t len) {
    struct iovec iov = {bytes, len};
    struct fi_msg_tagged msg = {.msg_iov = &iov, .iov_count = 1, .addr = me.peer, .tag = tag, .context = CONTEXT(tag)};
    return fi_tsendmsg(me.ep, &msg, flags);
}

static struct completion peek_until_found(uint64_t flags, uint64_t tag, long context) {
    for (;;) {
        OK(post_with(FI_PEEK | flags, tag, 0, context));
        struct completion done = next();
        if (done.entry.err != FI_ENOMSG) return done;
    }
}

CASE(messages_of_every_length_carry_their_tag_data_and_source) {
    bool sends = split(0);
    for (size_t len = 0; len <= sizeof sink; len = 3 * len + 1) {
        if (sends) {
            OK(fi_tsenddata(me.ep, pattern(len, len), len, NULL, len, me.peer, TOP_TAG + len, CONTEXT(1)));
            CHECK(finish(1, 0).entry.flags == (FI_SEND | FI_TAGGED));
            continue;
        }
        OK(fi_trecv(me.ep, sink, sizeof sink, NULL, FI_ADDR_UNSPEC, TOP_TAG, 0xffffffff, CONTEXT(2)));
        struct completion done = finish(2, 0);
        CHECK(done.entry.flags == (FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA) && done.source == me.peer);
        CHECK(done.entry.len == len && done.entry.data == len && done.entry.tag == TOP_TAG + len && holds(sink, len, len));
    }
}

CASE(vectors_are_gathered_and_scattered) {
    bool sends = split(0);
    for (size_t len = EAGER; len <= LONG; len += LONG - EAGER) {
        unsigned char *bytes = pattern(1, len);
        struct iovec out[] = {{bytes, 7}, {NULL, 0}, {bytes + 7, len - 7}}, in[] = {{sink + LONG, 500}, {sink, len}};
        OK(sends ? fi_sendv(me.ep, out, NULL, 3, me.peer, CONTEXT(1)) : fi_recvv(me.ep, in, NULL, 2, me.peer, CONTEXT(1)));
        struct completion done = finish(1, 0);
        CHECK(sends || (done.entry.len == len && holds(sink + LONG, 1, 500) && holds(sink, 501, len - 500)));
        free(bytes);
    }
}

CASE(tagged_and_untagged_messages_never_meet) {
    if (split(0)) {
        RETRY(fi_inject(me.ep, "plain", 6, me.peer));
        RETRY(fi_tinject(me.ep, "tagged", 7, me.peer, 0));
        return;
    }
    OK(fi_trecv(me.ep, sink, 9, NULL, FI_ADDR_UNSPEC, 0, -1, CONTEXT(1)));
    CHECK(finish(1, 0).entry.flags == (FI_RECV | FI_TAGGED) && strcmp((char *)sink, "tagged") == 0);
    OK(fi_recv(me.ep, sink, 9, NULL, FI_ADDR_UNSPEC, CONTEXT(2)));
    CHECK(finish(2, 0).entry.flags == (FI_RECV | FI_MSG) && strcmp((char *)sink, "plain") == 0);
}

CASE(a_directed_receive_takes_only_its_peer) {
    split(0);
    RETRY(fi_tinject(me.ep, "own", 4, me.self, 1));
    barrier();
    RETRY(fi_tinject(me.ep, "other", 6, me.peer, 1));
    OK(fi_trecv(me.ep, sink, 9, NULL, me.peer, 1, 0, CONTEXT(1)));
    CHECK(finish(1, 0).source == me.peer && strcmp((char *)sink, "other") == 0);
    OK(fi_trecv(me.ep, sink, 9, NULL, me.self, 1, 0, CONTEXT(2)));
    CHECK(finish(2, 0).source == me.self && strcmp((char *)sink, "own") == 0);
}

CASE(sends_before_the_connection_wait_in_order) {
    enum { COUNT = 300 };
    bool sends = split(0);
    for (int tag = 0; sends && tag < COUNT; tag++) {
        if (tag % 3 == 0) OK(fi_tinject(me.ep, pattern(tag, EAGER), EAGER, me.peer, tag));
        else send_pattern(tag, tag % 3 == 1 ? EAGER : LONG);
    }
    idle_barrier();
    for (int tag = 0; !sends && tag < COUNT; tag++) {
        OK(fi_trecv(me.ep, sink, LONG, NULL, FI_ADDR_UNSPEC, 0, -1, CONTEXT(tag)));
        struct completion done = finish(tag, 0);
        CHECK(done.entry.tag == (uint64_t)tag && holds(sink, tag, tag % 3 == 2 ? LONG : EAGER));
    }
    for (int i = 0; sends && i < COUNT / 3 * 2; i++) OK(next().entry.err);
}

CASE(injects_survive_the_close_of_their_endpoint) {
    enum { COUNT = 200 };
    if (split(0)) {
        for (int tag = 0; tag < COUNT; tag++) OK(fi_tinject(me.ep, pattern(tag, EAGER), EAGER, me.peer, tag));
        idle_barrier();
        close_side();
        return;
    }
    idle_barrier();
    for (int tag = 0; tag < COUNT; tag++) {
        OK(post_with(0, tag, EAGER, tag));
        finish(tag, 0);
        CHECK(holds(sink, tag, EAGER));
    }
}

/* A busy machine may take longer to connect than an inject waits, so the first one is given progress. */
CASE(an_inject_arrives_while_its_sender_computes) {
    bool sends = split(0);
    if (sends) {
        OK(fi_tinject(me.ep, "", 0, me.peer, 1));
        while (fi_cntr_read(me.counter) == 0) {}
        OK(fi_tinject(me.ep, "", 0, me.peer, 2));
    }
    for (int tag = 1; !sends && tag <= 2; tag++) {
        OK(post_with(0, tag, 0, tag));
        finish(tag, 0);
    }
    idle_barrier();
}

CASE(a_long_message_is_truncated_with_an_error) {
    bool sends = split(0);
    for (size_t len = EAGER; len <= LONG; len += LONG - EAGER) {
        if (sends) {
            send_pattern(1, len);
            finish(1, 0);
            continue;
        }
        OK(post_with(0, 1, len / 2, 2));
        struct fi_cq_err_entry entry = finish(2, FI_ETRUNC).entry;
        CHECK(entry.len == len / 2 && entry.olen == len / 2 && entry.tag == 1 && holds(sink, 1, len / 2) && !sink[len / 2]);
    }
    CHECK(sends || fi_cntr_readerr(me.counter) == 2);
}

CASE(a_receive_is_cancelled_until_it_has_its_message) {
    if (split(0)) {
        barrier();
        RETRY(fi_tinject(me.ep, "", 0, me.peer, 1));
        return;
    }
    OK(post_with(0, 1, 0, 1));
    OK(post_with(0, 1, 0, 2));
    OK(fi_cancel(&me.ep->fid, CONTEXT(1)));
    CHECK(finish(1, FI_ECANCELED).entry.flags == (FI_RECV | FI_TAGGED));
    barrier();
    OK(fi_cntr_wait(me.counter, 1, 30000));
    OK(fi_cancel(&me.ep->fid, CONTEXT(2)));
    finish(2, 0);
    expect_nothing();
}

CASE(messages_are_peeked_claimed_and_discarded) {
    bool sends = split(0);
    for (size_t len = EAGER; len <= LONG; len += LONG - EAGER, barrier()) {
        for (int tag = 1; sends && tag <= 3; tag++) send_pattern(tag, len);
        for (int tag = 1; sends && tag <= 3; tag++) OK(next().entry.err);
        if (sends) continue;
        CHECK(peek_until_found(0, 3, 9).entry.len == len);
        CHECK(peek_until_found(FI_CLAIM, 1, 1).source == me.peer);
        CHECK(peek_until_found(FI_CLAIM, 2, 2).entry.tag == 2);
        OK(peek_until_found(FI_DISCARD, 3, 9).entry.err);
        for (int tag = 1; tag <= 3; tag++) {
            OK(post_with(FI_PEEK, tag, 0, 9));
            finish(9, FI_ENOMSG);
        }
        OK(post_with(FI_CLAIM | FI_DISCARD, 0, 0, 2));
        finish(2, 0);
        OK(post_with(FI_CLAIM, 0, len, 1));
        CHECK(finish(1, 0).entry.len == len && holds(sink, 1, len));
        GIVES(-FI_EINVAL, post_with(FI_CLAIM, 0, len, 1));
    }
}

/* MPI_Dist_graph_create of MPICH 5 relies on it. */
CASE(a_peek_sees_only_what_progress_has_brought) {
    bool sends = split(0);
    OK(sends ? send_with(FI_MATCH_COMPLETE, 1, NULL, 0) : post_with(0, 1, 0, 1));
    finish(1, 0);
    barrier();
    idle_barrier();
    if (sends) OK(fi_tinject(me.ep, "", 0, me.peer, 2));
    idle_barrier();
    if (sends) return;
    OK(post_with(FI_PEEK, 2, 0, 2));
    finish(2, FI_ENOMSG);
    OK(peek_until_found(0, 2, 2).entry.err);
}

CASE(one_buffer_takes_many_messages) {
    const size_t lens[] = {10, LONG, 0, 50, 100, 70, LONG}, least = 16;
    if (split(0)) {
        for (int i = 0; i < 7; i++) {
            if (i == 2) barrier();
            OK(fi_send(me.ep, pattern(i, lens[i]), lens[i], NULL, me.peer, NULL));
        }
        for (int i = 0; i < 7; i++) finish(0, 0);
        return;
    }
    barrier();
    OK(fi_setopt(&me.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof least));
    /* The first and third are filled. The second is too short for its next message, the fourth for its only one. The last stays empty. */
    struct iovec buffers[] = {{sink, LONG + 70}, {sink + 2 * LONG, 150}, {sink + 3 * LONG, 70}, {sink + 4 * LONG, 90}, {sink + 5 * LONG, 90}};
    for (int i = 0; i < 5; i++) {
        struct fi_msg msg = {.msg_iov = &buffers[i], .iov_count = 1, .addr = FI_ADDR_UNSPEC, .context = CONTEXT(i)};
        OK(fi_recvmsg(me.ep, &msg, FI_MULTI_RECV));
    }
    bool is_released[5] = {0};
    const unsigned char *places[] = {sink, sink + 10, sink + 10 + LONG, sink + 10 + LONG, sink + 2 * LONG, sink + 3 * LONG, sink + 4 * LONG};
    for (int messages = 0, releases = 0; messages < 7 || releases < 4;) {
        struct fi_cq_err_entry entry = next().entry;
        CHECK(!is_released[(long)entry.op_context]);
        releases += is_released[(long)entry.op_context] = entry.flags & FI_MULTI_RECV;
        if (!(entry.flags & FI_RECV)) continue;
        int i = 0;
        while (i < 7 && lens[i] + (size_t)places[i] != entry.len + entry.olen + (size_t)entry.buf) i++;
        CHECK(i < 7 && holds(entry.buf, i, entry.len) && entry.err == (i == 6 ? FI_ETRUNC : 0));
        messages++;
    }
    OK(fi_cancel(&me.ep->fid, CONTEXT(4)));
    CHECK(finish(4, FI_ECANCELED).entry.flags & FI_MULTI_RECV);
}

CASE(selective_completion_queues_what_asks_and_counts_all) {
    bool sends = split(FI_SELECTIVE_COMPLETION);
    for (int tag = 1; tag <= 3; tag++) {
        uint64_t flags = tag == 2 ? FI_COMPLETION : 0;
        char byte = tag;
        OK(sends ? send_with(flags | FI_INJECT, tag, &byte, 1) : post_with(flags, tag, 1, tag));
    }
    OK(fi_cntr_wait(me.counter, 3, 30000));
    finish(2, 0);
    expect_nothing();
    CHECK(sends || sink[0] == 3);
    GIVES(-FI_ETIMEDOUT, fi_cntr_wait(me.counter, 4, 10));
}

CASE(a_send_can_wait_for_its_receive) {
    bool sends = split(0);
    if (sends) {
        OK(send_with(FI_MATCH_COMPLETE, 1, sink, 8));
        OK(send_with(FI_DELIVERY_COMPLETE, 2, sink, 8));
        finish(2, 0);
        expect_nothing();
    }
    barrier();
    if (!sends) OK(post_with(0, 1, 8, 1));
    finish(1, 0);
}

CASE(delivery_is_complete_only_when_the_peer_has_progressed) {
    bool sends = split(0);
    if (sends) {
        OK(send_with(FI_COMPLETION, 1, sink, 1));
    } else {
        OK(post_with(FI_COMPLETION, 1, 1, 1));
        OK(post_with(FI_COMPLETION | FI_DELIVERY_COMPLETE, 2, 1, 2));
    }
    finish(1, 0);
    barrier();
    idle_barrier();
    if (sends) {
        OK(send_with(FI_COMPLETION | FI_DELIVERY_COMPLETE, 2, sink, 1));
        expect_nothing();
    }
    idle_barrier();
    finish(2, 0);
    barrier();
}

CASE(many_receives_are_cancelled_in_linear_time) {
    enum { COUNT = 500000 };
    open_side(0);
    for (long i = 1; i <= COUNT; i++) OK(post_with(FI_COMPLETION, 1, 0, i));
    for (long i = COUNT; i > 0; i--) {
        OK(fi_cancel(&me.ep->fid, CONTEXT(i)));
        finish(i, FI_ECANCELED);
    }
}
