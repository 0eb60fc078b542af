/* What calls to S3, to STS and to the instance metadata service have in common. */
#pragma once

#include "cluster/http_client.h"

/* The state of one call's retries. Start it zeroed. */
struct aws_tries {
    int failures;
    int throttles;
    int stalls;
};

enum { AWS_STALL_S = 8 };

/* For http_client_new: gives up on a transfer after AWS_STALL_S. `ca_file` may be NULL. */
void aws_prepare(CURL *curl, const void *ca_file);

/*
 * Makes one try. Returns 1 with a reply, of any status, that another try would not change. Returns
 * 0 if the caller is to try again, after a sleep that grows with each try and is random. Fails with
 * ERROR_UNAVAILABLE once the tries are used up.
 */
int aws_try(const struct http_client *client, struct http_client_call *call,
            struct aws_tries *tries, struct error *err);

/* Tries until aws_try has a reply, or fails. */
int aws_call(const struct http_client *client, struct http_client_call *call, struct error *err);

/* The text of the first element with this name in an XML reply, or NULL. Free with g_free. */
char *aws_element(GBytes *xml, const char *name);

/* The code of the error in a reply, which is safe to print, or an empty text. Free with g_free. */
char *aws_error_code(const struct http_client_call *call);

/* Reads an environment variable, without the newline that secrets often have. NULL if empty. */
char *aws_variable(const char *name);
