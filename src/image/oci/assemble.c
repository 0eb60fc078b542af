#include "image/oci/assemble.h"

#include "base/file.h"
#include "base/parallel.h"
#include "base/text.h"
#include "image/oci/stack.h"
#include "store/disks.h"

enum { LAYERS_AT_ONCE = 4 };

struct assembly {
    struct source *source;
    const json_t *descriptors;
    struct budget *budget;
    const struct progress *progress;
    struct stack stack;
    bool *verified;    /* For each layer, whether its file is that of its descriptor's digest. */
    struct error *err; /* Gets the error of the first layer that fails. */
};

static void assembly_clear(struct assembly *assembly)
{
    stack_clear(&assembly->stack);
    g_free(assembly->verified);
}

static const char *source_digest(const struct assembly *assembly, guint index)
{
    return json_get_text(json_array_get(assembly->descriptors, index), "digest");
}

/* A layer whose file is missing or damaged is left to be fetched. */
static int load_known(struct assembly *assembly, const json_t *known, struct error *err)
{
    guint count = assembly->stack.table.layers->len;

    for (guint i = 0; i < count; i++) {
        const char *file =
            source_digest(assembly, i) ? json_get_text(known, source_digest(assembly, i)) : NULL;

        if (!digest_is_valid(file))
            continue;
        if (stack_load_layer(&assembly->stack, i, file, assembly->budget, err) == 0) {
            assembly->verified[i] = true;
            progress_report(assembly->progress, "layer %u of %u is here already", i + 1, count);
        } else if (assembly->stack.layers[i].fd >= 0) {
            return error_wrap(err, "layer %u of %u", i + 1, count);
        }
    }
    return 0;
}

static int fetch_layer(struct assembly *assembly, guint index, struct error *err)
{
    struct layer *layer = &assembly->stack.layers[index];
    g_autofree char *name = g_strdup_printf("layer-%u", index);
    AUTO(blob_close) struct blob blob = BLOB_NONE;

    if (assembly->source->open(assembly->source, json_array_get(assembly->descriptors, index),
                               false, &blob, err) < 0)
        return -1;
    assembly->verified[index] = source_digest(assembly, index) && !blob.has_other_digest;
    layer_init(layer, file_create(assembly->budget->scratch, name, err));
    if (layer->fd < 0 || layer_read(&blob, assembly->budget, layer, err) < 0)
        return -1;
    return stack_finish_layer(&assembly->stack, index, name, assembly->budget, err);
}

static void read_layer(int index, void *data)
{
    struct assembly *assembly = data;
    const struct layer *layer = &assembly->stack.layers[index];
    guint count = assembly->stack.table.layers->len;
    struct error err;

    if (assembly->budget->aborted || layer->fd >= 0)
        return;
    if (fetch_layer(assembly, (guint)index, &err) == 0) {
        g_autofree char *size = text_size(layer->bytes);

        progress_report(assembly->progress, "layer %d of %u is read: %u entries, %s", index + 1,
                        count, layer->entries->len, size);
    } else if (!atomic_exchange(&assembly->budget->aborted, true)) {
        error_wrap(&err, "layer %d of %u", index + 1, count);
        *assembly->err = err;
    }
}

static double weight_of(const struct layer *layer, enum budget_limit limit)
{
    double weight = 0;

    for (guint i = 0; layer->entries && i < layer->entries->len; i++) {
        const struct inode *inode = g_array_index(layer->entries, struct layer_entry, i).inode;

        weight += limit == BUDGET_ENTRIES ? 1 : inode ? (double)inode->size : 0;
    }
    return weight;
}

/* The layers share the limits, so the one that happens to pass a limit need not be the cause. */
static void name_largest_layer(const struct assembly *assembly, struct error *err)
{
    const enum budget_limit passed = assembly->budget->passed;
    const struct layer *layers = assembly->stack.layers;
    guint count = assembly->stack.table.layers->len;
    guint largest = 0;
    double most = 0;

    for (guint i = 0; i < count; i++) {
        double weight = weight_of(&layers[i], passed);

        if (weight > most) {
            most = weight;
            largest = i;
        }
    }
    budget_refuse(assembly->budget, passed, err);
    error_wrap(err, "layer %u of %u is the largest so far", largest + 1, count);
}

/*
 * Refuses an oversized image before any layer is fetched. A layer's compressed size is almost never
 * more than its unpacked size.
 */
static int check_sizes(const json_t *layers, struct budget *budget, struct error *err)
{
    if (json_array_size(layers) > LAYERED_MAX_LAYERS)
        return error_set(err, ERROR_LIMIT, "it has %zu layers, and the limit is %d",
                         json_array_size(layers), LAYERED_MAX_LAYERS);
    for (size_t i = 0; i < json_array_size(layers); i++)
        if (budget_count_bytes(budget, (uint64_t)json_get_int(json_array_get(layers, i), "size"),
                               err) < 0)
            return error_wrap(err, "layer %zu of %zu", i + 1, json_array_size(layers));
    budget->bytes = 0;
    return 0;
}

json_t *assemble_image(struct source *source, const json_t *layers, const json_t *known,
                       const char *cwd, struct budget *budget, const struct progress *progress,
                       struct digest *head, struct error *err)
{
    if (check_sizes(layers, budget, err) < 0)
        return NULL;

    guint count = (guint)json_array_size(layers);
    AUTO(assembly_clear)
    struct assembly assembly = {
        source, layers, budget, progress, .verified = g_new0(bool, count), .err = err
    };
    AUTO_JSON *files = json_object();
    unsigned lost_attributes = 0;

    stack_init(&assembly.stack, count, cwd);
    if (load_known(&assembly, known, err) < 0)
        budget->aborted = true;
    parallel_for((int)count, LAYERS_AT_ONCE, read_layer, &assembly);
    if (budget->passed)
        name_largest_layer(&assembly, err);
    if (budget->aborted || stack_flatten(&assembly.stack, budget, err) < 0)
        return NULL;
    for (guint i = 0; i < count; i++) {
        lost_attributes += assembly.stack.layers[i].lost_attributes;
        if (assembly.verified[i])
            json_object_set_new(files, source_digest(&assembly, i),
                                json_string(layered_table_layer(&assembly.stack.table, i)));
    }
    if (lost_attributes)
        progress_report(progress, "%u access control lists or system attributes are left out",
                        lost_attributes);
    return stack_write_head(&assembly.stack, budget, head, err) < 0 ? NULL : TAKE(files);
}
