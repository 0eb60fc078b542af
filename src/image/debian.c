#include "image/debian.h"

#include "base/digest.h"
#include "base/embedded.h"
#include "base/file.h"
#include "base/process.h"
#include "base/scope.h"

#include <fcntl.h>
#include <sys/file.h>

#define KEYRING "/usr/share/keyrings/debian-archive-keyring.gpg"
#define BUILD_AREA "building"

enum { BUILD_TIMEOUT_MS = 3600 * 1000, LOCK_RETRY_MS = 100 };

int debian_check_tools(struct error *err)
{
    static const char *const tools[][2] = {
        { "mmdebstrap", "mmdebstrap" },
        { "tar2sqfs", "squashfs-tools-ng" },
    };

    for (size_t i = 0; i < COUNT_OF(tools); i++) {
        g_autofree char *path = process_find(tools[i][0], tools[i][1], err);
        if (!path)
            return -1;
    }
    if (access(KEYRING, R_OK) < 0)
        return error_set(err, ERROR_UNSUPPORTED,
                         "the keys of Debian's archive were not found; install them with: sudo apt "
                         "install debian-archive-keyring");
    return 0;
}

static int lock_cache(int cache, const struct progress *progress, struct error *err)
{
    for (bool first = true; flock(cache, LOCK_EX | LOCK_NB) < 0; first = false) {
        if (errno != EWOULDBLOCK)
            return error_sys(err, errno, "lock the cache");
        if (wait_hung_up(progress->hangup_fd))
            return error_set(err, ERROR_CANCELLED, "the client went away");
        if (first)
            progress_report(progress, "waiting for another ramet that is filling the cache");
        g_usleep(LOCK_RETRY_MS * G_TIME_SPAN_MILLISECOND);
    }
    return 0;
}

/* Of all that mmdebstrap prints, only its own "I: doing something..." lines are progress. */
static void report_stage(void *data, const char *line)
{
    if (g_str_has_prefix(line, "I: ") && g_str_has_suffix(line, "...") && !strstr(line, "tempdir"))
        progress_report(data, "%.*s", (int)(strlen(line) - strlen("I: ...")), line + strlen("I: "));
}

static int sync_file(int dir, const char *name, struct error *err)
{
    AUTO(closep) int fd = file_open(dir, name, err);

    if (fd < 0)
        return -1;
    return fsync(fd) < 0 ? error_sys(err, errno, "write %s", name) : 0;
}

static int build(int cache, const char *name, const struct debian_variant *more,
                 const struct progress *progress, struct error *err)
{
    const char *const argv[] = { "/bin/sh",
                                 "-c",
                                 embedded_recipe,
                                 "build-base",
                                 more ? more->packages : NULL,
                                 more ? more->release : NULL,
                                 NULL };
    const char *what = more ? "an image" : "the base image";
    const struct progress stages = { .report = report_stage,
                                     .data = (void *)progress,
                                     .hangup_fd = progress->hangup_fd };

    /* We hold the cache's lock, so anything in the build area was left by a crash. */
    if (debian_check_tools(err) < 0 || dir_remove(cache, BUILD_AREA, err) < 0)
        return -1;
    AUTO(closep) int area = dir_ensure(cache, BUILD_AREA, err);
    AUTO(scratch_discard) struct scratch work = SCRATCH_NONE;
    if (area < 0 || scratch_create(&work, area, err) < 0)
        return -1;

    progress_report(progress, "building %s from Debian's archive (%s)", what,
                    more ? "a few minutes" : "about a minute");
    if (process_run(argv, work.fd, -1, BUILD_TIMEOUT_MS, &stages, err) < 0 ||
        (!more && sync_file(work.fd, DEBIAN_KERNEL, err) < 0) ||
        sync_file(work.fd, DEBIAN_IMAGE, err) < 0)
        return error_wrap(err, "build %s", what);
    return scratch_commit(&work, cache, name, err);
}

int debian_fetch(const char *cache_path, const struct debian_variant *more, bool refresh,
                 const struct progress *progress, struct error *err)
{
    g_autofree char *recipe = g_strjoin(" ", embedded_recipe, more ? more->packages : NULL,
                                        more ? more->release : NULL, NULL);
    g_autofree char *name =
        g_strdup_printf("%s-%.16s", more ? "image" : "base", digest_of(recipe, strlen(recipe)).hex);
    AUTO(closep) int cache = dir_ensure(AT_FDCWD, cache_path, err);

    if (cache < 0 || lock_cache(cache, progress, err) < 0)
        return -1;

    AUTO(closep) int dir = refresh ? -1 : dir_open(cache, name, err);
    if (dir >= 0 && (more || faccessat(dir, DEBIAN_KERNEL, R_OK, 0) == 0) &&
        faccessat(dir, DEBIAN_IMAGE, R_OK, 0) == 0)
        return take_fd(&dir);
    return build(cache, name, more, progress, err) < 0 ? -1 : dir_open(cache, name, err);
}
