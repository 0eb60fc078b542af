#include "vm/spec.h"

#include "base/text.h"
#include "image/oci/source.h"
#include "vm/mounts.h"

#define MIN_MEMORY_BYTES (128 * MIB)
#define MAX_STORED_MEMORY_BYTES (16384 * GIB)
#define MIN_DISK_BYTES (16 * MIB)
#define MAX_DISK_BYTES (1024 * GIB)

enum { MAP_MAX_BYTES = 128 * 1024, MAX_CREDENTIALS = 8 };

/* Takes `asked`, or `fallback` for 0, rounds it up to whole mebibytes and checks its range. */
static int choose_size(const char *what, int64_t asked, uint64_t fallback, uint64_t min,
                       uint64_t max, uint64_t *out, struct error *err)
{
    uint64_t bytes = asked ? (uint64_t)asked : fallback;

    *out = (bytes + MIB - 1) / MIB * MIB;
    if (bytes >= min && *out <= max)
        return 0;

    g_autofree char *asked_text = text_size(bytes);
    g_autofree char *min_text = text_size(min);
    g_autofree char *max_text = text_size(max);
    return error_set(err, ERROR_INVALID, "%s of %s is out of range: choose from %s to %s", what,
                     asked_text, min_text, max_text);
}

int spec_check_env(json_t *env, struct error *err)
{
    const char *name;
    json_t *value;

    json_object_foreach (env, name, value)
        if (name[0] == '\0' || strchr(name, '='))
            return error_set(err, ERROR_INVALID,
                             "'%.100s' cannot be the name of an environment variable", name);
    return 0;
}

void spec_add_environment(json_t *env, GPtrArray *entries)
{
    const char *name;
    json_t *value;

    json_object_foreach (env, name, value)
        g_ptr_array_add(entries, g_strconcat(name, "=", json_string_value(value), NULL));
}

static int check_map_size(const char *what, const json_t *map, struct error *err)
{
    size_t size = json_dumpb(map, NULL, 0, JSON_COMPACT);

    if (size > MAP_MAX_BYTES)
        return error_set(err, ERROR_INVALID, "the %s take %zu bytes, and the limit is %d", what,
                         size, MAP_MAX_BYTES);
    return 0;
}

int spec_check_variables(json_t *env, struct error *err)
{
    return spec_check_env(env, err) < 0 ? -1 : check_map_size("environment variables", env, err);
}

static int check_credentials(const json_t *names, struct error *err)
{
    if (json_array_size(names) > MAX_CREDENTIALS)
        return error_set(err, ERROR_INVALID, "a sandbox can have up to %d credentials",
                         MAX_CREDENTIALS);
    for (size_t i = 0; i < json_array_size(names); i++)
        for (size_t earlier = 0; earlier < i; earlier++)
            if (json_equal(json_array_get(names, i), json_array_get(names, earlier)))
                return error_set(err, ERROR_INVALID, "the credential %.100s is named twice",
                                 json_string_value(json_array_get(names, i)));
    return 0;
}

static int choose_machine(const struct spec_request *request, struct machine *machine,
                          uint64_t *disk_bytes, struct error *err)
{
    uint64_t host_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    int64_t cpus = request->cpus ? request->cpus : DEFAULT_CPUS;

    if (cpus < 1 || cpus > VMM_MAX_CPUS)
        return error_set(err, ERROR_INVALID, "%ld vCPUs are out of range: choose from 1 to %d",
                         cpus, VMM_MAX_CPUS);
    if (machine_choose(request->vmm, request->accel, (int)cpus, machine, err) < 0 ||
        choose_size("memory", request->memory_bytes, DEFAULT_MEMORY_BYTES, MIN_MEMORY_BYTES,
                    host_bytes, &machine->memory_bytes, err) < 0)
        return -1;
    return choose_size("a disk", request->disk_bytes, DEFAULT_DISK_BYTES, MIN_DISK_BYTES,
                       MAX_DISK_BYTES, disk_bytes, err);
}

int spec_read_machine(const json_t *fields, struct spec_request *request, struct error *err)
{
    if (json_field_text(fields, "vmm", &request->vmm, err) < 0 ||
        json_field_text(fields, "accel", &request->accel, err) < 0 ||
        json_field_int(fields, "cpus", 1, VMM_MAX_CPUS, &request->cpus, err) < 0 ||
        json_field_int(fields, "memory_bytes", 1, INT64_MAX / 2, &request->memory_bytes, err) < 0 ||
        json_field_int(fields, "disk_bytes", 1, INT64_MAX / 2, &request->disk_bytes, err) < 0)
        return -1;
    return 0;
}

