/* Modules and libraries. PTX has the kernels that it names. Any other image loads too, with every name.
 *
 * A module's variables are put on the card when it is loaded. A library is a module that is loaded only when
 * one of its kernels is first used. Only launches are documented to take a kernel for a function, so
 * any other call aborts on a handle of the wrong kind.
 */
#include <assert.h>
#include <stdio.h>

#include "driver.h"

struct CUmod_st {
    char *ptx;
    CUcontext context; /* that has its variables, if any has */
};

/* Returns the size of the arrays of bytes that the PTX declares in a space, ".global" or ".local". */
static uint64_t declared(const char *ptx, const char *space) {
    uint64_t sum = 0, bytes;
    for (; ptx && (ptx = strstr(ptx, space)); ptx++)
        sum += sscanf(ptx + strlen(space), " .b8 %*[^[][%lu]", &bytes) == 1 ? bytes : 0;
    return sum;
}

static CUmodule module_of(const char *image) {
    CUmodule module = calloc(1, sizeof *module);
    module->ptx = image && strstr(image, ".version") ? strdup(image) : NULL;
    return module;
}

static CUresult module_load(CUmodule module) {
    CUcontext context;
    CHECK(current_context(&context));
    LOCKED;
    uint64_t variables = module->context ? 0 : declared(module->ptx, ".global");
    if (!hardware_take(context->device->hardware, variables))
        return CUDA_ERROR_OUT_OF_MEMORY;
    context->variables += variables;
    module->context = module->context ?: context;
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    return module_load(*module = module_of(image));
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options,
                            void **values) {
    return cuModuleLoadData(module, image);
}

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image) {
    return cuModuleLoadData(module, image);
}

CUresult cuModuleLoad(CUmodule *module, const char *path) {
    char image[4096] = "";
    FILE *file = fopen(path, "re");
    CHECK(file ? CUDA_SUCCESS : CUDA_ERROR_FILE_NOT_FOUND);
    fread(image, 1, sizeof image - 1, file);
    fclose(file);
    return cuModuleLoadData(module, image);
}

CUresult cuModuleUnload(CUmodule module) {
    LOCKED;
    if (module->context) {
        uint64_t variables = declared(module->ptx, ".global");
        hardware_give(module->context->device->hardware, variables);
        module->context->variables -= variables;
    }
    return CUDA_SUCCESS;
}

static bool has_entry(const char *ptx, const char *name) {
    while ((ptx = strstr(ptx, ".entry"))) {
        ptx += strlen(".entry");
        ptx += strspn(ptx, " \t\n");
        if (strcspn(ptx, " \t\n({") == strlen(name) && strncmp(ptx, name, strlen(name)) == 0)
            return true;
    }
    return false;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    REQUIRE(module);
    if (module->ptx && !has_entry(module->ptx, name))
        return CUDA_ERROR_NOT_FOUND;
    *function = calloc(1, sizeof **function);
    **function = (struct CUfunc_st){.module = module, .stack = declared(module->ptx, ".local")};
    strncpy((*function)->name, name, sizeof(*function)->name - 1);
    return CUDA_SUCCESS;
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *options, void **values,
                           unsigned count, CUlibraryOption *more_options, void **more_values, unsigned more) {
    *library = (CUlibrary)module_of(image);
    return CUDA_SUCCESS;
}

CUresult cuLibraryUnload(CUlibrary library) {
    return cuModuleUnload((CUmodule)library);
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) {
    CHECK(cuModuleGetFunction((CUfunction *)kernel, (CUmodule)library, name));
    ((CUfunction)*kernel)->is_kernel = true;
    return CUDA_SUCCESS;
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel handle) {
    CUfunction kernel = (CUfunction)handle;
    assert(kernel->is_kernel);
    CHECK(function_load(kernel));
    CHECK(cuModuleGetFunction(function, kernel->module, kernel->name));
    (*function)->loaded = true;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
    assert(!function->is_kernel);
    CHECK(function_load(function));
    *value = function->stack;
    return CUDA_SUCCESS;
}

/* With lazy loading, the default since CUDA 12.2, a function is loaded inside the call that first uses it. */
CUresult function_load(CUfunction function) {
    static const char *setting;
    setting = setting ?: getenv("SIMCARD_LOAD_MICROSECONDS") ?: "1000";
    if (function->loaded)
        return CUDA_SUCCESS;
    CHECK(module_load(function->module));
    function->loaded = true;
    host_spends(atol(setting) * 1000);
    return CUDA_SUCCESS;
}

/* The stacks grow for a kernel that needs it, and stay so. */
CUresult function_make_room(CUfunction function) {
    size_t stack;
    CHECK(function_load(function) ?: cuCtxGetLimit(&stack, CU_LIMIT_STACK_SIZE));
    return function->stack > stack ? cuCtxSetLimit(CU_LIMIT_STACK_SIZE, function->stack) : CUDA_SUCCESS;
}
