/* Which hosts, and which binaries of Firecracker, may load saved memory. */
#include "support.h"
#include "vm/requirements.h"
#include "vmm/firecracker/firecracker.h"

#include <sys/stat.h>

#define HEX(digit) "\"" digit "000000000000000000000000000000000000000000000000000000000000000\""

/* The first leaf has sse3 and avx, and the seventh avx2, erms and avx512f. */
#define SAVED_CPU                                                                   \
    "{\"vendor\": \"GenuineIntel\", \"address_bits\": 46, \"1.0.ecx\": 268435457, " \
    "\"7.0.ebx\": 66080, \"7.1.edx\": 1073741824}"

static struct cpuid cpu_with(const char *changes)
{
    AUTO_JSON *value = json_loads(SAVED_CPU, 0, NULL);

    json_object_update_new(value, json_loads(changes, 0, NULL));
    return cpuid_from_json(value);
}

static void test_a_superset_is_accepted_and_what_is_missing_is_named(void **state G_GNUC_UNUSED)
{
    static const char *const cases[][2] = {
        { "{}", NULL },
        { "{\"7.0.ebx\": 4294967295, \"7.0.ecx\": 512, \"address_bits\": 52}", NULL },
        { "{\"7.0.ebx\": 65568}", NULL }, /* erms is only a hint */
        { "{\"7.0.ebx\": 544}", "this host lacks: avx512f" },
        { "{\"1.0.ecx\": 1, \"7.0.ebx\": 0}", "lacks: avx, avx2, avx512f" },
        { "{\"7.1.edx\": 0}", "lacks: CPUID.7.1.edx[30]" },
        { "{\"address_bits\": 39}", "lacks: 46-bit physical addresses" },
        { "{\"vendor\": \"AuthenticAMD\"}",
          "by GenuineIntel, and this host's KVM offers one by A" },
        { "{\"vendor\": \"\\u001b[2J\"}", "one by ?[2J" },
    };
    const struct requirements required = { .cpuid = cpu_with("{}"), .cpuinfo = { "before" } };
    struct error err;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct cpuid host = cpu_with(cases[i][0]);

        /* Neither an equal nor a changed /proc/cpuinfo has a say. */
        if (cases[i][1])
            assert_fails(requirements_check_cpu(&required, &host, &required.cpuinfo, &err) < 0, err,
                         cases[i][1]);
        else
            assert_ok(requirements_check_cpu(&required, &host, &(struct digest){ "new" }, &err),
                      err);
    }
}

static struct manifest *manifest_of_the_first_release(void)
{
    static const char text[] =
        "{\"format\":1,\"purpose\":\"snapshot:a\",\"layers\":[" HEX("1") "],\"memory\":" HEX(
            "2") ",\"devices\":" HEX("3") ",\"host_cpu\":" HEX("4") ",\"vmm_build\":\"/a b/fc 123 "
                                                                    "456\","
                                                                    "\"profile\":{\"image_"
                                                                    "digest\":" HEX(
                                                                        "5") ",\"kernel_"
                                                                             "digest\":" HEX(
                                                                                 "6") "}}";
    struct error err;
    struct manifest *manifest = manifest_parse(text, strlen(text), &err);

    assert_ok(manifest ? 0 : -1, err);
    return manifest;
}

static void test_without_cpuid_on_one_side_cpuinfo_decides(void **state G_GNUC_UNUSED)
{
    AUTO(manifest_freep) struct manifest *manifest = manifest_of_the_first_release();
    struct requirements required = requirements_of(&manifest->memory);
    const struct cpuid host = cpu_with("{}");
    const struct digest other = { "other" };
    struct error err;

    assert_ok(requirements_check_cpu(&required, &host, &manifest->memory.host_cpu, &err), err);
    assert_fails(requirements_check_cpu(&required, &host, &other, &err) < 0, err,
                 "did not record CPUID");
    assert_int_equal(program_fingerprint_bytes(manifest->memory.vmm_build), 123);

    required.cpuid = host;
    assert_ok(requirements_check_cpu(&required, &(struct cpuid){ 0 }, &required.cpuinfo, &err),
              err);
    assert_fails(requirements_check_cpu(&required, &(struct cpuid){ 0 }, &other, &err) < 0, err,
                 "offers none");
}

