#include "cli/shape.h"

#include "cli/cli.h"

enum { MAX_CPUS = 64 };

const struct option_spec shape_options[] = {
    { "cpus", 0, "N", "vCPUs (default: 2)" },
    { "memory", 'm', "SIZE", "memory (default: 1G)" },
    { "disk", 0, "SIZE", "writable disk, sparse (default: 10G)" },
    { "kernel", 0, "NAME", "an admitted kernel (default: see kernel ls)" },
    { 0 },
};

static json_t *unless_zero(uint64_t value)
{
    return value ? json_integer((json_int_t)value) : NULL;
}

json_t *shape_from_args(const struct args *args, struct error *err)
{
    int64_t cpus = 0;
    uint64_t memory = 0;
    uint64_t disk = 0;

    if (args_count(args, "cpus", 1, MAX_CPUS, &cpus, err) < 0 ||
        args_size(args, "memory", &memory, err) < 0 || args_size(args, "disk", &disk, err) < 0)
        return NULL;

    json_t *shape =
        json_pack("{s:o, s:o*, s:o*, s:o*}", "kernel", json_text(args_text(args, "kernel")), "cpus",
                  unless_zero((uint64_t)cpus), "memory_bytes", unless_zero(memory), "disk_bytes",
                  unless_zero(disk));
    cli_add_machine(shape);
    return shape;
}
