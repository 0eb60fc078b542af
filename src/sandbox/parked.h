/* One VM of the warm pool. */
#pragma once

#include "sandbox/origin.h"

struct parked {
    struct host *host;
    struct vm vm;
    char *folder; /* among the sandboxes', where the next daemon reaps it if we die */
    struct digest manifest_id;
    uint64_t private_bytes;
};

/* Restores and warms one. Takes a while. */
struct parked *parked_new(struct host *host, const struct profile_request *request,
                          struct error *err);

/* Destroys whatever it still holds. */
void parked_free(struct parked *parked);
DEFINE_CLEANUP(struct parked *, parked_free)

bool parked_is_alive(struct parked *parked);

/* Gives the VM and its folder to a sandbox that has neither. */
bool parked_hand_over(struct parked *parked, struct sandbox *sandbox);
