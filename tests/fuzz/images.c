/* Kernels and container images, and the texts that name them. */
#include "fuzz.h"

#include "base/io.h"
#include "image/kernel.h"
#include "image/oci/fetch.h"
#include "image/oci/flatten.h"
#include "image/oci/layer_file.h"
#include "image/oci/local.h"
#include "image/oci/reference.h"
#include "image/oci/tar.h"
#include "image/unpacker/kernel_file.h"
#include "store/layered.h"
#include "tests/tools/unpacker_thread.h"

#include <fcntl.h>
#include <sys/stat.h>

static const struct config config = { .max_image_bytes = 1 << 20, .max_image_entries = 1000 };
static struct store store = { .config = &config };

static bool kernel(const uint8_t *data, size_t size)
{
    g_autoptr(GBytes) file = g_bytes_new_static(data, size);
    struct error err;
    g_autoptr(GBytes) elf = kernel_file_to_elf(file, &err);

    g_free(kernel_module_depends(file, &err));
    kernel_config_enables(file, "CONFIG_VMGENID");
    if (!elf)
        return false;

    g_autofree char *release = kernel_file_release(elf);
    g_autoptr(GBytes) settings = kernel_file_config(elf);
    REQUIRE(!release || strlen(release) <= TEXT_NAME_MAX);
    return kernel_file_has_pvh_entry(elf) && settings &&
           kernel_config_enables(settings, "CONFIG_VMGENID");
}

static bool reference(const uint8_t *data, size_t size)
{
    g_autofree char *text = fuzz_text(data, size);
    AUTO(reference_clear) struct reference parsed = { 0 };
    AUTO(reference_clear) struct reference again = { 0 };
    struct error err;

    if (reference_parse(text, &parsed, &err) < 0)
        return false;

    g_autofree char *base = reference_base_url(&parsed);
    g_autofree char *path = g_strjoin("/", parsed.repository, parsed.tag, NULL);
    g_autofree char *name = reference_local_name(&parsed);
    g_autofree char *usual = reference_text(&parsed);
    REQUIRE(!strpbrk(strstr(base, "://") + strlen("://"), "/@?# \r\n"));
    REQUIRE(!strpbrk(path, "@?#% \r\n") && !strstr(path, "/.") && !strchr(name, '/'));
    REQUIRE(reference_registry_is(&parsed, reference_login_key(&parsed)));
    /* The canonical text may exceed the length limit, but never names another image. */
    if (reference_parse(usual, &again, &err) == 0)
        REQUIRE(g_strcmp0(again.registry, parsed.registry) == 0 &&
                strcmp(again.repository, parsed.repository) == 0);
    return true;
}

static bool challenge(const uint8_t *data, size_t size)
{
    g_autofree char *text = fuzz_text(data, size);
    AUTO_JSON *schemes = challenge_parse(text);

    REQUIRE(json_is_object(schemes) && fuzz_is_json(schemes));
    return json_get_text(json_object_get(schemes, "bearer"), "realm");
}

static bool tar_path(const uint8_t *data, size_t size)
{
    g_autofree char *text = fuzz_text(data, size);
    g_autofree char *clean = tar_clean_path(text);
    g_autofree char *fenced = clean && *clean ? g_strconcat("/", clean, "/", NULL) : NULL;

    REQUIRE(!fenced || !(strstr(fenced, "//") || strstr(fenced, "/./") || strstr(fenced, "/../")));
    return fenced;
}

static gboolean check_node(void *name, void *value, void *parent)
{
    const struct node *node = value;

    REQUIRE(node->parent == parent && strcmp(node->name, name) == 0 && !strchr(name, '/'));
    REQUIRE(!g_strv_contains((const char *[]){ "", ".", "..", NULL }, name));
    REQUIRE(S_ISDIR(node->inode->mode) == (node->children != NULL));
    REQUIRE(S_ISLNK(node->inode->mode) == (node->inode->link != NULL));
    if (node->children)
        g_tree_foreach(node->children, check_node, value);
    return FALSE;
}

/* Applies the layer twice, so that its whiteouts and links meet its own files. */
static bool flatten(const struct blob *blob, struct budget *budget)
{
    AUTO(layer_clear) struct layer layer = LAYER_NONE;
    struct node *root = flatten_new_root();
    struct error err;

    layer_init(&layer, budget_spool(budget, &err));

    bool applied = layer_read(blob, budget, &layer, &err) == 0 &&
                   flatten_apply(root, &layer, 1, budget, &err) == 0 &&
                   flatten_apply(root, &layer, 2, budget, &err) == 0;

    REQUIRE(S_ISDIR(root->inode->mode));
    g_tree_foreach(root->children, check_node, root);
    flatten_free(root);
    return applied;
}

