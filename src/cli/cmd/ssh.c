/* ssh and ssh-config. */
#include "cli/cmd/cmd.h"
#include "cli/output.h"
#include "cli/ssh_server.h"
#include "config/home.h"

#include <signal.h>

#define SUFFIX ".ramet"

/* The server has a new host key for each connection, and is reached through a pipe. */
static const char *const client_settings[] = {
    "StrictHostKeyChecking no",
    "UserKnownHostsFile /dev/null",
    "GlobalKnownHostsFile /dev/null",
    "LogLevel ERROR",
};

/* Quotes for the shell, and doubles each percent sign for SSH. */
static void append_word(GString *command, const char *prefix, const char *text)
{
    g_autofree char *quoted = g_shell_quote(text);
    g_autoptr(GString) word = g_string_new(quoted);

    g_string_replace(word, "%", "%%", 0);
    g_string_append_printf(command, " %s%s", prefix, word->str);
}

/* An editor does not have this shell's variables, so the command names the daemon itself. */
static char *proxy_setting(struct error *err)
{
    g_autoptr(GString) command = g_string_new("ProxyCommand env");
    g_autofree char *program = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *home = home_path();
    g_autofree char *absolute = g_canonicalize_filename(home, NULL);
    const char *url = g_getenv("RAMET_URL");

    append_word(command, "RAMET_HOME=", absolute);
    append_word(command, "RAMET_URL=", url ? url : "");
    append_word(command, "", program ? program : "ramet");
    g_string_append(command, " ssh --stdio '%n'");
    if (!g_utf8_validate(command->str, -1, NULL) || strpbrk(command->str, "\r\n")) {
        error_set(err, ERROR_INVALID,
                  "SSH's settings cannot name a path with a line break, or one "
                  "that is not UTF-8");
        return NULL;
    }
    return g_string_free(TAKE(command), FALSE);
}

static int run_ssh_config(struct cli *cli, struct error *err)
{
    g_autofree char *proxy = proxy_setting(err);
    g_autoptr(GString) text = g_string_new("Host *" SUFFIX "\n    User " SSH_DEFAULT_USER);

    if (!proxy)
        return CLI_FAILED;
    g_string_append_printf(text, "\n    %s", proxy);
    for (size_t i = 0; i < COUNT_OF(client_settings); i++)
        g_string_append_printf(text, "\n    %s", client_settings[i]);

    AUTO_JSON *report = json_pack("{s:s}", "config", text->str);
    if (!cli->json)
        output_line("%s", text->str);
    return cli_print(cli, report, NULL);
}

static int serve(struct cli *cli, const char *host, struct error *err)
{
    size_t length = strlen(host) - (g_str_has_suffix(host, SUFFIX) ? strlen(SUFFIX) : 0);
    g_autofree char *reference = g_strndup(host, length);
    AUTO(target_clear) struct target target = { 0 };
    AUTO_JSON *sandbox = cli_target(cli, reference, &target, err);

    return sandbox ? ssh_server_run(target.id, err) : CLI_FAILED;
}

static int run_ssh(struct cli *cli, struct error *err)
{
    const struct args *args = &cli->args;
    const char *user = args_text(args, "user");
    AUTO(target_clear) struct target target = { 0 };
    g_autoptr(GPtrArray) argv = g_ptr_array_new();

    if (args_flag(args, "stdio"))
        return serve(cli, args->words[0], err);

    AUTO_JSON *sandbox = cli_target(cli, args->words[0], &target, err);
    g_autofree char *proxy = sandbox ? proxy_setting(err) : NULL;
    if (!proxy)
        return CLI_FAILED;

    const char *const first[] = { "ssh", "-F", "/dev/null", "-l", user ? user : SSH_DEFAULT_USER,
                                  "-o",  proxy };
    for (size_t i = 0; i < COUNT_OF(first); i++)
        g_ptr_array_add(argv, (char *)first[i]);
    for (size_t i = 0; i < COUNT_OF(client_settings); i++) {
        g_ptr_array_add(argv, "-o");
        g_ptr_array_add(argv, (char *)client_settings[i]);
    }
    g_ptr_array_add(argv, "--");
    g_ptr_array_add(argv, target.id);
    for (char **word = args->rest; word && *word; word++)
        g_ptr_array_add(argv, *word);
    g_ptr_array_add(argv, NULL);

    /* The id gets into a shell's command line, and may have come from a remote daemon. */
    if (target.id[strspn(target.id, G_CSET_a_2_z G_CSET_DIGITS)])
        return error_set(err, ERROR_UNAVAILABLE, "the daemon's reply has no proper id");
    signal(SIGPIPE, SIG_DFL);
    execvp("ssh", (char **)argv->pdata);
    return error_sys(err, errno, "run ssh, which is in the package openssh-client");
}

static const struct option_spec ssh_options[] = {
    { "user", 'u', "NAME", "log in as this user (default: the image's)" },
    { "stdio", 0, NULL, "be the SSH server, on standard input and output" },
    { 0 },
};

const struct cli_command ssh_command = {
    .name = "ssh",
    .usage = "ID [-u NAME] [-- CMD...]",
    .summary = "Open a shell over SSH; the image needs no server",
    .run = run_ssh,
    .min_words = 1,
    .max_words = 1,
    .takes_rest = true,
    .passes_status = true,
    .options = { ssh_options },
};

const struct cli_command ssh_config_command = {
    .name = "ssh-config",
    .usage = "",
    .summary = "Print a block for ~/.ssh/config, which makes each sandbox the host ID.ramet",
    .run = run_ssh_config,
};
