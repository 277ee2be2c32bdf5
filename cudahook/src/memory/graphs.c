#include "memory/graphs.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "base/state.h"
#include "memory/cap.h"
#include "memory/contexts.h"

/* The bounds of what a graph takes; the driver may let nodes that never overlap share memory. */
struct need {
    uint64_t least;
    uint64_t most;
};

/* The two bounds of each executable graph that allocates, under the caches' lock. */
static PER_PROCESS struct map leasts, mosts;
static PER_PROCESS atomic_bool any_allocates;

struct survey {
    struct map allocations; /* those that the graph frees itself are owned by the survey */
    uint64_t largest;
    uint64_t sum;
};

static void note(struct survey *survey, CUdeviceptr address, uint64_t bytes, bool freed) {
    struct holding *known = map_find(&survey->allocations, address);
    struct holding holding = known ? *known : (struct holding){.key = address};
    holding.bytes += bytes;
    holding.owner = freed ? survey : holding.owner;
    map_put(&survey->allocations, holding);
    survey->largest = MAX(survey->largest, bytes);
    survey->sum = plus(survey->sum, bytes);
}

static CUresult survey_graph(struct survey *survey, CUgraph graph);

static CUresult survey_node(struct survey *survey, CUgraphNode node) {
    CUgraphNodeType type;
    CUDA_MEM_ALLOC_NODE_PARAMS allocation;
    CUdeviceptr address;
    CUgraph child;
    CUresult result = DRIVER(cuGraphNodeGetType, node, &type);
    if (result != CUDA_SUCCESS)
        return result;
    if (type == CU_GRAPH_NODE_TYPE_GRAPH)
        return DRIVER(cuGraphChildGraphNodeGetGraph, node, &child) ?: survey_graph(survey, child);
    if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC &&
        !(result = DRIVER(cuGraphMemAllocNodeGetParams, node, &allocation)))
        note(survey, allocation.dptr, allocation.bytesize, false);
    if (type == CU_GRAPH_NODE_TYPE_MEM_FREE &&
        !(result = DRIVER(cuGraphMemFreeNodeGetParams, node, &address)))
        note(survey, address, 0, true);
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
static CUresult need_of(CUgraph graph, struct need *need) {
    struct survey survey = {0};
    CUresult result = survey_graph(&survey, graph);
    uint64_t never_freed = map_sweep(&survey.allocations, NULL);
    *need = (struct need){.least = MAX(survey.largest, never_freed), .most = survey.sum};
    free(survey.allocations.places);
    return result;
}

/* Enters the caches with room booked, unless it fails. */
static CUresult begin_growing(struct need need, struct cache **cache) {
    CUdevice device;
    CUresult result = context_device(&device);
    if (result != CUDA_SUCCESS)
        return result;
    caches_enter();
    *cache = cache_of_graphs(device);
    if (*cache && cache_admit(*cache, need.least, need.most))
        return CUDA_SUCCESS;
    caches_leave();
    return cap_refuse();
}

static bool end_growing(struct cache *cache) {
    bool within = cache_settle(cache);
    caches_leave();
    return within;
}

CUresult graph_may_allocate(uint64_t bytes) {
    struct cache *cache;
    CUresult result = begin_growing((struct need){bytes, bytes}, &cache);
    if (result == CUDA_SUCCESS)
        end_growing(cache);
    return result;
}

static CUresult may_add(const CUgraphNodeParams *node) {
    bool allocates = node && node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC;
    return allocates ? graph_may_allocate(node->alloc.bytesize) : CUDA_SUCCESS;
}

CUresult cuGraphAddMemAllocNode(CUgraphNode *added, CUgraph graph, const CUgraphNode *after, size_t count,
                                CUDA_MEM_ALLOC_NODE_PARAMS *node) {
    return graph_may_allocate(node ? node->bytesize : 0)
               ?: DRIVER(cuGraphAddMemAllocNode, added, graph, after, count, node);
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

/* A need of nothing erases what an earlier graph with this handle left. */
static void remember(CUgraphExec graph, struct need need) {
    uint64_t key = (uintptr_t)graph;
    if (!need.most && !any_allocates)
        return;
    caches_enter();
    if (need.most) {
        any_allocates = true;
        map_put(&leasts, (struct holding){.key = key, .bytes = need.least});
        map_put(&mosts, (struct holding){.key = key, .bytes = need.most});
    } else {
        map_take(&leasts, key, &(struct holding){0});
        map_take(&mosts, key, &(struct holding){0});
    }
    caches_leave();
}

static struct need recall(CUgraphExec graph) {
    if (!any_allocates)
        return (struct need){0};
    caches_enter();
    const struct holding *least = map_find(&leasts, (uintptr_t)graph),
                         *most = map_find(&mosts, (uintptr_t)graph);
    struct need need = {least ? least->bytes : 0, most ? most->bytes : 0};
    caches_leave();
    return need;
}

static CUresult may_instantiate(CUgraph graph, struct need *need) {
    return need_of(graph, need) ?: need->most ? graph_may_allocate(need->least) : CUDA_SUCCESS;
}

/* The call may have uploaded the graph too: the check that books nothing also settles. */
static CUresult instantiated(CUresult result, const CUgraphExec *executable, const struct need *need) {
    if (result == CUDA_SUCCESS)
        remember(*executable, *need);
    if (result == CUDA_SUCCESS && need->most)
        graph_may_allocate(0);
    return result;
}

#define INSTANTIATE(executable, graph, call)                                                                 \
    ({                                                                                                       \
        struct need need;                                                                                    \
        may_instantiate(graph, &need) ?: instantiated(call, executable, &need);                              \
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
    remember(graph, (struct need){0});
    return DRIVER(cuGraphExecDestroy, graph);
}

static CUresult upload_within_cap(CUgraphExec graph, CUstream stream, struct need need) {
    struct cache *cache;
    CUresult result = begin_growing(need, &cache);
    if (result != CUDA_SUCCESS)
        return result;
    result = DRIVER(cuGraphUpload, graph, stream);
    if (end_growing(cache))
        return result;
    caches_take_back(stream);
    return cap_refuse();
}

CUresult graph_prepare(CUgraphExec graph, CUstream stream) {
    struct need need = recall(graph);
    return need.most && stream_runs(stream) ? upload_within_cap(graph, stream, need) : CUDA_SUCCESS;
}

static CUresult upload(bool per_thread, CUgraphExec graph, CUstream stream) {
    return graph_prepare(graph, plain_stream(per_thread, stream))
               ?: DRIVER_STREAMED(per_thread, cuGraphUpload, graph, stream);
}
EXPORT_STREAMED(cuGraphUpload, (CUgraphExec graph, CUstream stream), upload, graph, stream)
