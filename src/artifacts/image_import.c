#include "artifacts/image_import.h"

#include "artifacts/gc.h"
#include "artifacts/images.h"
#include "artifacts/kernels.h"
#include "artifacts/snapshots.h"
#include "artifacts/visibility.h"
#include "base/lock.h"
#include "base/tenant.h"
#include "base/text.h"
#include "image/oci/assemble.h"
#include "image/oci/local.h"
#include "image/oci/registry.h"
#include "store/downloads.h"

#define BUILT "Dockerfile" /* the source of each image that a build has made */

struct import {
    struct artifacts *artifacts;
    const struct image_request *request;
    const struct progress *progress;
    struct scratch work;
    struct scratch arrived; /* downloads, which join the cache only if the import succeeds */
    struct budget budget;
    struct reference reference;
    struct registry_access access;
    struct recipe recipe;
    struct source *source;
    char *proxy;
    char *origin; /* as `image ls` shows it; NULL for an upload */
    char *name;
};

static void import_clear(struct import *import)
{
    g_clear_pointer(&import->source, source_free);
    recipe_clear(&import->recipe);
    reference_clear(&import->reference);
    scratch_discard(&import->arrived);
    scratch_discard(&import->work);
    g_free(import->proxy);
    g_free(import->origin);
    g_free(import->name);
}

/* Returns the rows of the images whose contents the importer may have anyway. */
static json_t *usable_images(const struct import *import)
{
    const struct api_key *key = import->request->api_key;
    struct error ignored;
    json_t *rows = visibility_list(import->artifacts, key, CATALOG_IMAGES, &ignored);

    /* The administrator sees tenants' images, but must not be handed what a tenant has chosen. */
    for (size_t i = key ? 0 : json_array_size(rows); i-- > 0;)
        if (!tenant_owns(NULL, json_get_text(json_array_get(rows, i), "name")))
            json_array_remove(rows, i);
    return rows;
}

/* Returns the row of the newest image from the same source whose files are undamaged. */
static json_t *find_earlier(const struct import *import)
{
    struct artifacts *artifacts = import->artifacts;
    const char *source = import->origin;
    AUTO_JSON *rows = source ? usable_images(import) : NULL;
    json_t *newest = NULL;
    json_t *row;
    size_t i;

    json_array_foreach (rows, i, row)
        if (g_strcmp0(json_get_text(row, "source"), source) == 0 &&
            (!newest || json_get_int(row, "added_ms") > json_get_int(newest, "added_ms")) &&
            images_is_whole(artifacts, row))
            newest = row;
    return json_incref(newest);
}

/* Importing from the same source again updates the image, and is not a name clash. */
static int check_name(const struct import *import, struct error *err)
{
    struct artifacts *artifacts = import->artifacts;
    const char *name = import->name;
    const char *option = import->request->build ? "--tag" : "--name";

    if (snapshots_check_form("the image's name", name, err) < 0)
        return error_set(err, ERROR_INVALID, "%s; choose one with %s", err->message, option);

    AUTO_JSON *snapshot = snapshots_find(artifacts, name, err);
    AUTO_JSON *image = catalog_get(artifacts->catalog, CATALOG_IMAGES, name, err);
    if (snapshot || strcmp(tenant_unqualified(name), DEFAULT_IMAGE) == 0)
        return error_set(err, ERROR_CONFLICT, "the name '%s' belongs to %s; choose another with %s",
                         name, snapshot ? "a snapshot" : "ramet's own image", option);
    if (image && !import->request->replace &&
        (!import->origin || g_strcmp0(import->origin, json_get_text(image, "source")) != 0))
        return error_set(err, ERROR_CONFLICT, "another image is named '%s'; pass %s or --replace",
                         name, option);
    return 0;
}

