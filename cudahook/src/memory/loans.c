/* The ask is a word in the ledger: a serial number, and below it the cap that is wanted, in MiB. The agent
 * copies it to `deferred` while it makes room, and to `answered` once it has set the cap. A refusal has the
 * serial number alone.
 *
 * One thread of the pod asks at a time, and locks the word meanwhile. So the agent never serves the ask of a
 * process that has died. The others wait, and often find that the same loan covers them.
 */
#include "memory/loans.h"

#include <limits.h>
#include <pthread.h>
#include <unistd.h>

#include "base/files.h"
#include "base/numbers.h"
#include "pod/grant.h"
#include "pod/ledger.h"
#include "pod/pod.h"

#define LONGEST_SILENCE (2 * SECOND)
#define LONGEST_WAIT (40 * SECOND)
#define BETWEEN_LOOKS MILLISECOND
#define BETWEEN_SIGNS_OF_LIFE (100 * MILLISECOND)
#define AMOUNT ((uint64_t)UINT32_MAX)

struct asker {
    unsigned card;
    int ledger;   /* its own descriptor, so that its lock also keeps out the process's other threads */
    uint64_t ask; /* 0 until it has the lock */
};

static int open_bell(int access) {
    char path[PATH_MAX];
    return open(pod_path(path, "bell"), access | O_NONBLOCK | O_CLOEXEC);
}

/* The bell is a FIFO, which can be opened only for writing as long as somebody reads it. */
static bool agent_listens(void) {
    int bell = open_bell(O_WRONLY);
    if (bell >= 0)
        close(bell);
    return bell >= 0;
}

/* Being a reader ourselves rules out SIGPIPE. If the write fails, the FIFO is full of earlier rings. */
static void ring(void) {
    int bell = open_bell(O_RDWR);
    if (bell >= 0) {
        (void)!write(bell, "", 1);
        close(bell);
    }
}

static bool lock_word(const struct asker *asker, short kind) {
    return file_lock(asker->ledger, (char *)&ledger_tails[asker->card].ask - (char *)ledger_pages, kind);
}

static void ask_for(struct asker *asker, uint64_t cap) {
    if (!asker->ask && !lock_word(asker, F_WRLCK))
        return;
    _Atomic uint64_t *word = &ledger_tails[asker->card].ask;
    *word = asker->ask = (*word | AMOUNT) + 1 + MIN(cap / MIB, AMOUNT);
    ring();
}

/* A child that was forked meanwhile shares the descriptor, so closing it is not enough. */
static void withdraw(const struct asker *asker) {
    if (asker->ask) {
        ledger_tails[asker->card].ask = asker->ask & ~AMOUNT;
        lock_word(asker, F_UNLCK);
    }
    close(asker->ledger);
}

static bool wait_for_loan(struct asker *asker, uint64_t bytes, enum patience patience) {
    const struct terms *ours = &terms[asker->card];
    nanos began = clock_now(), heard_at = began, checked_at = began - BETWEEN_SIGNS_OF_LIFE;
    for (uint64_t last_answer = ours->answered;; clock_sleep(BETWEEN_LOOKS)) {
        uint64_t answer = ours->answered; /* The cap is read after it, and so is at least as new. */
        if (ledger_try_reserve(asker->card, bytes))
            return true;
        uint64_t needed = plus(ledger_counted(asker->card), bytes);
        if (needed > ours->size || (asker->ask && answer == (asker->ask & ~AMOUNT)))
            return ledger_try_reserve(asker->card, bytes);

        nanos now = clock_now();
        bool is_deferred = ours->deferred == ledger_tails[asker->card].ask && (ours->deferred & AMOUNT);
        heard_at = is_deferred || answer != last_answer ? now : heard_at;
        last_answer = answer;
        if (now - heard_at > LONGEST_SILENCE ||
            now - began > (patience == PATIENT ? LONGEST_WAIT : LONGEST_SILENCE) ||
            (is_deferred && patience == IMPATIENT))
            return false;
        if (now - checked_at >= BETWEEN_SIGNS_OF_LIFE) {
            if (!agent_listens())
                return false;
            checked_at = now;
        }
        /* A loan that was granted may have gone to another thread of the pod, or back to the agent. */
        if (needed > ours->cap && (!asker->ask || answer == asker->ask))
            ask_for(asker, rounded_up(needed, MIB));
    }
}

/* The first try is for a loan that has just taken the cap up to the size, or a resize. */
bool loan_reserve(unsigned card, uint64_t bytes, enum patience patience) {
    if (terms[card].size <= terms[card].cap)
        return ledger_try_reserve(card, bytes);
    char path[PATH_MAX];
    int cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    struct asker asker = {.card = card, .ledger = file_open(pod_path(path, "ledger"), O_RDWR)};
    bool booked = asker.ledger >= 0 && wait_for_loan(&asker, bytes, patience);
    if (asker.ledger >= 0)
        withdraw(&asker);
    pthread_setcancelstate(cancellation, NULL);
    return booked;
}

uint64_t loan_reach(unsigned card) {
    uint64_t cap = terms[card].cap, reach = terms[card].reach;
    return reach > cap && agent_listens() ? reach : cap;
}
