/* Interception of dlsym. Every name but those in the table goes to libc untouched. */
#include "intercept/dlsym.h"

#include <dlfcn.h>
#include <string.h>

#include "intercept/driver.h"

#ifdef __x86_64__
#define FIRST_GLIBC "GLIBC_2.2.5"
#else
#define FIRST_GLIBC "GLIBC_2.17"
#endif

/* Allocators and sanitizers call dlsym while they start up, when nothing else works yet. */
#define EARLY __attribute__((no_sanitize("address", "thread", "undefined")))

EARLY dlsym_function *real_dlsym(void) {
    static void *known;
    void *function = __atomic_load_n(&known, __ATOMIC_RELAXED);
    if (!function) {
        function = dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC);
        __atomic_store_n(&known, function, __ATOMIC_RELAXED);
    }
    return (dlsym_function *)function;
}

EARLY static bool looks_like_nvidias(const char *name) {
    if (name[0] == 'c' && name[1] == 'u')
        return name[2] >= 'A' && name[2] <= 'Z';
    return name[0] == 'n' && name[1] == 'v' && name[2] == 'm' && name[3] == 'l';
}

static enum entry_id hooked(const char *name) {
    enum entry_id id = 0;
    while (id < ENTRIES && !(entries[id].ours && strcmp(entries[id].symbol, name) == 0))
        id++;
    return id;
}

/* The volatile rules out a tail call, in which libc would take our caller for the one who asks. */
static void *next_after_us(const char *name) {
    void *volatile found = real_dlsym()(RTLD_NEXT, name);
    return found;
}

/* In old glibc a miss with RTLD_NEXT leaves dlerror empty. A miss in libc's own handle never does. */
static void *miss(const char *name) {
    return real_dlsym()(dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD), name);
}

/* Each way out ends with the loader's own look-up, so that dlerror tells the truth. */
static void *substitute(void *handle, const char *name) {
    enum entry_id id = hooked(name);
    void *ours = entries[id].ours;
    void *drivers = driver_function(id);
    /* RTLD_NEXT would now start from us, not from the caller. Ours is next: it leads to the driver. */
    void *found = real_dlsym()(handle == RTLD_NEXT ? RTLD_DEFAULT : handle, name);
    if (handle == RTLD_NEXT)
        return drivers ? ours : next_after_us(name);
    /* With no driver behind it, our export must not make a program believe that there is one. */
    if (found == ours && !drivers)
        return next_after_us(name) ?: miss(name);
    return found && found == drivers ? ours : found;
}

EARLY dlsym_function *dlsym_route(const char *name) {
    return looks_like_nvidias(name) && hooked(name) != ENTRIES ? substitute : real_dlsym();
}
