/* A broker's request to its upstream, built anew and streamed both ways. */
#pragma once

#include "net/flow.h"
#include "net/http.h"

struct forwarding {
    struct flow *flow;
    const struct config_broker *broker;
    const char *secret;
    const char *target;
    const struct http_head *head;
    GByteArray *input; /* what has come of the body */
};

/* Fails only while the guest has been sent nothing. Later, the response is cut short instead. */
int forwarding_run(const struct forwarding *forwarding, struct error *err);

/* Hides `secret` in `bytes`. Returns how many can be sent: the rest may be the start of it. */
size_t forwarding_hide(GByteArray *bytes, const char *secret);
