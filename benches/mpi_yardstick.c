/* tag_lat and tag_bw of README.md for two MPI ranks. For each case it prints the nanoseconds of one operation.
 *
 *   mpi_yardstick MILLISECONDS TEST:SIZE...
 */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DATA, ACKNOWLEDGEMENT };
enum { MOST_IN_FLIGHT = 32, MOST_BYTES_IN_FLIGHT = 64 << 20, PAGE = 4096, LINE = 64, FEWEST_OPERATIONS = 20 };

struct job {
    bool is_latency, is_client;
    int size, slots;
    size_t pitch;
    char *sources, *sinks;
};

static void round_trips(const struct job *job, long count) {
    int peer = job->is_client;
    for (long done = 0; done < count; done++) {
        if (job->is_client) MPI_Send(job->sources, job->size, MPI_BYTE, peer, DATA, MPI_COMM_WORLD);
        MPI_Recv(job->sinks, job->size, MPI_BYTE, peer, DATA, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (!job->is_client) MPI_Send(job->sources, job->size, MPI_BYTE, peer, DATA, MPI_COMM_WORLD);
    }
}

static void stream(const struct job *job, long count) {
    MPI_Request flying[MOST_IN_FLIGHT];
    int peer = job->is_client, slot = 0;
    for (long posted = 0; posted < count; posted++) {
        size_t at = slot * job->pitch;
        if (posted >= job->slots) MPI_Wait(flying + slot, MPI_STATUS_IGNORE);
        if (job->is_client) {
            MPI_Isend(job->sources + at, job->size, MPI_BYTE, peer, DATA, MPI_COMM_WORLD, flying + slot);
        } else {
            MPI_Irecv(job->sinks + at, job->size, MPI_BYTE, peer, DATA, MPI_COMM_WORLD, flying + slot);
        }
        if (++slot == job->slots) slot = 0;
    }
    MPI_Waitall(count < job->slots ? (int)count : job->slots, flying, MPI_STATUSES_IGNORE);
    if (job->is_client) {
        MPI_Recv(NULL, 0, MPI_BYTE, peer, ACKNOWLEDGEMENT, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        MPI_Send(NULL, 0, MPI_BYTE, peer, ACKNOWLEDGEMENT, MPI_COMM_WORLD);
    }
}

/* Both ranks get the client's time. */
static double seconds_for(const struct job *job, long count) {
    MPI_Barrier(MPI_COMM_WORLD);
    double seconds = -MPI_Wtime();
    (job->is_latency ? round_trips : stream)(job, count);
    seconds += MPI_Wtime();
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return seconds;
}

static char *new_pages(const struct job *job, int filling) {
    size_t len = (job->slots * job->pitch + PAGE - 1) / PAGE * PAGE;
    char *pages = aligned_alloc(PAGE, len);
    if (pages) return memset(pages, filling, len);
    MPI_Abort(MPI_COMM_WORLD, 1);
    return NULL;
}

static double nanoseconds_each(struct job job, double seconds) {
    int fitting = MOST_BYTES_IN_FLIGHT / job.size;
    job.slots = job.is_latency ? 1 : fitting < 2 ? 2 : fitting > MOST_IN_FLIGHT ? MOST_IN_FLIGHT : fitting;
    job.pitch = ((size_t)job.size + LINE - 1) / LINE * LINE;
    job.sources = new_pages(&job, 1);
    job.sinks = new_pages(&job, 0);
    /* Finding the count is the warm-up. */
    long count = job.slots;
    double taken;
    while ((taken = seconds_for(&job, count)) < seconds / 10) count *= 2;
    count = (long)(count * seconds / taken);
    if (count < FEWEST_OPERATIONS) count = FEWEST_OPERATIONS;
    taken = seconds_for(&job, count);
    if (!job.is_client && job.sinks[job.size - 1] != 1) MPI_Abort(MPI_COMM_WORLD, 1);
    free(job.sources);
    free(job.sinks);
    return taken * 1e9 / count / (job.is_latency ? 2 : 1);
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int arg = 2; arg < argc; arg++) {
        const char *colon = strchr(argv[arg], ':');
        struct job job = {.is_latency = !strncmp(argv[arg], "tag_lat:", 8), .is_client = rank == 0};
        job.size = colon ? atoi(colon + 1) : 0;
        if (job.size < 1) return MPI_Abort(MPI_COMM_WORLD, 2);
        double nanoseconds = nanoseconds_each(job, atof(argv[1]) / 1e3);
        if (job.is_client) printf("%.2f\n", nanoseconds);
    }
    return MPI_Finalize();
}
