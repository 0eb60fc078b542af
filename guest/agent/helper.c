#include "agent/helper.h"

#include "agent/account.h"
#include "agent/hooks.h"
#include "agent/network.h"
#include "base/io.h"
#include "base/scope.h"
#include "proto/tree.h"

#include <fcntl.h>
#include <string.h>
#include <sys/auxv.h>

static const char *expand(const char *path, char buffer[PATH_MAX])
{
    const char *home = getenv("HOME");

    return account_expand(path, home ? home : "/", buffer);
}

static int unpack(char **argv, struct error *err)
{
    char *owner = getenv(HELPER_OWNER);
    char buffer[PATH_MAX];
    struct tree_target target = {
        .source = argv[1],
        .destination = expand(argv[2], buffer),
        .make_parents = argv[3][0] == '1',
    };

    if (!owner)
        return error_set(err, ERROR_INVALID, HELPER_OWNER " is not set");
    target.uid = (uid_t)strtoul(owner, &owner, 10);
    target.gid = (gid_t)strtoul(owner + 1, NULL, 10);
    return tree_unpack(STDIN_FILENO, &target, err);
}

static void print_hex(const char *source, const void *data, size_t size)
{
    char text[2 * size + 1];

    io_hex(data, size, text);
    printf("%s\t%s\n", source, text);
}

/* A source that cannot be read prints nothing, and the audit reports it as absent. */
static int probe(void)
{
    static const char *const files[][2] = {
        { "uuid", "/proc/sys/kernel/random/uuid" },
        { "boot_id", "/proc/sys/kernel/random/boot_id" },
        { "machine-id", "/etc/machine-id" },
        { "hostname", "/proc/sys/kernel/hostname" },
        { "ssh", "/etc/ssh/ssh_host_ed25519_key.pub" },
    };
    AUTO(closep) int urandom = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
    unsigned char random[16];
    char text[512];

    io_random(random, sizeof(random));
    print_hex("getrandom", random, sizeof(random));
    if (io_read_all(urandom, random, sizeof(random)) == sizeof(random))
        print_hex("urandom", random, sizeof(random));
    /* The stack and the vDSO are placed by separate draws. */
    printf("aslr\t%p %lx\n", (void *)text, getauxval(AT_SYSINFO_EHDR));
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (io_read_text(AT_FDCWD, files[i][1], text, sizeof(text)) > 0)
            printf("%s\t%.*s\n", files[i][0], (int)strcspn(text, "\n"), text);
    return 0;
}

/* Where ACPI's event device announces a new VM generation id, the kernel no longer hears of it. */
static int mute_generation_id(void)
{
    io_write_text(AT_FDCWD, "/sys/bus/platform/drivers/acpi-ged/unbind", "ACPI0013:00");
    return 0;
}

static int run(int argc, char **argv, struct error *err)
{
    char buffer[PATH_MAX];

    if (argc == 3 && strcmp(argv[0], "pack") == 0)
        return tree_pack(expand(argv[1], buffer), argv[2][0] == '1', STDOUT_FILENO, err);
    if (argc == 4 && strcmp(argv[0], "unpack") == 0)
        return unpack(argv, err);
    if (argc == 2 && strcmp(argv[0], "hooks") == 0)
        return hooks_run(argv[1], err);
    if (argc == 2 && strcmp(argv[0], "bridge") == 0)
        return network_bridge(argv[1], err);
    if (argc == 1 && strcmp(argv[0], "probe") == 0)
        return probe();
    if (argc == 1 && strcmp(argv[0], "mute-generation-id") == 0)
        return mute_generation_id();
    return error_set(err, ERROR_UNSUPPORTED, "this sandbox's agent has no such helper");
}

int helper_main(int argc, char **argv)
{
    struct error err = { 0 };

    if (run(argc, argv, &err) == 0)
        return 0;
    fputs(err.message, stderr);
    return 1 + (int)err.kind;
}
