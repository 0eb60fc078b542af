/* The guest's half of the reseal. The host chooses every value, and the order of the steps. */
#pragma once

#include "agent/cgroup.h"
#include "proto/frame.h"

/* At boot: puts the files that a reseal rewrites in place. */
int identity_prepare(bool networked, struct error *err);

int identity_reseed(const uint8_t *entropy, size_t size, struct error *err);
int identity_set_clock(uint64_t nanoseconds, struct error *err);
int identity_set_document(const char *json, struct error *err);
int identity_set_hostname(const char *name, struct error *err);
int identity_set_boot_id(const char *id, const struct namespaces *others, struct error *err);
int identity_set_machine_id(const char *id, struct error *err);
int identity_remove_seed_files(struct error *err);
int identity_list_ssh_keys(struct writer *reply, struct error *err);
int identity_set_ssh_key(const char *type, const char *private_key, const char *public_key,
                         struct error *err);
int identity_next_generation(struct error *err);
