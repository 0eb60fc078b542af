#include "api/handlers/access.h"

#include "api/http/failure.h"
#include "base/lock.h"
#include "base/socket.h"
#include "base/text.h"
#include "sandbox/pause.h"
#include "sandbox/recovery.h"
#include "sandbox/suspend.h"
#include "template/interpreter.h"

enum { AGENT_PORT = 49983 }; /* where E2B's clients look for the guest's daemon */

/* The destination is in E2B's headers, or else in a host name of the form PORT-ID.DOMAIN. */
int access_read_destination(struct request *request, struct error *err)
{
    const char *host = request_header(request, MHD_HTTP_HEADER_HOST);
    const char *id = request_header(request, "e2b-sandbox-id");
    const char *port = request_header(request, "e2b-sandbox-port");
    g_autofree char *label = host ? g_ascii_strdown(host, (gssize)strcspn(host, ".:")) : NULL;
    char *dash = label ? label + strspn(label, G_CSET_DIGITS) : NULL;
    bool host_is_guests =
        dash && dash > label && *dash == '-' && strlen(dash + 1) == SANDBOX_ID_LENGTH;
    int64_t number = AGENT_PORT;

    if (!id && host_is_guests) {
        *dash = '\0';
        port = label;
        id = dash + 1;
    }
    request->sandbox_id = g_strdup(id);
    if (id && port && text_parse_count(port, 1, PORT_MAX, &number, err) < 0)
        return error_wrap(err, "the sandbox's port");
    request->guest_port = number == AGENT_PORT ? 0 : (int)number;
    /* Only browsers send this header. To them, any other host name is the web console's origin. */
    if (request->guest_port && !host_is_guests && request_header(request, "sec-fetch-site"))
        return error_set(err, ERROR_FORBIDDEN,
                         "a browser reaches a guest's port only at the host name PORT-ID.DOMAIN");
    return 0;
}

/* Sets request->key to the key of the sandbox's tenant. Fails with `refusal` if there is none. */
static int find_tenants_key(struct request *request, const char *refusal, struct error *err)
{
    if (api_keys_require(request->artifacts, request->sandbox->record.tenant, &request->key, err) <
            0 &&
        err->kind != ERROR_FORBIDDEN)
        return -1;
    return request->key ? 0 : error_set(err, ERROR_UNAUTHENTICATED, "%s", refusal);
}

static bool shows(const struct request *request, const char *token)
{
    g_autofree char *traffic = request->guest_port ? sandbox_traffic_token(token) : NULL;

    return digest_secret_matches(
        request_header(request, traffic ? TRAFFIC_TOKEN_HEADER : "x-access-token"),
        traffic ? traffic : token);
}

static bool is_public(const struct request *request)
{
    if (!request->guest_port)
        return false;

    AUTO_JSON *network = network_document(request->sandbox->network);
    /* The code interpreter runs whatever it is sent, so its port is never public. */
    return json_get_flag(network, "public_traffic") &&
           !interpreter_serves(&request->sandbox->record.spec, request->guest_port);
}

/* The administrator has the sandbox's own token. All other access lasts only as long as its
 * tenant's key. */
static int authorise(struct request *request, struct error *err)
{
    const char *refusal =
        request->guest_port
            ? TRAFFIC_TOKEN_HEADER " is not this sandbox's; each sandbox and each fork has its own"
            : "x-access-token is not this sandbox's; each sandbox and each fork has its own";
    g_autofree char *token = sandbox_token(request->sandbox);

    if (shows(request, token) || (!request->sandbox->record.tenant && is_public(request)))
        return 0;
    if (find_tenants_key(request, refusal, err) < 0)
        return -1;
    if (shows(request, api_key_token(request->key->id, token).hex) || is_public(request))
        return 0;
    return error_set(err, ERROR_UNAUTHENTICATED, "%s", refusal);
}

/* What E2B's clients sign, up to the place where the sandbox's token goes. */
static char *signed_prefix(struct request *request)
{
    return g_strjoin(":", request_query(request, "path", ""),
                     strcmp(request->method, "GET") == 0 ? "read" : "write",
                     request_query(request, "username", ""), "", NULL);
}

static bool signature_fits(const char *token, const char *prefix, const char *expiry,
                           const char *signature)
{
    g_autofree char *text = g_strconcat(prefix, token, expiry ? ":" : "", expiry, NULL);
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
    uint8_t digest[32];
    gsize size = sizeof(digest);

    g_checksum_update(checksum, (const guchar *)text, -1);
    g_checksum_get_digest(checksum, digest, &size);

    g_autofree char *encoded = g_base64_encode(digest, size);
    g_autofree char *expected = g_strdup_printf("v1_%.*s", (int)strcspn(encoded, "="), encoded);
    return *token && digest_secret_matches(signature, expected);
}

static const char *signature_of(struct request *request)
{
    return strcmp(request->route->pattern, "/files") == 0
               ? request_query(request, "signature", NULL)
               : NULL;
}

/* A tenant has signed with the token that its key was given. */
static bool tenant_has_signed(const struct sandbox_record *record, const char *prefix,
                              const char *expiry, const char *signature)
{
    return record->tenant && signature_fits(api_key_token(record->key_id, record->token).hex,
                                            prefix, expiry, signature);
}

