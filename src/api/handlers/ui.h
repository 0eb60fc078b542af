/* The web console: its files, and how a browser signs in. */
#pragma once

#include "api/http/request.h"

/* For the console's files, which hold no secret and need no key. They are no part of the API. */
extern const struct route ui_files_route;
bool ui_files_match(const struct request *request, const char *path);

/* Keeps a browser from running or framing the reply, unless it is a guest's server's own. */
void ui_files_protect_origin(struct request *request);

/* Answers with a sign-in link for the listener that has `admin_key`. `url` is NULL if unknown. */
int ui_reply_link(struct request *request, const char *admin_key, const char *url,
                  struct error *err);

handler handle_ui_sign_in, handle_ui_sign_out;
