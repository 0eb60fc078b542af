/* One VM of the warm pool. */
#pragma once

#include "artifacts/origin.h"

struct pooled_vm {
    struct host *host;
    struct vm vm;
    char *folder; /* among the sandboxes', where the next daemon reaps it if we die */
    struct digest manifest_id;
    uint64_t private_bytes;
};

/* Restores and warms one. Takes a while. */
struct pooled_vm *pooled_vm_new(struct host *host, const struct spec_request *request,
                                struct error *err);

/* Destroys whatever it still holds. */
void pooled_vm_free(struct pooled_vm *pooled);
DEFINE_CLEANUP(struct pooled_vm *, pooled_vm_free)

bool pooled_vm_is_alive(struct pooled_vm *pooled);

/* Gives the VM and its folder to a sandbox that has neither. */
bool pooled_vm_hand_over(struct pooled_vm *pooled, struct sandbox *sandbox);
