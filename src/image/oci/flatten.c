#include "image/oci/flatten.h"

#include <sys/stat.h>

#define WHITEOUT ".wh."
#define OPAQUE WHITEOUT WHITEOUT ".opq"

enum { LINKS_MAX = 40 };

struct walk {
    struct node *root;
    struct budget *budget;
    int layer;
    bool make_folders; /* Whether to create missing folders. */
    int links;
};

static int compare_names(const void *a, const void *b, void *unused)
{
    (void)unused;
    return strcmp(a, b);
}

/* Takes ownership of `inode`. */
static struct node *node_new(const char *name, struct inode *inode)
{
    struct node *node = g_malloc0(sizeof(*node) + strlen(name) + 1);

    memcpy(node->name, name, strlen(name) + 1);
    node->inode = inode;
    if (S_ISDIR(inode->mode))
        node->children = g_tree_new_full(compare_names, NULL, NULL, flatten_free);
    return node;
}

struct node *flatten_new_root(void)
{
    struct node *root = node_new("", inode_new(S_IFDIR | 0755));

    return root->parent = root;
}

void flatten_free(void *data)
{
    struct node *node = data;

    g_clear_pointer(&node->children, g_tree_unref);
    inode_unref(node->inode);
    g_free(node);
}

/*
 * Takes ownership of `inode`, and replaces any entry of that name. The length is checked here
 * because symbolic links can make the real path longer than the path in the layer.
 */
static struct node *add_child(const struct walk *walk, struct node *folder, const char *name,
                              struct inode *inode, struct error *err)
{
    if (strlen(name) > NAME_MAX || (size_t)folder->path_bytes + 1 + strlen(name) >= PATH_MAX) {
        inode_unref(inode);
        error_set(err, ERROR_LIMIT, "a name may be %d bytes long, and a path %d", NAME_MAX,
                  PATH_MAX - 1);
        return NULL;
    }

    struct node *node = node_new(name, inode);
    node->parent = folder;
    node->layer = walk->layer;
    node->path_bytes = folder->path_bytes + 1 + (int)strlen(name);
    g_tree_replace(folder->children, node->name, node);
    for (; folder->layer != walk->layer; folder = folder->parent)
        folder->layer = walk->layer;
    return node;
}

static struct node *find_folder(struct walk *walk, struct node *from, const char *path,
                                struct error *err);

/* Resolves one part of a path as the kernel would after a chroot, so no link leads out. */
static struct node *step(struct walk *walk, struct node *folder, const char *name,
                         struct error *err)
{
    struct node *node = g_tree_lookup(folder->children, name);

    if (strcmp(name, "..") == 0)
        return folder->parent;
    if (!*name || strcmp(name, ".") == 0)
        return folder;
    if (!node && walk->make_folders)
        return budget_take_entry(walk->budget, strlen(name), err) < 0
                   ? NULL
                   : add_child(walk, folder, name, inode_new(S_IFDIR | 0755), err);
    if (node && node->inode->link && ++walk->links <= LINKS_MAX)
        return find_folder(walk, node->inode->link[0] == '/' ? walk->root : folder,
                           node->inode->link, err);
    if (node && node->children)
        return node;
    error_set(err, ERROR_INVALID, "'%.255s' on its way is %s", name,
              !node               ? "missing"
              : node->inode->link ? "a loop of links"
                                  : "not a folder");
    return NULL;
}

static struct node *find_folder(struct walk *walk, struct node *from, const char *path,
                                struct error *err)
{
    g_autofree char *copy = g_strdup(path);

    for (char *rest = copy; from && rest;)
        from = step(walk, from, strsep(&rest, "/"), err);
    return from;
}

/* Returns the folder that contains `path`, and sets `*name` to the last part of `path`. */
static struct node *find_parent(struct walk walk, const char *path, const char **name,
                                struct error *err)
{
    const char *slash = strrchr(path, '/');
    g_autofree char *folder = g_strndup(path, slash ? (size_t)(slash - path) : 0);

    *name = slash ? slash + 1 : path;
    return find_folder(&walk, walk.root, folder, err);
}

static void remove_lower(struct node *node, int layer);

static void remove_lower_children(const struct node *folder, int layer)
{
    g_autoptr(GPtrArray) children = g_ptr_array_new();

    for (GTreeNode *at = g_tree_node_first(folder->children); at; at = g_tree_node_next(at))
        g_ptr_array_add(children, g_tree_node_value(at));
    for (guint i = 0; i < children->len; i++)
        remove_lower(children->pdata[i], layer);
}

/* A whiteout hides only entries from lower layers, whatever its position in its own layer. */
static void remove_lower(struct node *node, int layer)
{
    if (node->layer != layer)
        g_tree_remove(node->parent->children, node->name);
    else if (node->children)
        remove_lower_children(node, layer);
}

