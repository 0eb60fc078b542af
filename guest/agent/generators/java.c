/*
 * Java's generators, in HotSpot. Which generator is behind `new SecureRandom()` depends on
 * java.security.egd:
 *
 * - NativePRNG, the default, reads the kernel and keeps the bytes for 100 ms, which runtimes.c
 *   waits out.
 * - A DRBG or a SHA1PRNG has its state in each instance. Only a JVM that has used either pays for a
 *   search of its heap.
 */
#include "guest/agent/generators/java.h"

#include "base/scope.h"
#include "guest/agent/generators/hotspot.h"
#include "guest/agent/generators/scan.h"
#include "guest/agent/generators/threads.h"

#define SECURE "Java's DRBG or SHA1PRNG"
#define ORDINARY "Java's Math.random and ThreadLocalRandom"

const struct finding java_buffer = { "Java's default SecureRandom", true, OUTCOME_RENEWED, NULL };

static const struct finding renewed = { SECURE, true, OUTCOME_RENEWED, NULL };
static const struct finding unknown_jvm = { SECURE, true, OUTCOME_SUSPECTED,
                                            "this JVM has a layout that ramet does not know" };
static const struct finding unknown_heap = {
    SECURE, true, OUTCOME_SHARED,
    "the heap cannot be read, as with ZGC or without compressed references"
};
static const struct finding other_drbg = { SECURE, true, OUTCOME_SHARED,
                                           "of the DRBGs only Hash_DRBG, the default, is renewed" };
static const struct finding maybe_seeded = {
    SECURE, true, OUTCOME_SHARED,
    "a SHA1PRNG that seeded itself cannot be told from a deliberately seeded one in a JVM that has "
    "called setSeed, or that runs with -Xint"
};
static const struct finding never_at_rest = {
    SECURE, true, OUTCOME_SHARED, "the JVM was drawing or collecting whenever it was stopped"
};
static const struct finding ordinary_renewed = { ORDINARY, false, OUTCOME_RENEWED, NULL };
static const struct finding ordinary_unseen = {
    ORDINARY, false, OUTCOME_SUSPECTED,
    "the JVM was collecting, or has ZGC or no compressed references"
};
static const struct finding in_register = {
    "Java's ThreadLocalRandom", false, OUTCOME_SUSPECTED,
    "a thread was running, and compiled code may have held its seed in a register"
};
static const struct finding instances = {
    "Java's Random objects", false, OUTCOME_SUSPECTED,
    "they repeat, since `new Random()` cannot be told from `new Random(42)`"
};

enum jdk_class {
    SECURE_RANDOM,
    HASH_DRBG,
    HMAC_DRBG,
    CTR_DRBG,
    DRBG_SEEDER,
    SHA1PRNG,
    SHA1PRNG_SEEDER,
    RANDOM,
    ATOMIC_LONG,
    MATH,
    STRICT_MATH,
    COLLECTIONS,
    THREAD_LOCAL_RANDOM,
    THREAD,
    CLASS_COUNT,
};

static const char *const class_names[CLASS_COUNT] = {
    [SECURE_RANDOM] = "java/security/SecureRandom",
    [HASH_DRBG] = "sun/security/provider/HashDrbg",
    [HMAC_DRBG] = "sun/security/provider/HmacDrbg",
    [CTR_DRBG] = "sun/security/provider/CtrDrbg",
    [DRBG_SEEDER] = "sun/security/provider/AbstractDrbg$SeederHolder",
    [SHA1PRNG] = "sun/security/provider/SecureRandom",
    [SHA1PRNG_SEEDER] = "sun/security/provider/SecureRandom$SeederHolder",
    [RANDOM] = "java/util/Random",
    [ATOMIC_LONG] = "java/util/concurrent/atomic/AtomicLong",
    [MATH] = "java/lang/Math$RandomNumberGeneratorHolder",
    [STRICT_MATH] = "java/lang/StrictMath$RandomNumberGeneratorHolder",
    [COLLECTIONS] = "java/util/Collections",
    [THREAD_LOCAL_RANDOM] = "java/util/concurrent/ThreadLocalRandom",
    [THREAD] = "java/lang/Thread",
};

