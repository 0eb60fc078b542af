/* Holds a mutex to the end of the scope. */
#pragma once

#include <glib.h>

#define LOCKED(mutex) \
    G_GNUC_UNUSED g_autoptr(GMutexLocker) G_PASTE(locker_, __LINE__) = g_mutex_locker_new(mutex)
