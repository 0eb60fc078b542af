/* stats. */
#include "base/text.h"
#include "base/wait.h"
#include "cli/cmd/cmd.h"
#include "cli/output.h"
#include "client/control_plane.h"

#include <stdio.h>
#include <sys/ioctl.h>

#define HOME_AND_CLEAR "\033[H\033[J"

enum { INTERVAL_MS = 1000, LINES_BESIDE_ROWS = 4 };

/* What the last line adds up. */
struct sums {
    double cpu_percent;
    double cpu_seconds;
    int64_t memory_bytes;
    int64_t disk_bytes;
    int64_t sent_bytes;
    int64_t received_bytes;
};

static double number_of(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static char *size_pair(int64_t first, int64_t second)
{
    g_autofree char *first_text = text_size((uint64_t)first);
    g_autofree char *second_text = text_size((uint64_t)second);

    return g_strconcat(first_text, " / ", second_text, NULL);
}

static char *pair_cell(const json_t *object, const char *first, const char *second)
{
    return json_is_integer(json_object_get(object, first))
               ? size_pair(json_get_int(object, first), json_get_int(object, second))
               : g_strdup("-");
}

static void add_row(GPtrArray *table, const json_t *sandbox)
{
    const json_t *totals = json_object_get(sandbox, "totals");
    const char *state = table_cell(sandbox, "state");
    bool is_running = strcmp(state, "running") == 0;
    g_autofree char *cpu = !is_running ? g_strdup(state)
                           : json_is_number(json_object_get(sandbox, "cpu_percent"))
                               ? g_strdup_printf("%.1f%%", number_of(sandbox, "cpu_percent"))
                               : g_strdup("-");
    g_autofree char *time = g_strdup_printf("%.1fs", number_of(totals, "cpu_seconds"));
    g_autofree char *guest =
        pair_cell(json_object_get(sandbox, "guest_memory"), "used_bytes", "size_bytes");
    g_autofree char *memory =
        pair_cell(json_object_get(sandbox, "host_memory"), "share_bytes", "private_bytes");
    g_autofree char *disk =
        pair_cell(json_object_get(sandbox, "host_disk"), "share_bytes", "private_bytes");
    g_autofree char *traffic = pair_cell(totals, "sent_bytes", "received_bytes");

    table_add(table, table_cell(sandbox, "id"), table_cell(sandbox, "name"), cpu, time, guest,
              memory, disk, traffic, NULL);
}

static void add_sums(GPtrArray *table, const json_t *sandboxes)
{
    struct sums sums = { 0 };
    const json_t *sandbox;
    size_t i;

    json_array_foreach (sandboxes, i, sandbox) {
        const json_t *totals = json_object_get(sandbox, "totals");

        sums.cpu_percent += number_of(sandbox, "cpu_percent");
        sums.cpu_seconds += number_of(totals, "cpu_seconds");
        sums.memory_bytes += json_get_int(json_object_get(sandbox, "host_memory"), "share_bytes");
        sums.disk_bytes += json_get_int(json_object_get(sandbox, "host_disk"), "share_bytes");
        sums.sent_bytes += json_get_int(totals, "sent_bytes");
        sums.received_bytes += json_get_int(totals, "received_bytes");
    }

    g_autofree char *count = g_strdup_printf("all %zu", json_array_size(sandboxes));
    g_autofree char *cpu = g_strdup_printf("%.1f%%", sums.cpu_percent);
    g_autofree char *time = g_strdup_printf("%.1fs", sums.cpu_seconds);
    g_autofree char *memory = text_size((uint64_t)sums.memory_bytes);
    g_autofree char *disk = text_size((uint64_t)sums.disk_bytes);
    g_autofree char *traffic = size_pair(sums.sent_bytes, sums.received_bytes);
    table_add(table, count, "", cpu, time, "", memory, disk, traffic, NULL);
}

static int busiest_first(const void *a, const void *b)
{
    double first = number_of(*(json_t *const *)a, "cpu_percent");
    double second = number_of(*(json_t *const *)b, "cpu_percent");

    return (first < second) - (first > second);
}

/* If there are more than `most` sandboxes, only the busiest get a row. */
static void print_table(const json_t *stats, size_t most)
{
    const json_t *sandboxes = json_object_get(stats, "sandboxes");
    const json_t *unreachable = json_object_get(stats, "unreachable");
    g_autoptr(GPtrArray) shown = g_ptr_array_new();
    g_autoptr(GPtrArray) table = table_new();

    for (size_t i = 0; i < json_array_size(sandboxes); i++)
        g_ptr_array_add(shown, json_array_get(sandboxes, i));
    if (shown->len > most)
        g_ptr_array_sort(shown, busiest_first);

    table_add(table, "ID", "NAME", "CPU", "CPU TIME", "GUEST MEMORY", "HOST MEMORY / PRIVATE",
              "DISK / PRIVATE", "SENT / RECEIVED", NULL);
    for (guint i = 0; i < MIN(shown->len, most); i++)
        add_row(table, shown->pdata[i]);
    if (shown->len > 1)
        add_sums(table, sandboxes);
    table_print(table);
    if (shown->len > most)
        output_line("These are the %zu busiest; --no-stream lists all.", most);
    for (size_t i = 0; i < json_array_size(unreachable); i++)
        output_notice("node %s did not answer", json_string_value(json_array_get(unreachable, i)));
}

static void print_frame(const struct cli *cli, const json_t *stats)
{
    struct winsize window = { 0 };

    if (cli->json) {
        g_autofree char *line = json_encode(stats, JSON_COMPACT | JSON_ENSURE_ASCII);

        output_line("%s", line);
    } else if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0) {
        fputs(HOME_AND_CLEAR, stdout);
        print_table(stats, window.ws_row > LINES_BESIDE_ROWS
                               ? (size_t)window.ws_row - LINES_BESIDE_ROWS
                               : SIZE_MAX);
    } else {
        print_table(stats, SIZE_MAX);
        putchar('\n');
    }
}

