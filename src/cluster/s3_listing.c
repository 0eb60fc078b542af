/* The XML of a reply to ListObjectsV2. */
#include "base/scope.h"
#include "cluster/s3.h"

struct listing {
    GArray *entries;
    struct s3_entry entry;
    char *token;
    bool truncated;
    bool whole;
};

static void entry_clear(void *data)
{
    struct s3_entry *entry = data;

    g_clear_pointer(&entry->name, g_free);
    entry->size = 0;
}

static void on_text(GMarkupParseContext *context, const char *text, gsize size, void *data,
                    GError **error)
{
    const char *element = g_markup_parse_context_get_element(context);
    g_autofree char *value = g_strndup(text, size);
    struct listing *listing = data;

    (void)error;
    if (g_strcmp0(element, "Key") == 0 && !listing->entry.name)
        listing->entry.name = TAKE(value);
    else if (g_strcmp0(element, "NextContinuationToken") == 0 && !listing->token)
        listing->token = TAKE(value);
    else if (g_strcmp0(element, "Size") == 0)
        listing->entry.size = g_ascii_strtoull(value, NULL, 10);
    else if (g_strcmp0(element, "IsTruncated") == 0)
        listing->truncated = strcmp(value, "true") == 0;
}

static void on_end(GMarkupParseContext *context, const char *element, void *data, GError **error)
{
    struct listing *listing = data;

    (void)context;
    (void)error;
    listing->whole = strcmp(element, "ListBucketResult") == 0;
    if (strcmp(element, "Contents") == 0 && listing->entry.name) {
        g_array_append_val(listing->entries, listing->entry);
        listing->entry = (struct s3_entry){ 0 };
    }
}

GArray *s3_parse_listing(GBytes *xml, char **token, struct error *err)
{
    static const GMarkupParser parser = { .end_element = on_end, .text = on_text };
    g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(struct s3_entry));
    struct listing listing = { .entries = entries };
    g_autoptr(GMarkupParseContext) context = g_markup_parse_context_new(&parser, 0, &listing, NULL);
    size_t size = g_bytes_get_size(xml);

    g_array_set_clear_func(entries, entry_clear);
    bool parsed =
        size > 0 &&
        g_markup_parse_context_parse(context, g_bytes_get_data(xml, NULL), (gssize)size, NULL) &&
        g_markup_parse_context_end_parse(context, NULL);
    g_autofree char *next = listing.token;
    entry_clear(&listing.entry);
    if (!parsed || !listing.whole || (listing.truncated && !next)) {
        error_set(err, ERROR_UNAVAILABLE, "S3 sent a listing that is malformed");
        return NULL;
    }
    *token = listing.truncated ? TAKE(next) : NULL;
    return TAKE(entries);
}
