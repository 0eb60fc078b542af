#include "sandbox/sandbox.h"

#include "base/io.h"
#include "base/lock.h"
#include "base/text.h"
#include "jail/jail.h"
#include "sandbox/forwards.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/pidfd.h>

static const char *const state_names[] = {
    [SANDBOX_RESEALING] = "resealing",
    [SANDBOX_RUNNING] = "running",
    [SANDBOX_PAUSED] = "paused",
    [SANDBOX_FAILED] = "failed",
};

struct sandbox *sandbox_new(const struct spec *spec)
{
    struct sandbox *sandbox = g_atomic_rc_box_new0(struct sandbox);
    uint8_t random[SANDBOX_ID_LENGTH / 2];

    /* It starts with a letter, because a hostname of digits alone reads as an address. */
    io_random(random, sizeof(random));
    io_hex(random, sizeof(random), sandbox->id);
    sandbox->id[0] = (char)('a' + random[0] % 6);

    spec_copy(spec, &sandbox->spec);
    g_mutex_init(&sandbox->busy);
    g_mutex_init(&sandbox->recording);
    g_mutex_init(&sandbox->lock);
    sandbox->epoch = 1;
    sandbox->created_ms = clock_wall_ms();
    sandbox->report = json_pack("{s:[], s:[], s:[]}", "steps", "shared", "warnings");
    return sandbox;
}

struct sandbox *sandbox_ref(struct sandbox *sandbox)
{
    return g_atomic_rc_box_acquire(sandbox);
}

static void clear(void *data)
{
    struct sandbox *sandbox = data;

    forwards_close(sandbox, 0);
    g_clear_pointer(&sandbox->agent, agent_conn_unref);
    if (sandbox->tunnel)
        sandbox->tunnel->unref(sandbox->tunnel);
    vm_release(&sandbox->vm);
    reservation_release(&sandbox->reservation);
    g_clear_pointer(&sandbox->network, network_unref);
    spec_clear(&sandbox->spec);
    json_decref(sandbox->report);
    g_free(sandbox->parent);
    g_free(sandbox->request);
    g_free(sandbox->name);
    g_free(sandbox->node);
    g_free(sandbox->reason);
    g_free(sandbox->kill_reason);
    g_mutex_clear(&sandbox->busy);
    g_mutex_clear(&sandbox->recording);
    g_mutex_clear(&sandbox->lock);
}

void sandbox_unref(struct sandbox *sandbox)
{
    g_atomic_rc_box_release_full(sandbox, clear);
}

json_t *sandbox_identity(const struct sandbox *sandbox)
{
    return json_pack("{s:s, s:s?, s:I, s:I}", "id", sandbox->id, "parent", sandbox->parent, "epoch",
                     (json_int_t)sandbox->epoch, "index", (json_int_t)sandbox->index);
}

int sandbox_set_network(struct sandbox *sandbox, struct config_network *settings, json_t *document,
                        const struct sandbox *parent, struct error *err)
{
    sandbox->network = network_new(settings, document, sandbox_identity(sandbox),
                                   parent ? parent->network : NULL, err);
    return sandbox->network ? 0 : -1;
}

static void unref_item(void *sandbox)
{
    sandbox_unref(sandbox);
}

GPtrArray *sandbox_array_new(void)
{
    return g_ptr_array_new_with_free_func(unref_item);
}

json_t *sandbox_to_row(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    json_t *row = json_pack(
        "{s:s, s:s?, s:s, s:o, s:s?, s:I, s:I, s:s, s:s, s:i, s:I, s:I, s:I, s:O, "
        "s:O, s:i, s:s?, s:o}",
        "id", sandbox->id, "name", sandbox->name, "state", state_names[sandbox->state], "reason",
        json_text(sandbox->reason), "parent", sandbox->parent, "epoch", (json_int_t)sandbox->epoch,
        "sibling", (json_int_t)sandbox->index, "token", sandbox->token, "generation",
        sandbox->vm.generation, "bound", sandbox->bound, "created_ms",
        (json_int_t)sandbox->created_ms, "ttl_ms", (json_int_t)sandbox->ttl_ms, "expires_ms",
        (json_int_t)sandbox->expires_ms, "profile", sandbox->spec.document, "report",
        sandbox->report, "pause_on_ttl", sandbox->policy.pauses, "manifest",
        sandbox->manifest.hex[0] ? sandbox->manifest.hex : NULL, "network",
        network_document(sandbox->network));

    json_object_update_new(row, json_pack("{s:i, s:i, s:I, s:I, s:i, s:s?}", "drops_memory",
                                          sandbox->policy.drops_memory, "auto_resume",
                                          sandbox->policy.auto_resume, "retention_ms",
                                          (json_int_t)sandbox->retention_ms, "paused_ms",
                                          (json_int_t)sandbox->paused_ms, "paused_disk_only",
                                          sandbox->paused_disk_only, "request", sandbox->request));
    return row;
}

