/* The limits on one sandbox's disk and network traffic, as users write them and as JSON. */
#pragma once

#include "base/json.h"

enum rate {
    RATE_DISK_BYTES, /* reads and writes together, as for the operations */
    RATE_DISK_OPERATIONS,
    RATE_NETWORK_BYTES, /* in each direction */
    RATE_COUNT,
};

struct rates {
    int64_t per_second[RATE_COUNT]; /* 0 for no limit */
};

/* The rate's member in JSON. */
const char *rate_name(enum rate rate);

/* Parses "0", a count of operations, or a size that may end in "/s". */
int rate_parse(enum rate rate, const char *text, int64_t *out, struct error *err);

/* Reads the rates among an object's members. A missing or null member leaves its rate alone. */
int rates_read(const json_t *object, struct rates *rates, struct error *err);

/* Sets a member of `object` for each rate. */
void rates_write(const struct rates *rates, json_t *object);
