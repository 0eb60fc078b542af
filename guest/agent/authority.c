#include "guest/agent/authority.h"

#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/folders.h"
#include "guest/agent/identity.h"
#include "proto/protocol.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#define BUNDLE_FILE AUTHORITY_DIR "/bundle.pem"
#define PARTIAL_BUNDLE_FILE BUNDLE_FILE ".part"
#define ANCHOR_NAME "/ramet-authority.crt"
#define FIRST_ANCHOR_DIR "/usr/local/share/ca-certificates"
#define PYTHONS_DIR "/usr/local/lib"
#define PYTHON_PREFIX "python3"

enum { FILE_MAX_BYTES = 4 * 1024 * 1024 };

/*
 * A distribution makes its bundle anew from these folders. The first always gets the certificate,
 * and so tells a later boot what to take out of the bundles.
 */
static const char *const anchor_dirs[] = {
    FIRST_ANCHOR_DIR,                           /* Debian, Ubuntu and Alpine */
    "/etc/pki/ca-trust/source/anchors",         /* Fedora and Red Hat */
    "/etc/pki/trust/anchors",                   /* SUSE */
    "/etc/ca-certificates/trust-source/anchors" /* Arch */
};

static const char *const system_bundles[] = {
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
};

static const char *const certifi_bundles[] = {
    "site-packages/certifi/cacert.pem",
    "site-packages/pip/_vendor/certifi/cacert.pem",
    "dist-packages/certifi/cacert.pem",
    "dist-packages/pip/_vendor/certifi/cacert.pem",
};

static const char *const variables[] = {
    "SSL_CERT_FILE=" BUNDLE_FILE,
    "REQUESTS_CA_BUNDLE=" BUNDLE_FILE,
    "NODE_EXTRA_CA_CERTS=" AUTHORITY_FILE,
};

static char *given;      /* The certificate that this boot was last given, or NULL. */
static bool lacks_roots; /* The bundle with that certificate still waits for the host's roots. */

/* Returns a new string, or NULL unless the path is a regular file on the root's own filesystem. */
static char *read_text(const char *path)
{
    AUTO(closep) int fd = folders_open_in_root(path, O_RDONLY | O_NONBLOCK);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) ||
        status.st_size > FILE_MAX_BYTES)
        return NULL;

    AUTO(freep) char *text = calloc((size_t)status.st_size + 1, 1);
    return text && io_read_all(fd, text, (size_t)status.st_size) == status.st_size &&
                   strlen(text) == (size_t)status.st_size
               ? TAKE(text)
               : NULL;
}

static int add_to(const char *path, char *text, const char *certificate, struct error *err)
{
    size_t size = strlen(text);

    if (strstr(text, certificate))
        return 0;

    AUTO(closep) int fd = folders_open_in_root(path, O_WRONLY | O_APPEND);
    if (fd >= 0 && io_write_all(fd, "\n", text[size - 1] != '\n') == 0 &&
        io_write_all(fd, certificate, strlen(certificate)) == 0)
        return 0;

    /* Half a certificate, as on a full disk, would make OpenSSL refuse the whole bundle. */
    int failure = errno;
    if (fd >= 0 && ftruncate(fd, (off_t)size) < 0)
        failure = errno;
    return error_sys(err, failure, "write %s", path);
}

/* Returns whether `text` had the certificate. */
static bool cut_out(char *text, const char *certificate)
{
    char *first = strstr(text, certificate);

    for (char *at = first; at; at = strstr(at, certificate))
        memmove(at, at + strlen(certificate), strlen(at + strlen(certificate)) + 1);
    return first;
}

static int remove_from(const char *path, char *text, const char *certificate, struct error *err)
{
    if (!cut_out(text, certificate))
        return 0;

    AUTO(closep) int fd = folders_open_in_root(path, O_WRONLY);
    if (fd < 0 || io_write_all(fd, text, strlen(text)) < 0 ||
        ftruncate(fd, (off_t)strlen(text)) < 0)
        return error_sys(err, errno, "write %s", path);
    return 0;
}

/* Returns 1 if the bundle exists, 0 if not, and -1 on a failure. */
static int edit_bundle(__typeof__(add_to) *edit, const char *path, const char *certificate,
                       struct error *err)
{
    AUTO(freep) char *text = read_text(path);

    if (!text || !*text)
        return 0;
    return edit(path, text, certificate, err) < 0 ? -1 : 1;
}

/* glob would enter mounts, and wait there for a FUSE server that is frozen. */
static int edit_certifi(__typeof__(add_to) *edit, const char *certificate, struct error *err)
{
    int fd = folders_open_in_root(PYTHONS_DIR, O_RDONLY | O_DIRECTORY);
    AUTO(closedirp) DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    char path[PATH_MAX];

    if (!dir)
        closep(&fd);
    for (const struct dirent *entry; dir && (entry = readdir(dir));) {
        if (strncmp(entry->d_name, PYTHON_PREFIX, strlen(PYTHON_PREFIX)) != 0)
            continue;
        for (size_t i = 0; i < COUNT_OF(certifi_bundles); i++) {
            snprintf(path, sizeof(path), PYTHONS_DIR "/%s/%s", entry->d_name, certifi_bundles[i]);
            if (edit_bundle(edit, path, certificate, err) < 0)
                return -1;
        }
    }
    return 0;
}

/* Edits each bundle that exists. Sets `*first` to the image's own, if it has one. */
static int edit_bundles(__typeof__(add_to) *edit, const char *certificate, const char **first,
                        struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(system_bundles); i++) {
        int found = edit_bundle(edit, system_bundles[i], certificate, err);

        if (found < 0)
            return -1;
        if (found && !*first)
            *first = system_bundles[i];
    }
    return edit_certifi(edit, certificate, err);
}

