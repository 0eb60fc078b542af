#include "support.h"

#include "base/wait.h"
#include "history/commands.h"
#include "history/query.h"
#include "history/retention.h"
#include "history/secrets.h"
#include "history/segments.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define KIB INT64_C(1024)

/* A history in a folder of its own. */
struct site {
    int dir;
    struct config_history config;
    struct history *history;
};

static void site_open(struct site *site, const char *name, struct config_history config)
{
    struct error err;

    mkdir(name, 0700);
    *site = (struct site){ .dir = open(name, O_DIRECTORY | O_CLOEXEC), .config = config };
    site->config.enabled = true;
    site->config.keep_ms = config.keep_ms ? config.keep_ms : 3600000;
    assert_ok((site->history = history_open(site->dir, &site->config, &err)) ? 0 : -1, err);
}

static void site_close(struct site *site)
{
    history_close(site->history);
    close(site->dir);
}

static void put_sandbox(const struct site *site, const char *id, const char *key, const char *base,
                        int base_step, int64_t ended_ms)
{
    AUTO_JSON *summary = json_pack("{s:s, s:s?, s:s?, s:i, s:I}", "id", id, "key", key, "base",
                                   base, "base_step", base_step, "ended_ms", (json_int_t)ended_ms);

    assert_true(history_put_summary(site->history, summary));
}

/* Every tenth step is a file call. Each takes about `bytes`. */
static void put_steps(const struct site *site, const char *id, int first, int last, size_t bytes)
{
    g_autofree char *text = g_strnfill(bytes, 'x');
    AUTO_JSON *body = json_pack("{s:s}", "text", text);
    struct error err;

    for (int step = first; step <= last; step++)
        history_put_step(site->history, NULL, id, step, step % 10 ? STEP_CODE : STEP_FILE, body);
    assert_ok(history_flush(site->history, &err), err);
}

/* Checks a page, written as runs of steps such as "a1-3 gap7 b8-9 +", where + means more. */
static void assert_page(const struct site *site, const char *id, struct page_request request,
                        const char *expected)
{
    g_autoptr(GString) found = g_string_new(NULL);
    struct error err;
    bool more;

    request.before = request.before ? request.before : INT64_MAX;
    request.limit = request.limit ? request.limit : 100000;

    AUTO_JSON *steps = query_page(site->history, id, &request, &more, &err);
    assert_ok(steps ? 0 : -1, err);
    for (size_t i = 0, first = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        const json_t *next = json_array_get(steps, i + 1);
        const char *owner = json_get_text(step, "sandbox");
        bool is_gap = json_get_text(step, "reason");

        if (!is_gap && !json_get_text(next, "reason") &&
            json_get_int(next, "step") == json_get_int(step, "step") + 1 &&
            strcmp(json_get_text(next, "sandbox"), owner) == 0)
            continue;
        g_string_append_printf(found, "%s%s%ld", first ? " " : "", is_gap ? "gap" : owner,
                               json_get_int(json_array_get(steps, first), "step"));
        if (i > first)
            g_string_append_printf(found, "-%ld", json_get_int(step, "step"));
        first = i + 1;
    }
    assert_string_equal(g_string_append(found, more ? " +" : "")->str, expected);
}

#define PAGE(...) ((struct page_request){ __VA_ARGS__ })

