/* What clients send: to the API, for a template's build, and over MCP. */
#include "fuzz.h"

#include "base/file.h"
#include "daemon/routes.h"
#include "mcp/server.h"
#include "proto/connect.h"
#include "template/plan.h"

#include <signal.h>

enum { MCP_OUTPUT_MAX_BYTES = 256 * 1024 * 1024 };

static bool envelopes(const uint8_t *data, size_t size)
{
    for (bool any = false;; any = true) {
        AUTO_JSON *message = NULL;
        struct error err;
        uint8_t flag;
        ssize_t used = connect_parse(data, size, &flag, &message, &err);

        if (used <= 0)
            return any;
        REQUIRE((size_t)used <= size && (flag == CONNECT_MESSAGE || flag == CONNECT_END));
        REQUIRE(json_is_object(message) && fuzz_is_json(message));
        data += used;
        size -= (size_t)used;
    }
}

/* "METHOD PATH" */
static bool route(const uint8_t *data, size_t size)
{
    g_autofree char *text = fuzz_text(data, size);
    g_auto(GStrv) words = g_strsplit(text, " ", 2);
    struct request request = { .method = words[0] };
    bool found = words[0] && words[1] && request_match(&request, api_routes, words[1]);

    REQUIRE((request.parameter != NULL) == (found && strchr(request.route->pattern, '*')));
    REQUIRE(!request.parameter || *request.parameter);
    g_free(request.parameter);
    g_free(request.second_parameter);
    return found;
}

static bool expand(const uint8_t *data, size_t size)
{
    AUTO_JSON *variables = json_pack("{s:s, s:s}", "A", "$B", "EMPTY", "");
    g_autofree char *text = fuzz_text(data, size);
    struct error err;
    g_autofree char *result = expand_variables(text, variables, &err);

    /* No value is longer than its name with the dollar sign. */
    REQUIRE(!result || strlen(result) <= strlen(text));
    REQUIRE(strchr(text, '$') || g_strcmp0(result, text) == 0);
    return result;
}

static bool plan(const uint8_t *data, size_t size)
{
    struct error err;
    AUTO_JSON *body = json_decode_object(data, size, &err);
    AUTO(plan_clear) struct plan read = { 0 };

    if (!body)
        return false;
    if (plan_read_request(body, NULL, &read, &err) == 0)
        REQUIRE(json_array_size(read.names) > 0 && read.memory_bytes >= 0);
    if (plan_read_recipe(body, &read, &err) < 0)
        return false;
    REQUIRE(!read.image != !read.parent);
    for (size_t i = 0; i < json_array_size(read.steps); i++) {
        const json_t *step = json_array_get(read.steps, i);

        REQUIRE(step_kind(step) <= STEP_USER && step_argument(step, 0));
    }
    return true;
}

/* A whole session. Its tools check their arguments, and then find no daemon. */
static void serve_mcp(int in, int out)
{
    AUTO_JSON *request = json_pack("{s:{}}", "metadata");
    const struct mcp_settings settings = { .request = request, .write_back = true };
    AUTO(closep) int own_output = dup(STDOUT_FILENO);
    struct error err;
    sigset_t blocked;

    pthread_sigmask(SIG_SETMASK, NULL, &blocked);
    REQUIRE(dup2(in, STDIN_FILENO) >= 0 && dup2(out, STDOUT_FILENO) >= 0);
    REQUIRE(mcp_serve(&settings, &err) == 0);
    REQUIRE(dup2(own_output, STDOUT_FILENO) >= 0);
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);
}

static bool mcp(const uint8_t *data, size_t size)
{
    AUTO(closep) int in = fuzz_file(data, size);
    AUTO(closep) int out = fuzz_file(NULL, 0);
    bool answered = false;
    struct error err;

    serve_mcp(in, out);
    lseek(out, 0, SEEK_SET);

    g_autoptr(GBytes) output = file_read_fd(out, "the output", MCP_OUTPUT_MAX_BYTES, &err);
    g_auto(GStrv) lines = g_strsplit(g_bytes_get_data(output, NULL), "\n", -1);
    for (char **line = lines; line[0] && line[1]; line++) {
        AUTO_JSON *sent = json_loads(*line, JSON_ALLOW_NUL, NULL);

        for (size_t i = 0; i < MAX(json_array_size(sent), 1); i++) {
            const json_t *message = json_is_array(sent) ? json_array_get(sent, i) : sent;
            bool has_result = json_object_get(message, "result");

            REQUIRE(g_strcmp0(json_get_text(message, "jsonrpc"), "2.0") == 0);
            REQUIRE(has_result || json_get_text(json_object_get(message, "error"), "message"));
            answered |= has_result;
        }
    }
    return answered;
}

const struct fuzz_target fuzz_requests[] = {
    { "api_envelopes", envelopes }, { "api_route", route }, { "template_expand", expand },
    { "template_plan", plan },      { "mcp_session", mcp }, { 0 },
};
