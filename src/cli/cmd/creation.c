#include "cli/cmd/creation.h"

#include "cli/cli.h"
#include "cli/cmd/network.h"
#include "cli/cmd/volume.h"
#include "cli/output.h"
#include "client/copy.h"
#include "config/rates.h"

#include <sys/stat.h>

enum { MAX_CPUS = 64 };

const struct option_spec size_options[] = {
    { "cpus", 0, "N", "vCPUs (default: 2)" },
    { "memory", 'm', "SIZE", "memory (default: 1G)" },
    { "disk", 0, "SIZE", "writable disk, sparse (default: 10G)" },
    { "kernel", 0, "NAME", "an admitted kernel (default: see kernel ls)" },
    { 0 },
};

static json_t *unless_zero(uint64_t value)
{
    return value ? json_integer((json_int_t)value) : NULL;
}

json_t *size_from_args(const struct args *args, struct error *err)
{
    int64_t cpus = 0;
    uint64_t memory = 0;
    uint64_t disk = 0;

    if (args_count(args, "cpus", 1, MAX_CPUS, &cpus, err) < 0 ||
        args_size(args, "memory", &memory, err) < 0 || args_size(args, "disk", &disk, err) < 0)
        return NULL;

    json_t *size =
        json_pack("{s:o, s:o*, s:o*, s:o*}", "kernel", json_text(args_text(args, "kernel")), "cpus",
                  unless_zero((uint64_t)cpus), "memory_bytes", unless_zero(memory), "disk_bytes",
                  unless_zero(disk));
    cli_add_machine(size);
    return size;
}

const struct option_spec creation_options[] = {
    { "from", 0, "NAME", "image or snapshot to start from (default: base)" },
    { "pull", 0, NULL, "take --from as a registry's image, and import it the first time" },
    { "boot-disk", 0, NULL, "boot from the snapshot's disk, without its memory" },
    { "init", 0, NULL, "boot the image's systemd, and wait until it is up" },
    { "no-init", 0, NULL, "boot a snapshot without the systemd that it ran" },
    { "label", 'l', "KEY=VALUE", "add a label" },
    { "ttl", 0, "DURATION", "end the sandbox after this long (default: never)" },
    { "disk-rate", 0, "SIZE", "limit disk reads and writes to this much a second (0: no limit)" },
    { "disk-iops", 0, "N", "limit disk operations to this many a second (0: no limit)" },
    { "network-rate", 0, "SIZE", "limit traffic to this much a second each way (0: no limit)" },
    { "credential", 0, "NAME", "issue a credential from config.ini into the guest" },
    { "no-runtime-hooks", 0, NULL, "leave the generators of running processes alone at a fork" },
    { "node", 0, "NAME", "in a cluster, the node to run on (default: the best)" },
    { "copy-in", 0, "HOST:GUEST", "copy a file or folder in first" },
    { 0 },
};

/* Splits a value into source and destination. Only the host's path may contain a colon. */
static char **split_copy(const char *option, const char *value, struct error *err)
{
    bool inward = strcmp(option, "copy-in") == 0;
    const char *colon = inward ? strrchr(value, ':') : strchr(value, ':');
    struct stat status;

    if (!colon || colon == value || colon[1] == '\0') {
        error_set(err, ERROR_INVALID, "--%s needs %s, not '%s'", option,
                  inward ? "HOST:GUEST" : "GUEST:HOST", value);
        return NULL;
    }

    g_auto(GStrv) paths = g_new0(char *, 3);
    paths[0] = g_strndup(value, (size_t)(colon - value));
    paths[1] = g_strdup(colon + 1);
    if (inward && lstat(paths[0], &status) < 0) {
        error_sys(err, errno, "--copy-in %s", paths[0]);
        error_as(err, ERROR_NOT_FOUND);
        return NULL;
    }
    return TAKE(paths);
}

