#include "volume/files.h"

#include "base/text.h"
#include "image/oci/tar.h"
#include "volume/tree_cache.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>

enum { MAX_LISTED = 250 * 1000, LISTED_PATH_BYTES = 256 };

enum {
    CACHED_FROM_ENTRIES = 256, /* A smaller tree is loaded and written in no time. */
    SPARE_PART = 4,            /* A version is completed once it has grown by a quarter. */
    ENTRY_METADATA_BYTES = 96, /* besides its name */
};

static json_t *describe(const struct node *node)
{
    const struct inode *inode = node->inode;
    g_autofree char *relative = flatten_path(node);
    g_autofree char *path = g_strconcat("/", relative, NULL);
    g_autofree char *time = text_timestamp((int64_t)inode->mtime * 1000);
    const char *type = S_ISDIR(inode->mode)   ? "directory"
                       : S_ISREG(inode->mode) ? "file"
                       : inode->link          ? "symlink"
                                              : "unknown";

    return json_pack("{s:o, s:s, s:o, s:I, s:i, s:I, s:I, s:s, s:s, s:s, s:o*}", "name",
                     json_text(node->name), "type", type, "path", json_text(path), "size",
                     (json_int_t)(inode->link ? strlen(inode->link) : inode->size), "mode",
                     (int)(inode->mode & ALLPERMS), "uid", (json_int_t)inode->uid, "gid",
                     (json_int_t)inode->gid, "atime", time, "mtime", time, "ctime", time, "target",
                     inode->link ? json_text(inode->link) : NULL);
}

static char *clean(const char *path, struct error *err)
{
    char *cleaned = tar_clean_path(path);

    if (!cleaned)
        error_set(err, ERROR_INVALID, "%.300s leads out of the volume", path);
    return cleaned;
}

static const struct node *find(struct store *store, const json_t *row, const char *path,
                               struct stack *stack, struct error *err)
{
    g_autofree char *cleaned = clean(path, err);

    if (!cleaned || draft_load_version(store, json_get_text(row, "digest"), stack, err) < 0)
        return NULL;
    return flatten_find(stack->root, cleaned, true, err);
}

/* Moves the tree of a large and complete version into the cache. */
static void cache_tree(struct store *store, const json_t *row, struct stack *stack)
{
    AUTO(cached_tree_freep) struct cached_tree *tree = g_new0(struct cached_tree, 1);
    const char *digest = json_get_text(row, "digest");
    struct error ignored;

    tree->live.store = store;
    tree->live.hangup_fd = -1;
    if (draft_count_tree(stack->root, &tree->live, &ignored) < 0 ||
        tree->live.entries < CACHED_FROM_ENTRIES ||
        draft_version_is_complete(store, digest, &ignored) <= 0)
        return;
    tree->version = digest_from_text(digest);
    tree->root = TAKE(stack->root);
    tree->device_bytes = (uint64_t)json_get_int(row, "device_bytes");
    tree->spare_entries = tree->live.entries / SPARE_PART;
    tree->spare_bytes = tree->device_bytes / SPARE_PART;
    tree_cache_put(TAKE(tree));
}

json_t *volume_files_describe(struct store *store, const json_t *row, const char *path,
                              struct error *err)
{
    const char *digest = json_get_text(row, "digest");
    g_autofree char *cleaned = clean(path, err);
    struct cached_tree *tree = cleaned ? tree_cache_take(digest) : NULL;
    AUTO(stack_clear) struct stack stack = { 0 };

    if (!cleaned || (!tree && draft_load_version(store, digest, &stack, err) < 0))
        return NULL;

    const struct node *node = flatten_find(tree ? tree->root : stack.root, cleaned, false, err);
    json_t *description = node ? describe(node) : NULL;
    if (tree)
        tree_cache_put(tree);
    else
        cache_tree(store, row, &stack);
    return description;
}

/* Returns how much is left of `room`, in which an entry with a long path counts as several. */
static int64_t list(const struct node *folder, int64_t depth, int64_t room, json_t *out)
{
    for (GTreeNode *at = depth > 0 && folder->children ? g_tree_node_first(folder->children) : NULL;
         at && room >= 0; at = g_tree_node_next(at)) {
        const struct node *node = g_tree_node_value(at);
        size_t bytes =
            (size_t)node->path_bytes + (node->inode->link ? strlen(node->inode->link) : 0);

        json_array_append_new(out, describe(node));
        room = list(node, depth - 1, room - 1 - (int64_t)bytes / LISTED_PATH_BYTES, out);
    }
    return room;
}

json_t *volume_files_list(struct store *store, const json_t *row, const char *path, int64_t depth,
                          struct error *err)
{
    AUTO(stack_clear) struct stack stack = { 0 };
    AUTO_JSON *entries = json_array();
    const struct node *node = find(store, row, path, &stack, err);

