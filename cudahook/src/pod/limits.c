#include "pod/limits.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/crc32.h"
#include "base/files.h"
#include "base/numbers.h"

#define LARGEST_VALUE ((uint64_t)1 << 56)

struct limits limits;

/* Reads the line "NAME NUMBER", and moves on to the next. */
static bool read_line(const char **text, const char *name, uint64_t *value) {
    size_t length = strlen(name);
    if (strncmp(*text, name, length) != 0 || (*text)[length] != ' ')
        return false;
    const char *first = *text + length + 1, *digit = first;
    for (*value = 0; *digit >= '0' && *digit <= '9'; digit++)
        *value = plus(times(*value, 10), (uint64_t)(*digit - '0'));
    *text = digit + 1;
    return digit > first && *digit == '\n' && *value <= LARGEST_VALUE;
}

static const char *parse(const char *start, size_t length, struct limits *found) {
    const char *text = start;
    uint64_t version, checksum;
    if (!read_line(&text, "cardshare limits", &version))
        return "it is damaged";
    if (version != 1)
        return "it is in a format that this hook does not know";
    if (!read_line(&text, "memory", &found->memory) ||
        !read_line(&text, "context_overhead", &found->context_overhead) ||
        !read_line(&text, "request", &found->request) || !read_line(&text, "limit", &found->limit) ||
        !read_line(&text, "pod", &found->pod))
        return "it is damaged";
    uint32_t expected = crc32_of(start, (size_t)(text - start));
    if (!read_line(&text, "crc32", &checksum) || checksum != expected || text != start + length)
        return "it is damaged";
    if (!found->memory || !found->limit || found->request > found->limit || found->limit > WHOLE_CARD)
        return "its values are out of range";
    return NULL;
}

const char *limits_read(const char *path) {
    char text[512] = {0};
    int file = file_open(path, O_RDONLY);
    if (file < 0)
        return strerror(errno);
    ssize_t length = read(file, text, sizeof text - 1);
    close(file);
    return parse(text, (size_t)MAX(length, 0), &limits);
}
