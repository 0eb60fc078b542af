/*
 * Reads and writes a disk that is a raw file with qcow2 layers over it. The layers may be hostile,
 * except for a top layer that is written: that must come from qcow2_format and from this module.
 *
 * The module needs libc alone. Its calls that return an int return -1 and set errno on failure.
 */
#pragma once

#include "base/error.h"
#include "base/scope.h"

#include <stddef.h>
#include <stdint.h>

struct qcow2_chain;

/* Takes ownership of `fds`, which run from the bottom up, even on failure. */
struct qcow2_chain *qcow2_chain_open(const int *fds, int count, struct error *err);
/* What has been written since the last flush may be lost. */
void qcow2_chain_close(struct qcow2_chain *chain);
DEFINE_CLEANUP(struct qcow2_chain *, qcow2_chain_close)

uint64_t qcow2_chain_size(const struct qcow2_chain *chain);

/* The range must lie within the disk. Writes go to the top layer. */
int qcow2_chain_read(struct qcow2_chain *chain, uint64_t offset, void *data, size_t size);
int qcow2_chain_write(struct qcow2_chain *chain, uint64_t offset, const void *data, size_t size);

/*
 * Both free on the host those clusters of the top layer that lie wholly in the range. After
 * qcow2_chain_zero, all of the range reads as zeros. After qcow2_chain_discard, only those whole
 * clusters do that a qcow2 layer has.
 */
int qcow2_chain_discard(struct qcow2_chain *chain, uint64_t offset, uint64_t size);
int qcow2_chain_zero(struct qcow2_chain *chain, uint64_t offset, uint64_t size);

/* Blocks until all writes would survive a power cut. Once writes are lost, it always fails. */
int qcow2_chain_flush(struct qcow2_chain *chain);

/*
 * Copies into the top layer a few MiB of what the layers above `base` contain, starting at
 * `*offset`, and advances that. Once it has reached the disk's size and the chain is flushed, those
 * layers are redundant.
 */
int qcow2_chain_merge(struct qcow2_chain *chain, int base, uint64_t *offset);

/* Writes the contents of the qcow2 layers onto `raw`, which is a copy of the bottom file. */
int qcow2_chain_apply(struct qcow2_chain *chain, int raw);
