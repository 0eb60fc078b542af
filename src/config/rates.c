#include "config/rates.h"

#include "base/text.h"

/* Below its least rate, a guest would seem to hang. */
static const struct {
    const char *name;
    int64_t least;
    int64_t most;
    const char *range;
} kinds[RATE_COUNT] = {
    [RATE_DISK_BYTES] = { "disk_bytes_per_second", 64 << 10, 1L << 40, "64K to 1T" },
    [RATE_DISK_OPERATIONS] = { "disk_iops", 10, 100000000, "10 to 100000000" },
    [RATE_NETWORK_BYTES] = { "network_bytes_per_second", 8 << 10, 1L << 40, "8K to 1T" },
};

const char *rate_name(enum rate rate)
{
    return kinds[rate].name;
}

static bool is_valid(enum rate rate, int64_t value)
{
    return value == 0 || (value >= kinds[rate].least && value <= kinds[rate].most);
}

int rate_parse(enum rate rate, const char *text, int64_t *out, struct error *err)
{
    g_autofree char *amount =
        g_strndup(text, strlen(text) - (g_str_has_suffix(text, "/s") ? 2 : 0));
    uint64_t bytes = 0;
    int64_t value = 0;
    bool parsed;

    if (rate == RATE_DISK_OPERATIONS) {
        parsed = text_parse_count(amount, 0, kinds[rate].most, &value, err) == 0;
    } else {
        parsed = strcmp(amount, "0") == 0 || text_parse_size(amount, &bytes, err) == 0;
        value = (int64_t)bytes;
    }
    if (!parsed || !is_valid(rate, value))
        return error_set(err, ERROR_INVALID,
                         "'%.100s' is not a valid rate: choose from %s %s, or 0 for no limit", text,
                         kinds[rate].range,
                         rate == RATE_DISK_OPERATIONS ? "operations a second"
                                                      : "bytes a second, with a unit as in 10M");
    *out = value;
    return 0;
}

int rates_read(const json_t *object, struct rates *rates, struct error *err)
{
    for (enum rate rate = 0; rate < RATE_COUNT; rate++) {
        int64_t value = rates->per_second[rate];

        if (json_field_int(object, kinds[rate].name, 0, INT64_MAX, &value, err) < 0 ||
            !is_valid(rate, value))
            return error_set(err, ERROR_INVALID,
                             "%s must be a whole number from %ld to %ld, or 0 for no limit",
                             kinds[rate].name, kinds[rate].least, kinds[rate].most);
        rates->per_second[rate] = value;
    }
    return 0;
}

void rates_write(const struct rates *rates, json_t *object)
{
    for (enum rate rate = 0; rate < RATE_COUNT; rate++)
        json_object_set_new(object, kinds[rate].name, json_integer(rates->per_second[rate]));
}