static void pages_cross_forks_in_both_directions(void **state)
{
    AUTO(site_close) struct site site;

    (void)state;
    site_open(&site, "home", (struct config_history){ 0 });
    put_sandbox(&site, "a", NULL, NULL, 0, 0);
    put_sandbox(&site, "b", NULL, "a", 15, 0);
    put_sandbox(&site, "c", NULL, "b", 20, 0);
    put_sandbox(&site, "d", NULL, "unknown", 7, 0);
    put_steps(&site, "a", 1, 40, 1);
    put_steps(&site, "b", 16, 40, 1);
    put_steps(&site, "c", 21, 30, 1);
    put_steps(&site, "d", 8, 9, 1);

    assert_page(&site, "c", PAGE(0), "a1-15 b16-20 c21-30");
    assert_page(&site, "c", PAGE(.limit = 10), "c21-30 +");
    assert_page(&site, "c", PAGE(.limit = 7, .before = 21), "a14-15 b16-20 +");
    assert_page(&site, "c", PAGE(.limit = 3, .before = 4), "a1-3");
    assert_page(&site, "c", PAGE(.limit = 7, .after = 14, .forward = true), "a15 b16-20 c21 +");
    assert_page(&site, "c", PAGE(.after = 30, .forward = true), "");
    assert_page(&site, "c", PAGE(.kinds = 1U << STEP_FILE), "a10 b20 c30");
    assert_page(&site, "c", PAGE(.limit = 2, .kinds = 1U << STEP_FILE | 1U << STEP_CODE),
                "c29-30 +");
    assert_page(&site, "d", PAGE(0), "gap7 d8-9");
    put_sandbox(&site, "e", NULL, "a", 45, 0);
    put_steps(&site, "e", 46, 46, 1);
    assert_page(&site, "e", PAGE(0), "a1-40 gap45 e46");

    for (int step = 31; step <= 500; step++) {
        g_autofree char *base = step == 31 ? g_strdup("c") : g_strdup_printf("%d:", step - 1);
        g_autofree char *id = g_strdup_printf("%d:", step);

        put_sandbox(&site, id, NULL, base, step - 1, 0);
        put_steps(&site, id, step, step, 1);
    }
    assert_page(&site, "500:", PAGE(.limit = 2, .after = 29, .forward = true), "c30 31:31 +");
    assert_page(&site, "500:", PAGE(.limit = 2, .before = 32), "c30 31:31 +");
}

static void a_noisy_sandbox_keeps_its_start_and_its_end(void **state)
{
    AUTO(site_close) struct site site;

    (void)state;
    site_open(&site, "home",
              (struct config_history){ .sandbox_bytes = INT64_C(100) * (1000 + 171) });
    put_sandbox(&site, "a", NULL, NULL, 0, 0);
    put_sandbox(&site, "early", NULL, "a", 20, 0);
    put_sandbox(&site, "late", NULL, "a", 60, 0);
    put_steps(&site, "a", 1, 100, 1000);
    assert_page(&site, "a", PAGE(0), "a1-100");
    put_steps(&site, "a", 101, 101, 1000);
    assert_page(&site, "a", PAGE(0), "a1-50 gap64 a65-101");
    put_steps(&site, "a", 102, 1011, 1000);
    assert_page(&site, "a", PAGE(0), "a1-50 gap974 a975-1011");
    assert_page(&site, "early", PAGE(0), "a1-20");
    assert_page(&site, "late", PAGE(0), "a1-50 gap60");
}

static void assert_kept(const struct site *site, const char *pinned_id, const char *expected)
{
    AUTO_JSON *live = json_pack("{s:b}", "live", true);
    AUTO_JSON *pinned = json_pack("{s:b}", pinned_id, true);
    g_autoptr(GString) ids = g_string_new(NULL);
    struct error err;

    assert_ok(history_flush(site->history, &err), err);
    assert_ok(retention_apply(site->history, live, clock_wall_ms() + 60000, pinned, &err), err);

    TRANSACTION(transaction, site->history->database, &err);
    sqlite3_stmt *rows =
        transaction_query(&transaction, "SELECT id, ended_ms FROM sandboxes ORDER BY id", "");
    while (transaction_step(&transaction, rows))
        g_string_append_printf(ids, "%s%s ", tables_text(rows, 0),
                               sqlite3_column_int64(rows, 1) ? "" : "*");
    assert_string_equal(g_strchomp(ids->str), expected);
}

static void an_old_history_stays_while_a_child_or_a_snapshot_needs_it(void **state)
{
    AUTO(site_close) struct site site;

    (void)state;
    site_open(&site, "home", (struct config_history){ 0 });
    put_sandbox(&site, "root", NULL, NULL, 0, 1);
    put_sandbox(&site, "live", NULL, "root", 1, 0);
    put_sandbox(&site, "x", NULL, "root", 1, 1);
    put_sandbox(&site, "y", NULL, "x", 2, 1);
    put_sandbox(&site, "z", NULL, "y", 3, 1);
    put_sandbox(&site, "lost", NULL, NULL, 0, 0);
    assert_kept(&site, "y", "live* lost root x y");
    assert_kept(&site, "", "live* lost root");
}

