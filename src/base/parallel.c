#include "base/parallel.h"

#include <glib.h>
#include <stdatomic.h>

struct batch {
    atomic_int next;
    int count;
    void (*work)(int index, void *data);
    void *data;
};

static void *drain(void *data)
{
    struct batch *batch = data;

    for (int index; (index = atomic_fetch_add(&batch->next, 1)) < batch->count;)
        batch->work(index, batch->data);
    return NULL;
}

void parallel_for(int count, int max_threads, void (*work)(int index, void *data), void *data)
{
    struct batch batch = { .count = count, .work = work, .data = data };
    g_autoptr(GPtrArray) threads = g_ptr_array_new();

    /* The calling thread works too, so the batch ends even if no thread can be started. */
    for (int i = 1; i < MIN(count, max_threads); i++) {
        GThread *thread = g_thread_try_new("worker", drain, &batch, NULL);
        if (thread)
            g_ptr_array_add(threads, thread);
    }
    drain(&batch);
    for (guint i = 0; i < threads->len; i++)
        g_thread_join(threads->pdata[i]);
}
