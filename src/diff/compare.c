#include "diff/compare.h"

#include "base/parallel.h"
#include "diff/hunks.h"
#include "vm/mounts.h"

#include <string.h>
#include <sys/stat.h>

#define PAGE_MAX_BYTES (32 * MIB) /* of paths and contents, and one change more */
#define BATCH_PATH_BYTES                                                    \
    (1 * MIB) /* in base64, a batch must fit into a request to another node \
               */

enum { BEFORE, AFTER, SIDES, LEAST_BATCH = 64 };

struct area_pair {
    struct diff_area sides[SIDES];
    bool same_lower; /* both began with the same image or version */
};

struct candidate {
    char *path;
    const struct area_pair *areas;
};

struct comparison {
    const struct diff_request *request;
    GPtrArray *filters; /* this and `mounts` end with NULL */
    GPtrArray *mounts;
    GArray *areas;
    GArray *candidates;
    uint64_t candidate_bytes;
    GPtrArray *page;
    uint64_t page_bytes;
    bool truncated;
};

static void comparison_clear(struct comparison *comparison)
{
    for (guint i = 0; i < comparison->candidates->len; i++)
        g_free(g_array_index(comparison->candidates, struct candidate, i).path);
    g_array_unref(comparison->candidates);
    g_array_unref(comparison->areas);
    g_ptr_array_unref(comparison->filters);
    g_ptr_array_unref(comparison->mounts);
    g_ptr_array_unref(comparison->page);
}

static void change_free(void *data)
{
    struct diff_change *change = data;

    g_free(change->path);
    diff_file_clear(&change->before);
    diff_file_clear(&change->after);
    if (change->patch)
        g_string_free(change->patch, TRUE);
    g_free(change);
}

static int find_filters(struct comparison *comparison, struct error *err)
{
    const struct diff_request *request = comparison->request;
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);

    for (const char *const *path = request->paths; path && *path; path++)
        g_ptr_array_add(paths, g_strdup(*path));
    if (paths->len == 0)
        g_ptr_array_add(paths, g_strdup("/"));
    else if (diff_area_resolve(request->after, paths, request->hangup_fd, err) < 0)
        return -1;
    for (guint i = 0; i < paths->len; i++) {
        g_autofree char *plain = g_canonicalize_filename(paths->pdata[i], "/");

        /* GLib keeps two slashes at the start. */
        const char *filter = plain + (plain[1] == '/');
        if (!g_ptr_array_find_with_equal_func(comparison->filters, filter, g_str_equal, NULL))
            g_ptr_array_add(comparison->filters, g_strdup(filter));
    }
    g_ptr_array_add(comparison->filters, NULL);
    return 0;
}

static const json_t *mounts_of(const struct diff_side *side)
{
    return side ? json_object_get(side->facts, "mounts") : NULL;
}

static bool have_same(const json_t *a, const json_t *b, const char *member)
{
    return json_equal(json_object_get(a, member), json_object_get(b, member));
}

/* `mount` is NULL for the root. */
static struct diff_area area_of(const struct comparison *comparison, struct diff_side *side,
                                const json_t *mount)
{
    return (struct diff_area){ .side = side,
                               .path = mount ? json_get_text(mount, "path") : "/",
                               .key = mount && mount_is_writable(mount)
                                          ? json_get_text(mount, "key")
                                          : "",
                               .mounts = (const char *const *)comparison->mounts->pdata,
                               .hangup_fd = comparison->request->hangup_fd };
}

static const json_t *find_counterpart(const struct diff_request *request, const json_t *mount)
{
    const json_t *other;
    size_t i;

    json_array_foreach (mounts_of(request->before), i, other)
        if (request->before_is_origin ? json_equal(mount, other) : have_same(mount, other, "path"))
            return other;
    return NULL;
}

static bool is_wanted(const struct comparison *comparison, const char *area)
{
    for (char **filter = (char **)comparison->filters->pdata; *filter; filter++)
        if (diff_path_is_within(area, *filter) || diff_path_is_within(*filter, area))
            return true;
    return false;
}

