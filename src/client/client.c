#include "client/client.h"

#include "base/error.h"
#include "base/file.h"
#include "base/io.h"
#include "base/process.h"
#include "base/socket.h"
#include "config/home.h"
#include "proto/connect.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <stdbool.h>
#include <sys/stat.h>

#define UNIX_PREFIX "unix:"
#define UNIX_URL "http://ramet"

enum {
    START_TIMEOUT_MS = 300 * 1000, /* The daemon adopts running sandboxes before it answers. */
    RETRY_MS = 20,
    LOG_ROTATE_BYTES = 8 * 1024 * 1024,
    REPORT_MAX_BYTES = 64 * 1024,
    REPLY_MAX_BYTES = 64 * 1024 * 1024,
    TRANSFER_BUFFER_BYTES = 256 * 1024,
    CONNECT_TIMEOUT_S = 10,
};

static int open_log(int dir, struct error *err)
{
    struct stat status;

    if (fstatat(dir, HOME_LOG, &status, 0) == 0 && status.st_size > LOG_ROTATE_BYTES)
        renameat(dir, HOME_LOG, dir, HOME_LOG ".1");

    int fd = openat(dir, HOME_LOG, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    return fd < 0 ? error_sys(err, errno, "open " HOME_LOG) : fd;
}

/* The daemon closes the pipe once it is serving. If it cannot serve, it first writes the reason. */
static int await_report(int pipe, const char *home, struct wait wait, struct error *err)
{
    if (wait_fd(wait, pipe, POLLIN, err) < 0)
        return error_wrap(err, "start the daemon (see %s/" HOME_LOG ")", home);

    g_autoptr(GBytes) report = file_read_fd(pipe, "the daemon's report", REPORT_MAX_BYTES, err);
    if (!report || g_bytes_get_size(report) == 0)
        return report ? 0 : -1;
    AUTO_JSON *failure =
        json_decode_object(g_bytes_get_data(report, NULL), g_bytes_get_size(report), err);
    return failure ? client_error(failure, err) : -1;
}

static int spawn_daemon(int dir, const char *home, struct wait wait, struct error *err)
{
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
    const char *const argv[] = { self ? self : "ramet", "serve", "--ready-fd", "3", NULL };
    AUTO(closep) int log = open_log(dir, err);
    AUTO(closep) int cwd = open(".", O_PATH | O_CLOEXEC);
    struct process daemon;
    int ends[2];

    if (log < 0)
        return -1;
    /* The working directory may be inaccessible, and only a relative RAMET_HOME needs it. */
    if (cwd < 0)
        cwd = open("/", O_PATH | O_CLOEXEC);
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_sys(err, errno, "create a pipe");

    AUTO(closep) int report = ends[0];
    const int fds[] = { -1, log, log, ends[1] };
    const struct process_spec spec = { .path = argv[0],
                                       .argv = argv,
                                       .fds = fds,
                                       .fd_count = COUNT_OF(fds),
                                       .cwd = cwd,
                                       .outlive = true };
    int result = process_spawn(&spec, &daemon, err);
    close(ends[1]);
    if (result < 0)
        return -1;

    result = await_report(report, home, wait, err);
    if (result < 0 && err->kind != ERROR_TIMEOUT)
        process_kill(&daemon); /* The daemon is exiting anyway, and this reaps it. */
    closep(&daemon.pidfd);
    return result;
}

static bool answers(int dir, struct error *err)
{
    AUTO(closep) int probe = socket_connect(dir, HOME_SOCKET, err);

    return probe >= 0 || err->errnum == EAGAIN;
}

/* Returns a descriptor of the home once its daemon answers. `start` starts a missing daemon. */
static int autostart_connect(const char *home, bool start, struct error *err)
{
    AUTO(closep) int dir = start ? home_open_dir(home, err) : dir_open(AT_FDCWD, home, err);
    struct wait wait = wait_for_ms(START_TIMEOUT_MS);

    if (dir >= 0 && answers(dir, err))
        return take_fd(&dir);
    if (!start)
        return error_set(err, ERROR_NOT_RUNNING, "no daemon is running in %s", home);
    if (dir < 0)
        return -1;

    /* The home's lock may be held by a daemon that is still starting or is just exiting. */
    while (spawn_daemon(dir, home, wait, err) < 0) {
        if (err->kind != ERROR_CONFLICT || clock_monotonic_ms() > wait.deadline_ms)
            return -1;
        g_usleep(RETRY_MS * G_TIME_SPAN_MILLISECOND);
        if (answers(dir, err))
            break;
    }
    return take_fd(&dir);
}

struct client {
    CURL *curl;
    char *url;
    char *socket_path;
    char *where; /* Describes the daemon's address in error messages. */
    int home_dir;
    bool (*goes_on)(void *data);
    void *goes_on_data;
};

struct transfer {
    const struct client *client;
    const struct call *call;
    CURL *curl;
    GByteArray *body;
    struct curl_slist *headers;
    bool failed; /* One of our callbacks has failed, and has set `err`. */
    struct error *err;
};

static int locate(struct client *client, bool autostart, struct error *err)
{
    const char *url = g_getenv("RAMET_URL");

    if (url && *url) {
        client->where = g_strdup_printf("RAMET_URL (%s)", url);
        if (g_str_has_prefix(url, UNIX_PREFIX)) {
            client->socket_path = g_strdup(url + strlen(UNIX_PREFIX));
            return socket_check_path(client->socket_path, err) < 0 ? error_wrap(err, "RAMET_URL")
                                                                   : 0;
        }
        if (!g_str_has_prefix(url, "http://") && !g_str_has_prefix(url, "https://"))
            return error_set(err, ERROR_INVALID,
                             "RAMET_URL must be http://HOST:PORT, https://HOST:PORT or unix:PATH");
        client->url = g_strndup(url, strlen(url) - g_str_has_suffix(url, "/"));
        return 0;
    }

    g_autofree char *home = home_path();
    client->where = g_strdup_printf("%s (its log is " HOME_LOG " there)", home);
    client->home_dir = autostart_connect(home, autostart, err);
    client->socket_path = g_strdup(io_fd_path(client->home_dir, HOME_SOCKET).text);
    return client->home_dir < 0 ? -1 : 0;
}

struct client *client_new(bool autostart, struct error *err)
{
    AUTO(client_freep) struct client *client = g_new0(struct client, 1);

    client->home_dir = -1;
    client->curl = curl_easy_init();
    return locate(client, autostart, err) < 0 ? NULL : TAKE(client);
}

/* The clone's socket path leads through the original's descriptor of the home. */
struct client *client_clone(const struct client *client)
{
    struct client *clone = g_new0(struct client, 1);

    *clone = (struct client){
        .curl = curl_easy_init(),
        .url = g_strdup(client->url),
        .socket_path = g_strdup(client->socket_path),
        .where = g_strdup(client->where),
        .home_dir = -1,
    };
    return clone;
}

void client_free(struct client *client)
{
    curl_easy_cleanup(client->curl);
    closep(&client->home_dir);
    g_free(client->url);
    g_free(client->socket_path);
    g_free(client->where);
    g_free(client);
}

void client_supervise(struct client *client, bool (*goes_on)(void *data), void *data)
{
    client->goes_on = goes_on;
    client->goes_on_data = data;
}

bool client_is_local(const struct client *client)
{
    return client->home_dir >= 0;
}

void target_clear(struct target *target)
{
    g_clear_pointer(&target->id, g_free);
    g_clear_pointer(&target->token, g_free);
}

char *client_path(const char *prefix, const char *text, const char *suffix)
{
    g_autofree char *encoded = g_uri_escape_string(text, NULL, FALSE);

    return g_strconcat(prefix, encoded, suffix, NULL);
}

int client_error(const json_t *failure, struct error *err)
{
    const char *message =
        json_get_text(failure, json_get_text(failure, "reason") ? "reason" : "message");

    return error_set(err, error_kind_parse(json_get_text(failure, "error_code")), "%s",
                     message ? message : "the daemon sent an error without a message");
}

static bool succeeded(CURL *curl)
{
    long status = 0;

    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return status / 100 == 2;
}

static size_t on_body(char *bytes, size_t one, size_t size, void *data)
{
    struct transfer *transfer = data;
    const struct call *call = transfer->call;

    (void)one;
    if (call->receive && succeeded(transfer->curl))
        transfer->failed = call->receive(call->data, bytes, size, transfer->err) < 0;
    else if (size > REPLY_MAX_BYTES - transfer->body->len)
        transfer->failed = error_set(transfer->err, ERROR_LIMIT, "the daemon's reply is too large");
    else
        g_byte_array_append(transfer->body, (const uint8_t *)bytes, (guint)size);
    return transfer->failed ? 0 : size;
}

static size_t on_upload(char *bytes, size_t one, size_t size, void *data)
{
    struct transfer *transfer = data;
    ssize_t count = read(transfer->call->upload, bytes, size);

    (void)one;
    if (count >= 0)
        return (size_t)count;
    transfer->failed = error_sys(transfer->err, errno, "read what is to be sent");
    return CURL_READFUNC_ABORT;
}

static int on_progress(void *data, curl_off_t down_total, curl_off_t down, curl_off_t up_total,
                       curl_off_t up)
{
    struct transfer *transfer = data;
    const struct client *client = transfer->client;
    const struct call *call = transfer->call;

    (void)down_total;
    (void)up_total;
    if (call->tick)
        call->tick(call->data, (uint64_t)(down + up));
    if (client->goes_on && !client->goes_on(client->goes_on_data))
        transfer->failed = error_set(transfer->err, ERROR_CANCELLED, "it was cancelled");
    return transfer->failed;
}

static void transfer_clear(struct transfer *transfer)
{
    curl_slist_free_all(transfer->headers);
    g_byte_array_unref(transfer->body);
}

/* A line break in a value would start a header of its own. */
static void add_header(struct transfer *transfer, const char *name, const char *value)
{
    g_autofree char *line = g_strconcat(name, ": ", value, NULL);

    if (value)
        transfer->headers = curl_slist_append(transfer->headers, g_strdelimit(line, "\r\n", ' '));
}

static void set_body(struct transfer *transfer)
{
    const struct call *call = transfer->call;
    g_autoptr(GByteArray) bytes = g_byte_array_new();

    if (call->upload > 0) {
        add_header(transfer, "Content-Type", "application/octet-stream");
        curl_easy_setopt(transfer->curl, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(transfer->curl, CURLOPT_UPLOAD_BUFFERSIZE, (long)TRANSFER_BUFFER_BYTES);
        curl_easy_setopt(transfer->curl, CURLOPT_READFUNCTION, on_upload);
        curl_easy_setopt(transfer->curl, CURLOPT_READDATA, transfer);
        return;
    }
    if (!call->body)
        return;
    if (call->enveloped) {
        connect_put(bytes, CONNECT_MESSAGE, call->body);
    } else {
        g_autofree char *text = json_encode(call->body, 0);
        g_byte_array_append(bytes, (const uint8_t *)text, (guint)strlen(text));
    }
    add_header(transfer, "Content-Type",
               call->enveloped ? CONNECT_STREAM_TYPE : "application/json");
    curl_easy_setopt(transfer->curl, CURLOPT_POSTFIELDSIZE, (long)bytes->len);
    curl_easy_setopt(transfer->curl, CURLOPT_COPYPOSTFIELDS, bytes->data);
}

static void prepare(const struct client *client, struct transfer *transfer)
{
    const struct call *call = transfer->call;
    g_autofree char *url = g_strconcat(client->url ? client->url : UNIX_URL, call->path, NULL);
    CURL *curl = client->curl;

    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, client->socket_path);
    curl_easy_setopt(curl, CURLOPT_PROXY, ""); /* No proxy may see the keys and tokens. */
    if (g_getenv("SSL_CERT_FILE"))
        curl_easy_setopt(curl, CURLOPT_CAINFO, g_getenv("SSL_CERT_FILE"));
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, call->method);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    if (call->receive)
        curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)TRANSFER_BUFFER_BYTES);
    if (call->tick || client->goes_on) {
        curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
        curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);
        curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    }
    set_body(transfer);

    if (call->target) {
        add_header(transfer, "e2b-sandbox-id", call->target->id);
        add_header(transfer, "x-access-token", call->target->token);
        add_header(transfer, "connect-protocol-version", "1");
    } else {
        add_header(transfer, "x-api-key", g_getenv("RAMET_API_KEY"));
    }
    for (const char *const *header = call->headers; header && *header; header += 2)
        add_header(transfer, header[0], header[1]);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, transfer->headers);
}

