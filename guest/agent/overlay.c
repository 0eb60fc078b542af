#include "guest/agent/overlay.h"

#include <stddef.h>
#include <sys/xattr.h>

enum upper_folder overlay_upper_folder(int fd)
{
    char opaque = 0;

    if (fgetxattr(fd, OVERLAY_ATTRIBUTES "opaque", &opaque, 1) == 1 && opaque == 'y')
        return UPPER_OPAQUE;
    return fgetxattr(fd, OVERLAY_ATTRIBUTES "redirect", NULL, 0) < 0 ? UPPER_MERGED : UPPER_RENAMED;
}

bool overlay_is_whiteout(const struct stat *status)
{
    return S_ISCHR(status->st_mode) && status->st_rdev == 0;
}