/* An area that only the later side has is compared with what it began with. */
static void add_area(struct comparison *comparison, const json_t *mount)
{
    const struct diff_request *request = comparison->request;
    const json_t *other = mount ? find_counterpart(request, mount) : NULL;
    const struct diff_area after = area_of(comparison, request->after, mount);
    struct area_pair pair = { { after, after }, true };

    if (mount ? other != NULL : request->before != NULL) {
        pair.sides[BEFORE] = area_of(comparison, request->before, other);
        pair.same_lower = mount ? have_same(mount, other, "digest")
                                : have_same(request->before->facts, request->after->facts, "image");
    } else {
        pair.sides[BEFORE].is_lower = true;
    }

    bool may_differ = !mount || !pair.same_lower || *after.key || *pair.sides[BEFORE].key;
    if (may_differ && is_wanted(comparison, after.path))
        g_array_append_val(comparison->areas, pair);
}

static void find_areas(struct comparison *comparison)
{
    const struct diff_request *request = comparison->request;
    const json_t *mount;
    size_t i;

    json_array_foreach (mounts_of(request->after), i, mount)
        g_ptr_array_add(comparison->mounts, (char *)json_get_text(mount, "path"));
    json_array_foreach (mounts_of(request->before), i, mount)
        if (!request->before_is_origin)
            g_ptr_array_add(comparison->mounts, (char *)json_get_text(mount, "path"));
    g_ptr_array_add(comparison->mounts, NULL);
    add_area(comparison, NULL);
    json_array_foreach (mounts_of(request->after), i, mount)
        add_area(comparison, mount);
}

struct listing {
    const struct comparison *comparison;
    const struct area_pair *areas;
    GTree *stamps[SIDES];
    struct error failures[SIDES];
};

static void listing_clear(struct listing *listing)
{
    for (int side = 0; side < SIDES; side++)
        g_clear_pointer(&listing->stamps[side], g_tree_unref);
}

static void list_side(int side, void *data)
{
    struct listing *listing = data;

    listing->stamps[side] = diff_area_list(&listing->areas->sides[side],
                                           (const char *const *)listing->comparison->filters->pdata,
                                           !listing->areas->same_lower, &listing->failures[side]);
}

static int add_candidates(struct comparison *comparison, const struct area_pair *areas,
                          struct error *err)
{
    AUTO(listing_clear) struct listing listing = { .comparison = comparison, .areas = areas };
    bool is_exact = areas->same_lower;

    parallel_for(SIDES, SIDES, list_side, &listing);
    for (int side = SIDES - 1; side >= 0; side--) {
        is_exact &= json_get_flag(areas->sides[side].side->facts, "exact_stamps");
        if (!listing.stamps[side]) {
            *err = listing.failures[side];
            return -1;
        }
    }
    for (int side = 0; side < SIDES; side++) {
        for (GTreeNode *node = g_tree_node_first(listing.stamps[side]); node;
             node = g_tree_node_next(node)) {
            const char *path = g_tree_node_key(node);
            uint64_t stamp = *(uint64_t *)g_tree_node_value(node);
            const uint64_t *other = g_tree_lookup(listing.stamps[!side], path);
            bool is_same = other && *other == stamp && is_exact && stamp != STAMP_UNKNOWN;

            if (is_same || (other && side == AFTER) ||
                strcmp(path, comparison->request->start_after) <= 0)
                continue;
            g_array_append_vals(comparison->candidates,
                                &(struct candidate){ g_strdup(path), areas }, 1);
            comparison->candidate_bytes += strlen(path);
        }
    }
    if (comparison->candidates->len > SIDES * DIFF_MAX_PATHS ||
        comparison->candidate_bytes > SIDES * DIFF_PATHS_MAX_BYTES)
        return error_set(err, ERROR_LIMIT, "too many paths differ; name the ones to compare");
    return 0;
}

static int compare_candidates(const void *a, const void *b)
{
    return strcmp(((const struct candidate *)a)->path, ((const struct candidate *)b)->path);
}

static struct diff_file *file_of(struct diff_change *change, int side)
{
    return side == BEFORE ? &change->before : &change->after;
}

static bool has_contents(const struct diff_file *file)
{
    return S_ISREG(file->mode) || S_ISLNK(file->mode);
}

