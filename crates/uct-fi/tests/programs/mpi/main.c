/* An ordinary MPI program: `mpi exchange` checks many kinds of call, `mpi repeat FILE` does so until that file exists,
 * and `mpi kill` has a rank die. */
#define _GNU_SOURCE
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))
#define WORLD MPI_COMM_WORLD
enum { LONGEST = 1 << 20 };

static int rank, size, left, right;
static int source[LONGEST], sink[LONGEST];

static void fail(int line, const char *condition) {
    fprintf(stderr, "rank %d, line %d: %s\n", rank, line, condition);
    MPI_Abort(WORLD, 1);
}

static void pass_round(int to, int from) {
    for (int count = 0; count <= LONGEST; count = count * 4 + 1) {
        MPI_Status status;
        int got;
        for (int i = 0; i < count; i++) source[i] = rank * count + i;
        MPI_Sendrecv(source, count, MPI_INT, to, 1, sink, LONGEST, MPI_INT, from, 1, WORLD, &status);
        MPI_Get_count(&status, MPI_INT, &got);
        CHECK(got == count && status.MPI_SOURCE == from);
        for (int i = 0; i < count; i++) CHECK(sink[i] == from * count + i);
    }
}

static void probe_and_cancel(void) {
    MPI_Request send, never;
    MPI_Message message;
    MPI_Status status;
    int from, is_cancelled;
    MPI_Irecv(sink, 1, MPI_INT, left, 99, WORLD, &never);
    MPI_Isend(&rank, 1, MPI_INT, right, 2, WORLD, &send);
    MPI_Mprobe(MPI_ANY_SOURCE, 2, WORLD, &message, &status);
    MPI_Mrecv(&from, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
    CHECK(from == left && status.MPI_SOURCE == left);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    MPI_Issend(&rank, 1, MPI_INT, right, 3, WORLD, &send);
    MPI_Recv(&from, 1, MPI_INT, left, 3, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    MPI_Cancel(&never);
    MPI_Wait(&never, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    CHECK(is_cancelled);
}

static void reduce(void) {
    for (int i = 0; i < LONGEST; i++) source[i] = rank + i;
    MPI_Allreduce(source, sink, LONGEST, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < LONGEST; i++) CHECK(sink[i] == size * i + size * (size - 1) / 2);
}

static void exchange(void) {
    pass_round(right, left);
    pass_round(rank, rank);
    probe_and_cancel();
    reduce();
}

/* Rank 0 decides for all. */
static int exists(const char *path) {
    int is_there = access(path, F_OK) == 0;
    MPI_Bcast(&is_there, 1, MPI_INT, 0, WORLD);
    return is_there;
}

static void outlive_a_rank(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Barrier(WORLD);
    if (rank == 1) raise(SIGKILL);
    MPI_Request request;
    MPI_Irecv(sink, 1, MPI_INT, 1, 0, WORLD, &request);
    CHECK(MPI_Wait(&request, MPI_STATUS_IGNORE) != MPI_SUCCESS);
    puts("the receive has failed");
    fflush(stdout);
    _exit(1);
}

/* mpirun ends a job as soon as its own child dies, and so would hide what the other rank is told. */
static void run_in_a_child(void) {
    if (fork() == 0) return;
    int status;
    wait(&status);
    if (WIFSIGNALED(status)) sleep(20);
    exit(1);
}

int main(int argc, char **argv) {
    int kills = argc == 2 && strcmp(argv[1], "kill") == 0;
    if (kills) run_in_a_child();
    alarm(60);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    left = (rank + size - 1) % size, right = (rank + 1) % size;
    if (kills) outlive_a_rank();
    int repeats = argc == 3 && strcmp(argv[1], "repeat") == 0;
    do exchange();
    while (repeats && !exists(argv[2]));
    puts("all is right");
    return MPI_Finalize();
}
