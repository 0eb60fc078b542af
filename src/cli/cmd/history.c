#include "cli/cmd/history.h"

#include "base/text.h"
#include "cli/cmd/cmd.h"
#include "cli/output.h"

#define SANDBOXES_PATH "/ramet/v1/sandboxes/"
#define ROW "%5s  %-19s  %-8s  %-8s  %-11s  %7s  %s"

enum { WHAT_CHARACTERS = 160, PAGE_MAX = 1000, BETWEEN_SHOWN = 10 };

/* E2B's clients and `exec --shell` run a script through a shell, which would only be noise. */
static void describe_command(const json_t *step, GString *what)
{
    const json_t *argv = json_object_get(step, "argv");
    size_t count = json_array_size(argv);
    const char *program = json_string_value(json_array_get(argv, 0));

    if (json_get_int(step, "continues"))
        g_string_append_printf(what, "(step %ld runs on) ", json_get_int(step, "continues"));
    if (count == 4 && g_strcmp0(program, "/bin/bash") == 0 &&
        g_strcmp0(json_string_value(json_array_get(argv, 1)), "-l") == 0 &&
        g_strcmp0(json_string_value(json_array_get(argv, 2)), "-c") == 0) {
        g_string_append(what, json_string_value(json_array_get(argv, 3)));
        return;
    }
    for (size_t i = 0; i < count; i++) {
        const char *word = json_string_value(json_array_get(argv, i));
        g_autofree char *quoted = g_shell_quote(word ? word : "");
        bool plain = word && *word && !strpbrk(word, " \t\n'\"\\;&|<>()*?`");

        g_string_append_printf(what, "%s%s", i ? " " : "", plain ? word : quoted);
    }
}

static void describe_file(const json_t *step, GString *what)
{
    g_autofree char *size = text_size((uint64_t)json_get_int(step, "bytes"));

    g_string_append_printf(what, "%s %s", table_cell(step, "operation"), table_cell(step, "path"));
    if (json_get_text(step, "destination"))
        g_string_append_printf(what, " to %s", json_get_text(step, "destination"));
    if (json_get_int(step, "files"))
        g_string_append_printf(what, " and %ld more", json_get_int(step, "files") - 1);
    if (json_is_integer(json_object_get(step, "bytes")))
        g_string_append_printf(what, " (%s)", size);
}

static void describe_egress(const json_t *step, GString *what)
{
    const json_t *entry;
    size_t i;

    json_array_foreach (json_object_get(step, "entries"), i, entry) {
        g_string_append_printf(
            what, "%s%s %s %s", i ? ", " : "", table_cell(entry, "outcome"),
            table_cell(entry, "protocol"),
            table_cell(entry, json_get_text(entry, "name") ? "name" : "address"));
        if (json_get_int(entry, "port"))
            g_string_append_printf(what, ":%ld", json_get_int(entry, "port"));
    }
    if (json_get_int(step, "unlisted"))
        g_string_append_printf(what, "%s%ld unlisted attempts", what->len ? ", " : "",
                               json_get_int(step, "unlisted"));
}

static void describe_event(const json_t *step, GString *what)
{
    const char *event = strchr(table_cell(step, "event"), '.');
    bool forked = json_get_text(step, "parent");

    g_string_append(what, event ? event + 1 : "");
    g_strdelimit(what->str, "_", ' ');
    if (json_get_text(step, "from"))
        g_string_append_printf(what, " %s from %s", table_cell(step, "sandbox"),
                               table_cell(step, forked ? "parent" : "from"));
    else if (json_get_text(step, "snapshot"))
        g_string_append_printf(what, " %s%s", json_get_text(step, "state") ? "" : "to ",
                               json_get_text(step, "snapshot"));
}

/* Returns what a step has done, which may have several lines. */
static char *describe(const json_t *step)
{
    const char *kind = table_cell(step, "kind");
    const char *why = json_get_text(step, json_get_text(step, "error") ? "error" : "reason");
    GString *what = g_string_new(NULL);

    if (strcmp(kind, "command") == 0)
        describe_command(step, what);
    else if (strcmp(kind, "code") == 0)
        g_string_append(what, table_cell(step, "code"));
    else if (strcmp(kind, "file") == 0)
        describe_file(step, what);
    else if (strcmp(kind, "egress") == 0)
        describe_egress(step, what);
    else if (strcmp(kind, "fork") == 0)
        g_string_append_printf(what, "forked into %ld", json_get_int(step, "children"));
    else
        describe_event(step, what);
    if (json_get_flag(step, "shortened"))
        g_string_append(what, "...");
    if (why)
        g_string_append_printf(what, "%s%s", what->len ? ": " : "", why);
    return g_string_free(what, FALSE);
}

static char *one_line(const char *text)
{
    g_autofree char *line = g_strdelimit(text_printable(text, -1), "\n\t", ' ');

    if (g_utf8_strlen(line, -1) <= WHAT_CHARACTERS)
        return TAKE(line);
    *g_utf8_offset_to_pointer(line, WHAT_CHARACTERS) = '\0';
    return g_strconcat(line, "...", NULL);
}

