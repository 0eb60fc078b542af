#include "api/handlers/network.h"

#include "agent/port.h"
#include "api/handlers/caller.h"
#include "api/handlers/handlers.h"
#include "base/io.h"
#include "base/text.h"
#include "net/header_rules.h"
#include "net/inherit.h"
#include "sandbox/forwards.h"
#include "sandbox/lifecycle.h"

#define EVERYTHING "0.0.0.0/0"

/* Ignoring an unknown rule would let a caller believe that the rule is in force. */
static int refuse_others(json_t *rules, struct error *err)
{
    static const char *const known[] = {
        "allowOut", "denyOut", "allowPublicTraffic", "allow_internet_access", "rules", "ramet", NULL
    };
    const char *key;
    json_t *value;

    json_object_foreach (rules, key, value) {
        /* A guest's loopback is always reachable, so for this key it is false that is refused. */
        bool asks = strcmp(key, "exposeLocalhostPorts") == 0
                        ? json_is_false(value)
                        : json_is_true(value) || json_string_length(value) ||
                              json_array_size(value) || json_object_size(value);

        if (asks && !g_strv_contains(known, key))
            return error_set(err, ERROR_UNSUPPORTED, "ramet does not support network.%.100s", key);
    }
    return 0;
}

/* Sets the mode and the rules of `document`. As at E2B, an allow rule wins over a deny rule. */
static int read_rules(json_t *rules, const json_t *body, json_t *document, struct error *err)
{
    AUTO_JSON *deny = json_array();
    json_t *allow = NULL;
    json_t *denied = NULL;
    bool is_public = true;

    if (refuse_others(rules, err) < 0 ||
        json_field_flag(body, "allow_internet_access", &is_public, err) < 0 ||
        json_field_texts(rules, "allowOut", &allow, err) < 0 ||
        json_field_texts(rules, "denyOut", &denied, err) < 0)
        return -1;
    for (size_t i = 0; i < json_array_size(denied); i++) {
        if (strcmp(json_string_value(json_array_get(denied, i)), EVERYTHING) == 0)
            is_public = false;
        else
            json_array_append(deny, json_array_get(denied, i));
    }
    return json_object_update_new(
        document, json_pack("{s:s, s:o, s:O}", "mode", is_public ? "public" : "none", "allow",
                            allow ? json_incref(allow) : json_array(), "deny", deny));
}

static json_t *read_header_rules(const json_t *network, struct error *err)
{
    json_t *given = NULL;

    return json_field_object(network, "rules", &given, err) < 0 ? NULL
                                                                : header_rules_parse(given, err);
}

static int read_own_fields(const json_t *body, json_t *document, struct error *err)
{
    bool inherited = false;
    json_t *brokers = NULL;
    json_t *own = NULL;

    if (json_field_object(body, "ramet", &own, err) < 0 ||
        json_field_texts(own, "brokers", &brokers, err) < 0 ||
        json_field_flag(own, "inherited", &inherited, err) < 0)
        return -1;
    if (inherited)
        json_object_set_new(document, POLICY_INHERITED, json_true());
    return brokers ? json_object_set(document, "brokers", brokers) : 0;
}

/*
 * Whether a create has chosen rules of its own. Earlier versions of E2B's SDKs and of ramet's CLI
 * send allow_internet_access = true and empty lists unasked, so those choose nothing.
 */
static bool has_chosen_rules(const json_t *document)
{
    return strcmp(json_get_text(document, "mode"), "public") != 0 ||
           json_array_size(json_object_get(document, "allow")) > 0 ||
           json_array_size(json_object_get(document, "deny")) > 0;
}

json_t *network_from_create(const json_t *body, unsigned *inherits, struct error *err)
{
    AUTO_JSON *document = json_object();
    bool public_traffic = true;
    bool may_inherit = true;
    json_t *rules = NULL;

    if (json_field_object(body, "network", &rules, err) < 0 ||
        read_rules(rules, body, document, err) < 0 ||
        json_field_flag(rules, "allowPublicTraffic", &public_traffic, err) < 0 ||
        json_field_flag(json_object_get(body, "ramet"), "inherit_network", &may_inherit, err) < 0)
        return NULL;

    AUTO_JSON *headers = read_header_rules(rules, err);
    if (!headers)
        return NULL;
    if (json_object_size(headers) > 0)
        json_object_set(document, HEADER_RULES, headers);
    json_object_update_new(document,
                           json_pack("{s:[], s:b}", "brokers", "public_traffic", public_traffic));
    *inherits = 0;
    if (may_inherit && !has_chosen_rules(document))
        *inherits |= INHERIT_RULES;
    if (may_inherit && !json_is_boolean(json_object_get(rules, "allowPublicTraffic")))
        *inherits |= INHERIT_PUBLIC_TRAFFIC;
    return read_own_fields(body, document, err) < 0 ? NULL : TAKE(document);
}

