#include "guest/agent/identity.h"

#include "base/io.h"
#include "base/scope.h"
#include "base/wait.h"
#include "guest/agent/folders.h"
#include "proto/protocol.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <linux/random.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <time.h>

#define RUN "/run/ramet"
#define CREDENTIALS_DIR RUN "/credentials"
#define CREDENTIAL_TEMPORARY ".new"
#define DBUS_MACHINE_ID "/var/lib/dbus/machine-id"
#define SSH_DIR "/etc/ssh"
#define SSH_KEY_PREFIX "ssh_host_"
#define SSH_KEY_SUFFIX "_key"

enum { ENTROPY_MAX_BYTES = 256, SSH_MAX_KEYS = 16 };

static const char *const seed_files[] = {
    "/var/lib/systemd/random-seed", "/var/lib/urandom/random-seed",    "/var/lib/random-seed",
    "/var/lib/seedrng/seed.credit", "/var/lib/seedrng/seed.no-credit",
};

int identity_rewrite(const char *path, const char *text, const char *ending, mode_t mode,
                     struct error *err)
{
    AUTO(closep) int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, mode);
    off_t size = (off_t)(strlen(text) + strlen(ending));

    /* Most files keep their length, and ftruncate is slow in a guest that was just restored. */
    if (fd < 0 || io_write_all(fd, text, strlen(text)) < 0 ||
        io_write_all(fd, ending, strlen(ending)) < 0 ||
        (lseek(fd, 0, SEEK_END) != size && ftruncate(fd, size) < 0))
        return error_sys(err, errno, "write %s", path);
    return 0;
}

int identity_cover(const char *source, const char *text, const char *target, struct error *err)
{
    struct stat status;

    if (identity_rewrite(source, text, "", 0644, err) < 0)
        return -1;
    if (lstat(target, &status) < 0 || !S_ISREG(status.st_mode)) {
        unlink(target);
        if (identity_rewrite(target, "", "", 0644, err) < 0)
            return -1;
    }
    if (mount(source, target, NULL, MS_BIND, NULL) < 0)
        return error_sys(err, errno, "mount over %s", target);
    return 0;
}

int identity_prepare(bool networked, struct error *err)
{
    static const char hosts[] = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n";

    mkdir("/etc", 0755);
    if (mkdir(IDENTITY_PRIVATE, 0700) < 0)
        return error_sys(err, errno, "create " IDENTITY_PRIVATE);
    if (identity_cover(IDENTITY_PRIVATE "/machine-id", "\n", "/etc/machine-id", err) < 0 ||
        identity_cover(IDENTITY_PRIVATE "/hostname", "\n", "/etc/hostname", err) < 0 ||
        identity_cover(IDENTITY_PRIVATE "/hosts", hosts, "/etc/hosts", err) < 0 ||
        (networked &&
         identity_cover(IDENTITY_PRIVATE "/resolv.conf", "nameserver " NET_SERVICES_TEXT "\n",
                        "/etc/resolv.conf", err) < 0) ||
        identity_set_document("{}", err) < 0)
        return -1;
    return identity_next_generation(err);
}

bool identity_writes(const char *path)
{
    static const char *const patterns[] = {
        "/etc/machine-id", "/etc/hostname",
        "/etc/hosts",      "/etc/resolv.conf",
        DBUS_MACHINE_ID,   SSH_DIR "/" SSH_KEY_PREFIX "*" SSH_KEY_SUFFIX "?(.pub|-cert.pub)",
    };

    /* A diff asks this of every path, and fnmatch is slow. */
    if (strncmp(path, "/etc/", strlen("/etc/")) != 0 &&
        strncmp(path, "/var/", strlen("/var/")) != 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(seed_files); i++)
        if (strcmp(path, seed_files[i]) == 0)
            return true;
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (fnmatch(patterns[i], path, FNM_PATHNAME | FNM_EXTMATCH) == 0)
            return true;
    return false;
}

