/* Reads, writes and atomics. */
#include "rig.h"

#include <sys/mman.h>
#include <sys/wait.h>

struct window { uint64_t address, key; };

static _Alignas(8) unsigned char memory[LONG], local[LONG];
static struct fid_mr *registration;

/* Registers `memory`, and returns the peer's. */
static struct window expose(uint64_t access) {
    OK(fi_mr_reg(me.domain, memory, LONG, access, 0, 0, 0, &registration, NULL));
    struct window window = {(uintptr_t)memory, fi_mr_key(registration)};
    trade(&window, sizeof window);
    return window;
}

static void withdraw(void) {
    barrier();
    OK(fi_close(&registration->fid));
}

CASE(memory_is_written_and_read) {
    split(0);
    struct window peer = expose(FI_REMOTE_READ | FI_REMOTE_WRITE);
    for (size_t len = 0; len < LONG - 5; len = 5 * len + 1) {
        unsigned char *bytes = pattern(len, len);
        struct iovec parts[] = {{local + LONG - len / 2, len / 2}, {local, len - len / 2}};
        OK(fi_write(me.ep, bytes, len, NULL, me.peer, peer.address + 5, peer.key, CONTEXT(1)));
        OK(fi_readv(me.ep, parts, NULL, 2, me.peer, peer.address + 5, peer.key, CONTEXT(2)));
        CHECK(finish(1, 0).entry.flags == (FI_RMA | FI_WRITE) && finish(2, 0).entry.flags == (FI_RMA | FI_READ));
        CHECK(holds(parts[0].iov_base, len, len / 2) && holds(local, len + len / 2, len - len / 2));
        free(bytes);
    }
    uint64_t before = fi_cntr_read(me.counter);
    for (uint32_t i = 0; i < 40000; i++) RETRY(fi_inject_write(me.ep, &i, 4, me.peer, peer.address + i % 100 * 4, peer.key));
    OK(fi_cntr_wait(me.counter, before + 40000, 30000));
    withdraw();
    for (uint32_t i = 0; i < 100; i++) CHECK(memcmp(memory + 4 * i, &(uint32_t){39900 + i}, 4) == 0);
}

CASE(a_write_brings_its_data) {
    bool writes = split(0);
    struct window peer = expose(FI_REMOTE_WRITE);
    if (writes) {
        OK(fi_writedata(me.ep, pattern(1, LONG), LONG, NULL, 42, me.peer, peer.address, peer.key, CONTEXT(1)));
        finish(1, 0);
    } else {
        struct completion done = finish(0, 0);
        CHECK(done.entry.flags == (FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA) && done.source == me.peer);
        CHECK(done.entry.data == 42 && done.entry.len == LONG && holds(memory, 1, LONG));
    }
    withdraw();
}

CASE(access_beyond_a_registration_fails) {
    split(0);
    memset(local, 1, LONG);
    struct window peer = expose(FI_REMOTE_WRITE);
    const struct { uint64_t address, key; int error; } writes[] = {
        {peer.address - 1, peer.key, FI_EACCES}, {peer.address + LONG - 7, peer.key, FI_EACCES},
        {0, peer.key, FI_EACCES}, {-4, peer.key, FI_EACCES}, {peer.address, peer.key + 1, FI_ENOKEY}, {peer.address, 0, FI_ENOKEY}};
    for (int i = 0; i < 6; i++) {
        OK(fi_write(me.ep, local, 8, NULL, me.peer, writes[i].address, writes[i].key, CONTEXT(i)));
        finish(i, writes[i].error);
    }
    OK(fi_read(me.ep, local, 8, NULL, me.peer, peer.address, peer.key, CONTEXT(1)));
    CHECK(strstr(finish(1, FI_EACCES).cause, "rights") && local[0] == 1);
    barrier();
    for (int i = 0; i < LONG; i++) CHECK(memory[i] == 0);
    barrier();
    /* Only its first piece lies outside. */
    OK(fi_write(me.ep, local, LONG, NULL, me.peer, peer.address - 1, peer.key, CONTEXT(1)));
    finish(1, FI_EACCES);
    withdraw();
}

