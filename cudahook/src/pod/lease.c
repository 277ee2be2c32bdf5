#include "pod/lease.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/crc32.h"
#include "base/files.h"
#include "base/log.h"
#include "base/numbers.h"
#include "base/state.h"
#include "pod/limits.h"

#define VERSION 1
#define LARGEST_TIME ((nanos)1 << 62)

/* Far past the data, each process holds a shared lock on the byte that has its pod's number. */
#define PRESENCE ((off_t)1 << 20)

/* The twin of the header is in hook/formats.py. Each seat repeats the version, so that a damaged
 * header costs nothing. */
struct lease_file {
    char magic[32];
    uint32_t bell;
    char unused[28];
    struct seat seats[SEATS];
};

static PER_PROCESS struct {
    int file; /* 0 until open */
    int index;
    const struct lease_file *mapped; /* only an address for the futex calls, which fail safely */
} lease;

/* A write that fails leaves our seat stale, and the neighbours go on without us. */
static void put(const void *data, size_t length, size_t offset) {
    while (pwrite(lease.file, data, length, (off_t)offset) < 0 && errno == EINTR) {
    }
}

const char *lease_open(const char *path) {
    int file = file_open(path, O_RDWR);
    if (file < 0)
        return strerror(errno);
    lease.file = file;
    lease.mapped = file_map(file, offsetof(struct lease_file, seats), PROT_READ);
    if (!lease.mapped)
        return strerror(errno);
    lease.index = file_lock_first_free(file, offsetof(struct lease_file, seats), sizeof(struct seat), SEATS);
    if (lease.index < 0)
        log_line("no seat is free in %s: this process keeps its limits, but its gpu_request is not assured",
                 path);
    file_lock(file, PRESENCE + (off_t)limits.pod, F_RDLCK);
    lease_ring();
    return NULL;
}

void lease_close(void) {
    if (lease.file)
        close(lease.file);
}

struct seat lease_blank_seat(void) {
    return (struct seat){.pod = limits.pod,
                         .request = (uint16_t)limits.request,
                         .version = VERSION,
                         .index = (uint16_t)lease.index};
}

static uint32_t checksum(const struct seat *seat) {
    return crc32_of(seat, offsetof(struct seat, checksum));
}

static bool is_time(nanos time) {
    return time >= 0 && time < LARGEST_TIME;
}

static bool is_sound(const struct seat *seat, int index) {
    return seat->version == VERSION && seat->index == index && seat->request <= WHOLE_CARD &&
           seat->wish <= HOLDING && is_time(seat->heartbeat) && is_time(seat->virtual_time) &&
           is_time(seat->virtual_clock) && seat->checksum == checksum(seat);
}

void lease_read(struct neighbours *neighbours) {
    static struct lease_file copy; /* too large for a thread's stack; callers hold the turn's lock */
    ssize_t length = pread(lease.file, &copy, sizeof copy, 0);
    nanos now = clock_now();
    size_t header = offsetof(struct lease_file, seats);
    int present = (int)(minus((size_t)MAX(length, 0), header) / sizeof(struct seat));
    neighbours->bell = length >= (ssize_t)offsetof(struct lease_file, unused) ? copy.bell : 0;
    neighbours->count = 0;
    for (int index = 0; index < present; index++) {
        struct seat seat = copy.seats[index];
        if (index == lease.index || !is_sound(&seat, index))
            continue;
        if (seat.heartbeat > now || now - seat.heartbeat > STALE_AFTER)
            seat.wish = IDLE;
        neighbours->seats[neighbours->count++] = seat;
    }
}

void lease_write(struct seat seat) {
    seat.checksum = checksum(&seat);
    if (lease.index >= 0)
        put(&seat, sizeof seat, offsetof(struct lease_file, seats) + (size_t)lease.index * sizeof seat);
}

bool lease_has_company(void) {
    off_t ours = PRESENCE + (off_t)limits.pod;
    return file_locked_by_another(lease.file, PRESENCE - 1, ours - PRESENCE + 1) ||
           file_locked_by_another(lease.file, ours + 1, 0);
}

void lease_ring(void) {
    uint32_t bell = (uint32_t)clock_now();
    put(&bell, sizeof bell, offsetof(struct lease_file, bell));
    syscall(SYS_futex, &lease.mapped->bell, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void lease_wait(uint32_t bell, nanos longest) {
    struct timespec timeout = clock_timespec(longest);
    if (syscall(SYS_futex, &lease.mapped->bell, FUTEX_WAIT, bell, &timeout, NULL, 0) == 0 ||
        errno == ETIMEDOUT)
        return;
    /* The bell has just rung, or has gone with the rest of a truncated file: never spin on that. */
    clock_sleep(errno == EAGAIN ? MICROSECOND : MIN(longest, MILLISECOND));
}
