/* The cluster's keys, its settings, AWS's profiles, S3's listings, and the choice of a node. */
#include "cluster/aws_profiles.h"
#include "cluster/pack_map.h"
#include "cluster/records.h"
#include "support.h"

#include <fcntl.h>

#define SECRET "0123456789abcdef0123456789abcdef"

enum { HOUR_MS = 3600 * 1000 };

static void test_a_record_opens_only_whole_under_its_key_and_its_name(void **state)
{
    struct error err;
    AUTO(keys_freep) struct keys *keys = keys_new(SECRET, &err);
    AUTO(keys_freep) struct keys *same = keys_new(SECRET, &err);
    AUTO(keys_freep) struct keys *other = keys_new(SECRET "0", &err);
    AUTO_JSON *value = json_pack("{s:s}", "token", "hidden");

    (void)state;
    assert_string_equal(keys->pin, same->pin);
    assert_string_not_equal(keys->pin, other->pin);
    assert_string_not_equal(keys->peer.hex, keys->fingerprint.hex);
    assert_string_not_equal(keys_hide(keys, "a").hex, keys_hide(other, "a").hex);

    g_autoptr(GBytes) sealed = keys_seal_json(keys, "a", value);
    AUTO_JSON *opened = keys_unseal_json(same, "a", sealed, &err);
    size_t size = g_bytes_get_size(sealed);
    assert_true(json_equal(opened, value));
    assert_null(memmem(g_bytes_get_data(sealed, NULL), size, "hidden", strlen("hidden")));
    assert_null(keys_unseal_json(other, "a", sealed, &err));
    assert_null(keys_unseal_json(keys, "b", sealed, &err));
    for (size_t i = 0; i < size; i++) {
        uint8_t *copy = g_memdup2(g_bytes_get_data(sealed, NULL), size);
        copy[i] ^= 1;
        g_autoptr(GBytes) flipped = g_bytes_new_take(copy, size);
        g_autoptr(GBytes) cut = g_bytes_new_from_bytes(sealed, 0, i);

        assert_null(keys_unseal_json(keys, "a", flipped, &err));
        assert_null(keys_unseal_json(keys, "a", cut, &err));
    }
}

static void test_an_object_opens_only_at_its_offset_in_its_pack(void **state G_GNUC_UNUSED)
{
    AUTO(EVP_CIPHER_CTX_freep) EVP_CIPHER_CTX *cipher = pack_cipher(SECRET SECRET);
    AUTO(EVP_CIPHER_CTX_freep) EVP_CIPHER_CTX *other = pack_cipher(pack_name(SECRET SECRET).hex);
    uint8_t first[4 + CIPHER_TAG_BYTES];
    uint8_t second[sizeof(first)];
    char plain[4];

    cipher_encrypt(cipher, 0, "same", 4, first, first + 4);
    cipher_encrypt(cipher, sizeof(first), "same", 4, second, second + 4);
    assert_memory_not_equal(first, second, 4);
    assert_false(cipher_decrypt(cipher, 0, second, 4, second + 4, plain));
    assert_false(cipher_decrypt(other, 0, first, 4, first + 4, plain));
    assert_true(cipher_decrypt(cipher, sizeof(first), second, 4, second + 4, plain));
    assert_memory_equal(plain, "same", 4);
}

static int adopt(struct keyring *keyring, const struct keys *keys, const json_t *record,
                 int64_t revision, struct error *err)
{
    g_autoptr(GBytes) sealed = keys_seal_json(keys, CLUSTER_IDENTITY, record);

    return keyring_adopt(keyring, sealed, revision, err);
}

