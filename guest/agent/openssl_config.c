/*
 * OpenSSL reads one file, and one section of it says what to set up. Naming a section of our own
 * would drop the image's policy, so the image's sections are found and extended. See config(5).
 */
#include "agent/openssl_config.h"

#include "base/io.h"
#include "base/scope.h"
#include "proto/frame.h"

#include <ctype.h>
#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_FILES = 64, FILE_MAX_BYTES = 256 * 1024, NAME_BYTES = 128 };

struct config {
    struct writer settings; /* section, key and value, as texts */
    char section[NAME_BYTES];
    int files;
    bool unclear;
};

static char *trim(char *text)
{
    size_t length = strlen(text += strspn(text, " \t\r"));

    while (length > 0 && isspace((unsigned char)text[length - 1]))
        text[--length] = '\0';
    if (length < 2 || !strchr("\"'", text[0]) || text[length - 1] != text[0])
        return text;
    text[length - 1] = '\0';
    return text + 1;
}

static void read_path(struct config *config, const char *path);

static void read_line(struct config *config, char *line)
{
    static const char include[] = ".include";

    line = trim(strsep(&line, "#"));
    if (line[0] == '[') {
        line++;
        snprintf(config->section, sizeof(config->section), "%s", trim(strsep(&line, "]")));
    } else if (strncmp(line, include, strlen(include)) == 0) {
        line += strlen(include);
        read_path(config, trim(line + strspn(line, " \t=")));
    } else if (strchr(line, '=')) {
        put_text(&config->settings, config->section);
        put_text(&config->settings, trim(strsep(&line, "=")));
        put_text(&config->settings, trim(line));
    }
}

static void read_path(struct config *config, const char *path)
{
    AUTO(globfree) glob_t found = { 0 };
    AUTO(freep) char *text = malloc(FILE_MAX_BYTES);

    config->unclear |= !text || path[0] != '/' || strchr(path, '$') || ++config->files > MAX_FILES;
    if (config->unclear)
        return;

    ssize_t size = io_read_text(AT_FDCWD, path, text, FILE_MAX_BYTES);
    if (size < 0 && errno == EISDIR) {
        snprintf(text, FILE_MAX_BYTES, "%s/*.{cnf,conf}", path);
        glob(text, GLOB_BRACE, NULL, &found);
        for (size_t i = 0; i < found.gl_pathc; i++)
            read_path(config, found.gl_pathv[i]);
        return;
    }
    config->unclear |= size == FILE_MAX_BYTES - 1;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
        read_line(config, line);
}

/* Steps to the next setting of a section. */
static bool next_in(struct reader *at, const char *section, const char **key, const char **value)
{
    while (section && at->size > 0) {
        bool inside = strcmp(get_text(at), section) == 0;

        *key = get_text(at);
        *value = get_text(at);
        if (inside)
            return true;
    }
    return false;
}

static const char *look_up(const struct config *config, const char *section, const char *wanted)
{
    struct reader at = { .data = config->settings.data, .size = config->settings.size };
    const char *found = NULL;

    for (const char *key, *value; next_in(&at, section, &key, &value);)
        if (strcmp(key, wanted) == 0)
            found = value;
    return found;
}

static bool is_plain(const char *name)
{
    while (name && (isalnum((unsigned char)*name) || (*name && strchr("_.-", *name))))
        name++;
    return !name || !*name;
}

/* Activating any provider stops OpenSSL from loading the default one unasked. */
static bool activates_any(struct config *config, const char *providers)
{
    struct reader at = { .data = config->settings.data, .size = config->settings.size };
    bool any = false;

    for (const char *name, *section; next_in(&at, providers, &name, &section);) {
        const char *activate = look_up(config, section, "activate");

        config->unclear |= !is_plain(section) || (activate && strcasestr(name, "fips"));
        any |= activate && !strchr("0nNfF", activate[0]) && strcasecmp(activate, "off") != 0;
    }
    return any;
}

/* Node goes by `nodejs_conf`, and every other program by `openssl_conf`. */
static void extend(struct config *config, const char *entry, FILE *out)
{
    const char *init = look_up(config, "default", entry);
    const char *providers = look_up(config, init, "providers");
    const char *algorithms = look_up(config, init, "alg_section");
    const char *properties = look_up(config, algorithms, "default_properties");

    config->unclear |= !is_plain(init) || !is_plain(providers) || look_up(config, init, "random") ||
                       look_up(config, algorithms, "fips_mode") ||
                       (properties && strstr(properties, "fips"));
    init = init ? init : "ramet_init";
    fprintf(out, "\n[default]\n%s = %s\n\n[%s]\n", entry, init, init);
    if (!providers)
        fputs("providers = ramet_providers\n", out);
    fprintf(out, "random = ramet_random\n\n[%s]\n", providers ? providers : "ramet_providers");
    if (!activates_any(config, providers))
        fputs("default = ramet_default\n", out);
    fputs("ramet = ramet_provider\n", out);
}

static bool compose(const char *original, const char *folder, FILE *out)
{
    struct config config = { .section = "default" };

    if (original) {
        read_path(&config, original);
        fprintf(out, ".include \"%s\"\n", original);
    }
    extend(&config, "openssl_conf", out);
    extend(&config, "nodejs_conf", out);
    fprintf(out,
            "\n[ramet_default]\nactivate = 1\n"
            "\n[ramet_provider]\nmodule = %s/ramet-openssl.so\nsoft_load = 1\nactivate = 1\n"
            "\n[ramet_random]\nproperties = ?provider=ramet\n",
            folder);
    writer_clear(&config.settings);
    return !config.unclear && fflush(out) == 0;
}

static const char *find_original(const char *chosen, struct stat *status)
{
    static const char *const usual[] = { "/etc/ssl/openssl.cnf", "/etc/pki/tls/openssl.cnf",
                                         "/usr/local/ssl/openssl.cnf" };

    for (size_t i = 0; i < (chosen ? 1 : COUNT_OF(usual)); i++)
        if (stat(chosen ? chosen : usual[i], status) == 0)
            return chosen ? chosen : usual[i];
    *status = (struct stat){ 0 };
    return NULL;
}

bool openssl_config_provide(const char *chosen, const char *folder, char path[PATH_MAX])
{
    char temporary[PATH_MAX];
    struct stat status;

    if (chosen && ((chosen[0] && chosen[0] != '/') || strpbrk(chosen, "\"\\\n#") ||
                   strncmp(chosen, folder, strlen(folder)) == 0))
        return false;

    /* Named after the original as it is now, so that an edit gets a new one. */
    const char *original = find_original(chosen, &status);
    uint64_t name = status.st_ino ^ (uint64_t)status.st_ctim.tv_sec << 32 ^
                    (uint64_t)status.st_ctim.tv_nsec << 12;
    for (const char *at = original; at && *at; at++)
        name = name * 31 + (uint8_t)*at;
    snprintf(path, PATH_MAX, "%s/openssl-%016lx.cnf", folder, name);
    if (access(path, F_OK) == 0)
        return true;

    snprintf(temporary, sizeof(temporary), "%s/openssl-%d", folder, getpid());
    AUTO(fclosep) FILE *out = fopen(temporary, "we");
    if (out && compose(original, folder, out) && rename(temporary, path) == 0)
        return true;
    unlink(temporary);
    return false;
}
