/* Obeys a guest's requests to discard parts of its disk. See proto/trim.h. */
#pragma once

#include "vmm/qcow2_chain.h"

struct trimmer {
    uint8_t *written; /* A bit for each cluster written since TRIM_BEGIN, or NULL before that. */
};

/* Call for each write to the disk, whose range must lie within the disk. */
void trimmer_note_write(struct trimmer *trimmer, uint64_t offset, size_t size);

/* `data` is what the guest has written behind the disk. Returns -1 and sets errno on failure. */
int trimmer_obey(struct trimmer *trimmer, struct qcow2_chain *chain, const void *data, size_t size);
