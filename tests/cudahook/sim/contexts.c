/* Devices and contexts. */
#include <dlfcn.h>
#include <stdio.h>

#include "driver.h"
#include "traits.h"

#define STACK_DEPTH 16
#define USUAL_THREAD_STACK 1024

pthread_mutex_t driver_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static struct device devices[MOST_CARDS];
static int device_count = -1;
static _Thread_local CUcontext stack[STACK_DEPTH];
static _Thread_local int depth;

/* Stands in for the NVIDIA container runtime too, which hides the cards that the variable leaves out.
 * A runtime that has done so already leaves "void" in it. */
static bool is_visible(const struct card *card) {
    const char *visible = getenv("NVIDIA_VISIBLE_DEVICES");
    return !strstr(card->conditions, "lost") &&
           (!visible || !strcmp(visible, "all") || !strcmp(visible, "void") || strstr(visible, card->uuid));
}

static void add_device(const struct card *card) {
    devices[device_count++] = (struct device){*card, hardware_open(card)};
}

/* CUDA_VISIBLE_DEVICES lists indexes or the beginnings of UUIDs, and ends at the first that names no card. */
static void add_listed(const struct card *cards, int count, const char *list) {
    for (size_t length; (length = strcspn(list, ",")) && device_count < count;
         list += length + !!list[length]) {
        int index = *list == 'G' ? 0 : atoi(list);
        while (*list == 'G' && index < count && strncmp(cards[index].uuid, list, length) != 0)
            index++;
        if (index < 0 || index >= count)
            return;
        add_device(&cards[index]);
    }
}

static void find_devices(void) {
    struct card cards[MOST_CARDS];
    int visible = 0;
    for (int index = 0, count = cards_read(cards); index < count; index++)
        if (is_visible(&cards[index]))
            cards[visible++] = cards[index];
    device_count = 0;
    if (getenv("CUDA_VISIBLE_DEVICES"))
        add_listed(cards, visible, getenv("CUDA_VISIBLE_DEVICES"));
    else
        while (device_count < visible)
            add_device(&cards[device_count]);
}

/* A copy of the driver whose path has this word stands for one that does not match the kernel's module. */
static bool is_mismatched(void) {
    Dl_info self;
    return dladdr((void *)is_mismatched, &self) && strstr(self.dli_fname, "/mismatched/");
}

