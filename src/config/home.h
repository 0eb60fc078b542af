/*
 * RAMET_HOME, the folder with all of ramet's state. Its files are reached through descriptors, so
 * the length of its path does not matter.
 */
#pragma once

#include "base/error.h"

#define HOME_SOCKET "daemon.sock"
#define HOME_LOCK "daemon.lock"
#define HOME_LOG "daemon.log"
#define HOME_API_KEY "api-key"
#define HOME_HOST_KEY "host-key"

struct home {
    char *path;
    int dir;
    int lock;
    int kernels;
    int images;
    int packs;
    int layers;
    int links; /* the symbolic links to layers; see disks_link */
    int manifests;
    int downloads;
    int sandboxes; /* a folder for each VM */
    int scratch;   /* emptied whenever a daemon starts */
};

/* The paths of the home and of the user's cache, from the environment. Free with g_free. */
char *home_path(void);
char *home_cache_path(void);

/* Creates the home if need be, and returns a descriptor. Refuses a folder of another user's. */
int home_open_dir(const char *path, struct error *err);

/*
 * Locks the home for this daemon, empties the scratch folder and opens all folders. Fails with
 * ERROR_CONFLICT if another daemon holds the lock.
 */
struct home *home_lock(const char *path, struct error *err);
void home_free(struct home *home);
