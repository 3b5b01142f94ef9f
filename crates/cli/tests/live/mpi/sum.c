/* Prints the sum of all ranks. With an argument, rank 1 aborts or dies instead. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **words) {
    int rank, size, sum;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    /* A rank that is still connecting would abort on its own. */
    MPI_Barrier(MPI_COMM_WORLD);
    if (count > 1 && rank == 1) {
        if (!strcmp(words[1], "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
        _exit(3);
    }
    if (count > 1) sleep(600);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) printf("%d ranks sum to %d\n", size, sum);
    /* Over TCP, MPICH 4.0 can hang under any launcher if one rank finalises while another is still in a call. */
    usleep(300000);
    return MPI_Finalize();
}
