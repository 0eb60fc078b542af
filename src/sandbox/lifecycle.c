#include "sandbox/lifecycle.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/parallel.h"
#include "base/text.h"
#include "sandbox/boot.h"
#include "sandbox/library.h"
#include "sandbox/reseal.h"

#include <sys/eventfd.h>

enum { FAILED_KEEP_MS = 24 * 3600 * 1000 };

/* Callers of persist, fail, notice_death, publish and dismantle hold the sandbox's `busy` lock. */

static bool is_removed(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    return sandbox->removed;
}

static int persist(struct host *host, struct sandbox *sandbox, struct error *err)
{
    AUTO_JSON *row = sandbox_to_row(sandbox);

    return is_removed(sandbox) ? 0 : catalog_put(host->catalog, CATALOG_SANDBOXES, row, err);
}

/* Destroys the VM. The record and the logs stay for a day. */
static void fail(struct host *host, struct sandbox *sandbox, const struct error *why)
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
    sandbox->vmm_pid = 0;
    g_clear_pointer(&sandbox->link, link_unref);
    g_mutex_unlock(&sandbox->lock);

    vm_destroy(&sandbox->vm);
    if (news)
        log_warn("sandbox %s failed: %s", sandbox->id, why->message);
    if (persist(host, sandbox, &err) < 0)
        log_warn("record sandbox %s: %s", sandbox->id, err.message);
}

static void notice_death(struct host *host, struct sandbox *sandbox)
{
    struct error why;

    if (sandbox_state(sandbox) == SANDBOX_RUNNING && !is_removed(sandbox) &&
        link_is_down(sandbox->vm.link, &why)) {
        vm_explain(&sandbox->vm, &why);
        fail(host, sandbox, &why);
    }
}

/* From here on, clients can reach the guest. */
static void publish(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    sandbox->link = link_ref(sandbox->vm.link);
    sandbox->vmm_pid = sandbox->vm.vmm->process.pid;
    sandbox->state = SANDBOX_RUNNING;
}

static int restore_and_reseal(struct host *host, struct sandbox *sandbox, struct capture *from,
                              json_t *steps, struct error *err)
{
    const struct identity identity = { .id = sandbox->id,
                                       .parent = sandbox->parent,
                                       .epoch = sandbox->epoch,
                                       .index = sandbox->index };
    AUTO(closep) int image = boot_open_image(host->home, &sandbox->profile, err);
    AUTO(closep) int dir = image < 0 ? -1 : dir_ensure(host->home->sandboxes, sandbox->id, err);
    const struct vm_site site = {
        .dir = dir, .image = image, .alarm = host->alarm, .outlive = true
    };

    if (dir < 0 || vm_restore(&sandbox->vm, from, &site, NULL, err) < 0)
        return -1;
    return reseal_new(&sandbox->vm, &identity, host->config.reseal_timeout_ms, steps, err);
}

/* The one way into Running: every new sandbox, created or forked, is resealed here. */
static int start(struct host *host, struct sandbox *sandbox, struct capture *from,
                 struct error *err)
{
    LOCKED(&sandbox->busy);
    AUTO_JSON *steps = json_array();

    if (is_removed(sandbox))
        return error_set(err, ERROR_CONFLICT, "sandbox %s was removed as it started", sandbox->id);

    int result = restore_and_reseal(host, sandbox, from, steps, err);
    int64_t start_us = clock_monotonic_us();
    g_autofree char *token = text_random_hex(SANDBOX_TOKEN_LENGTH / 2);

    g_mutex_lock(&sandbox->lock);
    if (result == 0) {
        g_strlcpy(sandbox->token, token, sizeof(sandbox->token));
        sandbox->expires_ms = sandbox->ttl_ms ? clock_wall_ms() + sandbox->ttl_ms : 0;
        json_array_append_new(
            steps, json_pack("{s:s, s:f}", "name", "tokens", "ms", clock_ms_since(start_us)));
    }
    json_decref(sandbox->report);
    sandbox->report = json_pack("{s:O, s:O}", "steps", steps, "shared", from->shared);
    g_mutex_unlock(&sandbox->lock);

    if (result == 0) {
        publish(sandbox);
        result = persist(host, sandbox, err);
    }
    if (result < 0) {
        fail(host, sandbox, err);
        return error_wrap(err, "start sandbox %s", sandbox->id);
    }
    log_info("sandbox %s is running%s%s", sandbox->id, sandbox->parent ? ", forked from " : "",
             sandbox->parent ? sandbox->parent : "");
    return 0;
}

