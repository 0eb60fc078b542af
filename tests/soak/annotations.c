/*
 * Preloaded, it tells ThreadSanitizer of the ordering that GLib gives with raw futexes and with
 * atomics in code that is not instrumented. Each function still calls the real one.
 */
#include <dlfcn.h>
#include <glib.h>
#include <sched.h>
#include <stdarg.h>
#include <stdlib.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void __tsan_acquire(void *address);
void __tsan_release(void *address);
void __tsan_mutex_destroy(void *mutex, unsigned flags);
void __tsan_mutex_pre_lock(void *mutex, unsigned flags);
void __tsan_mutex_post_lock(void *mutex, unsigned flags, int recursion);
int __tsan_mutex_pre_unlock(void *mutex, unsigned flags);
void __tsan_mutex_post_unlock(void *mutex, unsigned flags);
int __clone(int (*function)(void *), void *stack, int flags, void *argument, ...);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

enum { TRY_LOCK = 1 << 4 };

#define REAL(name)                                                          \
    __extension__({                                                         \
        static __typeof__(name) *_Atomic real;                              \
        real ? real : (real = (__typeof__(name) *)dlsym(RTLD_NEXT, #name)); \
    })

/* The daemon's children are not sanitized. */
__attribute__((constructor)) static void stay_in_this_process(void)
{
    unsetenv("LD_PRELOAD");
}

/* The sanitizer takes every clone for a fork, and would reset the state that this child shares. */
int clone(int (*function)(void *), void *stack, int flags, void *argument, ...)
{
    va_list rest;

    va_start(rest, argument);
    int *pidfd = va_arg(rest, int *);
    va_end(rest);
    return __clone(function, stack, flags, argument, pidfd);
}

static void locked(GMutex *mutex, unsigned flags)
{
    __tsan_mutex_pre_lock(mutex, flags);
    __tsan_mutex_post_lock(mutex, flags, 0);
}

static void unlocking(GMutex *mutex)
{
    __tsan_mutex_pre_unlock(mutex, 0);
    __tsan_mutex_post_unlock(mutex, 0);
}

void g_mutex_lock(GMutex *mutex)
{
    REAL(g_mutex_lock)(mutex);
    locked(mutex, 0);
}

gboolean g_mutex_trylock(GMutex *mutex)
{
    gboolean taken = REAL(g_mutex_trylock)(mutex);

    if (taken)
        locked(mutex, TRY_LOCK);
    return taken;
}

void g_mutex_unlock(GMutex *mutex)
{
    unlocking(mutex);
    REAL(g_mutex_unlock)(mutex);
}

void g_mutex_clear(GMutex *mutex)
{
    __tsan_mutex_destroy(mutex, 0);
    REAL(g_mutex_clear)(mutex);
}

void g_cond_wait(GCond *cond, GMutex *mutex)
{
    unlocking(mutex);
    REAL(g_cond_wait)(cond, mutex);
    locked(mutex, 0);
}

gboolean g_cond_wait_until(GCond *cond, GMutex *mutex, gint64 end_time)
{
    unlocking(mutex);
    gboolean signalled = REAL(g_cond_wait_until)(cond, mutex, end_time);
    locked(mutex, 0);
    return signalled;
}

void g_async_queue_push(GAsyncQueue *queue, gpointer data)
{
    __tsan_release(queue);
    REAL(g_async_queue_push)(queue, data);
}

gpointer g_async_queue_pop(GAsyncQueue *queue)
{
    gpointer data = REAL(g_async_queue_pop)(queue);

    __tsan_acquire(queue);
    return data;
}

static __thread GDestroyNotify clear_box;

static void clear_last(gpointer box)
{
    __tsan_acquire(box);
    if (clear_box)
        clear_box(box);
}

void g_atomic_rc_box_release_full(gpointer mem_block, GDestroyNotify clear_func)
{
    clear_box = clear_func;
    __tsan_release(mem_block);
    REAL(g_atomic_rc_box_release_full)(mem_block, clear_last);
}
