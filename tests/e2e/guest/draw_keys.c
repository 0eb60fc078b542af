/*
 * Draws from C libraries' generators of keys, as drawing.py describes: draw_keys [busy] LIBRARY...
 * With STATIC_OPENSSL it is a static program that has only OpenSSL, built in.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef RTLD_DEEPBIND /* as in musl */
#define RTLD_DEEPBIND 0
#endif

enum { MAX_SOURCES = 32, KEPT = 160 };

typedef void any_function(void);

struct source {
    const char *library;
    const char *function;
    /* The call is function([level,] buffer, size[, level]), or RAND_DRBG_generate's. */
    enum { BUFFER_FIRST, LEVEL_FIRST, DRBG_FIRST } form;
    int level;
    const char *setup;
    const char *lacking; /* a version of the library without the function */

    any_function *draw;
    any_function *get_drbg;
    const char *path;
    _Atomic uint64_t done; /* the generation that `values` are from, plus 1 */
    uint64_t values[KEPT];
};

static const struct source known[] = {
    /* It comes first, because in this version the next two mix a timer into the state. */
    { .library = "libcrypto.so.1.1", .function = "RAND_DRBG_generate", .form = DRBG_FIRST },
    { .library = "libcrypto", .function = "RAND_bytes" },
    { .library = "libcrypto", .function = "RAND_priv_bytes", .lacking = ".so.1.0" },
    { .library = "libgnutls", .function = "gnutls_rnd", .form = LEVEL_FIRST, .level = 0 },
    { .library = "libgnutls", .function = "gnutls_rnd", .form = LEVEL_FIRST, .level = 1 },
    { .library = "libnss3", .function = "PK11_GenerateRandom", .setup = "NSS_NoDB_Init" },
    { .library = "libgcrypt", .function = "gcry_create_nonce", .setup = "gcry_check_version" },
    { .library = "libgcrypt", .function = "gcry_randomize", .level = 1 },
    { .library = "libbsd", .function = "arc4random_buf" },
};

static struct source sources[MAX_SOURCES];
static size_t source_count;
static const volatile uint64_t *generation;
static _Atomic uint64_t spawned;

#ifdef STATIC_OPENSSL
any_function RAND_bytes, RAND_priv_bytes;

static any_function *find(const char *path, const char *name)
{
    (void)path;
    return strcmp(name, "RAND_bytes") == 0 ? RAND_bytes : RAND_priv_bytes;
}
#else
static any_function *find(const char *path, const char *name)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_DEEPBIND);
    any_function *function = NULL;

    if (library)
        *(void **)&function = dlsym(library, name);
    if (!function) {
        fprintf(stderr, "%s\n", dlerror());
        exit(1);
    }
    return function;
}
#endif

static uint64_t draw(const struct source *source)
{
    uint64_t value = 0;

    if (source->form == LEVEL_FIRST)
        ((int (*)(int, void *, size_t))source->draw)(source->level, &value, sizeof(value));
    else if (source->form == DRBG_FIRST)
        ((int (*)(void *, void *, size_t, int, void *, size_t))source->draw)(
            ((void *(*)(void))source->get_drbg)(), &value, sizeof(value), 0, NULL, 0);
    else
        ((int (*)(void *, size_t, int))source->draw)(&value, sizeof(value), source->level);
    return value;
}

static void print(const struct source *source, const char *where, uint64_t value)
{
    printf("%s %s %d%s\t%016" PRIx64 "\n", source->path, source->function, source->level, where,
           value);
}

static void *draw_for_ever(void *argument)
{
    struct source *source = argument;
    uint64_t seen = *generation;

    for (size_t count = 0;;) {
        uint64_t now = *generation;
        uint64_t value = draw(source);

        count = now == seen ? count : 0;
        seen = now;
        if (count < KEPT)
            source->values[count++] = value;
        else
            source->done = seen + 1;
    }
    return NULL;
}

/* A thread that waits in vfork cannot be stopped, and must not be left stopped afterwards. */
static void *spawn_for_ever(void *unused)
{
    for (;; spawned++) {
        /* NOLINTBEGIN(clang-analyzer-*fork): the child only sleeps */
        if (vfork() == 0) {
            usleep(200000);
            _exit(0);
        }
        /* NOLINTEND(clang-analyzer-*fork) */
        wait(NULL);
        usleep(200000);
    }
    return unused;
}

static void answer_busy(void)
{
    for (uint64_t before = spawned; spawned == before;)
        usleep(10000);
    for (const struct source *source = sources; source < sources + source_count; source++) {
        while (source->done != *generation + 1)
            usleep(10000);
        for (size_t i = 0; i < KEPT; i++)
            print(source, "", source->values[i]);
    }
}

static void answer(const char *where)
{
    for (const struct source *source = sources; source < sources + source_count; source++)
        print(source, where, draw(source));
}

static void *answer_in_turn(void *barrier)
{
    for (;;) {
        pthread_barrier_wait(barrier);
        answer(" in an old thread");
        pthread_barrier_wait(barrier);
    }
    return NULL;
}

static void *answer_once(void *unused)
{
    answer(" in a new thread");
    return unused;
}

static void add_library(const char *path)
{
    for (size_t i = 0; i < sizeof(known) / sizeof(known[0]); i++) {
        if (!strstr(path, known[i].library) || source_count == MAX_SOURCES ||
            (known[i].lacking && strstr(path, known[i].lacking)))
            continue;

        struct source *source = &sources[source_count++];
        *source = known[i];
        source->path = path;
        source->draw = find(path, source->function);
        if (source->form == DRBG_FIRST)
            source->get_drbg = find(path, "RAND_DRBG_get0_public");
        if (source->setup)
            ((void (*)(void *))find(path, source->setup))(NULL);
    }
}

int main(int argc, char **argv)
{
    bool busy = argc > 1 && strcmp(argv[1], "busy") == 0;
    static pthread_barrier_t barrier;
    pthread_t thread;
    char line[16];

    for (int i = 1 + busy; i < argc; i++)
        add_library(argv[i]);
    if (busy) {
        generation = mmap(NULL, sizeof(*generation), PROT_READ, MAP_SHARED,
                          open("/run/ramet/generation", O_RDONLY | O_CLOEXEC), 0);
        for (size_t i = 0; i < source_count; i++)
            pthread_create(&thread, NULL, draw_for_ever, &sources[i]);
        pthread_create(&thread, NULL, spawn_for_ever, NULL);
    } else {
        pthread_barrier_init(&barrier, NULL, 2);
        pthread_create(&thread, NULL, answer_in_turn, &barrier);
    }
    while (fgets(line, sizeof(line), stdin)) {
        if (busy) {
            answer_busy();
        } else {
            pthread_create(&thread, NULL, answer_once, NULL);
            pthread_join(thread, NULL);
            pthread_barrier_wait(&barrier);
            pthread_barrier_wait(&barrier);
            answer("");
        }
        puts("end");
        fflush(stdout);
    }
    return 0;
}
