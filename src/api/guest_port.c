#include "api/guest_port.h"

#include "api/passage.h"
#include "api/views.h"
#include "sandbox/port.h"
#include "template/interpreter.h"

struct to_guest {
    struct carrier carrier;
    struct command port;
};

static struct command *port_of(struct carrier *carrier)
{
    return &((struct to_guest *)carrier)->port;
}

static int send_on(struct carrier *carrier, const void *data, size_t size, struct error *err)
{
    const struct request *request = carrier->request;

    if (command_write(request->link, port_of(carrier)->pid, data, size, request->socket, err) == 0)
        return 0;
    return err->kind == ERROR_CONFLICT || err->kind == ERROR_NOT_FOUND ? 1 : -1;
}

static int receive_more(struct carrier *carrier, struct error *err)
{
    if (port_of(carrier)->ended)
        return 0;
    return port_read(port_of(carrier), carrier->request->socket, carrier->input, err) < 0 ? -1 : 1;
}

static void relay(struct carrier *carrier, int fd)
{
    port_relay(port_of(carrier), carrier->input, fd);
}

static int explain_nonsense(struct carrier *carrier, struct error *err)
{
    return error_set(err, ERROR_NOT_RUNNING, "the server on port %d gave no proper HTTP response",
                     carrier->request->guest_port);
}

static void close_port(struct carrier *carrier, bool whole)
{
    (void)whole;
    command_clear(port_of(carrier));
    g_free(carrier);
}

/* The code interpreter was started in the template, before the sandbox had its variables. */
static void add_environment(GString *head, const struct sandbox *sandbox)
{
    AUTO_JSON *variables = view_variables(sandbox);

    json_object_update(variables, sandbox->profile.env);

    g_autofree char *text = json_encode(variables, JSON_COMPACT);
    g_autofree char *encoded = g_base64_encode((const guchar *)text, strlen(text));
    g_string_append_printf(head, "Ramet-Environment: %s\r\n", encoded);
}

static int begin(struct request *request, struct error *err)
{
    /* ramet's own secrets are not the guest's business. */
    static const char *const withheld[] = { "x-api-key", "x-access-token", TRAFFIC_TOKEN_HEADER,
                                            NULL };

    if (request->passage)
        return 0;

    g_autoptr(GString) head = passage_head(request, withheld);
    struct to_guest *guest = g_new0(struct to_guest, 1);
    guest->carrier = (struct carrier){ .send = send_on,
                                       .receive = receive_more,
                                       .relay = relay,
                                       .explain_nonsense = explain_nonsense,
                                       .close = close_port };
    passage_open(request, &guest->carrier);
    if (interpreter_serves(&request->sandbox->profile, request->guest_port))
        add_environment(head, request->sandbox);
    if (sandbox_require_network(request->sandbox, err) < 0 ||
        port_open(request->link, request->guest_port, request->socket, &guest->port,
                  guest->carrier.input, err) < 0)
        return -1;
    return passage_begin(request, head, NULL, false, err);
}

static int receive(struct request *request, const void *data, size_t size, struct error *err)
{
    return begin(request, err) < 0 ? -1 : passage_receive(request, data, size, err);
}

static int handle(struct request *request, struct error *err)
{
    if (begin(request, err) < 0 || passage_await(request, err) < 0)
        return -1;
    passage_reply(request);
    return 0;
}

const struct route guest_port_route = { "*", "a guest's port", PLANE_DATA, handle, receive };
