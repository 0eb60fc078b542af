#include "mcp/tools_sandbox.h"

#include "base/text.h"
#include "client/control_plane.h"
#include "client/data_plane.h"
#include "mcp/invocation.h"

enum { SHARED_MAX = 20 };

/*
 * Keeps the start and the end of a stream, because a build prints its first error near the start
 * and its result at the end.
 */
struct capped {
    GString *head;
    GString *tail;
    uint64_t total;
};

struct run {
    struct invocation *invocation;
    const struct target *target;
    size_t half;
    struct capped streams[STREAM_COUNT];
};

static void run_clear(struct run *run)
{
    for (int i = 0; i < STREAM_COUNT; i++) {
        g_string_free(run->streams[i].head, TRUE);
        g_string_free(run->streams[i].tail, TRUE);
    }
}

/* The input always fits in the guest's pipe, so sending it does not wait for the command. */
static void on_started(void *data, int64_t pid)
{
    const struct run *run = data;
    const char *input = json_get_text(run->invocation->arguments, "stdin");
    AUTO(client_freep) struct client *client = input ? client_clone(run->invocation->client) : NULL;
    /* Either the command closed its input, or its stream reports the error. */
    struct error ignored;

    if (input && *input)
        client_process_input(client, run->target, pid, input, strlen(input), &ignored);
    if (input)
        client_process_input(client, run->target, pid, NULL, 0, &ignored);
}

static int on_output(void *data, int stream, const void *bytes, size_t size, struct error *err)
{
    struct run *run = data;
    struct capped *capped = &run->streams[stream];
    size_t first = MIN(size, run->half - capped->head->len);

    (void)err;
    capped->total += size;
    g_string_append_len(capped->head, bytes, (gssize)first);
    g_string_append_len(capped->tail, (const char *)bytes + first, (gssize)(size - first));
    if (capped->tail->len > run->half)
        g_string_erase(capped->tail, 0, (gssize)(capped->tail->len - run->half));
    g_snprintf(run->invocation->status, sizeof(run->invocation->status),
               "running; %lu bytes of output",
               run->streams[STREAM_STDOUT].total + run->streams[STREAM_STDERR].total);
    return 0;
}

static void on_dropped(void *data, int stream, int64_t size)
{
    ((struct run *)data)->streams[stream].total += (uint64_t)size;
}

static bool is_cut(const struct capped *capped)
{
    return capped->total > capped->head->len + capped->tail->len;
}

static json_t *capped_text(const struct capped *capped)
{
    g_autoptr(GString) text = g_string_new_len(capped->head->str, (gssize)capped->head->len);
    const char *end = capped->tail->str + capped->tail->len;
    const char *tail = capped->tail->str;

    if (is_cut(capped)) {
        g_string_truncate(text, text_whole_characters(text->str, text->len));
        for (int i = 0; i < 3 && (*tail & 0xc0) == 0x80; i++)
            tail++;
        g_string_append_printf(
            text, "\n[... %lu of %lu bytes left out; to see all, write them to a file ...]\n",
            capped->total - text->len - (uint64_t)(end - tail), capped->total);
    }
    g_string_append_len(text, tail, end - tail);

    g_autofree char *valid = g_utf8_make_valid(text->str, (gssize)text->len);
    return json_string(valid);
}

/* Runs the command that the tool's arguments describe, and returns the tool's result. */
static json_t *run_command(struct invocation *invocation, const struct mcp_sandbox *sandbox,
                           struct error *err)
{
    const json_t *arguments = invocation->arguments;
    const char *asked_cwd = json_get_text(arguments, "cwd");
    g_autofree char *cwd = workspace_resolve(sandbox->baseline, asked_cwd ? asked_cwd : "");
    AUTO_JSON *argv =
        json_pack("[s, s, s, O]", "/bin/bash", "-l", "-c", json_object_get(arguments, "command"));
    const struct process_request request = {
        .argv = argv,
        .env = json_object_get(arguments, "env"),
        .cwd = cwd,
        .user = json_get_text(arguments, "user"),
        .timeout_ms = json_get_int(arguments, "timeout_seconds") * 1000,
        .with_stdin = json_get_text(arguments, "stdin"),
        .through_shell = true,
    };
    AUTO(run_clear)
    struct run run = {
        .invocation = invocation,
        .target = &sandbox->target,
        .half = invocation->settings->max_output_bytes / 2,
        .streams = { { g_string_new(NULL), g_string_new(NULL), 0 },
                     { g_string_new(NULL), g_string_new(NULL), 0 } },
    };
    const struct process_observer observer = { on_started, on_output, on_dropped, &run, NULL };
    struct process_result result;

