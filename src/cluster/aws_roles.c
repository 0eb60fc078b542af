#include "cluster/aws_roles.h"

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "cluster/aws_call.h"

#include <fcntl.h>

#define METADATA_SERVICE "http://169.254.169.254"
#define ROLES_PATH "/latest/meta-data/iam/security-credentials/"

enum { REPLY_MAX_BYTES = 64 * 1024, TOKEN_MAX_BYTES = 64 * 1024 };

void aws_key_clear(struct aws_key *key)
{
    g_free(key->id);
    g_free(key->secret);
    g_free(key->token);
    *key = (struct aws_key){ 0 };
}

void aws_key_sign(const struct aws_key *key, const char *signing, struct http_client_call *call)
{
    call->signing = signing;
    call->key_id = key->id;
    call->secret = key->secret;
    http_client_add_header(call, "x-amz-security-token", key->token);
}

/* Checks what a service has sent, and sets the key's end from `expiration`, which may be NULL. */
static int complete(struct aws_key *key, const char *expiration, struct error *err)
{
    g_autoptr(GDateTime) end = expiration ? g_date_time_new_from_iso8601(expiration, NULL) : NULL;

    if (!key->id || !key->secret || !key->token || !end || strpbrk(key->id, "\r\n"))
        return error_set(err, ERROR_UNAVAILABLE, "its reply has no credentials");
    key->expires_ms = g_date_time_to_unix(end) * 1000;
    return 0;
}

static void add_field(GString *form, const char *name, const char *value)
{
    if (!value)
        return;
    g_string_append_printf(form, "&%s=", name);
    g_string_append_uri_escaped(form, value, NULL, FALSE);
}

/* The token is read each time, since Kubernetes replaces it before it expires. */
static GString *make_form(const struct aws_role *role, struct error *err)
{
    g_autoptr(GBytes) file =
        role->token_file ? file_read(AT_FDCWD, role->token_file, TOKEN_MAX_BYTES, err) : NULL;
    g_autofree char *token = file ? text_of_file(file, err) : NULL;

    if (role->token_file && !token) {
        error_set(err, ERROR_INVALID, "the web identity's token: %s", err->message);
        return NULL;
    }

    GString *form = g_string_new("Version=2011-06-15");
    add_field(form, "Action", token ? "AssumeRoleWithWebIdentity" : "AssumeRole");
    add_field(form, "RoleArn", role->arn);
    add_field(form, "RoleSessionName", role->session_name ? role->session_name : "ramet");
    add_field(form, "ExternalId", token ? NULL : role->external_id);
    add_field(form, "WebIdentityToken", token ? g_strstrip(token) : NULL);
    return form;
}

static int read_sts_reply(const struct http_client_call *call, struct aws_key *out,
                          struct error *err)
{
    if (call->status != 200) {
        g_autofree char *code = aws_error_code(call);
        g_autofree char *message = aws_element(call->reply, "Message");
        g_autofree char *shown = text_printable(message ? message : "", -1);

        return error_set(err, ERROR_INVALID, "HTTP %ld %s: %.300s", call->status, code, shown);
    }

    g_autofree char *expiration = aws_element(call->reply, "Expiration");
    out->id = aws_element(call->reply, "AccessKeyId");
    out->secret = aws_element(call->reply, "SecretAccessKey");
    out->token = aws_element(call->reply, "SessionToken");
    return complete(out, expiration, err);
}

static char *chosen_sts(void)
{
    char *url = aws_variable("AWS_ENDPOINT_URL_STS");

    return url ? url : aws_variable("AWS_ENDPOINT_URL");
}

int aws_assume_role(const struct aws_role *role, const char *region, const char *ca_file,
                    struct aws_key *out, struct error *err)
{
    g_autoptr(GString) form = make_form(role, err);
    g_autofree char *chosen = chosen_sts();
    g_autofree char *usual = g_strdup_printf("https://sts.%s.amazonaws.com%s/", region,
                                             g_str_has_prefix(region, "cn-") ? ".cn" : "");
    g_autofree char *signing = g_strdup_printf("aws:amz:%s:sts", region);

