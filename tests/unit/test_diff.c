/* The host's checks of what a guest says for a diff. */
#include "support.h"

#include "diff/area.h"

struct scripted_side {
    struct diff_side side;
    struct writer answer;
};

static GBytes *answer(struct diff_side *side, const char *const *argv, GBytes *input, int hangup_fd,
                      struct error *err)
{
    const struct writer *said = &((struct scripted_side *)side)->answer;

    (void)argv, (void)input, (void)hangup_fd, (void)err;
    return g_bytes_new(said->data, said->size);
}

static void scripted_clear(struct scripted_side *guest)
{
    json_decref(guest->side.facts);
    writer_clear(&guest->answer);
}

static struct scripted_side scripted(void)
{
    return (struct scripted_side){ .side = { json_pack("{s:s}", "name", "guest"), answer, NULL } };
}

static void put_path(struct scripted_side *guest, uint32_t common, const char *rest)
{
    put_u32(&guest->answer, common);
    put_text(&guest->answer, rest);
    put_u64(&guest->answer, 7);
}

static GTree *list(struct scripted_side *guest, struct error *err)
{
    const struct diff_area area = { .side = &guest->side, .path = "/", .key = "" };

    return diff_area_list(&area, (const char *[]){ "/work", NULL }, false, err);
}

static void a_path_that_could_lead_a_patch_astray_is_refused(void **state G_GNUC_UNUSED)
{
    g_autofree char *overlong = g_strnfill(PATH_MAX, 'a');
    const struct {
        uint32_t common;
        const char *rest;
    } paths[] = { { 6, "../etc" }, { 6, ".." }, { 6, "." },   { 6, "./a" },
                  { 6, "/a" },     { 6, "" },   { 0, "" },    { 0, "work/a" },
                  { 8, "a" },      { 5, "s" },  { 1, "etc" }, { 6, overlong } };
    struct error err;

    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        AUTO(scripted_clear) struct scripted_side guest = scripted();

        put_path(&guest, 0, "/work/a");
        put_path(&guest, 6, "b");

        g_autoptr(GTree) honest = list(&guest, &err);
        assert_true(honest && g_tree_lookup(honest, "/work/b"));
        put_path(&guest, paths[i].common, paths[i].rest);
        assert_fails(!list(&guest, &err), err, "broke the protocol");
    }
}

static void a_short_listing_cannot_unfold_without_limit(void **state G_GNUC_UNUSED)
{
    AUTO(scripted_clear) struct scripted_side guest = scripted();
    g_autofree char *path = g_strdup_printf("/work/%04000d", 0);
    struct error err;

    put_path(&guest, 0, path);
    for (int i = 0; i < 70 * 1000; i++)
        put_path(&guest, 4000, "a");
    assert_fails(!list(&guest, &err), err, "too many paths");
}

/* In a table with g_str_hash, these would keep a thread busy for many minutes. */
static void names_with_one_hash_are_listed_like_any_others(void **state G_GNUC_UNUSED)
{
    enum { PAIRS = 18 };
    AUTO(scripted_clear) struct scripted_side guest = scripted();
    g_autoptr(GString) path = g_string_new("/work/");
    struct error err;

    assert_int_equal(g_str_hash("ab"), g_str_hash("bA"));
    for (int i = 0; i < 1 << PAIRS; i++) {
        g_string_truncate(path, strlen("/work/"));
        for (int bit = 0; bit < PAIRS; bit++)
            g_string_append(path, i >> bit & 1 ? "ab" : "bA");
        put_path(&guest, 0, path->str);
    }

    g_autoptr(GTree) stamps = list(&guest, &err);
    assert_int_equal(g_tree_nnodes(stamps), 1 << PAIRS);
}

static int look(const void *said, size_t size, uint64_t asked, struct error *err)
{
    AUTO(scripted_clear) struct scripted_side guest = scripted();
    AUTO(diff_file_clear) struct diff_file file = { 0 };
    g_autoptr(GArray) questions = g_array_new(FALSE, FALSE, sizeof(struct diff_question));
    const struct diff_area area = { .side = &guest.side, .path = "/", .key = "" };

    put_raw(&guest.answer, said, size);
    g_array_append_vals(questions, &(struct diff_question){ "/a", asked, &file }, 1);
    return diff_area_look(&area, LOOK_CONTENTS, questions, err);
}

static void an_answer_has_exactly_what_was_asked_for(void **state G_GNUC_UNUSED)
{
    enum { STATUS_BYTES = 29 };
    AUTO(writer_clear) struct writer said = { 0 };
    struct error err;

    memset(writer_extend(&said, STATUS_BYTES), 0, STATUS_BYTES);
    put_bytes(&said, "four", 4);
    assert_ok(look(said.data, said.size, 4, &err), err);
    assert_fails(look(said.data, said.size, 3, &err) < 0, err, "broke the protocol");
    for (size_t size = 0; size < said.size; size++)
        assert_fails(look(said.data, size, 4, &err) < 0, err, "broke the protocol");
    put_u8(&said, 0);
    assert_fails(look(said.data, said.size, 4, &err) < 0, err, "broke the protocol");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_path_that_could_lead_a_patch_astray_is_refused),
        cmocka_unit_test(a_short_listing_cannot_unfold_without_limit),
        cmocka_unit_test(names_with_one_hash_are_listed_like_any_others),
        cmocka_unit_test(an_answer_has_exactly_what_was_asked_for),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
