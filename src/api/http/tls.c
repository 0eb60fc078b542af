#include "api/http/tls.h"

#include "base/file.h"
#include "base/openssl.h"

#include <fcntl.h>

enum { PEM_MAX_BYTES = 1024 * 1024 };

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
