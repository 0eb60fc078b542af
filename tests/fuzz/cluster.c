/* What S3 and STS send. All else from etcd and S3 is authenticated before it is read. */
#include "cluster/aws_call.h"
#include "cluster/s3.h"
#include "fuzz.h"

static bool listing(const uint8_t *data, size_t size)
{
    g_autoptr(GBytes) xml = g_bytes_new(data, size);
    g_autofree char *token = NULL;
    struct error err;
    g_autoptr(GArray) entries = s3_parse_listing(xml, &token, &err);
    g_autofree char *code = aws_error_code(&(struct http_client_call){ .reply = xml });

    REQUIRE(g_str_is_ascii(code));
    for (guint i = 0; entries && i < entries->len; i++)
        REQUIRE(g_array_index(entries, struct s3_entry, i).name);
    REQUIRE(entries || !token);
    return entries;
}

const struct fuzz_target fuzz_cluster[] = {
    { "s3_listing", listing },
    { 0 },
};
