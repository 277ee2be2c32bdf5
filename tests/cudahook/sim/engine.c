#include "engine.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cards.h"

#define SLICE 2000000
#define SWITCH 20000 /* from one context to another */
#define QUEUE_DEPTH 1024
#define POLL 20000
#define ROLL_CALL 1000000

#define QUEUES 64
#define ITEMS (1 << 18)
#define PIECES (1 << 20)
#define NEVER INT64_MAX

struct item {
    ticket ticket, next;
    struct work work; /* its length counts down */
    int64_t ended;
    int context, queue;
    bool begun;
};

struct queue {
    const void *stream;
    ticket first, last;
    int count;
};

/* One process on one card. It lives while the byte of the file that has its number is locked. */
struct context {
    int card, busy_queues, pid;
    int64_t tag, born;
    struct queue queues[QUEUES];
};

struct timeline {
    int context;
    int64_t switched_at, slice_end;
    ticket logged;
    uint64_t piece;
};

/* simulator.py reads the first three fields. */
struct engine {
    char uuids[MOST_CARDS][64];
    uint64_t piece_count;
    struct piece {
        int64_t tag, start, end;
        int16_t card, context;
        int32_t is_last;
    } pieces[PIECES];
    pthread_mutex_t lock;
    bool ready;
    int64_t time, roll_called;
    ticket last_ticket;
    int card_count, context_count;
    int64_t counters[COUNTERS];
    struct timeline cards[MOST_CARDS];
    struct context contexts[CONTEXTS];
    struct item items[ITEMS];
};

static struct engine *_Atomic engine;
static int locks = -1;
static int ours[MOST_CARDS]; /* one more than the number of our context on each card */

static void fail(const char *what) {
    perror(what);
    abort();
}

/* The locks have a descriptor to themselves, since a mapping would keep them alive. */
static void open_engine(const char *path) {
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    fchmod(file, 0666);
    if (flock(file, LOCK_EX) || ftruncate(file, sizeof *engine))
        fail(path);
    struct engine *mapped = mmap(NULL, sizeof *engine, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    madvise(mapped, sizeof *engine, MADV_RANDOM);
    if (!mapped->ready) {
        pthread_mutexattr_t kind;
        pthread_mutexattr_init(&kind);
        pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
        pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
        pthread_mutex_init(&mapped->lock, &kind);
        mapped->ready = true;
    }
    flock(file, LOCK_UN);
    close(file);
    locks = open(path, O_RDWR | O_CLOEXEC);
    engine = mapped;
}

static void close_engine(void) {
    if (engine) {
        munmap(engine, sizeof *engine);
        close(locks);
    }
    engine = NULL;
    memset(ours, 0, sizeof ours);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, close_engine);
}

static struct item *item_of(ticket ticket) {
    return &engine->items[ticket % ITEMS];
}

static bool has_ended(ticket ticket) {
    return !ticket || item_of(ticket)->ticket != ticket || item_of(ticket)->ended;
}

static void finish(struct item *item) {
    struct context *context = &engine->contexts[item->context];
    struct queue *queue = &context->queues[item->queue];
    item->ended = engine->time;
    queue->first = item->next;
    queue->count--;
    while (context->busy_queues && !context->queues[context->busy_queues - 1].first)
        context->busy_queues--;
}

/* The driver drops the work of a process that has died. */
static void empty(struct context *context) {
    for (int index = 0; index < QUEUES; index++) {
        for (ticket each = context->queues[index].first; !has_ended(each); each = item_of(each)->next)
            item_of(each)->ended = engine->time;
        context->queues[index] = (struct queue){0};
    }
    context->busy_queues = 0;
}

static bool is_spinning(const struct item *item) {
    return item->work.kind == KERNEL && item->begun &&
           engine->counters[item->work.counter] < item->work.target;
}

/* Events take no room, and a spinning kernel leaves room for other streams. Other kernels fill the card. */
static int precedence(const struct item *item) {
    return item->work.kind != KERNEL ? 0 : is_spinning(item) ? 3 : item->begun ? 1 : 2;
}

/* Returns what the context would run if it had the card. */
static struct item *next_item(int number) {
    struct context *context = &engine->contexts[number];
    struct item *best = NULL;
    for (int index = 0; index < context->busy_queues; index++) {
        struct item *item = item_of(context->queues[index].first);
        enum work_kind kind = item->work.kind;
        if (!context->queues[index].first || (kind == AFTER_SIGNAL && !item->begun) ||
            (kind == AFTER_WORK && !has_ended(item->work.target)))
            continue;
        if (!best || precedence(item) < precedence(best) ||
            (precedence(item) == precedence(best) && item->ticket < best->ticket))
            best = item;
    }
    return best;
}

