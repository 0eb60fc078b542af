#include "image/oci/registry.h"

#include "base/file.h"
#include "base/io.h"
#include "base/lock.h"
#include "base/text.h"
#include "image/oci/fetch.h"
#include "store/downloads.h"

#include <fcntl.h>
#include <sys/stat.h>

#define MANIFEST_TYPES                                                                      \
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, " \
    "application/vnd.docker.distribution.manifest.list.v2+json, "                           \
    "application/vnd.docker.distribution.manifest.v2+json"

enum {
    TOKEN_REPLY_MAX_BYTES = 1024 * 1024,
    ATTEMPTS = 5,
    CHALLENGES_MAX = 8, /* in one attempt */
    FIRST_PAUSE_MS = 250,
    RETRY_AFTER_MAX_S = 60,
    NAP_MS = 50,
    REPORT_MS = 2000,
};

/* The answers to the latest challenges, which all download threads share. */
struct login {
    GMutex lock;
    json_t *authorizations; /* by origin */
};

static json_t *login_authorizations(struct login *login)
{
    LOCKED(&login->lock);
    return json_deep_copy(login->authorizations);
}

/* Whether a server is the registry, for which the login is. */
static bool is_registry(const struct registry_access *access, const char *origin)
{
    return fetch_origin_continues(access->route.reach->origin, origin);
}

/*
 * Sets `err` from a failed HTTP status of `origin` or of its token service, and returns -1.
 * ERROR_UNAVAILABLE is worth retrying.
 */
static int login_explain(const struct registry_access *access, const char *origin,
                         const struct fetch_result *result, struct error *err)
{
    AUTO_JSON *body = json_loadb(result->text->str, result->text->len, 0, NULL);
    const char *said = json_get_text(json_array_get(json_object_get(body, "errors"), 0), "message");
    g_autofree char *detail =
        g_strdup_printf("%ld%s%.200s", result->status, said ? ", " : "", said ? said : "");
    long status = result->status;

    if ((status == 401 || status == 403) && !is_registry(access, origin))
        return error_set(err, ERROR_UNAUTHENTICATED,
                         "the registry redirects to %.300s, which refuses it (%s); a login goes "
                         "only to the registry that the reference names",
                         origin, detail);
    if (status == 401 || status == 403)
        return error_set(
            err, ERROR_UNAUTHENTICATED, "the registry %s (%s)",
            access->login
                ? "refused the login, or has no such image"
                : "has no such image, or wants a login: use `docker login`, or --username",
            detail);
    if (status == 404)
        return error_set(err, ERROR_NOT_FOUND, "the registry does not have it (%s)", detail);
    return error_set(
        err, status == 408 || status == 429 || status >= 500 ? ERROR_UNAVAILABLE : ERROR_INVALID,
        "the registry answered %s", detail);
}

static char *basic_authorization(const json_t *login)
{
    if (!json_get_text(login, "username"))
        return NULL;

    g_autofree char *pair =
        g_strconcat(json_get_text(login, "username"), ":", json_get_text(login, "password"), NULL);
    g_autofree char *encoded = g_base64_encode((const guchar *)pair, strlen(pair));
    return g_strconcat("Basic ", encoded, NULL);
}

static void add_parameter(GString *query, const char *name, const char *value)
{
    if (!value)
        return;
    g_string_append_printf(query, "%s%s=", query->len ? "&" : "", name);
    g_string_append_uri_escaped(query, value, NULL, FALSE);
}

static int receive_token(void *data, bool partial, const void *bytes, size_t size,
                         struct error *err)
{
    GString *reply = data;

    (void)partial;
    if (g_string_append_len(reply, bytes, (gssize)size)->len > TOKEN_REPLY_MAX_BYTES)
        return error_set(err, ERROR_LIMIT, "the registry's token is over %d bytes",
                         TOKEN_REPLY_MAX_BYTES);
    return 0;
}

/*
 * The registry's own scope is ignored, so that it cannot get the login exchanged for more rights
 * than this pull needs. Another host gets no login, and may have another name for the repository.
 */
