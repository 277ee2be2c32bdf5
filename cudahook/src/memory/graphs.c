#include "memory/graphs.h"

#include <stdlib.h>

#include "base/map.h"
#include "base/numbers.h"
#include "base/state.h"
#include "memory/cap.h"
#include "memory/cards.h"
#include "memory/contexts.h"
#include "memory/kernels.h"

/* The driver may let nodes that never overlap share memory, so only the bounds are known. */
struct need {
    uint64_t least;
    uint64_t most;
};

/* What a graph's allocation nodes need of each device. */
struct needs {
    CUdevice count; /* No device from this one on is needed. */
    struct need of[MOST_DEVICES];
};

struct survey {
    struct needs *needs;
    struct map allocations; /* The owner of each is its device's need. */
    struct map frees;
};

static CUresult note_allocation(struct survey *survey, const CUDA_MEM_ALLOC_NODE_PARAMS *node) {
    CUdevice device = device_at(node->poolProps.location, context_device());
    if (device < 0 || device >= MOST_DEVICES)
        return CUDA_ERROR_INVALID_DEVICE;
    struct need *need = &survey->needs->of[device];
    need->least = MAX(need->least, node->bytesize);
    need->most = plus(need->most, node->bytesize);
    survey->needs->count = MAX(survey->needs->count, device + 1);
    map_put(&survey->allocations, (struct record){.key = node->dptr, .bytes = node->bytesize, .owner = need});
    return CUDA_SUCCESS;
}

static CUresult survey_graph(struct survey *survey, CUgraph graph);

static CUresult survey_node(struct survey *survey, CUgraphNode node) {
    CUgraphNodeType type;
    CUDA_MEM_ALLOC_NODE_PARAMS allocation;
    CUDA_KERNEL_NODE_PARAMS_v1 kernel;
    CUdeviceptr address;
    CUgraph child;
    CUresult result = DRIVER(cuGraphNodeGetType, node, &type);
    if (result != CUDA_SUCCESS)
        return result;
    if (type == CU_GRAPH_NODE_TYPE_KERNEL &&
        DRIVER(cuGraphKernelNodeGetParams, node, &kernel) == CUDA_SUCCESS)
        return kernel_prepare(kernel.func, NULL);
    if (type == CU_GRAPH_NODE_TYPE_GRAPH)
        return DRIVER(cuGraphChildGraphNodeGetGraph, node, &child) ?: survey_graph(survey, child);
    if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        return DRIVER(cuGraphMemAllocNodeGetParams, node, &allocation)
                   ?: note_allocation(survey, &allocation);
    if (type == CU_GRAPH_NODE_TYPE_MEM_FREE &&
        !(result = DRIVER(cuGraphMemFreeNodeGetParams, node, &address)))
        map_put(&survey->frees, (struct record){.key = address});
    return result;
}

static CUresult survey_graph(struct survey *survey, CUgraph graph) {
    size_t count = 0;
    CUresult result = DRIVER(cuGraphGetNodes, graph, NULL, &count);
    if (result != CUDA_SUCCESS || !count)
        return result;
    CUgraphNode *nodes = calloc(count, sizeof *nodes);
    result = nodes ? DRIVER(cuGraphGetNodes, graph, nodes, &count) : CUDA_ERROR_OUT_OF_MEMORY;
    for (size_t index = 0; result == CUDA_SUCCESS && index < count; index++)
        result = survey_node(survey, nodes[index]);
    free(nodes);
    return result;
}

/* What the graph never frees is all alive at its end. */
static CUresult needs_of(CUgraph graph, struct needs *needs) {
    *needs = (struct needs){0};
    struct survey survey = {.needs = needs};
    CUresult result = survey_graph(&survey, graph);
    for (size_t index = 0; index < survey.frees.capacity; index++)
        map_take(&survey.allocations, survey.frees.places[index].key, &(struct record){0});
    for (struct need *need = needs->of; need < needs->of + needs->count; need++) {
        uint64_t never_freed = map_sweep(&survey.allocations, need);
        need->least = MAX(need->least, never_freed);
    }
    free(survey.allocations.places);
    free(survey.frees.places);
    return result;
}

