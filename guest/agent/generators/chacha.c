#include "guest/agent/generators/chacha.h"

#include <string.h>

struct chacha chacha_start(const void *key, uint64_t counter)
{
    struct chacha state = { .counter = counter };

    memcpy(state.constant, CHACHA_CONSTANT, sizeof(state.constant));
    memcpy(state.key, key, sizeof(state.key));
    return state;
}

static inline void mix(uint32_t *sum, uint32_t addend, uint32_t *rotated, int bits)
{
    *sum += addend;
    *rotated ^= *sum;
    *rotated = *rotated << bits | *rotated >> (32 - bits);
}

void chacha_permute(const struct chacha *state, int rounds, uint32_t out[CHACHA_WORDS])
{
    memcpy(out, state, sizeof(*state));
    for (int round = 0; round < rounds; round++) {
        int slant = round % 2; /* columns, then diagonals */

        for (int a = 0; a < 4; a++) {
            int b = 4 + (a + slant) % 4;
            int c = 8 + (a + 2 * slant) % 4;
            int d = 12 + (a + 3 * slant) % 4;

            mix(&out[a], out[b], &out[d], 16);
            mix(&out[c], out[d], &out[b], 12);
            mix(&out[a], out[b], &out[d], 8);
            mix(&out[c], out[d], &out[b], 7);
        }
    }
}

void chacha_block(const struct chacha *state, int rounds, uint32_t out[CHACHA_WORDS])
{
    uint32_t words[CHACHA_WORDS];

    memcpy(words, state, sizeof(words));
    chacha_permute(state, rounds, out);
    for (int i = 0; i < CHACHA_WORDS; i++)
        out[i] += words[i];
}
