#include "agent/shell.h"

#define PATH_SCRIPT RUNTIME_DIR "/path.sh"

static const char *last_value(const char *const *environment, const char *prefix)
{
    const char *value = NULL;

    for (; environment && *environment; environment++)
        if (g_str_has_prefix(*environment, prefix))
            value = *environment + strlen(prefix);
    return value;
}

/*
 * Bash reads BASH_ENV after its profiles, or runs PROMPT_COMMAND if it is interactive. The added
 * variables come first, since command_list may show the last ones in the list.
 */
static int start_bash(struct agent_conn *agent, struct command_spec spec, bool is_script,
                      struct command *out, struct error *err)
{
    const char *path = last_value(spec.environment, "PATH=");
    g_autofree char *kept = g_strconcat("RAMET_PATH=", path, NULL);
    const char *script = last_value(spec.environment, "BASH_ENV=");
    g_autoptr(GPtrArray) environment = g_ptr_array_new();

    /* Harbor passes on the variables of an earlier shell, with ours among them. */
    if (path && (script ? strcmp(script, PATH_SCRIPT) == 0 : strcmp(path, BASE_PATH) != 0)) {
        g_ptr_array_add(environment, kept);
        g_ptr_array_add(environment, "BASH_ENV=" PATH_SCRIPT);
        if (!is_script)
            g_ptr_array_add(environment,
                            "PROMPT_COMMAND=[ -z \"${RAMET_PATH-}\" ] || . " PATH_SCRIPT);
        for (const char *const *entry = spec.environment; *entry; entry++)
            g_ptr_array_add(environment,
                            g_str_has_prefix(*entry, "RAMET_PATH=") ? kept : (char *)*entry);
        g_ptr_array_add(environment, NULL);
        spec.environment = (const char *const *)environment->pdata;
    }
    return command_start(agent, &spec, out, err);
}

int shell_start(struct agent_conn *agent, const struct command_spec *spec, struct command *out,
                struct error *err)
{
    const char *const *argv = spec->argv;
    guint count = g_strv_length((char **)argv);
    bool is_script = count == 4 && strcmp(argv[1], "-l") == 0 && strcmp(argv[2], "-c") == 0;
    bool is_interactive = (count == 2 || (count == 3 && strcmp(argv[1], "-i") == 0)) &&
                          strcmp(argv[count - 1], "-l") == 0;
    struct command_spec plain = *spec;

    if (strcmp(argv[0], "/bin/bash") != 0 || (!is_script && !is_interactive))
        return command_start(agent, spec, out, err);
    if (start_bash(agent, *spec, is_script, out, err) == 0)
        return 0;
    if (err->kind != ERROR_NO_PROGRAM)
        return -1;

    const char *const fallback[] = { "/bin/sh", is_script ? "-c" : "-i", is_script ? argv[3] : NULL,
                                     NULL };
    plain.argv = fallback;
    if (command_start(agent, &plain, out, err) == 0)
        return 0;
    return err->kind == ERROR_NO_PROGRAM
               ? error_set(err, ERROR_NO_PROGRAM, "the image has neither /bin/bash nor /bin/sh")
               : -1;
}