/* For a far longer head, curl and the daemon's HTTP library have only errors that name no cause. */
static int check_head(const struct transfer *transfer, struct error *err)
{
    size_t bytes = strlen(transfer->call->path);

    for (const struct curl_slist *line = transfer->headers; line; line = line->next)
        bytes += strlen(line->data);
    if (bytes > REQUEST_HEAD_MAX_BYTES)
        return error_set(err, ERROR_INVALID,
                         "a name, a path or a label is too long: the request's line and headers "
                         "take over %zu bytes, and the limit is %d",
                         bytes, REQUEST_HEAD_MAX_BYTES);
    return 0;
}

int client_call(struct client *client, const struct call *call, json_t **reply, struct error *err)
{
    AUTO(transfer_clear)
    struct transfer transfer = {
        .client = client, .call = call, .curl = client->curl, .body = g_byte_array_new(), .err = err
    };
    struct curl_header *header;

    prepare(client, &transfer);
    if (check_head(&transfer, err) < 0)
        return -1;

    CURLcode result = curl_easy_perform(client->curl);
    if (transfer.failed)
        return -1;

    AUTO_JSON *body = json_loadb((const char *)transfer.body->data, transfer.body->len, 0, NULL);
    if (!succeeded(client->curl) && json_get_text(body, "message"))
        return client_error(body, err);
    if (result != CURLE_OK)
        return error_set(err, ERROR_UNAVAILABLE, "%s the daemon at %s: %s",
                         result == CURLE_COULDNT_CONNECT || result == CURLE_PEER_FAILED_VERIFICATION
                             ? "cannot reach"
                             : "lost the connection to",
                         client->where, curl_easy_strerror(result));
    if (!succeeded(client->curl) || (transfer.body->len > 0 && !body))
        return error_set(err, ERROR_UNAVAILABLE, "what answers at %s is no ramet daemon",
                         client->where);

    if (call->next_token)
        *call->next_token = curl_easy_header(client->curl, "X-Next-Token", 0, CURLH_HEADER, -1,
                                             &header) == CURLHE_OK
                                ? g_strdup(header->value)
                                : NULL;
    if (reply)
        *reply = TAKE(body);
    return 0;
}

