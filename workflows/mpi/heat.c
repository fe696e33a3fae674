/* One day of heat spreading around a ring: MPI shares out the cells, and OpenMP each rank's share.
 *
 * Usage: heat RATE OUT [IN]
 * RATE is in thousandths. The arithmetic is in integers, so the result doesn't depend on the layout. */
#include <mpi.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { CELLS = 720, HOURS = 24 };

static void fail(const char *what) {
    perror(what);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static void read_ring(const char *path, long *ring) {
    FILE *file = fopen(path, "r");
    for (int cell = 0; cell < CELLS; cell++)
        if (!file || fscanf(file, "%ld", &ring[cell]) != 1) fail(path);
    fclose(file);
}

static void write_ring(const char *path, const long *ring) {
    FILE *file = fopen(path, "w");
    if (!file) fail(path);
    for (int cell = 0; cell < CELLS; cell++) fprintf(file, "%ld\n", ring[cell]);
    if (fclose(file)) fail(path);
}

int main(int argc, char **argv) {
    int provided, rank, ranks, length;
    char node[MPI_MAX_PROCESSOR_NAME];
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Get_processor_name(node, &length);
    if (argc < 3) {
        fprintf(stderr, "usage: heat RATE OUT [IN]\n");
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    printf("rank %d of %d on %s with %d threads\n", rank, ranks, node, omp_get_max_threads());

    long rate = atol(argv[1]), ring[CELLS] = {0}, share[CELLS];
    if (rank == 0 && argc > 3) read_ring(argv[3], ring);
    if (rank == 0 && argc == 3)
        for (int cell = 0; cell < CELLS; cell += 45) ring[cell] = 1000000L * (cell + 1);
    MPI_Bcast(ring, CELLS, MPI_LONG, 0, MPI_COMM_WORLD);

    int firsts[ranks], counts[ranks];
    for (int other = 0; other < ranks; other++) {
        firsts[other] = CELLS * other / ranks;
        counts[other] = CELLS * (other + 1) / ranks - firsts[other];
    }
    for (int hour = 0; hour < HOURS; hour++) {
#pragma omp parallel for
        for (int at = 0; at < counts[rank]; at++) {
            int cell = firsts[rank] + at;
            long around = ring[(cell + CELLS - 1) % CELLS] + ring[(cell + 1) % CELLS];
            share[at] = ring[cell] + rate * (around - 2 * ring[cell]) / 1000;
        }
        MPI_Allgatherv(share, counts[rank], MPI_LONG, ring, counts, firsts, MPI_LONG, MPI_COMM_WORLD);
    }
    if (rank == 0) write_ring(argv[2], ring);
    return MPI_Finalize();
}
