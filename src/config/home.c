#include "config/home.h"

#include "base/file.h"
#include "base/scope.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

DEFINE_CLEANUP(struct home *, home_free)

char *home_path(void)
{
    const char *chosen = g_getenv("RAMET_HOME");

    return chosen && *chosen ? g_strdup(chosen)
                             : g_build_filename(g_get_user_data_dir(), "ramet", NULL);
}

char *home_cache_path(void)
{
    return g_build_filename(g_get_user_cache_dir(), "ramet", NULL);
}

int home_open_dir(const char *path, struct error *err)
{
    AUTO(closep) int dir = dir_ensure(AT_FDCWD, path, err);
    struct stat status;

    if (dir < 0)
        return error_wrap(err, "RAMET_HOME");
    if (fstat(dir, &status) < 0)
        return error_sys(err, errno, "RAMET_HOME %s", path);
    if (status.st_uid != geteuid())
        return error_set(err, ERROR_INVALID, "RAMET_HOME %s belongs to user %u, not to you (%u)",
                         path, status.st_uid, geteuid());
    if (status.st_mode & S_ISVTX)
        return error_set(err, ERROR_INVALID,
                         "RAMET_HOME %s is a shared folder; choose a folder inside it", path);
    /* The folder's mode is all that protects the daemon's socket. */
    if ((status.st_mode & 077) && fchmod(dir, 0700) < 0)
        return error_sys(err, errno, "make RAMET_HOME %s private", path);
    return take_fd(&dir);
}

static int lock_and_open(struct home *home, struct error *err)
{
    const struct {
        const char *name;
        int *fd;
    } folders[] = {
        { "kernels", &home->kernels },     { "images", &home->images },
        { "packs", &home->packs },         { "layers", &home->layers },
        { "manifests", &home->manifests }, { "sandboxes", &home->sandboxes },
        { "downloads", &home->downloads }, { "ramet-scratch", &home->scratch },
        { "links", &home->links },
    };

    for (size_t i = 0; i < COUNT_OF(folders); i++)
        *folders[i].fd = -1;
    home->dir = home_open_dir(home->path, err);
    if (home->dir < 0)
        return -1;

    home->lock = openat(home->dir, HOME_LOCK, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (home->lock < 0 || flock(home->lock, LOCK_EX | LOCK_NB) < 0)
        return errno == EWOULDBLOCK
                   ? error_set(err, ERROR_CONFLICT,
                               "a daemon is already running in %s; stop it with: ramet shutdown",
                               home->path)
                   : error_sys(err, errno, "lock %s/" HOME_LOCK, home->path);

    if (dir_remove(home->dir, "ramet-scratch", err) < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        *folders[i].fd = dir_ensure(home->dir, folders[i].name, err);
        if (*folders[i].fd < 0)
            return -1;
    }
    return 0;
}

struct home *home_lock(const char *path, struct error *err)
{
    AUTO(home_freep) struct home *home = g_new0(struct home, 1);

    home->path = g_strdup(path);
    home->lock = -1;
    return lock_and_open(home, err) < 0 ? NULL : TAKE(home);
}

void home_free(struct home *home)
{
    closep(&home->kernels);
    closep(&home->images);
    closep(&home->packs);
    closep(&home->links);
    closep(&home->layers);
    closep(&home->manifests);
    closep(&home->downloads);
    closep(&home->sandboxes);
    closep(&home->scratch);
    closep(&home->dir);
    closep(&home->lock);
    g_free(home->path);
    g_free(home);
}