/* Has the needs of each executable graph that allocates, under the caches' lock. */
static PER_PROCESS struct map known;
static PER_PROCESS atomic_bool any_allocates;

#define EACH_DEVICE(device, needs)                                                                           \
    for (CUdevice device = 0; device < (needs)->count; device++)                                             \
        if ((needs)->of[device].most)

/* Books room in a device's memory for graphs. The caller has entered the caches. */
static CUresult admit(CUdevice device, unsigned card, struct need need) {
    struct cache *cache = cache_of_graphs(device);
    if (cache)
        cache->card = card;
    return cache && cache_admit(cache, need.least, need.most) ? CUDA_SUCCESS : cap_refuse(card);
}

static bool settle(CUdevice device) {
    struct cache *cache = cache_of_graphs(device);
    return !cache || cache_settle(cache);
}

CUresult graph_may_allocate(CUdevice device, uint64_t bytes) {
    unsigned card;
    CUresult result = context_on(device, &card);
    if (result != CUDA_SUCCESS)
        return result;
    caches_enter();
    result = admit(device, card, (struct need){bytes, bytes});
    settle(device);
    caches_leave();
    return result;
}

static CUresult may_add_allocation(const CUDA_MEM_ALLOC_NODE_PARAMS *node) {
    return node ? graph_may_allocate(device_at(node->poolProps.location, context_device()), node->bytesize)
                : CUDA_SUCCESS;
}

static CUresult may_add(const CUgraphNodeParams *node) {
    return may_add_allocation(node && node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC ? &node->alloc : NULL);
}

CUresult cuGraphAddMemAllocNode(CUgraphNode *added, CUgraph graph, const CUgraphNode *after, size_t count,
                                CUDA_MEM_ALLOC_NODE_PARAMS *node) {
    return may_add_allocation(node) ?: DRIVER(cuGraphAddMemAllocNode, added, graph, after, count, node);
}

CUresult cuGraphAddNode(CUgraphNode *added, CUgraph graph, const CUgraphNode *after, size_t count,
                        CUgraphNodeParams *node) {
    return may_add(node) ?: DRIVER(cuGraphAddNode, added, graph, after, count, node);
}

CUresult cuGraphAddNode_v2(CUgraphNode *added, CUgraph graph, const CUgraphNode *after,
                           const CUgraphEdgeData *edges, size_t count, CUgraphNodeParams *node) {
    return may_add(node) ?: DRIVER(cuGraphAddNode_v2, added, graph, after, edges, count, node);
}

CUresult cuGraphAddNode_v3(CUgraphNode *added, CUgraph graph, const CUgraphNode *after,
                           const CUgraphEdgeData *edges, size_t count, CUgraphNodeParams *node) {
    return may_add(node) ?: DRIVER(cuGraphAddNode_v3, added, graph, after, edges, count, node);
}

static void forget(CUgraphExec graph) {
    if (!any_allocates)
        return;
    struct record record = {0};
    caches_enter();
    map_take(&known, (uintptr_t)graph, &record);
    caches_leave();
    free(record.owner);
}

static void remember(CUgraphExec graph, const struct needs *needs) {
    forget(graph); /* An earlier graph may have had this handle. */
    struct needs *copy = needs->count ? malloc(sizeof *copy) : NULL;
    if (!copy)
        return;
    *copy = *needs;
    caches_enter();
    any_allocates = true;
    map_put(&known, (struct record){.key = (uintptr_t)graph, .owner = copy});
    caches_leave();
}

