#include "base/certificate.h"

#include "base/io.h"
#include "base/openssl.h"

#include <glib.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdbool.h>

#define NO_EXPIRY "99991231235959Z" /* RFC 5280, 4.1.2.5 */

/* A certificate is valid from the day before it is made, for clocks that are behind. */
enum { DAY_S = 24 * 60 * 60, ISSUED_DAYS = 30 };

DEFINE_CLEANUP(GENERAL_NAMES *, GENERAL_NAMES_free)
DEFINE_CLEANUP(X509_EXTENSION *, X509_EXTENSION_free)

void certificate_clear(struct certificate *certificate)
{
    g_clear_pointer(&certificate->x509, X509_free);
    g_clear_pointer(&certificate->key, EVP_PKEY_free);
}

void certificate_pem_clear(struct certificate_pem *pem)
{
    g_clear_pointer(&pem->certificate, g_free);
    g_clear_pointer(&pem->key, g_free);
}

static int failed(const char *what, struct error *err)
{
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());

    ERR_clear_error();
    return error_set(err, ERROR_INTERNAL, "%s: %s", what, reason ? reason : "OpenSSL failed");
}

static bool add_extension(X509 *x509, X509 *issuer, int nid, const char *value)
{
    X509V3_CTX context = { 0 };

    X509V3_set_ctx(&context, issuer, x509, NULL, NULL, 0);

    AUTO(X509_EXTENSION_freep)
    X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, nid, value);
    return extension && X509_add_ext(x509, extension, -1);
}

/* Strict verifiers, such as Python's since 3.13, need the keys' identifiers and usages. */
static bool begin(struct certificate *out, const char *name, X509 *issuer)
{
    uint64_t serial;

    io_random(&serial, sizeof(serial));
    out->key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    out->x509 = X509_new();

    X509 *x509 = out->x509;
    issuer = issuer ? issuer : x509;
    return out->key && x509 && X509_set_version(x509, X509_VERSION_3) &&
           ASN1_INTEGER_set_uint64(X509_get_serialNumber(x509), serial | 1) &&
           X509_NAME_add_entry_by_txt(X509_get_subject_name(x509), "CN", MBSTRING_UTF8,
                                      (const uint8_t *)name, -1, -1, 0) &&
           X509_set_issuer_name(x509, X509_get_subject_name(issuer)) &&
           X509_gmtime_adj(X509_getm_notBefore(x509), -DAY_S) &&
           ASN1_TIME_set_string(X509_getm_notAfter(x509), NO_EXPIRY) &&
           X509_set_pubkey(x509, out->key) &&
           add_extension(x509, issuer, NID_subject_key_identifier, "hash") &&
           add_extension(x509, issuer, NID_authority_key_identifier, "keyid:always");
}

static bool begin_server(struct certificate *out, const char *const *hosts, X509 *issuer)
{
    AUTO(GENERAL_NAMES_freep) GENERAL_NAMES *names = GENERAL_NAMES_new();

    for (; names && *hosts; hosts++) {
        int type = g_hostname_is_ip_address(*hosts) ? GEN_IPADD : GEN_DNS;
        GENERAL_NAME *name = a2i_GENERAL_NAME(NULL, NULL, NULL, type, *hosts, 0);

        if (!name || !sk_GENERAL_NAME_push(names, name))
            return false;
    }
    return names && begin(out, "ramet", issuer) &&
           X509_add1_ext_i2d(out->x509, NID_subject_alt_name, names, 0, X509V3_ADD_DEFAULT) > 0 &&
           add_extension(out->x509, issuer, NID_basic_constraints, "critical,CA:FALSE") &&
           add_extension(out->x509, issuer, NID_key_usage, "critical,digitalSignature") &&
           add_extension(out->x509, issuer, NID_ext_key_usage, "serverAuth");
}

static char *text_of(BIO *bio)
{
    char *data = NULL;
    long size = BIO_get_mem_data(bio, &data);

    return g_strndup(data, (size_t)size);
}

char *certificate_public_text(const struct certificate *certificate, struct error *err)
{
    AUTO(BIO_freep) BIO *bio = BIO_new(BIO_s_mem());

    if (bio && PEM_write_bio_X509(bio, certificate->x509))
        return text_of(bio);
    failed("write a certificate", err);
    return NULL;
}

static int sign(const struct certificate *made, const struct certificate *issuer,
                struct certificate_pem *out, struct error *err)
{
    AUTO(BIO_freep) BIO *key = BIO_new(BIO_s_mem());

    if (!key || !X509_sign(made->x509, issuer->key, EVP_sha256()) ||
        !PEM_write_bio_PrivateKey(key, made->key, NULL, NULL, 0, NULL, NULL))
        return failed("sign a certificate", err);

    char *text = certificate_public_text(made, err);
    if (text)
        *out = (struct certificate_pem){ text, text_of(key) };
    return text ? 0 : -1;
}

int certificate_issue_lasting(const struct certificate *authority, const char *const *hosts,
                              struct certificate_pem *out, struct error *err)
{
    AUTO(certificate_clear) struct certificate made = { 0 };

    return begin_server(&made, hosts, authority->x509) ? sign(&made, authority, out, err)
                                                       : failed("make a certificate", err);
}

int certificate_authority(const char *name, struct certificate_pem *out, struct error *err)
{
    AUTO(certificate_clear) struct certificate made = { 0 };

    if (!begin(&made, name, NULL) ||
        !add_extension(made.x509, NULL, NID_basic_constraints, "critical,CA:TRUE,pathlen:0") ||
        !add_extension(made.x509, NULL, NID_key_usage, "critical,keyCertSign,cRLSign"))
        return failed("make a certificate authority", err);
    return sign(&made, &made, out, err);
}

int certificate_parse(const struct certificate_pem *pem, struct certificate *out, struct error *err)
{
    AUTO(BIO_freep) BIO *certificate = BIO_new_mem_buf(pem->certificate, -1);
    AUTO(BIO_freep) BIO *key = BIO_new_mem_buf(pem->key, -1);

    out->x509 = certificate ? PEM_read_bio_X509(certificate, NULL, NULL, NULL) : NULL;
    out->key = key ? PEM_read_bio_PrivateKey(key, NULL, NULL, "") : NULL;
    return out->x509 && out->key ? 0 : failed("read a certificate and its key", err);
}

int certificate_issue(const struct certificate *authority, const char *host,
                      struct certificate *out, struct error *err)
{
    if (!begin_server(out, (const char *[]){ host, NULL }, authority->x509) ||
        !X509_time_adj_ex(X509_getm_notAfter(out->x509), ISSUED_DAYS, 0, NULL) ||
        !X509_sign(out->x509, authority->key, EVP_sha256()))
        return failed("issue a certificate", err);
    return 0;
}
