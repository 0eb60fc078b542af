/*
 * Serves each request on the node that its route's policy calls for. Outside a cluster, every
 * request is served here. This header is all that the daemon knows of api/cluster.
 */
#pragma once

#include "api/http/request.h"

/*
 * Fails while this node is without its lease, unless the route is ROUTE_SELF. Call it before the
 * other functions.
 */
int dispatch_check(struct request *request, struct error *err);

/*
 * Chooses the node for a request of the data plane or an upload, before its body has come. Sets
 * request->proxy if the request is passed on.
 */
int dispatch_begin(struct request *request, struct error *err);

/* After the body of a request that is being passed on: makes the other node's reply the answer. */
int dispatch_finish(struct request *request, struct error *err);

/* For the control plane: runs the route's handler here, or passes the request on. */
int dispatch_handle(struct request *request, const GByteArray *body, struct error *err);

/* The routes in nodes.c. Only other nodes may call the second group. */
handler handle_node_list, handle_node_drain, handle_node_undrain, handle_node_rekey;
handler handle_peer_room, handle_peer_children, handle_peer_audit, handle_peer_resume,
    handle_peer_port, handle_peer_undo, handle_peer_key, handle_peer_history;
