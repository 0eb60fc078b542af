#include "agent/maps.h"

#include "agent/runtimes.h"
#include "base/scope.h"
#include "proto/protocol.h"
#include "runtimes/table.h"

#include <ctype.h>
#include <string.h>

enum { PAGE_BYTES = 4096 };

/* A name matches up to its version or its suffix: "python" is python3.11, but not pythonic. */
static const struct {
    const char *name;
    uint32_t fact;
} names[] = {
    { "python", FACT_PYTHON },
    { "libpython", FACT_PYTHON },
    { "pypy", FACT_PYTHON },
    { "libpypy", FACT_PYTHON },
    { "mtrand", FACT_NUMPY },
    { "node", FACT_NODE },
    { "nodejs", FACT_NODE },
    { "libnode", FACT_NODE },
    { "ramet-openssl", FACT_PROVIDER },
    { "libcrypto", FACT_OPENSSL },
    { "libgnutls", FACT_OTHER_TLS },
    { "libfreebl", FACT_OTHER_TLS },
    { "libfreeblpriv", FACT_OTHER_TLS },
    { "libmbedcrypto", FACT_OTHER_TLS },
    { "libwolfssl", FACT_OTHER_TLS },
    { "libjvm", FACT_JVM },
    { "libtorch_cpu", FACT_TORCH },
    { "ruby", FACT_RUBY },
    { "libruby", FACT_RUBY },
    { "perl", FACT_PERL },
    { "libperl", FACT_PERL },
    { "bash", FACT_SHELL },
    { "zsh", FACT_SHELL },
    { "ksh", FACT_SHELL },
    { "mksh", FACT_SHELL },
    { "busybox", FACT_SHELL },
};

uint32_t maps_name_facts(const char *path)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    size_t length = 0;

    while (isalpha((unsigned char)name[length]) || name[length] == '_' ||
           (name[length] == '-' && strncmp(name, "ramet-", length + 1) == 0))
        length++;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (names[i].name[0] != name[0] || strncmp(names[i].name, name, length) != 0 ||
            names[i].name[length])
            continue;
        if (names[i].fact == FACT_OPENSSL && (strstr(name, ".so.1") || strstr(name, ".so.0")))
            return FACT_OLD_OPENSSL;
        return names[i].fact;
    }
    return 0;
}

/* "START-END rwxp OFFSET DEVICE INODE PATH" */
static void parse_line(const char *line, struct maps *out)
{
    const char *modes = strchr(line, ' ');

    if (!modes || strnlen(modes, 5) < 5)
        return;

    const char *path = strpbrk(modes, "/[");
    bool own_data = modes[2] == 'w' && modes[4] == 'p';
    if (path && modes[3] == 'x') {
        out->facts |= maps_name_facts(path);
    } else if (path && modes[4] == 's') {
        out->facts |= strcmp(path, SYSGENID_PATH) == 0 ? FACT_AWS_LC : 0;
    } else if (own_data && (!path || strcmp(path, TABLE_PATH) == 0)) {
        char *rest;
        uint64_t start = strtoull(line, &rest, 16);

        if (path)
            out->tables[out->tables[0] != 0] = start;
        else if (strtoull(rest + 1, NULL, 16) - start == PAGE_BYTES)
            out->has_lone_page = true;
    }
}

void maps_parse(char *text, struct maps *out)
{
    *out = (struct maps){ 0 };
    for (const char *line; (line = strsep(&text, "\n"));)
        parse_line(line, out);
}

int maps_count_wiped(const char *smaps)
{
    int count = 0;

    for (const char *flags = smaps; (flags = strstr(flags, "\nVmFlags:")); flags++) {
        size_t size = strcspn(flags + 1, "\n") + 1;

        count += memmem(flags, size, " wf", 3) && !memmem(flags, size, " dp", 3);
    }
    return count;
}
