#include "template/dockerfile.h"

#include "artifacts/image_import.h"
#include "artifacts/images.h"
#include "artifacts/snapshots.h"
#include "base/file.h"
#include "base/text.h"
#include "sandbox/capacity.h"
#include "template/cache.h"
#include "template/docker.h"

#define HUB_PREFIX "docker.io/library/"
#define USUAL_MEMORY_BYTES (4 * GIB)
#define USUAL_DISK_BYTES (64 * GIB)

enum { BASES_MAX = 64, SECRETS_MAX = 64 };

static int check_secrets(json_t *secrets, struct error *err)
{
    const char *id;
    json_t *encoded;

    if (json_object_size(secrets) > SECRETS_MAX)
        return error_set(err, ERROR_LIMIT, "a build may have %d secrets", SECRETS_MAX);
    json_object_foreach (secrets, id, encoded) {
        g_autoptr(GBytes) value = text_decode_base64(json_string_value(encoded));

        if (!g_regex_match_simple("^[\\w.+-]{1,128}\\z", id, G_REGEX_RAW, 0))
            return error_set(err, ERROR_INVALID,
                             "a secret's id may have up to 128 letters, digits and any of _.+-");
        if (!value)
            return error_set(err, ERROR_INVALID, "the secret %s is not in base64", id);
    }
    return 0;
}

int dockerfile_read_request(const json_t *body, struct dockerfile_request *out, struct error *err)
{
    uint64_t host_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    struct spec_request *size = &out->size;

    size->memory_bytes = (int64_t)MIN(USUAL_MEMORY_BYTES, host_bytes / 2);
    if (out->api_key && out->api_key->max_memory_bytes)
        size->memory_bytes = MIN(size->memory_bytes, out->api_key->max_memory_bytes);
    size->disk_bytes = (int64_t)USUAL_DISK_BYTES;
    if (json_field_text(body, "name", &out->name, err) < 0 ||
        json_field_text(body, "dockerfile", &out->dockerfile, err) < 0 ||
        json_field_text(body, "target", &out->target, err) < 0 ||
        json_field_map(body, "arguments", &out->arguments, err) < 0 ||
        json_field_map(body, "secrets", &out->secrets, err) < 0 ||
        json_field_object(body, "logins", &out->logins, err) < 0 ||
        json_field_flag(body, "replace", &out->replace, err) < 0 ||
        json_field_flag(body, "no_cache", &out->no_cache, err) < 0 ||
        spec_read_machine(body, size, err) < 0 || spec_check_variables(out->arguments, err) < 0 ||
        check_secrets(out->secrets, err) < 0)
        return -1;
    if (!out->name || !out->dockerfile)
        return error_set(err, ERROR_INVALID, "name and dockerfile are required");
    if (!out->dockerfile[strspn(out->dockerfile, " \t\n")])
        return error_set(err, ERROR_INVALID, "the Dockerfile is empty");
    return spec_check(size, err);
}

struct build {
    struct artifacts *artifacts;
    const struct dockerfile_request *request;
    struct build_sandbox sandbox;
    json_t *record; /* {key, bases}: what the image is made from, as its row keeps it */
    json_t *login_needed;
};

static void build_clear(struct build *build)
{
    build_sandbox_close(&build->sandbox);
    json_decref(build->record);
    json_decref(build->login_needed);
    cache_trim(build->artifacts);
}

/* BuildKit spells "app" as "docker.io/library/app:latest". Returns NULL if no image is so named. */
static json_t *find_by_name(const struct build *build, const char *reference, struct error *err)
{
    if (!g_str_has_prefix(reference, HUB_PREFIX))
        return NULL;

    g_autofree char *name = g_strdup(reference + strlen(HUB_PREFIX));
    json_t *row = images_find_for(build->artifacts, build->request->api_key, name, err);
    if (row || !g_str_has_suffix(name, ":latest"))
        return row;
    *strrchr(name, ':') = '\0';
    return images_find_for(build->artifacts, build->request->api_key, name, err);
}

/* A registry may also hide a private image, or limit the rate of those who have not logged in. */
static bool login_could_help(const struct error *err)
{
    return err->kind == ERROR_UNAUTHENTICATED || err->kind == ERROR_NOT_FOUND ||
           err->kind == ERROR_UNAVAILABLE || err->kind == ERROR_LIMIT;
}

