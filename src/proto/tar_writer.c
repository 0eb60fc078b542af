#include "proto/tar_writer.h"

#include "base/io.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct output {
    archive_write_callback *write;
    void *data;
    int fd; /* where there is no callback */
};

struct archive *tar_writer_new(enum tar_dialect dialect, int block_bytes)
{
    struct archive *archive = archive_write_new();

    if (dialect == TAR_GNU) {
        archive_write_set_format_gnutar(archive);
    } else {
        archive_write_set_format_pax_restricted(archive);
        archive_write_set_options(archive, "hdrcharset=BINARY,xattrheader=SCHILY");
    }
    archive_write_set_bytes_per_block(archive, block_bytes);
    archive_write_set_bytes_in_last_block(archive, 1);
    return archive;
}

/* An archive that has failed answers every question with ARCHIVE_FATAL. */
static la_ssize_t on_write(struct archive *archive, void *data, const void *bytes, size_t size)
{
    const struct output *output = data;

    if (archive_write_get_bytes_per_block(archive) == ARCHIVE_FATAL)
        return -1;
    if (output->write)
        return output->write(archive, output->data, bytes, size);
    if (io_write_all(output->fd, bytes, size) == 0)
        return (la_ssize_t)size;
    archive_set_error(archive, errno, "%s", strerror(errno));
    return -1;
}

static int on_free(struct archive *archive __attribute__((unused)), void *output)
{
    free(output);
    return ARCHIVE_OK;
}

static int open_output(struct archive *archive, struct output given)
{
    struct output *output = malloc(sizeof(*output));

    if (!output)
        return ARCHIVE_FATAL;
    *output = given;
    return archive_write_open2(archive, output, NULL, on_write, NULL, on_free);
}

int tar_writer_open(struct archive *archive, archive_write_callback *write, void *data)
{
    return open_output(archive, (struct output){ .write = write, .data = data });
}

int tar_writer_open_fd(struct archive *archive, int fd)
{
    return open_output(archive, (struct output){ .fd = fd });
}

/* libarchive frees the block that it fills only on closing, and does not close a failed archive. */
void tar_writer_abandon(struct archive *archive)
{
    archive_write_fail(archive);
    if (archive_filter_count(archive) > 0)
        archive_write_close(archive);
}
