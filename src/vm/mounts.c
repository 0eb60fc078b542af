#include "vm/mounts.h"

#include "base/digest.h"
#include "base/text.h"
#include "proto/protocol.h"
#include "vmm/pmem.h"

#define SMALLEST_DEVICE_BYTES (256 * MIB)

enum { PATH_MAX_BYTES = 1024, KEY_MAX_BYTES = 32 };

char *mounts_check_path(const char *path, struct error *err)
{
    static const char *const reserved[] = { "/dev/", "/proc/", "/run/ramet/", "/sys/" };
    g_autofree char *plain =
        path[0] == '/' ? g_canonicalize_filename(path + strspn(path, "/"), "/") : NULL;
    g_autofree char *folder = g_strconcat(plain, "/", NULL);

    if (!plain || strlen(plain) > PATH_MAX_BYTES) {
        error_set(err, ERROR_INVALID, "'%.200s' is not an absolute path of up to %d bytes", path,
                  PATH_MAX_BYTES);
        return NULL;
    }
    for (size_t i = 0; i < COUNT_OF(reserved); i++) {
        if (!plain[1] || g_str_has_prefix(folder, reserved[i]) ||
            g_str_has_prefix(reserved[i], folder)) {
            error_set(err, ERROR_INVALID, "nothing can be mounted at %s, which the sandbox needs",
                      plain);
            return NULL;
        }
    }
    return TAKE(plain);
}

static bool is_sound(const json_t *mount)
{
    const char *key = json_get_text(mount, "key");
    const char *path = json_get_text(mount, "path");
    int64_t bytes = json_get_int(mount, "device_bytes");
    struct error ignored;
    g_autofree char *plain = path ? mounts_check_path(path, &ignored) : NULL;

    return plain && key && *key && strlen(key) <= KEY_MAX_BYTES &&
           !key[strspn(key, "0123456789abcdef")] && json_get_text(mount, "mode") &&
           digest_is_valid(json_get_text(mount, "digest")) && bytes > 0 &&
           bytes <= PMEM_MAX_BYTES &&
           (json_get_text(mount, "folder") ||
            (json_get_text(mount, "volume") && json_get_text(mount, "serial")));
}

int mounts_check(const json_t *mounts, struct error *err)
{
    if (json_array_size(mounts) > MOUNTS_MAX)
        return error_set(err, ERROR_INVALID, "a sandbox can have up to %d volumes and folders",
                         MOUNTS_MAX);
    for (size_t i = 0; i < json_array_size(mounts); i++)
        if (!is_sound(json_array_get(mounts, i)))
            return error_set(err, ERROR_DAMAGED, "mount %zu is malformed", i + 1);
    if (mounts_device_bytes(mounts) > (uint64_t)PMEM_MAX_BYTES)
        return error_set(err, ERROR_INVALID, "a sandbox's volumes and folders can have up to %ldG",
                         PMEM_MAX_BYTES / (int64_t)GIB);
    return 0;
}

uint64_t mounts_room(const json_t *mount)
{
    return pmem_round((uint64_t)json_get_int(mount, "device_bytes"));
}

uint64_t mounts_device_bytes(const json_t *mounts)
{
    uint64_t needed = 0;
    uint64_t bytes = SMALLEST_DEVICE_BYTES;

    for (size_t i = 0; i < json_array_size(mounts); i++)
        needed += mounts_room(json_array_get(mounts, i));
    while (bytes < needed)
        bytes *= 2;
    return needed ? bytes : 0;
}

bool mount_is_writable(const json_t *mount)
{
    return g_strcmp0(json_get_text(mount, "mode"), "rw") == 0;
}

bool mount_is_held_by(const json_t *mount, const char *sandbox)
{
    return g_strcmp0(json_get_text(mount, "holder"), sandbox) == 0;
}

void mounts_put_request(const json_t *mounts, const char *user, struct writer *args)
{
    uint64_t offset = 0;
    const json_t *mount;
    size_t i;

    put_text(args, user ? user : "");
    json_array_foreach (mounts, i, mount) {
        put_text(args, json_get_text(mount, "key"));
        put_text(args, json_get_text(mount, "path"));
        put_u64(args, offset);
        put_u64(args, mounts_room(mount));
        put_u32(args, (mount_is_writable(mount) ? MOUNT_WRITABLE : 0U) |
                          (json_get_text(mount, "folder") ? MOUNT_OWNED : 0U));
        offset += mounts_room(mount);
    }
}

json_t *mounts_describe(const json_t *mounts, const char *sandbox)
{
    json_t *described = json_array();
    const json_t *mount;
    size_t i;

    json_array_foreach (mounts, i, mount) {
        const char *mode = !mount_is_writable(mount)          ? "ro"
                           : mount_is_held_by(mount, sandbox) ? "rw"
                                                              : "private";

        json_array_append_new(described, json_pack("{s:s*, s:s*, s:s, s:s}", "volume",
                                                   json_get_text(mount, "volume"), "folder",
                                                   json_get_text(mount, "folder"), "path",
                                                   json_get_text(mount, "path"), "mode", mode));
    }
    return described;
}

bool mounts_write_to_volume(const json_t *mounts)
{
    for (size_t i = 0; i < json_array_size(mounts); i++)
        if (mount_is_writable(json_array_get(mounts, i)) &&
            json_get_text(json_array_get(mounts, i), "volume"))
            return true;
    return false;
}
