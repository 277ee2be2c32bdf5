#pragma once

typedef void *dlsym_function(void *handle, const char *name);

/* libc's dlsym. In this library the plain name is our own. */
dlsym_function *real_dlsym(void);

/* Says which function should answer a call of dlsym; dlsym_entry.S jumps to it. */
dlsym_function *dlsym_route(const char *name);