int creation_copy(const struct args *args, const char *option, struct client *client,
                  const struct target *target, struct error *err)
{
    int result = 0;

    for (const char *const *value = args_all(args, option); *value; value++) {
        struct error failure;
        g_auto(GStrv) paths = split_copy(option, *value, err);
        AUTO(status_line_clear) struct status_line status = status_line_new("copying", true);

        if (!paths)
            return -1;

        bool inward = strcmp(option, "copy-in") == 0;
        const struct copy copy = {
            .source = paths[0],
            .destination = paths[1],
            .follow = inward,
            .make_parents = true,
            .tick = status_line_tick,
            .data = &status,
        };
        if (target && (inward ? copy_in : copy_out)(client, target, &copy, &failure) < 0)
            result = error_set(err, failure.kind, "--%s %s: %s", option, *value, failure.message);
    }
    return result;
}

static int read_labels(const struct args *args, json_t *labels, struct error *err)
{
    for (const char *const *label = args_all(args, "label"); *label; label++) {
        g_auto(GStrv) parts = g_strsplit(*label, "=", 2);

        if (!parts[0] || !parts[0][0] ||
            json_object_set_new(labels, parts[0], json_string(parts[1] ? parts[1] : "")) < 0)
            return error_set(err, ERROR_INVALID, "--label needs KEY=VALUE in UTF-8, not '%s'",
                             *label);
    }
    return 0;
}

/* A rate that is not given is left to the daemon's settings. */
static int read_rates(const struct args *args, json_t *own, struct error *err)
{
    static const char *const options[RATE_COUNT] = { [RATE_DISK_BYTES] = "disk-rate",
                                                     [RATE_DISK_OPERATIONS] = "disk-iops",
                                                     [RATE_NETWORK_BYTES] = "network-rate" };

    for (enum rate rate = 0; rate < RATE_COUNT; rate++) {
        const char *text = args_text(args, options[rate]);
        int64_t value;

        if (!text)
            continue;
        if (rate_parse(rate, text, &value, err) < 0)
            return error_wrap(err, "--%s", options[rate]);
        json_object_set_new(own, rate_name(rate), json_integer(value));
    }
    return 0;
}

json_t *creation_request(const struct args *args, bool ephemeral, struct error *err)
{
    const char *from = args_text(args, "from");
    const char *on_ttl = args_text(args, "on-ttl");
    bool pauses = g_strcmp0(on_ttl, "pause") == 0;
    AUTO_JSON *own = size_from_args(args, err);
    AUTO_JSON *labels = json_object();
    int64_t ttl_ms = 0;

    if (!own || args_duration(args, "ttl", &ttl_ms, err) < 0 || read_rates(args, own, err) < 0 ||
        read_labels(args, labels, err) < 0 || creation_copy(args, "copy-in", NULL, NULL, err) < 0 ||
        creation_copy(args, "copy-out", NULL, NULL, err) < 0)
        return NULL;
    if (on_ttl && !pauses && strcmp(on_ttl, "kill") != 0) {
        error_set(err, ERROR_INVALID, "--on-ttl must be kill or pause, not '%s'", on_ttl);
        return NULL;
    }

    json_t *credentials = json_array();
    for (const char *const *name = args_all(args, "credential"); *name; name++)
        json_array_append_new(credentials, json_text(*name));
    json_object_update_new(own, json_pack("{s:o, s:b}", "credentials", credentials, "runtime_hooks",
                                          !args_flag(args, "no-runtime-hooks")));

    if (args_text(args, "node"))
        json_object_set_new(own, "node", json_text(args_text(args, "node")));

    /* The CLI runs the setup itself, so that it can show the progress. */
    json_object_update_new(own, json_pack("{s:o, s:I, s:b, s:b, s:b}", "name",
                                          json_text(args_text(args, "name")), "ttl_ms",
                                          (json_int_t)ttl_ms, "bound", ephemeral, "boot_disk",
                                          args_flag(args, "boot-disk"), "setup", false));
    if (args_flag(args, "init") || args_flag(args, "no-init"))
        json_object_set_new(own, "init", json_boolean(!args_flag(args, "no-init")));

    AUTO_JSON *body =
        json_pack("{s:o, s:O, s:b, s:O}", "templateID", json_text(from ? from : "base"), "metadata",
                  labels, "autoPause", pauses, "ramet", own);
    if (network_add_to_create(args, body, err) < 0 || volume_add_to_create(args, body, err) < 0)
        return NULL;
    return TAKE(body);
}