struct sandbox *sandbox_from_row(const json_t *row, struct config_network *settings,
                                 struct error *err)
{
    AUTO(spec_clear) struct spec spec = { 0 };

    if (spec_load(json_object_get(row, "profile"), &spec, err) < 0)
        return NULL;

    AUTO(sandbox_unrefp) struct sandbox *sandbox = sandbox_new(&spec);
    const char *manifest = json_get_text(row, "manifest");
    bool running = g_strcmp0(json_get_text(row, "state"), state_names[SANDBOX_RUNNING]) == 0;

    g_strlcpy(sandbox->id, json_get_text(row, "id"), sizeof(sandbox->id));
    g_strlcpy(sandbox->token, json_get_text(row, "token"), sizeof(sandbox->token));
    g_strlcpy(sandbox->vm.generation, json_get_text(row, "generation"),
              sizeof(sandbox->vm.generation));
    sandbox->vm.machine = spec.machine;
    sandbox->state = running ? SANDBOX_RUNNING : manifest ? SANDBOX_PAUSED : SANDBOX_FAILED;
    sandbox->row_is_durable = manifest;
    sandbox->recorded = true;
    g_strlcpy(sandbox->manifest.hex, manifest ? manifest : "", sizeof(sandbox->manifest.hex));
    sandbox->policy = (struct ttl_policy){ .pauses = json_get_int(row, "pause_on_ttl"),
                                           .drops_memory = json_get_int(row, "drops_memory"),
                                           .auto_resume = json_get_int(row, "auto_resume") };
    sandbox->retention_ms = json_get_int(row, "retention_ms");
    sandbox->paused_ms = json_get_int(row, "paused_ms");
    sandbox->paused_disk_only = json_get_int(row, "paused_disk_only");
    sandbox->request = g_strdup(json_get_text(row, "request"));
    sandbox->name = g_strdup(json_get_text(row, "name"));
    sandbox->reason = g_strdup(json_get_text(row, "reason"));
    sandbox->parent = g_strdup(json_get_text(row, "parent"));
    sandbox->epoch = json_get_int(row, "epoch");
    sandbox->index = json_get_int(row, "sibling");
    sandbox->bound = json_get_int(row, "bound");
    sandbox->created_ms = json_get_int(row, "created_ms");
    sandbox->ttl_ms = json_get_int(row, "ttl_ms");
    sandbox->expires_ms = json_get_int(row, "expires_ms");
    json_object_update(sandbox->report, json_object_get(row, "report"));
    return sandbox_set_network(sandbox, settings, json_object_get(row, "network"), NULL, err) < 0
               ? NULL
               : TAKE(sandbox);
}

json_t *sandbox_describe(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    const struct spec *spec = &sandbox->spec;
    g_autofree char *created = text_timestamp(sandbox->created_ms);
    g_autofree char *expires = sandbox->expires_ms ? text_timestamp(sandbox->expires_ms) : NULL;

    return json_pack(
        "{s:s, s:s?, s:s, s:o, s:s?, s:I, s:I, s:s, s:s, s:s, s:s, s:o, s:i, s:I, s:I, s:O, s:s, "
        "s:s?, s:s, s:s, s:b, s:o, s:o, s:o, s:o, s:O, s:s*}",
        "id", sandbox->id, "name", sandbox->name, "state", state_names[sandbox->state], "reason",
        json_text(sandbox->reason), "parent", sandbox->parent, "epoch", (json_int_t)sandbox->epoch,
        "index", (json_int_t)sandbox->index, "from", spec->from, "kernel", spec->kernel, "vmm",
        spec->machine.ops->name, "accel", accel_name(spec->machine.accel), "vmm_pid",
        sandbox->vmm_pid ? json_integer(sandbox->vmm_pid) : json_null(), "cpus", spec->machine.cpus,
        "memory_bytes", (json_int_t)spec->machine.memory_bytes, "disk_bytes",
        (json_int_t)spec->disk_bytes, "labels", spec->labels, "created_at", created, "expires_at",
        expires, "on_ttl", sandbox->policy.pauses ? "pause" : "kill", "image", spec->image,
        "runtime_hooks", spec->runtime_hooks, "credentials",
        spec->credentials ? json_incref(spec->credentials) : json_array(), "jail",
        jail_layer_names(sandbox->jail), "network", network_document(sandbox->network), "ports",
        forwards_describe(sandbox), "reseal", sandbox->report, "node", sandbox->node);
}

