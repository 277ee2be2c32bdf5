/* A program that does not use CUDA. It prints all that a preloaded library might have changed. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void look_up(const char *where, void *handle, const char *name) {
    errno = 0;
    void *found = dlsym(handle, name);
    printf("%s %s: found %d, error %d, errno %d\n", where, name, found != NULL, dlerror() != NULL, errno);
}

int main(void) {
    getpid();
    const char *names[] = {"printf", "cuserid", "cuInit", "cuMemAlloc_v2", "nvmlDeviceGetMemoryInfo",
                           "c",      ""};
    for (size_t index = 0; index < sizeof names / sizeof *names; index++) {
        look_up("default", RTLD_DEFAULT, names[index]);
        look_up("next", RTLD_NEXT, names[index]);
        look_up("self", dlopen(NULL, RTLD_NOW), names[index]);
        look_up("libc", dlopen("libc.so.6", RTLD_NOW), names[index]);
    }
    char line[256];
    for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
        if (strstr(line, "Umask") || strstr(line, "Threads") || strstr(line, "SigCgt") ||
            strstr(line, "SigBlk"))
            fputs(line, stdout);
    DIR *files = opendir("/proc/self/fd");
    for (struct dirent *file; (file = readdir(files));)
        printf("file %s\n", file->d_name);
}