    invocation_report(invocation, "running");
    if (client_process_start(invocation->client, &sandbox->target, &request, &observer, &result,
                             err) < 0)
        return NULL;
    return json_pack("{s:i, s:o, s:o, s:b, s:b, s:b}", "exit_code",
                     result.signal ? 128 + result.signal : result.exit_code, "stdout",
                     capped_text(&run.streams[STREAM_STDOUT]), "stderr",
                     capped_text(&run.streams[STREAM_STDERR]), "timed_out", result.timed_out,
                     "oom_killed", result.oom_killed, "truncated",
                     is_cut(&run.streams[STREAM_STDOUT]) || is_cut(&run.streams[STREAM_STDERR]));
}

/* Returns the policy that a snapshot keeps: empty for an image, and NULL after a failure. */
static json_t *network_of(struct invocation *invocation, const char *name, struct error *err)
{
    g_autofree char *path = client_path("/ramet/v1/snapshots/", name, "");
    AUTO_JSON *snapshot = NULL;

    if (client_call(invocation->client, &(struct call){ .method = "GET", .path = path }, &snapshot,
                    err) < 0 &&
        err->kind != ERROR_NOT_FOUND)
        return NULL;

    json_t *network = json_object_get(json_object_get(snapshot, "ramet"), "network");
    return network ? json_incref(network) : json_object();
}

static size_t count_of(const json_t *network, const char *list)
{
    return json_array_size(json_object_get(network, list));
}

static bool is_cut_off(const json_t *network)
{
    return g_strcmp0(json_get_text(network, "mode"), "none") == 0 && !count_of(network, "allow") &&
           !count_of(network, "brokers");
}

static void cut_off(json_t *request)
{
    json_object_set_new(request, "allow_internet_access", json_false());
    json_object_del(json_object_get(request, "network"), "allowOut");
    json_object_del(json_object_get(request, "ramet"), "brokers");
}

/*
 * Turns the server's request into one for a snapshot of the model's. The server's options are no
 * choice of the model's, so a sandbox that was cut off stays so unless the model asks. Even then it
 * gets no more than a new sandbox would, which may be restricted by the snapshot in --from.
 */
static int start_from(struct invocation *invocation, json_t *request, const char *snapshot,
                      struct error *err)
{
    g_autofree char *stored = mcp_session_stored_name(invocation->session, snapshot);
    bool asks = json_get_flag(invocation->arguments, "network");
    AUTO_JSON *network = network_of(invocation, stored, err);
    json_t *own = json_object_get(request, "ramet");

    if (!network)
        return -1;
    if (asks && !invocation->session->base_is_restricted)
        json_object_set_new(own, "inherit_network", json_false());
    if (!asks && is_cut_off(network))
        cut_off(request);
    json_object_set_new(request, "templateID", json_string(stored));
    json_object_del(own, "boot_disk");
    return 0;
}

static json_t *request_for(struct invocation *invocation, const char *snapshot, struct error *err)
{
    AUTO_JSON *request = json_deep_copy(invocation->settings->request);
    AUTO_JSON *base = network_of(invocation, json_get_text(request, "templateID"), err);

    if (!base)
        return NULL;
    /* It is remembered, because the user may remove that snapshot. */
    if (g_strcmp0(json_get_text(base, "mode"), "none") == 0 || count_of(base, "deny"))
        invocation->session->base_is_restricted = true;
    if (snapshot && start_from(invocation, request, snapshot, err) < 0)
        return NULL;
    if (json_is_false(json_object_get(invocation->arguments, "network")))
        cut_off(request);
    return TAKE(request);
}

static void report_setup(void *invocation, const char *line)
{
    invocation_report(invocation, "setting up, which is done once: %s", line);
}

static json_t *start(struct invocation *invocation, struct client *owner, const json_t *request,
                     struct target *target, struct error *err)
{
    invocation_report(invocation, "starting a sandbox");

