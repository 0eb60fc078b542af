/* A process's mappings, as /proc/PID/maps lists them. */
#pragma once

#include "base/error.h"

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

struct process_map {
    uintptr_t start;
    uintptr_t end;
    uint64_t offset;
    dev_t device;
    ino_t inode;        /* 0 for anonymous memory. */
    bool copy_on_write; /* It is writable and private. */
    bool is_mapper;     /* Its file is the mapper's program. */
};

/* Returns a new array of struct process_map, in the order of their addresses. */
GArray *process_maps_read(pid_t pid, struct error *err);

static inline const struct process_map *process_maps_at(const GArray *maps, guint index)
{
    return &g_array_index(maps, struct process_map, index);
}

static inline bool process_map_is_of(const struct process_map *map, const struct stat *file)
{
    return map->inode == file->st_ino && map->device == file->st_dev;
}
