#include "cluster/keyring.h"

#include "base/file.h"
#include "base/lock.h"
#include "base/text.h"
#include "base/wait.h"
#include "store/store.h"

#include <fcntl.h>

enum { SECRET_MIN_LENGTH = 32, FILE_MAX_BYTES = 4096, ID_BYTES = 16 };

struct keyring {
    int home_dir;
    const char *path;
    const struct identity *_Atomic identity;
    struct keys *_Atomic expected;
    _Atomic int64_t expected_until_ms;

    GMutex lock; /* for the two arrays, and for a change of the three members above */
    GPtrArray *keys;
    GPtrArray *identities;
};

static struct digest random_digits(size_t bytes)
{
    g_autofree char *digits = text_random_hex(bytes);

    return digest_from_text(digits);
}

json_t *identity_to_json(const struct identity *identity)
{
    return json_pack("{s:I, s:s, s:s*, s:O, s:b, s:b, s:s, s:s, s:b}", "format",
                     (json_int_t)identity->format, "id", identity->id.hex, "previous",
                     identity->previous ? identity->previous->secret : NULL, "retired",
                     identity->retired, "plaintext", identity->has_plaintext, "history_kept",
                     identity->history_kept, "manifest_key", identity->manifest_key.hex, "api_key",
                     identity->api_key.hex, "api_key_is_derived", identity->api_key_is_derived);
}

static struct digest read_secret(const json_t *value, const char *member, struct digest fallback)
{
    const char *text = json_get_text(value, member);

    return digest_is_valid(text) ? digest_from_text(text) : fallback;
}

/* Reads all but the keys. A record of format 1 has only the format and the id. */
static void identity_from_json(const json_t *value, struct identity *out)
{
    json_t *retired = json_object_get(value, "retired");

    out->format = json_get_int(value, "format");
    out->id = digest_from_text(json_get_text(value, "id"));
    out->retired = retired ? json_incref(retired) : json_object();
    out->has_plaintext = out->format == 1 || json_get_flag(value, "plaintext");
    out->history_kept = json_get_flag(value, "history_kept");
    out->api_key_is_derived = out->format == 1 || json_get_flag(value, "api_key_is_derived");
    out->manifest_key = read_secret(value, "manifest_key", keys_derive(out->current, "manifests"));
    out->api_key = read_secret(value, "api_key", keys_derive(out->current, "api"));
}

static bool gives_manifest_key(const struct keys *keys, const struct identity *identity)
{
    return keys && strcmp(keys_derive(keys, "manifests").hex, identity->manifest_key.hex) == 0;
}

bool identity_has_key_of_format_1(const struct identity *identity)
{
    return gives_manifest_key(identity->current, identity) ||
           gives_manifest_key(identity->previous, identity);
}

static void identity_free(void *data)
{
    struct identity *identity = data;

    json_decref(identity->retired);
    g_free(identity);
}

/* The caller holds the lock. */
static void install(struct keyring *keyring, const struct identity *identity)
{
    struct identity *copy = g_memdup2(identity, sizeof(*identity));

    g_ptr_array_add(keyring->identities, copy);
    keyring->identity = copy;
    keyring->expected = NULL;
}

/* Returns the keyring's one object for this secret. The caller holds the lock. */
static struct keys *keys_of(struct keyring *keyring, const char *secret, struct error *err)
{
    for (guint i = 0; i < keyring->keys->len; i++)
        if (strcmp(((struct keys *)keyring->keys->pdata[i])->secret, secret) == 0)
            return keyring->keys->pdata[i];

    struct keys *keys = keys_new(secret, err);
    if (keys)
        g_ptr_array_add(keyring->keys, keys);
    return keys;
}

const char *keyring_file_name(const struct keyring *keyring)
{
    return keyring->path ? keyring->path : "RAMET_HOME/" KEYRING_FILE;
}

static char **read_lines(const struct keyring *keyring, struct error *err)
{
    g_autoptr(GBytes) file = keyring->path
                                 ? file_read(AT_FDCWD, keyring->path, FILE_MAX_BYTES, err)
                                 : file_read(keyring->home_dir, KEYRING_FILE, FILE_MAX_BYTES, err);
    g_auto(GStrv) lines = file ? text_lines(file, err) : NULL;

    if (!file && err->errnum == ENOENT)
        error_set(err, ERROR_INVALID,
                  "the cluster key is missing; make one with `openssl rand -hex 32`, and put it in "
                  "%s on every node",
                  keyring_file_name(keyring));
    else if (!lines)
        error_prefix(err, "the cluster key");
    else if (!lines[0] || strlen(lines[0]) < SECRET_MIN_LENGTH)
        error_set(err, ERROR_INVALID,
                  "the key on the first line of %s is shorter than %d characters",
                  keyring_file_name(keyring), SECRET_MIN_LENGTH);
    else
        return TAKE(lines);
    return NULL;
}

/* Returns the keys in the key file, of which there is at least one. The caller holds the lock. */
static GPtrArray *read_keys(struct keyring *keyring, struct error *err)
{
    g_auto(GStrv) lines = read_lines(keyring, err);
    g_autoptr(GPtrArray) found = lines ? g_ptr_array_new() : NULL;

    for (char **line = lines; line && *line; line++) {
        if (strlen(*line) < SECRET_MIN_LENGTH)
            continue;

        struct keys *keys = keys_of(keyring, *line, err);
        if (!keys)
            return NULL;
        g_ptr_array_add(found, keys);
    }
    return TAKE(found);
}

struct keys *keyring_read_first(struct keyring *keyring, struct error *err)
{
    LOCKED(&keyring->lock);
    g_autoptr(GPtrArray) found = read_keys(keyring, err);