    json_t *description = client_sandbox_create(owner, request, NULL, NULL, target, err);
    if (description || err->kind != ERROR_NOT_SET_UP)
        return description;

    AUTO_JSON *done = client_job(invocation->client, "/ramet/v1/setup", json_object(), report_setup,
                                 invocation, err);
    return done ? client_sandbox_create(owner, request, NULL, NULL, target, err) : NULL;
}

/*
 * Creates and prepares a sandbox. On failure the owner connection closes, which makes the daemon
 * remove the sandbox. `notes` may be NULL.
 */
static struct mcp_sandbox *create(struct invocation *invocation, json_t *notes, struct error *err)
{
    const struct mcp_settings *settings = invocation->settings;
    const char *snapshot = json_get_text(invocation->arguments, "snapshot");
    struct project *project = invocation->session->project;
    AUTO(baseline_unrefp) struct baseline *baseline = NULL;
    AUTO(target_clear) struct target target = { 0 };

    if (snapshot && mcp_session_find_snapshot(invocation->session, snapshot, &baseline, err) < 0)
        return NULL;

    AUTO_JSON *request = request_for(invocation, snapshot, err);
    AUTO(client_freep)
    struct client *owner = request ? invocation_new_client(invocation, err) : NULL;
    AUTO_JSON *description = owner ? start(invocation, owner, request, &target, err) : NULL;
    if (!description || (!snapshot && settings->prepare(settings->prepare_data, invocation->client,
                                                        &target, err) < 0))
        return NULL;
    if (!snapshot && project) {
        invocation_report(invocation, "copying the project to " WORKSPACE_PATH);
        if (!(baseline = baseline_copy_in(project, invocation->client, &target, err)))
            return NULL;
    }
    json_array_extend(notes, json_object_get(description, "notes"));

    AUTO(owner_conn_unrefp) struct owner_conn *conn = owner_conn_new(TAKE(owner));
    return mcp_sandbox_new(&target, conn, baseline);
}

/* Sandboxes that ended by themselves count until a listing finds them gone, so list and retry. */
static int reserve(const struct invocation *invocation, int64_t count, struct error *err)
{
    if (mcp_session_reserve(invocation->session, count, err) == 0)
        return 0;
    json_decref(mcp_session_describe(invocation->session, invocation->client, err));
    return mcp_session_reserve(invocation->session, count, err);
}

json_t *tool_run(struct invocation *invocation, struct error *err)
{
    struct error ignored;

    if (reserve(invocation, 1, err) < 0)
        return NULL;

    AUTO(mcp_sandbox_unrefp) struct mcp_sandbox *sandbox = create(invocation, NULL, err);
    json_t *result = sandbox ? run_command(invocation, sandbox, err) : NULL;
    if (sandbox)
        client_sandbox_remove(invocation->client, sandbox->target.id, &ignored);
    mcp_session_reserve(invocation->session, -1, &ignored);
    return result;
}

json_t *tool_create(struct invocation *invocation, struct error *err)
{
    AUTO_JSON *notes = json_array();
    json_t *result = NULL;

    if (reserve(invocation, 1, err) < 0)
        return NULL;

    struct mcp_sandbox *sandbox = create(invocation, notes, err);
    if (sandbox) {
        result = json_pack("{s:s, s:s?, s:O}", "sandbox_id", sandbox->target.id, "workspace",
                           sandbox->baseline ? WORKSPACE_PATH : NULL, "notes", notes);
        mcp_session_put(invocation->session, sandbox, false);
    }
    mcp_session_reserve(invocation->session, -1, err);
    return result;
}

json_t *tool_exec(struct invocation *invocation, struct error *err)
{
    AUTO(mcp_sandbox_unrefp) struct mcp_sandbox *sandbox = invocation_sandbox(invocation, err);

    return sandbox ? run_command(invocation, sandbox, err) : NULL;
}

static json_t *list_shared(const json_t *child)
{
    const json_t *risks = json_object_get(json_object_get(child, "reseal"), "shared");
    json_t *lines = json_array();

    for (size_t i = 0; i < MIN(json_array_size(risks), SHARED_MAX); i++) {
        const json_t *risk = json_array_get(risks, i);

        json_array_append_new(
            lines, json_sprintf("%s (pid %ld), %s risk: %s", json_get_text(risk, "command"),
                                json_get_int(risk, "pid"), json_get_text(risk, "risk"),
                                json_get_text(risk, "what")));
    }
    if (json_array_size(risks) > SHARED_MAX)
        json_array_append_new(lines,
                              json_sprintf("and %zu more", json_array_size(risks) - SHARED_MAX));
    return lines;
}