int spec_check(const struct spec_request *request, struct error *err)
{
    struct machine machine;
    uint64_t disk;

    if (spec_check_variables(request->env, err) < 0 ||
        check_credentials(request->credentials, err) < 0 ||
        check_map_size("labels", request->labels, err) < 0)
        return -1;
    return choose_machine(request, &machine, &disk, err);
}

/* Returns a new array of the image's Entrypoint, and `arguments` or else the image's Cmd. */
static json_t *image_command(const json_t *image_config, json_t *arguments)
{
    json_t *command = json_array();

    json_array_extend(command, json_object_get(image_config, "Entrypoint"));
    json_array_extend(
        command, json_array_size(arguments) > 0 ? arguments : json_object_get(image_config, "Cmd"));
    return command;
}

/* Adds what the sandbox starts by itself. */
static int add_services(const struct spec_request *request, const json_t *image, json_t *document,
                        struct error *err)
{
    const json_t *config = json_object_get(image, "config");
    AUTO_JSON *kept = json_pack(
        "{s:O*, s:O*, s:O*}", "Entrypoint", json_object_get(config, "Entrypoint"), "Cmd",
        json_object_get(config, "Cmd"), "Healthcheck", json_object_get(config, "Healthcheck"));
    AUTO_JSON *cleared = json_pack("[s]", ""); /* how an image drops its base's Entrypoint */

    if (json_equal(json_object_get(kept, "Entrypoint"), cleared))
        json_object_del(kept, "Entrypoint");

    AUTO_JSON *command = request->entrypoint ? image_command(kept, request->arguments) : NULL;

    if (command && json_array_size(command) == 0)
        return error_set(err, ERROR_INVALID,
                         "the image '%s' has no Entrypoint and no Cmd%s; put a command after --",
                         json_get_text(image, "name"),
                         json_is_object(config) ? "" : ", or needs to be imported again");
    return json_object_update_new(
        document, json_pack("{s:i, s:O*, s:O*}", "init", request->init, "image_config",
                            json_is_object(config) ? kept : NULL, "entrypoint", command));
}

int spec_build(const struct spec_request *request, const json_t *image, const json_t *kernel,
               struct spec *out, struct error *err)
{
    AUTO_JSON *env = json_deep_copy(json_object_get(image, "env"));
    AUTO_JSON *labels = json_object();
    uint64_t mounts_bytes = MAX(mounts_device_bytes(request->mounts), request->mounts_bytes);
    struct machine machine;
    uint64_t disk;

    json_object_update(env, request->env);
    json_object_update(labels, request->labels);
    if (choose_machine(request, &machine, &disk, err) < 0)
        return -1;
    if (json_object_get(kernel, "hardware"))
        machine.hardware = (int)json_get_int(kernel, "hardware");

    AUTO_JSON *document =
        json_pack("{s:s, s:s, s:s, s:s, s:s, s:s, s:s, s:i, s:I, s:I, s:I, s:s?, s:s?, s:O, s:O}",
                  "from", request->from, "image", json_get_text(image, "name"), "image_digest",
                  json_get_text(image, "digest"), "kernel", json_get_text(kernel, "name"),
                  "kernel_digest", json_get_text(kernel, "digest"), "vmm", machine.ops->name,
                  "accel", accel_name(machine.accel), "hardware", machine.hardware, "cpus",
                  (json_int_t)machine.cpus, "memory_bytes", (json_int_t)machine.memory_bytes,
                  "disk_bytes", (json_int_t)disk, "user", json_get_text(image, "user"), "cwd",
                  json_get_text(image, "cwd"), "env", env, "labels", labels);
    json_object_update_new(document, json_pack("{s:b, s:O*, s:s*}", "runtime_hooks",
                                               !request->no_runtime_hooks, "credentials",
                                               request->credentials, "modules_digest",
                                               json_get_text(kernel, "modules_digest")));
    if (json_get_int(image, "device_bytes"))
        json_object_set(document, "image_bytes", json_object_get(image, "device_bytes"));
    if (json_array_size(request->mounts) > 0)
        json_object_set(document, "mounts", request->mounts);
    if (mounts_bytes)
        json_object_set_new(document, "mounts_bytes", json_integer((json_int_t)mounts_bytes));
    json_object_set(document, "personal_cwd", json_boolean(json_get_flag(image, "personal_cwd")));
    rates_write(&request->rates, document);
    return add_services(request, image, document, err) < 0 ? -1 : spec_load(document, out, err);
}