static bool have_same_size(const struct diff_change *change)
{
    return (change->before.mode & S_IFMT) == (change->after.mode & S_IFMT) &&
           change->before.size == change->after.size;
}

static void add_question(GArray *questions, struct diff_change *change, int side, uint64_t size)
{
    g_array_append_vals(questions,
                        &(struct diff_question){ change->path, size, file_of(change, side) }, 1);
}

/* Fills in both files of each change, with their digests if only those can tell them apart. */
static int examine(const struct area_pair *areas, GPtrArray *changes, struct error *err)
{
    static const struct {
        int side;
        enum diff_look wanted;
    } steps[] = { { AFTER, LOOK_STATUS }, { BEFORE, LOOK_DIGEST }, { AFTER, LOOK_DIGEST } };

    for (size_t step = 0; step < COUNT_OF(steps); step++) {
        g_autoptr(GArray) questions = g_array_new(FALSE, FALSE, sizeof(struct diff_question));

        for (guint i = 0; i < changes->len; i++) {
            struct diff_change *change = changes->pdata[i];

            if (step < COUNT_OF(steps) - 1 || (have_same_size(change) && change->after.size > 0))
                add_question(questions, change, steps[step].side, change->after.size);
        }
        if (diff_area_look(&areas->sides[steps[step].side], steps[step].wanted, questions, err) < 0)
            return -1;
    }
    return 0;
}

static bool differs(struct diff_change *change)
{
    const struct diff_file *before = &change->before;
    const struct diff_file *after = &change->after;

    if (!before->mode || !after->mode)
        return (before->mode || after->mode) && !before->made_by_ramet && !after->made_by_ramet;
    change->same_contents = have_same_size(change) && g_bytes_equal(before->bytes, after->bytes);
    return !change->same_contents || before->mode != after->mode || before->uid != after->uid ||
           before->gid != after->gid || before->attributes != after->attributes;
}

/* git refuses a whole patch that has such a path, and GNU patch would install a guest's hooks. */
static bool is_in_repository(const char *path)
{
    g_autofree char *lower = g_ascii_strdown(path, -1);

    return strstr(lower, "/.git/") || g_str_has_suffix(lower, "/.git");
}

static uint64_t bytes_to_read(struct diff_change *change, int side)
{
    const struct diff_file *file = file_of(change, side);

    return change->patch && !change->same_contents && has_contents(file) ? file->size : 0;
}

static void plan_patch(const struct diff_request *request, struct diff_change *change)
{
    if (!request->with_patches || (!has_contents(&change->before) && !has_contents(&change->after)))
        return;
    if (is_in_repository(change->path))
        change->omitted = "git";
    else if (!change->same_contents &&
             MAX(change->before.size, change->after.size) > request->max_file_bytes)
        change->omitted = "too_large";
    else
        change->patch = g_string_new(NULL);
}

/* Each answer holds up to DIFF_FILE_MAX_BYTES. A file that has grown is read to its earlier size.
 */
static int read_contents(const struct diff_area *area, int side, struct diff_change **changes,
                         guint count, struct error *err)
{
    g_autoptr(GArray) questions = g_array_new(FALSE, FALSE, sizeof(struct diff_question));
    uint64_t bytes = 0;

    for (guint i = 0; i < count; i++) {
        uint64_t size = bytes_to_read(changes[i], side);

        diff_file_clear(file_of(changes[i], side));
        if (size > DIFF_FILE_MAX_BYTES - bytes) {
            if (diff_area_look(area, LOOK_CONTENTS, questions, err) < 0)
                return -1;
            g_array_set_size(questions, 0);
            bytes = 0;
        }
        if (size > 0)
            add_question(questions, changes[i], side, size);
        bytes += size;
    }
    return diff_area_look(area, LOOK_CONTENTS, questions, err);
}

static struct patch_file for_patch(const struct diff_file *file)
{
    return has_contents(file) ? (struct patch_file){ file->mode, file->bytes }
                              : (struct patch_file){ 0 };
}

static bool has_nul(GBytes *bytes)
{
    size_t size = 0;
    const void *data = bytes ? g_bytes_get_data(bytes, &size) : NULL;

    return size > 0 && memchr(data, '\0', size);
}