/* Sets `key_id` if a tenant has signed. */
static struct sandbox *find_signer_here(struct request *request, const char *signature,
                                        char key_id[API_KEY_ID_LENGTH + 1])
{
    const char *expiry = request_query(request, "signature_expiration", NULL);
    g_autofree char *prefix = signed_prefix(request);
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(request->supervisor->sandboxes);

    for (guint i = 0; i < sandboxes->len; i++) {
        struct sandbox *sandbox = sandboxes->pdata[i];
        const struct sandbox_record *record = &sandbox->record;

        if (request->sandbox_id && strcmp(request->sandbox_id, record->id) != 0)
            continue;

        LOCKED(&sandbox->lock);
        if (tenant_has_signed(record, prefix, expiry, signature))
            memcpy(key_id, record->key_id, sizeof(record->key_id));
        if (key_id[0] || signature_fits(record->token, prefix, expiry, signature))
            return sandbox_ref(sandbox);
    }
    return NULL;
}

struct signed_url {
    const char *prefix;
    const char *expiry;
    const char *signature;
};

static bool is_signer(const char *token, void *data)
{
    const struct signed_url *url = data;

    return signature_fits(token, url->prefix, url->expiry, url->signature);
}

char *access_find_signer_anywhere(struct request *request)
{
    const char *signature = signature_of(request);
    AUTO(sandbox_unrefp)
    struct sandbox *here =
        signature ? find_signer_here(request, signature, (char[API_KEY_ID_LENGTH + 1]){ 0 }) : NULL;

    if (!signature || here)
        return NULL;

    const char *expiry = request_query(request, "signature_expiration", NULL);
    g_autofree char *prefix = signed_prefix(request);

    return cluster_find_by_token(request->service->cluster, is_signer,
                                 &(struct signed_url){ prefix, expiry, signature });
}

/* A signed URL names no sandbox. The signature identifies it, since no two share a token. */
static int find_signer(struct request *request, const char *signature, struct error *err)
{
    static const char refusal[] =
        "the signature fits no sandbox: the URL was changed, or its sandbox is gone";
    const char *expiry = request_query(request, "signature_expiration", NULL);
    gint64 expiry_s = G_MAXINT64;

    if (expiry && !g_ascii_string_to_signed(expiry, 10, G_MININT64, G_MAXINT64, &expiry_s, NULL))
        return error_set(err, ERROR_INVALID, "signature_expiration must be in Unix seconds");
    /* With a colon, a signature would also fit a shorter path whose rest is given as the user. */
    if (strchr(request_query(request, "username", ""), ':'))
        return error_set(err, ERROR_INVALID, "the username of a signed URL may not hold a colon");

    char key_id[API_KEY_ID_LENGTH + 1] = "";
    request->sandbox = find_signer_here(request, signature, key_id);
    if (key_id[0] && find_tenants_key(request, refusal, err) < 0)
        return -1;
    if (!request->sandbox || (request->key && strcmp(request->key->id, key_id) != 0))
        return error_set(err, ERROR_UNAUTHENTICATED, refusal);
    return expiry_s < clock_wall_ms() / 1000
               ? error_set(err, ERROR_UNAUTHENTICATED, SIGNATURE_EXPIRED)
               : 0;
}

/* By whole id only: before the token is checked, names and prefixes would be an oracle. */
static int find_by_id(struct request *request, struct error *err)
{
    const char *id = request->sandbox_id;

    if (!id)
        return error_set(err, ERROR_INVALID, "the header e2b-sandbox-id is missing");
    request->sandbox = sandbox_table_find(request->supervisor->sandboxes, id, err);
    if (request->sandbox && strcmp(request->sandbox->record.id, id) == 0)
        return 0;
    g_clear_pointer(&request->sandbox, sandbox_unref);
    return error_set(err, ERROR_NOT_RUNNING, "sandbox '%.100s' was not found", id);
}

static bool reads_failed_disk(const struct request *request)
{
    return strcmp(request->route->pattern, "/ramet/v1/archive") == 0 &&
           strcmp(request->method, "GET") == 0 && !request->guest_port &&
           sandbox_state(request->sandbox) == SANDBOX_FAILED;
}

static struct agent_conn *open_reader(struct request *request, struct error *err)
{
    request->reader = recovery_open_reader(request->supervisor, request->sandbox, err);
    return request->reader ? agent_conn_ref(request->reader->booted->vm.agent) : NULL;
}

int access_open_sandbox(struct request *request, struct error *err)
{
    const char *pattern = request->route->pattern;
    const char *signature = signature_of(request);
    bool health = strcmp(pattern, "/health") == 0;
    struct error refusal;

    if (health && !request->sandbox_id)
        return 0;
    if ((signature ? find_signer(request, signature, err) : find_by_id(request, err)) < 0)
        return -1;

    bool allowed = health || signature || authorise(request, &refusal) == 0;
    bool wakes = g_strcmp0(request_header(request, "ramet-auto-resume"), "false") != 0;
    if (allowed && !health &&
        ((wakes && pause_wake(request->supervisor, request->sandbox, err) < 0) ||
         suspend_await(request->sandbox, request->socket, err) < 0))
        return -1;
    /* That a sandbox has ended explains more than a refusal. */
    request->agent = allowed && reads_failed_disk(request) ? open_reader(request, err)
                                                           : sandbox_agent(request->sandbox, err);
    if (request->agent && !allowed)
        *err = refusal;
    request->client_conn->trusted |= request->agent && allowed && !health;
    return request->agent && allowed ? 0 : -1;
}