static void add_scopes(GString *query, const struct registry_access *access, const char *origin,
                       const json_t *bearer)
{
    const char *asked = is_registry(access, origin) ? NULL : json_get_text(bearer, "scope");
    g_autofree char *pull = g_strdup_printf("repository:%s:pull", access->reference->repository);
    g_auto(GStrv) scopes = g_strsplit(asked && *asked ? asked : pull, " ", -1);

    for (char **scope = scopes; *scope; scope++)
        add_parameter(query, "scope", *scope);
}

/* Asks the token service that `origin` has named. `login` may be NULL. */
static char *fetch_token(const struct registry_access *access, const char *origin,
                         const json_t *login, const json_t *bearer, struct error *err)
{
    const char *realm = json_get_text(bearer, "realm");
    const char *refresh = json_get_text(login, "identity_token");
    g_autofree char *service = fetch_origin(realm, err);
    g_autofree char *basic = refresh ? NULL : basic_authorization(login);
    AUTO_JSON *authorizations = service && basic ? json_pack("{s:s}", service, basic) : NULL;
    g_autoptr(GString) query =
        g_string_new(refresh ? "grant_type=refresh_token&client_id=ramet" : NULL);
    g_autoptr(GString) reply = g_string_new(NULL);
    AUTO(fetch_result_clear) struct fetch_result result = { 0 };

    add_parameter(query, "service", json_get_text(bearer, "service"));
    add_scopes(query, access, origin, bearer);
    add_parameter(query, "refresh_token", refresh);

    g_autofree char *url =
        g_strjoin(strchr(realm, '?') ? "&" : "?", realm, refresh ? NULL : query->str, NULL);
    const struct fetch fetch = { .url = url,
                                 .authorizations = authorizations,
                                 .form = refresh ? query->str : NULL,
                                 .receive = receive_token,
                                 .data = reply };
    if (fetch_run(&access->route, &fetch, &result, err) < 0 ||
        (result.status != 200 && login_explain(access, origin, &result, err) < 0))
        return NULL;

    AUTO_JSON *document = json_loadb(reply->str, reply->len, 0, NULL);
    const char *token =
        json_get_text(document, json_get_text(document, "token") ? "token" : "access_token");
    if (!token)
        error_set(err, ERROR_INVALID, "the registry's token service sent no token");
    return token ? g_strconcat("Bearer ", token, NULL) : NULL;
}

/* Answers a challenge, with a bearer token if it names a token service. */
static int login_answer(struct login *login, const struct registry_access *access,
                        const struct fetch_result *refusal, struct error *err)
{
    const char *origin = refusal->origin;
    const json_t *credentials = is_registry(access, origin) ? access->login : NULL;
    AUTO_JSON *schemes = challenge_parse(refusal->challenge);
    const json_t *bearer = json_object_get(schemes, "bearer");
    const char *realm = json_get_text(bearer, "realm");

    if (realm && g_str_has_prefix(origin, "https:") && !g_str_has_prefix(realm, "https:"))
        return error_set(err, ERROR_INVALID, "the registry's token service is not on HTTPS");

    g_autofree char *authorization = realm ? fetch_token(access, origin, credentials, bearer, err)
                                           : basic_authorization(credentials);
    if (!authorization)
        return realm ? -1 : login_explain(access, origin, refusal, err);

    LOCKED(&login->lock);
    json_object_set_new(login->authorizations, origin, json_text(authorization));
    return 0;
}

struct registry_source {
    struct source source;
    struct registry_access access;
    struct reach reach;
    struct login login;
};

struct download {
    const struct registry_access *access;
    const char *name;     /* A tag or a digest. */
    const char *expected; /* The expected digest, or NULL for a tag. */
    uint64_t most;
    bool is_manifest;

    struct blob blob;
    struct checksum checksum;
    bool fresh_reply; /* No byte of the current response's body has arrived. */
    int64_t reported_ms;
    char *announced; /* The digest in the registry's response header. */
    char *digest;
};

static void download_clear(struct download *download)
{
    blob_close(&download->blob);
    checksum_clear(&download->checksum);
    g_free(download->announced);
    g_free(download->digest);
}