static void test_a_retired_key_does_not_come_back(void **state G_GNUC_UNUSED)
{
    struct error err;
    AUTO_JSON *released = json_pack("{s:i, s:s}", "format", 1, "id", "ab");

    assert_shell("printf '%s\\r\\n\\r\\n%s\\r\\n' new" SECRET " " SECRET " >cluster-key", "");

    AUTO(keyring_freep) struct keyring *keyring = keyring_new(AT_FDCWD, NULL, &err);
    AUTO(keys_freep) struct keys *old = keys_new(SECRET, &err);
    assert_ok(adopt(keyring, old, released, 1, &err), err);

    /* Every cluster of format 1 depends on this. The value is that of `b3sum --derive-key`. */
    struct identity changed = *keyring_identity(keyring);
    assert_string_equal(changed.api_key.hex,
                        "165bc60570f4ca95c310a2bbc6bf2e59b8653c3337b15ccdaa2dd350cb9ae28a");
    assert_true(keyring_accepts_peer(keyring, old->peer.hex));

    AUTO_JSON *retired = json_pack("{s:b}", old->fingerprint.hex, true);
    changed.format = CLUSTER_FORMAT;
    changed.retired = retired;

    AUTO_JSON *record = identity_to_json(&changed);
    assert_ok(adopt(keyring, keyring_read_first(keyring, &err), record, 2, &err), err);
    assert_string_equal(keyring_identity(keyring)->api_key.hex, changed.api_key.hex);
    assert_fails(adopt(keyring, old, released, 3, &err) < 0, err, "another cluster key");
    assert_fails(keyring_expect(keyring, old->fingerprint.hex, HOUR_MS, &err) < 0, err,
                 "earlier key");

    changed.previous = old;
    AUTO_JSON *unfinished = identity_to_json(&changed);
    assert_fails(adopt(keyring, keyring_read_first(keyring, &err), unfinished, 3, &err) < 0, err,
                 "put back");
    assert_false(keyring_accepts_peer(keyring, old->peer.hex));

    /* A node that starts during the change needs that very record. */
    AUTO(keyring_freep) struct keyring *starting = keyring_new(AT_FDCWD, NULL, &err);
    assert_ok(adopt(starting, keyring_read_first(starting, &err), unfinished, 3, &err), err);
}

static void test_the_next_key_is_accepted_only_for_a_time(void **state G_GNUC_UNUSED)
{
    struct error err;

    assert_shell("printf '%s\\n' " SECRET " new" SECRET " >cluster-key", "");

    AUTO(keyring_freep) struct keyring *keyring = keyring_new(AT_FDCWD, NULL, &err);
    AUTO(keys_freep) struct keys *next = keys_new("new" SECRET, &err);
    assert_ok(keyring_expect(keyring, next->fingerprint.hex, HOUR_MS, &err), err);
    assert_true(keyring_accepts_peer(keyring, next->peer.hex));
    assert_ok(keyring_expect(keyring, next->fingerprint.hex, 0, &err), err);
    assert_false(keyring_accepts_peer(keyring, next->peer.hex));
}

static void test_a_cluster_of_a_development_build_is_refused(void **state G_GNUC_UNUSED)
{
    struct error err;
    AUTO_JSON *record = json_pack("{s:i, s:s}", "format", 2, "id", "ab");

    assert_shell("echo " SECRET " >cluster-key", "");

    AUTO(keyring_freep) struct keyring *keyring = keyring_new(AT_FDCWD, NULL, &err);
    assert_fails(adopt(keyring, keyring_read_first(keyring, &err), record, 1, &err) < 0, err,
                 "development build");
}

