/* Payloads in which a lost, moved, stale or stray byte shows. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "check.h"

enum { GUARD_SIZE = 128, GUARD_BYTE = 0xA5 };

/* Names a payload by who sent it, on which of its streams, and when. */
static inline uint64_t seed_of(int sender, int stream, int sequence)
{
    return (uint64_t)sender << 56 | (uint64_t)stream << 32 | (uint32_t)sequence;
}

static inline uint64_t scramble(uint64_t value)
{
    value = (value + 1) * 0x9E3779B97F4A7C15;
    return value ^ value >> 32;
}

/* The eight bytes at `offset`. */
static inline uint64_t pattern_word(uint64_t seed, size_t offset)
{
    return scramble(scramble(seed) + offset);
}

static inline void write_pattern(unsigned char *bytes, size_t size, uint64_t seed, uint64_t flip)
{
    uint64_t word;
    size_t offset = 0;
    for (; offset + sizeof word <= size; offset += sizeof word) {
        word = pattern_word(seed, offset) ^ flip;
        memcpy(bytes + offset, &word, sizeof word);
    }
    word = pattern_word(seed, offset) ^ flip;
    memcpy(bytes + offset, &word, size - offset);
}

static inline void fill_payload(unsigned char *bytes, size_t size, uint64_t seed)
{
    write_pattern(bytes, size, seed, 0);
}

/* Makes every byte differ from the payload, so that none is right by luck. */
static inline void spoil_payload(unsigned char *bytes, size_t size, uint64_t seed)
{
    write_pattern(bytes, size, seed, UINT64_MAX);
}

static inline void check_bytes(const unsigned char *found, const unsigned char *expected,
                               size_t offset, size_t count, size_t size)
{
    for (size_t i = 0; i < count; i++)
        CHECK(found[offset + i] == expected[i], "byte %zu of %zu is %#04x instead of %#04x",
              offset + i, size, found[offset + i], expected[i]);
}

static inline void check_payload(const unsigned char *bytes, size_t size, uint64_t seed)
{
    for (size_t offset = 0; offset < size; offset += sizeof(uint64_t)) {
        uint64_t word = pattern_word(seed, offset);
        if (size - offset < sizeof word)
            check_bytes(bytes, (unsigned char *)&word, offset, size - offset, size);
        else if (memcmp(bytes + offset, &word, sizeof word) != 0)
            check_bytes(bytes, (unsigned char *)&word, offset, sizeof word, size);
    }
}

/* The caller leaves GUARD_SIZE bytes free on both sides of the payload. */
static inline void set_guards(unsigned char *bytes, size_t size)
{
    memset(bytes - GUARD_SIZE, GUARD_BYTE, GUARD_SIZE);
    memset(bytes + size, GUARD_BYTE, GUARD_SIZE);
}

static inline void check_guards(const unsigned char *bytes, size_t size)
{
    for (int i = 0; i < GUARD_SIZE; i++) {
        CHECK(bytes[-1 - i] == GUARD_BYTE, "byte %d before the buffer was overwritten", i + 1);
        CHECK(bytes[size + i] == GUARD_BYTE, "byte %d after the buffer was overwritten", i + 1);
    }
}

/* Readies a guarded place for a payload to arrive in. */
static inline void await_payload(unsigned char *bytes, size_t size, uint64_t seed)
{
    set_guards(bytes, size);
    spoil_payload(bytes, size, seed);
}

static inline void check_arrival(const unsigned char *bytes, size_t size, uint64_t seed)
{
    check_payload(bytes, size, seed);
    check_guards(bytes, size);
}
