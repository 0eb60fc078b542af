#include "volume/draft.h"

#include "base/text.h"
#include "image/oci/erofs.h"
#include "image/oci/layer_file.h"
#include "store/disks.h"

#define LAYER "layer"
#define HEAD "head"
#define SMALL_WASTE_BYTES (16 * MIB)

/* A version's layers may have twice its files, and a draft as much as the limits allow. */
enum { MERGE_AT_LAYERS = 24, MERGED_AT_LEAST = 8, SLACK = 3 };

static int begin_layer(struct draft *draft, struct error *err)
{
    layer_clear(&draft->layer);
    layer_init(&draft->layer, file_create(draft->work.fd, LAYER, err));
    draft->layer.literal = true;
    return draft->layer.fd < 0 ? -1 : 0;
}

int draft_begin(struct draft *draft, struct store *store, int hangup_fd, struct error *err)
{
    if (scratch_create(&draft->work, store->home->scratch, err) < 0)
        return -1;
    draft->budget.store = store;
    draft->budget.scratch = draft->work.fd;
    draft->budget.hangup_fd = hangup_fd;
    return begin_layer(draft, err);
}

void draft_clear(struct draft *draft)
{
    layer_clear(&draft->layer);
    g_clear_pointer(&draft->omitted, g_hash_table_unref);
    scratch_discard(&draft->work);
}

static int store_layer(struct draft *draft, struct digest *digest, struct error *err)
{
    for (guint i = 0; i < draft->layer.entries->len; i++) {
        struct inode *inode = g_array_index(draft->layer.entries, struct layer_entry, i).inode;

        if (inode && !inode->stamp)
            inode->stamp = (uint64_t)g_random_int() << 32 | g_random_int();
    }
    if (layer_file_finish(&draft->layer, err) < 0 ||
        disks_finish_image(draft->work.fd, LAYER, digest, err) < 0)
        return -1;
    return disks_keep_images(draft->budget.store, draft->work.fd, err);
}

static struct image_files *open_version(struct store *store, const char *digest, struct error *err)
{
    AUTO(image_files_unrefp)
    struct image_files *files = image_files_open(store, digest, false, err);

    if (files && !files->table.layers) {
        error_set(err, ERROR_DAMAGED, "images/%s is not a layered image", digest);
        return NULL;
    }
    return TAKE(files);
}

int draft_load_version(struct store *store, const char *digest, struct stack *out,
                       struct error *err)
{
    AUTO(image_files_unrefp) struct image_files *files = open_version(store, digest, err);
    struct budget budget = { .store = store, .scratch = -1, .hangup_fd = -1, .slack = SLACK };

    return files ? stack_load(out, &files->table, files->table.layers->len, &budget, err) : -1;
}

static int add_node(struct draft *draft, const struct node *node, struct error *err)
{
    struct inode *inode = node->inode;
    g_autofree char *path = flatten_path(node);

    if (draft->omitted && !inode->size &&
        g_hash_table_contains(draft->omitted, GSIZE_TO_POINTER(inode->stamp)))
        return error_set(err, ERROR_INTERNAL, "the contents of %.300s are missing; touch it", path);
    if (inode->written_as) {
        *layer_add_entry(&draft->layer) =
            (struct layer_entry){ .path = TAKE(path), .target = g_strdup(inode->written_as) };
        return 0;
    }
    if (budget_take_room(&draft->budget, inode->size, err) < 0 ||
        !layer_add_copy(&draft->layer, path, inode, err))
        return -1;
    inode->written_as = inode->linked ? TAKE(path) : NULL;
    return 0;
}

/* Adds to the draft's layer what turns `old`, which may be NULL, into `node`. */
static int add_difference(struct draft *draft, const struct node *node, const struct node *old,
                          struct error *err)
{
    GTree *before = old && node->children ? old->children : NULL;
    bool is_same = old && node->inode->stamp && node->inode->stamp == old->inode->stamp &&
                   node->inode->mode == old->inode->mode;

