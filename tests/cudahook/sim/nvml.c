/* A simulated NVML, with what the agent, the doctor and nvidia-ml-py use. */
#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "cards.h"
#include "engine.h"
#include "traits.h"

struct nvmlEventSet_st {
    long read_to;
    bool registered[MOST_CARDS];
};

static int started;
/* Open for as long as NVML is, like /dev/nvidiactl, which keeps the kernel module from being unloaded. */
static FILE *device_file;
static struct hardware *opened[MOST_CARDS];

static nvmlDevice_t handle_of(int index) {
    return (nvmlDevice_t)(intptr_t)(index + 1);
}

static int index_of(nvmlDevice_t device) {
    return (int)(intptr_t)device - 1;
}

static nvmlReturn_t find(nvmlDevice_t device, struct card *card) {
    struct card cards[MOST_CARDS];
    int index = index_of(device);
    if (!started)
        return NVML_ERROR_UNINITIALIZED;
    if (index < 0 || index >= cards_read(cards))
        return NVML_ERROR_INVALID_ARGUMENT;
    *card = cards[index];
    return strstr(card->conditions, "lost") ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

#define FIND(device, card)                                                                                   \
    struct card card;                                                                                        \
    nvmlReturn_t found = find(device, &card);                                                                \
    if (found != NVML_SUCCESS)                                                                               \
    return found

static nvmlReturn_t copy(char *to, unsigned size, const char *text) {
    return snprintf(to, size, "%s", text) < (int)size ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags) {
    struct card cards[MOST_CARDS];
    if (cards_read(cards) < 0)
        return NVML_ERROR_DRIVER_NOT_LOADED;
    if (access(machine_file("upgraded"), F_OK) == 0)
        return NVML_ERROR_LIB_RM_VERSION_MISMATCH;
    if (!started++)
        device_file = fopen(machine_file("nvidiactl"), "ae");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlInit_v2(void) {
    return nvmlInitWithFlags(0);
}

#undef nvmlInit
nvmlReturn_t nvmlInit(void) {
    return nvmlInit_v2();
}

nvmlReturn_t nvmlShutdown(void) {
    if (!started)
        return NVML_ERROR_UNINITIALIZED;
    if (!--started && device_file)
        fclose(device_file);
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t result) {
    return result == NVML_SUCCESS ? "Success" : "Simulated error";
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size) {
    return copy(version, size, "0.0.simulated");
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    struct card cards[MOST_CARDS];
    int found = cards_read(cards);
    *count = found < 0 ? 0 : found;
    return started ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    *device = handle_of(index);
    return find(*device, &(struct card){0});
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    struct card cards[MOST_CARDS];
    for (int index = cards_read(cards) - 1; index >= 0; index--)
        if (strcmp(cards[index].uuid, uuid) == 0)
            return nvmlDeviceGetHandleByIndex_v2(index, device);
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index) {
    *index = index_of(device);
    return find(device, &(struct card){0});
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size) {
    FIND(device, card);
    return copy(uuid, size, card.uuid);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned size) {
    FIND(device, card);
    return copy(name, size, card.name);
}

/* Returns NULL until a process has used the card. */
static struct hardware *hardware_of(nvmlDevice_t device, const struct card *card) {
    struct hardware **hardware = &opened[index_of(device)];
    if (!*hardware && access(machine_file(card->uuid), W_OK) == 0)
        *hardware = hardware_open(card);
    return *hardware;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    FIND(device, card);
    if (memory->version != nvmlMemory_v2)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    if (strstr(card.conditions, "unified"))
        return NVML_ERROR_NOT_SUPPORTED;
    struct hardware *hardware = hardware_of(device, &card);
    memory->total = card.total;
    memory->reserved = card.reserved;
    memory->used = hardware ? hardware_used(hardware) : 0;
    memory->free = card.total - card.reserved - memory->used;
    return NVML_SUCCESS;
}

/* The first version counts what the driver reserves as used. */
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    nvmlMemory_v2_t full = {.version = nvmlMemory_v2};
    nvmlReturn_t result = nvmlDeviceGetMemoryInfo_v2(device, &full);
    *memory = (nvmlMemory_t){.total = full.total, .free = full.free, .used = full.used + full.reserved};
    return result;
}

/* A process that does both kinds of work is in both lists, each time with all of its memory. */
static nvmlReturn_t list_processes(nvmlDevice_t device, bool graphics, unsigned *count,
                                   nvmlProcessInfo_t *list) {
    FIND(device, card);
    if (strstr(card.conditions, "nopids"))
        return NVML_ERROR_NOT_SUPPORTED;
    if (trait(&card, "listing=", 0))
        sleep_until(now() + trait(&card, "listing=", 0) * 1000000);
    struct holder holders[512];
    struct hardware *hardware = hardware_of(device, &card);
    unsigned room = *count, shift = strstr(card.conditions, "hostpids") ? 5000000 : 0;
    int all = hardware ? hardware_holders(hardware, holders, 512) : 0;
    *count = 0;
    for (const struct holder *each = holders; each < holders + all; each++)
        if ((graphics ? each->graphics > 0 : each->bytes > each->graphics) && (*count)++ < room)
            list[*count - 1] = (nvmlProcessInfo_t){each->pid + shift, each->bytes, UINT32_MAX, UINT32_MAX};
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_t *list) {
    return list_processes(device, false, count, list);
}

nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                      nvmlProcessInfo_t *list) {
    return list_processes(device, true, count, list);
}

