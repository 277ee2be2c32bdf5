/* The commands that imitate real programs, and those that time a script. */
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>

#include "probe.h"

static CUfunction function_named(const char *name) {
    CUmodule module;
    CUfunction function = NULL;
    CU(cuModuleLoadData)(&module, "") ?: CU(cuModuleGetFunction)(&function, module, name);
    return function;
}

static CUresult work(CUfunction function, int64_t length, unsigned grid, CUstream stream) {
    return CU(cuLaunchKernel)(function, grid, 1, 1, 1, 1, 1, 0, stream, (void *[]){&length}, NULL);
}

/* Adds to a counter of the machine, and spins until that has reached the target. */
static CUresult meet(int64_t counter, int64_t adds, int64_t target, unsigned grid, CUstream stream) {
    static CUfunction function;
    int64_t length = 50000;
    function = function ?: function_named("meet");
    void *parameters[] = {&length, &counter, &adds, &target};
    return CU(cuLaunchKernel)(function, grid, 1, 1, 1, 1, 1, 0, stream, parameters, NULL);
}

static void sleep_to(number microseconds) {
    for (int64_t left; (left = atol(getenv("PROBE_ORIGIN")) + microseconds * 1000 - now()) > 0;)
        usleep(left / 1000 + 1);
}

/* Sleeps until this long after $PROBE_ORIGIN. */
COMMAND(at) {
    sleep_to(in[0]);
    return 0;
}

static void *meet_fate(void *argument) {
    const number *fate = argument;
    sleep_to(fate[0]);
    if (!fate[1])
        _exit(0);
    ((void (*)(int64_t))dlsym(RTLD_DEFAULT, "virtual_stop"))(fate[1] * 1000);
    return NULL;
}

/* At the given time the process is stopped for a while, on the virtual clock. With no length, it dies. */
COMMAND(fate) {
    static number fate[2];
    fate[0] = in[0], fate[1] = in[1];
    return pthread_create(&(pthread_t){0}, NULL, meet_fate, fate);
}

/* Gives the number of events that the process has recorded. */
COMMAND(events) {
    out[0] = ((uint64_t (*)(void))dlsym(RTLD_DEFAULT, "simcard_events_recorded"))();
    return 0;
}

/* Launches a number of kernels of a length in nanoseconds, and synchronises. The host computes for some
 * nanoseconds before each, and with a 1 each has a new grid. Gives the microseconds that it all took. */
COMMAND(tokens) {
    static unsigned grid = 1;
    void (*virtual_sleep_until)(int64_t) = dlsym(RTLD_DEFAULT, "virtual_sleep_until");
    CUresult result = CUDA_SUCCESS;
    int64_t start = now();
    for (number count = 0; count < in[0] && !result; count++) {
        for (int64_t end = now() + in[2]; now() < end;)
            if (virtual_sleep_until)
                virtual_sleep_until(end);
        result = work(kernel, in[1], grid += in[3], NULL);
    }
    result = result ?: CU(cuStreamSynchronize)(NULL);
    out[0] = (now() - start) / 1000;
    return result;
}

/* Launches this many different functions once each, with a length, and gives the microseconds taken. */
COMMAND(functions) {
    CUresult result = CUDA_SUCCESS;
    int64_t start = now();
    for (number count = 0; count < in[0] && !result; count++)
        result = work(function_named("other"), in[1] * 1000, 1, NULL);
    result = result ?: CU(cuStreamSynchronize)(NULL);
    out[0] = (now() - start) / 1000;
    return result;
}

/* Launches one function with one grid for some time, with lengths that vary at random up to the first number.
 */
COMMAND(irregular) {
    CUresult result = CUDA_SUCCESS;
    unsigned seed = 1;
    for (int64_t end = now() + in[1] * 1000; now() < end && !result;)
        result = work(kernel, (1 + rand_r(&seed) % in[0]) * 1000, 1, NULL);
    return result ?: CU(cuStreamSynchronize)(NULL);
}

/* For some time, launches rounds of narrow kernels, one in each of several streams. Its numbers are the time,
 * the streams, the kernels' length, the rounds after which it synchronises (0 for never), and a pause after
 * each launch. */
COMMAND(streams) {
    CUfunction narrow = function_named("narrow");
    CUstream streams[16];
    CUresult result = CUDA_SUCCESS;
    for (number index = 0; index < in[1] && !result; index++)
        result = CU(cuStreamCreate)(&streams[index], CU_STREAM_NON_BLOCKING);
    for (int64_t round = 1, end = now() + in[0] * 1000; now() < end && !result; round++) {
        for (number index = in[1]; index-- && !result;)
            result = work(narrow, in[2] * 1000, 1, streams[index]) ?: in[4] ? usleep(in[4]) : 0;
        if (in[3] && round % in[3] == 0)
            result = result ?: CU(cuCtxSynchronize)();
    }
    return result;
}