    if (is_same && node->inode->linked && !node->inode->written_as)
        node->inode->written_as = flatten_path(node);
    if (!is_same && add_node(draft, node, err) < 0)
        return -1;
    for (GTreeNode *at = before ? g_tree_node_first(before) : NULL; at; at = g_tree_node_next(at)) {
        g_autofree char *gone = g_tree_lookup(node->children, g_tree_node_key(at))
                                    ? NULL
                                    : flatten_path(g_tree_node_value(at));
        if (gone)
            layer_add_whiteout(&draft->layer, gone);
    }
    for (GTreeNode *at = node->children ? g_tree_node_first(node->children) : NULL; at;
         at = g_tree_node_next(at))
        if (add_difference(draft, g_tree_node_value(at),
                           before ? g_tree_lookup(before, g_tree_node_key(at)) : NULL, err) < 0)
            return -1;
    return 0;
}

static uint64_t file_bytes(int fd)
{
    return (uint64_t)lseek(fd, 0, SEEK_END);
}

/* Returns how many of the lowest layers, which have these files, are too large to be merged. */
static guint count_large(const int *files, guint count)
{
    guint kept = count;
    uint64_t bytes = 0;

    while (count >= MERGE_AT_LAYERS && kept > 0 &&
           (count - kept < MERGED_AT_LEAST || file_bytes(files[kept - 1]) <= 2 * bytes))
        bytes += file_bytes(files[--kept]);
    return kept;
}

int draft_count_tree(const struct node *node, struct budget *budget, struct error *err)
{
    if (budget_take_entry(budget, 0, err) < 0 ||
        budget_count_bytes(budget, node->inode->size, err) < 0)
        return -1;
    for (GTreeNode *at = node->children ? g_tree_node_first(node->children) : NULL; at;
         at = g_tree_node_next(at))
        if (draft_count_tree(g_tree_node_value(at), budget, err) < 0)
            return -1;
    return 0;
}

/*
 * Returns how many of the lowest layers stay as they are. All are merged once most of their bytes
 * are no longer used. Otherwise only the small upper layers are, when there are many, so a byte is
 * copied only a few times however often the volume changes.
 */
static guint choose_kept(const struct stack *stack, const struct budget *all,
                         const struct budget *live)
{
    guint count = stack->table.layers->len;
    int files[LAYERED_MAX_LAYERS + 1];

    if (all->bytes > 2 * live->bytes + MIN(SMALL_WASTE_BYTES, live->bytes + MIB) ||
        all->entries > (uint64_t)all->store->config->max_image_entries + live->entries ||
        (all->entries - MIN(all->entries, live->entries)) * LAYERED_BLOCK_BYTES >
            live->bytes + live->entries * LAYERED_BLOCK_BYTES + SMALL_WASTE_BYTES)
        return 0;
    for (guint i = 0; i < count; i++)
        files[i] = stack->layers[i].fd;
    return count_large(files, count);
}

/*
 * Replaces the layers of `table` above the lowest `kept` by one, or by none, so that it has the
 * tree of `wanted`.
 */
static int replace_layers(struct draft *draft, const struct stack *wanted, guint kept,
                          struct layered_table *table, struct error *err)
{
    AUTO(stack_clear) struct stack lower = { 0 };
    struct digest layer;

    if (stack_load(&lower, table, kept, &draft->budget, err) < 0 || begin_layer(draft, err) < 0 ||
        add_difference(draft, wanted->root, lower.root, err) < 0)
        return -1;
    g_array_set_size(table->layers, kept);
    if (draft->layer.entries->len == 0)
        return 0;
    if (store_layer(draft, &layer, err) < 0)
        return -1;
    g_array_append_val(table->layers, layer);
    return 0;
}

