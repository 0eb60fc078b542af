#include "base/file.h"
#include "proto/tar_writer.h"
#include "proto/tree.h"
#include "support.h"

#include <fcntl.h>

static int unpack(int fd, const char *source, const char *destination, bool hostile,
                  struct error *err)
{
    const struct tree_target target = {
        .source = source, .destination = destination, .hostile = hostile, .uid = (uid_t)-1
    };

    lseek(fd, 0, SEEK_SET);
    return tree_unpack(fd, &target, err);
}

static int copy(const char *source, const char *destination, struct error *err)
{
    AUTO(closep) int fd = file_anonymous("tar", NULL, 0, err);

    return tree_pack(source, false, fd, err) < 0 ? -1 : unpack(fd, source, destination, true, err);
}

static void test_dockers_rules(void **state G_GNUC_UNUSED)
{
    static const char *const cases[][3] = {
        { "file", "out/new", "dir/ new old" },
        { "file", "out/old", "dir/ old" },
        { "file", "out/dir", "dir/ dir/file old" },
        { "tree", "out/new", "dir/ new/ new/leaf old" },
        { "tree/", "out/new/", "dir/ new/ new/leaf old" },
        { "tree", "out/dir", "dir/ dir/tree/ dir/tree/leaf old" },
        { "tree/.", "out/dir", "dir/ dir/leaf old" },
        { "link", "out/dir/", "dir/ dir/link@ old" },
    };
    static const char reset[] = "rm -rf out; mkdir -p out/dir; echo old >out/old";
    struct error err;

    g_free(shell("echo new >file; mkdir tree; touch tree/leaf; ln -s tree link"));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        g_free(shell(reset));
        assert_ok(copy(cases[i][0], cases[i][1], &err), err);
        assert_shell("cd out; find * | LC_ALL=C sort | xargs ls -dFU | xargs", cases[i][2]);
        assert_shell("cat out/old", strcmp(cases[i][1], "out/old") == 0 ? "new" : "old");
    }
    assert_fails(copy("file", "out/new/", &err) < 0, err, "does not exist");
    assert_fails(copy("file", "out/a/b", &err) < 0, err, "No such file");
    assert_fails(copy("tree", "out/old", &err) < 0, err, "a folder onto the file");
    assert_fails(copy("absent", "out", &err) < 0, err, "No such file");
}

static void test_a_read_only_folder_is_filled_before_it_is_closed(void **state G_GNUC_UNUSED)
{
    struct error err;

    g_free(shell("mkdir -p tree/inner; touch tree/inner/leaf; touch -d @1000 tree; chmod 500 "
                 "tree/inner tree"));
    assert_ok(copy("tree", "out", &err), err);
    assert_shell("stat -c '%a %Y' out; stat -c %a out/inner; ls out/inner", "500 1000\n500\nleaf");
}

/* Entries are "TYPE NAME [TARGET]", with d, f, l (link), h (hard link) or c (device). */
static int make_archive(const char *entries)
{
    g_auto(GStrv) lines = g_strsplit(entries, ",", -1);
    AUTO(archive_write_freep) struct archive *archive = archive_write_new();
    struct error err;
    int fd = file_anonymous("tar", NULL, 0, &err);

    archive_write_set_format_gnutar(archive);
    archive_write_open_fd(archive, fd);
    for (char **line = lines; *line; line++) {
        AUTO(archive_entry_freep) struct archive_entry *entry = archive_entry_new();
        g_auto(GStrv) words = g_strsplit(*line, " ", -1);
        char type = words[0][0];

        archive_entry_set_pathname(entry, words[1]);
        archive_entry_set_mode(entry, 0777 | (type == 'd'   ? AE_IFDIR
                                              : type == 'l' ? AE_IFLNK
                                              : type == 'c' ? AE_IFCHR
                                                            : AE_IFREG));
        (type == 'h' ? archive_entry_set_hardlink : archive_entry_set_symlink)(entry, words[2]);
        assert_int_equal(archive_write_header(archive, entry), ARCHIVE_OK);
    }
    return fd;
}

static void test_a_hostile_archive_stays_inside_the_destination(void **state G_GNUC_UNUSED)
{
    static const char *const cases[][2] = {
        { "d r,f r/../victim", "leaves the destination" },
        { "d r,f r/./../../box/victim", "leaves the destination" },
        { "d r,f /victim", "outside its root" },
        { "f /victim", "absolute" },
        { "d r,f victim", "outside its root" },
        { "d r,l r/up ..,f r/up/victim", "through a link" },
        { "d r,l r/up ..,d r/up", "cannot replace" },
        { "l r .,f r/victim", "leaves the destination" },
        { "d r,l r .,f r/victim", "Is a directory" },
        { "d r,h r/x r/../victim", "leaves the destination" },
        { "d r,l r/up ..,h r/x r/up/victim", "through a link" },
        { "d r,c r/null", "is a device" },
    };
    struct error err;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO(closep) int fd = make_archive(cases[i][0]);

        g_free(shell("rm -rf box; mkdir -m 700 box; echo safe >box/victim"));
        assert_fails(unpack(fd, "r", "box/out", true, &err) < 0, err, cases[i][1]);
        assert_shell(
            "cat box/victim; stat -c %h box/victim; stat -c %a box; ls -A box | grep -vx out",
            "safe\n1\n700\nvictim");
    }

    /* The control: with links followed, as they are inside a guest, such an archive gets out. */
    AUTO(closep) int fd = make_archive("d r,l r/up ..,f r/up/victim");
    assert_ok(unpack(fd, "r", "box/trusting", false, &err), err);
    assert_shell("cat box/victim", "");
}

static void test_the_archive_chooses_no_name_and_writes_through_no_link(void **state G_GNUC_UNUSED)
{
    AUTO(closep) int renamed = make_archive("f .bashrc");
    AUTO(closep) int linked = make_archive("d r,l r/x ../victim,f r/x");
    struct error err;

    g_free(shell("mkdir home; echo safe >victim"));
    assert_ok(unpack(renamed, "/tmp/asked", "home", true, &err), err);
    assert_ok(unpack(linked, "r", "out", true, &err), err);
    assert_shell("ls -A home; cat victim", "asked\nsafe");
}

static void test_a_cut_archive_keeps_the_old_file(void **state G_GNUC_UNUSED)
{
    struct error err;
    AUTO(closep) int fd = file_anonymous("tar", NULL, 0, &err);

    g_free(shell("seq 100000 >new; mkdir out; echo old >out/file"));
    assert_ok(tree_pack("new", false, fd, &err), err);
    assert_int_equal(ftruncate(fd, 200000), 0);
    assert_fails(unpack(fd, "new", "out/file", true, &err) < 0, err, "read the archive");
    assert_shell("ls -A out; cat out/file", "file\nold");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_folder(test_dockers_rules),
        in_folder(test_a_read_only_folder_is_filled_before_it_is_closed),
        in_folder(test_a_hostile_archive_stays_inside_the_destination),
        in_folder(test_the_archive_chooses_no_name_and_writes_through_no_link),
        in_folder(test_a_cut_archive_keeps_the_old_file),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
