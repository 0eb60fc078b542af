/* Patches in git's format, which `git apply` and GNU patch both take. GNU diff makes the hunks. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

/* A regular file, or a symbolic link whose contents are its target. Zeros mean that there is none.
 */
struct patch_file {
    mode_t mode;
    GBytes *contents; /* borrowed; NULL in both files if only the mode has changed */
};

struct patch_pair {
    const char *path; /* relative */
    struct patch_file before;
    struct patch_file after;
};

/*
 * Returns how many parts the pair's patch has. A file that has become a link, or the reverse, takes
 * two: a deletion and a creation.
 */
int unified_diff_split(struct patch_pair pair, struct patch_pair parts[2]);

/*
 * Appends one part, given what `diff -u` has printed for its contents. Appends nothing if a patch
 * cannot show any difference.
 */
void unified_diff_append(GString *out, const struct patch_pair *part, const char *printed,
                         size_t size);

/*
 * Returns a path as it is, or quoted as in C if it has a character that could forge a line or
 * control a terminal, or one of `also`. Free with g_free.
 */
char *unified_diff_quote(const char *path, const char *also);