static json_t *fork_children(struct invocation *invocation, const struct mcp_sandbox *parent,
                             int64_t count, struct error *err)
{
    const struct fork_options options = { .count = count,
                                          .ttl_ms = TTL_AS_PARENT,
                                          .allow_shared = invocation->settings->allow_shared,
                                          .ephemeral = true };
    g_autofree struct target *targets = g_new0(struct target, (size_t)count);
    AUTO(client_freep) struct client *owner = invocation_new_client(invocation, err);
    AUTO_JSON *children =
        owner ? client_sandbox_fork(owner, parent->target.id, &options, targets, err) : NULL;

    if (!children)
        return NULL;

    AUTO(owner_conn_unrefp) struct owner_conn *conn = owner_conn_new(TAKE(owner));
    json_t *result = json_pack("{s:[], s:[], s:[]}", "sandbox_ids", "failures", "shared");
    for (size_t i = 0; i < (size_t)count; i++) {
        const json_t *child = json_array_get(children, i);

        if (!targets[i].id) {
            json_array_append(json_object_get(result, "failures"),
                              json_object_get(json_object_get(child, "error"), "message"));
            continue;
        }
        json_array_append_new(json_object_get(result, "sandbox_ids"), json_string(targets[i].id));
        json_object_set_new(result, "shared", list_shared(child));
        mcp_session_put(invocation->session, mcp_sandbox_new(&targets[i], conn, parent->baseline),
                        false);
        target_clear(&targets[i]);
    }
    return result;
}

json_t *tool_fork(struct invocation *invocation, struct error *err)
{
    AUTO(mcp_sandbox_unrefp) struct mcp_sandbox *parent = invocation_sandbox(invocation, err);
    int64_t count = json_get_int(invocation->arguments, "count");

    if (!parent || reserve(invocation, count, err) < 0)
        return NULL;
    invocation_report(invocation, "forking");

    json_t *result = fork_children(invocation, parent, count, err);
    mcp_session_reserve(invocation->session, -count, err);
    return result;
}

json_t *tool_list(struct invocation *invocation, struct error *err)
{
    AUTO_JSON *sandboxes = mcp_session_describe(invocation->session, invocation->client, err);
    const json_t *description;
    size_t i;

    if (!sandboxes)
        return NULL;

    json_t *views = json_array();
    json_array_foreach (sandboxes, i, description)
        json_array_append_new(views, json_pack("{s:O, s:O, s:O, s:O}", "sandbox_id",
                                               json_object_get(description, "id"), "parent",
                                               json_object_get(description, "parent"), "state",
                                               json_object_get(description, "state"), "created_at",
                                               json_object_get(description, "created_at")));
    return json_pack("{s:o}", "sandboxes", views);
}

json_t *tool_remove(struct invocation *invocation, struct error *err)
{
    AUTO(mcp_sandbox_unrefp) struct mcp_sandbox *sandbox = invocation_sandbox(invocation, err);

    if (!sandbox || (client_sandbox_remove(invocation->client, sandbox->target.id, err) < 0 &&
                     err->kind != ERROR_NOT_FOUND))
        return NULL;
    mcp_session_forget(invocation->session, sandbox->target.id);
    return json_pack("{s:s}", "removed", sandbox->target.id);
}

json_t *tool_snapshot_create(struct invocation *invocation, struct error *err)
{
    AUTO(mcp_sandbox_unrefp) struct mcp_sandbox *sandbox = invocation_sandbox(invocation, err);

    if (!sandbox)
        return NULL;
    invocation_report(invocation, "storing the snapshot");
    return mcp_session_add_snapshot(invocation->session, invocation->client, sandbox,
                                    json_get_text(invocation->arguments, "name"), err);
}

json_t *tool_snapshot_list(struct invocation *invocation, struct error *err)
{
    (void)err;
    return json_pack("{s:o}", "snapshots", mcp_session_list_snapshots(invocation->session));
}