static char *result_of(const json_t *step)
{
    if (json_get_flag(step, "timed_out"))
        return g_strdup("timed out");
    if (json_get_flag(step, "oom_killed"))
        return g_strdup("no memory");
    if (json_get_int(step, "signal"))
        return g_strdup_printf("signal %ld", json_get_int(step, "signal"));
    if (json_is_integer(json_object_get(step, "exit_code")))
        return g_strdup_printf("exit %ld", json_get_int(step, "exit_code"));
    return g_strdup(json_get_text(step, "error") ? "failed" : table_cell(step, "state"));
}

static char *duration_of(const json_t *step)
{
    int64_t ms = json_get_int(step, "duration_ms");

    if (!json_object_get(step, "duration_ms"))
        return g_strdup("-");
    return g_strdup_printf("%s%.*fs", json_get_flag(step, "polled") ? "<" : "", ms < 10000 ? 3 : 0,
                           (double)ms / 1000);
}

/* Each line has a prefix, so that a guest's text cannot pass for a step. */
static void print_lines(const char *prefix, const char *text)
{
    g_auto(GStrv) lines = g_strsplit(text ? text : "", "\n", -1);

    for (char **line = lines; *line && (line[1] || **line); line++) {
        size_t size = strlen(*line);

        output_line("       %s %.*s", prefix, (int)(size - g_str_has_suffix(*line, "\r")), *line);
    }
}

static void print_row(const json_t *step, bool with_output)
{
    g_autoptr(GDateTime) utc = g_date_time_new_from_iso8601(table_cell(step, "time"), NULL);
    g_autofree char *time = utc ? g_date_time_format(utc, "%Y-%m-%d %H:%M:%S") : g_strdup("-");
    g_autofree char *number = g_strdup_printf("%ld", json_get_int(step, "step"));
    g_autofree char *user = one_line(table_cell(step, "user"));
    g_autofree char *result = result_of(step);
    g_autofree char *duration = duration_of(step);
    g_autofree char *what = describe(step);
    g_autofree char *line = one_line(what);

    output_line(ROW, number, time, table_cell(step, "kind"), user, result, duration, line);
    if (!with_output)
        return;
    if (strchr(what, '\n') || g_utf8_strlen(what, -1) > WHAT_CHARACTERS)
        print_lines("   |", what);
    print_lines("out|", json_get_text(step, "stdout"));
    print_lines("err|", json_get_text(step, "stderr"));
    if (json_get_text(step, "withheld"))
        output_line("       (not kept: %s)", json_get_text(step, "withheld"));
}

struct printer {
    struct cli *cli;
    json_t *steps; /* collected for --json */
    bool has_heading;
};

static int print_step(struct printer *printer, json_t *step, struct error *err)
{
    const struct args *args = &printer->cli->args;

    if (args_flag(args, "jsonl")) {
        g_autofree char *line =
            json_encode(step, JSON_COMPACT | (isatty(STDOUT_FILENO) ? JSON_ENSURE_ASCII : 0));

        puts(line);
    } else if (printer->cli->json) {
        json_array_append(printer->steps, step);
    } else {
        if (!printer->has_heading)
            output_line(ROW, "STEP", "TIME (UTC)", "KIND", "USER", "RESULT", "TOOK", "WHAT");
        printer->has_heading = true;
        print_row(step, args_flag(args, "output"));
    }
    return ferror(stdout) ? error_sys(err, errno, "write to standard output") : 0;
}

/* `query` is encoded already. */
static json_t *get_page(struct cli *cli, const char *reference, const char *query,
                        struct error *err)
{
    g_autofree char *start = client_path(SANDBOXES_PATH, reference, "/history?");
    g_autofree char *path = g_strconcat(start, query, NULL);
    json_t *page = cli_ask(cli, "GET", path, NULL, err);

    if (json_get_text(page, "incomplete"))
        output_notice("this may be incomplete: %s", json_get_text(page, "incomplete"));
    return page;
}

static int print_exported(void *printer, json_t *step, struct error *err)
{
    return print_step(printer, step, err);
}

/* A page names the sandbox by its id, and says whether all is there. The export has the rest. */
static int print_steps(struct printer *printer, const char *kinds, int64_t after, int64_t last,
                       struct error *err)
{
    struct cli *cli = printer->cli;
    g_autofree char *query = last
                                 ? g_strdup_printf("%s&limit=%ld", kinds, last)
                                 : g_strdup_printf("%s&limit=%d&after=%ld", kinds, PAGE_MAX, after);
    AUTO_JSON *page = get_page(cli, cli->args.words[0], query, err);
    json_t *step;
    size_t i;