#undef nvmlDeviceGetComputeRunningProcesses
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned *count,
                                                  nvmlProcessInfo_v1_t *list) {
    nvmlProcessInfo_t newer[*count + 1];
    nvmlReturn_t result = nvmlDeviceGetComputeRunningProcesses_v3(device, count, newer);
    for (unsigned index = 0; result == NVML_SUCCESS && index < *count; index++)
        list[index] = (nvmlProcessInfo_v1_t){newer[index].pid, newer[index].usedGpuMemory};
    return result;
}

/* One sample for each process that has worked since `last_seen`, in whole percents of that time. */
nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples,
                                             unsigned *count, unsigned long long last_seen) {
    FIND(device, card);
    if (strstr(card.conditions, "notimes"))
        return NVML_ERROR_NOT_SUPPORTED;
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    int64_t stamp = wall.tv_sec * 1000000 + wall.tv_nsec / 1000, period = (stamp - (int64_t)last_seen) * 1000;
    struct activity busy[CONTEXTS];
    unsigned room = samples ? *count : 0;
    *count = period > 0 ? engine_activity(card.uuid, now() - period, busy) : 0;
    if (!*count)
        return NVML_ERROR_NOT_FOUND;
    if (*count > room)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned index = 0; index < *count; index++) {
        unsigned percent = (100 * busy[index].length + period / 2) / period;
        samples[index] =
            (nvmlProcessUtilizationSample_t){busy[index].pid, stamp, percent > 100 ? 100 : percent};
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    FIND(device, card);
    *current = *pending = NVML_DEVICE_MIG_ENABLE;
    return strstr(card.conditions, "mig") ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t *mode) {
    FIND(device, card);
    *mode =
        strstr(card.conditions, "exclusive") ? NVML_COMPUTEMODE_EXCLUSIVE_PROCESS : NVML_COMPUTEMODE_DEFAULT;
    return NVML_SUCCESS;
}

static bool have_same(const struct card *one, const struct card *other, const char *name) {
    return trait(one, name, -1) == trait(other, name, -2);
}

#define FIND_PAIR(first, second, one, other)                                                                 \
    struct card one, other;                                                                                  \
    nvmlReturn_t found = find(first, &one) ?: find(second, &other);                                          \
    if (found != NVML_SUCCESS)                                                                               \
        return found;                                                                                        \
    if (strstr(one.conditions, "nolinks") || strstr(other.conditions, "nolinks"))                            \
    return NVML_ERROR_NOT_SUPPORTED

nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t first, nvmlDevice_t second,
                                                 nvmlGpuTopologyLevel_t *level) {
    FIND_PAIR(first, second, one, other);
    *level = have_same(&one, &other, "switch=")                     ? NVML_TOPOLOGY_SINGLE
             : trait(&one, "numa=", 0) == trait(&other, "numa=", 0) ? NVML_TOPOLOGY_NODE
                                                                    : NVML_TOPOLOGY_SYSTEM;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t first, nvmlDevice_t second, nvmlGpuP2PCapsIndex_t kind,
                                    nvmlGpuP2PStatus_t *status) {
    FIND_PAIR(first, second, one, other);
    bool works = kind != NVML_P2P_CAPS_INDEX_NVLINK || have_same(&one, &other, "nvlink=");
    *status = works ? NVML_P2P_STATUS_OK : NVML_P2P_STATUS_NOT_SUPPORTED;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
    struct stat status;
    *set = calloc(1, sizeof **set);
    (*set)->read_to = stat(machine_file("xids"), &status) == 0 ? status.st_size : 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
    free(set);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t device, unsigned long long *types) {
    *types = nvmlEventTypeXidCriticalError;
    return find(device, &(struct card){0});
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
    FIND(device, card);
    set->registered[index_of(device)] |= (types & nvmlEventTypeXidCriticalError) != 0;
    return NVML_SUCCESS;
}

static bool next_xid(nvmlEventSet_t set, nvmlEventData_t *event) {
    FILE *file = fopen(machine_file("xids"), "re");
    unsigned index, xid;
    bool found = false;
    if (!file)
        return false;
    fseek(file, set->read_to, SEEK_SET);
    while (!found && fscanf(file, "%u %u\n", &index, &xid) == 2) {
        set->read_to = ftell(file);
        found = index < MOST_CARDS && set->registered[index];
        *event =
            (nvmlEventData_t){handle_of(index), nvmlEventTypeXidCriticalError, xid, UINT32_MAX, UINT32_MAX};
    }
    fclose(file);
    return found;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned milliseconds) {
    if (access(machine_file("broken-events"), F_OK) == 0)
        return NVML_ERROR_UNKNOWN;
    for (int64_t deadline = now() + milliseconds * 1000000L; !next_xid(set, event); usleep(10000))
        if (now() >= deadline)
            return NVML_ERROR_TIMEOUT;
    return NVML_SUCCESS;
}