static void the_key_that_has_most_gives_way(void **state)
{
    AUTO(site_close) struct site site;
    int64_t now_ms = clock_wall_ms();

    (void)state;
    site_open(&site, "home", (struct config_history){ .max_bytes = KIB * 32 * 5 });
    put_sandbox(&site, "quiet", "one", NULL, 0, now_ms - 100);
    for (char id[] = "a"; id[0] <= 'h'; id[0]++)
        put_sandbox(&site, id, "two", NULL, 0, now_ms + id[0]);
    assert_kept(&site, "", "e f g h quiet");

    put_sandbox(&site, "live", "two", NULL, 0, 0);
    put_steps(&site, "live", 1, 200, 1000);
    assert_kept(&site, "", "live* quiet");
    assert_page(&site, "live", PAGE(0), "live1-50 gap163 live164-200");
}

static void a_full_disk_delays_steps_and_then_leaves_a_gap(void **state)
{
    AUTO(site_close) struct site site;
    struct record *egress = record_new();
    struct journal *journal = journal_new(egress);
    g_autofree char *text = g_strnfill(9 * KIB * KIB, 'x');
    AUTO_JSON *small = json_object();
    struct rlimit limit;
    struct error err;

    (void)state;
    site_open(&site, "home", (struct config_history){ 0 });
    journal_open(journal, site.history, json_pack("{s:s}", "id", "a"), 0, NULL);
    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &limit);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){ KIB, limit.rlim_max });
    for (int step = 1; step <= 7; step++)
        assert_int_equal(journal_note(journal, STEP_FILE, json_pack("{s:s}", "text", text)), step);
    assert_false(history_put_step(site.history, NULL, "b", 1, STEP_FILE, small));
    assert_true(history_put_step(site.history, "another-key", "b", 1, STEP_FILE, small));

    int result = history_flush(site.history, &err);
    setrlimit(RLIMIT_FSIZE, &limit);
    assert_int_equal(result, -1);
    assert_ok(history_flush(site.history, &err), err);
    journal_note(journal, STEP_FILE, json_object());
    assert_ok(history_flush(site.history, &err), err);
    assert_page(&site, "a", PAGE(.after = 3), "a4-5 gap7 a8");
    journal_free(journal);
    record_free(egress);
}

static void output_is_withheld_once_the_variables_are_too_many(void **state)
{
    AUTO(site_close) struct site site;
    struct record *egress = record_new();
    struct journal *journal = journal_new(egress);
    const struct command_spec spec = { .argv = (const char *const[]){ "echo", "line-7.", NULL } };
    const struct command_output end = { .end = END_EXITED };
    AUTO(tails_clear) struct tails tails = { 0 };
    g_autoptr(GString) lines = g_string_new(NULL);
    struct error err;
    bool more;

    (void)state;
    for (int i = 0; i < 20000; i++)
        g_string_append_printf(lines, "line-%d.\n", i);

    AUTO_JSON *variables = json_pack("{s:s}", "MANY", lines->str);
    site_open(&site, "home", (struct config_history){ 0 });
    journal_open(journal, site.history, json_pack("{s:s}", "id", "a"), 0, NULL);
    tails_add(&tails, &(struct command){ 0 }, &end);
    for (uint32_t pid = 1; pid <= 2; pid++)
        commands_note_start(journal, &spec, variables, pid, 0);
    for (int step = 1; step <= 2; step++)
        commands_note_end(journal, step, &tails, &end);
    assert_ok(history_flush(site.history, &err), err);

    AUTO_JSON *steps = query_page(site.history, "a", &PAGE(.before = 3, .limit = 2), &more, &err);
    const json_t *second = json_array_get(steps, 1);
    assert_non_null(json_get_text(json_array_get(steps, 0), "stdout"));
    assert_null(json_get_text(second, "stdout"));
    assert_non_null(strstr(json_get_text(second, "withheld"), "too many"));
    assert_string_equal(json_string_value(json_array_get(json_object_get(second, "argv"), 1)),
                        "${MANY}");
    journal_free(journal);
    record_free(egress);
}