static void apply_whiteout(struct walk walk, const char *path)
{
    struct error ignored; /* If the parent folder is missing, there is nothing to hide. */
    const char *name;
    struct node *folder = find_parent(walk, path, &name, &ignored);
    struct node *hidden = folder ? g_tree_lookup(folder->children, name + strlen(WHITEOUT)) : NULL;

    if (folder && strcmp(name, OPAQUE) == 0)
        remove_lower_children(folder, walk.layer);
    else if (hidden)
        remove_lower(hidden, walk.layer);
}

static bool is_literal_whiteout(const struct layer_entry *entry)
{
    return entry->inode && S_ISCHR(entry->inode->mode) && entry->inode->device == 0;
}

static void remove_path(struct walk walk, const char *path)
{
    struct error ignored;
    const char *name;
    const struct node *folder = find_parent(walk, path, &name, &ignored);

    if (folder)
        g_tree_remove(folder->children, name);
}

static struct inode *find_target(struct walk walk, const char *path, struct error *err)
{
    const char *name;
    const struct node *folder = find_parent(walk, path, &name, err);
    const struct node *node = folder ? g_tree_lookup(folder->children, name) : NULL;

    if (node && !node->children) {
        node->inode->linked = true;
        return node->inode;
    }
    error_set(err, ERROR_INVALID, "it is a hard link to '%.300s', which is %s", path,
              node ? "a folder" : "not in the image");
    return NULL;
}

static int apply_entry(struct walk walk, const struct layer_entry *entry, struct error *err)
{
    struct inode *inode = entry->inode ? entry->inode : find_target(walk, entry->target, err);
    const char *name;

    walk.make_folders = true;

    struct node *folder = inode ? find_parent(walk, entry->path, &name, err) : NULL;
    if (!folder)
        return -1;

    struct node *old = *name ? g_tree_lookup(folder->children, name) : walk.root;
    if (old == walk.root && !S_ISDIR(inode->mode))
        return error_set(err, ERROR_INVALID, "the root must be a folder");
    if (!old || !old->children || !S_ISDIR(inode->mode))
        return add_child(&walk, folder, name, g_rc_box_acquire(inode), err) ? 0 : -1;

    /* A folder that replaces a folder keeps the old contents. */
    inode_unref(old->inode);
    old->inode = g_rc_box_acquire(inode);
    for (; old->layer != walk.layer; old = old->parent)
        old->layer = walk.layer;
    return 0;
}

int flatten_apply(struct node *root, const struct layer *layer, int number, struct budget *budget,
                  struct error *err)
{
    const struct walk walk = { .root = root, .budget = budget, .layer = number };

    root->layer = number;
    for (guint i = 0; i < layer->entries->len; i++) {
        const struct layer_entry *entry = &g_array_index(layer->entries, struct layer_entry, i);
        g_autofree char *rooted = g_strconcat("/", entry->path, NULL);
        const char *mark = layer->literal ? NULL : strstr(rooted, "/" WHITEOUT);

        if (i % 1024 == 0 && !budget_goes_on(budget))
            return error_set(err, ERROR_CANCELLED, "it was given up");
        /* Entries inside a whiteout folder are AUFS's own bookkeeping, and are skipped. */
        if (layer->literal && is_literal_whiteout(entry))
            remove_path(walk, entry->path);
        else if (mark && !strchr(mark + 1, '/'))
            apply_whiteout(walk, entry->path);
        else if (!mark && apply_entry(walk, entry, err) < 0)
            return error_wrap(err, "the entry '%.300s'", entry->path);
    }
    return 0;
}

int flatten_make_folder(struct node *root, const char *path, struct budget *budget,
                        struct error *err)
{
    struct walk walk = {
        .root = root, .budget = budget, .layer = root->layer, .make_folders = true
    };

    return find_folder(&walk, root, path, err) ? 0 : -1;
}

const struct node *flatten_find(struct node *root, const char *path, bool follow, struct error *err)
{
    struct walk walk = { .root = root };
    struct node *node = root;
    g_autofree char *left = g_strdup(path);

    for (struct node *from = root;; from = node->inode->link[0] == '/' ? root : node->parent) {
        char *slash = strrchr(left, '/');
        const char *name = slash ? slash + 1 : left;

        if (slash)
            *slash = '\0';
        from = slash ? find_folder(&walk, from, left, err) : from;
        node = !from ? NULL
               : !*name || !strcmp(name, ".") || !strcmp(name, "..")
                   ? step(&walk, from, name, err)
                   : g_tree_lookup(from->children, name);
        if (!node || !follow || !node->inode->link || ++walk.links > LINKS_MAX)
            break;
        g_free(left);
        left = g_strdup(node->inode->link);
    }
    if (!node)
        error_set(err, ERROR_NOT_FOUND, "/%.300s does not exist", path);
    return node;
}

char *flatten_path(const struct node *node)
{
    GString *path = g_string_new(NULL);

    for (; node->parent != node; node = node->parent)
        g_string_prepend(path->len ? g_string_prepend_c(path, '/') : path, node->name);
    return g_string_free(path, FALSE);
}