/* A DRBG or a SHA1PRNG has a digest and two arrays. The first array changes only in place. */
struct secure_kind {
    enum jdk_class class;
    const char *arrays[2];
    uint64_t sizes[2];
    bool keeps_output; /* a draw that is under way leaves old bytes for the next draw */
};

static const struct secure_kind hash_drbg = { HASH_DRBG, { "v", "c" }, { 55, 111 }, false };
static const struct secure_kind sha1prng = { SHA1PRNG, { "state", "remainder" }, { 20, 20 }, true };

struct secure_search {
    const struct secure_kind *kind;
    uint32_t digest_at;
    uint32_t arrays_at[2];
    size_t renewed;
};

/*
 * Garbage may refer to memory that is in use again. Garbage is still not mistaken for a generator,
 * because each of the three references would have to meet the start of an object of the right class
 * and size.
 */
static void renew_secure(struct hotspot *vm, uint64_t object, void *context)
{
    struct secure_search *search = context;
    const struct secure_kind *kind = search->kind;
    enum hotspot_lock lock = hotspot_lock_of(vm, object);
    uint64_t digest = hotspot_object_at(vm, object + search->digest_at);
    struct range arrays[2];

    if (lock == LOCK_OBJECT_MOVED ||
        !hotspot_name_begins(vm, hotspot_class_of(vm, digest), "java/security/MessageDigest"))
        return;
    for (size_t i = 0; i < COUNT_OF(arrays); i++) {
        uint64_t array = hotspot_object_at(vm, object + search->arrays_at[i]);

        arrays[i] = hotspot_bytes(vm, array);

        uint64_t size = arrays[i].end - arrays[i].start;
        if (array && size != kind->sizes[0] && size != kind->sizes[1])
            return;
    }

    /* A locked generator may have its seed or old output in a local variable. */
    bool seeded = arrays[0].end && arrays[1].end;
    if ((kind->keeps_output || !seeded) && lock != LOCK_FREE && scan_busy_thread(vm->scan))
        scan_retry(vm->scan, &never_at_rest);
    for (size_t i = 0; seeded && i < COUNT_OF(arrays); i++)
        scan_write_random(vm->scan, arrays[i].start, arrays[i].end - arrays[i].start);
    search->renewed += seeded;
}

/* The generator that seeds the others always exists, so a search that finds none has failed. */
static void renew_all_secure(struct hotspot *vm, const uint64_t *classes,
                             const struct secure_kind *kind)
{
    uint64_t class = classes[kind->class];
    struct secure_search search = {
        .kind = kind,
        .digest_at = hotspot_field(vm, class, "digest"),
        .arrays_at = { hotspot_field(vm, class, kind->arrays[0]),
                       hotspot_field(vm, class, kind->arrays[1]) },
    };

    if (hotspot_collects(vm)) {
        scan_retry(vm->scan, &never_at_rest);
        return;
    }
    if (search.digest_at && search.arrays_at[0] && search.arrays_at[1])
        hotspot_instances(vm, class, renew_secure, &search);
    if (search.renewed && vm->reader.reads_left)
        scan_report(vm->scan, &renewed);
    else if (scan_busy_thread(vm->scan))
        scan_retry(vm->scan, &unknown_heap); /* the first may be seeding itself */
    else
        scan_report(vm->scan, &unknown_heap);
}

/* These are all the ways in which a program gives a SecureRandom a seed. */
static bool never_seeded(struct hotspot *vm, uint64_t class)
{
    return hotspot_methods_run(vm, class, NULL, NULL) > 0 &&
           !hotspot_methods_run(vm, class, "setSeed", "([B)V") &&
           !hotspot_methods_run(vm, class, "<init>", "([B)V") &&
           !hotspot_methods_run(vm, class, "longToByteArray", NULL);
}