static void a_damaged_file_is_replaced_and_a_newer_one_is_left(void **state)
{
    struct site site;
    struct error err;

    (void)state;
    g_free(shell("mkdir home; seq 9999 >home/history.db"));
    site_open(&site, "home", (struct config_history){ 0 });
    put_sandbox(&site, "a", NULL, NULL, 0, 0);
    put_steps(&site, "a", 1, 2, 1);
    assert_page(&site, "a", PAGE(0), "a1-2");
    assert_ok(database_execute(site.history->database, "PRAGMA user_version = 2", &err), err);
    history_close(site.history);

    g_autofree char *before = shell("cksum home/history.db");
    assert_fails(!history_open(site.dir, &site.config, &err), err, "upgrade ramet");
    assert_shell("cksum home/history.db", before);
    close(site.dir);
}

/* Publishes sandbox a, with its segment in `bucket`, and returns the head. */
static json_t *publish(const struct site *site, json_t *bucket)
{
    AUTO(publication_clear) struct publication next = { 0 };
    struct error err;

    assert_ok(segments_prepare(site->history, "a", &next, &err), err);
    json_array_append_new(bucket, json_stringn(g_bytes_get_data(next.contents, NULL),
                                               g_bytes_get_size(next.contents)));
    assert_ok(segments_confirm(site->history, "a", next.head, &err), err);
    return json_incref(next.head);
}

static void take(const struct site *site, json_t *head, const json_t *bucket)
{
    AUTO_JSON *heads = json_pack("[o]", head);
    struct error err;
    json_t *segment;
    size_t i;

    assert_ok(segments_take_heads(site->history, heads, &err), err);

    AUTO_JSON *missing = segments_list_missing(site->history, "a", &err);
    json_array_foreach (missing, i, segment) {
        const json_t *text = json_array_get(bucket, (size_t)json_get_int(segment, "serial") - 1);
        g_autoptr(GBytes) contents = g_bytes_new(json_string_value(text), json_string_length(text));

        assert_ok(segments_take(site->history, "a", segment, contents, &err), err);
    }
}

static void an_end_that_waits_outlasts_a_longer_history_without_one(void **state)
{
    AUTO(site_close) struct site returned;
    AUTO(site_close) struct site remover;
    AUTO_JSON *bucket = json_array();
    AUTO_JSON *end = json_object();
    struct error err;

    (void)state;
    site_open(&returned, "returned", (struct config_history){ 0 });
    site_open(&remover, "remover", (struct config_history){ 0 });
    put_sandbox(&returned, "a", NULL, NULL, 0, 0);
    put_steps(&returned, "a", 1, 5, 10);
    take(&remover, publish(&returned, bucket), bucket);

    put_sandbox(&remover, "a", NULL, NULL, 0, 1000);
    history_put_step(remover.history, NULL, "a", 6, STEP_END, end);
    assert_ok(history_flush(remover.history, &err), err);
    put_steps(&returned, "a", 6, 8, 10);
    take(&remover, publish(&returned, bucket), bucket);

    AUTO_JSON *head = publish(&remover, bucket);
    assert_int_equal(json_get_int(json_object_get(head, "summary"), "ended_ms"), 1000);
}