int spec_load(json_t *document, struct spec *out, struct error *err)
{
    struct spec spec = {
        .disk_bytes = (uint64_t)json_get_int(document, "disk_bytes"),
        .from = json_get_text(document, "from"),
        .from_disk = json_get_text(document, "from_disk"),
        .image = json_get_text(document, "image"),
        .image_digest = json_get_text(document, "image_digest"),
        .kernel = json_get_text(document, "kernel"),
        .kernel_digest = json_get_text(document, "kernel_digest"),
        .modules_digest = json_get_text(document, "modules_digest"),
        .mounts = json_object_get(document, "mounts"),
        .user = json_get_text(document, "user"),
        .cwd = json_get_text(document, "cwd"),
        .personal_cwd = json_get_flag(document, "personal_cwd"),
        .runtime_hooks = json_get_flag(document, "runtime_hooks"),
    };
    int64_t cpus = json_get_int(document, "cpus");
    int64_t init = INIT_NONE;
    int64_t image_bytes = 0;
    int64_t mounts_bytes = 0;
    uint64_t memory = (uint64_t)json_get_int(document, "memory_bytes");

    if (json_field_map(document, "env", &spec.env, err) < 0 ||
        json_field_map(document, "labels", &spec.labels, err) < 0 ||
        json_field_texts(document, "credentials", &spec.credentials, err) < 0 ||
        json_field_int(document, "init", INIT_NONE, INIT_IF_PRESENT, &init, err) < 0 ||
        json_field_int(document, "image_bytes", 0, PMEM_MAX_BYTES, &image_bytes, err) < 0 ||
        json_field_int(document, "mounts_bytes", 0, PMEM_MAX_BYTES, &mounts_bytes, err) < 0 ||
        mounts_check(spec.mounts, err) < 0 ||
        json_field_object(document, "image_config", &spec.image_config, err) < 0 ||
        json_field_texts(document, "entrypoint", &spec.entrypoint, err) < 0 ||
        rates_read(document, &spec.rates, err) < 0 ||
        source_check_commands(spec.image_config, err) < 0 || spec_check_env(spec.env, err) < 0)
        return error_wrap(err, "the stored profile");
    if (cpus < 1 || cpus > VMM_MAX_CPUS || memory < MIN_MEMORY_BYTES ||
        memory > MAX_STORED_MEMORY_BYTES || spec.disk_bytes < MIN_DISK_BYTES ||
        spec.disk_bytes > MAX_DISK_BYTES || (memory | spec.disk_bytes) % MIB ||
        mounts_device_bytes(spec.mounts) > (uint64_t)mounts_bytes)
        return error_set(err, ERROR_DAMAGED, "the stored profile has sizes that are out of range");
    if (!spec.from || !spec.image || !spec.image_digest || !spec.kernel || !spec.kernel_digest ||
        !spec.env || !spec.labels ||
        (spec.modules_digest ? !digest_is_valid(spec.modules_digest)
                             : json_get_int(document, "hardware") == VMM_HARDWARE_MODULES))
        return error_set(err, ERROR_DAMAGED, "the stored profile is incomplete");
    if (machine_from_names(json_get_text(document, "vmm"), json_get_text(document, "accel"),
                           &spec.machine, err) < 0)
        return -1;
    spec.machine.hardware = (int)json_get_int(document, "hardware");
    spec.init = (enum init_mode)init;
    spec.machine.cpus = (int)cpus;
    spec.machine.memory_bytes = memory;
    spec.machine.pmem_bytes[PMEM_IMAGE] = pmem_round((uint64_t)image_bytes);
    spec.machine.pmem_bytes[PMEM_MOUNTS] = pmem_round((uint64_t)mounts_bytes);
    spec.document = json_incref(document);
    *out = spec;
    return 0;
}

json_t *spec_impersonal(const struct spec *spec)
{
    json_t *document = json_copy(spec->document);

    json_object_update_new(document,
                           json_pack("{s:{}, s:{}, s:[]}", "env", "labels", "credentials"));
    json_object_del(document, "entrypoint");
    json_object_del(document, "from_disk");
    rates_write(&(struct rates){ 0 }, document);
    return document;
}

void spec_copy(const struct spec *spec, struct spec *out)
{
    *out = *spec;
    json_incref(out->document);
}

void spec_clear(struct spec *spec)
{
    json_decref(spec->document);
    *spec = (struct spec){ 0 };
}
