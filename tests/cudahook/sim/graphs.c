/* Graphs. Their nodes run in the order that they were added, and all graphs share one stock of memory,
 * which grows when a graph is uploaded or launched and shrinks only when it is trimmed. */
#include "driver.h"

struct CUgraphNode_st {
    CUgraphNodeType type;
    uint64_t value; /* a kernel's `struct launch *`, or the address that is allocated or freed */
    CUgraphNode next;
};

struct CUgraph_st {
    CUgraphNode first, last;
};

struct CUgraphExec_st {
    CUgraph graph;
    bool frees_on_launch;
};

#define GRAPH_LAUNCH 5000 /* nanoseconds on the host */

#define EACH_NODE(node, graph) for (CUgraphNode node = (graph)->first; node; node = node->next)

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    *graph = calloc(1, sizeof **graph);
    return CUDA_SUCCESS;
}

/* The nodes stay, because an executable graph outlives the one that it was made from. */
CUresult cuGraphDestroy(CUgraph graph) {
    REQUIRE(graph);
    return CUDA_SUCCESS;
}

CUgraphNode graph_add(CUgraph graph, CUgraphNodeType type, uint64_t value) {
    CUgraphNode node = malloc(sizeof *node);
    *node = (struct CUgraphNode_st){type, value};
    *(graph->last ? &graph->last->next : &graph->first) = node;
    return graph->last = node;
}

CUdeviceptr graph_allocate(CUgraph graph, struct device *device, uint64_t bytes) {
    LOCKED;
    return graph_add(graph, CU_GRAPH_NODE_TYPE_MEM_ALLOC, thing_new((struct thing){IN_GRAPH, bytes, device}))
        ->value;
}

CUresult cuGraphAddMemAllocNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                                CUDA_MEM_ALLOC_NODE_PARAMS *parameters) {
    REQUIRE(graph && parameters && parameters->bytesize);
    struct device *device;
    CHECK(device_of(parameters->poolProps.location.id, &device));
    parameters->dptr = graph_allocate(graph, device, parameters->bytesize);
    *node = graph->last;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddMemFreeNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                               CUdeviceptr address) {
    *node = graph_add(graph, CU_GRAPH_NODE_TYPE_MEM_FREE, address);
    return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                                 const CUDA_KERNEL_NODE_PARAMS_v2 *parameters) {
    struct launch *kept = malloc(sizeof *kept);
    *kept = (struct launch){{KERNEL, *(int64_t *)parameters->kernelParams[0]}, parameters->func};
    *node = graph_add(graph, CU_GRAPH_NODE_TYPE_KERNEL, (uintptr_t)kept);
    return CUDA_SUCCESS;
}

CUresult cuGraphAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                        CUgraphNodeParams *parameters) {
    REQUIRE(parameters && parameters->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC);
    return cuGraphAddMemAllocNode(node, graph, after, count,
                                  (CUDA_MEM_ALLOC_NODE_PARAMS *)&parameters->alloc);
}

CUresult cuGraphAddNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                           const CUgraphEdgeData *edges, size_t count, CUgraphNodeParams *parameters) {
    return cuGraphAddNode(node, graph, after, count, parameters);
}

CUresult cuGraphAddNode_v3(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                           const CUgraphEdgeData *edges, size_t count, CUgraphNodeParams *parameters) {
    return cuGraphAddNode(node, graph, after, count, parameters);
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    size_t found = 0;
    REQUIRE(graph);
    EACH_NODE(node, graph) {
        if (nodes && found == *count)
            break;
        if (nodes)
            nodes[found] = node;
        found++;
    }
    *count = found;
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
    *type = node->type;
    return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS_v1 *parameters) {
    *parameters = (CUDA_KERNEL_NODE_PARAMS_v1){((struct launch *)node->value)->function};
    return CUDA_SUCCESS;
}