    return found ? found->pdata[0] : NULL;
}

struct keyring *keyring_new(int home_dir, const char *path, struct error *err)
{
    AUTO(keyring_freep) struct keyring *keyring = g_new0(struct keyring, 1);

    keyring->home_dir = home_dir;
    keyring->path = path;
    keyring->keys = g_ptr_array_new_with_free_func((GDestroyNotify)keys_free);
    keyring->identities = g_ptr_array_new_with_free_func(identity_free);

    struct keys *first = keyring_read_first(keyring, err);
    if (!first)
        return NULL;
    install(keyring, &(struct identity){ .format = CLUSTER_FORMAT,
                                         .id = random_digits(ID_BYTES),
                                         .current = first,
                                         .retired = json_object(),
                                         .manifest_key = random_digits(BLAKE3_OUT_LEN),
                                         .api_key = random_digits(BLAKE3_OUT_LEN) });
    return TAKE(keyring);
}

void keyring_free(struct keyring *keyring)
{
    g_ptr_array_unref(keyring->identities);
    g_ptr_array_unref(keyring->keys);
    g_free(keyring);
}

const struct identity *keyring_identity(const struct keyring *keyring)
{
    return keyring->identity;
}

/* Opens the record, and sets `*opener`. A retired key that is still in the file opens nothing. */
static json_t *open_record(struct keyring *keyring, GBytes *sealed, struct keys **opener,
                           struct error *err)
{
    const struct identity *known = keyring->identity;
    json_t *value = keys_unseal_json(*opener = known->current, CLUSTER_IDENTITY, sealed, err);
    g_autoptr(GPtrArray) found = value ? NULL : read_keys(keyring, err);

    for (guint i = 0; found && i < found->len && !value; i++) {
        *opener = found->pdata[i];
        if (!json_object_get(known->retired, (*opener)->fingerprint.hex))
            value = keys_unseal_json(*opener, CLUSTER_IDENTITY, sealed, err);
    }
    if (found && !value)
        error_set(err, ERROR_DAMAGED,
                  "etcd's data is under another cluster key than those in %s, or is damaged; put "
                  "the key that the cluster uses now on a line of that file",
                  keyring_file_name(keyring));
    return value;
}

/* `found` has the keys of the record, whose value is `value`. */
static int check_record(const struct identity *known, const struct identity *found,
                        const json_t *value, struct error *err)
{
    if (json_get_int(value, "format") == CLUSTER_FORMAT &&
        !digest_is_valid(json_get_text(value, "manifest_key")))
        return error_set(err, ERROR_UNSUPPORTED,
                         "a development build made this cluster, whose data this ramet cannot "
                         "read; choose another name and an empty folder of S3 under [cluster]");
    /* The record from the middle of a change opens under the current key for ever. */
    if (known->revision && found->current == known->current && found->previous &&
        found->previous != known->previous)
        return error_set(err, ERROR_DAMAGED,
                         "an earlier value of `" CLUSTER_IDENTITY "` has been put back in etcd, "
                         "and it has a retired key; change etcd's credentials, and restore etcd");
    return 0;
}

int keyring_adopt(struct keyring *keyring, GBytes *sealed, int64_t revision, struct error *err)
{
    struct identity identity = { .revision = revision };

    LOCKED(&keyring->lock);
    if (revision <= keyring_identity(keyring)->revision)
        return 0;

    AUTO_JSON *value = open_record(keyring, sealed, &identity.current, err);
    const char *previous = json_get_text(value, "previous");
    if (!value || (previous && !(identity.previous = keys_of(keyring, previous, err))) ||
        check_record(keyring->identity, &identity, value, err) < 0)
        return -1;
    identity_from_json(value, &identity);
    install(keyring, &identity);
    return 0;
}

int keyring_expect(struct keyring *keyring, const char *fingerprint, int64_t life_ms,
                   struct error *err)
{
    LOCKED(&keyring->lock);
    g_autoptr(GPtrArray) found = read_keys(keyring, err);

    if (!found)
        return -1;
    if (json_object_get(keyring_identity(keyring)->retired, fingerprint))
        return error_set(err, ERROR_INVALID, "the new key is an earlier key of this cluster");
    for (guint i = 0; i < found->len; i++) {
        if (strcmp(((struct keys *)found->pdata[i])->fingerprint.hex, fingerprint) == 0) {
            keyring->expected = found->pdata[i];
            keyring->expected_until_ms = clock_monotonic_ms() + life_ms;
            return 0;
        }
    }
    return error_set(err, ERROR_CONFLICT, "the new key is not in %s yet",
                     keyring_file_name(keyring));
}

struct peer_keys keyring_peer_keys(const struct keyring *keyring)
{
    /* This is read before the identity, since install clears it last. */
    const struct keys *expected =
        clock_monotonic_ms() < keyring->expected_until_ms ? keyring->expected : NULL;
    const struct identity *identity = keyring->identity;

    return (struct peer_keys){ { identity->current, identity->previous, expected } };
}

bool keyring_accepts_peer(const struct keyring *keyring, const char *secret)
{
    const struct peer_keys keys = keyring_peer_keys(keyring);

    for (size_t i = 0; i < COUNT_OF(keys.each); i++)
        if (keys.each[i] && digest_secret_matches(secret, keys.each[i]->peer.hex))
            return true;
    return false;
}

struct keys *keyring_begin_write(const struct keyring *keyring)
{
    for (;;) {
        struct keys *keys = keyring_identity(keyring)->current;

        keys->writers++;
        if (keys == keyring_identity(keyring)->current)
            return keys;
        keys->writers--;
    }
}

void keyring_end_write(struct keys *keys)
{
    keys->writers--;
}
