/* The thread functions that were not in libc itself before glibc 2.34. Linking libpthread for them
 * would load it, and its signal handlers, into every process; a CUDA process has it anyway. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

/* pthread_atfork. Only the first call counts, and a forked child keeps its parent's. */
void threads_watch_forks(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

/* Comes before the two below. It takes the loader's lock, so no lock of ours may be held. */
void threads_bind(void);

/* Starts a thread that blocks every signal, so that the program's own still get them all.
 * Returns 0 or an error number. */
int thread_start(void *(*run)(void *));

/* For use at exit, which a signal handler may call while its own thread holds the lock. */
bool lock_unless_stuck(pthread_mutex_t *lock);