/* An OCI archive, what `docker save` writes, or one layer. */
static bool archive(const uint8_t *data, size_t size)
{
    struct budget budget = { .store = &store, .scratch = AT_FDCWD, .hangup_fd = -1 };
    AUTO(closep) int fd = fuzz_file(data, size);
    AUTO(recipe_clear) struct recipe recipe = { 0 };
    struct error err;
    AUTO(source_freep) struct source *source = local_source_open(fd, NULL, &budget, &recipe, &err);
    AUTO(blob_close) struct blob layer = BLOB_NONE;

    return source && json_array_size(recipe.layers) > 0 &&
           source->open(source, json_array_get(recipe.layers, 0), false, &layer, &err) == 0 &&
           flatten(&layer, &budget);
}

/* The input is what an unpacker says of a layer. */
static bool unpacker(const uint8_t *data, size_t size)
{
    struct budget budget = { .store = &store, .scratch = AT_FDCWD, .hangup_fd = -1 };

    unpacker_thread_script(data, size);
    return flatten(&(struct blob){ .fd = -1, .size = 1 }, &budget);
}

/* The input is the entries of a layer file, behind one block of contents. */
static bool layer_file(const uint8_t *data, size_t size)
{
    struct budget budget = { .store = &store, .scratch = AT_FDCWD, .hangup_fd = -1 };
    AUTO(layer_clear) struct layer empty = LAYER_NONE;
    AUTO(layer_clear) struct layer layer = LAYER_NONE;
    struct node *root = flatten_new_root();
    struct error err;

    layer_init(&empty, budget_spool(&budget, &err));
    empty.bytes = UINT64_C(2) * LAYERED_BLOCK_BYTES;
    empty.literal = size % 2;
    REQUIRE(layer_file_finish(&empty, &err) == 0 &&
            io_pwrite_all(empty.fd, data, size, (off_t)empty.bytes) == 0);
    layer_init(&layer, dup(empty.fd));

    bool applied = layer_file_load(&layer, &budget, &err) == 0 &&
                   flatten_apply(root, &layer, 1, &budget, &err) == 0 &&
                   flatten_apply(root, &layer, 2, &budget, &err) == 0;

    g_tree_foreach(root->children, check_node, root);
    flatten_free(root);
    return applied;
}

static bool head(const uint8_t *data, size_t size)
{
    AUTO(closep) int fd = fuzz_file(data, size);
    AUTO(layered_table_clear) struct layered_table table = { 0 };
    struct error err;

    if (layered_table_read(fd, &table, &err) < 0 || !table.layers)
        return false;
    for (guint i = 0; i < table.layers->len; i++)
        REQUIRE(digest_is_valid(layered_table_layer(&table, i)));
    for (guint i = 0; i < table.extents->len; i++)
        REQUIRE(g_array_index(table.extents, struct layered_extent, i).layer < table.layers->len);
    return true;
}

/* A source that answers every request with the input's next line, and checks no digest. */
struct lines {
    struct source source;
    char **next;
};

static int open_line(struct source *source, const json_t *descriptor,
                     bool is_manifest G_GNUC_UNUSED, struct blob *out, struct error *err)
{
    struct lines *lines = (struct lines *)source;
    const char *line = *lines->next;

    REQUIRE(checksum_is_valid(json_get_text(descriptor, "digest")));
    if (!line)
        return error_set(err, ERROR_NOT_FOUND, "there are no more lines");
    lines->next++;
    *out =
        (struct blob){ .fd = fuzz_file((const uint8_t *)line, strlen(line)), .size = strlen(line) };
    return 0;
}

static bool manifests(const uint8_t *data, size_t size)
{
    g_autofree char *text = fuzz_text(data, size);
    g_auto(GStrv) documents = g_strsplit(text, "\n", -1);
    struct lines lines = { .source.open = open_line, .next = documents + 1 };
    AUTO_JSON *first = documents[0] ? json_loads(documents[0], 0, NULL) : NULL;
    AUTO(recipe_clear) struct recipe recipe = { 0 };
    struct error err;
    const char *name;
    json_t *value;
    size_t i;

    if (!first || source_resolve(&lines.source, first, NULL, &recipe, &err) < 0)
        return false;
    json_array_foreach (recipe.layers, i, value)
        REQUIRE(checksum_is_valid(json_get_text(value, "digest")));

    AUTO_JSON *defaults = source_defaults(recipe.config, &err);
    const char *cwd = json_get_text(defaults, "cwd");
    REQUIRE(!cwd || cwd[0] == '/');
    json_object_foreach (json_object_get(defaults, "env"), name, value)
        REQUIRE(*name && !strchr(name, '=') && json_is_string(value));
    return defaults;
}

const struct fuzz_target fuzz_images[] = {
    { "image_kernel", kernel },         { "image_reference", reference },
    { "image_challenge", challenge },   { "image_tar_path", tar_path },
    { "image_archive", archive },       { "image_unpacker", unpacker },
    { "image_layer_file", layer_file }, { "image_head", head },
    { "image_manifests", manifests },   { 0 },
};
