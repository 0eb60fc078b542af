#include "template/plan.h"

#include "base/tenant.h"
#include "base/text.h"
#include "template/tags.h"

#define NAME_START G_CSET_A_2_Z G_CSET_a_2_z "_"

enum { STEPS_MAX = 500, COMMAND_MAX_BYTES = 100 * 1024 };
enum { DEPTH_MAX = 16, RESULT_MAX_BYTES = 128 * 1024 };

static const struct {
    const char *name;
    size_t least_arguments;
    size_t most_arguments;
} kinds[] = {
    [STEP_COPY] = { "COPY", 2, 4 },  [STEP_RUN] = { "RUN", 1, 2 },
    [STEP_ENV] = { "ENV", 2, 2000 }, [STEP_WORKDIR] = { "WORKDIR", 1, 1 },
    [STEP_USER] = { "USER", 1, 1 },
};

enum step_kind step_kind(const json_t *step)
{
    size_t i = 0;

    while (i < COUNT_OF(kinds) && g_strcmp0(kinds[i].name, json_get_text(step, "type")) != 0)
        i++;
    return (enum step_kind)i;
}

const char *step_argument(const json_t *step, size_t index)
{
    const char *text = json_string_value(json_array_get(json_object_get(step, "args"), index));

    return text ? text : "";
}

int plan_read_request(const json_t *body, const char *tenant, struct plan *plan, struct error *err)
{
    AUTO_JSON *all = json_array();
    const char *name = "";
    json_t *tags = NULL;
    int64_t memory_mib = 0;
    int64_t free_mib = 0;

    if (json_field_text(body, "alias", &name, err) < 0 ||
        json_field_text(body, "name", &name, err) < 0 ||
        json_field_texts(body, "tags", &tags, err) < 0 ||
        json_field_int(body, "cpuCount", 1, VMM_MAX_CPUS, &plan->cpus, err) < 0 ||
        json_field_int(body, "memoryMB", 1, INT32_MAX, &memory_mib, err) < 0 ||
        json_field_int(body, "minFreeDiskMb", 0, INT32_MAX, &free_mib, err) < 0)
        return -1;
    if (json_get_int(body, "maxCpuCount") > plan->cpus ||
        json_get_int(body, "maxMemoryMB") > memory_mib)
        return error_set(err, ERROR_UNSUPPORTED,
                         "ramet does not support maxCpuCount and maxMemoryMB: a sandbox keeps its "
                         "template's size");
    if (strchr(name, ':') || json_array_size(tags) == 0)
        json_array_append_new(all, json_string(strchr(name, ':') ? name : "default"));
    json_array_extend(all, tags);
    plan->id = text_random_uuid();
    plan->memory_bytes = memory_mib * (int64_t)MIB;
    plan->free_bytes = free_mib * (int64_t)MIB;
    plan->tenant = g_strdup(tenant);

    g_autofree char *stored = tenant_new_name(tenant, name);
    plan->names = tags_names(stored, all, err);
    return plan->names ? 0 : -1;
}

static int check_command(const char *command, struct error *err)
{
    if (command && strlen(command) > COMMAND_MAX_BYTES)
        return error_set(err, ERROR_INVALID, "a command may be %d bytes long", COMMAND_MAX_BYTES);
    return 0;
}

static int check_step(const json_t *step, struct error *err)
{
    enum step_kind kind = step_kind(step);
    json_t *arguments = NULL;
    const char *type = "";
    bool force;

    if (json_field_text(step, "type", &type, err) < 0 ||
        json_field_texts(step, "args", &arguments, err) < 0 ||
        json_field_flag(step, "force", &force, err) < 0)
        return -1;
    if (kind >= COUNT_OF(kinds))
        return error_set(
            err, ERROR_UNSUPPORTED,
            "ramet does not support the step '%.40s'; it has COPY, RUN, ENV, WORKDIR and USER",
            type);

    size_t count = json_array_size(arguments);
    if (count < kinds[kind].least_arguments || count > kinds[kind].most_arguments ||
        (kind == STEP_ENV && count % 2))
        return error_set(err, ERROR_INVALID, "%s cannot have %zu arguments", type, count);
    if (kind != STEP_RUN &&
        (!*step_argument(step, 0) || (kind == STEP_COPY && !*step_argument(step, 1))))
        return error_set(err, ERROR_INVALID, "%s has an empty argument", type);
    if (kind == STEP_COPY && !digest_is_valid(json_get_text(step, "filesHash")))
        return error_set(err, ERROR_INVALID, "COPY needs a filesHash of 64 hexadecimal digits");
    if (kind == STEP_COPY &&
        !g_regex_match_simple("^0*[0-7]{0,4}\\z", step_argument(step, 3), 0, 0))
        return error_set(err, ERROR_INVALID, "COPY's mode must be octal, such as 0644");
    return kind == STEP_RUN ? check_command(step_argument(step, 0), err) : 0;
}

/* An empty string reads as NULL. */
static int read_text(const json_t *body, const char *key, const char **out, struct error *err)
{
    *out = NULL;
    if (json_field_text(body, key, out, err) < 0)
        return -1;
    *out = *out && **out ? *out : NULL;
    return 0;
}

