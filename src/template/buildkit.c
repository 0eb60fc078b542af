#include "template/buildkit.h"

#include "artifacts/images.h"
#include "base/io.h"
#include "base/text.h"

/* This is in memory, so nothing in it reaches the cached disk. */
#define PRIVATE "/dev/shm"
#define CONTEXTS "/var/lib/buildkit/contexts"
#define SCHEME "docker-image://"
#define SUPPLIED "ramet.invalid/supplied:"

/* The command-line client takes long to start under emulation, and curl does not. */
#define ENGINE "curl -sSf --unix-socket /run/docker.sock http://engine"

/* Steps use the sandbox's own network, so the engine needs no bridge. */
#define START_ENGINE                                                                           \
    "echo '{\"builder\": {\"gc\": {\"enabled\": true, \"defaultKeepStorage\": \"20GB\"}}}' "   \
    ">/run/daemon.json\n"                                                                      \
    "dockerd --config-file /run/daemon.json --bridge=none --iptables=false >/run/log 2>&1 &\n" \
    "until " ENGINE "/_ping >/dev/null 2>&1; do\n"                                             \
    "    kill -0 $! || { tail -n 5 /run/log; exit 1; }; sleep 0.3\n"                           \
    "done\n" ENGINE "/images/prune -X POST >/dev/null"

enum { HELD_LINES_MAX = 200, CHECK_BYTES = 16 * 1024 * 1024 };

static int64_t limit_ms(const struct build_sandbox *sandbox)
{
    return sandbox->supervisor->config->build_step_timeout_ms;
}

static int start(struct build_sandbox *sandbox, const char *const *argv, struct command *out,
                 struct error *err)
{
    const struct command_spec spec = {
        .argv = argv,
        .environment =
            (const char *[]){ "EXPERIMENTAL_BUILDKIT_SOURCE_POLICY=" PRIVATE "/policy", NULL },
        .flags = START_STDIN,
    };

    return command_start(sandbox->agent, &spec, out, err);
}

/* Closes the command's input, and waits for the command to succeed. */
static int finish(struct build_sandbox *sandbox, struct build_log *log, struct error *err)
{
    command_close_stdin(sandbox->agent, log->command.pid, err);
    if (build_log_read_all(log, build_sandbox_wait(sandbox, limit_ms(sandbox)), err) < 0)
        return -1;
    return build_log_result(log, err);
}

/* Runs a script with one argument, which is $0, and with `input`, which may be NULL. */
static int run_script(struct build_sandbox *sandbox, const char *script, const char *argument,
                      GBytes *input, struct error *err)
{
    AUTO(build_log_clear) struct build_log log = { 0 };

    if (start(sandbox, (const char *[]){ "/bin/sh", "-ec", script, argument, NULL }, &log.command,
              err) < 0 ||
        (input && command_write(sandbox->agent, log.command.pid, g_bytes_get_data(input, NULL),
                                g_bytes_get_size(input), sandbox->progress->hangup_fd, err) < 0))
        return -1;
    return finish(sandbox, &log, err);
}

static int put_text_file(struct build_sandbox *sandbox, const char *path, const char *text,
                         struct error *err)
{
    g_autoptr(GBytes) bytes = g_bytes_new(text, strlen(text));

    return run_script(sandbox, "cat >$0", path, bytes, err);
}

static char *secret_path(const char *id)
{
    return g_strconcat(PRIVATE "/secret-", id, NULL);
}

/* BuildKit takes a file for unchanged by its size and time, unless its folder has a new name. */
static char *context_path(const struct build_sandbox *sandbox)
{
    return g_strconcat(CONTEXTS "/", sandbox->instance->record.id, NULL);
}

static int put_context(struct build_sandbox *sandbox, int archive, struct error *err)
{
    g_autofree char *path = context_path(sandbox);
    g_autofree char *block = g_malloc(PROTOCOL_CHUNK_BYTES);
    AUTO(command_clear) struct command helper = { 0 };
    ssize_t count;

    if (build_sandbox_start_helper(sandbox, (const char *[]){ "unpack", ".", path, "1", NULL },
                                   NULL, &helper, err) < 0)
        return -1;
    /* If a write fails, the helper says why. */
    for (off_t at = 0; (count = io_pread_all(archive, block, PROTOCOL_CHUNK_BYTES, at)) > 0;
         at += count)
        if (command_write(sandbox->agent, helper.pid, block, (size_t)count,
                          sandbox->progress->hangup_fd, err) < 0)
            break;
    command_close_stdin(sandbox->agent, helper.pid, err);
    return build_sandbox_end_helper(sandbox, &helper, NULL, err);
}

