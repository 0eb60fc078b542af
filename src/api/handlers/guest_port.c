#include "api/handlers/guest_port.h"

#include "agent/port.h"
#include "api/handlers/steps.h"
#include "api/handlers/views.h"
#include "api/http/proxy.h"
#include "template/interpreter.h"

struct guest_transport {
    struct transport transport;
    struct command port;
};

static struct command *port_of(struct transport *transport)
{
    return &((struct guest_transport *)transport)->port;
}

static int send_on(struct transport *transport, const void *data, size_t size, struct error *err)
{
    const struct request *request = transport->request;

    if (command_write(request->agent, port_of(transport)->pid, data, size, request->socket, err) ==
        0)
        return 0;
    return err->kind == ERROR_CONFLICT || err->kind == ERROR_NOT_FOUND ? 1 : -1;
}

static int receive_more(struct transport *transport, struct error *err)
{
    if (port_of(transport)->ended)
        return 0;
    return port_read(port_of(transport), transport->request->socket, transport->input, err) < 0 ? -1
                                                                                                : 1;
}

static void relay(struct transport *transport, int fd)
{
    port_relay(port_of(transport), transport->input, fd);
}

static int explain_bad_reply(struct transport *transport, struct error *err)
{
    return error_set(err, ERROR_NOT_RUNNING, "the server on port %d gave no proper HTTP response",
                     transport->request->guest_port);
}

static void close_port(struct transport *transport, bool whole)
{
    (void)whole;
    command_clear(port_of(transport));
    g_free(transport);
}

/* The code interpreter was started in the template, before the sandbox had its variables. */
static void add_environment(GString *head, const struct sandbox *sandbox)
{
    AUTO_JSON *variables = view_variables(sandbox);

    json_object_update(variables, sandbox->record.spec.env);

    g_autofree char *text = json_encode(variables, JSON_COMPACT);
    g_autofree char *encoded = g_base64_encode((const guchar *)text, strlen(text));
    g_string_append_printf(head, "Ramet-Environment: %s\r\n", encoded);
}

static int open_port(struct request *request, int port, struct error *err)
{
    struct guest_transport *guest = g_new0(struct guest_transport, 1);

    guest->transport = (struct transport){ .send = send_on,
                                           .receive = receive_more,
                                           .relay = relay,
                                           .explain_bad_reply = explain_bad_reply,
                                           .close = close_port };
    proxy_open(request, &guest->transport);

    return port_open(request->agent, port, request->socket, &guest->port, guest->transport.input,
                     err);
}

int guest_port_upgrade(struct request *request, int port, struct error *err)
{
    request->agent = sandbox_agent(request->sandbox, err);
    if (!request->agent || open_port(request, port, err) < 0)
        return -1;
    proxy_switch(request);
    return 0;
}

static int begin(struct request *request, struct error *err)
{
    /* ramet's own secrets are not the guest's business. */
    static const char *const withheld[] = { "x-api-key", "x-access-token", TRAFFIC_TOKEN_HEADER,
                                            NULL };

    if (request->proxy)
        return 0;

    g_autoptr(GString) head = proxy_head(request, withheld);
    if (interpreter_serves(&request->sandbox->record.spec, request->guest_port))
        add_environment(head, request->sandbox);
    return open_port(request, request->guest_port, err) < 0
               ? -1
               : proxy_begin(request, head, NULL, false, err);
}

static int receive(struct request *request, const void *data, size_t size, struct error *err)
{
    if (interpreter_serves(&request->sandbox->record.spec, request->guest_port))
        steps_keep_code(request, data, size);
    return begin(request, err) < 0 ? -1 : proxy_receive(request, data, size, err);
}

static int handle(struct request *request, struct error *err)
{
    steps_note_code(request);
    if (begin(request, err) < 0 || proxy_await(request, err) < 0)
        return -1;
    proxy_reply(request);
    return 0;
}

const struct route guest_port_route = { "*",     "a guest's port", PLANE_DATA, ROUTE_OWNER,
                                        FOR_ANY, handle,           receive };
