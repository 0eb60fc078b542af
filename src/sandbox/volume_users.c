#include "sandbox/volume_users.h"

#include "vm/mounts.h"
#include "volume/volumes.h"

/* A sandbox that has asked to write is not the writer until the row says so. */
static const char *mode_of(const json_t *mount, const char *sandbox, const json_t *row)
{
    if (!mount_is_held_by(mount, sandbox))
        return "private";
    if (!mount_is_writable(mount))
        return "ro";
    return g_strcmp0(json_get_text(row, "writer"), sandbox) == 0 ? "rw" : "private";
}

json_t *volume_users_list(const GPtrArray *infos, const json_t *row)
{
    json_t *users = json_array();

    for (guint i = 0; i < infos->len; i++) {
        const struct sandbox_record *record = &((struct sandbox_info *)infos->pdata[i])->record;
        const json_t *mount;
        size_t j;

        if (record->state == SANDBOX_FAILED && !sandbox_record_has_run(record))
            continue;
        json_array_foreach (record->spec.mounts, j, mount)
            if (g_strcmp0(json_get_text(mount, "serial"), json_get_text(row, "serial")) == 0)
                json_array_append_new(users, json_pack("{s:s, s:s?, s:s}", "id", record->id, "name",
                                                       record->name, "mode",
                                                       mode_of(mount, record->id, row)));
    }
    return users;
}

/* `mode` is NULL for any. */
static const json_t *find_user(const json_t *users, const char *mode, const char *except)
{
    const json_t *user;
    size_t i;

    json_array_foreach (users, i, user)
        if ((!mode || strcmp(json_get_text(user, "mode"), mode) == 0) &&
            g_strcmp0(json_get_text(user, "id"), except) != 0)
            return user;
    return NULL;
}

const json_t *volume_users_writer(const json_t *users)
{
    return find_user(users, "rw", NULL);
}

struct refusal {
    const char *mode;
    const char *text;
};

/* `refusals` ends with one that has no text. */
static int refuse(struct supervisor *supervisor, const json_t *row, const char *except,
                  const struct refusal *refusals, struct error *err)
{
    g_autoptr(GPtrArray) infos = supervisor_list_all(supervisor, err);
    AUTO_JSON *users = infos ? volume_users_list(infos, row) : NULL;

    for (const struct refusal *refusal = refusals; users && refusal->text; refusal++) {
        const json_t *user = find_user(users, refusal->mode, except);
        const char *name = json_get_text(user, "name");

        if (user)
            return error_set(err, ERROR_CONFLICT, "the volume '%s' is %s by sandbox %s%s%s%s",
                             json_get_text(row, "name"), refusal->text, json_get_text(user, "id"),
                             name ? " (" : "", name ? name : "", name ? ")" : "");
    }
    return users ? 0 : -1;
}

static const struct refusal for_readers[] = { { "rw", "being written" }, { 0 } };
static const struct refusal for_writers[] = { { "rw", "being written" },
                                              { "ro", "being read" },
                                              { 0 } };

int volume_users_refuse_writer(struct supervisor *supervisor, const json_t *row, const char *except,
                               struct error *err)
{
    return refuse(supervisor, row, except, for_readers, err);
}

struct claim {
    struct supervisor *supervisor;
    const char *sandbox;
    const json_t *mount;
    bool admits;
};

static int claim_volume(json_t *row, void *data, struct error *err)
{
    const struct claim *claim = data;
    bool writes = mount_is_writable(claim->mount);
    const char *writer = json_get_text(row, "writer");

    if (writes ? g_strcmp0(writer, claim->sandbox) == 0 : !writer)
        return 0;
    if (refuse(claim->supervisor, row, claim->sandbox, writes ? for_writers : for_readers, err) < 0)
        return -1;
    /* The writer has ended, and later readers need not look for it. */
    if (!writes) {
        json_object_set_new(row, "writer", json_null());
        return 1;
    }
    if (!claim->admits)
        return 0;
    if (!json_equal(json_object_get(row, "serial"), json_object_get(claim->mount, "serial")) ||
        !json_equal(json_object_get(row, "digest"), json_object_get(claim->mount, "digest")))
        return error_set(err, ERROR_UNAVAILABLE,
                         "the volume '%s' changed as the sandbox started; try again",
                         json_get_text(row, "name"));
    json_object_set_new(row, "writer", json_string(claim->sandbox));
    return 1;
}

static int claim_all(struct supervisor *supervisor, const struct sandbox_record *record,
                     bool admits, struct error *err)
{
    const json_t *mount;
    size_t i;

    json_array_foreach (record->spec.mounts, i, mount) {
        struct claim claim = { supervisor, record->id, mount, admits };

        if (!mount_is_held_by(mount, record->id))
            continue;

        AUTO_JSON *row = volumes_change(supervisor->artifacts, json_get_text(mount, "volume"),
                                        claim_volume, &claim, err);
        if (!row)
            return -1;
    }
    return 0;
}

int volume_users_check(struct supervisor *supervisor, const struct sandbox_record *record,
                       struct error *err)
{
    return claim_all(supervisor, record, false, err);
}

int volume_users_admit(struct supervisor *supervisor, const struct sandbox_record *record,
                       struct error *err)
{
    return claim_all(supervisor, record, true, err);
}

static int check_unused(json_t *row, void *supervisor, struct error *err)
{
    return refuse(supervisor, row, NULL, (const struct refusal[]){ { NULL, "in use" }, { 0 } },
                  err);
}

int volume_users_remove(struct supervisor *supervisor, const char *name, struct error *err)
{
    return volumes_remove(supervisor->artifacts, name, check_unused, supervisor, err);
}
