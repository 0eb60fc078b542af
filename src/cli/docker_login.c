#include "cli/docker_login.h"

#include "base/file.h"
#include "base/filter.h"
#include "base/text.h"
#include "cli/output.h"

#include <fcntl.h>

#define TOKEN_USER "<token>" /* The user name by which a helper marks an identity token. */

enum { CONFIG_MAX_BYTES = 4 * 1024 * 1024 };

static const json_t *entry_for(json_t *map, const struct reference *reference)
{
    const char *key;
    json_t *entry;

    json_object_foreach (map, key, entry)
        if (reference_registry_is(reference, key))
            return entry;
    return NULL;
}

static json_t *with_password(const char *user, const char *password)
{
    json_t *login = json_pack("{s:s, s:s}", "username", user, "password", password);

    return login ? login : json_null();
}

/* A helper's failure is only a notice, so that public images can still be pulled. */
static json_t *ask_helper(const char *helper, const struct reference *reference)
{
    const char *key = reference_login_key(reference);
    g_autofree char *program = g_strconcat("docker-credential-", helper, NULL);
    g_autoptr(GBytes) question = g_bytes_new(key, strlen(key));
    struct error err;
    AUTO(closep) int root = dir_open(AT_FDCWD, "/", &err);
    /* A helper exits with 1 when it has no login. */
    const struct filter filter = { .argv = (const char *[]){ program, "get", NULL },
                                   .package = "golang-docker-credential-helpers",
                                   .cwd = root,
                                   .inputs = { question },
                                   .highest_status = 1 };
    g_autoptr(GBytes) reply = filter_run(&filter, &err);
    AUTO_JSON *answer = reply ? json_loads(g_bytes_get_data(reply, NULL), 0, NULL) : NULL;

    if (!reply)
        output_notice("going on without Docker's login: %s", err.message);
    if (g_strcmp0(json_get_text(answer, "Username"), TOKEN_USER) == 0)
        return json_pack("{s:s*}", "identity_token", json_get_text(answer, "Secret"));
    return with_password(json_get_text(answer, "Username"), json_get_text(answer, "Secret"));
}

static json_t *read_entry(const json_t *entry, struct error *err)
{
    const char *token = json_get_text(entry, "identitytoken");
    const char *encoded = json_get_text(entry, "auth");

    if (token && *token)
        return json_pack("{s:s}", "identity_token", token);
    if (!encoded || !*encoded)
        return with_password(json_get_text(entry, "username"), json_get_text(entry, "password"));

    g_autoptr(GBytes) decoded = text_decode_base64(encoded);
    g_autofree char *pair =
        decoded ? g_strndup(g_bytes_get_data(decoded, NULL), g_bytes_get_size(decoded)) : NULL;
    char *colon = pair ? strchr(pair, ':') : NULL;
    if (!colon) {
        error_set(err, ERROR_INVALID, "this registry's auth is not USER:PASSWORD in base64");
        return NULL;
    }
    *colon = '\0';
    return with_password(pair, g_strdelimit(colon + 1, "\r\n", '\0'));
}

static json_t *find_in(GBytes *file, const struct reference *reference, struct error *err)
{
    g_auto(GStrv) lines = text_lines(file, err);
    g_autofree char *text = lines ? g_strstrip(g_strjoinv("\n", lines)) : NULL;
    json_error_t problem;

    if (!text || !*text)
        return text ? json_null() : NULL;

    AUTO_JSON *config = json_loads(text, 0, &problem);
    if (!config) {
        /* jansson's own message would quote a piece of a password. */
        error_set(err, ERROR_INVALID, "line %d is not JSON", problem.line);
        return NULL;
    }

    const char *helper =
        json_string_value(entry_for(json_object_get(config, "credHelpers"), reference));
    helper = helper ? helper : json_get_text(config, "credsStore");

    AUTO_JSON *stored =
        helper && *helper && !strchr(helper, '/') ? ask_helper(helper, reference) : NULL;
    return json_object_size(stored)
               ? TAKE(stored)
               : read_entry(entry_for(json_object_get(config, "auths"), reference), err);
}

json_t *docker_login_find(const struct reference *reference, struct error *err)
{
    const char *folder = g_getenv("DOCKER_CONFIG");
    g_autofree char *path =
        folder && *folder ? g_build_filename(folder, "config.json", NULL)
                          : g_build_filename(g_get_home_dir(), ".docker", "config.json", NULL);

    if (access(path, F_OK) < 0)
        return json_null();

    g_autoptr(GBytes) file = file_read(AT_FDCWD, path, CONFIG_MAX_BYTES, err);
    json_t *login = file ? find_in(file, reference, err) : NULL;
    if (file && !login)
        error_wrap(err, "%s", path);
    return login;
}