/* Returns the row of a base: our image of that name, or else an import of the reference. */
static json_t *find_base(struct build *build, const char *reference, struct error *err)
{
    json_t *login = NULL;
    json_t *row = find_by_name(build, reference, err);

    if (row || json_field_map(build->request->logins, reference, &login, err) < 0)
        return row;

    const struct image_request request = { .api_key = build->request->api_key,
                                           .reference = reference,
                                           .login = login,
                                           .only_for_use = true,
                                           .as_base = true };
    AUTO_JSON *image = image_import(build->artifacts, &request, build->sandbox.progress, err);
    if (!image && login_could_help(err) && !login && !build->login_needed)
        build->login_needed =
            json_pack("{s:{s:s, s:o, s:s}}", "login_needed", "reference", reference, "message",
                      json_text(err->message), "error_code", error_kind_name(err->kind));
    return image ? images_find(build->artifacts, json_get_text(image, "name"), err) : NULL;
}

static struct digest key_of_image(const json_t *row)
{
    return cache_key(NULL, json_pack("[s, s?, s?, O, O?]", json_get_text(row, "digest"),
                                     json_get_text(row, "user"), json_get_text(row, "cwd"),
                                     json_object_get(row, "env"), json_object_get(row, "config")));
}

/* As in BuildKit's own cache, the values of the secrets do not count. */
static int start_record(struct build *build, struct error *err)
{
    const struct dockerfile_request *request = build->request;
    AUTO_JSON *secret_ids = json_object();
    struct digest context;
    const char *id;
    json_t *unused;

    if (digest_file(request->context, &context, err) < 0)
        return -1;
    json_object_foreach (request->secrets, id, unused)
        json_object_set_new(secret_ids, id, json_true());

    struct digest key =
        cache_key(&context, json_pack("[s, s?, O?, O]", request->dockerfile, request->target,
                                      request->arguments, secret_ids));
    build->record = json_pack("{s:s, s:{}}", "key", key.hex, "bases");
    return 0;
}

/* Returns the description of the image that has the name, if a build would only make it again. */
static json_t *find_unchanged(struct build *build)
{
    struct error ignored;
    g_autofree char *name = snapshots_plain_name(build->request->name);
    AUTO_JSON *row = images_find(build->artifacts, name, &ignored);
    const json_t *earlier = json_object_get(row, "build");
    const char *reference;
    json_t *key;

    if (!json_equal(json_object_get(earlier, "key"), json_object_get(build->record, "key")) ||
        !images_is_whole(build->artifacts, row))
        return NULL;
    json_object_foreach (json_object_get(earlier, "bases"), reference, key) {
        AUTO_JSON *base = find_base(build, reference, &ignored);

        if (!base || g_strcmp0(key_of_image(base).hex, json_string_value(key)) != 0)
            return NULL;
    }
    progress_report(build->sandbox.progress, "CACHED: nothing has changed since the last build");
    return images_describe(row);
}

static int add_base(struct build *build, const char *reference, struct error *err)
{
    json_t *bases = json_object_get(build->record, "bases");

    if (json_object_get(bases, reference))
        return error_set(err, ERROR_INTERNAL, "BuildKit did not take the image %.300s", reference);
    if (json_object_size(bases) == BASES_MAX)
        return error_set(err, ERROR_LIMIT, "a Dockerfile may use %d images", BASES_MAX);

    AUTO_JSON *base = find_base(build, reference, err);
    if (!base)
        return -1;

    struct digest key = key_of_image(base);
    const char *source = json_get_text(base, "source");
    progress_report(build->sandbox.progress, "%.300s is the image %s%s%.300s", reference,
                    json_get_text(base, "name"), source ? ", from " : "", source ? source : "");
    json_object_set_new(bases, reference, json_string(key.hex));
    if (buildkit_supply(&build->sandbox, base, key.hex, err) < 0)
        return error_wrap(err, "hand over the image %s", json_get_text(base, "name"));
    return 0;
}