CASE(a_registration_closes_while_its_peer_is_stopped) {
    enum { HUGE = 32 << 20 };
    bool owns = split(0);
    char *bytes = mmap(NULL, HUGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    OK(fi_mr_reg(me.domain, bytes, HUGE, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0, 0, &registration, NULL));
    struct window peer = {(uintptr_t)bytes, fi_mr_key(registration)};
    trade(&peer, sizeof peer);
    if (owns) {
        barrier();
        GIVES(child, waitpid(child, NULL, WUNTRACED));
        expect_nothing();
        OK(fi_close(&registration->fid));
        /* Any later access would crash. */
        OK(munmap(bytes, HUGE));
        OK(kill(child, SIGCONT));
        return;
    }
    OK(fi_write(me.ep, bytes, 8, NULL, me.peer, peer.address, peer.key, CONTEXT(1)));
    finish(1, 0);
    barrier();
    OK(fi_read(me.ep, bytes, HUGE, NULL, me.peer, peer.address, peer.key, CONTEXT(2)));
    OK(kill(getpid(), SIGSTOP));
    finish(2, FI_ENOKEY);
    OK(fi_write(me.ep, bytes, 8, NULL, me.peer, peer.address, peer.key, CONTEXT(3)));
    finish(3, FI_ENOKEY);
    OK(fi_close(&registration->fid));
}

static int64_t expected(enum fi_op op, int64_t old, int64_t value, bool is_signed) {
    bool is_less = is_signed ? value < old : (uint64_t)value < (uint64_t)old;
    switch (op) {
    case FI_MIN: return is_less ? value : old;
    case FI_MAX: return is_less ? old : value;
    case FI_SUM: return old + value;
    case FI_PROD: return old * value;
    case FI_LOR: return old || value;
    case FI_LAND: return old && value;
    case FI_BOR: return old | value;
    case FI_BAND: return old & value;
    case FI_LXOR: return !old != !value;
    case FI_BXOR: return old ^ value;
    case FI_ATOMIC_READ: return old;
    case FI_CSWAP: return old == 6 ? value : old;
    default: return value;
    }
}

/* Three words of either width, of which only the low bytes of each number count. */
static void *words(const int64_t numbers[3], size_t width, void *to) {
    for (int i = 0; i < 3; i++) {
        int32_t narrow = numbers[i];
        memcpy((char *)to + i * width, width == 4 ? (const void *)&narrow : &numbers[i], width);
    }
    return to;
}

CASE(every_atomic_does_its_arithmetic) {
    const int64_t olds[] = {6, -5, 0}, values[] = {-3, 12, 7}, sixes[] = {6, 6, 6};
    split(0);
    struct window peer = expose(FI_REMOTE_READ | FI_REMOTE_WRITE);
    for (enum fi_datatype type = FI_INT32; type <= FI_UINT64; type++) {
        for (enum fi_op op = FI_MIN; op <= FI_CSWAP; op++) {
            size_t width = type < FI_INT64 ? 4 : 8;
            int64_t news[3], first[3], operands[3], before[3], after[3], wanted[3];
            for (int i = 0; i < 3; i++) news[i] = expected(op, olds[i], values[i], type == FI_INT32 || type == FI_INT64);
            words(values, width, operands);
            OK(fi_inject_atomic(me.ep, words(olds, width, first), 3, me.peer, peer.address, peer.key, type, FI_ATOMIC_WRITE));
            if (op == FI_CSWAP) {
                int64_t compared[3];
                words(sixes, width, compared);
                OK(fi_compare_atomic(me.ep, operands, 3, NULL, compared, NULL, before, NULL, me.peer, peer.address, peer.key, type, op, CONTEXT(1)));
            } else {
                OK(fi_fetch_atomic(me.ep, operands, 3, NULL, before, NULL, me.peer, peer.address, peer.key, type, op, CONTEXT(1)));
            }
            OK(fi_fetch_atomic(me.ep, NULL, 3, NULL, after, NULL, me.peer, peer.address, peer.key, type, FI_ATOMIC_READ, CONTEXT(2)));
            CHECK(finish(1, 0).entry.flags == (FI_ATOMIC | FI_READ));
            finish(2, 0);
            CHECK(memcmp(before, first, 3 * width) == 0 && memcmp(after, words(news, width, wanted), 3 * width) == 0);
        }
    }
    size_t count;
    GIVES(-FI_EOPNOTSUPP, fi_atomicvalid(me.ep, FI_DOUBLE, FI_SUM, &count));
    GIVES(-FI_EOPNOTSUPP, fi_compare_atomicvalid(me.ep, FI_INT64, FI_MSWAP, &count));
    OK(fi_atomicvalid(me.ep, FI_INT64, FI_SUM, &count));
    GIVES(-FI_EMSGSIZE, fi_atomic(me.ep, local, count + 1, NULL, me.peer, peer.address, peer.key, FI_INT64, FI_SUM, NULL));
    OK(fi_atomic(me.ep, local, count, NULL, me.peer, peer.address, peer.key, FI_INT64, FI_SUM, CONTEXT(1)));
    OK(fi_atomic(me.ep, local, 1, NULL, me.peer, peer.address + 4, peer.key, FI_INT64, FI_SUM, CONTEXT(2)));
    finish(1, 0);
    finish(2, FI_EINVAL);
    withdraw();
}