static void test_profiles_are_read_as_people_save_them(void **state G_GNUC_UNUSED)
{
    static const char config[] = "\xef\xbb\xbf; a comment\r\n[ profile  \"my work\" ] # too\r\n"
                                 "Role_ARN=arn:aws:iam::1:role/a ; why\r\ns3 =\r\n  other = 1\r\n"
                                 "[sso-session default]\r\nlost = 1\r\n[default]\r\nkey = old\r\n";
    static const char credentials[] = "[default]\nkey = \"a+b/c#d=\"\n";
    g_autoptr(GBytes) first = g_bytes_new_static(config, strlen(config));
    g_autoptr(GBytes) second = g_bytes_new_static(credentials, strlen(credentials));
    g_autoptr(GBytes) bad = g_bytes_new_static("[a]\nsecret", strlen("[a]\nsecret"));
    AUTO_JSON *expected =
        json_pack("{s:{s:s, s:s}, s:{s:s}}", "my work", "role_arn", "arn:aws:iam::1:role/a",
                  "other", "1", "default", "key", "a+b/c#d=");
    AUTO_JSON *profiles = json_object();
    struct error err;

    assert_ok(aws_profiles_parse(first, true, profiles, &err), err);
    assert_ok(aws_profiles_parse(second, false, profiles, &err), err);
    assert_true(json_equal(profiles, expected));
    assert_fails(aws_profiles_parse(bad, false, profiles, &err) < 0, err, "line 2");
    assert_null(strstr(err.message, "secret"));
}

static void test_a_url_of_aws_gives_its_style_and_its_region(void **state G_GNUC_UNUSED)
{
    static const struct {
        char *url;
        bool virtual_host;
        const char *region;
    } cases[] = {
        { "https://my.bucket.s3.eu-west-1.amazonaws.com/folder", true, "eu-west-1" },
        { "https://b.s3.dualstack.us-gov-west-1.amazonaws.com", true, "us-gov-west-1" },
        { "https://b.s3-us-west-2.amazonaws.com/", true, "us-west-2" },
        { "https://b.s3.amazonaws.com", true, "us-east-1" },
        { "https://s3.cn-north-1.amazonaws.com.cn/b", false, "cn-north-1" },
        { "https://bucket.vpce-1.s3.us-east-1.vpce.amazonaws.com/b", false, "us-east-1" },
        { "https://minio.s3.example.com/b", false, "us-east-1" },
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct config_cluster config = { .s3 = cases[i].url };
        g_autofree char *region = config_cluster_region(&config);

        assert_int_equal(config_cluster_is_virtual_host(&config), cases[i].virtual_host);
        assert_string_equal(region, cases[i].region);
    }
}

static void test_settings_say_what_is_wrong(void **state)
{
    static const char *const cases[][2] = {
        { "etcd = http://a:1,https://[::1]:2/ http://b\ns3 = https://c/d/e.f/", NULL },
        { "etcd = http://a", "needs both" },
        { "s3 = http://a/b", "needs both" },
        { "etcd = a:2379", "line 2: etcd: write URLs" },
        { "s3 = s3://bucket", "then the bucket" },
        { "etcd = http://a\ns3 = https://bucket.example.com", "then the bucket" },
        { "etcd = http://a\ns3 = https://bucket.example.com\ns3_virtual_host = yes", NULL },
        { "etcd_user = ramet", "etcd_password_file" },
        { "s3 = https://a/b/../c", "then the bucket" },
        { "node = a/b", "line 2: node" },
        { "lease = 1s", "from 3s to 1h" },
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *text = g_strconcat("[cluster]\n", cases[i][0], NULL);
        g_autoptr(GBytes) file = g_bytes_new_take(text, strlen(text));
        AUTO(config_clear) struct config config = { 0 };
        struct error err;

        assert_int_equal(config_parse(file, &config, &err), cases[i][1] ? -1 : 0);
        if (cases[i][1])
            assert_non_null(strstr(err.message, cases[i][1]));
    }
}

static void test_a_listing_that_is_cut_short_is_refused(void **state)
{
    static const char text[] =
        "<?xml version=\"1.0\"?><ListBucketResult xmlns=\"x\"><IsTruncated>true</IsTruncated>"
        "<Contents><Key>a&amp;b</Key><Size>5000000000</Size></Contents>"
        "<NextContinuationToken>next</NextContinuationToken></ListBucketResult>";
    g_autoptr(GBytes) whole = g_bytes_new_static(text, strlen(text));
    g_autofree char *token = NULL;
    struct error err;

    (void)state;
    for (size_t size = 0; size < strlen(text); size++) {
        g_autoptr(GBytes) part = g_bytes_new_static(text, size);
        assert_null(s3_parse_listing(part, &token, &err));
    }

    g_autoptr(GArray) entries = s3_parse_listing(whole, &token, &err);
    assert_string_equal(token, "next");
    assert_int_equal(entries->len, 1);
    assert_string_equal(g_array_index(entries, struct s3_entry, 0).name, "a&b");
    assert_int_equal(g_array_index(entries, struct s3_entry, 0).size, 5000000000);
}

