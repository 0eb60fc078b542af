/* Prints what is installed beside ramet and must agree with it. It is not installed itself. */
#include "cli/commands.h"
#include "jail/apparmor.h"

static void print_roff(const char *text)
{
    for (; *text; text++) {
        if (*text == '-' || *text == '\\')
            fputs(*text == '-' ? "\\-" : "\\e", stdout);
        else
            putchar(*text);
    }
}

static void print_option(const struct option_spec *spec)
{
    fputs(".TP\n\\fB", stdout);
    if (spec->letter)
        printf("\\-%c, ", spec->letter);
    fputs("\\-\\-", stdout);
    print_roff(spec->name);
    fputs(spec->value ? "\\fR " : "\\fR", stdout);
    print_roff(spec->value ? spec->value : "");
    fputs("\n\\&", stdout);
    print_roff(spec->help);
    putchar('\n');
}

static void print_command(const struct cli_command *command)
{
    printf(".SS ramet %s ", command->name);
    print_roff(command->usage);
    putchar('\n');
    print_roff(command->summary);
    puts(".");
    for (size_t i = 0; i < COUNT_OF(command->options); i++)
        for (const struct option_spec *spec = command->options[i]; spec && spec->name; spec++)
            if (spec->help)
                print_option(spec);
}

/* Without an argument, the manual's section on commands. With a path, its AppArmor profile. */
int main(int argc, char **argv)
{
    g_autofree char *name = NULL;
    struct error err;
    g_autofree char *profile = argc > 1 ? apparmor_profile(argv[1], &name, &err) : NULL;

    if (argc > 1) {
        fputs(profile ? profile : err.message, profile ? stdout : stderr);
        return !profile;
    }
    for (size_t i = 0; commands[i]; i++)
        if (commands[i]->summary)
            print_command(commands[i]);
    return 0;
}