static void report_bytes(struct download *download)
{
    if (clock_monotonic_ms() - download->reported_ms < REPORT_MS)
        return;

    g_autofree char *done = text_size(download->blob.size);
    g_autofree char *all = text_size(download->most);
    download->reported_ms = clock_monotonic_ms();
    progress_report(download->access->progress, "%.19s: %s of %s", download->name, done, all);
}

static int receive(void *data, bool partial, const void *bytes, size_t size, struct error *err)
{
    struct download *download = data;
    struct blob *blob = &download->blob;

    /* A server may ignore the range and send the whole blob again. */
    if (download->fresh_reply && !partial) {
        checksum_start(&download->checksum, download->expected);
        blob->size = 0;
    }
    download->fresh_reply = false;
    if (size > download->most - blob->size)
        return error_set(err, ERROR_DAMAGED, "the registry sent more than %lu bytes of it",
                         download->most);
    if (io_pwrite_all(blob->fd, bytes, size, (off_t)blob->size) < 0)
        return error_sys(err, errno, "store it");
    checksum_add(&download->checksum, bytes, size);
    blob->size += size;
    report_bytes(download);
    return 0;
}

static int attempt(struct registry_source *registry, struct download *download,
                   struct fetch_result *result, struct error *err)
{
    const struct registry_access *access = &registry->access;
    g_autofree char *base = reference_base_url(access->reference);
    g_autofree char *url =
        g_strdup_printf("%s/v2/%s/%s/%s", base, access->reference->repository,
                        download->is_manifest ? "manifests" : "blobs", download->name);

    /* A token may expire at any time, so each attempt may answer one challenge of each origin. */
    for (g_autoptr(GHashTable) answered = digest_set_new();;) {
        AUTO_JSON *authorizations = login_authorizations(&registry->login);
        const struct fetch fetch = {
            .url = url,
            .authorizations = authorizations,
            .accept = download->is_manifest ? MANIFEST_TYPES : NULL,
            .from = download->is_manifest ? 0 : download->blob.size,
            .receive = receive,
            .data = download,
        };

        download->fresh_reply = true;
        if (fetch_run(&access->route, &fetch, result, err) < 0)
            return -1;
        if (result->status == 200 || result->status == 206)
            break;
        if (result->status != 401 || !result->challenge ||
            g_hash_table_size(answered) == CHALLENGES_MAX ||
            !g_hash_table_add(answered, g_strdup(result->origin)))
            return login_explain(access, result->origin, result, err);
        if (login_answer(&registry->login, access, result, err) < 0)
            return -1;
    }
    if (!download->is_manifest && download->blob.size < download->most)
        return error_set(err, ERROR_UNAVAILABLE, "the download ended after %lu of %lu bytes",
                         download->blob.size, download->most);
    return 0;
}

static int pause_before_retry(const struct registry_access *access, int failures,
                              int64_t retry_after_s, struct error *err)
{
    if (failures == ATTEMPTS)
        return error_wrap(err, "gave up after %d attempts", ATTEMPTS);
    if (retry_after_s > RETRY_AFTER_MAX_S)
        return error_set(err, ERROR_LIMIT, "%s, and asks for a wait of %ld s; ramet waits up to %d",
                         err->message, retry_after_s, RETRY_AFTER_MAX_S);

    int64_t pause_ms = retry_after_s > 0 ? retry_after_s * 1000 : FIRST_PAUSE_MS << (failures - 1);
    progress_report(access->progress, "%s; trying again in %g s", err->message,
                    (double)pause_ms / 1000);
    for (int64_t end_ms = clock_monotonic_ms() + pause_ms; clock_monotonic_ms() < end_ms;) {
        if (!access->route.goes_on(access->route.data))
            return error_set(err, ERROR_CANCELLED, "it was given up");
        g_usleep(NAP_MS * G_TIME_SPAN_MILLISECOND);
    }
    return 0;
}