/* Takes ownership of `suggested`. */
static int choose_name(struct import *import, char *suggested, struct error *err)
{
    const struct image_request *request = import->request;
    const char *tenant = api_key_tenant(request->api_key);
    g_autofree char *owned = suggested;
    g_autofree char *chosen =
        request->name ? g_strdup(request->name) : tenant_new_name(tenant, owned);

    import->name = snapshots_plain_name(chosen);
    if (request->only_for_use && !request->name &&
        (request->as_base || check_name(import, err) < 0)) {
        g_autofree char *unique =
            g_strdup_printf("%.*s-%.12s", (int)MIN(strcspn(owned, ":"), 40), owned,
                            digest_of(import->origin, strlen(import->origin)).hex);

        g_free(import->name);
        import->name = tenant_qualify(tenant, unique);
    }
    return check_name(import, err);
}

/* Points a Docker Hub reference at the configured mirror, which must not get the login. */
static int use_mirror(struct import *import, struct error *err)
{
    const char *mirror = import->artifacts->config->mirror;

    if (import->reference.registry || !mirror || !*mirror)
        return 0;

    g_autofree char *mirrored =
        g_strconcat(mirror, g_str_has_suffix(mirror, "/") ? "" : "/", import->origin, NULL);
    import->access.login = NULL;
    reference_clear(&import->reference);
    if (reference_parse(mirrored, &import->reference, err) < 0 || !import->reference.registry)
        return error_set(
            err, ERROR_INVALID,
            "mirror under [images] in config.ini must be HOST[:PORT][/PATH], and not '%.200s'",
            mirror);
    return 0;
}

/* The list applies to the reference as it is given. The mirror is the operator's own choice. */
static int check_registry(const struct import *import, struct error *err)
{
    const struct reference *reference = &import->reference;
    const struct api_key *key = import->request->api_key;
    g_autofree char *host =
        g_ascii_strdown(reference->registry ? reference->registry : DOCKER_HUB, -1);

    for (size_t i = 0; key && i < json_array_size(key->registries); i++) {
        g_autofree char *pattern =
            g_ascii_strdown(json_string_value(json_array_get(key->registries, i)), -1);

        if (g_pattern_match_simple(pattern, host) || reference_registry_is(reference, pattern))
            return 0;
    }
    return key ? error_set(err, ERROR_FORBIDDEN, "the key '%s' may not use the registry %s",
                           key->name, host)
               : 0;
}

static int open_registry(struct import *import, struct error *err)
{
    struct artifacts *artifacts = import->artifacts;
    GUri *proxy = artifacts->config->network->proxy;

    import->proxy = proxy ? g_uri_to_string(proxy) : NULL;
    import->access = (struct registry_access){
        .route = { .proxy = import->proxy,
                   .authorities = import->request->authorities,
                   .any_range = artifacts->config->redirect_hosts,
                   .goes_on = budget_goes_on,
                   .data = &import->budget },
        .reference = &import->reference,
        .login = import->request->login,
        .progress = import->progress,
        .store = artifacts->store,
        .owner = api_key_tenant(import->request->api_key),
        .cache = artifacts->home->downloads,
        .arrived = import->arrived.fd,
    };
    if (check_registry(import, err) < 0 ||
        choose_name(import, reference_local_name(&import->reference), err) < 0 ||
        use_mirror(import, err) < 0)
        return -1;
    progress_report(import->progress, "asking for %s", import->origin);
    import->source = registry_source_open(&import->access, &import->recipe, err);
    return import->source ? 0 : -1;
}

/* Derives a name from the reference inside the archive, or else from the file's name. */
static char *suggest_name(const struct import *import)
{
    AUTO(reference_clear) struct reference inner = { 0 };
    struct error ignored;

    if (import->recipe.name && reference_parse(import->recipe.name, &inner, &ignored) == 0)
        return reference_local_name(&inner);
    if (!import->request->path)
        return g_strdup("");

    g_autofree char *file = g_path_get_basename(import->request->path);
    g_autoptr(GRegex) ending =
        g_regex_new("(\\.(tar|tgz|gz|zst|zstd|xz|oci))+$", G_REGEX_RAW, 0, NULL);
    g_autofree char *stem = g_regex_replace_literal(ending, file, -1, 0, "", 0, NULL);
    return g_strjoin(":", stem, import->request->choice, NULL);
}