/* The engine has version 1.7 of the syntax built in, which spares most builds a download. */
static char *without_usual_syntax(const char *dockerfile)
{
    g_autoptr(GRegex) directive = g_regex_new(
        "\\A((?:#.*\\n)*?)#[ \\t]*syntax[ \\t]*=[ \\t]*(?:docker\\.io/)?docker/dockerfile:"
        "1(?:\\.[0-7](?:\\.\\d+)?)?[ \\t]*\\n((?:#[ \\t]*escape[ \\t]*=.*\\n)?)",
        G_REGEX_CASELESS, 0, NULL);

    /* The empty line keeps the numbers in BuildKit's errors right. */
    return g_regex_replace(directive, dockerfile, -1, 0, "\\1\\2\n", 0, NULL);
}

int buildkit_prepare(struct build_sandbox *sandbox, const struct dockerfile_request *request,
                     struct error *err)
{
    const char *id;
    json_t *encoded;

    progress_report(sandbox->progress, "starting BuildKit");
    if (run_script(sandbox, START_ENGINE, "sh", NULL, err) < 0)
        return error_wrap(err, "start BuildKit");
    json_object_foreach (request->secrets, id, encoded) {
        g_autoptr(GBytes) secret = text_decode_base64(json_string_value(encoded));
        g_autofree char *path = secret_path(id);

        if (run_script(sandbox, "cat >$0", path, secret, err) < 0)
            return error_wrap(err, "hand over the secret %s", id);
    }
    /* The client has applied the patterns, and this keeps BuildKit from applying other ones. */
    if (run_script(sandbox, "mkdir $0; echo '#' >$0/Dockerfile.dockerignore", PRIVATE "/build",
                   NULL, err) < 0 ||
        put_context(sandbox, request->context, err) < 0)
        return error_wrap(err, "hand over the context");
    return 0;
}

struct loading {
    struct build_sandbox *sandbox;
    struct build_log log;
};

static int send_to_engine(void *data, const void *bytes, size_t size, struct error *err)
{
    const struct loading *loading = data;

    return command_write(loading->sandbox->agent, loading->log.command.pid, bytes, size,
                         loading->sandbox->progress->hangup_fd, err);
}

static void loading_clear(struct loading *loading)
{
    build_log_clear(&loading->log);
}

int buildkit_supply(struct build_sandbox *sandbox, const json_t *image, const char *key,
                    struct error *err)
{
    struct artifacts *artifacts = sandbox->supervisor->artifacts;
    g_autofree char *tag = g_strconcat(SUPPLIED, key, NULL);

    if (run_script(sandbox, ENGINE "/images/$0/json", tag, NULL, err) == 0)
        return 0;
    progress_report(sandbox->progress, "handing the image %s to BuildKit",
                    json_get_text(image, "name"));

    AUTO(loading_clear) struct loading loading = { .sandbox = sandbox };
    const struct export export = { .row = image,
                                   .tag = tag,
                                   .hangup_fd = sandbox->progress->hangup_fd,
                                   .write = send_to_engine,
                                   .data = &loading };

    if (start(sandbox, (const char *[]){ "docker", "load", "--quiet", NULL }, &loading.log.command,
              err) < 0)
        return -1;
    /* ERROR_CONFLICT means that the engine has stopped reading, and it then says why. */
    if (images_export(artifacts, export, err) < 0 && err->kind != ERROR_CONFLICT)
        return -1;
    return finish(sandbox, &loading.log, err);
}

/* A source policy: each base becomes the image that was supplied for it, and others are denied. */
static int put_policy(struct build_sandbox *sandbox, const json_t *bases, struct error *err)
{
    AUTO_JSON *policy = json_pack("{s:[{s:s, s:{s:s}}, {s:s, s:{s:s}}]}", "rules", "action", "DENY",
                                  "selector", "identifier", SCHEME "*", "action", "ALLOW",
                                  "selector", "identifier", SCHEME SUPPLIED "*");
    const char *reference;
    json_t *key;

    json_object_foreach ((json_t *)bases, reference, key)
        json_array_append_new(json_object_get(policy, "rules"),
                              json_pack("{s:s, s:{s:s+}, s:{s:s+}}", "action", "CONVERT",
                                        "selector", "identifier", SCHEME, reference, "updates",
                                        "identifier", SCHEME SUPPLIED, json_string_value(key)));

    g_autofree char *text = json_encode(policy, 0);
    return put_text_file(sandbox, PRIVATE "/policy", text, err);
}

