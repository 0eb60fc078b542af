/* The server's name in a TLS ClientHello. See RFC 8446, 4.1.2, and RFC 6066, 3. */
#pragma once

#include "net/policy.h"

enum { SNI_FIRST_BYTE = 0x16, SNI_MAX_BYTES = 32 * 1024 };

/* Returns 1 with the name, 0 if more is needed, or -1 if it shows none or several. */
int sni_parse(const uint8_t *stream, size_t size, char name[POLICY_NAME_BYTES]);
