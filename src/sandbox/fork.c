#include "sandbox/fork.h"

#include "base/lock.h"
#include "base/parallel.h"
#include "base/tenant.h"
#include "base/text.h"
#include "history/commands.h"
#include "sandbox/capacity.h"
#include "sandbox/freeze.h"
#include "sandbox/key_limits.h"
#include "sandbox/lifecycle.h"
#include "sandbox/pause.h"
#include "sandbox/recording.h"
#include "sandbox/services.h"
#include "sandbox/start.h"
#include "sandbox/states.h"
#include "sandbox/suspend.h"

/* Marks the fork in the parent's history, while no command can start there. Returns `capture`. */
static struct capture *mark(struct sandbox *parent, const struct fork_request *request,
                            struct capture *capture, struct fork_result *result)
{
    if (capture)
        result->mark =
            commands_mark(parent->journal, STEP_FORK,
                          json_pack("{s:i}", "children", request->count + request->remote_count));
    return capture;
}

static struct capture *capture_parent(struct supervisor *supervisor, struct sandbox *parent,
                                      const struct fork_request *request,
                                      struct fork_result *result, struct error *err)
{
    enum tolerance tolerance = request->tolerance;

    LOCKED(&parent->busy);
    if (sandbox_state(parent) == SANDBOX_PAUSED) {
        result->booted = parent->record.paused_disk_only;
        return mark(parent, request, pause_capture(supervisor, parent, tolerance, err), result);
    }
    if (states_require_running(supervisor, parent, err) < 0)
        return NULL;
    AUTO(capture_unrefp)
    struct capture *capture = mark(
        parent, request, freeze_and_capture(supervisor, parent, false, tolerance, err), result);
    if (states_resume_after_capture(supervisor, parent, capture, err) < 0 || !capture)
        return NULL;
    /* Checked again, since the reseal adds the credentials that it could not revoke. */
    if (states_refuse(supervisor, &parent->record.spec, capture->shared, tolerance, err) < 0)
        return NULL;
    return TAKE(capture);
}

struct fork_job {
    struct supervisor *supervisor;
    const struct fork_request *request;
    struct fork_result *result;
};

static int enter_running(const struct fork_job *job, struct sandbox *child, struct error *err)
{
    LOCKED(&child->busy);

    if (start_sandbox(job->supervisor, child, job->result->capture, ENTER_NEW, err) == 0)
        return 0;
    states_enter_failed(job->supervisor, child, err);
    return -1;
}

static int start_services(const struct fork_job *job, struct sandbox *child, struct error *err)
{
    if (!job->result->booted ||
        services_start(child, true, job->request->hangup_fd, NULL, err) >= 0)
        return 0;
    lifecycle_remove(job->supervisor, child, "its services could not be started");
    return -1;
}

static void start_child(int index, void *data)
{
    const struct fork_job *job = data;
    struct sandbox *child = job->result->children->pdata[index];
    struct error failure;

    if (wait_hung_up(job->request->hangup_fd))
        lifecycle_remove(job->supervisor, child, "its fork was cancelled");
    else
        recording_forked(job->supervisor, child, job->result->mark, job->result->booted);
    if (enter_running(job, child, &failure) < 0 || start_services(job, child, &failure) < 0) {
        error_wrap(&failure, "start sandbox %s", child->record.id);
        job->result->failures[index] = failure;
    }
}

char *fork_child_name(const struct fork_request *request, int index)
{
    return request->name ? g_strdup_printf("%s-%d", request->name, request->first_index + index)
                         : NULL;
}

int fork_check_names(const struct fork_request *request, struct error *err)
{
    g_autofree char *longest = fork_child_name(request, request->count - 1);

    return longest ? text_check_name("the name", tenant_unqualified(longest), err) : 0;
}