/* The head counts as no less than `head_bytes`. */
static json_t *describe(struct store *store, const char *digest, int64_t head_bytes,
                        struct error *err)
{
    AUTO(image_files_unrefp) struct image_files *files = open_version(store, digest, err);

    if (!files)
        return NULL;

    json_int_t size =
        (int64_t)files->stored_bytes + MAX(0, head_bytes - (int64_t)files->head_bytes);
    return json_pack("{s:s, s:I, s:I}", "digest", digest, "device_bytes",
                     (json_int_t)files->device_bytes, "size", size);
}

/* Makes `table` that of a version, or an empty one if `digest` is NULL. */
static int copy_table(struct store *store, const char *digest, struct layered_table *table,
                      struct error *err)
{
    AUTO(image_files_unrefp)
    struct image_files *files = digest ? open_version(store, digest, err) : NULL;

    g_array_set_size(table->layers, 0);
    if (files)
        g_array_append_vals(table->layers, files->table.layers->data, files->table.layers->len);
    return digest && !files ? -1 : 0;
}

static int reload(struct draft *draft, struct stack *stack, const struct layered_table *table,
                  struct error *err)
{
    stack_clear(stack);
    return stack_load(stack, table, table->layers->len, &draft->budget, err);
}

static json_t *finish(struct draft *draft, struct layered_table *table, struct error *err)
{
    struct budget *budget = &draft->budget;
    struct budget live = { .store = budget->store, .hangup_fd = -1 };
    AUTO(stack_clear) struct stack stack = { 0 };
    struct digest head;

    if (reload(draft, &stack, table, err) < 0 || draft_count_tree(stack.root, &live, err) < 0)
        return NULL;

    guint kept = choose_kept(&stack, budget, &live);
    if (kept < table->layers->len && (replace_layers(draft, &stack, kept, table, err) < 0 ||
                                      reload(draft, &stack, table, err) < 0))
        return NULL;
    if (stack_write_head(&stack, budget, &head, err) < 0 ||
        disks_keep_images(budget->store, draft->work.fd, err) < 0)
        return NULL;
    return describe(budget->store, head.hex, 0, err);
}

/* Makes `table` that of the version `onto`, with a layer more if its tree has to differ from that.
 */
static int rebase(struct draft *draft, struct layered_table *table, const char *onto, bool *differs,
                  struct error *err)
{
    AUTO(stack_clear) struct stack wanted = { 0 };

    if (reload(draft, &wanted, table, err) < 0 ||
        copy_table(draft->budget.store, onto, table, err) < 0)
        return -1;

    guint count = table->layers->len;
    int result = replace_layers(draft, &wanted, count, table, err);
    *differs = table->layers->len > count;
    return result;
}

int draft_version_is_complete(struct store *store, const char *digest, struct error *err)
{
    AUTO(closep) int head = disks_open(store, DISK_IMAGE, digest, false, err);

    return head < 0 ? -1 : erofs_is_complete(head);
}

/* Returns a complete version with the same tree, which mostly is the version itself. */
static json_t *complete(struct draft *draft, const char *digest, struct error *err)
{
    struct store *store = draft->budget.store;
    AUTO(layered_table_clear) struct layered_table table = layered_table_new(NULL);
    int is_complete = draft_version_is_complete(store, digest, err);

    if (is_complete)
        return is_complete < 0 ? NULL : describe(store, digest, 0, err);
    return copy_table(store, digest, &table, err) < 0 ? NULL : finish(draft, &table, err);
}

json_t *draft_apply(struct draft *draft, const char *base, const char *onto, struct error *err)
{
    struct store *store = draft->budget.store;
    AUTO(layered_table_clear) struct layered_table table = layered_table_new(NULL);
    bool differs = true;

    draft->budget.slack = SLACK;
    if (base && !draft->stored.hex[0] && draft->layer.entries->len == 0)
        return complete(draft, base, err);
    if (copy_table(store, base, &table, err) < 0 ||
        (!draft->stored.hex[0] && store_layer(draft, &draft->stored, err) < 0))
        return NULL;
    g_array_append_val(table.layers, draft->stored);
    if (onto && rebase(draft, &table, onto, &differs, err) < 0)
        return NULL;

    GHashTable *omitted = TAKE(draft->omitted); /* The table has those contents now. */
    json_t *version = differs ? finish(draft, &table, err) : complete(draft, onto, err);
    draft->omitted = omitted;
    return version;
}

