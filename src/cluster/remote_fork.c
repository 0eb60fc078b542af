#include "cluster/remote_fork.h"

#include "audit/audit.h"
#include "base/parallel.h"
#include "cluster/peer_conn.h"
#include "cluster/placement.h"
#include "cluster/records.h"
#include "sandbox/capacity.h"
#include "vm/snapshot_io.h"

#define PURPOSE "fork"

enum { MAX_REFUSALS = 8 };

/* The children that one node is to run. */
struct assignment {
    struct node node;
    int room;
    int count;
    struct peer_conn *peer;
    json_t *body;
    json_t *items; /* the node's answer for each child */
    struct error failure;
};

struct remote_fork {
    struct cluster_session *session;
    struct sandbox *parent;
    int hangup_fd;
    GArray *assignments;
    int count;        /* of the children in all assignments */
    const char *path; /* while the nodes are called */
};

static void assignment_clear(void *data)
{
    struct assignment *assignment = data;

    g_clear_pointer(&assignment->peer, peer_conn_close);
    json_decref(assignment->body);
    json_decref(assignment->items);
}

static struct remote_fork *remote_fork_new(struct cluster_session *session, struct sandbox *parent,
                                           int hangup_fd)
{
    struct remote_fork *fork = g_new0(struct remote_fork, 1);

    *fork =
        (struct remote_fork){ .session = session,
                              .parent = parent,
                              .hangup_fd = hangup_fd,
                              .assignments = g_array_new(FALSE, TRUE, sizeof(struct assignment)) };
    g_array_set_clear_func(fork->assignments, assignment_clear);
    return fork;
}

void remote_fork_free(struct remote_fork *fork)
{
    g_array_unref(fork->assignments);
    g_free(fork);
}

static struct assignment *assignment_at(const struct remote_fork *fork, guint index)
{
    return &g_array_index(fork->assignments, struct assignment, index);
}

/* Adds an assignment if the node has room. Returns that room. */
static int ask_for_room(struct remote_fork *fork, const struct node *node, struct error *err)
{
    AUTO_JSON *question = json_pack("{s:I}", "memory_bytes",
                                    (json_int_t)fork->parent->record.spec.machine.memory_bytes);
    AUTO(peer_conn_closep) struct peer_conn *peer = peer_conn_take(fork->session, node, err);
    AUTO_JSON *answer =
        peer ? peer_conn_call(peer, PEER_ROUTES "room", question, fork->hangup_fd, err) : NULL;
    const struct assignment assignment = {
        .node = *node, .room = (int)CLAMP(json_get_int(answer, "room"), 0, FORK_MAX_CHILDREN)
    };

    if (!answer)
        return -1;
    peer_conn_put_back(fork->session, TAKE(peer));
    if (assignment.room > 0)
        g_array_append_val(fork->assignments, assignment);
    return assignment.room;
}

static void assign_children(const struct remote_fork *fork, bool evenly)
{
    int left = fork->count;

    for (guint i = 0; left > 0; i = (i + 1) % fork->assignments->len) {
        struct assignment *assignment = assignment_at(fork, i);
        int more = MIN(assignment->room - assignment->count, evenly ? 1 : left);

        assignment->count += more;
        left -= more;
    }
}

/* What a capture of the parent will require. Its VMM may be older than the one on PATH. */
static struct requirements requirements_of_parent(const struct remote_fork *fork)
{
    const struct sandbox_record *parent = &fork->parent->record;
    struct requirements required = requirements_here(&parent->spec.machine);
    struct error ignored;
    AUTO(closep)
    int dir = dir_open(fork->session->cluster->artifacts->home->sandboxes, parent->id, &ignored);

    required.snapshot_version = vmm_snapshot_version(dir);
    return required;
}

/*
 * Asks other nodes for room, the best first, or only `node` if that is not NULL. With `evenly` the
 * children go to as many nodes as possible, and otherwise to as few. Returns how many of `count`
 * children have a place.
 */
static int plan(struct remote_fork *fork, int count, const char *node, bool evenly,
                struct error *err)
{
    struct cluster *cluster = fork->session->cluster;
    const struct spec *spec = &fork->parent->record.spec;
    const struct requirements memory = requirements_of_parent(fork);
    struct placement_request request = placement_for_saved(spec, &memory, spec->image_digest);
    int refusals = 0;
    int room = 0;

    request.node = node;
    g_autoptr(GArray) nodes = placement_rank(cluster, &request, err);
    if (!nodes)
        return -1;
    for (guint i = 0; i < nodes->len && refusals < MAX_REFUSALS &&
                      (evenly ? (int)fork->assignments->len : room) < count;
         i++) {
        const struct node *other = node_at(nodes, i);
        int more = membership_is_self(cluster, other) ? 0 : ask_for_room(fork, other, err);

        if (more < 0 && (node || err->kind == ERROR_CANCELLED))
            return -1;
        refusals += more <= 0;
        room += MAX(more, 0);
    }
    fork->count = MIN(room, count);
    assign_children(fork, evenly);
    return fork->count;
}