struct sandbox *lifecycle_create(struct host *host, const struct create_request *request,
                                 struct create_result *result, struct error *err)
{
    AUTO(profile_clear) struct profile profile = { 0 };

    if ((request->name && text_check_name("the name", request->name, err) < 0) ||
        library_profile(host, &request->profile, &profile, err) < 0)
        return NULL;

    AUTO(sandbox_unrefp) struct sandbox *sandbox = sandbox_new(&profile);
    sandbox->name = g_strdup(request->name);
    sandbox->ttl_ms = request->ttl_ms;
    sandbox->bound = request->bound;
    if (registry_add(host->registry, &sandbox, 1, host->config.max_sandboxes, err) < 0)
        return NULL;

    AUTO(capture_unrefp)
    struct capture *boot =
        boot_cache_get(host->boot_cache, &profile, &result->booted, result->notes, err);
    if (boot && start(host, sandbox, boot, err) == 0)
        return TAKE(sandbox);
    if (!boot || request->bound)
        lifecycle_remove(host, sandbox, "it could not be started");
    return NULL;
}

/* Whatever happens to the capture, the parent is thawed again. */
static struct capture *capture_parent(struct host *host, struct sandbox *parent, struct error *err)
{
    LOCKED(&parent->busy);
    struct vm *vm = &parent->vm;
    struct error why;

    notice_death(host, parent);
    AUTO(link_unrefp) struct link *running = sandbox_link(parent, err);
    if (!running)
        return NULL;
    if (vm->machine.ops->prepare_capture(vm->vmm, &why) < 0)
        log_warn("sandbox %s: %s", parent->id, why.message);

    AUTO(capture_unrefp)
    struct capture *capture = vm_freeze_and_capture(vm, host->home->scratch, err);
    if (reseal_same(vm, LINK_SAME, &why) < 0) {
        fail(host, parent, &why);
        sandbox_link(parent, err);
        return NULL;
    }
    return TAKE(capture);
}

struct fork_job {
    struct host *host;
    const struct fork_request *request;
    struct fork_result *result;
};

static void start_child(int index, void *data)
{
    const struct fork_job *job = data;
    struct sandbox *child = job->result->children->pdata[index];
    struct error *failure = &job->result->failures[index];

    if (wait_hung_up(job->request->hangup_fd))
        lifecycle_remove(job->host, child, "its fork was cancelled");
    if (start(job->host, child, job->result->capture, failure) == 0)
        failure->message[0] = '\0';
}

static struct sandbox *child_new(struct sandbox *parent, const struct fork_request *request,
                                 int index)
{
    struct sandbox *child = sandbox_new(&parent->profile);

    LOCKED(&parent->lock);
    child->parent = g_strdup(parent->id);
    child->epoch = parent->epoch + 1;
    child->index = index;
    child->ttl_ms = request->ttl_ms == TTL_INHERIT ? parent->ttl_ms : request->ttl_ms;
    child->bound = request->bound;
    return child;
}

int lifecycle_fork(struct host *host, struct sandbox *parent, const struct fork_request *request,
                   struct fork_result *result, struct error *err)
{
    struct fork_job job = { .host = host, .request = request, .result = result };
    GPtrArray *children = result->children = sandbox_array_new();

    for (int i = 0; i < request->count; i++)
        g_ptr_array_add(children, child_new(parent, request, i));
    if (registry_add(host->registry, (struct sandbox **)children->pdata, request->count,
                     host->config.max_sandboxes, err) < 0)
        return -1;

    result->failures = g_new0(struct error, (size_t)request->count);
    result->capture = capture_parent(host, parent, err);
    if (result->capture)
        parallel_for(request->count, host_parallelism(), start_child, &job);

    /* Children whose ids nobody will learn would only be litter. */
    if (result->capture && !wait_hung_up(request->hangup_fd))
        return 0;
    for (int i = 0; i < request->count; i++)
        lifecycle_remove(host, children->pdata[i], "its fork did not finish");
    return result->capture ? error_set(err, ERROR_CANCELLED, "the client went away")
                           : error_wrap(err, "fork");
}

void fork_result_clear(struct fork_result *result)
{
    g_clear_pointer(&result->children, g_ptr_array_unref);
    g_clear_pointer(&result->failures, g_free);
    g_clear_pointer(&result->capture, capture_unref);
}

