/* New SSH host keys in OpenSSH's formats. Made on the host, so an image needs no ssh-keygen. */
#pragma once

#include "base/error.h"

struct ssh_key {
    char *private_text;
    char *public_text;
};

/* `type` is "ed25519", "ecdsa" or "rsa". Any other gives empty texts. */
int ssh_key_generate(const char *type, const char *comment, struct ssh_key *out, struct error *err);
void ssh_key_clear(struct ssh_key *key);
