#include "image/oci/source.h"

#include "base/io.h"

enum { INDEX_MAX_DEPTH = 4, ENV_MAX_BYTES = 128 * 1024, COMMANDS_MAX_BYTES = 128 * 1024 };

void source_free(struct source *source)
{
    source->free(source);
}

void recipe_clear(struct recipe *recipe)
{
    json_decref(recipe->layers);
    json_decref(recipe->config);
    g_free(recipe->identity);
    g_free(recipe->name);
}

json_t *source_read_document(const struct blob *blob, struct error *err)
{
    g_autofree char *text = blob->size <= DOCUMENT_MAX_BYTES ? g_malloc0(blob->size + 1) : NULL;
    json_error_t problem;

    if (!text) {
        error_set(err, ERROR_LIMIT, "it is over the limit of %d bytes", DOCUMENT_MAX_BYTES);
        return NULL;
    }
    io_pread_all(blob->fd, text, blob->size, blob->offset);

    json_t *document = json_loadb(text, blob->size, JSON_ALLOW_NUL, &problem);
    if (!document)
        error_set(err, ERROR_INVALID, "it is not JSON: %s", problem.text);
    return document;
}

static int check_descriptor(const json_t *descriptor, struct error *err)
{
    const json_t *size = json_object_get(descriptor, "size");

    if (checksum_is_valid(json_get_text(descriptor, "digest")) && json_is_integer(size) &&
        json_integer_value(size) >= 0)
        return 0;
    return error_set(err, ERROR_INVALID,
                     "it is not described by a size and a sha256 or sha512 digest");
}

static json_t *read_named(struct source *source, const json_t *descriptor, bool is_manifest,
                          struct error *err)
{
    AUTO(blob_close) struct blob blob = BLOB_NONE;
    json_t *document = NULL;

    if (json_get_int(descriptor, "size") > DOCUMENT_MAX_BYTES)
        error_set(err, ERROR_LIMIT, "it is over the limit of %d bytes", DOCUMENT_MAX_BYTES);
    else if (check_descriptor(descriptor, err) == 0 &&
             source->open(source, descriptor, is_manifest, &blob, err) == 0)
        document = source_read_document(&blob, err);
    if (!document)
        error_wrap(err, is_manifest ? "the manifest" : "the configuration");
    return document;
}

static char *platform_name(const json_t *platform)
{
    const char *system = json_get_text(platform, "os");
    const char *architecture = json_get_text(platform, "architecture");

    return g_strdup_printf("%.32s/%.32s", system ? system : "linux",
                           architecture ? architecture : "amd64");
}

/*
 * Prefers the lowest variant, which runs on the most CPUs. A manifest that names no platform comes
 * last, and its configuration is checked later.
 */
static const json_t *choose_platform(const json_t *manifests, struct error *err)
{
    g_autoptr(GString) others = g_string_new(NULL);
    const char *best_variant = NULL;
    const json_t *best = NULL;
    const json_t *descriptor;
    size_t i;

    json_array_foreach (manifests, i, descriptor) {
        const json_t *platform = json_object_get(descriptor, "platform");
        const char *variant = !platform ? "~" : json_get_text(platform, "variant");
        g_autofree char *name = platform_name(platform);

        if (strcmp(name, "linux/amd64") == 0 && (!best || g_strcmp0(variant, best_variant) < 0)) {
            best = descriptor;
            best_variant = variant;
        } else if (others->len < 400 && !strstr(others->str, name) && !strstr(name, "unknown")) {
            g_string_append_printf(others, "%s%s", others->len ? ", " : "", name);
        }
    }
    if (!best)
        error_set(err, ERROR_UNSUPPORTED, "ramet needs linux/amd64, and the image is for %s",
                  others->len ? others->str : "no platform");
    return best;
}

static int check_layers(const json_t *layers, struct error *err)
{
    const json_t *layer;
    size_t i;

    json_array_foreach (layers, i, layer) {
        const char *type = json_get_text(layer, "mediaType");

        if (check_descriptor(layer, err) < 0)
            return error_wrap(err, "layer %zu", i + 1);
        if (type && !g_regex_match_simple("\\.(layer|rootfs)\\..*tar([.+](gzip|zstd))?$", type,
                                          G_REGEX_RAW, 0))
            return error_set(err, ERROR_UNSUPPORTED,
                             "layer %zu is of the type %.100s, and not a tar archive", i + 1, type);
    }
    return 0;
}

