/* libcurl, with scope cleanup. */
#pragma once

#include "base/scope.h"

#include <curl/curl.h>

DEFINE_CLEANUP(CURL *, curl_easy_cleanup)
DEFINE_CLEANUP(struct curl_slist *, curl_slist_free_all)
