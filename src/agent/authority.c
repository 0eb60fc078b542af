#include "agent/authority.h"

#include "net/header_rules.h"

#include <openssl/x509.h>

/* The variables that name the guest's bundle overrule the authorities that programs bring along. */
static int send_roots(struct agent_conn *agent, struct wait wait, struct error *err)
{
    g_autoptr(GError) failure = NULL;
    g_autofree char *roots = NULL;
    size_t size = 0;

    if (!g_file_get_contents(X509_get_default_cert_file(), &roots, &size, &failure))
        return error_set(err, ERROR_UNAVAILABLE,
                         "neither the image nor the host has public roots: %s", failure->message);
    for (size_t at = 0; at == 0 || at < size; at += PROTOCOL_CHUNK_BYTES) {
        AUTO(writer_clear) struct writer args = { 0 };

        put_u64(&args, at);
        put_bytes(&args, roots + at, MIN(size - at, PROTOCOL_CHUNK_BYTES));
        put_u8(&args, size - at <= PROTOCOL_CHUNK_BYTES);
        if (agent_conn_call(agent, OP_ROOTS, &args, wait, NULL, err) < 0)
            return -1;
    }
    return 0;
}

static int send_authority(struct agent_conn *agent, const char *text, struct wait wait,
                          struct error *err)
{
    AUTO(writer_clear) struct writer args = { 0 };
    AUTO(reply_clear) struct reply reply = { 0 };

    put_text(&args, text);
    if (agent_conn_call(agent, OP_AUTHORITY, &args, wait, &reply, err) < 0)
        return -1;
    return get_u8(&reply.fields) ? send_roots(agent, wait, err) : 0;
}

int authority_give(struct agent_conn *agent, struct network *network, struct wait wait,
                   struct error *err)
{
    AUTO_JSON *document = network_document(network);
    bool is_able = agent_conn_protocol(agent) >= PROTOCOL_AUTHORITY;
    int result = is_able ? send_authority(agent, network_authority(network), wait, err) : 0;

    network_set_trusted(network, is_able && result == 0);
    if (is_able)
        return result;
    if (json_object_get(document, HEADER_RULES))
        return error_set(err, ERROR_UNSUPPORTED,
                         "network.rules have no effect, because its memory has the agent of an "
                         "earlier ramet; --boot-disk gives it the present one");
    return 0;
}

int authority_remove(struct agent_conn *agent, struct error *err)
{
    return send_authority(agent, "", wait_for_ms(ANSWER_TIMEOUT_MS), err);
}