static void add_node(GArray *nodes, const char *name, const char *changes)
{
    struct node node;
    AUTO_JSON *record =
        json_pack("{s:s, s:i, s:i, s:s, s:[{s:s, s:s}]}", "name", name, "cpus", 2, "room", 9,
                  "host_cpu", "x", "machines", "vmm", "qemu", "accel", "kvm");

    json_object_update_new(record, json_loads(changes, 0, NULL));
    node_from_json(record, &node);
    g_array_append_val(nodes, node);
}

static void test_nodes_are_ranked_by_room_data_and_load(void **state G_GNUC_UNUSED)
{
    static const char *const expected[] = { "warm", "self", "idle", "busy", "full" };
    struct spec spec = { 0 };
    g_autoptr(GArray) nodes = node_array_new();
    struct error err;

    add_node(nodes, "full", "{\"room\": 0, \"has\": [\"abcdef01\"]}");
    add_node(nodes, "idle", "{}");
    add_node(nodes, "busy", "{\"running\": 20, \"has\": [\"abcdef01\"]}");
    add_node(nodes, "self", "{}");
    add_node(nodes, "warm", "{\"running\": 2, \"has\": [\"abcdef01\"]}");
    add_node(nodes, "drained", "{\"draining\": true}");
    add_node(nodes, "other CPU", "{\"host_cpu\": \"y\"}");
    add_node(nodes, "no KVM", "{\"machines\": [{\"vmm\": \"qemu\", \"accel\": \"tcg\"}]}");
    assert_ok(machine_from_names("qemu", "kvm", &spec.machine, &err), err);

    const struct requirements memory = { .cpuinfo = { "x" } };
    const struct placement_request request = placement_for_saved(&spec, &memory, "abcdef0123");
    g_autoptr(GArray) sorted = placement_sort(nodes, &request, "self");
    assert_int_equal(sorted->len, COUNT_OF(expected));
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_string_equal(node_at(sorted, i)->name, expected[i]);
}

#define FIRECRACKER(versions)                                                               \
    "\"machines\": [{\"vmm\": \"firecracker\", \"accel\": \"kvm\", \"snapshot_versions\": " \
    "[" versions "]}]"
#define CPU(features) \
    "\"host_cpu\": \"y\", \"cpuid\": {\"vendor\": \"V\", \"7.0.ebx\": " #features "}"

static void test_memory_goes_only_to_a_node_that_can_load_it(void **state G_GNUC_UNUSED)
{
    AUTO_JSON *saved = json_loads("{\"snapshot_version\": \"10.1\", " CPU(32) "}", 0, NULL);
    const struct requirements memory = requirements_from_json(saved);
    struct spec spec = { 0 };
    g_autoptr(GArray) nodes = node_array_new();
    struct error err;

    add_node(nodes, "yes: the same", "{" FIRECRACKER("\"10.1\"") "," CPU(32) "}");
    add_node(nodes, "yes: a better CPU", "{" FIRECRACKER("\"10.2\"") "," CPU(65568) "}");
    add_node(nodes, "yes: an older binary", "{" FIRECRACKER("\"11.0\", \"10.1\"") "," CPU(32) "}");
    add_node(nodes, "yes: an earlier release", "{" FIRECRACKER("") ", \"host_cpu\": \"y\"}");
    add_node(nodes, "no: that on another CPU", "{" FIRECRACKER("") "}");
    add_node(nodes, "no: a lesser CPU", "{" FIRECRACKER("\"10.1\"") "," CPU(65536) "}");
    add_node(nodes, "no: other versions", "{" FIRECRACKER("\"11.1\", \"10.0\"") "," CPU(32) "}");
    assert_ok(machine_from_names("firecracker", "kvm", &spec.machine, &err), err);

    const struct placement_request with_memory = placement_for_saved(&spec, &memory, NULL);
    const struct placement_request disk_only = placement_for_saved(&spec, NULL, NULL);
    for (guint i = 0; i < nodes->len; i++) {
        AUTO_JSON *advertised = node_to_json(node_at(nodes, i));
        struct node node;

        node_from_json(advertised, &node);
        if (placement_suits(&node, &with_memory) != g_str_has_prefix(node.name, "yes"))
            fail_msg("%s", node.name);
        assert_true(placement_suits(&node, &disk_only));
    }
}

