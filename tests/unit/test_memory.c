#include "base/io.h"
#include "support.h"
#include "vmm/changed_pages.h"

#include <sys/mman.h>

enum { PAGES = 333, PAGE = MEMORY_PAGE_BYTES, SIZE = PAGES * PAGE };

static void assert_holds(const struct memory_image *image, const uint8_t *expected)
{
    g_autofree uint8_t *found = g_malloc(SIZE);

    assert_int_equal(io_pread_all(memory_image_fd(image), found, SIZE, 0), SIZE);
    assert_memory_equal(found, expected, SIZE);
}

/* Does what a guest does to a private mapping, and captures that as a fork does. */
static struct memory_image *next_generation(struct memory_image *base, GRand *rand)
{
    uint8_t *guest =
        mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE, memory_image_fd(base), 0);
    AUTO(changed_pages_close) struct changed_pages pages = CHANGED_PAGES_NONE;
    struct error err;
    struct memory_image *next = memory_image_new(SIZE, &err);

    for (int write = 0; write < 12; write++) {
        size_t start = (size_t)g_rand_int_range(rand, 0, SIZE);
        size_t size = (size_t)g_rand_int_range(rand, 1, write ? 3 * PAGE : 100 * PAGE);

        size = MIN(size, SIZE - start);
        if (g_rand_boolean(rand))
            fill_random(rand, guest + start, size);
        else
            memset(guest + start, 0, size);
    }
    assert_ok(changed_pages_open(&pages, getpid(), base, &err), err);
    assert_ok(changed_pages_copy(&pages, next, &err), err);
    assert_ok(memory_image_inherit(next, base, &err), err);
    assert_ok(memory_image_seal(next, &err), err);
    assert_holds(next, guest);
    munmap(guest, SIZE);
    return next;
}

static void test_captures_of_captures_hold_exactly_what_the_guest_saw(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(3);
    struct error err;
    struct memory_image *image = memory_image_new(SIZE, &err);

    assert_ok(memory_image_seal(image, &err), err);
    for (int generation = 0; generation < 40; generation++) {
        /* Half the time as a later daemon would hold it, from the descriptor alone. */
        AUTO(memory_image_unrefp)
        struct memory_image *base = generation % 2
                                        ? memory_image_ref(image)
                                        : memory_image_adopt(dup(memory_image_fd(image)), &err);

        assert_non_null(base);
        memory_image_unref(image);
        image = next_generation(base, rand);
    }
    memory_image_unref(image);
}

static void test_a_sealed_image_cannot_be_changed(void **state G_GNUC_UNUSED)
{
    struct error err;
    AUTO(memory_image_unrefp) struct memory_image *image = memory_image_new(SIZE, &err);
    int fd = memory_image_fd(image);

    assert_int_equal(pwrite(fd, "x", 1, 0), 1);
    assert_fails(!memory_image_adopt(dup(fd), &err), err, "not sealed");
    assert_ok(memory_image_seal(image, &err), err);
    assert_int_equal(pwrite(fd, "y", 1, 0), -1);
    assert_int_equal(ftruncate(fd, 0), -1);
    assert_ptr_equal(mmap(NULL, SIZE, PROT_WRITE, MAP_SHARED, fd, 0), MAP_FAILED);
}

static void test_a_shared_mapping_is_not_taken_for_an_unchanged_one(void **state G_GNUC_UNUSED)
{
    struct error err;
    AUTO(memory_image_unrefp) struct memory_image *image = memory_image_new(SIZE, &err);
    AUTO(changed_pages_close) struct changed_pages pages = CHANGED_PAGES_NONE;
    void *guest = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, memory_image_fd(image), 0);

    assert_fails(changed_pages_open(&pages, getpid(), image, &err) < 0, err, "privately");
    munmap(guest, SIZE);
}

static void test_writes_outside_the_image_are_refused(void **state G_GNUC_UNUSED)
{
    static const uint8_t page[PAGE];
    static const uint64_t offsets[] = { 1, SIZE, UINT64_MAX - PAGE + 1 };
    struct error err;
    AUTO(memory_image_unrefp) struct memory_image *image = memory_image_new(SIZE, &err);

    for (size_t i = 0; i < COUNT_OF(offsets); i++)
        assert_fails(memory_image_write(image, offsets[i], page, PAGE, &err) < 0, err,
                     "whole pages");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_captures_of_captures_hold_exactly_what_the_guest_saw),
        cmocka_unit_test(test_a_sealed_image_cannot_be_changed),
        cmocka_unit_test(test_a_shared_mapping_is_not_taken_for_an_unchanged_one),
        cmocka_unit_test(test_writes_outside_the_image_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