static int add_patches(const struct diff_request *request, const struct area_pair *areas,
                       struct diff_change **changes, guint count, struct error *err)
{
    g_autoptr(GArray) jobs = g_array_new(FALSE, FALSE, sizeof(struct hunks_job));

    for (int side = 0; side < SIDES; side++)
        if (read_contents(&areas->sides[side], side, changes, count, err) < 0)
            return -1;
    for (guint i = 0; i < count; i++) {
        struct diff_change *change = changes[i];
        const struct hunks_job job = { { change->path + 1, for_patch(&change->before),
                                         for_patch(&change->after) },
                                       change->patch };

        change->is_binary = has_nul(change->before.bytes) || has_nul(change->after.bytes);
        if (change->patch)
            g_array_append_val(jobs, job);
    }
    return hunks_make(jobs, request->scratch, request->hangup_fd, err);
}

/* Takes candidates of one area from `*next` on, and not many more than the page has room for. */
static GPtrArray *take_batch(struct comparison *comparison, guint *next)
{
    struct candidate *all = (struct candidate *)(void *)comparison->candidates->data;
    const struct area_pair *areas = all[*next].areas;
    guint room = comparison->request->limit - comparison->page->len;
    guint most = CLAMP(MAX(2 * room, *next), LEAST_BATCH, DIFF_LOOK_MAX_PATHS);
    GPtrArray *changes = g_ptr_array_new_with_free_func(change_free);

    for (size_t bytes = 0; *next < comparison->candidates->len && all[*next].areas == areas &&
                           changes->len < most && bytes < BATCH_PATH_BYTES;
         ++*next) {
        struct diff_change *change = g_new0(struct diff_change, 1);

        change->path = TAKE(all[*next].path);
        bytes += strlen(change->path);
        g_ptr_array_add(changes, change);
    }
    return changes;
}

static int add_batch(struct comparison *comparison, guint *next, struct error *err)
{
    const struct diff_request *request = comparison->request;
    const struct area_pair *areas =
        g_array_index(comparison->candidates, struct candidate, *next).areas;
    g_autoptr(GPtrArray) changes = take_batch(comparison, next);
    GPtrArray *page = comparison->page;
    guint first = page->len;

    if (examine(areas, changes, err) < 0)
        return -1;
    g_ptr_array_set_free_func(changes, NULL);
    for (guint i = 0; i < changes->len; i++) {
        struct diff_change *change = changes->pdata[i];
        bool counts = differs(change);

        comparison->truncated |=
            counts && (page->len == request->limit || comparison->page_bytes >= PAGE_MAX_BYTES);
        if (!counts || comparison->truncated) {
            change_free(change);
            continue;
        }
        plan_patch(request, change);
        comparison->page_bytes +=
            strlen(change->path) + bytes_to_read(change, BEFORE) + bytes_to_read(change, AFTER);
        g_ptr_array_add(page, change);
    }
    return request->with_patches && page->len > first
               ? add_patches(request, areas, (struct diff_change **)page->pdata + first,
                             page->len - first, err)
               : 0;
}

GPtrArray *diff_compare(const struct diff_request *request, bool *truncated, struct error *err)
{
    AUTO(comparison_clear)
    struct comparison comparison = {
        .request = request,
        .filters = g_ptr_array_new_with_free_func(g_free),
        .mounts = g_ptr_array_new(),
        .areas = g_array_new(FALSE, FALSE, sizeof(struct area_pair)),
        .candidates = g_array_new(FALSE, FALSE, sizeof(struct candidate)),
        .page = g_ptr_array_new_with_free_func(change_free),
    };

    if (find_filters(&comparison, err) < 0)
        return NULL;
    find_areas(&comparison);
    for (guint i = 0; i < comparison.areas->len; i++)
        if (add_candidates(&comparison, &g_array_index(comparison.areas, struct area_pair, i),
                           err) < 0)
            return NULL;
    g_array_sort(comparison.candidates, compare_candidates);
    for (guint next = 0; next < comparison.candidates->len && !comparison.truncated;)
        if (add_batch(&comparison, &next, err) < 0)
            return NULL;
    *truncated = comparison.truncated;
    return g_ptr_array_ref(comparison.page);
}