static struct sandbox *child_new(struct supervisor *supervisor, const struct api_key *key,
                                 const struct sandbox_record *from, struct network *network,
                                 const struct fork_request *request, int index, struct error *err)
{
    AUTO(sandbox_record_clear) struct sandbox_record record = { 0 };

    sandbox_record_init(&record, &from->spec);
    record.tenant = g_strdup(from->tenant);
    record.name = fork_child_name(request, index);
    record.parent = g_strdup(from->id);
    record.epoch = from->epoch + 1;
    record.index = request->first_index + index;
    record.network = json_incref(from->network);
    record.ttl_ms = request->ttl_ms == TTL_INHERIT ? from->ttl_ms : request->ttl_ms;
    record.ttl_capped = request->ttl_ms == TTL_INHERIT && from->ttl_capped;
    record.retention_ms = from->retention_ms;
    record.policy = request->ephemeral ? (struct ttl_policy){ 0 } : from->policy;
    record.attempt = g_strdup(request->attempt);
    record.ephemeral = request->ephemeral;
    key_limits_fit(key, &record);
    return sandbox_new(&record, supervisor->config->network, network, err);
}

/* `network` is the parent's, if the parent is on this host. */
static int make_children(const struct fork_job *job, const struct sandbox_record *from,
                         struct network *network, struct error *err)
{
    AUTO(api_key_freep) struct api_key *key = NULL;

    if (api_keys_require(job->supervisor->artifacts, from->tenant, &key, err) < 0)
        return -1;
    job->result->children = sandbox_array_new();
    job->result->failures = g_new0(struct error, (size_t)job->request->count);
    for (int i = 0; i < job->request->count; i++) {
        struct sandbox *child =
            child_new(job->supervisor, key, from, network, job->request, i, err);

        if (!child)
            return -1;
        g_ptr_array_add(job->result->children, child);
    }
    return key_limits_claim(job->supervisor, key, (struct sandbox **)job->result->children->pdata,
                            job->request->count, err);
}

/* Starts the children, or removes them if there is no capture to start from. */
static int start_children(struct fork_job *job, struct error *err)
{
    const struct fork_request *request = job->request;
    const struct fork_result *result = job->result;

    if (result->capture)
        parallel_for(request->count, vm_start_parallelism(), start_child, job);

    /* Children whose ids nobody will learn would run on for nothing. */
    if (result->capture && !wait_hung_up(request->hangup_fd))
        return 0;
    for (int i = 0; i < request->count; i++)
        lifecycle_remove(job->supervisor, result->children->pdata[i], "its fork did not finish");
    return result->capture ? error_set(err, ERROR_CANCELLED, "the client went away")
                           : error_wrap(err, "fork");
}

int fork_sandbox(struct supervisor *supervisor, struct sandbox *parent,
                 const struct fork_request *request, struct fork_result *result, struct error *err)
{
    STORE_SCOPE(supervisor->artifacts->store);
    struct fork_job job = { .supervisor = supervisor, .request = request, .result = result };
    AUTO(sandbox_record_clear) struct sandbox_record record = { 0 };
    AUTO(reservation_release) struct reservation copy = { 0 };

    if (suspend_await(parent, request->hangup_fd, err) < 0)
        return -1;
    sandbox_copy_record(parent, &record);
    if (make_children(&job, &record, parent->network, err) < 0 ||
        capacity_register_fork(supervisor, result->children, sandbox_private_bytes(parent), &copy,
                               err) < 0)
        return -1;
    result->capture = capture_parent(supervisor, parent, request, result, err);
    reservation_release(&copy);
    for (int i = 0; i < request->count; i++)
        journal_inherit_secrets(((struct sandbox *)result->children->pdata[i])->journal,
                                parent->journal);
    return start_children(&job, err);
}

int fork_from_capture(struct supervisor *supervisor, const struct sandbox_record *parent,
                      struct capture *capture, bool booted, const struct fork_request *request,
                      struct fork_result *result, struct error *err)
{
    STORE_SCOPE(supervisor->artifacts->store);
    struct fork_job job = { .supervisor = supervisor, .request = request, .result = result };
    AUTO(reservation_release) struct reservation copy = { 0 };

    if (make_children(&job, parent, NULL, err) < 0 ||
        capacity_register_fork(supervisor, result->children, 0, &copy, err) < 0)
        return -1;
    result->capture = capture_ref(capture);
    result->mark = json_incref((json_t *)request->mark);
    result->booted = booted;
    return start_children(&job, err);
}

void fork_result_clear(struct fork_result *result)
{
    g_clear_pointer(&result->children, g_ptr_array_unref);
    g_clear_pointer(&result->failures, g_free);
    g_clear_pointer(&result->capture, capture_unref);
    json_decref(TAKE(result->mark));
}
