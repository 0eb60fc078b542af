/* What a build is asked to do. A plan borrows from the request bodies that E2B's clients send. */
#pragma once

#include "agent/risks.h"
#include "base/json.h"

enum step_kind { STEP_COPY, STEP_RUN, STEP_ENV, STEP_WORKDIR, STEP_USER };

/* Zero a plan before reading into it. */
struct plan {
    char *id;
    char *tenant;  /* NULL for the administrator */
    json_t *names; /* the stored names of the snapshots to make */
    int64_t cpus;  /* 0 for the default, as for the next two */
    int64_t memory_bytes;
    int64_t free_bytes;

    const char *image; /* the base image, or NULL to build on the template `parent` */
    const char *parent;
    json_t *login; /* may be NULL, as may the next three */
    json_t *steps;
    const char *start;
    const char *ready;
    bool force;
    bool personal_cwd; /* the recipe has no WORKDIR */
    enum tolerance tolerance;
};

/* These read the body of the request that creates a build, and of the request that starts it. */
int plan_read_request(const json_t *body, const char *tenant, struct plan *plan, struct error *err);
int plan_read_recipe(const json_t *body, struct plan *plan, struct error *err);
void plan_clear(struct plan *plan);

/* These take a step that plan_read_recipe has checked. A missing argument is "". */
enum step_kind step_kind(const json_t *step);
const char *step_argument(const json_t *step, size_t index);

/*
 * Expands the variables in an argument of ENV, WORKDIR, USER or COPY, which no shell reads.
 * Replaces $NAME, ${NAME}, and ${NAME:-WORD} and ${NAME:+WORD} with or without the colon, from the
 * map `variables`. \$ is a dollar sign. Free the result with g_free.
 */
char *expand_variables(const char *text, const json_t *variables, struct error *err);
