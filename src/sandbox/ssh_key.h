/* New SSH host keys in OpenSSH's formats. Made on the host, so an image needs no ssh-keygen. */
#pragma once

#include "base/error.h"

struct ssh_key {
    char *private_text;
    char *public_text;
};

/*
 * RSA keys that are made ahead, since each takes hundreds of milliseconds. The stock is empty until
 * an RSA key is first taken. From then on, a thread of the lowest priority keeps it full. Its keys
 * are only in memory, and each is given out once. Any thread may take from it.
 */
struct ssh_key_stock;

enum { SSH_KEY_STOCK_SIZE = 8 };

struct ssh_key_stock *ssh_key_stock_new(void);
void ssh_key_stock_free(struct ssh_key_stock *stock);
unsigned ssh_key_stock_count(struct ssh_key_stock *stock);

/*
 * `type` is "ed25519", "ecdsa" or "rsa". Any other gives empty texts. Blocks to make the key if
 * `stock` is NULL or has none.
 */
int ssh_key_take(struct ssh_key_stock *stock, const char *type, const char *comment,
                 struct ssh_key *out, struct error *err);
void ssh_key_clear(struct ssh_key *key);
