#include "base/lock.h"
#include "base/parallel.h"
#include "sandbox/capacity.h"
#include "sandbox/lifecycle.h"
#include "sandbox/states.h"

static struct capture *capture_parent(struct host *host, struct sandbox *parent,
                                      enum tolerance tolerance, struct error *err)
{
    LOCKED(&parent->busy);

    if (states_require_running(host, parent, err) < 0)
        return NULL;
    AUTO(capture_unrefp)
    struct capture *capture = states_capture(host, parent, false, tolerance, err);
    if (states_resume_after_capture(host, parent, capture, err) < 0 || !capture)
        return NULL;
    /* Again, for a credential that could not be revoked. */
    if (states_refuse(host, &parent->spec, capture->shared, tolerance, err) < 0)
        return NULL;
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
    struct error failure;

    if (wait_hung_up(job->request->hangup_fd))
        lifecycle_remove(job->host, child, "its fork was cancelled");

    LOCKED(&child->busy);
    if (states_enter_running(job->host, child, job->result->capture, ENTER_NEW, &failure) < 0) {
        states_enter_failed(job->host, child, &failure);
        error_wrap(&failure, "start sandbox %s", child->id);
        job->result->failures[index] = failure;
    }
}

static struct sandbox *child_new(struct sandbox *parent, const struct fork_request *request,
                                 int index)
{
    struct sandbox *child = sandbox_new(&parent->spec);

    LOCKED(&parent->lock);
    child->parent = g_strdup(parent->id);
    child->epoch = parent->epoch + 1;
    child->index = request->first_index + index;
    child->ttl_ms = request->ttl_ms == TTL_INHERIT ? parent->ttl_ms : request->ttl_ms;
    child->retention_ms = parent->retention_ms;
    child->policy = request->bound ? (struct ttl_policy){ 0 } : parent->policy;
    child->request = g_strdup(request->request);
    child->bound = request->bound;
    return child;
}

int lifecycle_fork(struct host *host, struct sandbox *parent, const struct fork_request *request,
                   struct fork_result *result, struct error *err)
{
    STORE_LOCKED(host->store);
    struct fork_job job = { .host = host, .request = request, .result = result };
    GPtrArray *children = result->children = sandbox_array_new();
    AUTO_JSON *network = network_document(parent->network);

    for (int i = 0; i < request->count; i++) {
        g_ptr_array_add(children, child_new(parent, request, i));
        if (sandbox_set_network(children->pdata[i], host->config.network, network, parent, err) < 0)
            return -1;
    }
    AUTO(reservation_release) struct reservation copy = { 0 };
    if (capacity_admit_fork(host, parent, children, &copy, err) < 0)
        return -1;

    result->failures = g_new0(struct error, (size_t)request->count);
    result->capture = request->capture ? capture_ref(request->capture)
                                       : capture_parent(host, parent, request->tolerance, err);
    reservation_release(&copy);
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