CUresult cuGraphMemAllocNodeGetParams(CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS *parameters) {
    *parameters = (CUDA_MEM_ALLOC_NODE_PARAMS){.bytesize = thing_at(node->value)->bytes, .dptr = node->value};
    parameters->poolProps.location =
        (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = ordinal_of(thing_at(node->value)->device)};
    return CUDA_SUCCESS;
}

CUresult cuGraphMemFreeNodeGetParams(CUgraphNode node, CUdeviceptr *address) {
    *address = node->value;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    REQUIRE(graph);
    EACH_NODE(node, graph) {
        if (node->type == CU_GRAPH_NODE_TYPE_KERNEL)
            CHECK(function_make_room(((struct launch *)node->value)->function));
    }
    *executable = malloc(sizeof **executable);
    **executable = (struct CUgraphExec_st){graph, flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH};
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    free(executable);
    return CUDA_SUCCESS;
}

/* A graph's allocations that are still alive keep the memory that they have. */
static CUresult find_memory(CUgraph graph, struct device *device) {
    uint64_t used = device->graph_used, peak = device->graph_reserved;
    EACH_NODE(node, graph) {
        if (node->type == CU_GRAPH_NODE_TYPE_KERNEL || thing_at(node->value)->device != device)
            continue;
        if (node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC && !thing_at(node->value)->live)
            used += thing_at(node->value)->bytes;
        if (node->type == CU_GRAPH_NODE_TYPE_MEM_FREE)
            used -= thing_at(node->value)->bytes;
        peak = MAX(peak, used);
    }
    if (!hardware_take(device->hardware, peak - device->graph_reserved))
        return CUDA_ERROR_OUT_OF_MEMORY;
    device->graph_reserved = peak;
    return CUDA_SUCCESS;
}

CUresult cuGraphUpload(CUgraphExec executable, CUstream handle) {
    LOCKED;
    CUstream stream;
    CHECK(stream_for_work(handle, &stream));
    REQUIRE(executable);
    if (stream->capture)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    struct device *device;
    for (CUdevice ordinal = 0; device_of(ordinal, &device) == CUDA_SUCCESS; ordinal++)
        CHECK(find_memory(executable->graph, device));
    return CUDA_SUCCESS;
}
TWIN(cuGraphUpload, (CUgraphExec executable, CUstream stream), executable, PER_THREAD(stream))

static CUresult run_memory_node(CUgraphNode node, bool frees_on_launch) {
    LOCKED;
    struct thing *thing = thing_at(node->value);
    if (node->type == CU_GRAPH_NODE_TYPE_MEM_FREE)
        return free_any(node->value, true);
    REQUIRE(!thing->live || frees_on_launch);
    thing->device->graph_used += thing->live ? 0 : thing->bytes;
    thing->live = true;
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
    CUstream stream;
    CHECK(cuGraphUpload(executable, handle) ?: stream_of(handle, &stream));
    EACH_NODE(node, executable->graph) {
        if (node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC || node->type == CU_GRAPH_NODE_TYPE_MEM_FREE)
            CHECK(run_memory_node(node, executable->frees_on_launch));
    }
    host_spends(GRAPH_LAUNCH);
    EACH_NODE(node, executable->graph) {
        if (node->type == CU_GRAPH_NODE_TYPE_KERNEL)
            stream_run(stream, ((struct launch *)node->value)->work);
    }
    return CUDA_SUCCESS;
}
TWIN(cuGraphLaunch, (CUgraphExec executable, CUstream stream), executable, PER_THREAD(stream))

CUresult cuDeviceGetGraphMemAttribute(CUdevice ordinal, CUgraphMem_attribute attribute, void *value) {
    struct device *device;
    CHECK(device_of(ordinal, &device));
    REQUIRE(attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT);
    *(cuuint64_t *)value = device->graph_reserved;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGraphMemTrim(CUdevice ordinal) {
    LOCKED;
    struct device *device;
    CHECK(device_of(ordinal, &device) ?: unsafe_during_capture());
    hardware_give(device->hardware, device->graph_reserved - device->graph_used);
    device->graph_reserved = device->graph_used;
    return CUDA_SUCCESS;
}