static int add_entries_of(struct draft *draft, const struct layer *layer, struct error *err)
{
    for (guint i = 0; i < layer->entries->len; i++) {
        const struct layer_entry *entry = &g_array_index(layer->entries, struct layer_entry, i);

        if (!entry->inode)
            *layer_add_entry(&draft->layer) =
                (struct layer_entry){ .path = g_strdup(entry->path),
                                      .target = g_strdup(entry->target) };
        else if (budget_take_room(&draft->budget, entry->inode->size, err) < 0 ||
                 !layer_add_copy(&draft->layer, entry->path, entry->inode, err))
            return -1;
    }
    return 0;
}

/* Replaces the layers above the lowest `kept` by one that has all their entries, in order. */
static int join_layers(struct draft *draft, guint kept, struct layered_table *table,
                       struct error *err)
{
    AUTO(stack_clear) struct stack upper = { 0 };
    guint count = table->layers->len;

    stack_init(&upper, count, NULL);
    if (begin_layer(draft, err) < 0)
        return -1;
    for (guint i = kept; i < count; i++)
        if (stack_load_layer(&upper, i, layered_table_layer(table, i), &draft->budget, err) < 0 ||
            add_entries_of(draft, &upper.layers[i], err) < 0)
            return -1;
    g_array_set_size(table->layers, kept + 1);
    return store_layer(draft, &g_array_index(table->layers, struct digest, kept), err);
}

json_t *draft_append(struct draft *draft, const char *base, int64_t base_bytes, struct error *err)
{
    struct store *store = draft->budget.store;
    AUTO(image_files_unrefp) struct image_files *files = open_version(store, base, err);
    AUTO(layered_table_clear) struct layered_table table = layered_table_new(NULL);
    struct digest head;

    draft->budget.slack = SLACK;
    if (!files || store_layer(draft, &draft->stored, err) < 0)
        return NULL;

    guint count = files->table.layers->len;
    guint kept = count_large(files->layers, count);
    g_array_append_vals(table.layers, files->table.layers->data, count);
    if (kept < count && join_layers(draft, kept, &table, err) < 0)
        return NULL;
    g_array_append_val(table.layers, draft->stored);

    AUTO(closep) int fd = file_create(draft->work.fd, HEAD, err);
    if (fd < 0 || erofs_write_table(&table, fd, err) < 0 ||
        disks_finish_image(draft->work.fd, HEAD, &head, err) < 0 ||
        disks_keep_images(store, draft->work.fd, err) < 0)
        return NULL;
    return describe(store, head.hex,
                    base_bytes - (int64_t)(files->stored_bytes - files->head_bytes), err);
}

static void add_stamps(const struct node *node, GHashTable *stamps)
{
    if (node->inode->size && node->inode->stamp)
        g_hash_table_add(stamps, GSIZE_TO_POINTER(node->inode->stamp));
    for (GTreeNode *at = node->children ? g_tree_node_first(node->children) : NULL; at;
         at = g_tree_node_next(at))
        add_stamps(g_tree_node_value(at), stamps);
}

int draft_omit_files_of(struct draft *draft, const char *digest, struct error *err)
{
    AUTO(stack_clear) struct stack stack = { 0 };

    if (draft_load_version(draft->budget.store, digest, &stack, err) < 0)
        return -1;
    draft->omitted = g_hash_table_new(NULL, NULL);
    add_stamps(stack.root, draft->omitted);
    return 0;
}