static void test_a_node_of_format_1_is_written_back_as_it_was(void **state G_GNUC_UNUSED)
{
    AUTO_JSON *stored = json_loads(
        "{\"name\": \"a\", \"home\": \"h\", \"address\": \"[::1]:7071\", \"version\": \"0.1.0\","
        "\"draining\": true, \"running\": 1, \"paused\": 2, \"room\": 3, \"cpus\": 4,"
        "\"memory_bytes\": 5000000000, \"machines\": [{\"vmm\": \"qemu\", \"accel\": \"tcg\"}],"
        "\"host_cpu\": \"c\", \"has\": [\"01234567\", \"89abcdef\"]}",
        0, NULL);
    struct node node;

    node_from_json(stored, &node);
    AUTO_JSON *written = node_to_json(&node);
    assert_true(json_equal(written, stored));
}

static void
test_a_record_from_a_newer_node_keeps_its_owner_and_its_members(void **state G_GNUC_UNUSED)
{
    AUTO_JSON *entry = json_loads(
        "{\"revision\": 7, \"value\": {\"node\": \"b\", \"home\": \"h\", \"new\": 1, \"row\": {"
        "\"id\": \"a\", \"token\": \"\", \"generation\": \"\", \"network\": {}, \"new\": 2,"
        "\"profile\": {\"vmm\": \"new\"}}}}",
        0, NULL);
    AUTO(cluster_record_clear) struct cluster_record record = { 0 };
    struct error err;

    assert_int_equal(cluster_record_decode(entry, &record, &err), 1);
    assert_string_equal(record.owner.hex, "h");
    assert_fails(cluster_record_check_usable(&record, &err) < 0, err, "which node b stored");

    record.owner = (struct digest){ 0 };
    AUTO_JSON *value = cluster_record_encode(&record);
    const json_t *row = json_object_get(value, "row");
    assert_null(json_object_get(value, "home"));
    assert_int_equal(json_get_int(value, "new"), 1);
    assert_int_equal(json_get_int(row, "new"), 2);
    assert_string_equal(json_get_text(json_object_get(row, "profile"), "vmm"), "new");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_record_opens_only_whole_under_its_key_and_its_name),
        cmocka_unit_test(test_an_object_opens_only_at_its_offset_in_its_pack),
        in_folder(test_a_retired_key_does_not_come_back),
        in_folder(test_the_next_key_is_accepted_only_for_a_time),
        in_folder(test_a_cluster_of_a_development_build_is_refused),
        cmocka_unit_test(test_profiles_are_read_as_people_save_them),
        cmocka_unit_test(test_a_url_of_aws_gives_its_style_and_its_region),
        cmocka_unit_test(test_settings_say_what_is_wrong),
        cmocka_unit_test(test_a_listing_that_is_cut_short_is_refused),
        cmocka_unit_test(test_a_node_of_format_1_is_written_back_as_it_was),
        cmocka_unit_test(test_a_record_from_a_newer_node_keeps_its_owner_and_its_members),
        cmocka_unit_test(test_memory_goes_only_to_a_node_that_can_load_it),
        cmocka_unit_test(test_nodes_are_ranked_by_room_data_and_load),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
