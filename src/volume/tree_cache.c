#include "volume/tree_cache.h"

#include "base/lock.h"
#include "base/wait.h"

enum { TREES_MAX = 8, KEEP_MS = 60 * 1000 };

static GMutex lock;
static GQueue trees = G_QUEUE_INIT; /* most recently used first */

void cached_tree_free(struct cached_tree *tree)
{
    g_clear_pointer(&tree->root, flatten_free);
    g_free(tree);
}

struct cached_tree *tree_cache_take(const char *version)
{
    LOCKED(&lock);
    for (GList *at = trees.head; at; at = at->next) {
        struct cached_tree *tree = at->data;

        if (strcmp(tree->version.hex, version) == 0) {
            g_queue_delete_link(&trees, at);
            return tree;
        }
    }
    return NULL;
}

static struct cached_tree *take_stale(void)
{
    LOCKED(&lock);
    const struct cached_tree *oldest = g_queue_peek_tail(&trees);

    return oldest && (trees.length > TREES_MAX || clock_monotonic_ms() > oldest->used_ms + KEEP_MS)
               ? g_queue_pop_tail(&trees)
               : NULL;
}

void tree_cache_trim(void)
{
    for (struct cached_tree *tree; (tree = take_stale());)
        cached_tree_free(tree);
}

void tree_cache_put(struct cached_tree *tree)
{
    tree->used_ms = clock_monotonic_ms();
    g_mutex_lock(&lock);
    g_queue_push_head(&trees, tree);
    g_mutex_unlock(&lock);
    tree_cache_trim();
}