int remote_fork_room(struct cluster *cluster, uint64_t memory_bytes, uint64_t first_bytes)
{
    return cluster->draining ? 0 : capacity_room(cluster->supervisor, memory_bytes, first_bytes);
}

static int check_names(struct cluster *cluster, const struct fork_request *request,
                       struct error *err)
{
    for (int i = 0; request->name && i < request->count; i++) {
        g_autofree char *name = fork_child_name(request, i);

        if (records_check_name(cluster, name, NULL, err) < 0)
            return -1;
    }
    return 0;
}

int cluster_plan_fork(struct cluster_session *session, struct sandbox *parent,
                      const struct fork_request *request, const char *node,
                      struct remote_fork **out, struct error *err)
{
    struct cluster *cluster = session->cluster;
    AUTO(remote_fork_freep)
    struct remote_fork *fork = remote_fork_new(session, parent, request->hangup_fd);
    int count = request->count;

    if (check_names(cluster, request, err) < 0)
        return -1;
    if (g_strcmp0(node, cluster->node) == 0 && !cluster->draining)
        return 0;

    int here = node ? 0
                    : remote_fork_room(cluster, parent->record.spec.machine.memory_bytes,
                                       sandbox_private_bytes(parent));
    int remote = here >= count ? 0 : plan(fork, count - here, node, false, err);
    if (remote < 0)
        return -1;
    /* If no other node helps, this node's own capacity check decides, with better figures. */
    if (remote == 0 && !node && !cluster->draining)
        return 0;
    if (here + remote < count)
        return error_set(err, ERROR_LIMIT,
                         "a fork into %d is too large: %s%s has room for %d; see: ramet node ls",
                         count, node ? "node " : "the cluster", node ? node : "", here + remote);
    *out = TAKE(fork);
    return remote;
}

/*
 * Uploads the capture. No row names its manifest, so only the caller's pin keeps the manifest until
 * the children have started.
 */
static json_t *send_capture(const struct remote_fork *fork, struct capture *capture,
                            struct error *err)
{
    struct store *store = fork->session->cluster->artifacts->store;
    AUTO(sandbox_record_clear) struct sandbox_record parent = { 0 };
    uint64_t added = 0;
    struct digest id;

    sandbox_copy_record(fork->parent, &parent);
    parent.token[0] = '\0';

    AUTO(manifest_freep)
    struct manifest *manifest = snapshot_io_write(store, capture, &parent.spec, true, &added, err);
    if (!manifest || snapshot_io_commit(store, manifest, PURPOSE, false, &id, err) < 0 ||
        store_publish(store, id.hex, err) < 0)
        return NULL;
    return json_pack("{s:s, s:o, s:O}", "manifest", id.hex, "parent",
                     sandbox_record_to_row(&parent), "warnings", capture->warnings);
}

static void call_node(int index, void *data)
{
    const struct remote_fork *fork = data;
    struct assignment *assignment = assignment_at(fork, (guint)index);
    AUTO_JSON *reply = assignment->peer
                           ? peer_conn_call(assignment->peer, fork->path, assignment->body,
                                            fork->hangup_fd, &assignment->failure)
                           : NULL;

    if (json_array_size(json_object_get(reply, "items")) == (size_t)assignment->count)
        assignment->items = json_incref(json_object_get(reply, "items"));
    else if (reply)
        error_set(&assignment->failure, ERROR_INTERNAL,
                  "another node did not answer for each child");
}

/*
 * Calls `path` on all nodes of the plan at once. Each gets `fields` with {manifest, parent,
 * warnings, first_index, count} added, and leaves its assignment with either items or a failure.
 */
static int call_nodes(struct remote_fork *fork, struct capture *capture, const char *path,
                      json_t *fields, int first_index, struct error *err)
{
    STORE_SCOPE(fork->session->cluster->artifacts->store);
    AUTO_JSON *common = send_capture(fork, capture, err);

    if (!common)
        return -1;
    json_object_update(common, fields);
    for (guint i = 0; i < fork->assignments->len; i++) {
        struct assignment *assignment = assignment_at(fork, i);

        assignment->peer = peer_conn_take(fork->session, &assignment->node, &assignment->failure);
        assignment->body = json_deep_copy(common);
        json_object_update_new(assignment->body, json_pack("{s:i, s:i}", "first_index", first_index,
                                                           "count", assignment->count));
        first_index += assignment->count;
    }

    fork->path = path;
    parallel_for((int)fork->assignments->len, FORK_MAX_CHILDREN, call_node, fork);
    for (guint i = 0; i < fork->assignments->len; i++)
        if (assignment_at(fork, i)->items)
            peer_conn_put_back(fork->session, TAKE(assignment_at(fork, i)->peer));
    return 0;
}

