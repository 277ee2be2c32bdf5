#include "base/threads.h"

#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>

#include "base/clock.h"

static __typeof__(&pthread_create) _Atomic create;
static __typeof__(&pthread_mutex_trylock) _Atomic try_lock;

/* What pthread_atfork calls: the Linux Standard Base specifies it, but no header declares it. */
int __register_atfork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void), void *library);

void threads_watch_forks(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    static atomic_flag watching = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&watching))
        __register_atfork(before, in_parent, in_child, NULL);
}

static void *find(const char *name) {
    void *function = dlsym(RTLD_DEFAULT, name);
    void *library = function ? NULL : dlopen("libpthread.so.0", RTLD_LAZY);
    return library ? dlsym(library, name) : function;
}

void threads_bind(void) {
    create = (__typeof__(&pthread_create))find("pthread_create");
    try_lock = (__typeof__(&pthread_mutex_trylock))find("pthread_mutex_trylock");
}

int thread_start(void *(*run)(void *)) {
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    int error = create ? create(&thread, NULL, run, NULL) : ENOSYS;
    sigprocmask(SIG_SETMASK, &before, NULL);
    return error;
}

bool lock_unless_stuck(pthread_mutex_t *lock) {
    for (int tries = 0; try_lock && tries < 100; tries++, clock_sleep(MILLISECOND))
        if (try_lock(lock) == 0)
            return true;
    return false;
}
