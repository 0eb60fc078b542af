/* Finds the command, parses its arguments, runs it and reports any failure. */
#include "base/file.h"
#include "cli/cmd/cmd.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/session.h"

#include <fcntl.h>
#include <signal.h>

enum { EXIT_BAD_USAGE = 2, ARGUMENTS_MAX_BYTES = 16 * 1024 * 1024 };

/* Lists the commands whose name starts with `prefix`. */
static void print_overview(FILE *stream, const char *prefix)
{
    fputs("ramet runs code in microVMs, and forks a running one into independent children.\n\n"
          "Usage: ramet COMMAND [OPTIONS]\n\n",
          stream);
    for (size_t i = 0; commands[i]; i++)
        if (commands[i]->summary && g_str_has_prefix(commands[i]->name, prefix))
            fprintf(stream, "  %-16s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\nEach command takes --json, and explains itself with --help.\n", stream);
}

/* Finds --json or --help without parsing, so that a bad command line is reported as JSON too. */
static bool has_word(char **argv, const char *word)
{
    for (; *argv && strcmp(*argv, "--") != 0; argv++)
        if (strcmp(*argv, word) == 0)
            return true;
    return false;
}

static int check_words(const struct cli_command *command, const struct args *args,
                       struct error *err)
{
    if (args->word_count < command->min_words)
        return error_set(err, ERROR_INVALID, "too few arguments");
    if (args->word_count > command->max_words)
        return error_set(err, ERROR_INVALID, "unexpected argument '%s'",
                         args->words[command->max_words]);
    if (args->rest && !command->takes_rest)
        return error_set(err, ERROR_INVALID, "unexpected --");
    return 0;
}

static int parse_and_run(const struct cli_command *command, struct cli *cli, int argc, char **argv,
                         struct error *err)
{
    const struct option_spec *tables[ARGS_MAX_TABLES];

    commands_options(command, tables);
    bool parsed = args_parse(argc, argv, tables, &cli->args, err) == 0;
    if (parsed && args_flag(&cli->args, "help") && command->summary) {
        printf("Usage: ramet %s %s\n\n%s.\n\n", command->name, command->usage, command->summary);
        args_print_help(tables);
        return 0;
    }
    if (!parsed || check_words(command, &cli->args, err) < 0) {
        error_set(err, ERROR_INVALID, "%s; usage: ramet %s %s", err->message, command->name,
                  command->usage);
        return CLI_BAD_USAGE;
    }
    return command->run(cli, err);
}

static int run(const struct cli_command *command, bool json, int argc, char **argv)
{
    struct cli cli = { .json = json };
    struct error err;
    int status = parse_and_run(command, &cli, argc, argv, &err);

    if (status >= 0 && (fflush(stdout) != 0 || ferror(stdout)) && errno != EPIPE) {
        cli.json = false;
        status = error_sys(&err, errno, "write to standard output");
    }
    if (status < 0)
        output_error(cli.json, &err);
    g_clear_pointer(&cli.client, client_free);
    args_clear(&cli.args);

    if (status >= 0)
        return status;
    if (command->passes_status)
        return EXIT_RAMET_FAILED;
    return status == CLI_BAD_USAGE ? EXIT_BAD_USAGE : EXIT_FAILURE;
}

static int no_command(char **argv, bool json)
{
    g_autofree char *group = g_strconcat(argv[0] ? argv[0] : "", " ", NULL);
    bool help = has_word(argv, "--help") || has_word(argv, "-h") || has_word(argv, "help");
    struct error err;

    if (help || (!json && (!argv[0] || (commands_is_group(group) && !argv[1])))) {
        print_overview(help ? stdout : stderr, commands_is_group(group) ? group : "");
        return help ? 0 : EXIT_BAD_USAGE;
    }
    error_set(&err, ERROR_INVALID, "unknown command '%s%s'; see: ramet --help",
              commands_is_group(group) ? group : "",
              argv[0] && argv[commands_is_group(group)] ? argv[commands_is_group(group)] : "");
    output_error(json, &err);
    return EXIT_BAD_USAGE;
}

static int dispatch(int argc, char **argv)
{
    bool json = has_word(argv, "--json");
    int first = argc > 1 && strcmp(argv[1], "--json") == 0 ? 2 : 1;
    int words = 1;

    const struct cli_command *command = NULL;
    if (first < argc)
        command = strcmp(argv[first], "--version") == 0 ? &version_command
                                                        : commands_find(argv + first, &words);
    if (!command)
        return no_command(argv + MIN(first, argc), json);
    return run(command, json, argc - first - words + 1, argv + first + words - 1);
}

/* Other users of the host can read a command line, but not a file. So secrets go in a file. */
static int dispatch_file(char *program, const char *path)
{
    struct error err;
    g_autoptr(GBytes) file = file_read(AT_FDCWD, path, ARGUMENTS_MAX_BYTES, &err);
    g_autoptr(GPtrArray) words = g_ptr_array_new_with_free_func(g_free);
    size_t size = 0;

    if (!file) {
        output_error(false, &err);
        return EXIT_BAD_USAGE;
    }

    const char *text = g_bytes_get_data(file, &size);
    g_ptr_array_add(words, g_strdup(program));
    for (size_t at = 0; at < size; at += strlen(text + at) + 1)
        g_ptr_array_add(words, g_strdup(text + at));
    g_ptr_array_add(words, NULL);
    return dispatch((int)words->len - 1, (char **)words->pdata);
}

int main(int argc, char **argv)
{
    /* Otherwise the next socket would get a closed standard stream's number, and so our output. */
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            return EXIT_FAILURE;
    signal(SIGPIPE, SIG_IGN);

    return argc == 3 && strcmp(argv[1], "--args-from") == 0 ? dispatch_file(argv[0], argv[2])
                                                            : dispatch(argc, argv);
}
