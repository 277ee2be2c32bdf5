/* A library that wraps getpid and finds the next one with RTLD_NEXT, as libfaketime and the like do.
 * It is built twice, with two values of LAYER. */
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

pid_t getpid(void) {
    static int depth;
    printf("layer %d\n", LAYER);
    if (depth++)
        _exit(3); /* RTLD_NEXT has led back here. */
    pid_t pid = ((pid_t (*)(void))dlsym(RTLD_NEXT, "getpid"))();
    depth--;
    return pid;
}
