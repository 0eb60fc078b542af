/* The readers that a command waits for, and how far each has come. */
#pragma once

#include "guest/agent/output.h"
#include "proto/protocol.h"

enum { HOLDERS_MAX = 8 };

struct holders {
    struct holder {
        uint64_t key;
        uint64_t taken[STREAM_COUNT];
    } all[HOLDERS_MAX];
    size_t count;
};

/* A reader has all before `offsets`. It holds the command unless `key` is 0 or too many do. */
void holders_advance(struct holders *holders, uint64_t key, const uint64_t offsets[STREAM_COUNT],
                     struct output outputs[STREAM_COUNT]);
void holders_release(struct holders *holders, uint64_t key, struct output outputs[STREAM_COUNT]);
