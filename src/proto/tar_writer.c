#include "proto/tar_writer.h"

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
