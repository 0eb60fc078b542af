#include "api/handlers/steps.h"

#include "history/journal.h"

enum { BODY_MAX_BYTES = 1024 * 1024, LANGUAGE_MAX_BYTES = 32 };

int steps_note_file(const struct request *request, struct file_call call, int result,
                    const struct error *err)
{
    const char *user = call.user ? call.user : request->sandbox->record.spec.user;
    json_t *step = json_pack("{s:s, s:o, s:o, s:n, s:o}", "operation", call.operation, "path",
                             json_text(call.path), "user", json_text(user ? user : ""), "bytes",
                             "error", json_text(result < 0 ? err->message : NULL));

    json_object_update_new(step, call.details);
    journal_note(request->sandbox->journal, STEP_FILE, step);
    return result;
}

static void free_body(void *body)
{
    g_byte_array_unref(body);
}

void steps_keep_code(struct request *request, const void *data, size_t size)
{
    if (strcmp(request->method, "POST") != 0 || strcmp(request->target, "/execute") != 0)
        return;
    if (!request->state) {
        request->state = g_byte_array_new();
        request->free_state = free_body;
    }

    GByteArray *body = request->state;
    g_byte_array_append(body, data, (guint)MIN(size, BODY_MAX_BYTES - body->len));
}

/* Of a body that is too long, nothing is kept: its variables may be in the part that was cut. */
void steps_note_code(const struct request *request)
{
    const GByteArray *body = request->state;
    struct error ignored;

    if (!body)
        return;

    AUTO_JSON *fields = json_decode_object(body->data, body->len, &ignored);
    const char *language = json_get_text(fields, "language");
    journal_hide_variables(request->sandbox->journal, json_object_get(fields, "env_vars"));
    journal_note(request->sandbox->journal, STEP_CODE,
                 json_pack("{s:s?, s:s?}", "language",
                           language && strlen(language) <= LANGUAGE_MAX_BYTES ? language : NULL,
                           "code", json_get_text(fields, "code")));
}