int plan_read_recipe(const json_t *body, struct plan *plan, struct error *err)
{
    json_t *steps = json_object_get(body, "steps");

    plan->login = NULL;
    plan->force = false;
    if (read_text(body, "fromImage", &plan->image, err) < 0 ||
        read_text(body, "fromTemplate", &plan->parent, err) < 0 ||
        read_text(body, "startCmd", &plan->start, err) < 0 ||
        read_text(body, "readyCmd", &plan->ready, err) < 0 ||
        json_field_map(body, "fromImageRegistry", &plan->login, err) < 0 ||
        json_field_flag(body, "force", &plan->force, err) < 0 ||
        risks_read_tolerance(body, &plan->tolerance, err) < 0 ||
        check_command(plan->start, err) < 0 || check_command(plan->ready, err) < 0)
        return -1;
    if (!plan->image == !plan->parent)
        return error_set(err, ERROR_INVALID, "give either fromImage or fromTemplate");
    if (plan->login && !json_get_text(plan->login, "username"))
        return error_set(err, ERROR_UNSUPPORTED,
                         "ramet logs in to registries by username and password alone; AWS and GCP "
                         "issue those too");
    if ((steps && !json_is_null(steps) && !json_is_array(steps)) ||
        json_array_size(steps) > STEPS_MAX)
        return error_set(err, ERROR_INVALID, "steps must be an array of up to %d", STEPS_MAX);
    plan->personal_cwd = true;
    for (size_t i = 0; i < json_array_size(steps); i++) {
        if (check_step(json_array_get(steps, i), err) < 0)
            return error_wrap(err, "step %zu", i + 1);
        plan->personal_cwd &= step_kind(json_array_get(steps, i)) != STEP_WORKDIR;
    }
    plan->steps = steps;
    return 0;
}

void plan_clear(struct plan *plan)
{
    g_free(plan->id);
    g_free(plan->tenant);
    json_decref(plan->names);
}

struct expansion {
    const char *at;
    const json_t *variables;
    GString *out;
    struct error *err;
};

static int expand_until(struct expansion *expansion, char end, int depth);

/* Consumes a variable's name. Returns the variable's value, or NULL if it is not set. */
static const char *read_name(struct expansion *expansion)
{
    g_autofree char *name =
        g_strndup(expansion->at, strspn(expansion->at, NAME_START G_CSET_DIGITS));

    expansion->at += strlen(name);
    return json_get_text(expansion->variables, name);
}

/* Expands one ${...}, starting just after the opening brace. */
static int expand_braces(struct expansion *expansion, int depth)
{
    const char *start = expansion->at;
    const char *value = read_name(expansion);
    bool named = expansion->at > start;
    bool colon = *expansion->at == ':';
    char operation = expansion->at[colon];
    size_t before = expansion->out->len;

    if (!named || !(operation == '-' || operation == '+' || (operation == '}' && !colon)))
        return error_set(
            expansion->err, ERROR_UNSUPPORTED,
            "ramet cannot expand '${%.40s'; it has ${NAME}, ${NAME:-WORD} and ${NAME:+WORD}",
            start);
    expansion->at += colon + (operation != '}');
    if (expand_until(expansion, '}', depth + 1) < 0)
        return -1;
    expansion->at++;

    bool set = value && (!colon || *value);
    if (operation == '+' ? !set : set)
        g_string_truncate(expansion->out, before);
    if (operation != '+' && set)
        g_string_append(expansion->out, value);
    return 0;
}

static int expand_until(struct expansion *expansion, char end, int depth)
{
    if (depth > DEPTH_MAX)
        return error_set(expansion->err, ERROR_INVALID, "variables are nested more than %d deep",
                         DEPTH_MAX);
    while (*expansion->at != end) {
        const char *at = expansion->at++;

        if (!*at)
            return error_set(expansion->err, ERROR_INVALID, "a ${ has no }");
        if (at[0] == '$' && at[1] == '{') {
            expansion->at++;
            if (expand_braces(expansion, depth) < 0)
                return -1;
        } else if (at[0] == '$' && at[1] && strchr(NAME_START, at[1])) {
            const char *value = read_name(expansion);

            g_string_append(expansion->out, value ? value : "");
        } else {
            g_string_append_c(expansion->out,
                              at[0] == '\\' && at[1] == '$' ? *expansion->at++ : *at);
        }
        if (expansion->out->len > RESULT_MAX_BYTES)
            return error_set(expansion->err, ERROR_INVALID, "a value may be %d bytes long",
                             RESULT_MAX_BYTES);
    }
    return 0;
}

char *expand_variables(const char *text, const json_t *variables, struct error *err)
{
    g_autoptr(GString) out = g_string_new(NULL);
    struct expansion expansion = { .at = text, .variables = variables, .out = out, .err = err };

    return expand_until(&expansion, '\0', 0) < 0 ? NULL : g_string_free(TAKE(out), FALSE);
}
