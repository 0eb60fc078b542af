#include "api/http/spool.h"

#include "base/io.h"
#include "base/text.h"

enum { CHECK_BYTES = 16 * 1024 * 1024 };

int spool_receive(struct request *request, const void *data, size_t size, struct error *err)
{
    struct supervisor *supervisor = request->supervisor;
    uint64_t limit = (uint64_t)supervisor->config->max_image_bytes;
    struct spool *spool = request->spool;

    if (!spool) {
        spool = request->spool = g_new(struct spool, 1);
        *spool = (struct spool){ .folder = SCRATCH_NONE, .fd = -1 };
        if (scratch_create(&spool->folder, supervisor->artifacts->home->scratch, err) < 0 ||
            (spool->fd = file_create(spool->folder.fd, SPOOL_FILE, err)) < 0)
            return -1;
    }
    if (limit && size > limit - spool->size) {
        g_autofree char *text = text_size(limit);

        return error_set(err, ERROR_LIMIT,
                         "the upload is over the limit of %s; that is max_image_size under "
                         "[limits] in config.ini",
                         text);
    }
    if (request->key && request->key->max_storage_bytes &&
        spool->size + size > (uint64_t)request->key->max_storage_bytes)
        return error_set(err, ERROR_NO_SPACE,
                         "the upload is larger than the quota of the key '%s' (--max-storage)",
                         request->key->name);
    if (spool->size / CHECK_BYTES != (spool->size + size) / CHECK_BYTES &&
        store_check_free(supervisor->artifacts->store, CHECK_BYTES, err) < 0)
        return -1;
    spool->size += size;
    return io_write_all(spool->fd, data, size) < 0 ? error_sys(err, errno, "store the upload") : 0;
}

void spool_free(struct spool *spool)
{
    closep(&spool->fd);
    scratch_discard(&spool->folder);
    g_free(spool);
}
