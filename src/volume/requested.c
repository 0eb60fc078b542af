#include "volume/requested.h"

#include "artifacts/visibility.h"
#include "base/tenant.h"
#include "base/text.h"
#include "vm/mounts.h"
#include "volume/files.h"
#include "volume/folders.h"

enum { KEY_BYTES = 8 };

static json_t *find_volume(struct artifacts *artifacts, const struct api_key *api_key,
                           const char *name, bool read_only, struct error *err)
{
    g_autofree char *stored = visibility_resolve_volume(artifacts, api_key, name, err);
    AUTO_JSON *row = stored ? volume_files_find_mountable(artifacts, stored, err) : NULL;

    if (!row && err->kind == ERROR_NOT_FOUND)
        error_set(err, ERROR_NOT_FOUND,
                  "there is no volume named '%.100s'; see: ramet volume create", name);
    if (row && api_key && !read_only && !tenant_owns(api_key->name, stored)) {
        error_set(err, ERROR_FORBIDDEN,
                  "the volume '%s' is shared, so it can only be mounted read-only", name);
        return NULL;
    }
    return TAKE(row);
}

static json_t *resolve_one(struct artifacts *artifacts, const struct api_key *api_key,
                           const json_t *asked, const char *holder, struct error *err)
{
    const char *name = NULL;
    const char *folder = NULL;
    const char *folder_key = "";
    const char *digest = "";
    const char *path = NULL;
    bool read_only = false;

    if (json_field_text(asked, "name", &name, err) < 0 ||
        json_field_text(asked, "folder", &folder, err) < 0 ||
        json_field_text(asked, "key", &folder_key, err) < 0 ||
        json_field_text(asked, "digest", &digest, err) < 0 ||
        json_field_text(asked, "path", &path, err) < 0 ||
        json_field_flag(asked, "readOnly", &read_only, err) < 0)
        return NULL;
    if (!path || !name == !folder || (folder && strlen(folder) > PATH_MAX)) {
        error_set(err, ERROR_INVALID, "each of volumeMounts needs a name and a path");
        return NULL;
    }

    g_autofree char *plain = mounts_check_path(path, err);
    g_autofree char *key = text_random_hex(KEY_BYTES);
    const struct digest copy = tenant_digest(api_key_tenant(api_key), folder_key);
    AUTO_JSON *found = !plain ? NULL
                       : name ? find_volume(artifacts, api_key, name, read_only, err)
                              : folders_find(artifacts, copy.hex, digest, err);
    if (!found)
        return NULL;

    /* A shared volume is read as it was last committed, so no tenant can keep its writer out. */
    const char *volume = json_get_text(found, "name");
    bool holds = name && (!api_key || tenant_owns(api_key->name, volume));
    return json_pack("{s:s, s:s, s:s, s:O, s:O, s:s*, s:s*, s:s*, s:s*}", "path", plain, "mode",
                     read_only ? "ro" : "rw", "key", key, "digest",
                     json_object_get(found, "digest"), "device_bytes",
                     json_object_get(found, "device_bytes"), "volume", name ? volume : NULL,
                     "serial", json_get_text(found, "serial"), "holder", holds ? holder : NULL,
                     "folder", folder);
}

static int insert(json_t *mounts, json_t *mount, struct error *err)
{
    const char *path = json_get_text(mount, "path");
    const char *volume = json_get_text(mount, "volume");
    const json_t *other;
    size_t place = 0;
    size_t i;

    json_array_foreach (mounts, i, other) {
        int order = strcmp(json_get_text(other, "path"), path);

        if (order == 0)
            return error_set(err, ERROR_INVALID, "two things would be mounted at %s", path);
        if (volume && g_strcmp0(volume, json_get_text(other, "volume")) == 0)
            return error_set(err, ERROR_INVALID, "the volume '%s' is named twice", volume);
        place += order < 0;
    }
    return json_array_insert(mounts, place, mount);
}

json_t *requested_resolve(struct artifacts *artifacts, const struct api_key *api_key,
                          const json_t *asked, const char *holder, struct error *err)
{
    AUTO_JSON *mounts = json_array();

    if (asked && !json_is_null(asked) && !json_is_array(asked)) {
        error_set(err, ERROR_INVALID, "volumeMounts must be an array");
        return NULL;
    }
    for (size_t i = 0; i < json_array_size(asked); i++) {
        AUTO_JSON *mount = resolve_one(artifacts, api_key, json_array_get(asked, i), holder, err);

        if (!mount || insert(mounts, mount, err) < 0 || mounts_check(mounts, err) < 0)
            return NULL;
    }
    return TAKE(mounts);
}
