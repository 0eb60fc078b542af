#include "sandbox/states.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "sandbox/reseal.h"

enum { FAILED_KEEP_MS = 24 * 3600 * 1000 };

static int put_row(struct host *host, struct sandbox *sandbox, json_t *changes, bool durable,
                   struct error *err)
{
    AUTO_JSON *row = sandbox_to_row(sandbox);

    json_object_update_new(row, changes);
    return sandbox_is_removed(sandbox)
               ? 0
               : catalog_put(host->catalog, CATALOG_SANDBOXES, row, durable, err);
}

int states_persist(struct host *host, struct sandbox *sandbox, bool durable, struct error *err)
{
    return put_row(host, sandbox, json_object(), durable, err);
}

void states_remove_folder(struct host *host, struct sandbox *sandbox)
{
    struct error err;

    if (dir_remove(host->home->sandboxes, sandbox->id, &err) < 0)
        log_warn("%s", err.message);
    if (host->has_pinned_layers)
        host->has_garbage = true;
}

/* The caller also holds the sandbox's `lock`. */
static void withdraw(struct sandbox *sandbox)
{
    sandbox->vmm_pid = 0;
    g_clear_pointer(&sandbox->link, link_unref);
}

void states_enter_failed(struct host *host, struct sandbox *sandbox, const struct error *why)
{
    struct error err;

    g_mutex_lock(&sandbox->lock);
    bool news = !sandbox->removed;
    if (news) {
        /* One that never ran gives its name back, so that the same command can be tried again. */
        if (sandbox->state == SANDBOX_RESEALING)
            g_clear_pointer(&sandbox->name, g_free);
        sandbox->state = SANDBOX_FAILED;
        sandbox->reason = text_printable(why->message, -1);
        sandbox->expires_ms = clock_wall_ms() + FAILED_KEEP_MS;
    }
    sandbox->token[0] = '\0';
    withdraw(sandbox);
    g_mutex_unlock(&sandbox->lock);

    vm_destroy(&sandbox->vm);
    if (news)
        log_warn("sandbox %s failed: %s", sandbox->id, why->message);
    if (states_persist(host, sandbox, false, &err) < 0)
        log_warn("record sandbox %s: %s", sandbox->id, err.message);
}

int states_enter_paused(struct host *host, struct sandbox *sandbox, const char *manifest,
                        struct error *err)
{
    /* The row first. If we die after it, the next daemon kills the VMM, whose workload is frozen.
     */
    if (put_row(host, sandbox,
                json_pack("{s:s, s:s, s:i}", "state", sandbox_state_name(SANDBOX_PAUSED),
                          "manifest", manifest, "expires_ms", 0),
                true, err) < 0)
        return -1;

    g_mutex_lock(&sandbox->lock);
    sandbox->state = SANDBOX_PAUSED;
    sandbox->expires_ms = 0;
    g_strlcpy(sandbox->manifest.hex, manifest, sizeof(sandbox->manifest.hex));
    withdraw(sandbox);
    g_mutex_unlock(&sandbox->lock);

    vm_destroy(&sandbox->vm);
    states_remove_folder(host, sandbox);
    log_info("sandbox %s is paused", sandbox->id);
    return 0;
}

void states_publish(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    sandbox->link = link_ref(sandbox->vm.link);
    sandbox->vmm_pid = sandbox->vm.vmm->process.pid;
    sandbox->state = SANDBOX_RUNNING;
    sandbox->manifest.hex[0] = '\0';
}

static int restore_and_reseal(struct host *host, struct sandbox *sandbox, struct capture *from,
                              enum entry entry, json_t *steps, struct error *err)
{
    const struct identity identity = { .id = sandbox->id,
                                       .parent = sandbox->parent,
                                       .epoch = sandbox->epoch,
                                       .index = sandbox->index };

    if (sandbox_is_removed(sandbox))
        return error_set(err, ERROR_CONFLICT, "it was removed as it started");
    if (!sandbox->vm.vmm &&
        host_restore(host, &sandbox->vm, sandbox->id, &sandbox->profile, from, err) < 0)
        return -1;
    return reseal_new(&sandbox->vm, entry == ENTER_RESUMED ? NULL : &identity,
                      host->config.reseal_timeout_ms, steps, err);
}

static void issue_token(struct sandbox *sandbox, json_t *steps)
{
    int64_t start_us = clock_monotonic_us();
    g_autofree char *token = text_random_hex(SANDBOX_TOKEN_LENGTH / 2);

    LOCKED(&sandbox->lock);
    g_strlcpy(sandbox->token, token, sizeof(sandbox->token));
    json_array_append_new(
        steps, json_pack("{s:s, s:f}", "name", "tokens", "ms", clock_ms_since(start_us)));
}

int states_enter_running(struct host *host, struct sandbox *sandbox, struct capture *from,
                         enum entry entry, struct error *err)
{
    AUTO_JSON *steps = json_array();
    int result = restore_and_reseal(host, sandbox, from, entry, steps, err);

    if (result == 0 && entry == ENTER_NEW)
        issue_token(sandbox, steps);
    g_mutex_lock(&sandbox->lock);
    json_decref(sandbox->report);
    sandbox->report = json_pack("{s:O, s:O}", "steps", steps, "shared", from->shared);
    if (result == 0 && !sandbox->expires_ms && sandbox->ttl_ms)
        sandbox->expires_ms = clock_wall_ms() + sandbox->ttl_ms;
    g_mutex_unlock(&sandbox->lock);

    /* A row that still said "paused" after a power cut would name a manifest that is collected. */
    if (result == 0)
        result = put_row(
            host, sandbox,
            json_pack("{s:s, s:n}", "state", sandbox_state_name(SANDBOX_RUNNING), "manifest"),
            entry != ENTER_NEW, err);
    if (result < 0) {
        vm_destroy(&sandbox->vm);
        return -1;
    }
    states_publish(sandbox);
    log_info("sandbox %s is running%s%s", sandbox->id, sandbox->parent ? ", a child of " : "",
             sandbox->parent ? sandbox->parent : "");
    return 0;
}

int states_require_running(struct host *host, struct sandbox *sandbox, struct error *err)
{
    struct error why;

    if (sandbox_state(sandbox) == SANDBOX_RUNNING && !sandbox_is_removed(sandbox) &&
        link_is_down(sandbox->vm.link, &why)) {
        vm_explain(&sandbox->vm, &why);
        states_enter_failed(host, sandbox, &why);
    }
    AUTO(link_unrefp) struct link *link = sandbox_link(sandbox, err);
    return link ? 0 : -1;
}

struct capture *states_capture(struct host *host, struct sandbox *sandbox, bool sync,
                               struct error *err)
{
    struct vm *vm = &sandbox->vm;

    if (vm->machine.ops->prepare_capture(vm->vmm, err) < 0)
        log_warn("sandbox %s: %s", sandbox->id, err->message);
    return vm_freeze_and_capture(vm, host->home->scratch, sync, err);
}

int states_carry_on(struct host *host, struct sandbox *sandbox, struct error *err)
{
    struct error why;

    if (reseal_same(&sandbox->vm, LINK_SAME, &why) == 0)
        return 0;
    states_enter_failed(host, sandbox, &why);
    return states_require_running(host, sandbox, err);
}
