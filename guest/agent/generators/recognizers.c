#include "agent/generators/recognizers.h"

/* clang-format off */
const struct recognizer *const recognizers[RECOGNIZERS_MAX + 1] = {
    &java_recognizer,
    &openssl_recognizer,
    &python_recognizer,
};
/* clang-format on */
