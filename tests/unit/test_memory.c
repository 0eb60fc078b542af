#include "base/io.h"
#include "base/text.h"
#include "support.h"
#include "vmm/patch.h"

#include <sys/mman.h>

enum { PAGES = 1333, PAGE = MEMORY_PAGE_BYTES, SIZE = PAGES * PAGE, WINDOW = MEMORY_WINDOW_BYTES };

/* Maps an image's segments as the mapper does. */
static uint8_t *map_segments(const struct memory_image *image)
{
    g_autoptr(GArray) runs = memory_image_runs(image);
    uint8_t *memory =
        mmap(NULL, memory_image_size(image), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int fds[MEMORY_MAX_SEGMENTS];

    assert_in_range(memory_image_segments(image, fds), 1, MEMORY_MAX_SEGMENTS);
    assert_in_range(runs->len, 1, MEMORY_MAX_RUNS);
    for (guint i = 0; i < runs->len; i++) {
        const struct memory_run *run = &g_array_index(runs, struct memory_run, i);
        bool zeros = run->segment == MEMORY_ZEROS;

        assert_ptr_equal(mmap(memory + run->offset, run->size, PROT_READ | PROT_WRITE,
                              MAP_FIXED | MAP_PRIVATE | (zeros ? MAP_ANONYMOUS : 0),
                              zeros ? -1 : fds[run->segment], zeros ? 0 : (off_t)run->offset),
                         memory + run->offset);
    }
    madvise(memory, memory_image_size(image), MADV_NOHUGEPAGE);
    return memory;
}

/* Rebuilds an image from its descriptors alone, as a later daemon would. */
static struct memory_image *adopt_copy(const struct memory_image *image, struct error *err)
{
    g_autoptr(GArray) runs = memory_image_runs(image);
    int fds[MEMORY_MAX_SEGMENTS];
    int count = memory_image_segments(image, fds);

    for (int i = 0; i < count; i++)
        fds[i] = dup(fds[i]);
    return memory_image_adopt(fds, count, (struct memory_run *)(void *)runs->data,
                              count > 1 ? runs->len : 0, err);
}

static void assert_reads_as(const struct memory_image *image, const uint8_t *expected)
{
    uint64_t size = memory_image_size(image);
    struct error err;

    for (size_t i = 0; i < memory_image_windows(image); i++) {
        uint8_t window[WINDOW] = { 0 };

        if (memory_image_uses(image, i))
            assert_ok(memory_image_read(image, i, window, &err), err);
        assert_true(memcmp(window, expected + i * WINDOW, MIN(WINDOW, size - i * WINDOW)) == 0);
    }
}

/* Checks an image through its runs, as a guest sees it, and by window, as a snapshot does. */
static void assert_contains(const struct memory_image *image, const uint8_t *expected)
{
    uint64_t size = memory_image_size(image);
    uint8_t *guest = map_segments(image);

    assert_true(memcmp(guest, expected, size) == 0);
    munmap(guest, size);
    assert_reads_as(image, expected);
}

static struct vmm vmm_with(struct memory_image *base, const uint8_t *guest)
{
    static GArray no_runs;

    return (struct vmm){
        .process.pid = getpid(), .memory = base, .patched = &no_runs, .mapped_at = (uintptr_t)guest
    };
}

static struct memory_image *begin_capture(struct memory_image *base, const uint8_t *guest)
{
    const struct vmm vmm = vmm_with(base, guest);
    struct error err;
    struct memory_image *next = memory_image_new(memory_image_size(base), &err);

    changed_pages_reserve(&vmm, next);
    return next;
}

/* Captures a mapping of `base` into `next` as a fork does, and unmaps it. */
static struct memory_image *capture(struct memory_image *next, struct memory_image *base,
                                    uint8_t *guest, enum memory_sharing sharing)
{
    const struct vmm vmm = vmm_with(base, guest);
    AUTO(changed_pages_close) struct changed_pages pages = CHANGED_PAGES_NONE;
    struct error err;

    assert_ok(changed_pages_open(&pages, &vmm, &err), err);
    assert_ok(changed_pages_copy(&pages, next, &err), err);
    assert_ok(memory_image_inherit(next, base, sharing, &err), err);
    assert_ok(memory_image_seal(next, &err), err);
    assert_int_equal(memory_image_waste(next), 0);
    assert_contains(next, guest);
    munmap(guest, memory_image_size(base));
    return next;
}

static struct memory_image *sealed_zeros(uint64_t size)
{
    struct error err;
    struct memory_image *image = memory_image_new(size, &err);

    assert_ok(memory_image_seal(image, &err), err);
    return image;
}

static void scribble(uint8_t *guest, int most_pages, GRand *rand)
{
    for (int write = 0; write < 6; write++) {
        size_t start = (size_t)g_rand_int_range(rand, 0, SIZE);
        size_t size = (size_t)g_rand_int_range(rand, 1, (write ? 3 : most_pages) * PAGE);

        size = MIN(size, SIZE - start);
        if (g_rand_int_range(rand, 0, 3))
            fill_random(rand, guest + start, size);
        else
            memset(guest + start, 0, size);
    }
}

static void test_a_patch_holds_exactly_what_the_guest_saw(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(4);
    AUTO(memory_image_unrefp) struct memory_image *zeros = sealed_zeros(SIZE);
    uint8_t *guest = map_segments(zeros);
    struct error err;

    fill_random(rand, guest, SIZE - 100L * PAGE);
    AUTO(memory_image_unrefp)
    struct memory_image *base =
        capture(begin_capture(zeros, guest), zeros, guest, MEMORY_SEGMENTED);

    /* Each generation starts from the last one's patch. */
    guest = map_segments(base);
    for (int generation = 0; generation < 6; generation++) {
        AUTO(changed_pages_close) struct changed_pages pages = CHANGED_PAGES_NONE;
        AUTO(memory_image_unrefp) struct memory_image *patch = NULL;
        uint8_t *child = map_segments(base);
        struct vmm parent = vmm_with(base, guest);

        scribble(guest, 20, rand);
        assert_true(patch_is_likely(&parent));
        assert_ok(changed_pages_open(&pages, &parent, &err), err);
        assert_ok(patch_capture(&parent, &pages, &patch, &err), err);
        assert_reads_as(patch, guest);
        assert_true(memcmp(child, guest, SIZE) != 0);
        parent.mapped_at = (uintptr_t)child;
        assert_ok(patch_apply(patch, &parent, &err), err);
        assert_true(memcmp(child, guest, SIZE) == 0);
        munmap(guest, SIZE);
        guest = child;
    }
    munmap(guest, SIZE);
}

static void test_a_patch_has_a_limit(void **state G_GNUC_UNUSED)
{
    const size_t size = 4L * PATCH_MAX_BYTES;
    AUTO(memory_image_unrefp) struct memory_image *base = sealed_zeros(size);
    uint8_t *guest = map_segments(base);
    struct vmm vmm = vmm_with(base, guest);
    struct error err;

    /* Every other page makes the most runs. */
    for (size_t at = 0; at < size / 2; at += 2L * PAGE)
        guest[at] = 1;
    for (int fits = 1; fits >= 0; fits--) {
        AUTO(changed_pages_close) struct changed_pages pages = CHANGED_PAGES_NONE;
        AUTO(memory_image_unrefp) struct memory_image *patch = NULL;

        assert_ok(changed_pages_open(&pages, &vmm, &err), err);
        assert_ok(patch_capture(&vmm, &pages, &patch, &err), err);
        assert_int_equal(patch != NULL, fits);
        guest[size - 1] = 1;
    }
    munmap(guest, size);
}

static void test_captures_of_captures_hold_exactly_what_the_guest_saw(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(3);
    struct memory_image *image = sealed_zeros(SIZE);
    int fds[MEMORY_MAX_SEGMENTS];
    int most_segments = 0;
    struct error err;

    for (int generation = 0; generation < 90; generation++) {
        bool flat = generation % 30 >= 28;
        uint8_t *guest = map_segments(image);
        AUTO(memory_image_unrefp)
        struct memory_image *base =
            g_rand_boolean(rand) ? memory_image_ref(image) : adopt_copy(image, &err);

        assert_non_null(base);
        memory_image_unref(image);
        /* Small changes pile up segments, in a memory that has few holes. */
        if (generation == 58)
            fill_random(rand, guest, SIZE);
        scribble(guest, generation < 60 ? 200 : 3, rand);
        image = generation % 4 ? begin_capture(base, guest) : memory_image_new(SIZE, &err);
        /* The guest runs on: it changes more pages, and gives some up. */
        if (generation % 2) {
            scribble(guest, 3, rand);
            madvise(guest + (size_t)g_rand_int_range(rand, 0, PAGES - 99) * PAGE, (size_t)99 * PAGE,
                    MADV_DONTNEED);
        }
        capture(image, base, guest, flat ? MEMORY_FLAT : MEMORY_SEGMENTED);
        most_segments = MAX(most_segments, memory_image_segments(image, fds));
        assert_true(!flat || memory_image_segments(image, fds) == 1);
    }
    assert_int_equal(most_segments, MEMORY_MAX_SEGMENTS);
    memory_image_unref(image);
}

static struct memory_image *after_writing(struct memory_image *base, uint64_t bytes,
                                          enum memory_sharing sharing)
{
    uint8_t *guest = map_segments(base);

    memset(guest, guest[0] + 1, bytes);
    return capture(begin_capture(base, guest), base, guest, sharing);
}

static void test_only_changed_pages_are_reserved_and_only_so_many(void **state G_GNUC_UNUSED)
{
    AUTO(memory_image_unrefp) struct memory_image *zeros = sealed_zeros(128 * MIB);
    uint8_t *guest = map_segments(zeros);

    memset(guest + MIB, 1, 100 * MIB);
    AUTO(memory_image_unrefp) struct memory_image *next = begin_capture(zeros, guest);
    assert_null(memory_image_place(next, MIB - PAGE));
    assert_non_null(memory_image_place(next, MIB));
    assert_null(memory_image_place(next, 65 * MIB));
    assert_int_equal(memory_image_waste(next), 64 * MIB);

    memset(guest + MIB, 0, 10 * MIB);
    capture(next, zeros, guest, MEMORY_SEGMENTED);
    assert_int_equal(memory_image_written(next), 90 * MIB);
    assert_null(memory_image_place(next, 20 * MIB));
}

static void test_unchanged_memory_is_shared_until_little_of_it_is_left(void **state G_GNUC_UNUSED)
{
    AUTO(memory_image_unrefp) struct memory_image *zeros = sealed_zeros(128 * MIB);
    AUTO(memory_image_unrefp)
    struct memory_image *base = after_writing(zeros, 100 * MIB, MEMORY_FLAT);
    static const struct {
        uint64_t changed;
        enum memory_sharing sharing;
        uint64_t copied;
    } cases[] = {
        { 1, MEMORY_SEGMENTED, WINDOW },
        { 1, MEMORY_FLAT, 100 * MIB },
        { 60 * MIB, MEMORY_SEGMENTED, 60 * MIB },
        { 60 * MIB, MEMORY_REPLACES_BASE, 100 * MIB },
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO(memory_image_unrefp)
        struct memory_image *next = after_writing(base, cases[i].changed, cases[i].sharing);

        assert_int_equal(memory_image_written(next), cases[i].copied);
    }
}

static void test_scattered_changes_need_a_bounded_number_of_mappings(void **state G_GNUC_UNUSED)
{
    const uint64_t size = UINT64_C(3) * MEMORY_MAX_RUNS / 2 * WINDOW;
    struct error err;
    AUTO(memory_image_unrefp) struct memory_image *base = memory_image_new(size, &err);

    for (uint64_t at = 0; at < size; at += WINDOW)
        assert_ok(memory_image_write(base, at, (uint8_t[PAGE]){ at / WINDOW % 2 }, PAGE, &err),
                  err);
    assert_ok(memory_image_seal(base, &err), err);

    /* Data alternates with zeros in the first image, and with the base's data in the second. */
    g_autoptr(GArray) first = memory_image_runs(base);
    assert_in_range(first->len, 1, MEMORY_MAX_RUNS);

    AUTO(memory_image_unrefp) struct memory_image *next = memory_image_new(size, &err);
    for (uint64_t at = 0; at < size; at += UINT64_C(2) * WINDOW)
        assert_ok(memory_image_write(next, at, (uint8_t[PAGE]){ 2 }, PAGE, &err), err);
    assert_ok(memory_image_inherit(next, base, MEMORY_SEGMENTED, &err), err);
    uint8_t *guest = map_segments(next);
    for (uint64_t at = 0; at < size; at += WINDOW)
        assert_int_equal(guest[at], 2 - at / WINDOW % 2);
    munmap(guest, size);
}

static void test_runs_from_a_vmm_must_cover_the_memory(void **state G_GNUC_UNUSED)
{
    static const struct memory_run cases[][2] = {
        { { 0, WINDOW, 0 }, { WINDOW, SIZE, 0 } },
        { { 0, WINDOW, 0 }, { WINDOW, WINDOW, 0 } },
        { { 0, PAGE, 0 }, { PAGE, SIZE - PAGE, 0 } },
        { { 0, WINDOW, 1 }, { WINDOW, SIZE - WINDOW, 0 } },
        { { 0, WINDOW, -2 }, { WINDOW, SIZE - WINDOW, 0 } },
        { { WINDOW, SIZE - WINDOW, 0 }, { 0, WINDOW, 0 } },
    };
    AUTO(memory_image_unrefp) struct memory_image *image = sealed_zeros(SIZE);
    struct error err;

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(
            !memory_image_adopt(&(int){ dup(memory_image_fd(image)) }, 1, cases[i], 2, &err), err,
            "do not fit");
}

/* Or a key's figures would tell of the other keys' guests that share the image. */
static void
test_an_adopted_image_does_not_use_the_holes_that_guests_touched(void **state G_GNUC_UNUSED)
{
    static const uint8_t page[PAGE] = { [PAGE - 1] = 1 };
    struct error err;
    AUTO(memory_image_unrefp) struct memory_image *image = memory_image_new(SIZE, &err);
    struct segment_use uses[MEMORY_MAX_SEGMENTS];

    assert_ok(memory_image_write(image, PAGE, page, PAGE, &err), err);
    assert_ok(memory_image_write(image, SIZE - PAGE, page, PAGE, &err), err);
    assert_ok(memory_image_seal(image, &err), err);

    uint8_t *guest =
        mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE, memory_image_fd(image), 0);
    memset(guest, 1, SIZE);
    munmap(guest, SIZE);

    /* The second shares what the first has read, and outlasts it. */
    struct memory_image *first = adopt_copy(image, &err);
    AUTO(memory_image_unrefp) struct memory_image *second = adopt_copy(image, &err);
    assert_int_equal(memory_image_written(first), 2 * PAGE);
    memory_image_unref(first);
    assert_int_equal(memory_image_describe(second, uses), 1);
    assert_in_range(uses[0].allocated_bytes, SIZE, 2 * SIZE);
    assert_int_equal(uses[0].used_bytes, 2 * PAGE);
    for (size_t i = 0; i < memory_image_windows(image); i++)
        assert_int_equal(memory_image_used_pages(second, i), memory_image_used_pages(image, i));
}

