#include "jail/apparmor.h"

#include "base/digest.h"
#include "base/file.h"
#include "base/io.h"
#include "base/scope.h"

#include <fcntl.h>

#define PROFILE                                                                 \
    "# Lets ramet make the user namespaces of its jail. It confines nothing.\n" \
    "abi <abi/4.0>,\n"                                                          \
    "\n"                                                                        \
    "profile %s \"%s\" flags=(unconfined) {\n"                                  \
    "  userns,\n"                                                               \
    "}\n"

bool apparmor_restricts_namespaces(void)
{
    char value[8];

    io_read_text(AT_FDCWD, "/proc/sys/kernel/apparmor_restrict_unprivileged_userns", value,
                 sizeof(value));
    return value[0] == '1';
}

/* packaging/Containerfile sets the first variable, as Podman does. Kubernetes sets the second. */
static bool is_in_container(void)
{
    return g_getenv("container") || g_getenv("KUBERNETES_SERVICE_HOST");
}

const char *apparmor_advice(void)
{
    if (is_in_container())
        return "AppArmor on the host restricts user namespaces, and a container cannot change "
               "that. Give the Helm chart apparmor.loadProfile=true; or, as root on the host, run "
               "apparmor_parser --replace on a copy of this container's "
               "/usr/share/ramet/apparmor-profile. Then restart the container";
    return "AppArmor restricts user namespaces here; run 'ramet doctor --fix', which installs a "
           "profile that allows them to this binary";
}

char *apparmor_profile(const char *path, char **name, struct error *err)
{
    /* These characters would turn the path into a pattern, a variable or another rule. */
    for (const char *at = path; *at; at++) {
        if (g_ascii_iscntrl(*at) || strchr("\"\\*?[]{}^", *at)) {
            error_set(err, ERROR_INVALID,
                      "no AppArmor profile can name this binary; move it to a path without "
                      "quotation marks, brackets or wildcards");
            return NULL;
        }
    }
    *name = g_strdup_printf("ramet-%.12s", digest_of(path, strlen(path)).hex);
    return g_strdup_printf(PROFILE, *name, path);
}

int apparmor_install(const struct progress *progress, struct error *err)
{
    static const char script[] =
        "printf %s \"$2\" >\"$1\" && chmod 644 \"$1\" && apparmor_parser --replace \"$1\"";
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *name = NULL;
    g_autoptr(GError) failure = NULL;
    char current[256];
    int status;

    if (!apparmor_restricts_namespaces())
        return 0;
    io_read_text(AT_FDCWD, "/proc/self/attr/apparmor/current", current, sizeof(current));
    g_autofree char *profile = apparmor_profile(self ? self : "\n", &name, err);
    if (!profile || g_str_has_prefix(current, name))
        return profile ? 0 : -1;
    if (is_in_container())
        return 0;

    g_autofree char *file = g_strconcat("/etc/apparmor.d/", name, NULL);
    const char *const argv[] = { "sudo", "sh", "-c", script, "sh", file, profile, NULL };
    progress_report(progress, "installing %s, so that %s may make user namespaces", file, self);
    /* sudo inherits our terminal, so that it can ask for a password. */
    if (!g_spawn_sync(NULL, (char **)argv + (geteuid() == 0), NULL,
                      G_SPAWN_SEARCH_PATH | G_SPAWN_CHILD_INHERITS_STDIN |
                          G_SPAWN_STDOUT_TO_DEV_NULL,
                      NULL, NULL, NULL, NULL, &status, &failure) ||
        status != 0)
        return error_set(err, ERROR_UNSUPPORTED,
                         "the AppArmor profile was not installed%s%s. As root, put this in %s and "
                         "run apparmor_parser --replace on it:\n%s",
                         failure ? ": " : "", failure ? failure->message : "", file, profile);
    return 1;
}
