// The calls of regions.gk, made from C.

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WORDS = 512 * 1024, BYTES = 8 * WORDS, ALIGN = 256, ROUNDS = 40, FEW = 4, MANY = 1000 };

#define TIME(name, calls, transfer)                                  \
    for (int round = 0; round < ROUNDS; round++) {                   \
        double start = MPI_Wtime();                                  \
        for (int64_t call = 0; call < calls; call++) {               \
            transfer;                                                \
            MPI_Win_flush(1, window);                                \
        }                                                            \
        printf("%s %e\n", name, (MPI_Wtime() - start) / calls);      \
    }

int main(int argc, char **argv) {
    int rank;
    char *own;
    MPI_Win window;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Win_allocate(BYTES + ALIGN, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &own, &window);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    memset(own, 0, BYTES + ALIGN);
    // As gk does: copies to a window's unaligned start can be many times slower.
    MPI_Aint at = -(uintptr_t)own % ALIGN;
    MPI_Bcast(&at, 1, MPI_AINT, 1, MPI_COMM_WORLD);
    int64_t *data = aligned_alloc(4096, BYTES), *fetched = aligned_alloc(4096, BYTES), one = 1, old;
    for (int64_t i = 0; i < WORDS; i++) data[i] = i;
    MPI_Barrier(MPI_COMM_WORLD);

    if (rank == 0) {
        TIME("large_put", FEW, MPI_Put(data, BYTES, MPI_BYTE, 1, at, BYTES, MPI_BYTE, window));
        TIME("large_get", FEW, MPI_Get(fetched, BYTES, MPI_BYTE, 1, at, BYTES, MPI_BYTE, window));
        if (memcmp(data, fetched, BYTES) != 0) MPI_Abort(MPI_COMM_WORLD, 1);
        TIME("small_put", MANY, MPI_Put(&call, 8, MPI_BYTE, 1, at, 8, MPI_BYTE, window));
        TIME("fetch_add", MANY, MPI_Fetch_and_op(&one, &old, MPI_UINT64_T, 1, at, MPI_SUM, window));
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
