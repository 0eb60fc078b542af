/* Temporary credentials for a role, from STS or from EC2's metadata service. Every call blocks. */
#pragma once

#include "cluster/http_client.h"

#include <stdint.h>

struct aws_key {
    char *id;
    char *secret;
    char *token;        /* may be NULL */
    int64_t expires_ms; /* on the wall clock; 0 if no end is known */
};

void aws_key_clear(struct aws_key *key);

/* Has `call` signed with `key`. It borrows both that and `signing`. */
void aws_key_sign(const struct aws_key *key, const char *signing, struct http_client_call *call);

struct aws_role {
    const char *arn;
    const char *session_name; /* this and the next may be NULL */
    const char *external_id;

    /* One of these proves the right to the role. */
    const char *token_file;
    const struct aws_key *source;
};

/* `ca_file` may be NULL. It is used only for an STS that the environment names. */
int aws_assume_role(const struct aws_role *role, const char *region, const char *ca_file,
                    struct aws_key *out, struct error *err);

/* Asks the metadata service, by IMDSv2 alone. */
int aws_instance_role(struct aws_key *out, struct error *err);