int client_delete(struct client *client, const char *prefix, const char *name, struct error *err)
{
    g_autofree char *path = client_path(prefix, name, "");
    const struct call call = { .method = "DELETE", .path = path };

    return *name ? client_call(client, &call, NULL, err)
                 : error_set(err, ERROR_INVALID, "the name is empty");
}

struct lines {
    GString *input;
    int (*take)(void *data, json_t *line, struct error *err);
    void *data;
};

static int receive_lines(void *data, const void *bytes, size_t size, struct error *err)
{
    const struct lines *lines = data;
    GString *input = g_string_append_len(lines->input, bytes, (gssize)size);

    for (const char *end; (end = memchr(input->str, '\n', input->len));) {
        AUTO_JSON *line = json_decode_object(input->str, (size_t)(end - input->str), err);

        if (!line || lines->take(lines->data, line, err) < 0)
            return -1;
        g_string_erase(input, 0, end + 1 - input->str);
    }
    return 0;
}

int client_lines(struct client *client, struct call call,
                 int (*take)(void *data, json_t *line, struct error *err), void *data,
                 struct error *err)
{
    g_autoptr(GString) input = g_string_new(NULL);
    struct lines lines = { .input = input, .take = take, .data = data };

    call.receive = receive_lines;
    call.data = &lines;
    return client_call(client, &call, NULL, err);
}

struct job {
    void (*progress)(void *data, const char *line);
    void *data;
    json_t *result;
};

static int take_job_line(void *data, json_t *line, struct error *err)
{
    struct job *job = data;

    if (json_object_get(line, "error"))
        return client_error(json_object_get(line, "error"), err);
    if (json_get_text(line, "progress"))
        job->progress(job->data, json_get_text(line, "progress"));
    else if (!job->result)
        job->result = json_incref(json_object_get(line, "result"));
    return 0;
}

json_t *client_job(struct client *client, const char *path, json_t *body,
                   void (*progress)(void *data, const char *line), void *data, struct error *err)
{
    AUTO_JSON *owned = body;

    return client_job_call(client, (struct call){ .method = "POST", .path = path, .body = owned },
                           progress, data, err);
}

json_t *client_job_call(struct client *client, struct call call,
                        void (*progress)(void *data, const char *line), void *data,
                        struct error *err)
{
    struct job job = { .progress = progress, .data = data };

    if (client_lines(client, call, take_job_line, &job, err) == 0 && !job.result)
        error_set(err, ERROR_UNAVAILABLE, "the daemon ended its reply without a result");
    return job.result;
}