int identity_reseed(const uint8_t *entropy, size_t size, struct error *err)
{
    AUTO(closep) int fd = open("/dev/random", O_WRONLY | O_CLOEXEC | O_NONBLOCK);
    struct {
        int bits;
        int size;
        uint8_t bytes[ENTROPY_MAX_BYTES];
    } pool = { .bits = (int)(8 * size), .size = (int)size };

    if (size == 0 || size > ENTROPY_MAX_BYTES)
        return error_set(err, ERROR_INVALID, "%zu bytes of entropy", size);
    memcpy(pool.bytes, entropy, size);

    /* RNDADDENTROPY only feeds the pool. RNDRESEEDCRNG rekeys the generator that programs read. */
    int result = 0;
    if (fd < 0 || ioctl(fd, RNDADDENTROPY, &pool) < 0 || ioctl(fd, RNDRESEEDCRNG) < 0)
        result = error_sys(err, errno, "reseed through /dev/random");
    explicit_bzero(&pool, sizeof(pool));
    return result;
}

int identity_set_clock(uint64_t nanoseconds, bool only_forward, struct error *err)
{
    const struct timespec now = { .tv_sec = (time_t)(nanoseconds / 1000000000),
                                  .tv_nsec = (long)(nanoseconds % 1000000000) };

    if (only_forward && (uint64_t)clock_wall_ms() >= nanoseconds / 1000000)
        return 0;
    return clock_settime(CLOCK_REALTIME, &now) < 0 ? error_sys(err, errno, "set the clock") : 0;
}

int identity_set_document(const char *json, struct error *err)
{
    return identity_rewrite(RUN "/identity.json", json, "\n", 0644, err);
}

int identity_set_machine_id(const char *id, struct error *err)
{
    struct stat status;

    if (identity_rewrite("/etc/machine-id", id, "\n", 0444, err) < 0)
        return -1;
    if (lstat(DBUS_MACHINE_ID, &status) == 0 && S_ISREG(status.st_mode))
        return identity_rewrite(DBUS_MACHINE_ID, id, "\n", 0444, err);
    return 0;
}

int identity_remove_seed_files(struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(seed_files); i++)
        if (access(seed_files[i], F_OK) == 0 && unlink(seed_files[i]) < 0)
            return error_sys(err, errno, "remove %s", seed_files[i]);
    return 0;
}

int identity_list_ssh_keys(struct writer *reply, struct error *err)
{
    AUTO(closedirp) DIR *dir = opendir(SSH_DIR);
    char types[SSH_MAX_KEYS][NAME_MAX + 1];
    const char *list[SSH_MAX_KEYS + 1] = { NULL };
    const size_t affixes = strlen(SSH_KEY_PREFIX SSH_KEY_SUFFIX);
    size_t count = 0;

    if (!dir && errno != ENOENT && errno != ENOTDIR)
        return error_sys(err, errno, "list " SSH_DIR);
    for (const struct dirent *entry; dir && (entry = readdir(dir));) {
        const char *name = entry->d_name;
        size_t length = strlen(name);

        if (length <= affixes || strncmp(name, SSH_KEY_PREFIX, strlen(SSH_KEY_PREFIX)) != 0 ||
            strcmp(name + length - strlen(SSH_KEY_SUFFIX), SSH_KEY_SUFFIX) != 0)
            continue;
        if (count == SSH_MAX_KEYS)
            return error_set(err, ERROR_LIMIT, SSH_DIR " holds over %d host keys", SSH_MAX_KEYS);
        snprintf(types[count], sizeof(types[count]), "%.*s", (int)(length - affixes),
                 name + strlen(SSH_KEY_PREFIX));
        list[count] = types[count];
        count++;
    }
    put_texts(reply, list);
    return 0;
}

static bool is_surely_missing(const char *path)
{
    AUTO(closep) int fd = folders_open_in_root(path, O_PATH);

    return fd < 0 && errno == ENOENT;
}

