#include "base/files.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Linux has had these since 3.15, but the headers of glibc 2.17 are older. */
#ifndef F_OFD_GETLK
#define F_OFD_GETLK 36
#define F_OFD_SETLK 37
#endif

/* In a program started with a standard stream closed, its output would otherwise land in our file. */
static int above_standard_streams(int file) {
    if (file < 0 || file > STDERR_FILENO)
        return file;
    int moved = fcntl(file, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(file);
    return moved;
}

int file_open(const char *path, int access) {
    int file = above_standard_streams(open(path, access | O_CLOEXEC | O_NONBLOCK));
    struct stat status;
    if (file < 0 || (fstat(file, &status) == 0 && S_ISREG(status.st_mode)))
        return file;
    close(file);
    errno = EINVAL;
    return -1;
}

void *file_map(int file, size_t length, int protection) {
    void *memory = mmap(NULL, length, protection, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, length, MADV_DONTFORK);
    return memory;
}

bool file_lock(int file, off_t byte, short kind) {
    struct flock lock = {.l_type = kind, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    return fcntl(file, F_OFD_SETLK, &lock) == 0;
}

int file_lock_first_free(int file, off_t start, size_t stride, int count) {
    for (int index = 0; index < count; index++)
        if (file_lock(file, start + index * (off_t)stride, F_WRLCK))
            return index;
    return -1;
}

bool file_locked_by_another(int file, off_t start, off_t length) {
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
    return fcntl(file, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}
