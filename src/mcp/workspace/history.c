#include "mcp/workspace/history.h"

#include "mcp/guest_script.h"

/* In the system's settings, these count for every user and yield to all other settings. */
static const char configure[] =
    "grep -qs 'directory = " WORKSPACE_PATH "$' /etc/gitconfig || printf '%s\\n' '' '[safe]' "
    "'directory = " WORKSPACE_PATH "' '[user]' 'name = ramet' 'email = ramet@localhost' "
    ">>/etc/gitconfig";

/*
 * The file .git/ramet marks the repository as ours. Plumbing commands run no commit hook, and work
 * in the middle of a merge. `stage` puts the files into one uncompressed pack, which is fastest.
 */
#define PRELUDE                                                                                  \
    "set -e; cd " WORKSPACE_PATH "\n"                                                            \
    "stage() {\n"                                                                                \
    "  git -c core.bigFileThreshold=0 -c core.compression=0 -c core.safecrlf=false \\\n"         \
    "    update-index --add --remove --replace -z --stdin\n"                                     \
    "}\n"                                                                                        \
    "commit() {\n"                                                                               \
    "  tree=$(git write-tree)\n"                                                                 \
    "  [ -z \"$head\" ] || [ \"$tree\" != \"$(git rev-parse \"$head^{tree}\")\" ] || return 0\n" \
    "  new=$(git commit-tree --no-gpg-sign ${head:+-p \"$head\"} -m \"$1\" \"$tree\")\n"         \
    "  git update-ref HEAD \"$new\" \"$head\"\n"                                                 \
    "}\n"                                                                                        \
    "find_head() { head=$(git rev-parse -q --verify HEAD) || head=; }\n"

static const char begin[] =
    PRELUDE "command -v git >/dev/null || { echo 'the image has no git' >&2; exit 1; }\n"
            "if [ ! -e .git ]; then\n"
            "  git -c init.defaultBranch=main init -q; : >.git/ramet; head=; stage\n"
            "elif [ -e .git/ramet ]; then\n"
            "  find_head; { git ls-files -z; cat; } | stage\n"
            "else exit 0; fi\n"
            "commit 'Copy the project from the host'\n";

static const char add[] = PRELUDE "[ -e .git/ramet ] || exit 0\n"
                                  "trap 'rm -f .git/ramet-paths .git/ramet-index' EXIT\n"
                                  "cat >.git/ramet-paths; find_head; stage <.git/ramet-paths\n"
                                  "export GIT_INDEX_FILE=.git/ramet-index\n"
                                  "git read-tree \"${head:---empty}\"; stage <.git/ramet-paths\n"
                                  "commit 'Bring in changes from the host'\n";

static int note_failure(json_t *notes, const char *what, const struct error *err)
{
    g_autofree char *note = g_strconcat(what, ": ", err->message, NULL);

    json_array_append_new(notes, json_text(note));
    return err->kind == ERROR_CANCELLED ? -1 : 0;
}

static void add_path(void *path, void *list)
{
    g_string_append_len(list, path, (gssize)strlen(path) + 1);
}

int history_begin(struct client *client, const struct target *target,
                  const struct baseline *baseline, json_t *notes, struct error *err)
{
    g_autoptr(GString) list = g_string_new(NULL);
    /* git adds sorted paths to its index much faster. */
    g_autoptr(GList) paths =
        g_list_sort(g_hash_table_get_keys(baseline->versions), (GCompareFunc)strcmp);
    const struct guest_script first = { .text = configure, .as_root = true };
    const struct guest_script second = { .text = begin, .input = list };

    g_list_foreach(paths, add_path, list);
    if (guest_script_run(client, target, &first, err) < 0 ||
        guest_script_run(client, target, &second, err) < 0)
        return note_failure(notes, "git is not set up in " WORKSPACE_PATH, err);
    return 0;
}

int history_add(struct client *client, const struct target *target, const GPtrArray *paths,
                json_t *notes, struct error *err)
{
    g_autoptr(GString) list = g_string_new(NULL);
    const struct guest_script script = { .text = add, .input = list };

    g_ptr_array_foreach((GPtrArray *)paths, add_path, list);
    if (paths->len > 0 && guest_script_run(client, target, &script, err) < 0)
        return note_failure(notes, "the files were brought in, but not committed", err);
    return 0;
}
