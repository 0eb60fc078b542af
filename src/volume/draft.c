#include "volume/draft.h"

#include "base/text.h"
#include "image/oci/layer_file.h"
#include "store/disks.h"

#define LAYER "layer"
#define SMALL_WASTE_BYTES (16 * MIB)

enum { MERGE_AT_LAYERS = 24, MERGED_AT_LEAST = 8 };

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
    scratch_discard(&draft->work);
}

static int store_layer(struct draft *draft, struct digest *digest, struct error *err)
{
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
    struct budget budget = { .store = store, .scratch = -1, .hangup_fd = -1 };

    return files ? stack_load(out, &files->table, files->table.layers->len, &budget, err) : -1;
}

struct merge {
    struct draft *draft;
    const struct stack *all;
    const struct stack *lower;
};

/* Whether the node is what the lower layers alone have at its path, which is `old` or NULL. */
static bool is_unchanged(const struct merge *merge, const struct node *node, const struct node *old)
{
    const struct inode *inode = node->inode;

    return old && inode->layer && old->inode->layer && inode->offset == old->inode->offset &&
           inode->layer - merge->all->layers == old->inode->layer - merge->lower->layers &&
           inode->mode == old->inode->mode && inode->size == old->inode->size;
}

static int add_node(const struct merge *merge, const struct node *node, struct error *err)
{
    struct draft *draft = merge->draft;
    struct inode *inode = node->inode;
    g_autofree char *path = flatten_path(node);

    if (inode->written_as) {
        *layer_add_entry(&draft->layer) =
            (struct layer_entry){ .path = TAKE(path), .target = g_strdup(inode->written_as) };
        return 0;
    }
    if (budget_take_bytes(&draft->budget, inode->size, err) < 0 ||
        !layer_add_copy(&draft->layer, path, inode, err))
        return -1;
    inode->written_as = inode->linked ? TAKE(path) : NULL;
    return 0;
}

/* Adds to the draft's layer what turns `old`, which may be NULL, into `node`. */
static int add_difference(const struct merge *merge, const struct node *node,
                          const struct node *old, struct error *err)
{
    GTree *before = old && node->children ? old->children : NULL;

    if (!is_unchanged(merge, node, old) && add_node(merge, node, err) < 0)
        return -1;
    for (GTreeNode *at = before ? g_tree_node_first(before) : NULL; at; at = g_tree_node_next(at)) {
        g_autofree char *gone = g_tree_lookup(node->children, g_tree_node_key(at))
                                    ? NULL
                                    : flatten_path(g_tree_node_value(at));
        if (gone)
            layer_add_whiteout(&merge->draft->layer, gone);
    }
    for (GTreeNode *at = node->children ? g_tree_node_first(node->children) : NULL; at;
         at = g_tree_node_next(at))
        if (add_difference(merge, g_tree_node_value(at),
                           before ? g_tree_lookup(before, g_tree_node_key(at)) : NULL, err) < 0)
            return -1;
    return 0;
}

static uint64_t file_bytes(const struct stack *stack, guint index)
{
    return (uint64_t)lseek(stack->layers[index].fd, 0, SEEK_END);
}

static uint64_t live_bytes(const struct node *node)
{
    uint64_t bytes = node->inode->size + (node->inode->size ? LAYERED_BLOCK_BYTES : 0);

    for (GTreeNode *at = node->children ? g_tree_node_first(node->children) : NULL; at;
         at = g_tree_node_next(at))
        bytes += LAYERED_BLOCK_BYTES / 16 + live_bytes(g_tree_node_value(at));
    return bytes;
}

/*
 * Returns how many of the lowest layers stay as they are. All are merged once most of their bytes
 * are no longer used. Otherwise only the small upper layers are, when there are many, so a byte is
 * copied only a few times however often the volume changes.
 */
static guint choose_kept(const struct stack *stack)
{
    guint count = stack->table.layers->len;
    guint kept = count;
    uint64_t bytes = 0;

    for (guint i = 0; i < count; i++)
        bytes += file_bytes(stack, i);
    if (bytes > 2 * live_bytes(stack->root) + SMALL_WASTE_BYTES)
        return 0;
    for (bytes = 0; count >= MERGE_AT_LAYERS && kept > 0 &&
                    (count - kept < MERGED_AT_LEAST || file_bytes(stack, kept - 1) <= 2 * bytes);)
        bytes += file_bytes(stack, --kept);
    return kept;
}

/* Replaces the layers of `table` above the lowest `kept` by one. */
static int merge_layers(struct draft *draft, const struct stack *all, guint kept,
                        struct layered_table *table, struct error *err)
{
    AUTO(stack_clear) struct stack lower = { 0 };
    const struct merge merge = { draft, all, &lower };
    struct digest merged;

    if (stack_load(&lower, table, kept, &draft->budget, err) < 0 || begin_layer(draft, err) < 0)
        return -1;
    draft->budget.bytes = 0;
    if (add_difference(&merge, all->root, lower.root, err) < 0 ||
        store_layer(draft, &merged, err) < 0)
        return -1;
    g_array_append_val(g_array_set_size(table->layers, kept), merged);
    return 0;
}

static json_t *describe(struct store *store, const char *digest, struct error *err)
{
    AUTO(image_files_unrefp) struct image_files *files = open_version(store, digest, err);

    return files
               ? json_pack("{s:s, s:I, s:I}", "digest", digest, "device_bytes",
                           (json_int_t)files->device_bytes, "size", (json_int_t)files->stored_bytes)
               : NULL;
}

json_t *draft_apply(struct draft *draft, const char *base, struct error *err)
{
    struct budget *budget = &draft->budget;
    AUTO(layered_table_clear) struct layered_table table = layered_table_new(NULL);
    AUTO(image_files_unrefp)
    struct image_files *old = base ? open_version(budget->store, base, err) : NULL;
    AUTO(stack_clear) struct stack stack = { 0 };
    struct digest head;

    if (base && !old)
        return NULL;
    if (base && !draft->stored.hex[0] && draft->layer.entries->len == 0)
        return describe(budget->store, base, err);
    if (!draft->stored.hex[0] && store_layer(draft, &draft->stored, err) < 0)
        return NULL;
    if (old)
        g_array_append_vals(table.layers, old->table.layers->data, old->table.layers->len);
    g_array_append_val(table.layers, draft->stored);
    if (stack_load(&stack, &table, table.layers->len, budget, err) < 0)
        return NULL;

    guint kept = choose_kept(&stack);
    if (kept < table.layers->len) {
        if (merge_layers(draft, &stack, kept, &table, err) < 0)
            return NULL;
        stack_clear(&stack);
        if (stack_load(&stack, &table, table.layers->len, budget, err) < 0)
            return NULL;
    }
    if (stack_write_head(&stack, budget, &head, err) < 0 ||
        disks_keep_images(budget->store, draft->work.fd, err) < 0)
        return NULL;
    return describe(budget->store, head.hex, err);
}
