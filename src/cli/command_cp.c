/* cp. */
#include "cli/cli.h"
#include "cli/output.h"
#include "client/copy.h"

/* "ID:PATH", unless a slash or a dot before the colon shows it to be a path of this host. */
static const char *guest_path(const char *word)
{
    size_t length = strcspn(word, ":/");

    return length > 0 && word[length] == ':' && word[0] != '.' ? word + length + 1 : NULL;
}

static int run_cp(struct cli *cli, struct error *err)
{
    char **words = cli->args.words;
    const char *from_guest = guest_path(words[0]);
    const char *to_guest = guest_path(words[1]);
    AUTO(status_line_clear) struct status_line status = status_line_new("copying", true);
    const struct copy copy = {
        .source = from_guest ? from_guest : words[0],
        .destination = to_guest ? to_guest : words[1],
        .follow = args_flag(&cli->args, "follow-link"),
        .tick = status_line_tick,
        .data = &status,
    };

    if (!from_guest == !to_guest) {
        error_set(err, ERROR_INVALID,
                  "exactly one of SRC and DST must be ID:PATH; start a host path that holds a "
                  "colon with ./");
        return CLI_BAD_USAGE;
    }
    if (!*copy.source || !*copy.destination || !strcmp(words[0], "-") || !strcmp(words[1], "-")) {
        error_set(err, ERROR_INVALID,
                  "SRC and DST must be paths; write ID:. for the working directory, and use "
                  "'exec -i' with tar for a stream");
        return CLI_BAD_USAGE;
    }

    const char *word = from_guest ? words[0] : words[1];
    g_autofree char *reference = g_strndup(word, strcspn(word, ":"));
    AUTO(target_clear) struct target target = { 0 };
    AUTO_JSON *sandbox = cli_target(cli, reference, &target, err);
    if (!sandbox || (from_guest ? copy_out : copy_in)(cli->client, &target, &copy, err) < 0)
        return error_wrap(err, "copy %s to %s", words[0], words[1]);

    AUTO_JSON *done =
        json_pack("{s:o, s:o}", "source", json_text(words[0]), "destination", json_text(words[1]));
    if (cli->json)
        output_json(done);
    return 0;
}

static const struct option_spec cp_options[] = {
    { "follow-link", 'L', NULL, "if SRC is a link, copy what it points to" },
    { 0 },
};

const struct cli_command cp_command = {
    .name = "cp",
    .usage = "SRC DST",
    .summary = "Copy a file or folder; one side is ID:PATH",
    .run = run_cp,
    .min_words = 2,
    .max_words = 2,
    .options = { cp_options },
};
