/* The addresses that `serve --listen` takes, and the API key that guards those on TCP. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

struct listener {
    char *path; /* for "unix:PATH" */
    char *host; /* for "HOST:PORT" */
    char *port;
    bool bound;
};

/* Creates nothing, so that a bad address is refused before anything else is. */
int listener_parse(const char *address, struct listener *out, struct error *err);

/* Returns the listening socket. `url` says where it is, with the port that "0" chose. */
int listener_open(struct listener *listener, char **url, struct error *err);

/* Also removes the socket file that listener_open made. */
void listener_clear(struct listener *listener);

/* Reads the home's key, making it first if need be. Free with g_free. */
char *listener_api_key(int home_dir, struct error *err);
