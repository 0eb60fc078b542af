/*
 * libFuzzer's entry points. All targets are in one program, which saves a link for each.
 * FUZZ_TARGET names the one to run, and without it they are listed.
 */
#include "fuzz.h"

#include "base/file.h"

#include <fcntl.h>
#include <signal.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct fuzz_target *const tables[] = { fuzz_agent, fuzz_guest,    fuzz_images,
                                                    fuzz_net,   fuzz_requests, fuzz_settings,
                                                    fuzz_store, fuzz_vmm,      fuzz_cluster };

static struct {
    const struct fuzz_target *target;
    char *folder;
    int report; /* standard error, which libFuzzer may close to the parsers */
    long accepted;
} run;

void fuzz_fail(const char *file, int line, const char *condition)
{
    dprintf(run.report, "%s:%d: this does not hold: %s\n", file, line, condition);
    abort();
}

static void finish(void)
{
    struct error ignored;

    dprintf(run.report, "stat::accepted: %ld\n", run.accepted);
    dir_remove(AT_FDCWD, run.folder, &ignored);
}

int LLVMFuzzerInitialize(int *argc G_GNUC_UNUSED, char ***argv G_GNUC_UNUSED)
{
    const char *name = g_getenv("FUZZ_TARGET");

    run.report = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        for (const struct fuzz_target *target = tables[i]; target->name; target++) {
            if (!name)
                puts(target->name);
            else if (strcmp(name, target->name) == 0)
                run.target = target;
        }
    }
    if (!run.target) {
        if (name)
            fprintf(stderr, "there is no target '%s'\n", name);
        exit(name ? EXIT_FAILURE : EXIT_SUCCESS);
    }

    run.folder = g_dir_make_tmp("ramet-fuzz-XXXXXX", NULL);
    REQUIRE(run.folder && chdir(run.folder) == 0 && atexit(finish) == 0);
    signal(SIGPIPE, SIG_IGN);
    g_log_set_always_fatal(G_LOG_LEVEL_CRITICAL);
    json_object_seed(1);
    /* No input may reach the user's daemon, logins or programs. */
    g_setenv("RAMET_HOME", "/dev/null/none", TRUE);
    g_unsetenv("RAMET_URL");
    g_setenv("DOCKER_CONFIG", ".", TRUE);
    g_setenv("PATH", "/dev/null/none", TRUE);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    run.accepted += run.target->run(data, size);
    return 0;
}