static bool mark_removed(struct host *host, struct sandbox *sandbox, const char *why)
{
    if (!registry_remove(host->registry, sandbox))
        return false;

    LOCKED(&sandbox->lock);
    sandbox->removed = true;
    sandbox->token[0] = '\0';
    g_free(sandbox->reason);
    sandbox->reason = g_strdup(why);
    /* Also ends a capture that is waiting for the guest, and so frees `busy`. */
    if (sandbox->link)
        link_close(sandbox->link);
    return true;
}

/* The row goes first: if we die after that, the next daemon clears the folder away. */
static void dismantle(struct host *host, struct sandbox *sandbox, const char *why)
{
    struct error err;

    if (catalog_delete(host->catalog, CATALOG_SANDBOXES, sandbox->id, &err) < 0)
        log_warn("forget sandbox %s: %s", sandbox->id, err.message);
    vm_destroy(&sandbox->vm);
    if (dir_remove(host->home->sandboxes, sandbox->id, &err) < 0)
        log_warn("%s", err.message);
    log_info("sandbox %s is gone: %s", sandbox->id, why);
}

void lifecycle_remove(struct host *host, struct sandbox *sandbox, const char *why)
{
    bool ours = mark_removed(host, sandbox, why);

    LOCKED(&sandbox->busy);
    if (ours)
        dismantle(host, sandbox, why);
}

void lifecycle_abandon(struct host *host, struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    sandbox->expires_ms = clock_wall_ms();
    eventfd_write(host->alarm, 1);
}

int lifecycle_set_ttl(struct host *host, struct sandbox *sandbox, int64_t ttl_ms, bool extend_only,
                      struct error *err)
{
    LOCKED(&sandbox->busy);
    AUTO(link_unrefp) struct link *running = sandbox_link(sandbox, err);
    int64_t expires_ms = clock_wall_ms() + ttl_ms;

    if (!running)
        return -1;
    g_mutex_lock(&sandbox->lock);
    if (!extend_only || (sandbox->expires_ms && expires_ms > sandbox->expires_ms)) {
        sandbox->ttl_ms = ttl_ms;
        sandbox->expires_ms = expires_ms;
    }
    g_mutex_unlock(&sandbox->lock);
    return persist(host, sandbox, err);
}

int lifecycle_explain(struct host *host, struct sandbox *sandbox, struct error *err)
{
    if (err->kind == ERROR_NOT_RUNNING) {
        LOCKED(&sandbox->busy);
        notice_death(host, sandbox);
        G_GNUC_UNUSED AUTO(link_unrefp) struct link *running = sandbox_link(sandbox, err);
    }
    return -1;
}

void lifecycle_adopt(struct host *host, struct sandbox *sandbox)
{
    struct error err;
    AUTO(closep) int dir = dir_open(host->home->sandboxes, sandbox->id, &err);
    const struct vm_site site = { .dir = dir, .alarm = host->alarm };

    if (sandbox->bound) {
        if (dir >= 0)
            vmm_reap(dir);
        lifecycle_remove(host, sandbox, "the daemon that its client was attached to has ended");
        return;
    }
    if (sandbox->state != SANDBOX_RUNNING)
        return;

    LOCKED(&sandbox->busy);
    if (dir < 0 || vm_adopt(&sandbox->vm, &site, &err) < 0 ||
        reseal_same(&sandbox->vm, LINK_ADOPTED, &err) < 0) {
        fail(host, sandbox, &err);
        return;
    }
    publish(sandbox);
    log_info("adopted sandbox %s", sandbox->id);
}

static bool has_expired(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    return sandbox->expires_ms && clock_wall_ms() >= sandbox->expires_ms;
}

void lifecycle_tend(struct host *host, struct sandbox *sandbox)
{
    const char *why = sandbox->bound ? "its client went away" : "its time to live ran out";

    /* Whoever holds the lock will notice a death, and the keeper comes round again. */
    if (!g_mutex_trylock(&sandbox->busy))
        return;
    notice_death(host, sandbox);
    if (sandbox->vm.vmm)
        vmm_trim_log(sandbox->vm.vmm->dir);
    if (has_expired(sandbox) && mark_removed(host, sandbox, why))
        dismantle(host, sandbox, why);
    g_mutex_unlock(&sandbox->busy);
}
