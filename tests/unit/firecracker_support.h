/* Starts, captures and questions VMs of fake_firecracker.py. */
#pragma once

#include "support.h"
#include "vm/vm.h"

#define DISK_BYTES (1024 * MIB)

enum way { BOOT, RESTORE, SPARE };

extern struct machine machine;

int new_folder(void);

void state_clear(struct vmm_state *state);

struct vmm_state state_new(void);

struct vmm *start(const struct vmm_state *from, enum way way);

/* Returns the fake agent's answer, which is empty if there is none. */
const char *ask(const struct vmm *vmm, const char *command);

bool agent_answers(struct vmm *vmm);

/* The pages that an image does not share with the one that it was captured from. */
uint64_t copied_bytes(struct memory_image *image);

/* Captures as the daemon does. `changed` gets the bytes of memory that were copied from the VMM. */
struct vmm_state captured(struct vmm *vmm, uint64_t *changed);

void capture_and_drop(struct vmm *vmm, uint64_t *changed);

struct vmm *child_of(const struct vmm_state *from, enum way way);

/* Boots a VM, and captures it for a Firecracker that has this fault. */
struct vmm_state boot_snapshot(const char *fault);

struct vmm *restored(const char *fault);

struct vmm *adopted(struct vmm *vmm);

#define assert_answer(vmm, command, expected) assert_string_equal(ask(vmm, command), expected)
#define assert_done(vmm, command) assert_answer(vmm, command, "done")