enum sandbox_state sandbox_state(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    return sandbox->state;
}

const char *sandbox_state_name(enum sandbox_state state)
{
    return state_names[state];
}

bool sandbox_is_removed(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    return sandbox->removed;
}

bool sandbox_is_live(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    return sandbox->state <= SANDBOX_RUNNING || sandbox->resuming;
}

void sandbox_set_resuming(struct sandbox *sandbox, bool resuming)
{
    LOCKED(&sandbox->lock);
    sandbox->resuming = resuming;
}

uint64_t sandbox_private_bytes(struct sandbox *sandbox)
{
    g_mutex_lock(&sandbox->lock);
    pid_t pid = sandbox->vmm_pid;
    g_mutex_unlock(&sandbox->lock);

    return pid ? host_stats_private_bytes(pid) : 0;
}

static bool can_stop(const struct sandbox *sandbox)
{
    return sandbox->vmm_pid && !sandbox->removed && !sandbox->kill_reason;
}

bool sandbox_can_stop(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    return can_stop(sandbox);
}

int sandbox_stop(struct sandbox *sandbox, const char *why)
{
    LOCKED(&sandbox->lock);
    if (!can_stop(sandbox))
        return -1;
    sandbox->kill_reason = g_strdup(why);
    pidfd_send_signal(sandbox->vmm_pidfd, SIGKILL, NULL, 0);
    return fcntl(sandbox->vmm_pidfd, F_DUPFD_CLOEXEC, 0);
}

void sandbox_signal(struct sandbox *sandbox, int signal)
{
    LOCKED(&sandbox->lock);
    if (can_stop(sandbox))
        pidfd_send_signal(sandbox->vmm_pidfd, signal, NULL, 0);
}

void sandbox_set_node(struct sandbox *sandbox, const char *node)
{
    LOCKED(&sandbox->lock);
    g_free(sandbox->node);
    sandbox->node = g_strdup(node);
}

int64_t sandbox_end_ms(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    if (sandbox->state != SANDBOX_PAUSED)
        return sandbox->expires_ms;
    return sandbox->retention_ms ? sandbox->paused_ms + sandbox->retention_ms : 0;
}

json_t *sandbox_event(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    return json_pack("{s:s, s:s*, s:s*, s:s, s:s*}", "sandbox", sandbox->id, "name", sandbox->name,
                     "parent", sandbox->parent, "from", sandbox->spec.from, "reason",
                     sandbox->reason);
}

struct agent_conn *sandbox_agent(struct sandbox *sandbox, struct error *err)
{
    LOCKED(&sandbox->lock);
    if (sandbox->removed)
        error_set(err, ERROR_NOT_RUNNING, "sandbox %s was not found: %s", sandbox->id,
                  sandbox->reason);
    else if (sandbox->state == SANDBOX_FAILED)
        error_set(err, ERROR_NOT_RUNNING, "sandbox %s has failed: %s", sandbox->id,
                  sandbox->reason);
    else if (sandbox->state == SANDBOX_PAUSED)
        error_set(err, ERROR_NOT_RUNNING, "sandbox %s is paused; continue it with: ramet resume %s",
                  sandbox->id, sandbox->id);
    else if (!sandbox->agent)
        error_set(err, ERROR_NOT_RUNNING, "sandbox %s is still being resealed", sandbox->id);
    else
        return agent_conn_ref(sandbox->agent);
    return NULL;
}

char *sandbox_token(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    return g_strdup(sandbox->token);
}

bool sandbox_accepts_token(struct sandbox *sandbox, const char *token)
{
    LOCKED(&sandbox->lock);
    return digest_secret_matches(token, sandbox->token);
}

char *sandbox_traffic_token(struct sandbox *sandbox)
{
    g_autofree char *token = sandbox_token(sandbox);
    g_autofree char *input = g_strconcat("traffic ", token, NULL);

    return g_strdup(*token ? digest_of(input, strlen(input)).hex : "");
}

bool sandbox_accepts_traffic_token(struct sandbox *sandbox, const char *token)
{
    g_autofree char *expected = sandbox_traffic_token(sandbox);

    return digest_secret_matches(token, expected);
}
