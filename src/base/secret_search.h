#pragma once

#include <stddef.h>

/*
 * As memmem, for a secret in a text that a guest has chosen. The speed of memmem tells which bytes
 * the secret has. This function's speed depends only on the sizes and on where the match is.
 * An empty secret is found nowhere.
 */
const void *secret_search(const void *text, size_t size, const void *secret, size_t length);