static json_t *fetch(struct cli *cli, char **references, struct error *err)
{
    g_autofree char *filter = client_label_filter(args_all(&cli->args, "label"));
    g_autofree char *joined = g_strjoinv(",", references);
    g_autofree char *named = client_path("&sandbox_ids=", joined, "");
    g_autofree char *all = client_path("/ramet/v1/stats?metadata=", filter,
                                       args_flag(&cli->args, "all") ? "&state=any" : "");
    g_autofree char *path = g_strconcat(all, named, NULL);

    return cli_ask(cli, "GET", path, NULL, err);
}

/* Once some named sandboxes have ended, goes on with the others. Returns NULL if none is left. */
static char **still_existing(struct cli *cli, char **references)
{
    g_autoptr(GStrvBuilder) left = g_strv_builder_new();
    bool has_any = false;

    for (; *references; references++) {
        struct error why;
        AUTO_JSON *stats = fetch(cli, (char *[]){ *references, NULL }, &why);

        if (stats || why.kind != ERROR_NOT_FOUND) {
            g_strv_builder_add(left, *references);
            has_any = true;
        }
    }
    return has_any ? g_strv_builder_end(left) : NULL;
}

static int run_stats(struct cli *cli, struct error *err)
{
    g_auto(GStrv) references = g_new0(char *, (size_t)cli->args.word_count + 1);

    for (int i = 0; i < cli->args.word_count; i++) {
        if (!cli->args.words[i][0]) {
            error_set(err, ERROR_INVALID, "a sandbox's id or name is empty");
            return CLI_BAD_USAGE;
        }
        references[i] = g_strdup(cli->args.words[i]);
    }
    for (bool is_first = true; references; is_first = false) {
        AUTO_JSON *stats = fetch(cli, references, err);

        if (!stats && !is_first && references[0] && err->kind == ERROR_NOT_FOUND) {
            g_auto(GStrv) before = references;

            references = still_existing(cli, before);
            continue;
        }
        if (!stats)
            return CLI_FAILED;
        if (args_flag(&cli->args, "no-stream")) {
            if (!cli->json)
                print_table(stats, SIZE_MAX);
            return cli_print(cli, stats, NULL);
        }
        print_frame(cli, stats);
        if (fflush(stdout) != 0)
            break;
        g_usleep(INTERVAL_MS * G_TIME_SPAN_MILLISECOND);
    }
    return 0;
}

static const struct option_spec stats_options[] = {
    { "no-stream", 0, NULL, "print once, and end" },
    { "all", 'a', NULL, "also those that are paused or have failed" },
    { "label", 'l', "KEY=VALUE", "only sandboxes with this label" },
    { 0 },
};

const struct cli_command stats_command = {
    .name = "stats",
    .usage = "[ID...] [OPTIONS]",
    .summary = "Show what sandboxes use of the host, every second",
    .run = run_stats,
    .max_words = G_MAXINT,
    .options = { stats_options },
};