/* Returns NULL if the graph allocates nothing. The result lasts until the graph is destroyed. */
static const struct needs *recall(CUgraphExec graph) {
    if (!any_allocates)
        return NULL;
    caches_enter();
    const struct record *record = map_find(&known, (uintptr_t)graph);
    const struct needs *needs = record ? record->owner : NULL;
    caches_leave();
    return needs;
}

static CUresult may_instantiate(CUgraph graph, struct needs *needs) {
    CUresult result = needs_of(graph, needs);
    EACH_DEVICE(device, needs) {
        result = result ?: graph_may_allocate(device, needs->of[device].least);
    }
    return result;
}

/* The call may have uploaded the graph too: the check that books nothing also settles. */
static CUresult instantiated(CUresult result, const CUgraphExec *executable, const struct needs *needs) {
    if (result != CUDA_SUCCESS)
        return result;
    remember(*executable, needs);
    EACH_DEVICE(device, needs) {
        graph_may_allocate(device, 0);
    }
    return result;
}

#define INSTANTIATE(executable, graph, call)                                                                 \
    ({                                                                                                       \
        struct needs needs;                                                                                  \
        may_instantiate(graph, &needs) ?: instantiated(call, executable, &needs);                            \
    })

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, CUgraphNode *fault, char *log,
                            size_t size) {
    return INSTANTIATE(executable, graph, DRIVER(cuGraphInstantiate, executable, graph, fault, log, size));
}

CUresult cuGraphInstantiate_v2(CUgraphExec *executable, CUgraph graph, CUgraphNode *fault, char *log,
                               size_t size) {
    return INSTANTIATE(executable, graph, DRIVER(cuGraphInstantiate_v2, executable, graph, fault, log, size));
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    return INSTANTIATE(executable, graph, DRIVER(cuGraphInstantiateWithFlags, executable, graph, flags));
}

static CUresult instantiate(bool per_thread, CUgraphExec *executable, CUgraph graph,
                            CUDA_GRAPH_INSTANTIATE_PARAMS *parameters) {
    return INSTANTIATE(
        executable, graph,
        DRIVER_STREAMED(per_thread, cuGraphInstantiateWithParams, executable, graph, parameters));
}
EXPORT_STREAMED(cuGraphInstantiateWithParams,
                (CUgraphExec * executable, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *parameters),
                instantiate, executable, graph, parameters)

CUresult cuGraphExecDestroy(CUgraphExec graph) {
    forget(graph);
    return DRIVER(cuGraphExecDestroy, graph);
}

static CUresult upload_within_cap(CUgraphExec graph, CUstream stream, const struct needs *needs) {
    unsigned cards[MOST_DEVICES];
    CUresult result = CUDA_SUCCESS;
    EACH_DEVICE(device, needs) {
        result = result ?: context_on(device, &cards[device]);
    }
    if (result != CUDA_SUCCESS)
        return result;
    caches_enter();
    EACH_DEVICE(device, needs) {
        result = result ?: admit(device, cards[device], needs->of[device]);
    }
    result = result ?: DRIVER(cuGraphUpload, graph, stream);
    CUdevice passed = NO_DEVICE;
    EACH_DEVICE(device, needs) {
        if (settle(device))
            ledger_note_peak(cards[device]);
        else
            passed = device;
    }
    caches_leave();
    if (passed == NO_DEVICE)
        return result;
    caches_take_back(stream);
    return cap_refuse(cards[passed]);
}

CUresult graph_prepare(CUgraphExec graph, CUstream stream) {
    const struct needs *needs = recall(graph);
    return needs && stream_runs(stream) ? upload_within_cap(graph, stream, needs) : CUDA_SUCCESS;
}

static CUresult upload(bool per_thread, CUgraphExec graph, CUstream stream) {
    return graph_prepare(graph, plain_stream(per_thread, stream))
               ?: DRIVER_STREAMED(per_thread, cuGraphUpload, graph, stream);
}
EXPORT_STREAMED(cuGraphUpload, (CUgraphExec graph, CUstream stream), upload, graph, stream)
