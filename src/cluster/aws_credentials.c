#include "cluster/aws_credentials.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/wait.h"
#include "cluster/aws_call.h"
#include "cluster/aws_profiles.h"

enum {
    MARGIN_MS = 5 * 60 * 1000, /* before the end of credentials, or half of a shorter life */
    REREAD_MS = 60 * 1000,     /* for credentials without an end, whose file may be replaced */
    RETRY_MS = 1000,
    MAX_ROLES = 8, /* in a chain of source_profile */
};

struct aws_credentials {
    const struct config_cluster *config;
    char *region; /* of STS */
    char *config_path;
    char *credentials_path;
    char *token_path; /* may be NULL */

    GMutex renewing;
    GMutex lock; /* for all below */
    struct aws_key key;
    int64_t renew_ms;     /* on the wall clock */
    struct error failure; /* of the last renewal */
};

/* Makes a path absolute at once, because the daemon leaves its working directory. */
static char *expand(const char *path)
{
    return g_str_has_prefix(path, "~/") ? g_build_filename(g_get_home_dir(), path + 2, NULL)
                                        : g_canonicalize_filename(path, NULL);
}

static char *path_in(const char *variable, const char *fallback)
{
    g_autofree char *chosen = aws_variable(variable);
    const char *path = chosen ? chosen : fallback;

    return path ? expand(path) : NULL;
}

struct aws_credentials *aws_credentials_new(const struct config_cluster *config)
{
    struct aws_credentials *credentials = g_new0(struct aws_credentials, 1);
    char *region = aws_variable("AWS_REGION");

    credentials->config = config;
    credentials->region = region ? region : config_cluster_region(config);
    credentials->config_path = path_in("AWS_CONFIG_FILE", "~/.aws/config");
    credentials->credentials_path = path_in("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials");
    credentials->token_path = path_in("AWS_WEB_IDENTITY_TOKEN_FILE", NULL);
    return credentials;
}

void aws_credentials_free(struct aws_credentials *credentials)
{
    aws_key_clear(&credentials->key);
    g_free(credentials->region);
    g_free(credentials->config_path);
    g_free(credentials->credentials_path);
    g_free(credentials->token_path);
    g_free(credentials);
}

static int assume(const struct aws_credentials *credentials, const struct aws_role *role,
                  struct aws_key *out, struct error *err)
{
    return aws_assume_role(role, credentials->region, credentials->config->s3_ca_file, out, err);
}

static int read_keys(const json_t *profile, const char *name, struct aws_key *out,
                     struct error *err)
{
    out->id = g_strdup(json_get_text(profile, "aws_access_key_id"));
    out->secret = g_strdup(json_get_text(profile, "aws_secret_access_key"));
    out->token = g_strdup(json_get_text(profile, "aws_session_token"));
    if (out->id && out->secret)
        return 0;
    return error_set(err, ERROR_INVALID,
                     "the AWS profile '%s' needs aws_access_key_id and aws_secret_access_key, or "
                     "role_arn with source_profile or web_identity_token_file; SSO, "
                     "credential_process and credential_source are not supported",
                     name);
}

/* NOLINTNEXTLINE(misc-no-recursion): MAX_ROLES bounds it. */
static int from_profile(const struct aws_credentials *credentials, const json_t *profiles,
                        const char *name, int depth, struct aws_key *out, struct error *err)
{
    const json_t *profile = json_object_get(profiles, name);
    const char *source_name = json_get_text(profile, "source_profile");
    const char *token_file = json_get_text(profile, "web_identity_token_file");
    g_autofree char *token_path = token_file ? expand(token_file) : NULL;
    AUTO(aws_key_clear) struct aws_key source = { 0 };
    const struct aws_role role = { .arn = json_get_text(profile, "role_arn"),
                                   .session_name = json_get_text(profile, "role_session_name"),
                                   .external_id = json_get_text(profile, "external_id"),
                                   .token_file = token_path,
                                   .source = token_path ? NULL : &source };

    if (!profile)
        return error_set(err, ERROR_INVALID, "the AWS profile '%s' is in neither %s nor %s", name,
                         credentials->credentials_path, credentials->config_path);
    /* A source's own keys come before its role, which also lets a profile be its own source. */
    if (!role.arn || (depth > 0 && json_get_text(profile, "aws_access_key_id")))
        return read_keys(profile, name, out, err);
    if (!token_path && !source_name)
        return read_keys(NULL, name, out, err);
    if (depth == MAX_ROLES)
        return error_set(err, ERROR_INVALID,
                         "source_profile leads in a circle, or through over %d AWS profiles",
                         MAX_ROLES);
    if (!token_path &&
        from_profile(credentials, profiles, source_name, depth + 1, &source, err) < 0)
        return -1;
    return assume(credentials, &role, out, err);
}

static int from_files(const struct aws_credentials *credentials, struct aws_key *out,
                      struct error *err)
{
    g_autofree char *chosen = aws_variable("AWS_PROFILE");
    AUTO_JSON *profiles =
        aws_profiles_read(credentials->config_path, credentials->credentials_path, err);