/* Gives the card to the next context that has work, if this one has none or its slice is over. */
static struct item *schedule(int card) {
    struct timeline *timeline = &engine->cards[card];
    struct item *item =
        engine->contexts[timeline->context].card == card ? next_item(timeline->context) : NULL;
    if (item && engine->time < timeline->slice_end)
        return item;
    for (int step = 1; step <= engine->context_count; step++) {
        int number = (timeline->context + step) % engine->context_count;
        if (engine->contexts[number].card != card || !(item = next_item(number)))
            continue;
        timeline->switched_at =
            MAX(timeline->switched_at, engine->time + (number == timeline->context ? 0 : SWITCH));
        timeline->slice_end = timeline->switched_at + SLICE;
        timeline->context = number;
        return item;
    }
    return NULL;
}

/* A kernel that is pre-empted appears in the log in several pieces. */
static void note(int card, const struct item *item, int64_t until) {
    struct timeline *timeline = &engine->cards[card];
    struct piece *piece = &engine->pieces[timeline->piece % PIECES];
    if (timeline->logged != item->ticket || piece->end != engine->time) {
        timeline->logged = item->ticket;
        timeline->piece = engine->piece_count;
        piece = &engine->pieces[timeline->piece % PIECES];
        *piece =
            (struct piece){engine->contexts[item->context].tag, engine->time, until, card, item->context};
        engine->piece_count++;
    }
    piece->end = until;
    piece->is_last = !is_spinning(item) && !item->work.length;
}

/* Lists the narrow kernels of other streams that run beside this one, and returns how many there are. */
static int companions(const struct item *item, struct item *list[QUEUES]) {
    int count = 0;
    for (int index = 0; item && item->work.narrow && index < QUEUES; index++) {
        ticket first = engine->contexts[item->context].queues[index].first;
        if (first && index != item->queue && item_of(first)->work.narrow)
            list[count++] = item_of(first);
    }
    return count;
}

/* Fills in what each card is running, and returns when that next changes. */
static int64_t next_change(struct item *running[]) {
    int64_t change = NEVER;
    for (int card = 0; card < engine->card_count; card++) {
        struct timeline *timeline = &engine->cards[card];
        struct item *item = schedule(card);
        bool switching = engine->time < timeline->switched_at;
        running[card] = switching ? NULL : item;
        if (item && switching) {
            change = MIN(change, timeline->switched_at);
        } else if (item && !item->begun) {
            item->begun = true;
            int64_t count = engine->counters[item->work.counter] += item->work.adds;
            if (item->work.target < 0)
                item->work.target = roundup(count, -item->work.target);
            change = engine->time;
        } else if (item) {
            change = MIN(change, MIN(timeline->slice_end,
                                     is_spinning(item) ? NEVER : engine->time + item->work.length));
            struct item *beside[QUEUES];
            for (int index = companions(item, beside); index--;)
                change = MIN(change, engine->time + beside[index]->work.length);
        }
    }
    return change;
}

static void play_until(int64_t time) {
    struct item *running[MOST_CARDS];
    for (int64_t change = 0; change <= time && engine->time <= time;) {
        change = next_change(running);
        int64_t until = MIN(change, time), passed = until - engine->time;
        for (int card = 0; card < engine->card_count; card++) {
            struct item *item = running[card];
            if (item && !is_spinning(item))
                item->work.length -= passed;
            if (item && passed && item->work.kind == KERNEL)
                note(card, item, until);
        }
        engine->time = until;
        for (int card = 0; card < engine->card_count; card++) {
            struct item *beside[QUEUES];
            for (int index = companions(running[card], beside); index--;)
                if ((beside[index]->work.length -= passed) <= 0)
                    finish(beside[index]);
            if (running[card] && !is_spinning(running[card]) && running[card]->work.length <= 0)
                finish(running[card]);
        }
    }
}

static bool is_ours(int number) {
    return ours[engine->contexts[number].card] == number + 1;
}

