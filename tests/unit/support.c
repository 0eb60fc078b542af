#include "support.h"

#include "base/file.h"

#include <fcntl.h>

int enter_folder(void **state)
{
    *state = g_dir_make_tmp("ramet-unit-XXXXXX", NULL);
    return *state ? chdir(*state) : -1;
}

int leave_folder(void **state)
{
    g_autofree char *path = *state;
    struct error err;

    g_free(shell("chmod -R u+rwx ."));
    return chdir("/") < 0 ? -1 : dir_remove(AT_FDCWD, path, &err);
}

char *shell(const char *script)
{
    const char *argv[] = { "/bin/sh", "-ec", script, NULL };
    char *output = NULL;
    int status = -1;

    g_spawn_sync(NULL, (char **)argv, NULL, G_SPAWN_DEFAULT, NULL, NULL, &output, NULL, &status,
                 NULL);
    if (status != 0)
        fail_msg("this failed: %s", script);
    return g_strchomp(output);
}

void assert_shell(const char *script, const char *expected)
{
    g_autofree char *output = shell(script);

    assert_string_equal(output, expected);
}

void fill_random(GRand *rand, void *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)data)[i] = (uint8_t)g_rand_int(rand);
}

long fuzz_rounds(long usual)
{
    const char *asked = g_getenv("FUZZ_ROUNDS");

    return asked ? strtol(asked, NULL, 10) : usual;
}

/* Each mutant has an allocation of its exact size, so that the sanitizer sees any overrun. */
void fuzz(long rounds, const void *sample, size_t size,
          void (*check)(const uint8_t *data, size_t size))
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(6);

    for (long round = fuzz_rounds(rounds); round > 0; round--) {
        g_autoptr(GByteArray) mutant = g_byte_array_append(g_byte_array_new(), sample, (guint)size);

        for (int edits = g_rand_int_range(rand, 1, 5); edits > 0 && mutant->len > 1; edits--) {
            guint at = (guint)g_rand_int_range(rand, 0, (int)mutant->len);
            int how = g_rand_int_range(rand, 0, 8);

            if (how == 0)
                g_byte_array_set_size(mutant, at + 1);
            else if (how == 1)
                g_byte_array_remove_index(mutant, at);
            else if (how == 2)
                g_byte_array_append(mutant, sample, (guint)size);
            else
                mutant->data[at] = how == 3 ? 0xff : how == 4 ? 0 : (uint8_t)g_rand_int(rand);
        }

        g_autofree uint8_t *exact = g_memdup2(mutant->data, mutant->len);
        check(exact, mutant->len);
    }
}
