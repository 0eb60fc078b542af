#include "api/guest_port.h"

#include "api/passage.h"
#include "api/routes.h"
#include "api/views.h"
#include "base/text.h"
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

static int open_port(struct request *request, int port, struct error *err)
{
    struct to_guest *guest = g_new0(struct to_guest, 1);

    guest->carrier = (struct carrier){ .send = send_on,
                                       .receive = receive_more,
                                       .relay = relay,
                                       .explain_nonsense = explain_nonsense,
                                       .close = close_port };
    passage_open(request, &guest->carrier);
    if (sandbox_require_network(request->sandbox, err) < 0)
        return -1;
    return port_open(request->link, port, request->socket, &guest->port, guest->carrier.input, err);
}

int handle_link_port(struct request *request, struct error *err)
{
    int64_t port;

    if (!request_sandbox(request, err) ||
        text_parse_count(request->second_parameter, 1, PORT_MAX, &port, err) < 0)
        return -1;
    request->link = sandbox_link(request->sandbox, err);
    if (!request->link || open_port(request, (int)port, err) < 0)
        return -1;
    passage_switch(request);
    return 0;
}

static int begin(struct request *request, struct error *err)
{
    /* ramet's own secrets are not the guest's business. */
    static const char *const withheld[] = { "x-api-key", "x-access-token", TRAFFIC_TOKEN_HEADER,
                                            NULL };

    if (request->passage)
        return 0;

    g_autoptr(GString) head = passage_head(request, withheld);
    if (interpreter_serves(&request->sandbox->profile, request->guest_port))
        add_environment(head, request->sandbox);
    return open_port(request, request->guest_port, err) < 0
               ? -1
               : passage_begin(request, head, NULL, false, err);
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
