/* A simulated CUDA driver, written from what cuda.h documents and compiled against it.
 *
 * Its memory is only numbers. A kernel's first parameter is the number of nanoseconds that it occupies
 * the card; kernels.c says more, and engine.h says how processes share a card.
 * Use of a destroyed event, which would corrupt a real driver, aborts.
 */
#pragma once

/* With this, cuda.h declares every version of each function under its exported name. */
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "cards.h"
#include "engine.h"

#define POOL_STEP (32 * MIB)

/* Defines the twin for per-thread default streams, which differs only in what stream 0 means. */
#define PER_THREAD(stream) ((stream) ?: CU_STREAM_PER_THREAD)
#define TWIN(name, parameters, ...)                                                                          \
    CUresult name##_ptsz parameters {                                                                        \
        return name(__VA_ARGS__);                                                                            \
    }

#define CHECK(call)                                                                                          \
    do {                                                                                                     \
        CUresult checked = (call);                                                                           \
        if (checked != CUDA_SUCCESS)                                                                         \
            return checked;                                                                                  \
    } while (0)
#define REQUIRE(condition) CHECK((condition) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE)

/* Holds the driver's one lock until the end of the block. */
extern pthread_mutex_t driver_lock;
static inline void unlock_driver(int *unused) {
    pthread_mutex_unlock(&driver_lock);
}
#define LOCKED __attribute__((cleanup(unlock_driver))) int locked = pthread_mutex_lock(&driver_lock)

struct CUstream_st {
    CUcontext context;
    ticket last;
    bool non_blocking;
    CUgraph capture;
    CUstreamCaptureMode capture_mode;
    pthread_t capturer;
    bool invalidated;
    CUstream next_capturing;
};

struct CUfunc_st {
    char name[64];
    CUmodule module;
    bool is_kernel; /* of a library, and so a CUkernel */
    uint64_t stack; /* that each of its threads needs */
    atomic_bool loaded;
};

struct CUmemPoolHandle_st {
    struct device *device;
    uint64_t reserved, used, threshold;
    uint64_t unseen; /* freed in a stream, which the host has not waited for */
    bool on_host, destroyed;
    CUmemoryPool next;
};

struct CUctx_st {
    struct device *device;
    unsigned life; /* odd while it is alive */
    int users;
    uint64_t heap;
    uint64_t variables;   /* the __device__ variables of its modules */
    uint64_t stack;       /* of each thread */
    uint64_t stacks;      /* what those take beyond their usual size */
    struct block *blocks; /* that its small allocations share */
    struct CUstream_st legacy;
};

struct device {
    struct card card;
    struct hardware *hardware;
    struct CUctx_st primary;
    CUmemoryPool default_pool, pool;
    uint64_t graph_reserved, graph_used;
};

/* Anything that has an address or a handle and holds memory. */
enum kind { UNUSED, PLAIN, ARRAY, BLOCK, LOAN, IN_GRAPH };
struct thing {
    enum kind kind;
    uint64_t bytes;
    struct device *device;
    CUcontext context;
    CUmemoryPool pool;
    struct block *block;
    int handles, mappings;
    bool live; /* of a graph's allocation: launched and not freed */
    uint64_t next_unused;
};

CUresult device_of(CUdevice ordinal, struct device **device);
CUdevice ordinal_of(const struct device *device);
CUresult current_context(CUcontext *context);

uint64_t thing_new(struct thing thing);
struct thing *thing_at(uint64_t address);
void things_free_all(CUcontext context);
CUresult free_any(CUdeviceptr address, bool seen);

CUresult stream_of(CUstream handle, CUstream *stream);
CUresult stream_for_work(CUstream handle, CUstream *stream);
void stream_run(CUstream stream, struct work work);
void host_spends(int64_t length);
CUresult function_load(CUfunction function);
CUresult function_make_room(CUfunction function);
CUresult unsafe_during_capture(void);

void pool_take_back(struct thing *loan, bool seen);
void pools_synchronized(void);

/* The value of a graph's kernel node. */
struct launch {
    struct work work;
    CUfunction function;
};

CUgraphNode graph_add(CUgraph graph, CUgraphNodeType type, uint64_t value);
CUdeviceptr graph_allocate(CUgraph graph, struct device *device, uint64_t bytes);
