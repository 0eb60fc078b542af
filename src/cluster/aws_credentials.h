/* Finds S3's credentials as AWS's tools do, and renews them. Any thread may call. */
#pragma once

#include "cluster/aws_roles.h"
#include "config/config.h"

/* Borrows `config`. Reads no file and makes no connection yet. */
struct aws_credentials *aws_credentials_new(const struct config_cluster *config);
void aws_credentials_free(struct aws_credentials *credentials);

/* Copies the credentials to `out`. May block to renew them. */
int aws_credentials_get(struct aws_credentials *credentials, struct aws_key *out,
                        struct error *err);

/* After S3 has refused `key`: renews the credentials. Returns whether they differ from it now. */
bool aws_credentials_replace(struct aws_credentials *credentials, const struct aws_key *key);
