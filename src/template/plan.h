/* What a build is asked to do. It borrows from the two bodies that E2B's clients send. */
#pragma once

#include "agent/risks.h"

enum step_kind { STEP_COPY, STEP_RUN, STEP_ENV, STEP_WORKDIR, STEP_USER };

/* Start it zeroed. */
struct plan {
    char *id;
    json_t *names; /* of the snapshots to make */
    int64_t cpus;  /* 0 for the default, as for the next two */
    int64_t memory_bytes;
    int64_t free_bytes;

    const char *image; /* or, if that is NULL: */
    const char *parent;
    json_t *login; /* may be NULL, as may the next three */
    json_t *steps;
    const char *start;
    const char *ready;
    bool force;
    enum tolerance tolerance;
};

/* Of the request for a build, and of the one that starts it. */
int plan_read_order(const json_t *body, struct plan *plan, struct error *err);
int plan_read_recipe(const json_t *body, struct plan *plan, struct error *err);
void plan_clear(struct plan *plan);

/* For a step that has been read. An argument that is missing is "". */
enum step_kind step_kind(const json_t *step);
const char *step_argument(const json_t *step, size_t index);
