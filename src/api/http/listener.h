/* The addresses that `serve --listen` takes, and the API key that protects those on TCP. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

/* A listener's certificate chain and key, as PEM text. */
struct tls {
    char *certificate;
    char *key;
};

/* Loads a certificate and its key. Checks that they match, as the HTTP server would not say why. */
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

/* Parses an address and creates nothing, so that a bad address is refused before any change. */
int listener_parse(const char *address, struct listener *out, struct error *err);

/* Returns the listening socket. `url` gets its address, with the port that "0" chose. */
int listener_open(struct listener *listener, char **url, struct error *err);

/* Also removes the socket file that listener_open made. */
void listener_clear(struct listener *listener);

/* Creates the home's API key if there is none, from `digits` or, if that is NULL, at random. */
int listener_make_api_key(int home_dir, const char *digits, struct error *err);

/* Reads the home's key. Free with g_free. */
char *listener_api_key(int home_dir, struct error *err);

/*
 * While no daemon runs, any local user can take the port of `ramet env`, and is then sent its key.
 * So that port has a key of its own, derived from the home's, and it serves no other user.
 */
char *listener_loopback_key(const char *api_key);
