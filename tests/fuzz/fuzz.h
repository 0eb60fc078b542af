/* What the fuzz targets share. Each runs in an empty folder of its own. */
#pragma once

#include "base/json.h"

/* A table ends with a NULL name. seeds.py has the seeds of each name. */
struct fuzz_target {
    const char *name;
    bool (*run)(const uint8_t *data, size_t size); /* true if the parser accepted the input */
};

extern const struct fuzz_target fuzz_agent[], fuzz_cluster[], fuzz_guest[], fuzz_images[],
    fuzz_net[], fuzz_requests[], fuzz_settings[], fuzz_store[], fuzz_vmm[];

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

/* The input up to its first NUL. Free with g_free. */
char *fuzz_text(const uint8_t *data, size_t size);

/* Return a descriptor: a file that holds the input, and a socket that gives it and then ends. */
int fuzz_file(const uint8_t *data, size_t size);
int fuzz_stream(const uint8_t *data, size_t size, int *peer);

/* Replaces a file in the target's folder. */
void fuzz_write(const char *name, const void *data, size_t size);

/* Whether it is UTF-8 that cannot steer a terminal. */
bool fuzz_is_printable(const char *text);

/* Whether it is there, and survives being written and read back. */
bool fuzz_is_json(const json_t *value);
