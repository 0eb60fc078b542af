#include "guest/agent/holders.h"

#include <sys/param.h>

static struct holder *find(struct holders *holders, uint64_t key)
{
    for (size_t i = 0; i < holders->count; i++)
        if (holders->all[i].key == key)
            return &holders->all[i];
    return NULL;
}

static void settle(const struct holders *holders, struct output outputs[STREAM_COUNT])
{
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        outputs[stream].taken = outputs[stream].total;
        for (size_t i = 0; i < holders->count; i++)
            outputs[stream].taken = MIN(outputs[stream].taken, holders->all[i].taken[stream]);
    }
}

void holders_advance(struct holders *holders, uint64_t key, const uint64_t offsets[STREAM_COUNT],
                     struct output outputs[STREAM_COUNT])
{
    struct holder *holder = find(holders, key);

    if (key && !holder && holders->count < HOLDERS_MAX) {
        holder = &holders->all[holders->count++];
        holder->key = key;
    }
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        uint64_t offset = MIN(offsets[stream], outputs[stream].total);

        outputs[stream].lead = MAX(outputs[stream].lead, offset);
        if (holder)
            holder->taken[stream] = offset;
    }
    settle(holders, outputs);
}

void holders_release(struct holders *holders, uint64_t key, struct output outputs[STREAM_COUNT])
{
    struct holder *holder = find(holders, key);

    if (holder)
        *holder = holders->all[--holders->count];
    settle(holders, outputs);
}
