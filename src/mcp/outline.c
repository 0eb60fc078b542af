#include "mcp/outline.h"

/* Returns whether the byte belongs to the outline. */
static bool step(struct outline *outline, char byte)
{
    if (outline->in_string) {
        outline->in_string = outline->escaped || byte != '"';
        outline->escaped = !outline->escaped && byte == '\\';
    } else if (byte == '{' || byte == '[') {
        return outline->depth++ <= 1;
    } else if (byte == '}' || byte == ']') {
        outline->depth -= outline->depth > 0;
    } else if (g_ascii_isspace(byte)) {
        return false;
    } else {
        outline->in_string = byte == '"';
    }
    return outline->depth <= 1;
}

void outline_add(struct outline *outline, const char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (step(outline, bytes[i]) && outline->size < sizeof(outline->text))
            outline->text[outline->size++] = bytes[i];
}

json_t *outline_parse(const struct outline *outline)
{
    struct error ignored;

    return json_decode_object(outline->text, outline->size, &ignored);
}
