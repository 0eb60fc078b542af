#include "vmm/firecracker/fc_api.h"

#include "base/curl.h"
#include "base/io.h"
#include "base/text.h"

#include <fcntl.h>
#include <sys/stat.h>

enum {
    ANSWER_MAX_BYTES = 64 * 1024,
    FAULT_MAX_BYTES = 600,
    CONNECT_TIMEOUT_MS = 30 * 1000,
    CALL_TIMEOUT_MS = 120 * 1000, /* A snapshot request writes all changed memory. */
    RETRY_US = 250,
    MAX_RETRY_US = 20000,
};

int fc_api_find_socket(const struct vmm *vmm, const char *name, struct error *err)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/cwd/%s", vmm->process.pid, name);
    AUTO(closep) int node = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    int errnum = node < 0 ? errno : 0;
    struct stat status;
    char how[64];

    /* Checked after the open: if the VMM still lives, the pid in the path was not reused. */
    if (process_ended(&vmm->process, 0, how, sizeof(how)))
        return error_set(err, ERROR_NOT_RUNNING, "Firecracker %s", how);
    if (errnum)
        return error_sys(err, errnum, "find Firecracker's %s", name);
    /* A symbolic link could lead to another process's socket. */
    if (fstat(node, &status) < 0 || !S_ISSOCK(status.st_mode))
        return error_set(err, ERROR_INTERNAL, "Firecracker's %s is no socket", name);
    return take_fd(&node);
}

static size_t keep_answer(char *data, size_t one, size_t size, void *context)
{
    GString *answer = context;

    (void)one;
    g_string_append_len(answer, data, (gssize)size);
    return answer->len > ANSWER_MAX_BYTES ? 0 : size;
}

/* Returns the HTTP status, or -1. */
static long exchange(int socket, const char *method, const char *path, const char *body,
                     GString *answer, struct error *err)
{
    AUTO(curl_slist_free_allp)
    struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: application/json");
    AUTO(curl_easy_cleanupp) CURL *curl = curl_easy_init();
    g_autofree char *url = g_strconcat("http://localhost", path, NULL);
    long status = 0;

    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, io_fd_path(socket, NULL).text);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, method);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, keep_answer);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, answer);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)CALL_TIMEOUT_MS);
    if (body)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body);

    CURLcode code = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    if (code == CURLE_OK)
        return status;
    if (code == CURLE_COULDNT_CONNECT)
        return error_sys(err, ECONNREFUSED, "connect to Firecracker");
    return error_set(err, code == CURLE_OPERATION_TIMEDOUT ? ERROR_TIMEOUT : ERROR_NOT_RUNNING,
                     "Firecracker gave no proper answer to %s %s: %s", method, path,
                     curl_easy_strerror(code));
}

/* Retries, because a Firecracker that has just started may not listen on its socket yet. */
static long exchange_once_up(struct vmm *vmm, const char *method, const char *path,
                             const char *body, GString *answer, struct error *err)
{
    int64_t deadline_ms = clock_monotonic_ms() + CONNECT_TIMEOUT_MS;

    for (gulong pause_us = RETRY_US;; pause_us = MIN(pause_us + pause_us / 8, MAX_RETRY_US)) {
        AUTO(closep) int socket = fc_api_find_socket(vmm, FC_API_SOCKET, err);
        long status = socket < 0 ? -1 : exchange(socket, method, path, body, answer, err);

        if (status >= 0 || !err->errnum || clock_monotonic_ms() > deadline_ms)
            return status;
        g_usleep(pause_us);
    }
}

json_t *fc_api_query(struct vmm *vmm, const char *method, const char *path, json_t *body,
                     struct error *err)
{
    AUTO_JSON *owned = body;
    g_autofree char *text = owned ? json_encode(owned, 0) : NULL;
    g_autoptr(GString) answer = g_string_new(NULL);
    long status = exchange_once_up(vmm, method, path, text, answer, err);

    if (status < 0)
        return NULL;

    AUTO_JSON *document =
        answer->len ? json_decode_object(answer->str, answer->len, err) : json_object();
    if (document && status / 100 == 2)
        return TAKE(document);

    const char *fault = json_get_text(document, "fault_message");
    const char *raw = fault ? fault : answer->str;
    g_autofree char *why = text_printable(raw, (gssize)strnlen(raw, FAULT_MAX_BYTES));
    error_set(err, ERROR_INTERNAL, "Firecracker answered %s %s with %ld: %s", method, path, status,
              why);
    return NULL;
}

int fc_api_do(struct vmm *vmm, const char *method, const char *path, json_t *body,
              struct error *err)
{
    AUTO_JSON *answer = fc_api_query(vmm, method, path, body, err);

    return answer ? 0 : -1;
}
