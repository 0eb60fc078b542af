/*
 * This file is built only for ThreadSanitizer. GLib synchronises with futexes and atomics of its
 * own, which the sanitizer cannot see. These functions wrap GLib's, and report each operation to
 * the sanitizer.
 */
#include <dlfcn.h>
#include <glib.h>
#include <sanitizer/tsan_interface.h>
#include <sched.h>

#define REAL(name)                                                          \
    __extension__({                                                         \
        static __typeof__(name) *found;                                     \
        __typeof__(name) *real = __atomic_load_n(&found, __ATOMIC_RELAXED); \
        if (!real) {                                                        \
            real = dlsym(RTLD_NEXT, #name);                                 \
            __atomic_store_n(&found, real, __ATOMIC_RELAXED);               \
        }                                                                   \
        real;                                                               \
    })

void(g_mutex_lock)(GMutex *mutex)
{
    __tsan_mutex_pre_lock(mutex, 0);
    REAL(g_mutex_lock)(mutex);
    __tsan_mutex_post_lock(mutex, 0, 0);
}

gboolean(g_mutex_trylock)(GMutex *mutex)
{
    __tsan_mutex_pre_lock(mutex, __tsan_mutex_try_lock);
    gboolean locked = REAL(g_mutex_trylock)(mutex);
    __tsan_mutex_post_lock(mutex,
                           __tsan_mutex_try_lock | (locked ? 0 : __tsan_mutex_try_lock_failed), 0);
    return locked;
}

void(g_mutex_unlock)(GMutex *mutex)
{
    __tsan_mutex_pre_unlock(mutex, 0);
    REAL(g_mutex_unlock)(mutex);
    __tsan_mutex_post_unlock(mutex, 0);
}

static void note_unlock(GMutex *mutex)
{
    __tsan_mutex_pre_unlock(mutex, 0);
    __tsan_mutex_post_unlock(mutex, 0);
}

static void note_lock(GMutex *mutex)
{
    __tsan_mutex_pre_lock(mutex, 0);
    __tsan_mutex_post_lock(mutex, 0, 0);
}

void g_cond_wait(GCond *cond, GMutex *mutex)
{
    note_unlock(mutex);
    REAL(g_cond_wait)(cond, mutex);
    note_lock(mutex);
}

gboolean g_cond_wait_until(GCond *cond, GMutex *mutex, gint64 end_time)
{
    note_unlock(mutex);
    gboolean signalled = REAL(g_cond_wait_until)(cond, mutex, end_time);
    note_lock(mutex);
    return signalled;
}

/* The thread that drops the last reference sees all that was done under the others. */
static _Thread_local GDestroyNotify box_clear;

static void acquire_and_clear(void *box)
{
    __tsan_acquire(box);
    if (box_clear)
        box_clear(box);
}

void g_atomic_rc_box_release_full(gpointer mem_block, GDestroyNotify clear_func)
{
    box_clear = clear_func;
    __tsan_release(mem_block);
    REAL(g_atomic_rc_box_release_full)(mem_block, acquire_and_clear);
}

/* The sanitizer's library defines these two functions, but its header does not declare them. */
void AnnotateIgnoreWritesBegin(const char *file, int line);
void AnnotateIgnoreWritesEnd(const char *file, int line);

/*
 * A child of process_spawn shares this thread's memory until its exec, but has descriptors of its
 * own. The sanitizer would treat the call as a fork, and would take changes to the child's
 * descriptors for changes to the parent's.
 */
int clone(int (*fn)(void *), void *stack, int flags, void *arg, ...)
{
    __typeof__(clone) *real = dlsym(RTLD_NEXT, "__clone");
    va_list rest;

    va_start(rest, arg);
    int *pidfd = va_arg(rest, int *);
    va_end(rest);

    AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
    int pid = real(fn, stack, flags, arg, pidfd);
    AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
    return pid;
}

void g_async_queue_push(GAsyncQueue *queue, gpointer data)
{
    __tsan_release(queue);
    REAL(g_async_queue_push)(queue, data);
}

/* A pop frees the node that the push allocated, before the acquisition can be reported. */
static void *end_pop(GAsyncQueue *queue, void *item)
{
    AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
    if (item)
        __tsan_acquire(queue);
    return item;
}

gpointer g_async_queue_pop(GAsyncQueue *queue)
{
    AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
    return end_pop(queue, REAL(g_async_queue_pop)(queue));
}

gpointer g_async_queue_timeout_pop(GAsyncQueue *queue, guint64 timeout)
{
    AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
    return end_pop(queue, REAL(g_async_queue_timeout_pop)(queue, timeout));
}