    if (!profiles)
        return -1;
    if (!chosen && !json_object_get(profiles, "default"))
        return error_set(err, ERROR_INVALID,
                         "S3 needs credentials: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the "
                         "daemon's environment, a web identity, a profile in %s, or "
                         "s3_instance_role = true under [cluster] in config.ini",
                         credentials->credentials_path);
    return from_profile(credentials, profiles, chosen ? chosen : "default", 0, out, err);
}

static int from_web_identity(const struct aws_credentials *credentials, struct aws_key *out,
                             struct error *err)
{
    g_autofree char *arn = aws_variable("AWS_ROLE_ARN");
    g_autofree char *session_name = aws_variable("AWS_ROLE_SESSION_NAME");
    const struct aws_role role = { .arn = arn,
                                   .session_name = session_name,
                                   .token_file = credentials->token_path };

    if (!arn)
        return error_set(err, ERROR_INVALID, "AWS_WEB_IDENTITY_TOKEN_FILE needs AWS_ROLE_ARN");
    return assume(credentials, &role, out, err);
}

/* The metadata service is never a fallback: only the setting leads to it. */
static int find(const struct aws_credentials *credentials, struct aws_key *out, struct error *err)
{
    if (credentials->config->s3_instance_role)
        return aws_instance_role(out, err);

    g_autofree char *id = aws_variable("AWS_ACCESS_KEY_ID");
    g_autofree char *secret = aws_variable("AWS_SECRET_ACCESS_KEY");
    if (!id != !secret)
        return error_set(err, ERROR_INVALID,
                         "S3 needs both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the "
                         "daemon's environment, or neither");
    if (!id)
        return credentials->token_path ? from_web_identity(credentials, out, err)
                                       : from_files(credentials, out, err);
    out->id = TAKE(id);
    out->secret = TAKE(secret);
    out->token = aws_variable("AWS_SESSION_TOKEN");
    return 0;
}

/* The caller holds `renewing`. After a failure, the present credentials stay in use. */
static void renew(struct aws_credentials *credentials)
{
    AUTO(aws_key_clear) struct aws_key key = { 0 };
    struct error err = { 0 };
    int result = find(credentials, &key, &err);
    int64_t now_ms = clock_wall_ms();
    int64_t life_ms = key.expires_ms - now_ms;

    LOCKED(&credentials->lock);
    if (result < 0) {
        if (credentials->key.id && strcmp(err.message, credentials->failure.message) != 0)
            log_warn("renew the credentials for S3: %s", err.message);
        credentials->failure = err;
        credentials->renew_ms = now_ms + RETRY_MS;
        return;
    }
    credentials->renew_ms =
        now_ms +
        (key.expires_ms ? MAX(life_ms - MIN(MARGIN_MS, life_ms / 2), RETRY_MS) : REREAD_MS);
    credentials->failure = (struct error){ 0 };
    aws_key_clear(&credentials->key);
    credentials->key = key;
    key = (struct aws_key){ 0 };
}

static bool is_due(struct aws_credentials *credentials)
{
    LOCKED(&credentials->lock);
    return clock_wall_ms() >= credentials->renew_ms;
}

/* Credentials that have just come are tried even if this host's clock says that they have ended. */
static int copy_key(struct aws_credentials *credentials, struct aws_key *out, struct error *err)
{
    LOCKED(&credentials->lock);
    const struct aws_key *key = &credentials->key;
    bool ended = key->expires_ms && key->expires_ms <= clock_wall_ms();

    if (!key->id || (ended && credentials->failure.message[0])) {
        *err = credentials->failure;
        return -1;
    }
    *out = (struct aws_key){ g_strdup(key->id), g_strdup(key->secret), g_strdup(key->token),
                             key->expires_ms };
    return 0;
}

static bool is_usable(struct aws_credentials *credentials)
{
    LOCKED(&credentials->lock);
    return credentials->key.id &&
           (!credentials->key.expires_ms || credentials->key.expires_ms > clock_wall_ms());
}

/* Locks `renewing`. While the credentials still work, no thread waits for another's renewal. */
static bool take_turn(struct aws_credentials *credentials)
{
    if (is_usable(credentials))
        return g_mutex_trylock(&credentials->renewing);
    g_mutex_lock(&credentials->renewing);
    return true;
}

int aws_credentials_get(struct aws_credentials *credentials, struct aws_key *out, struct error *err)
{
    if (is_due(credentials) && take_turn(credentials)) {
        if (is_due(credentials))
            renew(credentials);
        g_mutex_unlock(&credentials->renewing);
    }
    return copy_key(credentials, out, err);
}

static bool differs(struct aws_credentials *credentials, const struct aws_key *key)
{
    LOCKED(&credentials->lock);
    return g_strcmp0(credentials->key.secret, key->secret) != 0 ||
           g_strcmp0(credentials->key.token, key->token) != 0;
}

bool aws_credentials_replace(struct aws_credentials *credentials, const struct aws_key *key)
{
    LOCKED(&credentials->renewing);
    if (!differs(credentials, key))
        renew(credentials);
    return differs(credentials, key);
}
