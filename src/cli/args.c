#include "cli/args.h"

#include "base/text.h"

#include <getopt.h>
#include <stdio.h>

enum { MAX_OPTIONS = 48, FIRST_LONG_CODE = 256 };

struct grammar {
    const struct option_spec *specs[MAX_OPTIONS];
    struct option options[MAX_OPTIONS + 1];
    char letters[2 * MAX_OPTIONS + 2];
    int count;
};

static void build_grammar(const struct option_spec *const tables[ARGS_MAX_TABLES],
                          struct grammar *grammar)
{
    char *letter = grammar->letters;

    *letter++ = ':';
    for (int i = 0; i < ARGS_MAX_TABLES; i++) {
        for (const struct option_spec *spec = tables[i]; spec && spec->name; spec++) {
            g_assert(grammar->count < MAX_OPTIONS);
            grammar->options[grammar->count] = (struct option){
                .name = spec->name,
                .has_arg = spec->value ? required_argument : no_argument,
                .val = FIRST_LONG_CODE + grammar->count,
            };
            grammar->specs[grammar->count++] = spec;
            if (spec->letter)
                *letter++ = spec->letter;
            if (spec->letter && spec->value)
                *letter++ = ':';
        }
    }
}

static const struct option_spec *find_spec(const struct grammar *grammar, int code)
{
    for (int i = 0; i < grammar->count; i++)
        if (code == FIRST_LONG_CODE + i || (code && code == grammar->specs[i]->letter))
            return grammar->specs[i];
    return NULL;
}

static void store(struct args *args, const struct option_spec *spec, char *value)
{
    GArray *values = g_hash_table_lookup(args->values, spec->name);

    if (!values) {
        values = g_array_new(TRUE, FALSE, sizeof(char *));
        g_hash_table_insert(args->values, (char *)spec->name, values);
    }
    g_array_append_val(values, value);
}

static int take_option(const struct grammar *grammar, int code, char **argv, struct args *args,
                       struct error *err)
{
    const struct option_spec *spec = find_spec(grammar, code == ':' || code == '?' ? optopt : code);
    /* The option's own word is the last word read, unless that word was the option's value. */
    const char *word = argv[optind - (optarg && optarg == argv[optind - 1] ? 2 : 1)];

    if (spec && code == ':')
        return error_set(err, ERROR_INVALID, "--%s needs a value: %s", spec->name, spec->value);
    if (spec && code == '?')
        return error_set(err, ERROR_INVALID, "--%s takes no value", spec->name);
    if (!spec && optopt)
        return error_set(err, ERROR_INVALID, "unknown option -%c", optopt);
    /* getopt accepts abbreviations. We do not, since a new option could make them ambiguous. */
    if (!spec || (code >= FIRST_LONG_CODE && strcspn(word + 2, "=") != strlen(spec->name)))
        return error_set(err, ERROR_INVALID, "unknown option %.*s", (int)strcspn(word, "="), word);
    store(args, spec, optarg ? optarg : (char *)"");
    return 0;
}

static void free_values(void *values)
{
    g_array_unref(values);
}

int args_parse(int argc, char **argv, const struct option_spec *const tables[ARGS_MAX_TABLES],
               struct args *out, struct error *err)
{
    struct grammar grammar = { 0 };
    int before_rest = 1;

    *out = (struct args){ .values =
                              g_hash_table_new_full(g_str_hash, g_str_equal, NULL, free_values) };
    build_grammar(tables, &grammar);
    while (before_rest < argc && strcmp(argv[before_rest], "--") != 0)
        before_rest++;
    out->rest = before_rest < argc ? argv + before_rest + 1 : NULL;

    optind = opterr = 0;
    for (int code;
         (code = getopt_long(before_rest, argv, grammar.letters, grammar.options, NULL)) != -1;)
        if (take_option(&grammar, code, argv, out, err) < 0)
            return -1;
    out->words = argv + optind;
    out->word_count = before_rest - optind;
    return 0;
}

void args_clear(struct args *args)
{
    g_clear_pointer(&args->values, g_hash_table_unref);
}

void args_print_help(const struct option_spec *const tables[ARGS_MAX_TABLES])
{
    for (int i = 0; i < ARGS_MAX_TABLES; i++) {
        for (const struct option_spec *spec = tables[i]; spec && spec->name; spec++) {
            g_autofree char *name = g_strjoin(" ", spec->name, spec->value, NULL);
            char letter[] = { '-', spec->letter, ',', '\0' };

            if (spec->help)
                printf("  %3s --%-22s %s\n", spec->letter ? letter : "", name, spec->help);
        }
    }
}

const char *const *args_all(const struct args *args, const char *name)
{
    static const char *const none[] = { NULL };
    const GArray *values = g_hash_table_lookup(args->values, name);

    return values ? (const char *const *)(void *)values->data : none;
}

const char *args_text(const struct args *args, const char *name)
{
    const char *const *values = args_all(args, name);

    while (values[0] && values[1])
        values++;
    return values[0];
}

bool args_flag(const struct args *args, const char *name)
{
    return args_text(args, name);
}

int args_count(const struct args *args, const char *name, int64_t min, int64_t max, int64_t *out,
               struct error *err)
{
    const char *text = args_text(args, name);

    return text && text_parse_count(text, min, max, out, err) < 0 ? error_wrap(err, "--%s", name)
                                                                  : 0;
}

int args_size(const struct args *args, const char *name, uint64_t *out, struct error *err)
{
    const char *text = args_text(args, name);

    if (text && text_parse_size(text, out, err) < 0)
        return error_wrap(err, "--%s", name);
    return text && *out == 0 ? error_set(err, ERROR_INVALID, "--%s must be more than zero", name)
                             : 0;
}

int args_duration(const struct args *args, const char *name, int64_t *out, struct error *err)
{
    const char *text = args_text(args, name);

    return text && text_parse_duration(text, out, err) < 0 ? error_wrap(err, "--%s", name) : 0;
}
