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