CUresult cuInit(unsigned flags) {
    if (is_mismatched())
        return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
    LOCKED;
    REQUIRE(flags == 0);
    if (device_count < 0)
        find_devices();
    return device_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult device_of(CUdevice ordinal, struct device **device) {
    if (device_count <= 0)
        return CUDA_ERROR_NOT_INITIALIZED;
    if (ordinal < 0 || ordinal >= device_count)
        return CUDA_ERROR_INVALID_DEVICE;
    *device = &devices[ordinal];
    return CUDA_SUCCESS;
}

CUdevice ordinal_of(const struct device *device) {
    return device - devices;
}

CUresult current_context(CUcontext *context) {
    *context = stack[depth];
    if (device_count <= 0)
        return CUDA_ERROR_NOT_INITIALIZED;
    return !*context              ? CUDA_ERROR_INVALID_CONTEXT
           : (*context)->life % 2 ? CUDA_SUCCESS
                                  : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult cuDeviceGetCount(int *count) {
    *count = MAX(device_count, 0);
    return device_count > 0 ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDeviceGet(CUdevice *handle, int ordinal) {
    *handle = ordinal;
    return device_of(ordinal, &(struct device *){0});
}

CUresult cuDeviceGetName(char *name, int size, CUdevice ordinal) {
    struct device *device;
    CHECK(device_of(ordinal, &device));
    snprintf(name, size, "%s", device->card.name);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice ordinal) {
    struct device *device;
    CHECK(device_of(ordinal, &device));
    const char *text = device->card.uuid + strlen("GPU-");
    *uuid = (CUuuid){0};
    for (int byte = 0; byte < 16 && strlen(text) >= 2; byte++, text += 2) {
        text += *text == '-';
        sscanf(text, "%2hhx", (unsigned char *)&uuid->bytes[byte]);
    }
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice ordinal) {
    return cuDeviceGetUuid_v2(uuid, ordinal);
}

static uint64_t context_size(const struct device *device) {
    return trait(&device->card, "context=", 0) * MIB;
}

static CUresult start(CUcontext context, struct device *device) {
    if (!hardware_take(device->hardware, context_size(device)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    *context = (struct CUctx_st){device, context->life + 1, context->users, .stack = USUAL_THREAD_STACK,
                                 .legacy.context = context};
    return CUDA_SUCCESS;
}

static void stop(CUcontext context) {
    if (context->life % 2 == 0)
        return;
    things_free_all(context);
    hardware_give(context->device->hardware,
                  context_size(context->device) + context->heap + context->stacks + context->variables);
    context->life++;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice ordinal) {
    LOCKED;
    struct device *device;
    CHECK(device_of(ordinal, &device));
    *context = calloc(1, sizeof **context);
    CHECK(start(*context, device));
    (*context)->users = 1;
    return cuCtxPushCurrent_v2(*context);
}

CUresult cuCtxCreate(CUcontext *context, unsigned flags, CUdevice ordinal) {
    return cuCtxCreate_v2(context, flags, ordinal);
}

CUresult cuCtxCreate_v3(CUcontext *context, CUexecAffinityParam *list, int count, unsigned flags,
                        CUdevice ordinal) {
    return cuCtxCreate_v2(context, flags, ordinal);
}

CUresult cuCtxCreate_v4(CUcontext *context, CUctxCreateParams *parameters, unsigned flags, CUdevice ordinal) {
    return cuCtxCreate_v2(context, flags, ordinal);
}

CUresult cuCtxDestroy_v2(CUcontext context) {
    LOCKED;
    if (!context || context->life % 2 == 0 || context == &context->device->primary)
        return CUDA_ERROR_INVALID_CONTEXT;
    stop(context);
    return stack[depth] == context ? cuCtxPopCurrent_v2(&context) : CUDA_SUCCESS;
}

CUresult cuCtxDestroy(CUcontext context) {
    return cuCtxDestroy_v2(context);
}

CUresult cuCtxAttach(CUcontext *context, unsigned flags) {
    CHECK(current_context(context));
    (*context)->users++;
    return CUDA_SUCCESS;
}

CUresult cuCtxDetach(CUcontext context) {
    return --context->users ? CUDA_SUCCESS : cuCtxDestroy_v2(context);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice ordinal) {
    LOCKED;
    struct device *device;
    CHECK(device_of(ordinal, &device));
    *context = &device->primary;
    if (device->primary.life % 2 == 0)
        CHECK(start(*context, device));
    device->primary.users++;
    return CUDA_SUCCESS;
}

/* Stands for the private table that the CUDA runtime has. */
CUresult simcard_private_retain(CUcontext *context, CUdevice ordinal) {
    return cuDevicePrimaryCtxRetain(context, ordinal);
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice ordinal) {
    LOCKED;
    struct device *device;
    CHECK(device_of(ordinal, &device));
    stop(&device->primary);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice ordinal) {
    LOCKED;
    struct device *device;
    CHECK(device_of(ordinal, &device));
    if (!device->primary.users)
        return CUDA_ERROR_INVALID_CONTEXT;
    return --device->primary.users ? CUDA_SUCCESS : cuDevicePrimaryCtxReset_v2(ordinal);
}

CUresult cuDevicePrimaryCtxReset(CUdevice ordinal) {
    return cuDevicePrimaryCtxReset_v2(ordinal);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal) {
    return cuDevicePrimaryCtxRelease_v2(ordinal);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned *flags, int *active) {
    struct device *device;
    CHECK(device_of(ordinal, &device));
    *flags = 0;
    *active = device->primary.life % 2;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    stack[depth] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    *context = stack[depth];
    return device_count > 0 ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    REQUIRE(context && depth + 1 < STACK_DEPTH);
    stack[++depth] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    *context = stack[depth];
    stack[depth] = NULL;
    depth -= depth > 0;
    return *context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxGetDevice(CUdevice *ordinal) {
    CUcontext context;
    CHECK(current_context(&context));
    *ordinal = context->device - devices;
    return CUDA_SUCCESS;
}

static CUresult resize(struct device *device, uint64_t *held, uint64_t bytes) {
    if (bytes > *held && !hardware_take(device->hardware, bytes - *held))
        return CUDA_ERROR_OUT_OF_MEMORY;
    hardware_give(device->hardware, *held - MIN(bytes, *held));
    *held = bytes;
    return CUDA_SUCCESS;
}

/* Every thread that the card can run at once has a stack. */
CUresult cuCtxSetLimit(CUlimit limit, size_t bytes) {
    LOCKED;
    CUcontext context;
    CHECK(current_context(&context));
    struct device *device = context->device;
    uint64_t threads = multiprocessors(&device->card) * threads_of_each(&device->card);
    if (limit == CU_LIMIT_STACK_SIZE) {
        CHECK(resize(device, &context->stacks, threads * (bytes - MIN(bytes, USUAL_THREAD_STACK))));
        context->stack = bytes;
    }
    return limit == CU_LIMIT_MALLOC_HEAP_SIZE ? resize(device, &context->heap, bytes) : CUDA_SUCCESS;
}

CUresult cuCtxGetLimit(size_t *bytes, CUlimit limit) {
    CUcontext context;
    CHECK(current_context(&context));
    REQUIRE(limit == CU_LIMIT_STACK_SIZE);
    *bytes = context->stack;
    return CUDA_SUCCESS;
}

/* Stands for OpenGL or Vulkan, which take a card's memory without any call to CUDA. */
CUresult simcard_graphics(CUdevice ordinal, uint64_t bytes) {
    struct device *device;
    CHECK(cuInit(0) ?: device_of(ordinal, &device));
    LOCKED;
    return hardware_set_graphics(device->hardware, bytes) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}