    if (!node)
        return NULL;
    if (!node->children)
        error_set(err, ERROR_INVALID, "%.300s is not a folder", path);
    else if (list(node, depth, MAX_LISTED, entries) < 0)
        error_set(err, ERROR_INVALID, "it has over %d entries; ask for less depth", MAX_LISTED);
    else
        return TAKE(entries);
    return NULL;
}

int volume_files_open(struct store *store, const json_t *row, const char *path, struct blob *out,
                      struct error *err)
{
    AUTO(stack_clear) struct stack stack = { 0 };
    const struct node *node = find(store, row, path, &stack, err);

    if (!node)
        return -1;
    if (!S_ISREG(node->inode->mode))
        return error_set(err, ERROR_INVALID, "%.300s is not a file", path);
    *out = (struct blob){ .fd = fcntl(node->inode->layer->fd, F_DUPFD_CLOEXEC, 0),
                          .offset = (off_t)node->inode->offset,
                          .size = node->inode->size };
    return out->fd < 0 ? error_sys(err, errno, "open %s", path) : 0;
}

static void set_metadata(struct inode *inode, struct file_metadata metadata)
{
    inode->uid = metadata.uid < 0 ? inode->uid : (uint32_t)metadata.uid;
    inode->gid = metadata.gid < 0 ? inode->gid : (uint32_t)metadata.gid;
    inode->mode = metadata.mode < 0 ? inode->mode : (inode->mode & S_IFMT) | (mode_t)metadata.mode;
}

static struct inode new_inode(mode_t mode, struct file_metadata metadata)
{
    struct inode inode = { .mode = mode,
                           .uid = VOLUME_OWNER,
                           .gid = VOLUME_OWNER,
                           .mtime = (uint32_t)(clock_wall_ms() / 1000) };

    set_metadata(&inode, metadata);
    return inode;
}

static int add_parents(struct draft *draft, struct node *root, const char *path,
                       const struct file_change *change, struct error *err)
{
    const struct file_metadata owner = { change->metadata.uid, change->metadata.gid, -1 };
    const struct inode folder = new_inode(S_IFDIR | 0755, owner);

    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        g_autofree char *parent = g_strndup(path, (size_t)(slash - path));
        const struct node *node = flatten_find(root, parent, true, err);

        if (node ? !node->children : flatten_find(root, parent, false, err) != NULL)
            return error_set(err, ERROR_INVALID, "/%.300s is not a folder", parent);
        if (!node && change->action == FILE_MAKE_FOLDER && !change->force)
            return -1;
        if (!node && !layer_add_copy(&draft->layer, parent, &folder, err))
            return -1;
    }
    return 0;
}

static int add_new(struct draft *draft, struct node *root, const char *path,
                   const struct file_change *change, struct error *err)
{
    bool is_file = change->action == FILE_WRITE;
    const struct node *old = flatten_find(root, path, true, err);
    const struct layer source = { .fd = change->contents.fd };
    struct inode inode = new_inode(is_file ? S_IFREG | 0644 : S_IFDIR | 0755, change->metadata);

    if (old && (!change->force || is_file == (old->children != NULL)))
        return error_set(err, ERROR_EXISTS, "/%.300s exists already%s", path,
                         is_file && !old->children ? "; pass force to replace it" : "");
    if (old && !is_file)
        return 0;
    if (!old && add_parents(draft, root, path, change, err) < 0)
        return -1;

    g_autofree char *real = old ? flatten_path(old) : g_strdup(path);
    inode.layer = &source;
    inode.size = change->contents.size;
    if (budget_take_bytes(&draft->budget, inode.size, err) < 0)
        return -1;
    return layer_add_copy(&draft->layer, real, &inode, err) ? 0 : -1;
}

static int add_change(struct draft *draft, struct node *root, const char *path,
                      const struct file_change *change, struct error *err)
{
    if (change->action == FILE_WRITE || change->action == FILE_MAKE_FOLDER)
        return add_new(draft, root, path, change, err);

    const struct node *node = flatten_find(root, path, change->action != FILE_REMOVE, err);
    g_autofree char *real = node ? flatten_path(node) : NULL;
    if (!node)
        return -1;
    if (change->action == FILE_REMOVE && node == root)
        return error_set(err, ERROR_INVALID, "the volume's top folder cannot be removed");
    if (change->action == FILE_REMOVE) {
        layer_add_whiteout(&draft->layer, real);
        return 0;
    }

    struct inode changed = *node->inode;
    changed.stamp = 0;
    set_metadata(&changed, change->metadata);
    if (budget_take_room(&draft->budget, changed.size, err) < 0)
        return -1;
    return layer_add_copy(&draft->layer, real, &changed, err) ? 0 : -1;
}

