// Replaces a few functions of the MPI library that it is linked to, so that it fails as other libraries might.
#include <string.h>

// gk then ends the process itself, and the library prints nothing of its own.
int MPI_Abort(void *communicator, int status) { return 0; }

#ifdef UNKNOWN
int MPI_Get_library_version(char *text, int *length) {
    *length = strlen(strcpy(text, "Example MPI 2.0\nbuilt yesterday"));
    return 0;
}
#endif

#ifdef SEPARATE
int MPI_Win_get_attr(void *window, int key, int **value, int *found) {
    // It is `MPI_WIN_SEPARATE` in both MPICH and Open MPI.
    static int separate = 1;
    *value = &separate;
    *found = 1;
    return 0;
}
#endif

#ifdef NO_THREAD
#include <sys/resource.h>
// From here on, there is no address space for a new thread's stack.
int MPI_Query_thread(int *level) {
    setrlimit(RLIMIT_AS, &(struct rlimit){0, RLIM_INFINITY});
    *level = 3;
    return 0;
}
#endif

#if defined OTHER_THREAD || defined FINALISED
int MPI_Initialized(int *answer) { *answer = 1; return 0; }
int MPI_Query_thread(int *level) { *level = 0; return 0; }
int MPI_Is_thread_main(int *answer) { *answer = 0; return 0; }
#endif

#ifdef FINALISED
int MPI_Finalized(int *answer) { *answer = 1; return 0; }
#endif

#ifdef FAILING
int MPI_Win_flush(int pe, void *window) { return 1; }
int MPI_Error_string(int code, char *text, int *length) {
    *length = strlen(strcpy(text, "the network is down"));
    return 0;
}
#endif
