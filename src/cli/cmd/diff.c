#include "base/text.h"
#include "base/unified_diff.h"
#include "cli/cmd/cmd.h"
#include "cli/output.h"

#define REPLY_MAX_BYTES GIB

static int collect(void *reply, const void *bytes, size_t size, struct error *err)
{
    if (size > REPLY_MAX_BYTES - ((GByteArray *)reply)->len)
        return error_set(err, ERROR_LIMIT, "the daemon's answer is over 1G");
    g_byte_array_append(reply, bytes, (guint)size);
    return 0;
}

static void add_parameter(GString *path, const char *name, const char *value)
{
    if (!value)
        return;
    g_string_append_printf(path, "&%s=", name);
    g_string_append_uri_escaped(path, value, NULL, FALSE);
}

static json_t *fetch_page(struct cli *cli, const char *token, struct error *err)
{
    const struct args *args = &cli->args;
    g_autofree char *route = client_path("/ramet/v1/sandboxes/", args->words[0], "/diff");
    g_autoptr(GString) path = g_string_new(route);
    g_autoptr(GByteArray) reply = g_byte_array_new();

    g_string_append(path, "?limit=100000");
    add_parameter(path, "since", args_text(args, "since"));
    add_parameter(path, "patch", args_flag(args, "patch") ? "true" : NULL);
    add_parameter(path, "next_token", token);
    for (int i = 1; i < args->word_count; i++)
        add_parameter(path, "path", args->words[i]);
    for (char **word = args->rest; word && *word; word++)
        add_parameter(path, "path", *word);

    const struct call call = {
        .method = "GET", .path = path->str, .receive = collect, .data = reply
    };
    return client_call(cli->client, &call, NULL, err) < 0
               ? NULL
               : json_decode_object(reply->data, reply->len, err);
}

/* Returns the member `plain`, or its bytes in `encoded` if it is not text. */
static GString *exact_member(const json_t *change, const char *plain, const char *encoded)
{
    const char *base64 = json_get_text(change, encoded);
    g_autoptr(GBytes) bytes = base64 ? text_decode_base64(base64) : NULL;

    return bytes ? g_string_new_len(g_bytes_get_data(bytes, NULL), (gssize)g_bytes_get_size(bytes))
                 : g_string_new(json_get_text(change, plain));
}

static char *quoted_path(const json_t *change)
{
    g_autoptr(GString) path = exact_member(change, "path", "path_base64");

    return unified_diff_quote(path->str, "");
}

static void print_patch(const json_t *change, bool to_terminal)
{
    g_autoptr(GString) patch = exact_member(change, "patch", "patch_base64");

    if (!to_terminal) {
        fwrite(patch->str, 1, patch->len, stdout);
        return;
    }

    const char *hunks = json_get_flag(change, "binary") ? strstr(patch->str, "\n@@ ") : NULL;
    g_autofree char *text =
        text_printable(patch->str, hunks ? hunks - patch->str : (gssize)patch->len);
    printf("%s%s", text, hunks ? "\nBinary files differ\n" : "");
}

struct omissions {
    size_t too_large;
    size_t in_git;
};

static void print_change(const struct cli *cli, const json_t *change, bool to_terminal,
                         struct omissions *omissions)
{
    const char *omitted = json_get_text(change, "omitted");
    g_autofree char *path = quoted_path(change);

    if (!args_flag(&cli->args, "patch")) {
        output_line("%s %s", table_cell(change, "change"), path);
    } else if (!omitted) {
        print_patch(change, to_terminal);
    } else if (strcmp(omitted, "git") == 0) {
        omissions->in_git++;
    } else {
        omissions->too_large++;
        output_notice("the patch lacks %s, which is over 32M; use `ramet cp`", path);
    }
}

static int run_diff(struct cli *cli, struct error *err)
{
    AUTO_JSON *page = NULL;
    AUTO_JSON *all = json_array();
    struct omissions omissions = { 0 };
    bool to_terminal = isatty(STDOUT_FILENO);

    if (!cli_client(cli, err))
        return CLI_FAILED;
    do {
        AUTO_JSON *previous = page;
        json_t *change;
        size_t i;

        if (!(page = fetch_page(cli, json_get_text(previous, "next_token"), err)))
            return CLI_FAILED;
        json_array_foreach (json_object_get(page, "changes"), i, change) {
            if (cli->json)
                json_array_append(all, change);
            else
                print_change(cli, change, to_terminal, &omissions);
        }
    } while (json_get_text(page, "next_token"));

    if (cli->json) {
        json_object_set(page, "changes", all);
        output_json(page);
    }
    if (omissions.in_git)
        output_notice("the patch leaves out %zu of git's own files, in .git", omissions.in_git);
    return omissions.too_large > 0;
}

static const struct option_spec diff_options[] = {
    { "since", 0, "NAME", "compare with this snapshot or sandbox, or with the sandbox's image" },
    { "patch", 'p', NULL, "print the contents too, for `git apply` or `patch -p1`" },
    { 0 },
};

const struct cli_command diff_command = {
    .name = "diff",
    .usage = "ID [--since SNAPSHOT|SIBLING] [--patch] [PATH...]",
    .summary = "List the paths that a sandbox has added, changed or deleted",
    .run = run_diff,
    .min_words = 1,
    .max_words = G_MAXINT,
    .takes_rest = true,
    .options = { diff_options },
};