    if (!form)
        return -1;

    AUTO(http_client_clear)
    struct http_client client = http_client_new(aws_prepare, chosen ? ca_file : NULL);
    AUTO(http_client_call_clear)
    struct http_client_call call = { .method = "POST",
                                     .url = chosen ? chosen : usual,
                                     .body = form->str,
                                     .body_size = form->len,
                                     .most_bytes = REPLY_MAX_BYTES };
    http_client_add_header(&call, "Content-Type", "application/x-www-form-urlencoded");
    if (role->source)
        aws_key_sign(role->source, signing, &call);
    if (aws_call(&client, &call, err) < 0 || read_sts_reply(&call, out, err) < 0)
        return error_wrap(err, "assume the role %.200s through STS at %s", role->arn, call.url);
    return 0;
}

static void prepare_metadata(CURL *curl, const void *data)
{
    aws_prepare(curl, data);
    curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
}

/* Without a `token`, this asks for one. Returns the reply's text, trimmed. */
static char *ask_metadata(const char *base, const char *path, const char *token, struct error *err)
{
    g_autofree char *url = g_strconcat(base, path + g_str_has_suffix(base, "/"), NULL);
    AUTO(http_client_clear) struct http_client client = http_client_new(prepare_metadata, NULL);
    AUTO(http_client_call_clear)
    struct http_client_call call = { .method = token ? "GET" : "PUT",
                                     .url = url,
                                     .body = token ? NULL : "",
                                     .most_bytes = REPLY_MAX_BYTES };

    http_client_add_header(&call, "X-aws-ec2-metadata-token", token);
    http_client_add_header(&call, "X-aws-ec2-metadata-token-ttl-seconds", token ? NULL : "300");
    if (aws_call(&client, &call, err) < 0)
        return NULL;
    if (call.status == 200)
        return g_strstrip(g_strdup(g_bytes_get_data(call.reply, NULL)));
    error_set(err, ERROR_INVALID, "HTTP %ld%s", call.status,
              token && call.status == 404 ? ", so this instance has no role" : "");
    return NULL;
}

static int read_instance_role(const char *base, struct aws_key *out, struct error *err)
{
    g_autofree char *token = ask_metadata(base, "/latest/api/token", NULL, err);
    g_autofree char *role = token ? ask_metadata(base, ROLES_PATH, token, err) : NULL;

    if (!role)
        return -1;

    g_autofree char *escaped = g_uri_escape_string(role, "+=,@", FALSE);
    g_autofree char *path = g_strconcat(ROLES_PATH, escaped, NULL);
    g_autofree char *text = ask_metadata(base, path, token, err);
    if (!text)
        return -1;

    AUTO_JSON *reply = json_decode_object(text, strlen(text), err);
    out->id = g_strdup(json_get_text(reply, "AccessKeyId"));
    out->secret = g_strdup(json_get_text(reply, "SecretAccessKey"));
    out->token = g_strdup(json_get_text(reply, "Token"));
    return complete(out, json_get_text(reply, "Expiration"), err);
}

int aws_instance_role(struct aws_key *out, struct error *err)
{
    g_autofree char *disabled = aws_variable("AWS_EC2_METADATA_DISABLED");
    g_autofree char *chosen = aws_variable("AWS_EC2_METADATA_SERVICE_ENDPOINT");
    const char *base = chosen ? chosen : METADATA_SERVICE;

    if (disabled && g_ascii_strcasecmp(disabled, "true") == 0)
        return error_set(err, ERROR_INVALID,
                         "s3_instance_role is set, but so is AWS_EC2_METADATA_DISABLED");
    if (read_instance_role(base, out, err) < 0)
        return error_wrap(err, "the instance's role, from the metadata service at %s", base);
    return 0;
}
