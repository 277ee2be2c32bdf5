/* The files that processes share.
 *
 * A process shows that it lives by a lock on one byte. The lock belongs to the open file, not to a
 * process number or a user, so it means the same in every container, and the kernel drops it however
 * the process ends. Nothing here ever waits for a lock.
 */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <stddef.h>

/* Opens a regular file, closed on exec. Returns -1 with errno set otherwise. */
int file_open(const char *path, int access);

/* Maps a file so that a forked child does not inherit it: a mapping would keep our locks alive. */
void *file_map(int file, size_t length, int protection);

/* `kind` is F_WRLCK, F_RDLCK or F_UNLCK. */
bool file_lock(int file, off_t byte, short kind);

/* Locks the first free one of `count` records. Returns its index, or -1. */
int file_lock_first_free(int file, off_t start, size_t stride, int count);

/* Whether another process locks a byte from `start` on; a length of 0 reaches to any end. */
bool file_locked_by_another(int file, off_t start, off_t length);