static int write_anchors(const char *certificate, struct error *err)
{
    if (*certificate)
        folders_make_in_root(FIRST_ANCHOR_DIR);
    for (size_t i = 0; i < COUNT_OF(anchor_dirs); i++) {
        AUTO(closep) int dir = folders_open_in_root(anchor_dirs[i], O_PATH | O_DIRECTORY);
        char path[PATH_MAX];

        snprintf(path, sizeof(path), "%s" ANCHOR_NAME, anchor_dirs[i]);
        if (dir >= 0 && !*certificate)
            unlink(path);
        else if (dir >= 0 && identity_rewrite(path, certificate, "", 0644, err) < 0)
            return -1;
    }
    return 0;
}

/* This is for programs that the agent does not start, or has started earlier. */
static int write_variables(struct error *err)
{
    AUTO(writer_clear) struct writer lines = { 0 };

    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        put_raw(&lines, variables[i], strlen(variables[i]));
        put_u8(&lines, '\n');
    }
    put_u8(&lines, '\0');
    return identity_rewrite(AUTHORITY_DIR "/environment", (const char *)lines.data, "", 0644, err);
}

/* No variable names the bundle until it is whole. */
static int publish_bundle(struct error *err)
{
    if (rename(PARTIAL_BUNDLE_FILE, BUNDLE_FILE) < 0)
        return error_sys(err, errno, "create " BUNDLE_FILE);
    return write_variables(err);
}

/* The bundle is a link if possible, so that it follows what the workload adds to the image's. */
static int write_own_files(const char *certificate, const char *system_bundle, struct error *err)
{
    folders_make(AUTHORITY_DIR);
    unlink(PARTIAL_BUNDLE_FILE);
    if (identity_rewrite(AUTHORITY_FILE, certificate, "", 0644, err) < 0)
        return -1;
    if (!system_bundle)
        return identity_rewrite(PARTIAL_BUNDLE_FILE, certificate, "", 0644, err);
    if (symlink(system_bundle, PARTIAL_BUNDLE_FILE) < 0)
        return error_sys(err, errno, "create " BUNDLE_FILE);
    return publish_bundle(err);
}

/*
 * The order leaves no certificate in a bundle that the first anchor does not name, wherever a
 * failure comes.
 */
int authority_op(struct reader *args, struct writer *reply, struct error *err)
{
    const char *certificate = get_text(args);
    const char *system_bundle = NULL;

    if (reader_check(args, err) < 0)
        return -1;
    if (given && !lacks_roots && strcmp(given, certificate) == 0) {
        put_u8(reply, false);
        return 0;
    }

    AUTO(freep) char *anchor = read_text(FIRST_ANCHOR_DIR ANCHOR_NAME);
    const char *old = given ? given : anchor;
    bool replaces = old && *old && strcmp(old, certificate) != 0;
    if ((replaces && edit_bundles(remove_from, old, &(const char *){ NULL }, err) < 0) ||
        write_anchors(certificate, err) < 0)
        return -1;
    if (*certificate && (edit_bundles(add_to, certificate, &system_bundle, err) < 0 ||
                         write_own_files(certificate, system_bundle, err) < 0))
        return -1;
    free(given);
    given = *certificate ? strdup(certificate) : NULL;
    lacks_roots = given && !system_bundle;
    put_u8(reply, lacks_roots);
    return 0;
}

int authority_roots_op(struct reader *args, struct error *err)
{
    uint64_t offset = get_u64(args);
    size_t size;
    const uint8_t *data = get_bytes(args, &size);
    bool is_last = get_u8(args);

    if (reader_check(args, err) < 0)
        return -1;

    AUTO(closep) int fd = open(PARTIAL_BUNDLE_FILE, O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0 || io_pwrite_all(fd, data, size, (off_t)(strlen(given ? given : "") + offset)) < 0)
        return error_sys(err, errno, "write " BUNDLE_FILE);
    if (is_last && publish_bundle(err) < 0)
        return -1;
    lacks_roots = !is_last;
    return 0;
}

bool authority_is_present(void)
{
    AUTO(closep) int anchor = folders_open_in_root(FIRST_ANCHOR_DIR ANCHOR_NAME, O_PATH);

    return given || anchor >= 0;
}

bool authority_writes(const char *path)
{
    const char *name = strrchr(path, '/');

    return name && strcmp(name, ANCHOR_NAME) == 0;
}

bool authority_makes(const char *path)
{
    return strncmp(FIRST_ANCHOR_DIR "/", path, strlen(path)) == 0 &&
           (FIRST_ANCHOR_DIR "/")[strlen(path)] == '/' && authority_is_present();
}

/* The usual bundles may be links to others, so any name of their kind counts. */
char *authority_bundle_without(const char *path)
{
    const char *suffix = strrchr(path, '.');
    bool may_be_bundle = suffix && (strcmp(suffix, ".crt") == 0 || strcmp(suffix, ".pem") == 0);
    AUTO(freep) char *certificate = may_be_bundle ? read_text(FIRST_ANCHOR_DIR ANCHOR_NAME) : NULL;
    AUTO(freep) char *text = certificate && *certificate ? read_text(path) : NULL;

    return text && cut_out(text, certificate) && *text ? TAKE(text) : NULL;
}

void authority_set_variables(void)
{
    for (size_t i = 0; given && !lacks_roots && i < COUNT_OF(variables); i++)
        putenv((char *)variables[i]);
}
