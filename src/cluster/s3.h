/* Objects in one folder of an S3 bucket. Any thread may call. aws_call.h retries each call. */
#pragma once

#include "config/config.h"

#include <stdbool.h>

struct s3;

/* Borrows `config`. Makes no connection yet. */
struct s3 *s3_new(const struct config_cluster *config);
void s3_free(struct s3 *s3);

/* ERROR_NOT_FOUND if there is no such object. */
GBytes *s3_get(struct s3 *s3, const char *name, size_t most_bytes, struct error *err);

/* Returns exactly `size` bytes, at least one, from `offset`. A shorter object is ERROR_DAMAGED. */
GBytes *s3_get_range(struct s3 *s3, const char *name, uint64_t offset, size_t size,
                     struct error *err);

/* Returns 1 if the object exists, and 0 if not. */
int s3_has(struct s3 *s3, const char *name, struct error *err);
int s3_put(struct s3 *s3, const char *name, GBytes *bytes, struct error *err);

/* Calls `may_try` before each try, and stops if that fails. */
int s3_delete(struct s3 *s3, const char *name, int (*may_try)(void *data, struct error *err),
              void *data, struct error *err);

struct s3_entry {
    char *name; /* within the folder that was listed */
    uint64_t size;
    char *version; /* the ETag, which changes with the contents, or NULL */
};

/*
 * Returns one page of the listing of `folder`, as an array of struct s3_entry. `*cursor` starts as
 * NULL, and is NULL again after the last page. Free the cursor with g_free.
 */
GArray *s3_list(struct s3 *s3, const char *folder, char **cursor, struct error *err);

/* Sets `*token` to the continuation token, which may be empty, or to NULL on the last page. */
GArray *s3_parse_listing(GBytes *xml, char **token, struct error *err);

/* How many calls to make at a time: those that move a whole pack, and all others. */
enum { S3_LARGE_CALLS = 4, S3_SMALL_CALLS = 16 };

/* Calls work(i, data) for each i below `count`, `at_once` at a time, until a call fails. */
int s3_in_parallel(int count, int at_once, int (*work)(int index, void *data, struct error *err),
                   void *data, struct error *err);

/* The bytes of objects that have been sent, or else received. */
uint64_t s3_traffic(struct s3 *s3, bool sent);

/* The requests that have been made, counting each try. */
uint64_t s3_requests(struct s3 *s3);
