/* RAMET_HOME: the folder that holds all state. Reached by descriptor, so any depth works. */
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
    int objects;
    int layers;
    int manifests;
    int downloads;
    int sandboxes; /* a folder for each VM */
    int scratch;   /* emptied whenever a daemon starts */
};

/* From the environment. Free with g_free. */
char *home_path(void);
char *home_cache_path(void);

/* Creates the folder if need be, and returns a descriptor. Refuses one that another user owns. */
int home_open_dir(const char *path, struct error *err);

/* For the daemon. ERROR_CONFLICT if another one holds the lock. */
struct home *home_claim(const char *path, struct error *err);
void home_free(struct home *home);
