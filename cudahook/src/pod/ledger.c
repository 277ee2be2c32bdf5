#include "pod/ledger.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/files.h"
#include "base/numbers.h"
#include "base/state.h"
#include "pod/grant.h"
#include "pod/limits.h"

#define MAGIC "cardshare ledger 1\n"
#define ATTEMPTS 4

PER_PROCESS struct page *ledger_pages;
PER_PROCESS struct tail *ledger_tails;

static PER_PROCESS struct {
    int file;                   /* 0 until open */
    _Atomic size_t slot_number; /* counted from 1, and 0 until we have one */
    /* What our slots should say. Whatever is written to the file, this alone keeps us under the cap. */
    _Atomic uint64_t booked[MAX_POD_CARDS];
    pthread_mutex_t reaping;
} ledger;

static off_t slot_offset(size_t index) {
    return (off_t)(offsetof(struct page, slots) + index * sizeof(uint64_t));
}

static size_t slots_in_use(void) {
    uint64_t count = ledger_pages->slots_ever_taken;
    return MIN(count, SLOTS);
}

static void raise_to(_Atomic uint64_t *word, uint64_t value) {
    uint64_t before = *word;
    while (before < value && !atomic_compare_exchange_weak(word, &before, value)) {
    }
}

const char *ledger_open(const char *path) {
    int file = file_open(path, O_RDWR);
    if (file < 0)
        return strerror(errno);
    ledger.file = file;
    size_t size = limits.card_count * (sizeof(struct page) + sizeof(struct tail));
    if (lseek(file, 0, SEEK_END) < (off_t)size)
        return "it is cut short";
    ledger_pages = file_map(file, size, PROT_READ | PROT_WRITE);
    if (!ledger_pages)
        return strerror(errno);
    for (unsigned card = 0; card < limits.card_count; card++)
        if (memcmp(ledger_pages[card].magic, MAGIC, sizeof MAGIC) != 0)
            return "it is damaged";
    ledger_tails = (struct tail *)&ledger_pages[limits.card_count];
    ledger_pages->starts++;
    return NULL;
}

/* The total rises first, so that the agent never sees less in the slot without it. */
static void give_back(unsigned card, _Atomic uint64_t *slot, uint64_t bytes) {
    ledger_tails[card].released += bytes;
    *slot -= bytes;
}

static void clear_slot(size_t index) {
    for (unsigned card = 0; card < limits.card_count; card++)
        give_back(card, &ledger_pages[card].slots[index], ledger_pages[card].slots[index]);
}

const char *ledger_take_slot(const char *path) {
    (void)path;
    pthread_mutex_lock(&ledger.reaping);
    int index = file_lock_first_free(ledger.file, slot_offset(0), sizeof(uint64_t), SLOTS);
    if (index >= 0) {
        clear_slot((size_t)index);
        ledger.slot_number = (size_t)index + 1;
        raise_to(&ledger_pages->slots_ever_taken, ledger.slot_number);
    }
    pthread_mutex_unlock(&ledger.reaping);
    return index < 0 ? "no slot in it can be locked: too many processes use CUDA, or locks do not work"
                     : NULL;
}

void ledger_after_fork(void) {
    if (ledger.file && !ledger.slot_number)
        close(ledger.file);
}

int ledger_page_of(uint64_t name, bool take) {
    for (unsigned card = 0; card < limits.card_count; card++) {
        uint64_t found = ledger_tails[card].name;
        if (!found && take)
            atomic_compare_exchange_strong(&ledger_tails[card].name, &found, name);
        if (!found || found == name)
            return (int)card;
    }
    return -1;
}

static uint64_t booked_by_all(unsigned card) {
    _Atomic uint64_t *slots = ledger_pages[card].slots;
    uint64_t sum = ledger.booked[card];
    for (size_t index = 0, count = slots_in_use(), ours = ledger.slot_number; index < count; index++)
        if (index + 1 != ours)
            sum = plus(sum, slots[index]);
    return sum;
}

/* A slot whose lock can be had belongs to nobody. Holding it keeps a newcomer out while we clear it. */
static void reap(unsigned card) {
    pthread_mutex_lock(&ledger.reaping);
    for (size_t index = 0, count = slots_in_use(); index < count; index++)
        if (index + 1 != ledger.slot_number && ledger_pages[card].slots[index] &&
            file_lock(ledger.file, slot_offset(index), F_WRLCK)) {
            clear_slot(index);
            file_lock(ledger.file, slot_offset(index), F_UNLCK);
        }
    pthread_mutex_unlock(&ledger.reaping);
}

void ledger_add(unsigned card, uint64_t bytes) {
    if (!bytes)
        return;
    ledger.booked[card] += bytes;
    ledger_pages[card].slots[ledger.slot_number - 1] += bytes;
}

void ledger_release(unsigned card, uint64_t bytes) {
    if (!bytes)
        return;
    ledger.booked[card] -= bytes;
    give_back(card, &ledger_pages[card].slots[ledger.slot_number - 1], bytes);
}

void ledger_add_found(unsigned card, uint64_t bytes) {
    ledger_tails[card].found += bytes;
    ledger_add(card, bytes);
    ledger_note_peak(card);
}

/* What the hook has found since the agent looked is booked already, and must not count twice. */
uint64_t ledger_missed(unsigned card) {
    uint64_t found_before = terms[card].found_before, missed = terms[card].missed;
    return missed ? minus(missed, ledger_tails[card].found - found_before) : 0;
}

static bool within_cap(unsigned card, uint64_t more) {
    uint64_t wanted = plus(booked_by_all(card), more);
    return plus(wanted, ledger_missed(card)) <= terms[card].cap;
}

/* Book first, then add up: of two processes that race, at least one sees the other and withdraws.
 * The agent lowers a cap first and then adds up, so it sees the booking or the booking sees its cap.
 * The look beforehand keeps a hopeless request from standing in anyone's way. */
bool ledger_try_reserve(unsigned card, uint64_t bytes) {
    if (!within_cap(card, bytes))
        return false;
    ledger_add(card, bytes);
    if (within_cap(card, 0))
        return true;
    ledger_release(card, bytes);
    return false;
}

bool ledger_reserve(unsigned card, uint64_t bytes) {
    if (!bytes || ledger_try_reserve(card, bytes))
        return true;
    for (int attempt = 0; attempt < ATTEMPTS && bytes <= terms[card].cap; attempt++) {
        if (attempt) /* for a length that differs between rivals, so that they do not meet again */
            clock_sleep(clock_now() % (50 * MICROSECOND));
        reap(card);
        if (ledger_try_reserve(card, bytes))
            return true;
    }
    return false;
}

uint64_t ledger_used(unsigned card) {
    reap(card);
    return booked_by_all(card);
}

uint64_t ledger_counted(unsigned card) {
    return plus(ledger_used(card), ledger_missed(card));
}

uint64_t ledger_booked(unsigned card) {
    return ledger.booked[card];
}

void ledger_note_peak(unsigned card) {
    if (booked_by_all(card) > ledger_pages[card].peak)
        raise_to(&ledger_pages[card].peak, ledger_used(card));
}
