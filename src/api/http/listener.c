#include "api/http/listener.h"

#include "artifacts/api_keys.h"
#include "base/file.h"
#include "base/openssl.h"
#include "base/scope.h"
#include "base/socket.h"
#include "base/text.h"
#include "config/home.h"

#include <fcntl.h>
#include <netdb.h>
#include <sys/stat.h>

#define UNIX_PREFIX "unix:"

enum { PEM_MAX_BYTES = 1024 * 1024, API_KEY_MIN_LENGTH = 16, API_KEY_MAX_BYTES = 4096 };

DEFINE_CLEANUP(struct addrinfo *, freeaddrinfo)

static char *read_text(const char *path, struct error *err)
{
    g_autoptr(GBytes) file = file_read(AT_FDCWD, path, PEM_MAX_BYTES, err);

    return file ? g_strdup(g_bytes_get_data(file, NULL)) : NULL;
}

int tls_load(const char *certificate_path, const char *key_path, struct tls *out, struct error *err)
{
    if (!certificate_path || !key_path)
        return error_set(err, ERROR_INVALID, "TLS needs both a certificate and its key");
    if (!(out->certificate = read_text(certificate_path, err)) ||
        !(out->key = read_text(key_path, err)))
        return -1;

    AUTO(BIO_freep) BIO *certificate_text = BIO_new_mem_buf(out->certificate, -1);
    AUTO(BIO_freep) BIO *key_text = BIO_new_mem_buf(out->key, -1);
    AUTO(X509_freep) X509 *certificate = PEM_read_bio_X509(certificate_text, NULL, NULL, "");
    AUTO(EVP_PKEY_freep) EVP_PKEY *key = PEM_read_bio_PrivateKey(key_text, NULL, NULL, "");
    if (!certificate)
        return error_set(err, ERROR_INVALID, "%s holds no PEM certificate", certificate_path);
    if (!key)
        return error_set(err, ERROR_INVALID, "%s holds no PEM key without a passphrase", key_path);
    if (X509_check_private_key(certificate, key) != 1)
        return error_set(err, ERROR_INVALID, "%s is not the key of the first certificate in %s",
                         key_path, certificate_path);
    return 0;
}

void tls_clear(struct tls *tls)
{
    g_clear_pointer(&tls->certificate, g_free);
    g_clear_pointer(&tls->key, g_free);
}

int listener_parse(const char *address, struct listener *out, struct error *err)
{
    const char *colon = strrchr(address, ':');
    int64_t port;

    if (g_str_has_prefix(address, UNIX_PREFIX)) {
        if (socket_check_path(address + strlen(UNIX_PREFIX), err) < 0)
            return -1;
        out->path = g_strdup(address + strlen(UNIX_PREFIX));
        return 0;
    }
    if (!colon && !g_ascii_isdigit(address[0]))
        return error_set(err, ERROR_INVALID,
                         "'%s' is neither PORT, HOST:PORT, as in 127.0.0.1:7070, nor unix:PATH",
                         address);
    if (text_parse_count(colon ? colon + 1 : address, 0, PORT_MAX, &port, err) < 0)
        return error_wrap(err, "the port");

    bool bracketed = colon && address[0] == '[' && colon[-1] == ']';
    out->host =
        colon && colon > address
            ? g_strndup(address + bracketed, (size_t)(colon - address) - (bracketed ? 2 : 0))
            : g_strdup("127.0.0.1");
    out->port = g_strdup_printf("%ld", port);
    return 0;
}

static int open_unix(struct listener *listener, char **url, struct error *err)
{
    AUTO(closep) int other = socket_connect(AT_FDCWD, listener->path, err);
    struct stat status;

    /* Only a socket that nobody answers on is ours to replace. */
    if (other < 0 && err->errnum == ECONNREFUSED && lstat(listener->path, &status) == 0 &&
        S_ISSOCK(status.st_mode))
        unlink(listener->path);

    int fd = socket_listen(AT_FDCWD, listener->path, err);
    listener->bound = fd >= 0;
    *url = g_strconcat(UNIX_PREFIX, listener->path, NULL);
    return fd;
}

static int open_tcp(const struct listener *listener, char **url, struct error *err)
{
    const struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV };
    AUTO(freeaddrinfop) struct addrinfo *found = NULL;
    int problem = getaddrinfo(listener->host, listener->port, &hints, &found);
    struct sockaddr_storage actual;
    socklen_t size = sizeof(actual);
    char host[NI_MAXHOST];
    char port[NI_MAXSERV];
    const int on = 1;

    if (problem)
        return error_set(err, ERROR_INVALID, "listen on %s: %s", listener->host,
                         gai_strerror(problem));

    AUTO(closep) int fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0 ||
        bind(fd, found->ai_addr, found->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, (struct sockaddr *)&actual, &size) < 0 ||
        getnameinfo((struct sockaddr *)&actual, size, host, sizeof(host), port, sizeof(port),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return error_sys(err, errno, "listen on %s:%s", listener->host, listener->port);
    *url = g_strdup_printf(found->ai_family == AF_INET6 ? "%s://[%s]:%s" : "%s://%s:%s",
                           listener->tls.key ? "https" : "http", host, port);
    return take_fd(&fd);
}

int listener_open(struct listener *listener, char **url, struct error *err)
{
    return listener->path ? open_unix(listener, url, err) : open_tcp(listener, url, err);
}

void listener_clear(struct listener *listener)
{
    if (listener->bound)
        unlink(listener->path);
    g_free(listener->path);
    g_free(listener->host);
    g_free(listener->port);
    tls_clear(&listener->tls);
}

int listener_make_api_key(int home_dir, const char *digits, struct error *err)
{
    g_autofree char *random = text_random_hex(32);
    g_autofree char *fresh = g_strconcat(API_KEY_PREFIX, digits ? digits : random, "\n", NULL);

    if (file_write(home_dir, HOME_API_KEY, fresh, strlen(fresh), true, err) < 0 &&
        err->errnum != EEXIST)
        return -1;
    return 0;
}

char *listener_api_key(int home_dir, struct error *err)
{
    g_autoptr(GBytes) file = file_read(home_dir, HOME_API_KEY, API_KEY_MAX_BYTES, err);
    g_auto(GStrv) lines = file ? text_lines(file, err) : NULL;
    if (lines && lines[0] && strlen(lines[0]) >= API_KEY_MIN_LENGTH)
        return g_strdup(lines[0]);
    if (file)
        error_set(err, ERROR_INVALID,
                  "the key in " HOME_API_KEY " is shorter than %d characters; remove the file to "
                  "get a new one",
                  API_KEY_MIN_LENGTH);
    return NULL;
}

char *listener_loopback_key(const char *api_key)
{
    g_autofree char *text = g_strconcat("ramet env ", api_key, NULL);

    return g_strconcat(API_KEY_PREFIX, digest_of(text, strlen(text)).hex, NULL);
}
