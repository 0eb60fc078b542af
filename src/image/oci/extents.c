#include "image/oci/extents.h"

#include "base/file.h"

#include <sys/param.h>

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_files(const void *a, const void *b)
{
    const struct inode *first = *(const struct inode *const *)a;
    const struct inode *second = *(const struct inode *const *)b;

    return first->layer != second->layer ? COMPARE(first->layer, second->layer)
                                         : COMPARE(first->offset, second->offset);
}

static int largest_first(const void *a, const void *b)
{
    return COMPARE((*(const struct content_run *const *)b)->size,
                   (*(const struct content_run *const *)a)->size);
}

static struct content_run *run_at(const GArray *runs, guint index)
{
    return &g_array_index(runs, struct content_run, index);
}

GArray *extents_choose(GPtrArray *files, const struct layer *layers, struct layered_table *table)
{
    GArray *runs = g_array_new(FALSE, FALSE, sizeof(struct content_run));
    g_autoptr(GPtrArray) by_size = g_ptr_array_new();

    g_ptr_array_sort(files, compare_files);
    for (guint i = 0; i < files->len; i++) {
        const struct inode *file = files->pdata[i];
        const struct content_run run = { .layer = file->layer,
                                         .offset = file->offset,
                                         .size = roundup(file->size, LAYERED_BLOCK_BYTES) };
        struct content_run *last = runs->len ? run_at(runs, runs->len - 1) : NULL;

        if (last && last->layer == run.layer && last->offset + last->size == run.offset)
            last->size += run.size;
        else
            g_array_append_val(runs, run);
    }

    for (guint i = 0; i < runs->len; i++)
        g_ptr_array_add(by_size, run_at(runs, i));
    g_ptr_array_sort(by_size, largest_first);
    for (guint i = LAYERED_MAX_EXTENTS; i < by_size->len; i++)
        ((struct content_run *)by_size->pdata[i])->copied = true;

    for (guint i = 0; i < runs->len; i++) {
        const struct content_run *run = run_at(runs, i);
        const struct layered_extent extent = { (uint32_t)(run->layer - layers), run->offset,
                                               run->size };

        if (!run->copied)
            g_array_append_val(table->extents, extent);
    }
    return runs;
}

int extents_place(GArray *runs, int head, uint64_t *end, struct budget *budget, struct error *err)
{
    for (guint i = 0; i < runs->len; i++) {
        struct content_run *run = run_at(runs, i);

        if (!run->copied)
            continue;
        run->position = *end;
        *end += run->size;
        if (budget_take_room(budget, run->size, err) < 0 ||
            file_copy_range(run->layer->fd, run->offset, run->size, head, run->position, err) < 0)
            return -1;
    }
    if (ftruncate(head, (off_t)*end) < 0)
        return error_sys(err, errno, "write the image");

    uint64_t position = *end;
    for (guint i = 0; i < runs->len; i++) {
        if (!run_at(runs, i)->copied) {
            run_at(runs, i)->position = position;
            position += run_at(runs, i)->size;
        }
    }
    return 0;
}

static int compare_with_run(const void *key, const void *member)
{
    const struct inode *file = key;
    const struct content_run *run = member;

    if (file->layer != run->layer)
        return COMPARE(file->layer, run->layer);
    return file->offset < run->offset ? -1 : file->offset >= run->offset + run->size;
}

uint64_t extents_find(const GArray *runs, const struct inode *file)
{
    const struct content_run *run =
        bsearch(file, runs->data, runs->len, sizeof(struct content_run), compare_with_run);

    return run->position + (file->offset - run->offset);
}