bool identity_has_secret_files(void)
{
    AUTO(writer_clear) struct writer list = { 0 };
    AUTO(closep) int ssh = folders_open_in_root(SSH_DIR, O_PATH);
    struct error ignored;

    if (ssh < 0 ? errno != ENOENT
                : identity_list_ssh_keys(&list, &ignored) < 0 || list.size > sizeof(uint32_t))
        return true;
    for (size_t i = 0; i < COUNT_OF(seed_files); i++)
        if (!is_surely_missing(seed_files[i]))
            return true;
    return false;
}

int identity_set_ssh_key(const char *type, const char *private_key, const char *public_key,
                         struct error *err)
{
    /* A certificate vouches for the old key, so it is always removed. */
    const struct {
        const char *suffix;
        const char *text;
        mode_t mode;
    } files[] = { { "", private_key, 0600 }, { ".pub", public_key, 0644 }, { "-cert.pub", "", 0 } };

    mkdir(SSH_DIR, 0755);
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        char path[PATH_MAX];

        snprintf(path, sizeof(path), SSH_DIR "/" SSH_KEY_PREFIX "%s" SSH_KEY_SUFFIX "%s", type,
                 files[i].suffix);
        if (files[i].text[0] && identity_rewrite(path, files[i].text, "", files[i].mode, err) < 0)
            return -1;
        if (!files[i].text[0] && unlink(path) < 0 && errno != ENOENT)
            return error_sys(err, errno, "remove %s", path);
    }
    return 0;
}

int identity_next_generation(struct error *err)
{
    AUTO(closep) int fd = open(RUN "/generation", O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0644);
    uint64_t generation = 0;

    if (fd < 0 || pread(fd, &generation, sizeof(generation), 0) < 0)
        return error_sys(err, errno, "read " RUN "/generation");
    generation++;
    if (io_pwrite_all(fd, &generation, sizeof(generation), 0) < 0)
        return error_sys(err, errno, "write " RUN "/generation");
    return 0;
}

bool identity_has_credentials(void)
{
    return access(CREDENTIALS_DIR, F_OK) == 0;
}

static int write_credential(int dir, const char *name, const void *data, size_t size,
                            struct error *err)
{
    unlinkat(dir, CREDENTIAL_TEMPORARY, 0);

    AUTO(closep)
    int fd = openat(dir, CREDENTIAL_TEMPORARY, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
    if (fd < 0 || io_write_all(fd, data, size) < 0 ||
        renameat(dir, CREDENTIAL_TEMPORARY, dir, name) < 0)
        return error_sys(err, errno, "write " CREDENTIALS_DIR "/%s", name);
    return 0;
}

static bool is_given(struct reader args, const char *name)
{
    for (size_t size; args.size > 0 && !args.bad; get_bytes(&args, &size))
        if (strcmp(get_text(&args), name) == 0)
            return true;
    return false;
}

int identity_set_credentials(struct reader *args, struct error *err)
{
    bool none = args->size == 0;

    mkdir(CREDENTIALS_DIR, 0755);
    AUTO(closedirp) DIR *dir = opendir(CREDENTIALS_DIR);
    if (!dir)
        return error_sys(err, errno, "open " CREDENTIALS_DIR);
    for (const struct dirent *entry; (entry = readdir(dir));)
        if (entry->d_type != DT_DIR && !is_given(*args, entry->d_name) &&
            unlinkat(dirfd(dir), entry->d_name, 0) < 0)
            return error_sys(err, errno, "remove " CREDENTIALS_DIR "/%s", entry->d_name);

    while (args->size > 0) {
        size_t size;
        const char *name = get_text(args);
        const uint8_t *data = get_bytes(args, &size);

        if (reader_check(args, err) < 0 || write_credential(dirfd(dir), name, data, size, err) < 0)
            return -1;
    }
    if (none)
        rmdir(CREDENTIALS_DIR);
    return 0;
}