static void test_a_manifest_keeps_the_requirements(void **state G_GNUC_UNUSED)
{
    AUTO(manifest_freep) struct manifest *manifest = manifest_of_the_first_release();
    const struct requirements required = { .cpuid = cpu_with("{}"), .snapshot_version = { 10, 1 } };
    AUTO_JSON *before = json_object();
    AUTO_JSON *after = json_object();
    struct error err;

    requirements_store(&required, &manifest->memory);
    g_autofree char *text = manifest_encode(manifest);
    AUTO(manifest_freep) struct manifest *stored = manifest_parse(text, strlen(text), &err);
    const struct requirements found = requirements_of(&stored->memory);

    requirements_to_json(&required, before);
    requirements_to_json(&found, after);
    assert_true(json_equal(before, after));
    assert_string_equal(json_get_text(after, "snapshot_version"), "10.1");
    assert_int_equal(json_get_int(json_object_get(after, "cpuid"), "7.0.ebx"), 66080);
}

/* Writes a stand-in that only tells its versions, and returns its size. */
static int64_t add_binary(const char *name, const char *release, const char *snapshot_version)
{
    g_autofree char *script =
        g_strdup_printf("#!/bin/sh\n[ $1 = --version ] && echo Firecracker v%s || echo v%s # %s\n",
                        release, snapshot_version, name);

    assert_true(g_file_set_contents(name, script, -1, NULL));
    assert_int_equal(chmod(name, 0755), 0);
    return (int64_t)strlen(script);
}

static void assert_chosen(struct snapshot_version saved, int64_t bytes, const char *expected)
{
    struct error err;
    g_autofree char *path = program_find_for(&firecracker_ops.program, saved, bytes, &err);

    assert_ok(path ? 0 : -1, err);
    assert_string_equal(strrchr(path, '/') + 1, expected);
}

static void test_an_older_binary_serves_only_older_snapshots(void **state G_GNUC_UNUSED)
{
    const struct machine machine = { .ops = &firecracker_ops, .accel = ACCEL_TCG };
    struct requirements required = { .snapshot_version = { 10, 0 } };
    int64_t bytes = add_binary("older", "1.16.1", "10.0.0");
    struct error err;

    add_binary("new", "1.17.1", "11.1.0");
    add_binary("previous", "1.17.0", "11.0.0");
    g_setenv("RAMET_FIRECRACKER", "./new", true);
    g_unsetenv("RAMET_FIRECRACKER_OLDER");
    assert_fails(requirements_check(&required, &machine, &err) < 0, err, "snapshot version 10.0");
    assert_non_null(strstr(err.message, "RAMET_FIRECRACKER_OLDER"));
    g_setenv("RAMET_FIRECRACKER_OLDER", "./typo", true);
    assert_fails(requirements_check(&required, &machine, &err) < 0, err, "./typo, which was not");

    g_setenv("RAMET_FIRECRACKER_OLDER", "./previous::./typo:./older", true);
    assert_ok(requirements_check(&required, &machine, &err), err);
    assert_chosen((struct snapshot_version){ 10, 0 }, 0, "older");
    assert_chosen((struct snapshot_version){ 11, 0 }, 0, "new");
    assert_chosen((struct snapshot_version){ 0 }, 0, "new");
    assert_chosen((struct snapshot_version){ 0 }, bytes, "older");
    assert_chosen((struct snapshot_version){ 0 }, 1, "new");
    required.snapshot_version = (struct snapshot_version){ 11, 2 };
    assert_fails(requirements_check(&required, &machine, &err) < 0, err, "snapshot version 11.2");

    AUTO_JSON *versions = program_list_snapshot_versions(&firecracker_ops.program);
    g_autofree char *text = json_encode(versions, 0);
    assert_string_equal(text, "[\"11.1\",\"11.0\",\"10.0\"]");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_superset_is_accepted_and_what_is_missing_is_named),
        cmocka_unit_test(test_without_cpuid_on_one_side_cpuinfo_decides),
        cmocka_unit_test(test_a_manifest_keeps_the_requirements),
        in_folder(test_an_older_binary_serves_only_older_snapshots),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