static GPtrArray *build_command(const struct build_sandbox *sandbox,
                                const struct dockerfile_request *request)
{
    static const char *const fixed[] = { "/usr/libexec/docker/cli-plugins/docker-buildx",
                                         "build",
                                         "--progress=plain",
                                         "--network=host",
                                         "--provenance=false",
                                         "--iidfile=" PRIVATE "/result",
                                         "--file=" PRIVATE "/build/Dockerfile" };
    GPtrArray *argv = g_ptr_array_new_with_free_func(g_free);
    const char *name;
    json_t *value;

    for (size_t i = 0; i < COUNT_OF(fixed); i++)
        g_ptr_array_add(argv, g_strdup(fixed[i]));
    if (request->target)
        g_ptr_array_add(argv, g_strconcat("--target=", request->target, NULL));
    json_object_foreach (request->arguments, name, value)
        g_ptr_array_add(argv,
                        g_strconcat("--build-arg=", name, "=", json_string_value(value), NULL));
    json_object_foreach (request->secrets, name, value) {
        g_autofree char *path = secret_path(name);

        g_ptr_array_add(argv, g_strconcat("--secret=id=", name, ",src=", path, NULL));
    }
    g_ptr_array_add(argv, context_path(sandbox));
    g_ptr_array_add(argv, NULL);
    return argv;
}

/* BuildKit resolves all bases before its first step. Until then, its log may be for a failed try.
 */
struct held_log {
    const struct progress *progress;
    GPtrArray *lines;
    bool released;
    bool fetched;
    bool unknown_syntax;
    char *missing;
};

static void release(struct held_log *held)
{
    for (guint i = 0; i < held->lines->len; i++)
        progress_report(held->progress, "%s", (const char *)held->lines->pdata[i]);
    g_ptr_array_set_size(held->lines, 0);
    held->released = true;
}

static void hold_line(void *data, const char *line)
{
    static const char denied[] = "source \"" SCHEME;
    struct held_log *held = data;
    const char *source = strstr(line, denied);

    g_ptr_array_add(held->lines, g_strdup(line));
    if (!held->released && !held->missing && source && strstr(source, "\" denied by policy")) {
        source += strlen(denied);
        held->missing = g_strndup(source, strcspn(source, "\""));
    }
    held->fetched |= g_regex_match_simple("^#\\d+ (\\[.*\\] ADD .*(://|git@)|https?://)", line,
                                          G_REGEX_CASELESS, 0);
    held->unknown_syntax |=
        !held->released &&
        g_regex_match_simple("^ERROR: .*(parse error|unexpected key|unknown flag)", line, 0, 0);
    if (held->released || held->lines->len > HELD_LINES_MAX ||
        g_regex_match_simple("^#\\d+ \\[.*\\d+/\\d+\\] ", line, 0, 0))
        release(held);
}

static void held_log_clear(struct held_log *held)
{
    g_ptr_array_unref(held->lines);
    g_free(held->missing);
}

/* The time limit is for silence, since BuildKit does not say when a step began. */
static int read_to_end(struct build_sandbox *sandbox, struct build_log *log, struct error *err)
{
    while (!log->end) {
        if (wait_hung_up(sandbox->progress->hangup_fd))
            return error_set(err, ERROR_CANCELLED, "it was given up");
        if (build_log_read(log, 0, build_sandbox_wait(sandbox, limit_ms(sandbox)), err) == 0)
            continue;
        if (err->kind == ERROR_TIMEOUT)
            error_set(err, ERROR_TIMEOUT,
                      "it was silent for %ld s; that is step_timeout under [builds] in config.ini",
                      limit_ms(sandbox) / 1000);
        return -1;
    }
    return 0;
}