static bool is_vacant(int number) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = number, .l_len = 1};
    return !is_ours(number) && fcntl(locks, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

/* A death is noticed late, so the work that it drops must not have run meanwhile. */
static void call_roll(int64_t time, bool always) {
    if (!always && time - engine->roll_called < ROLL_CALL)
        return;
    engine->roll_called = time;
    for (int number = 0; number < engine->context_count; number++)
        if (engine->contexts[number].busy_queues && is_vacant(number))
            empty(&engine->contexts[number]);
}

static void lock_engine(void) {
    if (pthread_mutex_lock(&engine->lock) == EOWNERDEAD) {
        pthread_mutex_consistent(&engine->lock);
        call_roll(engine->time, true);
    }
}

static void enter(void) {
    static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
    if (!engine) {
        pthread_mutex_lock(&opening);
        if (!engine)
            open_engine(machine_file("engine"));
        pthread_mutex_unlock(&opening);
    }
    lock_engine();
    int64_t time = now();
    call_roll(time, false);
    play_until(time);
}

static void leave(void) {
    pthread_mutex_unlock(&engine->lock);
}

void engine_catch_up(const char *path, int64_t time) {
    open_engine(path);
    lock_engine();
    call_roll(time, true);
    play_until(time);
    leave();
    close_engine();
}

static int card_number(const char *uuid) {
    for (int card = 0; card < engine->card_count; card++)
        if (strcmp(engine->uuids[card], uuid) == 0)
            return card;
    strcpy(engine->uuids[engine->card_count], uuid);
    return engine->card_count++;
}

static struct context *our_context(const char *uuid) {
    int card = card_number(uuid);
    for (int number = 0; !ours[card]; number++) {
        struct flock lock = {.l_type = F_WRLCK, .l_start = number, .l_len = 1};
        if (number == CONTEXTS)
            fail("too many simulated contexts");
        if (is_ours(number) || fcntl(locks, F_OFD_SETLK, &lock) != 0)
            continue;
        const char *tag = getenv("SIMCARD_TAG");
        empty(&engine->contexts[number]);
        engine->contexts[number] = (struct context){.card = card, .tag = tag ? atol(tag) : getpid()};
        engine->contexts[number].pid = getpid();
        engine->contexts[number].born = engine->time;
        sign_slot(locks, number);
        engine->context_count = MAX(engine->context_count, number + 1);
        ours[card] = number + 1;
    }
    return &engine->contexts[ours[card] - 1];
}

static struct queue *queue_of(struct context *context, const void *stream) {
    struct queue *unused = NULL;
    for (struct queue *queue = context->queues; queue < context->queues + QUEUES; queue++) {
        if (queue->first && queue->stream == stream)
            return queue;
        unused = unused ?: queue->first ? NULL : queue;
        if (unused && queue >= context->queues + context->busy_queues)
            break;
    }
    if (!unused)
        fail("too many busy simulated streams");
    *unused = (struct queue){stream};
    return unused;
}

/* Sleeps for as long as the work is sure to take, so that it is seen to end on time. */
static void wait_inside(ticket work) {
    while (!has_ended(work)) {
        struct item *item = item_of(work);
        struct queue *queue = &engine->contexts[item->context].queues[item->queue];
        int64_t length = 0;
        for (ticket each = queue->first; each && each <= work; each = item_of(each)->next)
            length += item_of(each)->work.length;
        bool is_running = engine->cards[engine->contexts[item->context].card].context == item->context;
        int64_t wake = engine->time + (is_running && length ? length : MAX(length, POLL));
        leave();
        sleep_until(wake);
        enter();
    }
}

ticket engine_queue(const char *card, const void *stream, struct work work) {
    enter();
    struct context *context = our_context(card);
    struct queue *queue;
    while ((queue = queue_of(context, stream))->count >= QUEUE_DEPTH)
        wait_inside(queue->first);
    while (item_of(++engine->last_ticket)->ticket && !item_of(engine->last_ticket)->ended) {
    }
    ticket added = engine->last_ticket;
    *item_of(added) = (struct item){added, .work = work, .context = context - engine->contexts,
                                    .queue = queue - context->queues};
    *(queue->first ? &item_of(queue->last)->next : &queue->first) = added;
    queue->last = added;
    queue->count++;
    context->busy_queues = MAX(context->busy_queues, queue - context->queues + 1);
    leave();
    return added;
}

void engine_signal(ticket work) {
    enter();
    item_of(work)->begun = true;
    leave();
}

bool engine_ended(ticket work, int64_t *when) {
    if (!work)
        return true;
    enter();
    bool ended = has_ended(work);
    *when = item_of(work)->ended;
    leave();
    return ended;
}

void engine_wait(ticket work) {
    if (!work)
        return;
    enter();
    wait_inside(work);
    leave();
}

void engine_wait_for_card(const char *card) {
    if (!engine)
        return;
    enter();
    struct context *context = our_context(card);
    for (int index = 0; index < context->busy_queues; index++)
        wait_inside(context->queues[index].first ? context->queues[index].last : 0);
    leave();
}

int engine_activity(const char *uuid, int64_t since, struct activity list[CONTEXTS]) {
    int64_t lengths[CONTEXTS] = {0};
    int count = 0;
    enter();
    int card = card_number(uuid);
    for (uint64_t back = 1; back <= MIN(engine->piece_count, PIECES); back++) {
        struct piece *piece = &engine->pieces[(engine->piece_count - back) % PIECES];
        if (piece->card == card && piece->end <= since)
            break;
        if (piece->card == card && piece->start >= engine->contexts[piece->context].born)
            lengths[piece->context] += piece->end - MAX(piece->start, since);
    }
    for (int number = 0; number < engine->context_count; number++) {
        struct context *context = &engine->contexts[number];
        context->pid = signer_of(locks, number, context->pid);
        if (lengths[number])
            list[count++] = (struct activity){context->pid, lengths[number]};
    }
    leave();
    return count;
}
