/* What builds need not do again: the stages after their steps, and whole templates. */
#pragma once

#include "artifacts/origin.h"
#include "base/digest.h"
#include "template/build_sandbox.h"

/* A key stands for all that went into a result. This takes `more`; `before` may be NULL. */
struct digest cache_key(const struct digest *before, json_t *more);

/* The first key of a build, and its last. */
struct digest cache_key_of_origin(const struct origin *origin);
struct digest cache_key_of_template(const struct artifacts *artifacts, const struct digest *steps,
                                    const struct spec *spec, const json_t *start);

/* The name of that stage as a snapshot. Free with g_free. */
char *cache_stage_name(const struct digest *key);

/* One that is damaged is as good as missing. */
bool cache_has_stage(struct artifacts *artifacts, const struct digest *key);
int cache_keep_stage(struct build_sandbox *build_sandbox, const struct digest *key,
                     struct error *err);

/* The manifest of a template with that key, if one is whole. The caller holds the store. */
struct manifest *cache_find_template(struct artifacts *artifacts, const struct digest *key);

/* Drops the stages and uploads that are beyond their limits. */
void cache_trim(struct artifacts *artifacts);