/* BuildKit names the bases one by one, as it finds each missing. */
static int run_with_bases(struct build *build, struct error *err)
{
    for (struct buildkit_try try = { 0 };;) {
        if (buildkit_run(&build->sandbox, build->request, json_object_get(build->record, "bases"),
                         &try, err) < 0)
            return -1;

        g_autofree char *missing = TAKE(try.missing);
        /* What is at a URL may change, so such a build is never taken for unchanged. */
        if (try.fetched)
            json_object_del(build->record, "key");
        if (!missing)
            return 0;
        if (add_base(build, missing, err) < 0)
            return -1;
    }
}

/* Each name has a cache of its own, so builds neither wait for nor can poison each other. */
static int open_sandbox(struct build *build, struct digest *cache, struct error *err)
{
    const struct progress *progress = build->sandbox.progress;
    struct spec_request from = build->request->size;

    if (images_setup(build->artifacts, false, progress, err) < 0 ||
        docker_setup_image(build->artifacts, false, progress, err) < 0)
        return -1;

    AUTO_JSON *image = images_find(build->artifacts, DOCKER_IMAGE, err);
    if (!image)
        return -1;
    *cache =
        cache_key(NULL, json_pack("[s, s, I]", build->request->name, json_get_text(image, "digest"),
                                  (json_int_t)from.disk_bytes));

    g_autofree char *stage = cache_stage_name(cache);
    bool cached = !build->request->no_cache && cache_has_stage(build->artifacts, cache);
    from.from = cached ? stage : DOCKER_IMAGE;
    if (build_sandbox_open(&build->sandbox, &from, NULL, build->request->name, err) < 0)
        return capacity_invite_to_wait(build->sandbox.supervisor, 1, err);
    return 0;
}

/* A failed build keeps its cache too, so that the next try begins at the step that failed. */
static int run_and_keep_cache(struct build *build, struct error *err)
{
    struct digest cache;
    struct error later;

    if (open_sandbox(build, &cache, err) < 0 ||
        buildkit_prepare(&build->sandbox, build->request, err) < 0)
        return -1;

    int result = run_with_bases(build, err);
    if (result < 0 && (err->kind == ERROR_CANCELLED || err->kind == ERROR_TIMEOUT))
        return -1;
    if (buildkit_tidy(&build->sandbox, result == 0 ? json_object_get(build->record, "bases") : NULL,
                      &later) < 0 ||
        cache_keep_stage(&build->sandbox, &cache, &later) < 0)
        progress_report(build->sandbox.progress, "the cache was not kept: %s", later.message);
    return result;
}

static json_t *import_result(struct build *build, struct image_request request, struct error *err)
{
    AUTO(scratch_discard) struct scratch work = SCRATCH_NONE;

    progress_report(build->sandbox.progress, "fetching the image from BuildKit");
    if (scratch_create(&work, build->artifacts->home->scratch, err) < 0)
        return NULL;

    AUTO(closep) int archive = request.fd = file_create(work.fd, "image.tar", err);
    if (archive < 0 || buildkit_save(&build->sandbox, archive, err) < 0) {
        error_wrap(err, "fetch the image");
        return NULL;
    }
    build_sandbox_close(&build->sandbox);
    return image_import(build->artifacts, &request, build->sandbox.progress, err);
}

json_t *dockerfile_build(struct supervisor *supervisor, const struct dockerfile_request *request,
                         const struct progress *progress, struct error *err)
{
    AUTO(build_clear)
    struct build build = { .artifacts = supervisor->artifacts,
                           .request = request,
                           .sandbox = { .supervisor = supervisor,
                                        .tenant = api_key_tenant(request->api_key),
                                        .progress = progress } };

    if (start_record(&build, err) < 0)
        return NULL;

    const struct image_request result = { .api_key = request->api_key,
                                          .name = request->name,
                                          .replace = request->replace,
                                          .build = build.record };
    if (image_import_check_name(build.artifacts, &result, err) < 0)
        return NULL;

    json_t *unchanged = request->no_cache ? NULL : find_unchanged(&build);
    if (unchanged || build.login_needed)
        return unchanged ? unchanged : TAKE(build.login_needed);
    if (run_and_keep_cache(&build, err) == 0)
        return import_result(&build, result, err);
    error_wrap(err, "build %s", request->name);
    return TAKE(build.login_needed);
}