    if (!page)
        return -1;
    json_array_foreach (json_object_get(page, "steps"), i, step) {
        if (json_get_int(step, "step") > after && print_step(printer, step, err) < 0)
            return -1;
        after = MAX(after, json_get_int(step, "step"));
    }
    if (last || !json_get_flag(page, "more"))
        return 0;

    g_autofree char *start = client_path(
        SANDBOXES_PATH, table_cell(json_object_get(page, "sandbox"), "id"), "/history/export?");
    g_autofree char *path = g_strdup_printf("%s%s&after=%ld", start, kinds, after);
    return client_lines(cli->client, (struct call){ .method = "GET", .path = path }, print_exported,
                        printer, err);
}

static int run_history(struct cli *cli, struct error *err)
{
    AUTO_JSON *steps = json_array();
    struct printer printer = { .cli = cli, .steps = steps };
    g_autofree char *list = g_strjoinv(",", (char **)args_all(&cli->args, "kind"));
    g_autofree char *kinds = client_path("kind=", list, "");
    int64_t after = 0;
    int64_t last = 0;

    if (args_count(&cli->args, "after", 0, INT64_MAX, &after, err) < 0 ||
        args_count(&cli->args, "last", 1, PAGE_MAX, &last, err) < 0)
        return CLI_BAD_USAGE;
    if (print_steps(&printer, kinds, after, last, err) < 0)
        return err->errnum == EPIPE ? 0 : CLI_FAILED;
    return args_flag(&cli->args, "jsonl") ? 0 : cli_print(cli, steps, NULL);
}

static void explain_checkpoint(struct cli *cli, const char *reference, int64_t step,
                               const json_t *checkpoint)
{
    int64_t first = json_get_int(checkpoint, "step") + 1;
    int64_t between = json_get_int(checkpoint, "steps_between");
    g_autofree char *query =
        g_strdup_printf("after=%ld&before=%ld&limit=%d", first - 1, step, BETWEEN_SHOWN);
    struct error ignored; /* the first notice has their numbers */
    const json_t *item;
    size_t i;

    output_notice("starting from the snapshot '%s' of step %ld%s",
                  table_cell(checkpoint, "snapshot"), first - 1,
                  json_get_flag(checkpoint, "memory") ? "" : ", without memory");
    if (between == 0)
        return;
    if (between == 1)
        output_notice("step %ld lies between that and step %ld, and is not repeated:", first, step);
    else
        output_notice("steps %ld to %ld lie between that and step %ld, and are not repeated:",
                      first, step - 1, step);

    AUTO_JSON *page = get_page(cli, reference, query, &ignored);
    json_array_foreach (json_object_get(page, "steps"), i, item) {
        g_autofree char *what = describe(item);
        g_autofree char *line = one_line(what);

        output_notice("%5ld  %s", json_get_int(item, "step"), line);
    }
    if (json_get_flag(page, "more"))
        output_notice("for all of them, see: ramet history %s --after %ld", reference, first - 1);
}

int history_start_at(struct cli *cli, json_t *request, struct error *err)
{
    const char *at = args_text(&cli->args, "at");
    const char *colon = at ? strrchr(at, ':') : NULL;
    int64_t step;

    if (!at)
        return 0;
    if (args_text(&cli->args, "from") || args_flag(&cli->args, "pull"))
        return error_set(err, ERROR_INVALID, "choose either --at or --from");
    if (!colon || colon == at || text_parse_count(colon + 1, 1, INT64_MAX - 1, &step, err) < 0)
        return error_set(err, ERROR_INVALID, "--at needs ID:STEP, as in web:12, not '%s'", at);

    g_autofree char *reference = g_strndup(at, (size_t)(colon - at));
    g_autofree char *suffix = g_strdup_printf("/history/checkpoint?step=%ld", step);
    g_autofree char *path = client_path(SANDBOXES_PATH, reference, suffix);
    AUTO_JSON *checkpoint = cli_ask(cli, "GET", path, NULL, err);
    if (!checkpoint)
        return -1;
    explain_checkpoint(cli, reference, step, checkpoint);
    json_object_set(request, "templateID", json_object_get(checkpoint, "snapshot"));
    json_object_set(json_object_get(request, "ramet"), "manifest",
                    json_object_get(checkpoint, "manifest"));
    return 0;
}

static const struct option_spec history_options[] = {
    { "output", 'o', NULL, "also show whole commands, and the end of their output" },
    { "kind", 'k', "KIND", "only steps of this kind, such as command, file or egress" },
    { "after", 0, "STEP", "only the steps after this one" },
    { "last", 'n', "N", "only the last N steps, 1 to 1000" },
    { "jsonl", 0, NULL, "print a line of JSON for each step" },
    { 0 },
};

const struct cli_command history_command = {
    .name = "history",
    .usage = "ID [OPTIONS]",
    .summary = "Show what a sandbox ran and what happened to it, also after its end",
    .run = run_history,
    .min_words = 1,
    .max_words = 1,
    .options = { history_options },
};