static int open_local(struct import *import, struct error *err)
{
    const struct image_request *request = import->request;

    import->origin = request->path    ? g_strjoin(":", request->path, request->choice, NULL)
                     : request->build ? g_strdup(BUILT)
                                      : NULL;
    if (request->name && choose_name(import, NULL, err) < 0)
        return -1;
    import->source =
        local_source_open(request->fd, request->choice, &import->budget, &import->recipe, err);
    if (!import->source)
        return -1;
    return request->name ? 0 : choose_name(import, suggest_name(import), err);
}

/* Maps the digests of the container layers that earlier imports have stored to their files. */
static json_t *known_layers(const struct import *import)
{
    AUTO_JSON *rows = usable_images(import);
    json_t *known = json_object();
    json_t *row;
    size_t i;

    json_array_foreach (rows, i, row)
        json_object_update(known, json_object_get(row, "layers"));
    return known;
}

static json_t *store(struct import *import, struct error *err)
{
    struct artifacts *artifacts = import->artifacts;
    AUTO_JSON *row = source_defaults(import->recipe.config, err);
    AUTO_JSON *known = known_layers(import);
    struct digest head;

    STORE_SCOPE(artifacts->store);
    json_t *layers = row ? assemble_image(import->source, import->recipe.layers, known,
                                          json_get_text(row, "cwd"), &import->budget,
                                          import->progress, &head, err)
                         : NULL;
    if (!layers)
        return NULL;
    json_object_update_new(row, json_pack("{s:s, s:s?, s:s?, s:O*, s:s, s:o}", "name", import->name,
                                          "source", import->origin, "source_digest",
                                          import->recipe.identity, "build", import->request->build,
                                          "digest", head.hex, "layers", layers));

    LOCKED(&artifacts->files_lock);
    g_mutex_lock(&artifacts->names_lock);
    int result =
        check_name(import, err) < 0 ? -1 : images_put(artifacts, import->work.fd, row, err);
    g_mutex_unlock(&artifacts->names_lock);
    gc_sweep_files(artifacts);
    return result < 0 ? NULL : images_describe(row);
}

static json_t *run(struct import *import, struct error *err)
{
    const struct image_request *request = import->request;
    struct artifacts *artifacts = import->artifacts;

    if (request->reference) {
        if (reference_parse(request->reference, &import->reference, err) < 0)
            return NULL;
        import->origin = reference_text(&import->reference);
    }

    AUTO_JSON *earlier = request->only_for_use && !request->refresh ? find_earlier(import) : NULL;
    if (earlier)
        return images_describe(earlier);
    if (scratch_create(&import->work, artifacts->home->scratch, err) < 0 ||
        scratch_create(&import->arrived, import->work.fd, err) < 0)
        return NULL;
    import->budget.scratch = import->work.fd;

    json_t *image = (request->reference ? open_registry : open_local)(import, err) < 0
                        ? NULL
                        : store(import, err);
    if (image)
        downloads_keep(artifacts->store, import->arrived.fd);
    return image;
}

json_t *image_import(struct artifacts *artifacts, const struct image_request *request,
                     const struct progress *progress, struct error *err)
{
    AUTO(import_clear)
    struct import import = {
        .artifacts = artifacts,
        .request = request,
        .progress = progress,
        .work = SCRATCH_NONE,
        .arrived = SCRATCH_NONE,
        .budget = { .store = artifacts->store, .hangup_fd = progress->hangup_fd },
    };
    json_t *image = run(&import, err);

    if (!image)
        error_wrap(err, "import %s", import.origin ? import.origin : "the image");
    return image;
}

int image_import_check_name(struct artifacts *artifacts, const struct image_request *request,
                            struct error *err)
{
    g_autofree char *name = snapshots_plain_name(request->name);
    const struct import import = {
        .artifacts = artifacts, .request = request, .origin = BUILT, .name = name
    };

    return check_name(&import, err);
}
