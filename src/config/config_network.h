/*
 * The [network] and [broker NAME] sections. They are reference-counted, since a connection may
 * outlive the daemon's config.
 */
#pragma once

#include "base/certificate.h"
#include "base/json.h"
#include "config/setting.h"

#include <glib.h>
#include <stdbool.h>

#define CONFIG_SECRET_MARK "{}"
#define CONFIG_IDENTITY_PATH "identity" /* a reserved name that no broker can have */

struct config_upstream {
    bool has_tls;
    char *host; /* in lower-case ASCII, and without a final dot or an address's brackets */
    uint16_t port;
    char *path; /* empty, or starts with a slash and does not end with one */
};

struct config_broker {
    char *name;
    struct config_upstream upstream;
    char *source; /* "env:NAME" or "file:PATH" */
    char *header; /* "Name: text", with CONFIG_SECRET_MARK in the text */
    char **methods;
    char **paths;
    char *ca_file;     /* may be NULL */
    int64_t direct;    /* true to bypass the proxy */
    int64_t websocket; /* true to let a request become a WebSocket */
};

struct config_network {
    GUri *proxy; /* may be NULL */
    GPtrArray *brokers;
    const char *ceiling_mode; /* "public", "none" or NULL */
    json_t *ceiling_allow;    /* an array of rules, or NULL, as is the next field */
    json_t *ceiling_deny;
    int64_t max_connections; /* of all guests; 0 until network_setup has chosen the default */

    /* The rest are no settings, but all guests' connections share them too. See net/setup.h. */
    struct certificate authority;
    char *authority_text; /* its certificate in PEM */
    GMutex lock;          /* Protects the two counts of connections. */
    int64_t connections;
    GHashTable *tenants_connections; /* a tenant's name to a count above 0 */
};

struct config_network *config_network_new(void);
struct config_network *config_network_ref(struct config_network *network);
void config_network_unref(struct config_network *network);

/* Returns the daemon's ceiling as a new policy document, or NULL. The rules are not checked. */
json_t *config_network_ceiling(const struct config_network *network);

/* Returns the section [broker NAME], which `network` owns, or NULL. */
const struct config_broker *config_broker(const struct config_network *network, const char *name);

/* The rest is for config.c alone. No error quotes a value, which may contain a secret. */
struct config_broker *config_broker_add(struct config_network *network, const char *name,
                                        struct error *err);
extern const struct setting config_network_settings[];