static void segments_stay_few_and_carry_a_history_there_and_back(void **state)
{
    AUTO(site_close) struct site first;
    AUTO(site_close) struct site second;
    AUTO_JSON *bucket = json_array();
    json_t *head = NULL;

    (void)state;
    site_open(&first, "first", (struct config_history){ 0 });
    site_open(&second, "second", (struct config_history){ 0 });
    put_sandbox(&first, "a", NULL, NULL, 0, 0);
    for (int step = 1; step <= 200; step++) {
        json_decref(head);
        put_steps(&first, "a", step, step, 100);
        head = publish(&first, bucket);
        assert_in_range(json_array_size(json_object_get(head, "segments")), 1, 8);
    }
    take(&second, head, bucket);
    assert_page(&second, "a", PAGE(0), "a1-200");

    AUTO_JSON *changed = json_pack("{s:s}", "reason", "changed");
    history_put_step(second.history, NULL, "a", 3, STEP_GAP, changed);
    put_steps(&second, "a", 201, 202, 100);
    take(&first, publish(&second, bucket), bucket);
    assert_page(&first, "a", PAGE(0), "a1-2 gap3 a4-202");
}

static void assert_hidden(const json_t *set, const char *text, size_t start, size_t end,
                          const char *expected)
{
    AUTO_JSON *hidden = secrets_hide((const json_t *const[]){ set, NULL }, text, strlen(text),
                                     start, end ? end : strlen(text));

    assert_string_equal(json_string_value(hidden), expected);
}

static void no_part_of_a_value_survives_a_cut(void **state)
{
    g_autoptr(GString) value = g_string_new(NULL);

    (void)state;
    for (int i = 0; i < 300; i++)
        g_string_append_printf(value, "%d,", i);

    AUTO_JSON *variables = json_pack("{s:s, s:s, s:s, s:s}", "LONG", value->str, "A", "abcdef", "N",
                                     "1", "HOME", "/root");
    AUTO_JSON *set = json_object();
    secrets_add_variables(set, variables);
    assert_hidden(NULL, "x abcdef", 0, 0, "x abcdef");
    assert_hidden(set, "x abcdef\xff", 0, 0, "x ${A}\xef\xbf\xbd");
    assert_hidden(set, "x abcdef y", 5, 0, "${A} y");
    assert_hidden(set, "x abcdef y", 0, 4, "x ${A}");
    assert_hidden(set, "1 N=1 HOME=/root /root", 0, 0, "1 N=${N} HOME=${HOME} /root");
    for (size_t cut = 0; cut + SECRETS_REACH < value->len; cut++)
        assert_hidden(set, value->str + cut, SECRETS_REACH, 0, "${LONG}");
    assert_hidden(
        NULL, "curl -H 'Authorization: Bearer ab.c' x://me:pw@h?a=1&token=t&b --api-key=k", 0, 0,
        "curl -H 'Authorization: Bearer ${hidden}' x://me:${hidden}@h?a=1&token=${hidden}&b"
        " --api-key=${hidden}");
    assert_hidden(NULL, "sorted(key=len) TOKEN=$T x://h:80/a", 0, 0,
                  "sorted(key=len) TOKEN=$T x://h:80/a");
}

static void a_value_is_found_in_a_host_name_in_lower_case(void **state)
{
    AUTO_JSON *set = json_object();

    (void)state;
    secrets_add(set, "KEY", "AbCd12", 6);
    assert_hidden(set, "x.abcd12.test", 0, 0, "x.abcd12.test");

    AUTO_JSON *host = secrets_hide_in_host((const json_t *const[]){ set, NULL }, "x.abcd12.test");
    assert_string_equal(json_string_value(host), "x.${KEY}.test");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_folder(pages_cross_forks_in_both_directions),
        in_folder(a_noisy_sandbox_keeps_its_start_and_its_end),
        in_folder(an_old_history_stays_while_a_child_or_a_snapshot_needs_it),
        in_folder(the_key_that_has_most_gives_way),
        in_folder(a_full_disk_delays_steps_and_then_leaves_a_gap),
        in_folder(output_is_withheld_once_the_variables_are_too_many),
        in_folder(a_damaged_file_is_replaced_and_a_newer_one_is_left),
        in_folder(segments_stay_few_and_carry_a_history_there_and_back),
        in_folder(an_end_that_waits_outlasts_a_longer_history_without_one),
        cmocka_unit_test(no_part_of_a_value_survives_a_cut),
        cmocka_unit_test(a_value_is_found_in_a_host_name_in_lower_case),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
