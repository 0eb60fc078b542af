/*
 * Generators that keep their state in pages of their own, as drawing.py describes.
 *
 * Two learn of a fork as BoringSSL does, from neighbouring pages that the kernel lists as one
 * mapping. The third is a seeded ChaCha that resembles arc4random, and must be left alone.
 */
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>

enum { PAGE = 4096, PAGE_WORDS = PAGE / sizeof(uint64_t), FLAGS = 2 };

static struct {
    uint64_t *volatile state;
    uint64_t *volatile scratch;
} chacha;

static uint64_t *map(size_t pages)
{
    return mmap(NULL, pages * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static uint64_t sum(const uint64_t *page)
{
    uint64_t total = 0;

    for (size_t i = 0; i < PAGE_WORDS; i++)
        total += page[i];
    return total;
}

int main(void)
{
    uint64_t *flags = map(FLAGS);
    uint64_t states[FLAGS] = { 0 };
    char line[16];

    if (madvise(flags, (size_t)FLAGS * PAGE, MADV_WIPEONFORK) < 0)
        return 1;
    chacha.state = map(1);
    chacha.scratch = map(1);
    snprintf((char *)chacha.state, PAGE, "expand 32-byte k, and then a key of 32 bytes too");

    while (fgets(line, sizeof(line), stdin)) {
        for (size_t i = 0; i < FLAGS; i++) {
            if (!flags[i * PAGE_WORDS] && getrandom(&states[i], sizeof(states[i]), 0) < 0)
                return 1;
            flags[i * PAGE_WORDS] = 1;
            printf("flag %zu\t%016" PRIx64 "\n", i, states[i]++);
        }
        printf("seeded ChaCha\t%016" PRIx64 "\n", sum(chacha.state) + sum(chacha.scratch));
        puts("end");
        fflush(stdout);
    }
    return 0;
}