static void test_a_sealed_image_cannot_be_changed(void **state G_GNUC_UNUSED)
{
    struct error err;
    AUTO(memory_image_unrefp) struct memory_image *image = memory_image_new(SIZE, &err);
    int fd = memory_image_fd(image);

    assert_int_equal(pwrite(fd, "x", 1, 0), 1);
    assert_fails(!adopt_copy(image, &err), err, "not sealed");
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
    const struct vmm vmm = { .process.pid = getpid(), .memory = image };

    assert_fails(changed_pages_open(&pages, &vmm, &err) < 0, err, "privately");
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
        cmocka_unit_test(test_only_changed_pages_are_reserved_and_only_so_many),
        cmocka_unit_test(test_unchanged_memory_is_shared_until_little_of_it_is_left),
        cmocka_unit_test(test_scattered_changes_need_a_bounded_number_of_mappings),
        cmocka_unit_test(test_runs_from_a_vmm_must_cover_the_memory),
        cmocka_unit_test(test_an_adopted_image_does_not_use_the_holes_that_guests_touched),
        cmocka_unit_test(test_a_sealed_image_cannot_be_changed),
        cmocka_unit_test(test_a_patch_holds_exactly_what_the_guest_saw),
        cmocka_unit_test(test_a_patch_has_a_limit),
        cmocka_unit_test(test_a_shared_mapping_is_not_taken_for_an_unchanged_one),
        cmocka_unit_test(test_writes_outside_the_image_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
