/* Draws from SQLite as drawing.py asks. The argument is `busy` or `seeded`. */
#include <fcntl.h>
#include <poll.h>
#include <sqlite3.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { ANSWER_BYTES = 256, NOISE_BYTES = 32, NOISE_DRAWS = 1000 };

static void draw(sqlite3 *db, const char *prefix, char *answer)
{
    sqlite3_stmt *query;

    if (sqlite3_prepare_v2(db, "SELECT random(), hex(randomblob(16))", -1, &query, NULL) ||
        sqlite3_step(query) != SQLITE_ROW)
        abort();
    snprintf(answer, ANSWER_BYTES, "%srandom\t%s\n%srandomblob\t%s\nend\n", prefix,
             sqlite3_column_text(query, 0), prefix, sqlite3_column_text(query, 1));
    sqlite3_finalize(query);
}

static void draw_until_asked(sqlite3 *db, const volatile uint64_t *generation, char *answer)
{
    struct pollfd input = { .events = POLLIN };
    uint64_t seen = *generation;
    char noise[NOISE_BYTES];

    draw(db, "", answer);
    for (bool asked = false; !asked;) {
        asked = poll(&input, 1, 0) > 0;
        for (int i = 0; i < NOISE_DRAWS; i++) {
            if (*generation != seen) {
                seen = *generation;
                draw(db, "", answer);
            }
            sqlite3_randomness(sizeof(noise), noise);
        }
    }
}

int main(int argc, char **argv)
{
    bool seeded = argc > 1 && strcmp(argv[1], "seeded") == 0;
    const uint64_t *generation = NULL;
    char answer[ANSWER_BYTES];
    sqlite3 *db;

    if (argc > 1 && strcmp(argv[1], "busy") == 0)
        generation = mmap(NULL, sizeof(*generation), PROT_READ, MAP_SHARED,
                          open("/run/ramet/generation", O_RDONLY | O_CLOEXEC), 0);
    if (seeded)
        sqlite3_test_control(SQLITE_TESTCTRL_PRNG_SEED, 1, NULL);
    if (generation == MAP_FAILED || sqlite3_open(":memory:", &db))
        return 1;
    for (;;) {
        if (generation)
            draw_until_asked(db, generation, answer);
        if (getchar() == EOF)
            return 0;
        if (!generation)
            draw(db, seeded ? "seeded " : "", answer);
        fputs(answer, stdout);
        fflush(stdout);
    }
}
