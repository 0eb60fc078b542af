/*
 * The quota_ledger of a cluster. Under usage/TENANT/ in etcd are the tenant's claims, and an entry
 * for each of its sandboxes that changes together with the record. So one read gives them all.
 */
#pragma once

#include "cluster/context.h"

void shared_ledger_attach(struct cluster *cluster);

/* Adds to a transaction the entry of a sandbox whose record it writes or, unless it `stays`,
 * deletes. */
void shared_ledger_then_count(const struct etcd *etcd, json_t *txn,
                              const struct sandbox_record *record, bool stays);
