#include "net/pacer.h"

#include <glib.h>

enum {
    NS_PER_US = 1000,
    NS_PER_SECOND = 1000 * 1000 * 1000,
    CREDIT_US = 100 * 1000, /* the most idle time that later traffic may use */
    PORTIONS_PER_SECOND = 20,
    LEAST_PORTION_BYTES = 1024,
};

size_t pacer_portion(const struct pacer *pacer, size_t most)
{
    size_t share = (size_t)pacer->bytes_per_second / PORTIONS_PER_SECOND;

    return pacer->bytes_per_second ? MIN(MAX(share, LEAST_PORTION_BYTES), most) : most;
}

int64_t pacer_book(struct pacer *pacer, size_t bytes, int64_t now_us)
{
    int64_t rate = pacer->bytes_per_second;
    int64_t start_ns = MAX(pacer->booked_until_ns, (now_us - CREDIT_US) * NS_PER_US);

    pacer->booked_until_ns = start_ns + ((int64_t)bytes * NS_PER_SECOND + rate - 1) / rate;
    return pacer->booked_until_ns / NS_PER_US;
}
