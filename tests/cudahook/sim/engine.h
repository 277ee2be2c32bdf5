/* What the cards do with the work that all processes queue.
 *
 * As NVIDIA documents for processes that share a card without MPS, one context has the card at a time.
 * While another has work it is pre-empted after a time slice, even in the middle of a kernel. Within a
 * context, each stream runs in order and streams do not wait for each other. A kernel fills the card,
 * unless it is narrow: those of different streams run side by side.
 *
 * Nothing runs in the background. Whoever asks first plays the cards forward to the present.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define COUNTERS 256
#define CONTEXTS 512

enum work_kind {
    KERNEL,
    STAMP,       /* an event */
    AFTER_WORK,  /* holds its stream until the work `target` has ended */
    AFTER_SIGNAL /* holds its stream until engine_signal */
};

/* A kernel first adds `adds` to one of the machine's counters. It then spins, and so keeps the card busy,
 * until the counter has reached `target`. Only then does it run for its length. A target of -N stands for
 * the next multiple of N, which makes a barrier for N ranks. */
struct work {
    enum work_kind kind;
    int64_t length;
    uint32_t counter, adds;
    int64_t target;
    bool narrow;
};

/* Names a piece of work. 0 is work that has always been done. */
typedef uint64_t ticket;

/* Waits while the stream's queue is full, as a launch does on a real card. */
ticket engine_queue(const char *card, const void *stream, struct work work);
void engine_signal(ticket work);

/* Gives the time at which the work ended, if it has. */
bool engine_ended(ticket work, int64_t *when);
void engine_wait(ticket work);
void engine_wait_for_card(const char *card);

/* Lists the processes whose kernels have had the card since then, and returns how many there are. */
struct activity {
    int pid;
    int64_t length;
};
int engine_activity(const char *card, int64_t since, struct activity list[CONTEXTS]);

/* For simulator.py, which reads the log of the machine whose file this is. */
void engine_catch_up(const char *path, int64_t time);