/*
 * Applies a layer to a cached tree. Returns false, and spoils the tree, if a version with that
 * layer has to be completed: to check a limit exactly, or to free what is no longer used.
 */
static bool add_to_tree(struct cached_tree *tree, const struct layer *layer, const json_t *row)
{
    uint64_t limit = (uint64_t)json_get_int(row, "max_bytes");
    struct error ignored;

    for (guint i = 0; i < layer->entries->len; i++) {
        const struct layer_entry *entry = &g_array_index(layer->entries, struct layer_entry, i);
        const struct node *old = flatten_find(tree->root, entry->path, false, &ignored);
        uint64_t unused = old ? old->inode->size : 0;

        if (tree->spare_entries == 0 || unused > tree->spare_bytes || (old && old->children) ||
            budget_take_entry(&tree->live, strlen(entry->path), &ignored) < 0 ||
            budget_count_bytes(&tree->live, entry->inode->size, &ignored) < 0)
            return false;
        tree->spare_entries--;
        tree->spare_bytes -= unused;
        tree->device_bytes += roundup(entry->inode->size, LAYERED_BLOCK_BYTES) +
                              (old ? 0 : ENTRY_METADATA_BYTES + strlen(entry->path));
    }
    return (!limit || tree->device_bytes <= limit) &&
           flatten_apply(tree->root, layer, tree->root->layer + 1, &tree->live, &ignored) == 0;
}

/* Takes ownership of `tree`, which has the draft's entries already. */
static int append(json_t *row, struct draft *draft, struct cached_tree *tree, struct error *err)
{
    AUTO(cached_tree_freep) struct cached_tree *owned = tree;
    AUTO_JSON *version = draft_append(draft, tree->version.hex, json_get_int(row, "size"), err);

    draft->budget.store->has_garbage = true;
    layer_clear(&draft->layer); /* It shares inodes with the tree, which another thread may take. */
    if (!version)
        return -1;
    json_object_update(row, version);
    json_object_update_new(
        row, json_pack("{s:I, s:n}", "device_bytes", (json_int_t)tree->device_bytes, "saved_from"));
    tree->version = digest_from_text(json_get_text(version, "digest"));
    tree_cache_put(TAKE(owned));
    return 0;
}

int volume_files_change(struct store *store, json_t *row, const struct file_change *change,
                        struct error *err)
{
    const struct digest base = digest_from_text(json_get_text(row, "digest"));
    g_autofree char *path = clean(change->path, err);
    /* New metadata is stored with a copy of the file's contents. */
    AUTO(cached_tree_freep)
    struct cached_tree *tree =
        path && change->action != FILE_SET_METADATA ? tree_cache_take(base.hex) : NULL;
    AUTO(stack_clear) struct stack stack = { 0 };
    AUTO(draft_clear) struct draft draft = DRAFT_NONE;

    if (!path || (!tree && draft_load_version(store, base.hex, &stack, err) < 0) ||
        draft_begin(&draft, store, -1, err) < 0)
        return -1;

    int result = add_change(&draft, tree ? tree->root : stack.root, path, change, err);
    if (result < 0 || (tree && draft.layer.entries->len == 0)) {
        g_clear_pointer(&tree, tree_cache_put);
        return result;
    }
    if (tree && add_to_tree(tree, &draft.layer, row))
        return append(row, &draft, TAKE(tree), err);
    return volumes_apply(row, &draft, base.hex, err);
}

/* The volume's size is not checked, since its files have been accepted. */
static int complete_row(json_t *row, void *store, struct error *err)
{
    AUTO(draft_clear) struct draft draft = DRAFT_NONE;
    AUTO_JSON *version = draft_begin(&draft, store, -1, err) < 0
                             ? NULL
                             : draft_apply(&draft, json_get_text(row, "digest"), NULL, err);

    ((struct store *)store)->has_garbage = true;
    return version && json_object_update(row, version) == 0 ? VOLUME_ADDS_NO_FILES : -1;
}

json_t *volume_files_find_mountable(struct artifacts *artifacts, const char *name,
                                    struct error *err)
{
    AUTO_JSON *row = volumes_find(artifacts, name, err);

    if (!row)
        return NULL;

    int is_complete =
        draft_version_is_complete(artifacts->store, json_get_text(row, "digest"), err);
    if (is_complete > 0)
        return TAKE(row);

    json_t *completed = is_complete < 0
                            ? NULL
                            : volumes_change(artifacts, name, complete_row, artifacts->store, err);
    if (!completed)
        error_wrap(err, "the volume '%s'", name);
    return completed;
}
