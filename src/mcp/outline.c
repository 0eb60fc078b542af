#include "mcp/outline.h"

/* Returns whether the byte belongs to the outline. */
static bool step(struct outline *outline, char byte)
{
    size_t kept = outline->text[0] == '[' ? 2 : 1;

    if (outline->in_string) {
        outline->in_string = outline->escaped || byte != '"';
        outline->escaped = !outline->escaped && byte == '\\';
    } else if (byte == '{' || byte == '[') {
        return outline->depth++ <= kept;
    } else if (byte == '}' || byte == ']') {
        outline->depth -= outline->depth > 0;
    } else if (g_ascii_isspace(byte)) {
        return false;
    } else {
        outline->in_string = byte == '"';
    }
    return outline->depth <= kept;
}

void outline_add(struct outline *outline, const char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (step(outline, bytes[i]) && outline->size < sizeof(outline->text))
            outline->text[outline->size++] = bytes[i];
}

json_t *outline_parse(const struct outline *outline)
{
    return json_loadb(outline->text, outline->size, 0, NULL);
}
