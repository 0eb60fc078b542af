/* ChaCha with any number of rounds, to check that a buffer came from the key beside it. */
#pragma once

#include <stdint.h>

#define CHACHA_CONSTANT "expand 32-byte k"

enum { CHACHA_WORDS = 16, CHACHA_KEY_WORDS = 8 };

struct chacha {
    char constant[16];
    uint32_t key[CHACHA_KEY_WORDS];
    uint64_t counter;
    uint64_t stream;
};

struct chacha chacha_start(const void *key, uint64_t counter);

/* Runs the rounds alone, without adding the input back. */
void chacha_permute(const struct chacha *state, int rounds, uint32_t out[CHACHA_WORDS]);

/* Computes one block of the key stream. */
void chacha_block(const struct chacha *state, int rounds, uint32_t out[CHACHA_WORDS]);