static int download_all(struct registry_source *registry, struct download *download,
                        struct error *err)
{
    download->access = &registry->access;
    download->reported_ms = clock_monotonic_ms();
    checksum_start(&download->checksum, download->expected);
    for (int failures = 1;; failures++) {
        AUTO(fetch_result_clear) struct fetch_result result = { 0 };

        if (attempt(registry, download, &result, err) == 0) {
            download->announced = TAKE(result.digest);
            break;
        }
        if (err->kind != ERROR_UNAVAILABLE ||
            pause_before_retry(&registry->access, failures, result.retry_after_s, err) < 0)
            return -1;
    }
    download->digest = checksum_finish(&download->checksum);

    const char *expected = download->expected ? download->expected : download->announced;
    return expected && strlen(expected) == strlen(download->digest)
               ? checksum_compare(download->digest, expected, err)
               : 0;
}

/* A cached blob whose digest does not match counts as missing. */
static bool open_cached(int dir, const char *name, const char *digest, struct blob *out)
{
    struct error ignored;
    AUTO(blob_close) struct blob blob = { .fd = file_open(dir, name, &ignored) };
    struct stat status;

    if (blob.fd < 0 || fstat(blob.fd, &status) < 0)
        return false;
    blob.size = (uint64_t)status.st_size;

    g_autofree char *actual = blob_checksum(&blob, digest, &ignored);
    if (g_strcmp0(actual, digest) != 0)
        return false;
    futimens(blob.fd, NULL);
    *out = (struct blob){ .fd = take_fd(&blob.fd), .size = blob.size };
    return true;
}

static int open_blob(struct source *source, const json_t *descriptor, bool is_manifest,
                     struct blob *out, struct error *err)
{
    struct registry_source *registry = (struct registry_source *)source;
    const struct registry_access *access = &registry->access;
    const char *digest = json_get_text(descriptor, "digest");
    g_autofree char *name = downloads_name(digest, access->owner);
    g_autofree char *temporary = text_random_hex(8);
    AUTO(download_clear)
    struct download download = { .name = digest,
                                 .expected = digest,
                                 .most = (uint64_t)json_get_int(descriptor, "size"),
                                 .is_manifest = is_manifest,
                                 .blob = BLOB_NONE };

    if (open_cached(access->cache, name, digest, out) ||
        open_cached(access->arrived, name, digest, out))
        return 0;
    if (store_check_free(access->store, download.most, err) < 0 ||
        (download.blob.fd = file_create(access->arrived, temporary, err)) < 0 ||
        download_all(registry, &download, err) < 0)
        return -1;
    if (renameat(access->arrived, temporary, access->arrived, name) < 0)
        return error_sys(err, errno, "store it");
    *out = (struct blob){ .fd = take_fd(&download.blob.fd), .size = download.blob.size };
    return 0;
}

static void free_registry(struct source *source)
{
    struct registry_source *registry = (struct registry_source *)source;

    json_decref(registry->login.authorizations);
    reach_clear(&registry->reach);
    g_free(registry);
}

struct source *registry_source_open(const struct registry_access *access, struct recipe *out,
                                    struct error *err)
{
    const struct reference *reference = access->reference;
    struct registry_source *registry = g_new0(struct registry_source, 1);
    AUTO(source_freep) struct source *source = &registry->source;
    AUTO(download_clear)
    struct download download = {
        .name = reference->digest ? reference->digest
                : reference->tag  ? reference->tag
                                  : "latest",
        .expected = reference->digest,
        .most = DOCUMENT_MAX_BYTES,
        .is_manifest = true,
        .blob.fd = file_anonymous("manifest", NULL, 0, err),
    };

    *source = (struct source){ .open = open_blob, .free = free_registry };
    registry->access = *access;
    registry->access.route.reach = &registry->reach;
    registry->login.authorizations = json_object();

    AUTO_JSON *document = download.blob.fd < 0 || download_all(registry, &download, err) < 0
                              ? NULL
                              : source_read_document(&download.blob, err);
    if (!document) {
        error_wrap(err, "the manifest");
        return NULL;
    }
    return source_resolve(source, document, download.digest, out, err) < 0 ? NULL : TAKE(source);
}
