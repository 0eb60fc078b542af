/* What people type and save. */
#include "fuzz.h"

#include "base/text.h"
#include "cli/commands.h"
#include "cli/docker_login.h"
#include "cli/env_file.h"
#include "config/config.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* The same file as an editor on Windows would save it, if it is UTF-8. */
static GBytes *resaved(const uint8_t *data, size_t size)
{
    g_autofree char *text = fuzz_text(data, size);

    if (strlen(text) < size || !g_utf8_validate(text, -1, NULL))
        return g_bytes_new(data, size);

    GString *file = g_string_new(text);
    g_string_replace(file, "\n", " \r\n", 0);
    return g_string_free_to_bytes(g_string_prepend(file, BYTE_ORDER_MARK));
}

static bool config_ini(const uint8_t *data, size_t size)
{
    g_autoptr(GBytes) file = g_bytes_new_static(data, size);
    g_autoptr(GBytes) other = resaved(data, size);
    AUTO(config_clear) struct config config = { 0 };
    AUTO(config_clear) struct config again = { 0 };
    struct error err;
    int result = config_parse(file, &config, &err);

    REQUIRE(config_parse(other, &again, &err) == result);
    if (result < 0)
        return false;
    REQUIRE(config.max_sandboxes > 0 && config.max_sandboxes == again.max_sandboxes);
    REQUIRE(config.reseal_timeout_ms > 0 && config.store_max_bytes >= 0);
    REQUIRE(g_strcmp0(config.listen, again.listen) == 0);
    for (size_t i = 0; i < config.credential_count; i++)
        REQUIRE(config.credentials[i].issue && !strchr(config.credentials[i].name, '/'));
    for (guint i = 0; i < config.network->brokers->len; i++) {
        const struct config_broker *broker = config.network->brokers->pdata[i];

        REQUIRE(broker->upstream.host && strchr(broker->source, ':') && broker->paths[0]);
        REQUIRE(strstr(broker->header, CONFIG_SECRET_MARK) && !strpbrk(broker->header, "\r\n"));
    }
    return true;
}

static bool env_file(const uint8_t *data, size_t size)
{
    g_autoptr(GBytes) file = g_bytes_new_static(data, size);
    g_autoptr(GBytes) other = resaved(data, size);
    AUTO_JSON *env = json_object();
    AUTO_JSON *again = json_object();
    struct error err;
    int result = env_file_parse(file, env, &err);
    const char *name;
    json_t *value;

    REQUIRE(env_file_parse(other, again, &err) == result);
    REQUIRE(result < 0 || json_equal(env, again));
    json_object_foreach (env, name, value)
        REQUIRE(*name && !strpbrk(name, "= \t\r\n") && json_is_string(value));
    return result == 0;
}

static bool docker_config(const uint8_t *data, size_t size)
{
    const struct reference reference = { .registry = "images.test", .repository = "app" };
    struct error err;

    fuzz_write("config.json", data, size);

    AUTO_JSON *login = docker_login_find(&reference, &err);
    REQUIRE(!login || json_is_null(login) || json_get_text(login, "identity_token") ||
            (json_get_text(login, "username") && json_get_text(login, "password")));
    return json_is_object(login);
}

/* A word on each line, for any of ramet's commands. None is run. */
static bool arguments(const uint8_t *data, size_t size)
{
    g_autofree char *text = fuzz_text(data, size);
    g_auto(GStrv) words = g_strsplit(text, "\n", -1);
    int count = (int)g_strv_length(words);
    const struct option_spec *tables[ARGS_MAX_TABLES] = { 0 };
    AUTO(args_clear) struct args args = { 0 };
    int taken = 0;
    const struct cli_command *command = count ? commands_find(words, &taken) : NULL;
    g_autofree char **argv = g_memdup2(words, sizeof(*words) * (size_t)(count + 1));
    struct error err;

    if (!command)
        return false;
    commands_options(command, tables);
    if (args_parse(count - taken + 1, argv + taken - 1, tables, &args, &err) < 0)
        return false;
    REQUIRE(args.word_count >= 0 && args.word_count <= count - taken);
    for (int i = 0; i < args.word_count; i++)
        REQUIRE(strcmp(args.words[i], "--") != 0);
    return true;
}

static bool values(const uint8_t *data, size_t size)
{
    g_autofree char *text = fuzz_text(data, size);
    g_autofree char *shown = text_printable((const char *)data, (gssize)size);
    g_autoptr(GBytes) decoded = text_decode_base64(text);
    uint64_t bytes = 0;
    int64_t ms = 0;
    int64_t count = 1;
    struct error err;
    int refusals = text_parse_size(text, &bytes, &err) + text_parse_duration(text, &ms, &err) +
                   text_parse_count(text, 1, 100, &count, &err);

    REQUIRE(fuzz_is_printable(shown));
    REQUIRE(bytes <= INT64_MAX && ms >= 0 && count >= 1 && count <= 100);
    REQUIRE(!decoded || g_bytes_get_size(decoded) <= size * 3 / 4);
    REQUIRE(text_whole_characters((const char *)data, size) <= size);
    REQUIRE(text_check_name("it", text, &err) < 0 || (text[0] != '.' && !strchr(text, '/')));
    return refusals > -3;
}

const struct fuzz_target fuzz_settings[] = {
    { "config_ini", config_ini },   { "env_file", env_file },  { "docker_config", docker_config },
    { "cli_arguments", arguments }, { "text_values", values }, { 0 },
};
