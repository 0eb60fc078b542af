#include "image/oci/registry.h"

#include "base/file.h"
#include "base/io.h"
#include "base/text.h"
#include "image/oci/login.h"

#include <fcntl.h>
#include <sys/stat.h>

#define MANIFEST_TYPES                                                                      \
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, " \
    "application/vnd.docker.distribution.manifest.list.v2+json, "                           \
    "application/vnd.docker.distribution.manifest.v2+json"

enum { ATTEMPTS = 5, FIRST_PAUSE_MS = 250, RETRY_AFTER_MAX_S = 60, NAP_MS = 50, REPORT_MS = 2000 };

struct registry_source {
    struct source source;
    struct registry_access access;
    struct login login;
};

struct download {
    const struct registry_access *access;
    const char *name;     /* a tag or a digest */
    const char *expected; /* NULL for a tag */
    uint64_t most;
    bool is_manifest;

    struct blob blob;
    struct checksum checksum;
    bool fresh_reply; /* none of its body has come */
    int64_t reported_ms;
    char *announced; /* the digest that the registry gave */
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

    /* A server need not honour a range. */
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

    /* A token may run out at any time, so each attempt may be challenged once. */
    for (bool answered = false;; answered = true) {
        g_autofree char *authorization = login_authorization(&registry->login);
        const struct fetch fetch = {
            .url = url,
            .authorization = authorization,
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
        if (result->status != 401 || !result->challenge || answered)
            return login_explain(access, result, err);
        if (login_answer(&registry->login, access, result->challenge, err) < 0)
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

/* One that has decayed is as good as missing. */
static bool open_cached(int dir, const char *digest, struct blob *out)
{
    struct error ignored;
    AUTO(blob_close) struct blob blob = { .fd = file_open(dir, digest, &ignored) };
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
    g_autofree char *temporary = text_random_hex(8);
    AUTO(download_clear)
    struct download download = { .name = digest,
                                 .expected = digest,
                                 .most = (uint64_t)json_get_int(descriptor, "size"),
                                 .is_manifest = is_manifest,
                                 .blob = BLOB_NONE };

    if (open_cached(access->cache, digest, out) || open_cached(access->arrived, digest, out))
        return 0;
    if (store_check_free(access->store, download.most, err) < 0 ||
        (download.blob.fd = file_create(access->arrived, temporary, err)) < 0 ||
        download_all(registry, &download, err) < 0)
        return -1;
    if (renameat(access->arrived, temporary, access->arrived, digest) < 0)
        return error_sys(err, errno, "store it");
    *out = (struct blob){ .fd = take_fd(&download.blob.fd), .size = download.blob.size };
    return 0;
}

static void free_registry(struct source *source)
{
    struct registry_source *registry = (struct registry_source *)source;

    g_free(registry->login.authorization);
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

    AUTO_JSON *document = download.blob.fd < 0 || download_all(registry, &download, err) < 0
                              ? NULL
                              : source_read_document(&download.blob, err);
    if (!document) {
        error_wrap(err, "the manifest");
        return NULL;
    }
    return source_resolve(source, document, download.digest, out, err) < 0 ? NULL : TAKE(source);
}
