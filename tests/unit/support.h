/* What the unit tests share. */
#pragma once

#include "base/error.h"
#include "base/scope.h"

#include <glib.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* After the four above, which it needs. */
#include <cmocka.h>

#define assert_ok(result, err)             \
    do {                                   \
        if ((result) < 0)                  \
            fail_msg("%s", (err).message); \
    } while (0)

#define assert_fails(failed, err, cause)                                \
    do {                                                                \
        assert_true(failed);                                            \
        if (!strstr((err).message, cause))                              \
            fail_msg("'%s' does not say '%s'", (err).message, (cause)); \
    } while (0)

/* Fixtures that run a test inside a new, empty folder. */
int enter_folder(void **state);
int leave_folder(void **state);
#define in_folder(test) cmocka_unit_test_setup_teardown(test, enter_folder, leave_folder)

/* Runs a shell script that must succeed, and returns its output without the last newline. */
char *shell(const char *script);
void assert_shell(const char *script, const char *expected);

void fill_random(GRand *rand, void *data, size_t size);

/* FUZZ_ROUNDS asks for a longer run. */
long fuzz_rounds(long usual);

/* Checks that many mutants of the sample, the same ones each time. */
void fuzz(long rounds, const void *sample, size_t size,
          void (*check)(const uint8_t *data, size_t size));
