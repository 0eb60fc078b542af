/* The routes under /ramet/v1 that concern the host and not one sandbox. */
#include "api/handlers/caller.h"
#include "api/handlers/handlers.h"
#include "api/http/job.h"
#include "artifacts/gc.h"
#include "artifacts/images.h"
#include "artifacts/kernels.h"
#include "artifacts/snapshots.h"
#include "audit/audit.h"
#include "audit/doctor.h"
#include "sandbox/lifecycle.h"
#include "sandbox/shutdown.h"
#include "sandbox/suspend.h"
#include "template/docker.h"
#include "template/interpreter.h"

int handle_version(struct request *request, struct error *err)
{
    (void)err;
    return reply_json(request, MHD_HTTP_OK,
                      json_pack("{s:s, s:i}", "version", RAMET_VERSION, "pid", getpid()));
}

int handle_doctor(struct request *request, struct error *err)
{
    (void)err;
    return reply_json(request, MHD_HTTP_OK,
                      doctor_run(request->artifacts, request_query(request, "vmm", NULL),
                                 request_query(request, "accel", NULL)));
}

static int require_template(struct artifacts *artifacts, const char *name, const char *option,
                            struct error *err)
{
    AUTO_JSON *template = snapshots_describe(artifacts, name, err);

    if (json_get_text(template, "build"))
        return 0;
    return error_set(err, ERROR_FORBIDDEN, "ask the administrator to run: ramet setup --%s",
                     option);
}

/* A tenant may install the base image, as its first create would, but may replace nothing. */
static int check_tenants_setup(const struct request *request, bool refresh, bool docker,
                               bool interpreter, struct error *err)
{
    if (refresh)
        return error_set(err, ERROR_FORBIDDEN, "only the administrator may refresh the setup");
    if (docker && require_template(request->artifacts, DOCKER_TEMPLATE, "docker", err) < 0)
        return -1;
    return interpreter
               ? require_template(request->artifacts, INTERPRETER_TEMPLATE, "code-interpreter", err)
               : 0;
}

static json_t *run_setup(const struct request *request, const struct progress *progress,
                         struct error *err)
{
    bool refresh = false;
    bool interpreter = false;
    bool docker = false;

    if (json_field_flag(request->json, "refresh", &refresh, err) < 0 ||
        json_field_flag(request->json, "code_interpreter", &interpreter, err) < 0 ||
        json_field_flag(request->json, "docker", &docker, err) < 0 ||
        (request->key && check_tenants_setup(request, refresh, docker, interpreter, err) < 0) ||
        images_setup(request->artifacts, refresh, progress, err) < 0)
        return NULL;
    if (!request->key &&
        ((docker && docker_setup(request->supervisor, refresh, progress, err) < 0) ||
         (interpreter && interpreter_setup(request->supervisor, refresh, progress, err) < 0)))
        return NULL;

    AUTO_JSON *kernel = kernels_find(request->artifacts, NULL, err);
    return kernel ? json_pack("{s:s, s:s, s:s*, s:s*}", "kernel", json_get_text(kernel, "name"),
                              "image", DEFAULT_IMAGE, "template",
                              interpreter ? INTERPRETER_TEMPLATE : NULL, "docker_template",
                              docker ? DOCKER_TEMPLATE : NULL)
                  : NULL;
}

int handle_setup(struct request *request, struct error *err)
{
    return job_reply(request, run_setup, err);
}

static json_t *run_audit(const struct request *request, const struct progress *progress,
                         struct error *err)
{
    struct spec_request spec = { .from = DEFAULT_IMAGE };
    const json_t *body = request->json;
    int64_t count = AUDIT_DEFAULT_CHILDREN;

    if (json_field_text(body, "from", &spec.from, err) < 0 ||
        json_field_text(body, "kernel", &spec.kernel, err) < 0 ||
        json_field_text(body, "vmm", &spec.vmm, err) < 0 ||
        json_field_text(body, "accel", &spec.accel, err) < 0 ||
        json_field_int(body, "count", AUDIT_MIN_CHILDREN, FORK_MAX_CHILDREN, &count, err) < 0)
        return NULL;
    if (request->service->cluster)
        return cluster_audit(request->service->cluster, &spec, (int)count, progress, err);
    return audit_run(request->supervisor, &spec, (int)count, NULL, progress, err);
}

int handle_audit(struct request *request, struct error *err)
{
    return job_reply(request, run_audit, err);
}

static json_t *run_kernel_add(const struct request *request, const struct progress *progress,
                              struct error *err)
{
    struct kernel_request kernel = { .path = "" };
    const json_t *body = request->json;

    if (json_field_text(body, "path", &kernel.path, err) < 0 ||
        json_field_text(body, "modules", &kernel.modules, err) < 0 ||
        json_field_text(body, "name", &kernel.name, err) < 0 ||
        json_field_flag(body, "replace", &kernel.replace, err) < 0 ||
        json_field_flag(body, "default", &kernel.make_default, err) < 0)
        return NULL;
    if (kernel.path[0] != '/' || (kernel.modules && kernel.modules[0] != '/')) {
        error_set(err, ERROR_INVALID, "path and modules must be absolute paths");
        return NULL;
    }
    return kernels_add(request->artifacts, &kernel, progress, err);
}

int handle_kernel_add(struct request *request, struct error *err)
{
    if (caller_require_local(request, "a kernel can only be added", err) < 0)
        return -1;
    return job_reply(request, run_kernel_add, err);
}

int handle_kernel_list(struct request *request, struct error *err)
{
    json_t *kernels = kernels_list(request->artifacts, err);

    return kernels ? reply_json(request, MHD_HTTP_OK, kernels) : -1;
}

int handle_kernel_remove(struct request *request, struct error *err)
{
    if (gc_remove_unused(request->artifacts, CATALOG_KERNELS, request->parameter, err) < 0)
        return -1;
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}

int handle_shutdown(struct request *request, struct error *err)
{
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(request->supervisor->sandboxes);
    bool kill = false;
    bool pause = false;
    int running = 0;
    AUTO_JSON *kept = json_array();

    if (json_field_flag(request->json, "kill", &kill, err) < 0 ||
        json_field_flag(request->json, "pause", &pause, err) < 0)
        return -1;
    if (kill && pause)
        return error_set(err, ERROR_INVALID, "choose either kill or pause");
    for (guint i = 0; i < sandboxes->len; i++) {
        struct sandbox *sandbox = sandboxes->pdata[i];
        const struct activity now = suspend_activity(sandbox);

        if (kill && (now.evicted || !sandbox_state_is_paused(now.state)) &&
            !lifecycle_remove(request->supervisor, sandbox, "the daemon was shut down"))
            json_array_append_new(kept, json_string(sandbox->record.id));
        else /* An evicted sandbox counts as running, since it resumes by itself. */
            running += (now.state == SANDBOX_RUNNING || now.evicted) &&
                       (kill || !sandbox->record.ephemeral);
    }
    if (pause && (running = shutdown_pause_all(
                      request->supervisor, request->supervisor->config->hook_timeout_ms, err)) < 0)
        return error_wrap(err, "the daemon runs on");
    request->stop_daemon = true;
    return reply_json(request, MHD_HTTP_OK,
                      json_pack("{s:i, s:i, s:i, s:O, s:i}", "running", kill || pause ? 0 : running,
                                "paused", pause ? running : 0, "killed", kill ? running : 0, "kept",
                                kept, "pid", getpid()));
}