int source_resolve(struct source *source, const json_t *document, const char *identity,
                   struct recipe *out, struct error *err)
{
    AUTO_JSON *current = json_incref((json_t *)document);

    out->identity = g_strdup(identity);
    for (int depth = 0; json_is_array(json_object_get(current, "manifests")); depth++) {
        AUTO_JSON *index = TAKE(current);
        const json_t *chosen = choose_platform(json_object_get(index, "manifests"), err);

        if (depth == INDEX_MAX_DEPTH)
            return error_set(err, ERROR_LIMIT, "its indexes are nested more than %d deep",
                             INDEX_MAX_DEPTH);
        if (!chosen || !(current = read_named(source, chosen, true, err)))
            return -1;
        g_free(out->identity);
        out->identity = g_strdup(json_get_text(chosen, "digest"));
    }
    if (json_get_int(current, "schemaVersion") != 2 || !json_object_get(current, "config"))
        return error_set(err, ERROR_UNSUPPORTED,
                         "its manifest is neither OCI's nor Docker's of schema 2");
    out->layers = json_is_array(json_object_get(current, "layers"))
                      ? json_incref(json_object_get(current, "layers"))
                      : json_array();
    if (check_layers(out->layers, err) < 0)
        return -1;
    out->config = read_named(source, json_object_get(current, "config"), false, err);
    return out->config ? 0 : -1;
}

static int read_variables(const json_t *entries, json_t *env, struct error *err)
{
    for (size_t i = 0; i < json_array_size(entries); i++) {
        g_auto(GStrv) parts = g_strsplit(json_string_value(json_array_get(entries, i)), "=", 2);

        if (parts[0] && parts[0][0] && parts[1])
            json_object_set_new(env, parts[0], json_string(parts[1]));
    }
    if (json_dumpb(env, NULL, 0, JSON_COMPACT) > ENV_MAX_BYTES)
        return error_set(err, ERROR_LIMIT, "its variables are over the limit of %d bytes",
                         ENV_MAX_BYTES);
    return 0;
}

int source_check_commands(const json_t *inner, struct error *err)
{
    json_t *healthcheck = NULL;
    json_t *entrypoint = NULL;
    json_t *command = NULL;
    json_t *test = NULL;

    if (json_field_texts(inner, "Entrypoint", &entrypoint, err) < 0 ||
        json_field_texts(inner, "Cmd", &command, err) < 0 ||
        json_field_object(inner, "Healthcheck", &healthcheck, err) < 0 ||
        json_field_texts(healthcheck, "Test", &test, err) < 0)
        return -1;

    AUTO_JSON *all = json_pack("[O*, O*, O*]", entrypoint, command, healthcheck);
    if (json_dumpb(all, NULL, 0, JSON_COMPACT) > COMMANDS_MAX_BYTES)
        return error_set(err, ERROR_LIMIT, "its commands are over the limit of %d bytes",
                         COMMANDS_MAX_BYTES);
    return 0;
}

json_t *source_defaults(const json_t *config, struct error *err)
{
    g_autofree char *platform = platform_name(config);
    AUTO_JSON *env = json_object();
    json_t *variables = NULL;
    json_t *inner = NULL;
    const char *user = "";
    const char *cwd = "";

    if (strcmp(platform, "linux/amd64") != 0) {
        error_set(err, ERROR_UNSUPPORTED, "ramet needs linux/amd64, and the image is for %s",
                  platform);
        return NULL;
    }
    if (json_field_object(config, "config", &inner, err) < 0 ||
        json_field_texts(inner, "Env", &variables, err) < 0 ||
        json_field_text(inner, "User", &user, err) < 0 ||
        json_field_text(inner, "WorkingDir", &cwd, err) < 0 ||
        source_check_commands(inner, err) < 0 || read_variables(variables, env, err) < 0) {
        error_wrap(err, "the configuration");
        return NULL;
    }

    g_autofree char *absolute = *cwd ? g_canonicalize_filename(cwd, "/") : NULL;
    /* The catalog could not read a NUL back, as a label may have. The rest is then left out. */
    g_autofree char *text = inner ? json_encode(inner, 0) : NULL;
    json_t *kept = text ? json_loads(text, 0, NULL) : NULL;
    return json_pack("{s:s?, s:s?, s:O, s:o}", "user", *user ? user : NULL, "cwd", absolute, "env",
                     env, "config", kept ? kept : json_object());
}
