/*
 * A sandbox's history in the form in which a cluster shares it. Every call blocks.
 *
 * The *head* is {serial, summary, last_step, kept, dropped, bytes, segments}, and each change
 * raises `serial`. A *segment* has steps, and a later one overrides an earlier one. The head lists
 * each as {serial, bytes, first, last}, with whatever the caller adds to find it. A new segment
 * absorbs the smaller ones before it, so the list stays short.
 */
#pragma once

#include "history/history.h"

/* Returns the ids of the sandboxes that have changed since they were published, or the `urgent`. */
json_t *segments_list_unshared(struct history *history, bool urgent, struct error *err);

/* Makes a sandbox urgent, if it has changed. */
int segments_hurry(struct history *history, const char *id, struct error *err);

/* Takes in an array of heads, unless they are known. */
int segments_take_heads(struct history *history, const json_t *heads, struct error *err);

/* For a sandbox of which the cluster has no head: all that this host has is to be published. */
int segments_forget_head(struct history *history, const char *id, struct error *err);

/* Returns 1 if this host has recorded a sandbox's end, and has not published it. */
int segments_has_unshared_end(struct history *history, const char *id, struct error *err);

/* Drops what this host has not published of a sandbox. Its head is to be taken in again. */
int segments_drop_unshared(struct history *history, const char *id, struct error *err);

/* Returns those of a head's segments that this host has not taken in, oldest first. */
json_t *segments_list_missing(struct history *history, const char *id, struct error *err);

/* Takes in such a segment. A NULL `contents` means that it is lost, and leaves a gap. */
int segments_take(struct history *history, const char *id, const json_t *segment, GBytes *contents,
                  struct error *err);

/* Start it zeroed. */
struct publication {
    json_t *head;
    json_t *segment;  /* the new item of the head's list, which the head owns; or NULL */
    GBytes *contents; /* of that segment */
    json_t *obsolete; /* the segments that the head no longer lists */
};

void publication_clear(struct publication *publication);

/* Prepares a sandbox's next head. No segment may be missing. Leaves `head` NULL if it is gone. */
int segments_prepare(struct history *history, const char *id, struct publication *out,
                     struct error *err);

/* Notes that the cluster has that head now. */
int segments_confirm(struct history *history, const char *id, const json_t *head,
                     struct error *err);
