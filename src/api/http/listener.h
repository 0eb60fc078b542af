/* The addresses that `serve --listen` takes, and the API key that guards those on TCP. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

/* A listener's certificate chain and key, as PEM text. */
struct tls {
    char *certificate;
    char *key;
};

/* Checks that the two belong together, which the HTTP server would not explain. */
int tls_load(const char *certificate_path, const char *key_path, struct tls *out,
             struct error *err);
void tls_clear(struct tls *tls);

struct listener {
    char *path; /* for "unix:PATH" */
    char *host; /* for "HOST:PORT", and "PORT" on loopback */
    char *port;
    struct tls tls; /* empty for plain HTTP */
    bool bound;
};

/* Creates nothing, so that a bad address is refused before anything else is. */
int listener_parse(const char *address, struct listener *out, struct error *err);

/* Returns the listening socket. `url` says where it is, with the port that "0" chose. */
int listener_open(struct listener *listener, char **url, struct error *err);

/* Also removes the socket file that listener_open made. */
void listener_clear(struct listener *listener);

/* Makes the home's key unless it has one: from `digits`, or with NULL at random. */
int listener_make_api_key(int home_dir, const char *digits, struct error *err);

/* Reads the home's key, making it first if need be. Free with g_free. */
char *listener_api_key(int home_dir, struct error *err);
