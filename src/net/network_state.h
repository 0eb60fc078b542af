/* The fields of a sandbox's network, which the network shares with its flows. For src/net only. */
#pragma once

#include "config/config_network.h"
#include "net/names.h"
#include "net/pacer.h"
#include "net/policy.h"
#include "net/record.h"
#include "vmm/meter.h"

#include <stdatomic.h>

struct network {
    struct config_network *settings;
    json_t *identity;
    char *tenant; /* NULL for the administrator */
    struct record *record;
    struct names *names;
    struct meter *meter;
    atomic_bool is_trusted; /* The guest has been given the authority. */

    GMutex lock; /* Protects the fields below, and what flow.h says of each flow. */
    struct policy *policy;
    GQueue flows;
    struct pacer outward;
    struct pacer inward;
};