/* Ignoring the field would let a caller believe that the sandbox's ports have been closed. */
static int refuse_new_traffic_rule(const struct request *request, struct error *err)
{
    AUTO_JSON *document = network_document(request->sandbox->network);
    bool public_traffic = json_get_flag(document, "public_traffic");

    if (json_field_flag(request->json, "allowPublicTraffic", &public_traffic, err) < 0)
        return -1;
    if (public_traffic != json_get_flag(document, "public_traffic"))
        return error_set(err, ERROR_UNSUPPORTED,
                         "ramet does not support changing allowPublicTraffic after a create");
    return 0;
}

int handle_network(struct request *request, struct error *err)
{
    AUTO_JSON *changes = json_object();

    if (!request_sandbox(request, err) ||
        read_rules(request->json, request->json, changes, err) < 0 ||
        read_own_fields(request->json, changes, err) < 0 ||
        json_object_set_new(changes, HEADER_RULES, read_header_rules(request->json, err)) < 0 ||
        refuse_new_traffic_rule(request, err) < 0)
        return -1;
    if (lifecycle_set_network(request->supervisor, request->sandbox, changes, err) < 0)
        return -1;
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}

int handle_egress(struct request *request, struct error *err)
{
    if (!request_sandbox(request, err))
        return -1;
    return reply_json(request, MHD_HTTP_OK, network_record(request->sandbox->network));
}

/* The forwards of the sandbox, or this host's tunnel if the sandbox is on another node. */
static struct forwards *forwards_of(struct request *request, struct error *err)
{
    if (request->tunnel)
        return request->tunnel;
    if (!request_sandbox(request, err))
        return NULL;
    if (!sandbox_is_removed(request->sandbox))
        return request->sandbox->forwards;
    error_set(err, ERROR_NOT_FOUND, "sandbox %s was not found: it was removed",
              request->sandbox->record.id);
    return NULL;
}

int handle_port_open(struct request *request, struct error *err)
{
    struct forwards *forwards = forwards_of(request, err);
    int64_t port = 0;
    int64_t host_port = 0;

    if (!forwards || json_field_int(request->json, "port", 1, PORT_MAX, &port, err) < 0 ||
        json_field_int(request->json, "host_port", 0, PORT_MAX, &host_port, err) < 0)
        return -1;
    if (!port)
        return error_set(err, ERROR_INVALID, "port is required");
    if (host_port && request->key)
        return error_set(err, ERROR_FORBIDDEN,
                         "only the administrator may choose a port of the host (--host-port)");

    json_t *forward = forwards_open(forwards, (int)port, (int)host_port, err);
    return forward ? reply_json(request, MHD_HTTP_OK, forward) : -1;
}

static int check_engine(struct request *request, struct error *err)
{
    AUTO(agent_conn_unrefp) struct agent_conn *agent = sandbox_agent(request->sandbox, err);
    AUTO(command_clear) struct command connection = { 0 };
    g_autoptr(GByteArray) first = g_byte_array_new();

    return agent ? port_open(agent, PORT_ENGINE, request->socket, &connection, first, err) : -1;
}

/* The engine gives root in the sandbox to all who reach it, so it gets no port on loopback. */
int handle_engine_open(struct request *request, struct error *err)
{
    if (caller_require_local(request, "a container engine can only be reached", err) < 0)
        return -1;

    struct forwards *forwards = forwards_of(request, err);
    if (!forwards || (!request->tunnel && check_engine(request, err) < 0))
        return -1;

    /* The daemon's working directory says nothing of where a relative RAMET_HOME was. */
    g_autofree char *folder =
        g_file_read_link(io_fd_path(request->artifacts->home->scratch, NULL).text, NULL);
    json_t *forward = forwards_open_engine(forwards, folder ? folder : "/nonexistent", err);
    return forward ? reply_json(request, MHD_HTTP_OK, forward) : -1;
}

int handle_port_close(struct request *request, struct error *err)
{
    struct forwards *forwards = forwards_of(request, err);
    int64_t port;

    if (!forwards ||
        text_parse_count(request_query(request, "port", ""), 1, PORT_MAX, &port, err) < 0)
        return -1;
    if (!forwards_close(forwards, (int)port))
        return error_set(err, ERROR_NOT_FOUND, "port %ld is not forwarded", port);
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}
