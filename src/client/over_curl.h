/* Exchanges with an http or https URL, through libcurl. */
#pragma once

#include "base/curl.h"
#include "client/exchange.h"

/*
 * Blocks until the reply has ended. `curl` keeps the connection for the next exchange. `origin` is
 * the part of the URL before the exchange's path.
 */
enum exchange_result exchange_over_curl(struct http_exchange *exchange, CURL *curl,
                                        const char *origin, struct error *err);
