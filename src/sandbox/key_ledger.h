/* The quota_ledger of a host that is in no cluster. */
#pragma once

#include "sandbox/supervisor.h"

/* Borrows the table. */
struct quota_ledger *key_ledger_new(struct sandbox_table *sandboxes);
void key_ledger_free(struct quota_ledger *ledger);
