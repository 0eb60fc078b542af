/* Flattens random layers and mutated image archives, and checks the resulting tree. */
#include "base/io.h"
#include "image/oci/flatten.h"
#include "image/oci/local.h"
#include "proto/tar_writer.h"
#include "support.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum { LAYERS = 3, ENTRIES = 6, TAR_MAX_BYTES = 64 * 1024 };

static const struct config config = { .max_image_bytes = 1 << 20, .max_image_entries = 1000 };
static struct store store = { .config = &config };
static int flattened;

DEFINE_CLEANUP(struct node *, flatten_free)

static struct budget new_budget(void)
{
    return (struct budget){ .store = &store, .scratch = AT_FDCWD, .hangup_fd = -1 };
}

static struct blob blob_of(const void *data, size_t size)
{
    const struct blob blob = { .fd = memfd_create("blob", MFD_CLOEXEC), .size = size };

    assert_int_equal(io_pwrite_all(blob.fd, data, size, 0), 0);
    return blob;
}

static gboolean check_node(void *name, void *value, void *parent)
{
    const struct node *node = value;

    assert_ptr_equal(node->parent, parent);
    assert_string_equal(node->name, name);
    assert_false(g_strv_contains((const char *[]){ "", ".", "..", NULL }, name));
    assert_null(strchr(name, '/'));
    /* A link's target may imply a folder of any name. */
    assert_true(node->children || !g_str_has_prefix(name, ".wh."));
    assert_int_equal(S_ISDIR(node->inode->mode), node->children != NULL);
    assert_int_equal(S_ISLNK(node->inode->mode), node->inode->link != NULL);
    if (node->children)
        g_tree_foreach(node->children, check_node, value);
    return FALSE;
}

/* Applies the layers up to the first that is refused. The tree must be whole even then. */
static void flatten(const struct blob *blobs, int count, struct budget *budget)
{
    struct layer layers[LAYERS] = { LAYER_NONE, LAYER_NONE, LAYER_NONE };
    AUTO(flatten_freep) struct node *root = flatten_new_root();
    struct error err;
    int done = 0;

    for (int i = 0; i < count; i++)
        layer_init(&layers[i], budget_spool(budget, &err));
    while (done < count && layer_read(&blobs[done], budget, &layers[done], &err) == 0 &&
           flatten_apply(root, &layers[done], done + 1, budget, &err) == 0)
        done++;
    flattened += count && done == count;
    assert_true(S_ISDIR(root->inode->mode));
    g_tree_foreach(root->children, check_node, root);
    for (int i = 0; i < LAYERS; i++)
        layer_clear(&layers[i]);
}

/* Paths are made of few names, so that entries collide. */
static char *random_path(GRand *rand)
{
    static const char *const rare[] = { ".wh.a", ".wh.b", ".wh..wh..opq", ".wh.", ".wh...", "..",
                                        ".",     "",      "\xff" };
    GString *path = g_string_new(NULL);

    for (int parts = g_rand_int_range(rand, 1, 4); parts > 0; parts--) {
        if (g_rand_int_range(rand, 0, parts > 1 ? 30 : 6) == 0)
            g_string_append(path, rare[g_rand_int_range(rand, 0, G_N_ELEMENTS(rare))]);
        else
            g_string_append_c(path, (char)g_rand_int_range(rand, 'a', 'd'));
        g_string_append(path, parts > 1 ? "/" : "");
    }
    return g_string_free(path, FALSE);
}

static struct blob random_layer(GRand *rand)
{
    static const mode_t kinds[] = { AE_IFDIR, AE_IFDIR, AE_IFDIR, AE_IFLNK, AE_IFREG, AE_IFIFO };
    struct archive *archive = archive_write_new();
    char tar[TAR_MAX_BYTES];
    size_t size = 0;

    archive_write_set_format_gnutar(archive);
    archive_write_open_memory(archive, tar, sizeof(tar), &size);
    for (int count = g_rand_int_range(rand, 1, ENTRIES); count > 0; count--) {
        AUTO(archive_entry_freep) struct archive_entry *entry = archive_entry_new();
        mode_t kind = kinds[g_rand_int_range(rand, 0, G_N_ELEMENTS(kinds))];
        g_autofree char *path = random_path(rand);
        g_autofree char *target = random_path(rand);

        archive_entry_copy_pathname(entry, path);
        archive_entry_set_mode(entry, kind | 0755);
        if (kind == AE_IFLNK)
            archive_entry_copy_symlink(entry, target);
        if (kind == AE_IFREG && g_rand_int_range(rand, 0, 3) == 0)
            archive_entry_copy_hardlink(entry, target);
        archive_write_header(archive, entry);
    }
    archive_write_free(archive);
    return blob_of(tar, size);
}

static void test_random_layers(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(8);

    flattened = 0;
    for (long round = fuzz_rounds(2000); round > 0; round--) {
        struct budget budget = new_budget();
        struct blob blobs[LAYERS];

        for (int i = 0; i < LAYERS; i++)
            blobs[i] = random_layer(rand);
        flatten(blobs, LAYERS, &budget);
        for (int i = 0; i < LAYERS; i++)
            blob_close(&blobs[i]);
    }
    assert_true(flattened > 100);
    assert_shell("ls -A", "");
}

static void open_and_flatten(int fd)
{
    AUTO(recipe_clear) struct recipe recipe = { 0 };
    struct budget budget = new_budget();
    struct error err;
    AUTO(source_freep) struct source *source = local_source_open(fd, NULL, &budget, &recipe, &err);
    AUTO(blob_close) struct blob layer = BLOB_NONE;

    if (source && json_array_size(recipe.layers) > 0 &&
        source->open(source, json_array_get(recipe.layers, 0), false, &layer, &err) == 0)
        flatten(&layer, 1, &budget);
}

static void check_archive(const uint8_t *data, size_t size)
{
    AUTO(blob_close) struct blob blob = blob_of(data, size);

    open_and_flatten(blob.fd);
}

static void check_index(const uint8_t *data, size_t size)
{
    AUTO(closep) int folder = open("layout", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO(closep) int index = openat(folder, "index.json", O_WRONLY | O_TRUNC | O_CLOEXEC);

    assert_int_equal(io_pwrite_all(index, data, size, 0), 0);
    open_and_flatten(folder);
}

static void fuzz_file(const char *path, void (*check)(const uint8_t *data, size_t size))
{
    g_autofree char *sample = NULL;
    size_t size = 0;

    assert_true(g_file_get_contents(path, &sample, &size, NULL));
    flattened = 0;
    fuzz(1500, sample, size, check);
    if (flattened < 10)
        fail_msg("only %d mutants of %s reached the tree", flattened, path);
}

static void test_mutated_archives(void **state G_GNUC_UNUSED)
{
    g_free(shell("mkdir -p root/a; echo text >root/a/file; ln root/a/file root/hard\n"
                 "ln -s a root/soft; tar -b 1 --format=pax -C root -cf root.tar .\n"
                 "umoci init --layout layout; umoci new --image layout:one\n"
                 "umoci raw add-layer --image layout:one root.tar\n"
                 "skopeo --insecure-policy copy -q oci:layout:one docker-archive:saved.tar:a:b"));
    fuzz_file("root.tar", check_archive);
    fuzz_file("saved.tar", check_archive);
    fuzz_file("layout/index.json", check_index);
}

int main(void)
{
    const struct CMUnitTest tests[] = { in_folder(test_random_layers),
                                        in_folder(test_mutated_archives) };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