json_t *cluster_run_fork(struct remote_fork *fork, const struct fork_request *local,
                         const struct fork_result *result,
                         json_t *(*failed_item)(const struct error *why))
{
    AUTO_JSON *fields =
        json_pack("{s:I, s:s?, s:b, s:s?, s:b, s:O?}", "ttl_ms", (json_int_t)local->ttl_ms,
                  "request", local->attempt, "bound", local->ephemeral, "name", local->name,
                  "booted", result->booted, "mark", result->mark);
    json_t *items = json_array();
    struct error err;

    fork->session->has_ephemeral |= local->ephemeral;

    bool sent =
        call_nodes(fork, result->capture, PEER_ROUTES "children", fields, local->count, &err) == 0;
    for (guint i = 0; i < fork->assignments->len; i++) {
        const struct assignment *assignment = assignment_at(fork, i);

        for (int child = 0; child < assignment->count && !assignment->items; child++)
            json_array_append_new(items, failed_item(sent ? &assignment->failure : &err));
        json_array_extend(items, assignment->items);
    }
    return items;
}

struct cluster_audit {
    struct audit_remote ops;
    struct cluster_session *session;
    int hangup_fd;
    struct remote_fork *fork; /* of the latest round */
};

/* Each node gets as many children as this node, if it has the room. */
static int plan_audit(struct audit_remote *ops, struct sandbox *parent, int count)
{
    struct cluster_audit *audit = (struct cluster_audit *)ops;
    struct error ignored; /* the report names the nodes that took part */
    g_autoptr(GArray) nodes = membership_list(audit->session->cluster, &ignored);
    int here = MAX(count / (nodes && nodes->len ? (int)nodes->len : 1), 1);

    g_clear_pointer(&audit->fork, remote_fork_free);
    audit->fork = remote_fork_new(audit->session, parent, audit->hangup_fd);

    int remote = plan(audit->fork, count - here, NULL, true, &ignored);
    return MAX(remote, 0);
}

static json_t *probe_children(struct audit_remote *ops, struct capture *capture,
                              const struct residents *residents, struct error *err)
{
    struct remote_fork *fork = ((struct cluster_audit *)ops)->fork;
    json_t *pids = json_array();
    AUTO_JSON *fields = json_pack("{s:o}", "residents", pids);
    AUTO_JSON *items = json_array();

    for (int i = 0; i < RESIDENT_COUNT; i++)
        json_array_append_new(pids, json_integer(residents->pids[i]));
    if (call_nodes(fork, capture, PEER_ROUTES "audit", fields, 0, err) < 0)
        return NULL;
    for (guint i = 0; i < fork->assignments->len; i++) {
        const struct assignment *assignment = assignment_at(fork, i);

        if (!assignment->items) {
            *err = assignment->failure;
            return NULL;
        }
        json_array_extend(items, assignment->items);
    }
    return TAKE(items);
}

json_t *cluster_audit(struct cluster *cluster, const struct spec_request *request, int count,
                      const struct progress *progress, struct error *err)
{
    struct cluster_audit audit = { .ops = { .plan = plan_audit, .probe = probe_children },
                                   .session = cluster_session_new(cluster),
                                   .hangup_fd = progress->hangup_fd };
    json_t *report = audit_run(cluster->supervisor, request, count, &audit.ops, progress, err);

    if (report) {
        json_t *names = json_pack("[s]", cluster->node);

        for (guint i = 0; i < audit.fork->assignments->len; i++)
            json_array_append_new(names, json_string(assignment_at(audit.fork, i)->node.name));
        json_object_set_new(report, "nodes", names);
    }
    g_clear_pointer(&audit.fork, remote_fork_free);
    cluster_session_free(audit.session);
    return report;
}

int remote_fork_receive(struct cluster *cluster, const json_t *body, struct remote_parent *out,
                        struct error *err)
{
    struct store *store = cluster->artifacts->store;

    if (cluster->draining)
        return error_set(err, ERROR_LIMIT, "it is drained");
    if (sandbox_record_from_row(json_object_get(body, "parent"), &out->record, err) < 0)
        return -1;

    AUTO(manifest_freep)
    struct manifest *manifest = manifest_get(store, json_get_text(body, "manifest"), PURPOSE, err);
    if (!manifest)
        return -1;
    out->capture = snapshot_io_load(store, manifest, json_get_text(body, "manifest"), err);
    return out->capture
               ? json_array_extend(out->capture->warnings, json_object_get(body, "warnings"))
               : -1;
}

void remote_parent_clear(struct remote_parent *parent)
{
    sandbox_record_clear(&parent->record);
    g_clear_pointer(&parent->capture, capture_unref);
}