static int explain(const struct build_log *log, struct error *err)
{
    if (log->status == 0 || !log->last.tail || (log->end & END_OOM_KILLED))
        return build_log_result(log, err);
    /* BuildKit looks for a supplied image elsewhere only if it wants another platform. */
    if (strstr(log->last.tail->data, "//ramet.invalid/"))
        return error_set(err, ERROR_UNSUPPORTED, "ramet builds only on bases for linux/amd64");
    return error_set(err, ERROR_CANNOT_RUN, "%s", (const char *)log->last.tail->data);
}

int buildkit_run(struct build_sandbox *sandbox, const struct dockerfile_request *request,
                 const json_t *bases, struct buildkit_try *try, struct error *err)
{
    g_autofree char *dockerfile = try->needs_frontend ? g_strdup(request->dockerfile)
                                                      : without_usual_syntax(request->dockerfile);
    g_autoptr(GPtrArray) argv = build_command(sandbox, request);
    AUTO(held_log_clear)
    struct held_log held = { .progress = sandbox->progress,
                             .lines = g_ptr_array_new_with_free_func(g_free) };
    const struct progress holding = { .report = hold_line, .data = &held, .hangup_fd = -1 };
    AUTO(build_log_clear) struct build_log log = { .progress = &holding };

    if (put_text_file(sandbox, PRIVATE "/build/Dockerfile", dockerfile, err) < 0 ||
        put_policy(sandbox, bases, err) < 0 ||
        start(sandbox, (const char *const *)argv->pdata, &log.command, err) < 0 ||
        read_to_end(sandbox, &log, err) < 0)
        return -1;
    try->fetched |= held.fetched;
    if (log.status != 0 && held.missing) {
        try->missing = TAKE(held.missing);
        return 0;
    }
    release(&held);
    if (log.status == 0 || !held.unknown_syntax || strcmp(dockerfile, request->dockerfile) == 0)
        return explain(&log, err);
    progress_report(sandbox->progress, "trying again with the frontend that `# syntax=` names");
    try->needs_frontend = true;
    return buildkit_run(sandbox, request, bases, try, err);
}

int buildkit_tidy(struct build_sandbox *sandbox, const json_t *bases, struct error *err)
{
    static const char drop_unused[] =
        "for tag in $(" ENGINE "/images/json | grep -o '" SUPPLIED "[0-9a-f]*'); do\n"
        "    case $0 in *${tag##*:}*) ;; *) " ENGINE "/images/$tag?force=1 -X DELETE ;; esac\n"
        "done";
    g_autofree char *used = bases ? json_encode(bases, 0) : NULL;

    if (used && run_script(sandbox, drop_unused, used, NULL, err) < 0)
        return -1;
    return run_script(sandbox, "rm -rf $0", CONTEXTS, NULL, err);
}

int buildkit_save(struct build_sandbox *sandbox, int out, struct error *err)
{
    const char *const argv[] = { "/bin/sh", "-c", ENGINE "/images/$(cat " PRIVATE "/result)/get",
                                 NULL };
    uint64_t most = (uint64_t)sandbox->supervisor->config->max_image_bytes;
    AUTO(command_clear) struct command command = { 0 };

    if (start(sandbox, argv, &command, err) < 0)
        return -1;
    for (uint64_t size = 0;;) {
        AUTO(command_output_clear) struct command_output output = { 0 };
        const struct command_chunk *chunk = &output.chunks[STREAM_STDOUT];

        if (wait_hung_up(sandbox->progress->hangup_fd))
            return error_set(err, ERROR_CANCELLED, "it was given up");
        if (command_read(&command, 0, build_sandbox_wait(sandbox, limit_ms(sandbox)), &output,
                         err) < 0 ||
            (size / CHECK_BYTES != (size + chunk->size) / CHECK_BYTES &&
             store_check_free(sandbox->supervisor->artifacts->store, CHECK_BYTES, err) < 0))
            return -1;
        size += chunk->size;
        if (most && size > most)
            return error_set(err, ERROR_LIMIT,
                             "it is over max_image_size under [limits] in config.ini");
        if (io_write_all(out, chunk->data, chunk->size) < 0)
            return error_sys(err, errno, "store it");
        if (output.end)
            return output.status ? error_set(err, ERROR_CANNOT_RUN,
                                             "the engine could not save it; "
                                             "the build's disk may be full, so try a larger --disk")
                                 : 0;
    }
}
