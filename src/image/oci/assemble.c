#include "image/oci/assemble.h"

#include "base/parallel.h"
#include "base/text.h"
#include "image/oci/squash.h"

enum { LAYERS_AT_ONCE = 4, LAYERS_MAX = 500 };

DEFINE_CLEANUP(struct node *, flatten_free)

struct assembly {
    struct source *source;
    const json_t *descriptors;
    struct budget *budget;
    const struct progress *progress;
    int count;
    struct layer *layers;
    struct error *err; /* of the first that fails */
};

static void assembly_clear(struct assembly *assembly)
{
    for (int i = 0; i < assembly->count; i++)
        layer_clear(&assembly->layers[i]);
    g_free(assembly->layers);
}

static void read_layer(int index, void *data)
{
    const struct assembly *assembly = data;
    struct layer *layer = &assembly->layers[index];
    AUTO(blob_close) struct blob blob = BLOB_NONE;
    struct error err;

    *layer = LAYER_NONE;
    if (assembly->budget->given_up)
        return;
    if (assembly->source->open(assembly->source,
                               json_array_get(assembly->descriptors, (size_t)index), false, &blob,
                               &err) == 0 &&
        layer_read(&blob, assembly->budget, layer, &err) == 0) {
        g_autofree char *size = text_size(layer->bytes);

        progress_report(assembly->progress, "layer %d of %d is read: %u entries, %s", index + 1,
                        assembly->count, layer->entries->len, size);
    } else if (!atomic_exchange(&assembly->budget->given_up, true)) {
        error_wrap(&err, "layer %d of %d", index + 1, assembly->count);
        *assembly->err = err;
    }
}

/* Before any is fetched. A layer is hardly ever larger than what it unpacks to. */
static int check_sizes(const json_t *layers, struct budget *budget, struct error *err)
{
    if (json_array_size(layers) > LAYERS_MAX)
        return error_set(err, ERROR_LIMIT, "it has %zu layers, and the limit is %d",
                         json_array_size(layers), LAYERS_MAX);
    for (size_t i = 0; i < json_array_size(layers); i++)
        if (budget_take_bytes(budget, (uint64_t)json_get_int(json_array_get(layers, i), "size"),
                              err) < 0)
            return error_wrap(err, "layer %zu of %zu", i + 1, json_array_size(layers));
    budget->bytes = 0;
    return 0;
}

int assemble_image(struct source *source, const json_t *layers, const char *cwd, const char *name,
                   struct budget *budget, const struct progress *progress, struct error *err)
{
    if (check_sizes(layers, budget, err) < 0)
        return -1;

    AUTO(assembly_clear)
    struct assembly assembly = {
        .source = source,
        .descriptors = layers,
        .budget = budget,
        .progress = progress,
        .count = (int)json_array_size(layers),
        .layers = g_new0(struct layer, json_array_size(layers)),
        .err = err,
    };
    AUTO(flatten_freep) struct node *root = flatten_new_root();
    unsigned lost_attributes = 0;

    parallel_for(assembly.count, LAYERS_AT_ONCE, read_layer, &assembly);
    if (budget->given_up)
        return -1;
    for (int i = 0; i < assembly.count; i++) {
        if (flatten_apply(root, &assembly.layers[i], i + 1, budget, err) < 0)
            return error_wrap(err, "layer %d of %d", i + 1, assembly.count);
        g_clear_pointer(&assembly.layers[i].entries, g_array_unref);
        lost_attributes += assembly.layers[i].lost_attributes;
    }
    /* As Docker does when it starts a container. */
    if (cwd && flatten_make_folder(root, cwd, budget, err) < 0)
        return error_wrap(err, "the working directory %s", cwd);
    if (lost_attributes)
        progress_report(
            progress,
            "%u access control lists or system attributes are left out, since squashfs has none",
            lost_attributes);
    progress_report(progress, "packing the image");
    return squash_write(root, budget->scratch, name, budget, err);
}
