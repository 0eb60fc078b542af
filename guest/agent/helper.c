#include "guest/agent/helper.h"

#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/account.h"
#include "guest/agent/bridge.h"
#include "guest/agent/diff/area.h"
#include "guest/agent/diff/list.h"
#include "guest/agent/diff/look.h"
#include "guest/agent/files/files.h"
#include "guest/agent/files/sftp.h"
#include "guest/agent/hooks.h"
#include "guest/agent/injection/injector.h"
#include "guest/agent/modules.h"
#include "guest/agent/oci_layer.h"
#include "proto/tree.h"

#include <fcntl.h>
#include <string.h>
#include <sys/auxv.h>

static int pack(char **argv, struct error *err)
{
    char buffer[PATH_MAX];

    return tree_pack(account_expand(argv[0], account_helper_home(), buffer), argv[1][0] == '1',
                     STDOUT_FILENO, err);
}

static int unpack(char **argv, struct error *err)
{
    char buffer[PATH_MAX];
    const struct tree_target target = {
        .source = argv[0],
        .destination = account_expand(argv[1], account_helper_home(), buffer),
        .make_parents = argv[2][0] == '1',
        .uid = account_helper_owner().uid,
        .gid = account_helper_owner().gid,
    };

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
    /*
     * Both addresses are printed, because the kernel places the stack and the vDSO by separate
     * draws.
     */
    printf("aslr\t%p %lx\n", (void *)text, getauxval(AT_SYSINFO_EHDR));
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (io_read_text(AT_FDCWD, files[i][1], text, sizeof(text)) > 0)
            printf("%s\t%.*s\n", files[i][0], (int)strcspn(text, "\n"), text);
    return 0;
}

/* Unbinds ACPI's event device, which would tell the kernel of a new VM generation id. */
static int mute_generation_id(void)
{
    io_write_text(AT_FDCWD, "/sys/bus/platform/drivers/acpi-ged/unbind", "ACPI0013:00");
    return 0;
}

static int run(int argc, char **argv, struct error *err)
{
    static const struct {
        const char *name;
        int least_arguments;
        int (*run)(char **argv, struct error *err);
    } helpers[] = {
        { "pack", 2, pack },
        { "unpack", 3, unpack },
        { "stat", 1, files_stat },
        { "list", 2, files_list },
        { "mkdir", 1, files_mkdir },
        { "move", 2, files_move },
        { "remove", 1, files_remove },
        { "read", 3, files_read },
        { "write", 0, files_write },
        { "watch", 2, files_watch },
        { "user", 1, account_ensure_user },
        { "oci-layer", 0, oci_layer_write },
        { "mount-layer", 3, oci_layer_write_mount },
        { "diff-resolve", 0, area_resolve },
        { "diff-list", 3, diff_list },
        { "diff-look", 3, diff_look },
        { "bridge", 1, bridge_port },
        { RUNTIME_DIR "/connect", 2, bridge_connect },
        { RUNTIME_DIR "/modprobe", 1, modules_load },
        { RUNTIME_DIR "/sftp-server", 0, sftp_serve },
    };

    for (size_t i = 0; i < COUNT_OF(helpers); i++)
        if (argc > helpers[i].least_arguments && strcmp(argv[0], helpers[i].name) == 0)
            return helpers[i].run(argv + 1, err);
    if (argc == 2 && strcmp(argv[0], "hooks") == 0)
        return hooks_run(argv[1], err);
    if (argc == 1 && strcmp(argv[0], "inject") == 0)
        return injector_run(err);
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
