#include "image/oci/stack.h"

#include "base/file.h"
#include "image/oci/erofs.h"
#include "image/oci/layer_file.h"
#include "store/disks.h"

#define HEAD "head"

void stack_init(struct stack *stack, guint count, const char *cwd)
{
    *stack =
        (struct stack){ .table = layered_table_new(cwd), .layers = g_new(struct layer, count) };
    g_array_set_size(stack->table.layers, count);
    for (guint i = 0; i < count; i++)
        stack->layers[i] = LAYER_NONE;
}

void stack_clear(struct stack *stack)
{
    g_clear_pointer(&stack->root, flatten_free);
    for (guint i = 0; i < layered_table_count(&stack->table); i++)
        layer_clear(&stack->layers[i]);
    g_clear_pointer(&stack->layers, g_free);
    layered_table_clear(&stack->table);
}

int stack_load_layer(struct stack *stack, guint index, const char *digest, struct budget *budget,
                     struct error *err)
{
    int fd = disks_open(budget->store, DISK_IMAGE, digest, false, err);

    if (fd < 0)
        return -1;
    g_array_index(stack->table.layers, struct digest, index) = digest_from_text(digest);
    layer_init(&stack->layers[index], fd);
    return layer_file_load(&stack->layers[index], budget, err);
}

int stack_finish_layer(struct stack *stack, guint index, const char *name, struct budget *budget,
                       struct error *err)
{
    if (layer_file_finish(&stack->layers[index], err) < 0)
        return -1;
    return disks_finish_image(budget->scratch, name,
                              &g_array_index(stack->table.layers, struct digest, index), err);
}

int stack_flatten(struct stack *stack, struct budget *budget, struct error *err)
{
    guint count = stack->table.layers->len;
    const char *cwd = stack->table.cwd;

    stack->root = flatten_new_root();
    for (guint i = 0; i < count; i++) {
        if (flatten_apply(stack->root, &stack->layers[i], (int)i + 1, budget, err) < 0)
            return error_wrap(err, "layer %u of %u", i + 1, count);
        g_clear_pointer(&stack->layers[i].entries, g_array_unref);
    }
    /* Docker creates a missing working directory too, when it starts a container. */
    if (flatten_make_folder(stack->root, cwd, budget, err) < 0)
        return error_wrap(err, "the working directory %s", cwd);
    return 0;
}

int stack_load(struct stack *stack, const struct layered_table *table, guint count,
               struct budget *budget, struct error *err)
{
    budget->bytes = budget->entries = budget->name_bytes = 0;
    stack_init(stack, count, table->cwd);
    for (guint i = 0; i < count; i++)
        if (stack_load_layer(stack, i, layered_table_layer(table, i), budget, err) < 0)
            return error_wrap(err, "layer %u of %u", i + 1, count);
    return stack_flatten(stack, budget, err);
}

int stack_write_head(struct stack *stack, struct budget *budget, struct digest *digest,
                     struct error *err)
{
    AUTO(closep) int fd = file_create(budget->scratch, HEAD, err);

    if (fd < 0 || erofs_write(stack->root, stack->layers, &stack->table, fd, budget, err) < 0)
        return -1;
    return disks_finish_image(budget->scratch, HEAD, digest, err);
}
