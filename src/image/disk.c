#include "image/disk.h"

#include "base/file.h"
#include "base/process.h"
#include "base/scope.h"

enum { FORMAT_TIMEOUT_MS = 120 * 1000 };

static char *find_mke2fs(struct error *err)
{
    return process_find("mke2fs", "e2fsprogs", err);
}

int disk_check_tools(struct error *err)
{
    g_autofree char *mke2fs = find_mke2fs(err);

    return mke2fs ? 0 : -1;
}

int disk_format(int dir, const char *name, uint64_t size, struct error *err)
{
    g_autofree char *mke2fs = find_mke2fs(err);
    AUTO(closep) int fd = mke2fs ? file_create(dir, name, err) : -1;
    const struct progress quiet = { .hangup_fd = -1 };
    /* Holes read as zeros, so mke2fs need not clear anything. -m0 reserves no blocks for root. */
    const char *const argv[] = {
        mke2fs,
        "-q",
        "-F",
        "-text4",
        "-b4096",
        "-I256",
        "-i16384",
        "-m0",
        "-O^resize_inode,sparse_super2",
        "-Elazy_itable_init=1,lazy_journal_init=1,nodiscard,num_backup_sb=0,packed_meta_blocks=1",
        "/proc/self/fd/3",
        NULL,
    };

    if (fd < 0)
        return -1;
    if (ftruncate(fd, (off_t)size) < 0)
        return error_sys(err, errno, "create a disk of %lu bytes", size);
    if (process_run(argv, dir, fd, FORMAT_TIMEOUT_MS, &quiet, err) < 0)
        return error_wrap(err, "format the disk");
    return 0;
}
