/* What the host reads from a guest's agent. */
#include "fuzz.h"

#include "agent/command.h"
#include "agent/risks.h"
#include "api/handlers/entries.h"
#include "base/file.h"
#include "base/io.h"
#include "proto/tree.h"
#include "store/manifest.h"

#include <fcntl.h>
#include <ftw.h>
#include <sys/socket.h>

static bool frames(const uint8_t *data, size_t size)
{
    struct frame frame;
    struct error err;
    bool any = false;

    for (ssize_t used; (used = frame_parse(data, size, &frame, &err)) > 0;
         data += used, size -= (size_t)used) {
        AUTO(writer_clear) struct writer again = { 0 };
        struct reader fields = { .data = frame.data, .size = frame.size };

        REQUIRE((size_t)used <= size);
        if (frame.type == 0)
            continue;
        any = true;
        put_frame(&again, frame.type, frame.id, frame.data, frame.size);
        REQUIRE(again.size == (size_t)used && memcmp(again.data, data, again.size) == 0);
        REQUIRE(frame_parse(data, again.size - 1, &(struct frame){ 0 }, &err) == 0);

        AUTO(freep) const char **texts = get_texts(&fields);
        again.size = 0;
        put_texts(&again, texts);
        REQUIRE(fields.bad || (again.size == frame.size - fields.size &&
                               memcmp(again.data, frame.data, again.size) == 0));
    }
    return any;
}

struct script {
    int socket;
    struct reader input;
};

/* Returns its id, or 0 at the end. */
static uint32_t read_request(int socket, uint8_t *type, struct writer *payload)
{
    uint8_t bytes[FRAME_HEADER_BYTES];
    struct reader header = { .data = bytes, .size = sizeof(bytes) };

    if (io_read_all(socket, bytes, sizeof(bytes)) != sizeof(bytes))
        return 0;
    *type = get_u8(&header);

    uint32_t id = get_u32(&header);
    size_t size = (size_t)get_u32(&header) + 1;
    io_read_all(socket, writer_extend(payload, size), size);
    return id;
}

/* Answers each request with the input's next frame, and sends what is no frame as it stands. */
static void *play_agent(void *data)
{
    struct script *script = data;
    struct reader *input = &script->input;
    struct frame frame;
    struct error err;

    for (ssize_t used; (used = frame_parse(input->data, input->size, &frame, &err)) > 0;
         input->data += used, input->size -= (size_t)used) {
        AUTO(writer_clear) struct writer request = { 0 };
        AUTO(writer_clear) struct writer reply = { 0 };
        uint8_t type = 0;
        uint32_t id = frame.type ? read_request(script->socket, &type, &request) : 0;

        if (type == OP_HELLO)
            put_raw(&reply, request.data + sizeof(uint32_t), HELLO_NONCE_BYTES);
        if (id)
            put_frame(&reply, frame.type, id, frame.data, frame.size);
        io_write_all(script->socket, reply.data, reply.size);
    }
    io_write_all(script->socket, input->data, input->size);
    shutdown(script->socket, SHUT_WR);
    return NULL;
}

static int converse(struct agent_conn *agent, struct error *err)
{
    const struct command_spec spec = { .argv = (const char *[]){ "true", NULL } };
    AUTO(command_clear) struct command command = { 0 };
    g_autoptr(GString) errors = g_string_new(NULL);
    const struct wait wait = wait_until_hangup(-1);
    struct greeting greeting;
    uint64_t cursor = 0;

    if (agent_conn_hello(agent, GUEST_RESTORED, wait, &greeting, err) < 0)
        return -1;
    agent_conn_open_gate(agent);

    AUTO_JSON *list = command_list(agent, err);
    REQUIRE(!list || fuzz_is_json(list));
    if (!list || command_start(agent, &spec, &command, err) < 0 ||
        command_cursor(agent, command.pid, &cursor, err) < 0)
        return -1;

    int status = command_collect(&command, wait, NULL, errors, err);
    return status < 0 ? -1 : command_helper_result(status, errors, err);
}