static void examine_secure(struct hotspot *vm, const uint64_t *classes)
{
    if (classes[HMAC_DRBG] || classes[CTR_DRBG])
        scan_report(vm->scan, &other_drbg);
    else if (classes[DRBG_SEEDER])
        renew_all_secure(vm, classes, &hash_drbg);

    /*
     * Until some SHA1PRNG has seeded itself, every instance has a deliberate seed or serves
     * NativePRNG.
     */
    if (classes[SHA1PRNG_SEEDER] && never_seeded(vm, classes[SECURE_RANDOM]))
        renew_all_secure(vm, classes, &sha1prng);
    else if (classes[SHA1PRNG_SEEDER])
        scan_report(vm->scan, &maybe_seeded);
}

/* A draw changes an AtomicLong by compare-and-swap, so no thread can put the old value back. */
static void renew_atomic(struct hotspot *vm, const uint64_t *classes, uint64_t atomic, size_t size)
{
    uint32_t value_at = atomic ? hotspot_field(vm, classes[ATOMIC_LONG], "value") : 0;

    if (value_at && hotspot_class_of(vm, atomic) == classes[ATOMIC_LONG])
        scan_write_random(vm->scan, atomic + value_at, size);
}

static void renew_random(struct hotspot *vm, const uint64_t *classes, uint64_t random)
{
    enum { SEED_BYTES = 6 };
    uint32_t seed_at = random ? hotspot_field(vm, classes[RANDOM], "seed") : 0;

    if (seed_at && hotspot_class_of(vm, random) == classes[RANDOM])
        renew_atomic(vm, classes, hotspot_object_at(vm, random + seed_at), SEED_BYTES);
}

static void renew_thread(struct hotspot *vm, uint64_t thread, void *seed_at)
{
    uint64_t seed = thread + *(const uint32_t *)seed_at;

    if (!heap_word(&vm->reader, seed))
        return;
    scan_write_random(vm->scan, seed, sizeof(uint64_t));
    if (scan_busy_thread(vm->scan))
        scan_report(vm->scan, &in_register);
}

/* Renews the JDK's own instances of Random and the threads' seeds, which no program can set. */
static void examine_ordinary(struct hotspot *vm, const uint64_t *classes)
{
    uint64_t known = hotspot_static(vm, classes[COLLECTIONS], "EMPTY_LIST");
    uint32_t seed_at = hotspot_field(vm, classes[THREAD], "threadLocalRandomSeed");

    scan_report(vm->scan, &instances);
    if (hotspot_collects(vm)) {
        scan_retry(vm->scan, &ordinary_unseen);
        return;
    }
    if (!seed_at ||
        !hotspot_name_begins(vm, hotspot_class_of(vm, known), "java/util/Collections$EmptyList")) {
        scan_report(vm->scan, &ordinary_unseen);
        return;
    }
    renew_random(vm, classes, hotspot_static(vm, classes[MATH], "randomNumberGenerator"));
    renew_random(vm, classes, hotspot_static(vm, classes[STRICT_MATH], "randomNumberGenerator"));
    renew_random(vm, classes, hotspot_static(vm, classes[COLLECTIONS], "r"));
    renew_atomic(vm, classes, hotspot_static(vm, classes[THREAD_LOCAL_RANDOM], "seeder"),
                 sizeof(uint64_t));
    hotspot_threads(vm, renew_thread, &seed_at);
    scan_report(vm->scan, &ordinary_renewed);
}

static void examine(struct scan *scan, const struct module *module)
{
    uint64_t classes[CLASS_COUNT];
    struct hotspot vm;
    enum hotspot_state state = hotspot_open(&vm, scan, module, class_names, classes, CLASS_COUNT);

    if (state == HOTSPOT_UNKNOWN)
        scan_report(scan, &unknown_jvm);
    if (state == HOTSPOT_UNKNOWN || classes[SECURE_RANDOM])
        scan_report(scan, &java_buffer);
    if (state != HOTSPOT_READY)
        return;
    examine_secure(&vm, classes);
    if (classes[RANDOM])
        examine_ordinary(&vm, classes);
}

const struct recognizer java_recognizer = { .symbol = "gHotSpotVMStructs", .examine = examine };
