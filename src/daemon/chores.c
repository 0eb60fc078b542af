#include "daemon/chores.h"

#include <glib.h>
#include <stdatomic.h>

struct chore {
    GThread *thread;
    void (*work)(void *data);
    void *data;
    atomic_bool ended;
};

struct chores {
    GPtrArray *started;
};

static void join(void *data)
{
    struct chore *chore = data;

    g_thread_join(chore->thread);
    g_free(chore);
}

struct chores *chores_new(void)
{
    struct chores *chores = g_new0(struct chores, 1);

    chores->started = g_ptr_array_new_with_free_func(join);
    return chores;
}

static void *run(void *data)
{
    struct chore *chore = data;

    chore->work(chore->data);
    chore->ended = true;
    return NULL;
}

bool chores_start(struct chores *chores, void (*work)(void *data), void *data)
{
    struct chore *chore = g_new0(struct chore, 1);

    chore->work = work;
    chore->data = data;
    chore->thread = g_thread_try_new("chore", run, chore, NULL);
    if (!chore->thread) {
        g_free(chore);
        return false;
    }
    g_ptr_array_add(chores->started, chore);
    return true;
}

unsigned chores_count(struct chores *chores)
{
    for (guint i = chores->started->len; i-- > 0;)
        if (((struct chore *)chores->started->pdata[i])->ended)
            g_ptr_array_remove_index_fast(chores->started, i);
    return chores->started->len;
}

void chores_free(struct chores *chores)
{
    g_ptr_array_unref(chores->started);
    g_free(chores);
}