/* For some time, launches a kernel of a length and waits for it by asking the stream again and again. */
COMMAND(polls) {
    CUresult result = CUDA_SUCCESS;
    for (int64_t end = now() + in[0] * 1000; now() < end && !result;)
        for (result = work(kernel, in[1] * 1000, 1, NULL) ?: CUDA_ERROR_NOT_READY;
             result == CUDA_ERROR_NOT_READY; usleep(20))
            result = CU(cuStreamQuery)(NULL);
    return result;
}

/* The same, but it waits by copying the result to the host. With a 1 it leaves the direction to the driver.
 */
COMMAND(reads) {
    CUresult result = CUDA_SUCCESS;
    for (int64_t end = now() + in[0] * 1000; now() < end && !result;)
        result = work(kernel, in[1] * 1000, 1, NULL)
                     ?: in[2] ? CU(cuMemcpy)((CUdeviceptr)out, 0, 1)
                              : CU(cuMemcpyDtoH)(out, 0, 1);
    return result;
}

/* One of two ranks. Its numbers are the job, the steps, the kernels in a step, their length, and the
 * all-reduces in a step. With a sixth, each step is one graph. Gives the microseconds taken. */
COMMAND(rank) {
    number job = in[0], kernels = in[2], reduces = in[4];
    CUstream stream;
    CUgraph graph;
    CUgraphExec executable = NULL;
    CUresult result = CU(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING);
    int64_t start = now();
    for (number step = 0; step < in[1] && !result; step++) {
        if (in[5] && !executable)
            result = CU(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
        for (number count = 1; !executable && count <= kernels && !result; count++) {
            result = work(kernel, in[3] * 1000, 1, stream);
            if (count % (kernels / reduces) == 0)
                result = result ?: meet(job, 1, -2, 1u << count / (kernels / reduces) % 16, stream);
        }
        if (in[5] && !executable)
            result = result ?: CU(cuStreamEndCapture)(stream, &graph) ?: CU(cuGraphInstantiateWithFlags)(&executable, graph, 0);
        result = result ?: executable ? CU(cuGraphLaunch)(executable, stream) : CUDA_SUCCESS;
        result = result ?: CU(cuStreamSynchronize)(stream);
    }
    out[0] = (now() - start) / 1000;
    return result;
}

/* For a number of steps, runs a kernel that waits for the flag that `setter` sets. Gives the microseconds. */
COMMAND(waiter) {
    CUresult result = CUDA_SUCCESS;
    int64_t start = now();
    for (number step = 1; step <= in[0] && !result; step++)
        result = meet(0, 0, step, 1, NULL) ?: meet(1, 1, 0, 2, NULL) ?: CU(cuStreamSynchronize)(NULL);
    out[0] = (now() - start) / 1000;
    return result;
}

/* In each step, runs some kernels of a length, sets the flag, and waits until `waiter` has seen it. */
COMMAND(setter) {
    CUresult result = CUDA_SUCCESS;
    for (number step = 1; step <= in[0] && !result; step++) {
        for (number count = 0; count < in[1] && !result; count++)
            result = work(kernel, in[2] * 1000, 1, NULL);
        result = result ?: meet(0, 1, 0, 2, NULL) ?: meet(1, 0, step, 1, NULL) ?: CU(cuStreamSynchronize)(NULL);
    }
    return result;
}

/* In each of a number of steps, three kernels of 1 ms wait in their stream for this long, as behind a copy.
 */
COMMAND(copies) {
    static uint32_t done;
    CUresult result = CUDA_SUCCESS;
    for (number step = 0; step < in[0] && !result; step++) {
        result = CU(cuStreamWaitValue32)(NULL, (CUdeviceptr)&done, done + 1, CU_STREAM_WAIT_VALUE_GEQ);
        for (int count = 0; count < 3; count++)
            result = result ?: work(kernel, 1000000, 1, NULL);
        usleep(in[1]);
        done++;
        result = result ?: CU(cuStreamSynchronize)(NULL);
    }
    return result;
}

/* Forks this many workers, some at a time. Each runs one kernel of a length, and calls _exit. */
COMMAND(workers) {
    int status = 0;
    for (number count = 0; count < in[0] + in[1] && !status; count++) {
        if (count >= in[1])
            wait(&status);
        if (count < in[0] && fork() == 0)
            _exit(CU(cuInit)(0) ?: work(function_named("spin"), in[2] * 1000, 1, NULL) ?: CU(cuStreamSynchronize)(NULL));
    }
    return status;
}
