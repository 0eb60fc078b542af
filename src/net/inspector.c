#include "net/inspector.h"

#include "net/sni.h"

#define DENIED_NAME "not an allowed name"
#define SSH_BANNER "SSH-"

enum { TLS_LOWEST_TYPE = 0x14, TLS_HIGHEST_TYPE = 0x18 };

static void move(GByteArray *input, size_t size, GByteArray *output)
{
    g_byte_array_append(output, input->data, (guint)size);
    g_byte_array_remove_range(input, 0, (guint)size);
}

/* Whether no server could take it for HTTP or TLS. 0 if that is not yet clear. */
static int is_other(const GByteArray *input)
{
    uint8_t first = input->data[0];

    if (memcmp(input->data, SSH_BANNER, MIN(input->len, strlen(SSH_BANNER))) == 0)
        return input->len >= strlen(SSH_BANNER);
    return g_ascii_isalpha(first) || g_ascii_isspace(first) ||
                   (first >= TLS_LOWEST_TYPE && first <= TLS_HIGHEST_TYPE)
               ? -1
               : 1;
}

static const char *classify(struct inspector *inspector, const GByteArray *input)
{
    char name[POLICY_NAME_BYTES];
    int other = inspector->may_be_other ? is_other(input) : -1;

    inspector->is_tls = input->data[0] == SNI_FIRST_BYTE && !inspector->proxy_headers;
    if (other >= 0) {
        inspector->state = other ? INSPECT_NOTHING : INSPECT_FIRST;
        return NULL;
    }
    if (!inspector->is_tls) {
        inspector->state = INSPECT_HTTP;
        return g_ascii_isalpha(input->data[0]) ? NULL : "it is neither HTTP nor TLS";
    }

    int found = sni_parse(input->data, input->len, name);
    if (found <= 0)
        return found < 0 ? "its TLS hello shows no name" : NULL;
    inspector->state = INSPECT_NOTHING;
    return inspector->allows(inspector->data, name) ? NULL : DENIED_NAME;
}

static void rewrite_for_proxy(const struct inspector *inspector, const struct http_head *head,
                              const char *host, GByteArray *output)
{
    g_autoptr(GString) text = g_string_new(NULL);

    g_string_printf(text, "%s http://%s%s %s\r\n%s", head->words[0], host, head->words[1],
                    head->words[2], inspector->proxy_headers);
    for (const struct http_header *header = head->headers; header < head->headers + head->count;
         header++)
        if (g_ascii_strcasecmp(header->name, "proxy-authorization") != 0)
            g_string_append_printf(text, "%s: %s\r\n", header->name, header->value);
    g_string_append(text, "\r\n");
    g_byte_array_append(output, (const uint8_t *)text->str, (guint)text->len);
}

/* Leaves `input` as it is if the head is not whole yet. */
static const char *pass_head(struct inspector *inspector, GByteArray *input, GByteArray *output)
{
    AUTO(http_head_clear) struct http_head head = { 0 };
    ssize_t size = http_parse_head(input->data, input->len, &head);

    if (size == 0)
        return NULL;
    if (size < 0 || !http_is_plain_request(&head) ||
        !http_body_begin(&inspector->body, &head, true))
        return "it is no plain HTTP request";

    const char *value = http_header(&head, "host");
    size_t length = value ? strcspn(value, ":") : 0;
    const char *port = value && value[length] ? value + length + 1 : "";
    g_autofree char *host = g_strndup(value, length);
    char name[POLICY_NAME_BYTES];
    if (!host || port[strspn(port, G_CSET_DIGITS)])
        return "its request names no one host";

    bool is_name = policy_normalise_name(host, length, name);
    if (!inspector->allows(inspector->data, is_name ? name : host))
        return DENIED_NAME;
    if (!inspector->proxy_headers) {
        move(input, (size_t)size, output);
        return NULL;
    }
    rewrite_for_proxy(inspector, &head, host, output);
    g_byte_array_remove_range(input, 0, (guint)size);
    return NULL;
}

const char *inspector_pass(struct inspector *inspector, GByteArray *input, GByteArray *output)
{
    const char *why =
        input->len > 0 && inspector->state == INSPECT_FIRST ? classify(inspector, input) : NULL;

    if (!why && inspector->state == INSPECT_NOTHING)
        move(input, input->len, output);
    for (guint before = 0;
         !why && inspector->state == INSPECT_HTTP && input->len > 0 && input->len != before;) {
        before = input->len;
        if (inspector->body.state == BODY_DONE) {
            why = pass_head(inspector, input, output);
            continue;
        }

        ssize_t size = http_body_next(&inspector->body, input->data, input->len);
        if (size < 0)
            return "its body is framed wrongly";
        move(input, (size_t)size, output);
    }
    return why;
}
