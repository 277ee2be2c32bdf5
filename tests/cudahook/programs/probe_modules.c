/* The commands that load kernels. */
#include <sys/mman.h>

#include "probe.h"

enum loader { DATA, DATA_EX, FAT_BINARY, FROM_FILE };

/* Returns PTX with a __device__ array of one size, and a kernel whose threads need a stack of the other. */
static const char *ptx_of(const number *sizes) {
    static char ptx[256];
    snprintf(ptx, sizeof ptx,
             ".version 7.0\n.global .b8 data[%llu];\n.entry deep() {.local .b8 own[%llu];}\n", sizes[0],
             sizes[1]);
    return ptx;
}

static CUresult load(enum loader loader, CUmodule *module, const char *ptx) {
    if (loader == DATA_EX)
        return CU(cuModuleLoadDataEx)(module, ptx, 0, NULL, NULL);
    if (loader != FROM_FILE)
        return loader == DATA ? CU(cuModuleLoadData)(module, ptx) : CU(cuModuleLoadFatBinary)(module, ptx);
    char path[32];
    int file = memfd_create("ptx", 0);
    dprintf(file, "%s", ptx);
    sprintf(path, "/proc/self/fd/%d", file);
    return CU(cuModuleLoad)(module, path);
}

/* Loads a module, whose kernel is the one that later commands launch. Its numbers are the size of its
 * variables, that of the kernel's stack, and the loader. */
COMMAND(module) {
    return load(in[2], (CUmodule *)out, ptx_of(in))
               ?: CU(cuModuleGetFunction)(&kernel, (CUmodule)out[0], "deep");
}

COMMAND(module_unload) {
    return CU(cuModuleUnload)((CUmodule)in[0]);
}

/* The same as a library, which is how the CUDA runtime loads a program's kernels. */
COMMAND(library) {
    return CU(cuLibraryLoadData)((CUlibrary *)out, ptx_of(in), NULL, NULL, 0, NULL, NULL, 0)
               ?: CU(cuLibraryGetKernel)((CUkernel *)&kernel, (CUlibrary)out[0], "deep");
}

COMMAND(library_unload) {
    return CU(cuLibraryUnload)((CUlibrary)in[0]);
}

/* Has the driver load a library's kernel, whose function is then the one that later commands launch. */
COMMAND(kernel_load) {
    return CU(cuKernelGetFunction)(&kernel, (CUkernel)kernel);
}

/* Gives a graph that launches the kernel, and that was not captured. */
COMMAND(kernel_graph) {
    CUDA_KERNEL_NODE_PARAMS node = {kernel, 1, 1, 1, 1, 1, 1, .kernelParams = (void *[]){&(int64_t){1000}}};
    return CU(cuGraphCreate)((CUgraph *)out, 0)
               ?: CU(cuGraphAddKernelNode)(&(CUgraphNode){0}, (CUgraph)out[0], NULL, 0, &node);
}
