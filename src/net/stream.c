#include "net/stream.h"

#include "base/wait.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/socket.h>

enum { HANDSHAKE_TIMEOUT_MS = 30 * 1000 };

DEFINE_CLEANUP(SSL_CTX *, SSL_CTX_free)

void stream_clear(struct stream *stream)
{
    SSL_free(stream->tls);
    *stream = (struct stream){ .fd = -1 };
}

/* Many servers end a response by closing without TLS's alert, so that counts as an end. */
static SSL_CTX *context_new(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);

    if (!context)
        return NULL;
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context,
                        SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_read_ahead(context, true);
    return context;
}

static int failed(const struct stream *stream, struct error *err)
{
    long verified = stream->tls ? SSL_get_verify_result(stream->tls) : X509_V_OK;
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());

    if (verified != X509_V_OK)
        return error_set(err, ERROR_UNAVAILABLE, "its certificate is refused: %s",
                         X509_verify_cert_error_string(verified));
    return error_set(err, ERROR_UNAVAILABLE, "TLS: %s", reason ? reason : "the connection ended");
}

/* Returns the poll events that an unsuccessful call waits for, or 0 if it has failed for good. */
static short events_after(const struct stream *stream, int result)
{
    int error = SSL_get_error(stream->tls, result);

    return (short)(error == SSL_ERROR_WANT_READ    ? POLLIN
                   : error == SSL_ERROR_WANT_WRITE ? POLLOUT
                                                   : 0);
}

static int shake_hands(struct stream *stream, struct error *err)
{
    const struct wait wait = wait_for_ms(HANDSHAKE_TIMEOUT_MS);

    ERR_clear_error();
    for (int result; (result = SSL_do_handshake(stream->tls)) != 1;) {
        short events = events_after(stream, result);

        if (!events)
            return failed(stream, err);
        /* The bytes that were read ahead are used up, and the rest comes from the socket. */
        if (events == POLLIN && SSL_get_rfd(stream->tls) < 0 &&
            !SSL_set_rfd(stream->tls, stream->fd))
            return failed(stream, err);
        if (wait_fd(wait, stream->fd, events, err) < 0)
            return error_wrap(err, "TLS");
    }
    return 0;
}

int stream_accept_tls(struct stream *stream, const struct certificate *authority, const char *host,
                      const GByteArray *hello, struct error *err)
{
    AUTO(SSL_CTX_freep) SSL_CTX *context = context_new(TLS_server_method());
    AUTO(certificate_clear) struct certificate own = { 0 };

    if (certificate_issue(authority, host, &own, err) < 0)
        return -1;
    stream->tls = context ? SSL_new(context) : NULL;
    if (!stream->tls || !SSL_use_cert_and_key(stream->tls, own.x509, own.key, NULL, true) ||
        !SSL_set_wfd(stream->tls, stream->fd))
        return failed(stream, err);

    BIO *ahead = BIO_new(BIO_s_mem());
    SSL_set0_rbio(stream->tls, ahead);
    if (!ahead || BIO_write(ahead, hello->data, (int)hello->len) <= 0)
        return failed(stream, err);
    SSL_set_accept_state(stream->tls);
    return shake_hands(stream, err);
}

/* Reading the system's authorities takes tens of milliseconds, so all connections share them. */
static void *read_system_authorities(void *unused G_GNUC_UNUSED)
{
    SSL_CTX *context = context_new(TLS_client_method());

    if (context)
        SSL_CTX_set_default_verify_paths(context);
    return context;
}

int stream_connect_tls(struct stream *stream, const char *host, const char *ca_file,
                       struct error *err)
{
    static GOnce system = G_ONCE_INIT;
    AUTO(SSL_CTX_freep) SSL_CTX *own = ca_file ? context_new(TLS_client_method()) : NULL;
    SSL_CTX *context = ca_file ? own : g_once(&system, read_system_authorities, NULL);

    if (own && !SSL_CTX_load_verify_file(own, ca_file))
        return error_set(err, ERROR_UNAVAILABLE, "no certificate can be read from the ca_file");
    stream->tls = context ? SSL_new(context) : NULL;
    if (!stream->tls || !SSL_set_fd(stream->tls, stream->fd) || !SSL_set1_host(stream->tls, host) ||
        (!g_hostname_is_ip_address(host) && !SSL_set_tlsext_host_name(stream->tls, host)))
        return failed(stream, err);
    SSL_set_verify(stream->tls, SSL_VERIFY_PEER, NULL);
    SSL_set_hostflags(stream->tls, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    X509_VERIFY_PARAM_set_flags(SSL_get0_param(stream->tls), X509_V_FLAG_PARTIAL_CHAIN);
    SSL_set_connect_state(stream->tls);
    return shake_hands(stream, err);
}

/* Returns the bytes read. If there are none, sets either `*events` or the stream's state. */
static size_t read_once(struct stream *stream, uint8_t *data, size_t size, short *events)
{
    ERR_clear_error();

    ssize_t count = stream->tls ? SSL_read(stream->tls, data, (int)size)
                                : recv(stream->fd, data, size, MSG_DONTWAIT);
    if (count > 0)
        return (size_t)count;
    if (stream->tls)
        *events = events_after(stream, (int)count);
    else if (count < 0 && errno == EAGAIN)
        *events = POLLIN;
    if (*events)
        return 0;

    bool ended =
        stream->tls ? SSL_get_error(stream->tls, (int)count) == SSL_ERROR_ZERO_RETURN : count == 0;
    stream->state = ended ? STREAM_ENDED : STREAM_BROKEN;
    return 0;
}

ssize_t stream_read(struct stream *stream, GByteArray *buffer, size_t most)
{
    guint before = buffer->len;
    size_t total = 0;
    short events = 0;

    g_byte_array_set_size(buffer, before + (guint)most);
    while (total < most && !events && stream->state == STREAM_OPEN)
        total += read_once(stream, buffer->data + before + total, most - total, &events);
    g_byte_array_set_size(buffer, before + (guint)total);
    if (total > 0)
        return (ssize_t)total;
    stream->awaited = (short)(stream->awaited | events);
    return events ? 0 : -1;
}

ssize_t stream_write(struct stream *stream, GByteArray *buffer)
{
    size_t total = 0;

    while (total < buffer->len) {
        const uint8_t *data = buffer->data + total;
        size_t size = buffer->len - total;

        ERR_clear_error();

        ssize_t count = stream->tls ? SSL_write(stream->tls, data, (int)size)
                                    : send(stream->fd, data, size, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (count > 0) {
            total += (size_t)count;
            continue;
        }

        int events = stream->tls ? events_after(stream, (int)count) : errno == EAGAIN ? POLLOUT : 0;
        if (!events)
            return -1;
        stream->awaited = (short)(stream->awaited | events);
        break;
    }
    g_byte_array_remove_range(buffer, 0, (guint)total);
    return (ssize_t)total;
}

void stream_finish(struct stream *stream)
{
    if (stream->tls && stream->state != STREAM_BROKEN && SSL_is_init_finished(stream->tls))
        SSL_shutdown(stream->tls);
    shutdown(stream->fd, SHUT_WR);
}
