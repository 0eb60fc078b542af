#include "vmm/firecracker/api.h"

#include "base/file.h"
#include "base/io.h"
#include "base/socket.h"
#include "base/text.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <sys/stat.h>

enum {
    ANSWER_MAX_BYTES = 64 * 1024,
    FAULT_MAX_BYTES = 600,
    CONNECT_TIMEOUT_MS = 30 * 1000,
    CALL_TIMEOUT_MS = 120 * 1000, /* a snapshot writes all that has changed */
    RETRY_US = 250,
};

DEFINE_CLEANUP(CURL *, curl_easy_cleanup)
DEFINE_CLEANUP(struct curl_slist *, curl_slist_free_all)

/* Never through a link, which could lead to another's socket. */
static int connect_once(pid_t pid, const char *name, struct error *err)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/cwd/%s", pid, name);
    AUTO(closep) int node = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;

    if (node < 0 || fstat(node, &status) < 0)
        return error_sys(err, errno, "find Firecracker's %s", name);
    if (!S_ISSOCK(status.st_mode))
        return error_set(err, ERROR_INTERNAL, "Firecracker's %s is no socket", name);
    return socket_connect(AT_FDCWD, io_fd_path(node, NULL).text, err);
}

int api_connect(struct vmm *vmm, const char *name, struct wait wait, struct error *err)
{
    struct pollfd ended = { .fd = vmm->process.pidfd, .events = POLLIN };

    for (long pause_us = RETRY_US;; pause_us = MIN(pause_us + pause_us / 8, 20000)) {
        AUTO(closep) int fd = connect_once(vmm->process.pid, name, err);
        const struct timespec pause = { .tv_nsec = fd < 0 ? 1000 * pause_us : 0 };

        /* After the connect, so that its pid cannot have been another process's. */
        if (ppoll(&ended, 1, &pause, NULL) > 0)
            return error_set(err, ERROR_NOT_RUNNING, "Firecracker has ended");
        if (fd >= 0 || !err->errnum || clock_monotonic_ms() > wait.deadline_ms)
            return take_fd(&fd);
    }
}

static size_t keep_answer(char *data, size_t one, size_t size, void *context)
{
    GString *answer = context;

    (void)one;
    g_string_append_len(answer, data, (gssize)size);
    return answer->len > ANSWER_MAX_BYTES ? 0 : size;
}

static curl_socket_t hand_over(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)purpose;
    (void)address;
    return take_fd(context);
}

static int is_connected(void *context, curl_socket_t fd, curlsocktype purpose)
{
    (void)context;
    (void)fd;
    (void)purpose;
    return CURL_SOCKOPT_ALREADY_CONNECTED;
}

/* Returns the status. */
static long exchange(int *socket, const char *method, const char *path, const char *body,
                     GString *answer, struct error *err)
{
    AUTO(curl_slist_free_allp) struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: application/json");
    AUTO(curl_easy_cleanupp) CURL *curl = curl_easy_init();
    g_autofree char *url = g_strconcat("http://localhost", path, NULL);
    long status = 0;

    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, API_SOCKET);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, hand_over);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETDATA, socket);
    curl_easy_setopt(curl, CURLOPT_SOCKOPTFUNCTION, is_connected);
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
    return error_set(err, code == CURLE_OPERATION_TIMEDOUT ? ERROR_TIMEOUT : ERROR_NOT_RUNNING,
                     "Firecracker gave no proper answer to %s %s: %s", method, path,
                     curl_easy_strerror(code));
}

json_t *api_query(struct vmm *vmm, const char *method, const char *path, json_t *body,
                  struct error *err)
{
    AUTO_JSON *owned = body;
    g_autofree char *text = owned ? json_encode(owned, 0) : NULL;
    g_autoptr(GString) answer = g_string_new(NULL);
    AUTO(closep) int socket = api_connect(vmm, API_SOCKET, wait_for_ms(CONNECT_TIMEOUT_MS), err);
    long status = socket < 0 ? -1 : exchange(&socket, method, path, text, answer, err);

    if (status < 0)
        return NULL;

    AUTO_JSON *document = answer->len ? json_decode_object(answer->str, answer->len, err) : json_object();
    if (document && status / 100 == 2)
        return TAKE(document);

    const char *fault = json_get_text(document, "fault_message");
    const char *raw = fault ? fault : answer->str;
    g_autofree char *why = text_printable(raw, (gssize)strnlen(raw, FAULT_MAX_BYTES));
    error_set(err, ERROR_INTERNAL, "Firecracker answered %s %s with %ld: %s", method, path, status, why);
    return NULL;
}

int api_do(struct vmm *vmm, const char *method, const char *path, json_t *body, struct error *err)
{
    AUTO_JSON *answer = api_query(vmm, method, path, body, err);

    return answer ? 0 : -1;
}