static bool replies(const uint8_t *data, size_t size)
{
    struct error err;
    int ends[2];

    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);

    struct script script = { .socket = ends[1], .input = { .data = data, .size = size } };
    GThread *guest = g_thread_new("agent", play_agent, &script);
    struct agent_conn *agent = agent_conn_new(ends[0], -1, &err);
    int result = converse(agent, &err);

    agent_conn_unref(agent);
    g_thread_join(guest);
    close(ends[1]);
    REQUIRE(result == 0 || err.kind < ERROR_KIND_COUNT);
    return result == 0;
}

static bool file_entry(const uint8_t *data, size_t size)
{
    struct error err;
    AUTO_JSON *entry = entries_parse(&(struct reader){ .data = data, .size = size }, true, &err);

    REQUIRE(!entry || (fuzz_is_json(entry) && json_get_text(entry, "path") &&
                       json_get_int(entry, "size") >= 0));
    return entry;
}

static bool survey(const uint8_t *data, size_t size)
{
    struct reader reply = { .data = data, .size = size };
    uint8_t choice = get_u8(&reply);
    AUTO_JSON *risks = risks_of_processes(&reply, choice & 7, choice < 0x80);
    const json_t *risk;
    struct error err;
    size_t i;

    REQUIRE(fuzz_is_json(risks) && json_array_size(risks) <= RISKS_MAX_LISTED);
    REQUIRE(json_dumpb(risks, NULL, 0, JSON_COMPACT) < MANIFEST_MAX_BYTES / 2);
    json_array_foreach (risks, i, risk)
        REQUIRE(fuzz_is_printable(json_get_text(risk, "command")) &&
                fuzz_is_printable(json_get_text(risk, "what")) &&
                json_array_size(json_object_get(risk, "generators")) <= RISKS_MAX_GENERATORS);

    bool refused = risks_refuse(risks, TOLERATE_USUAL, &err) < 0;
    REQUIRE(refused ? strstr(err.message, "--allow-shared") != NULL : !reply.bad);
    REQUIRE(risks_refuse(risks, TOLERATE_STRICT, &err) < 0 || !refused);
    return !reply.bad;
}

static int check_unpacked(const char *path, const struct stat *status, int kind G_GNUC_UNUSED,
                          struct FTW *at)
{
    REQUIRE(at->level == 0 || strcmp(path, "fence/copy") == 0 ||
            g_str_has_prefix(path, "fence/copy/"));
    REQUIRE(!(status->st_mode & (S_ISUID | S_ISGID)));
    REQUIRE(!S_ISCHR(status->st_mode) && !S_ISBLK(status->st_mode));
    return 0;
}

/* Nothing may appear beside the copy, and the file outside its folder must stay as it is. */
static bool tree(const uint8_t *data, size_t size)
{
    const struct tree_target target = {
        .source = "root", .destination = "fence/copy", .hostile = true, .uid = (uid_t)-1
    };
    AUTO(closep) int in = fuzz_file(data, size);
    struct stat before;
    struct stat after;
    struct error err;

    fuzz_write("outside", "", 0);
    REQUIRE(mkdir("fence", 0700) == 0 && lstat("outside", &before) == 0);

    int result = tree_unpack(in, &target, &err);
    nftw("fence", check_unpacked, 16, FTW_PHYS);
    REQUIRE(lstat("outside", &after) == 0 && after.st_ino == before.st_ino && after.st_size == 0 &&
            after.st_nlink == 1 && after.st_mode == before.st_mode);
    REQUIRE(dir_remove(AT_FDCWD, "fence", &err) == 0);
    return result == 0;
}

const struct fuzz_target fuzz_agent[] = {
    { "agent_frames", frames }, { "agent_replies", replies }, { "agent_file_entry", file_entry },
    { "agent_survey", survey }, { "agent_tree", tree },       { 0 },
};
