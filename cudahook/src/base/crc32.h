#pragma once

#include <stddef.h>
#include <stdint.h>

/* The checksum of zlib. */
static inline uint32_t crc32_of(const void *data, size_t length) {
    const unsigned char *bytes = data;
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < length; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (0xedb88320u & -(crc & 1));
    }
    return ~crc;
}
