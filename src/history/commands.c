#include "history/commands.h"

#include "base/lock.h"
#include "base/text.h"
#include "history/secrets.h"

#include <sys/wait.h>

enum {
    OUTPUT_BYTES = 2048,
    TAIL_BYTES = OUTPUT_BYTES + SECRETS_REACH,
    ARGV_MAX_BYTES = 8 * 1024,
    ARGV_MAX_WORDS = 256,
    NAMES_MAX = 64,
    NAME_MAX_BYTES = 128,
    RUNNING_MAX = 4096,
    RUNNING_TEXTS = 32 * 1024, /* in the secrets of all commands that run in one sandbox */

    /* A mark is stored with a snapshot, and sent to other nodes. */
    MARK_MAX_COMMANDS = 32,
    MARK_ARGV_BYTES = 256,

    /* A command is polled less often as it ages, so that an idle guest is seldom woken. */
    POLL_MIN_MS = 500,
    POLL_MAX_MS = 10 * 1000,
    POLL_SHARE_OF_AGE = 8,
    POLL_MAX_READS = 3,
};

struct running {
    int64_t step;
    json_t *body;
    int64_t started_ms; /* by the wall clock */
    int64_t since_ms;   /* this and `due_ms` are on the monotonic clock */
    int64_t due_ms;     /* 0 while a client follows it */
    json_t *secrets;    /* of its own variables; NULL while their values are not known */
    bool had_input;
    bool has_too_many_secrets;
};

void tails_add(struct tails *tails, const struct command *command,
               const struct command_output *output)
{
    for (int i = 0; i < STREAM_COUNT; i++) {
        const struct command_chunk *chunk = &output->chunks[i];
        struct tail *tail = &tails->streams[i];
        size_t size = MIN(chunk->size, TAIL_BYTES);

        tail->total = command->offsets[i] & INT64_MAX;
        if (!tail->data)
            tail->data = g_byte_array_new();
        if (chunk->dropped)
            g_byte_array_set_size(tail->data, 0);
        if (size == 0)
            continue;
        if (tail->data->len + size > TAIL_BYTES)
            g_byte_array_remove_range(tail->data, 0, tail->data->len + (guint)size - TAIL_BYTES);
        g_byte_array_append(tail->data, chunk->data + chunk->size - size, (guint)size);
    }
}

void tails_clear(struct tails *tails)
{
    for (int i = 0; i < STREAM_COUNT; i++)
        g_clear_pointer(&tails->streams[i].data, g_byte_array_unref);
}

static void running_free(void *data)
{
    struct running *running = data;

    json_decref(running->body);
    json_decref(running->secrets);
    g_free(running);
}

static guint count_running(const struct journal *journal)
{
    return journal->history && journal->running ? journal->running->len : 0;
}

static struct running *running_at(const struct journal *journal, guint index)
{
    return journal->running->pdata[index];
}

static struct running *find(const struct journal *journal, int64_t step)
{
    for (guint i = count_running(journal); i-- > 0;)
        if (running_at(journal, i)->step == step)
            return running_at(journal, i);
    return NULL;
}

/* Takes `fields`. `until` says whether the end came before a later mark. */
static void finish(struct journal *journal, struct running *running, json_t *fields)
{
    json_object_update_new(running->body, fields);
    json_object_set_new(running->body, "until", json_integer(journal->last_step));
    journal_put(journal, running->step, STEP_COMMAND, running->body);
    g_ptr_array_remove(journal->running, running);
}

static struct running *add_running(struct journal *journal, int64_t step, json_t *body)
{
    struct running *running = g_new0(struct running, 1);

    if (!journal->running)
        journal->running = g_ptr_array_new_with_free_func(running_free);
    if (journal->running->len == RUNNING_MAX)
        finish(journal, running_at(journal, 0), json_pack("{s:s}", "state", "unknown"));
    *running = (struct running){ .step = step,
                                 .body = json_incref(body),
                                 .started_ms = clock_wall_ms(),
                                 .since_ms = clock_monotonic_ms() };
    g_ptr_array_add(journal->running, running);
    return running;
}

/* Takes `secrets`. A set needs far more memory than its values, so a sandbox's are limited. */
static void keep_secrets(const struct journal *journal, struct running *running, json_t *secrets)
{
    size_t texts = json_object_size(secrets);

    for (guint i = 0; i < count_running(journal); i++)
        texts += json_object_size(running_at(journal, i)->secrets);
    running->has_too_many_secrets = texts > RUNNING_TEXTS;
    if (running->has_too_many_secrets)
        json_decref(secrets);
    running->secrets = running->has_too_many_secrets ? json_object() : secrets;
}

/* Sets the member `argv`. With a NULL `journal`, the words have been hidden already. */
static void set_argv(json_t *body, const struct journal *journal, const json_t *secrets,
                     const char *const *argv, size_t left)
{
    json_t *words = json_array();
    bool shortened = false;

    for (; *argv && !shortened && json_array_size(words) < ARGV_MAX_WORDS; argv++) {
        size_t size = strlen(*argv);
        size_t kept = size > left ? text_whole_characters(*argv, left) : size;

        json_array_append_new(words, journal ? journal_hide(journal, secrets, *argv, size, 0, kept)
                                             : json_stringn(*argv, kept));
        shortened = kept < size;
        left -= kept;
    }
    json_object_set_new(body, "argv", words);
    if (shortened || *argv)
        json_object_set_new(body, "shortened", json_true());
}

static json_t *describe(const struct journal *journal, const struct command_spec *spec,
                        const json_t *variables, const json_t *secrets)
{
    json_t *body = json_object();
    json_t *names = json_array();
    const char *name;
    json_t *unused;

    json_object_foreach ((json_t *)variables, name, unused)
        if (json_array_size(names) < NAMES_MAX)
            json_array_append_new(
                names,
                json_stringn(name, text_whole_characters(name, MIN(strlen(name), NAME_MAX_BYTES))));
    set_argv(body, journal, secrets, spec->argv, ARGV_MAX_BYTES);
    json_object_update_new(body, json_pack("{s:o, s:o, s:o, s:b, s:b}", "user",
                                           json_text(spec->user ? spec->user : ""), "cwd",
                                           json_text(spec->cwd ? spec->cwd : "/"), "variables",
                                           names, "terminal", spec->flags & START_TERMINAL, "stdin",
                                           spec->flags & START_STDIN));
    journal_hide_members(journal, secrets, body);
    return body;
}

int64_t commands_note_start(struct journal *journal, const struct command_spec *spec,
                            const json_t *variables, uint32_t pid, int64_t asked_ms)
{
    journal_hide_variables(journal, variables);

    LOCKED(&journal->lock);
    if (!journal->history)
        return 0;

    json_t *secrets = json_object();
    secrets_add_variables(secrets, variables);

    AUTO_JSON *body = describe(journal, spec, variables, secrets);
    g_autofree char *time = text_timestamp(asked_ms);
    json_object_update_new(body, json_pack("{s:I, s:s, s:s}", "pid", (json_int_t)pid, "state",
                                           "running", "time", time));

    struct running *running =
        add_running(journal, journal_append(journal, STEP_COMMAND, body), body);
    running->started_ms = asked_ms;
    keep_secrets(journal, running, secrets);
    running->had_input = journal->early_input_pid == pid;
    return running->step;
}

void commands_note_failure(struct journal *journal, const struct command_spec *spec,
                           const json_t *variables, const struct error *why)
{
    AUTO_JSON *secrets = json_object();
    AUTO_JSON *failure =
        json_pack("{s:s, s:o}", "state", "failed", "error", json_text(why->message));

    LOCKED(&journal->lock);
    if (!journal->history)
        return;
    secrets_add_variables(secrets, variables);
    journal_hide_members(journal, secrets, failure);

    AUTO_JSON *body = describe(journal, spec, variables, secrets);
    json_object_update(body, failure);
    journal_append(journal, STEP_COMMAND, body);
}

void commands_note_input(struct journal *journal, uint32_t pid)
{
    LOCKED(&journal->lock);
    bool known = false;

    for (guint i = 0; i < count_running(journal); i++)
        if (json_get_int(running_at(journal, i)->body, "pid") == pid)
            known = running_at(journal, i)->had_input = true;
    if (!known)
        journal->early_input_pid = pid;
}

/* Where a stream has been cut, its first bytes may be the rest of a secret, and only serve as
 * context. */
static json_t *output_of(const struct journal *journal, const struct running *running,
                         const struct tail *tail)
{
    const char *text = (const char *)tail->data->data;
    size_t size = tail->data->len;
    size_t start = tail->total > size ? SECRETS_REACH : size - MIN(size, OUTPUT_BYTES);

    for (int i = 0; i < 3 && start > 0 && start < size && (text[start] & 0xc0) == 0x80; i++)
        start++;
    return journal_hide(journal, running->secrets, text, size, start, size);
}

static const char *why_withheld(const struct journal *journal, const struct running *running)
{
    if (running->had_input)
        return "the output may repeat the command's input";
    if (running->has_too_many_secrets)
        return "the output may contain variables, of which there were too many to remember";
    if (!running->secrets)
        return "the output may contain variables whose values are no longer known";
    return journal->lacks_credentials
               ? "the output may contain credentials that an earlier daemon issued"
               : NULL;
}

static void note_end(struct journal *journal, struct running *running, const struct tails *tails,
                     const struct command_output *last)
{
    static const char *const names[STREAM_COUNT][2] = { { "stdout", "stdout_bytes" },
                                                        { "stderr", "stderr_bytes" } };
    bool exited = WIFEXITED(last->status);
    int64_t now_ms = clock_wall_ms();
    g_autofree char *now = text_timestamp(now_ms);
    const char *withheld = why_withheld(journal, running);
    json_t *end = json_pack(
        "{s:s, s:o?, s:o?, s:b, s:b, s:s, s:I, s:o*, s:s*}", "state", exited ? "exited" : "killed",
        "exit_code", exited ? json_integer(WEXITSTATUS(last->status)) : NULL, "signal",
        exited ? NULL : json_integer(WTERMSIG(last->status)), "timed_out",
        last->end & END_TIMED_OUT, "oom_killed", last->end & END_OOM_KILLED, "ended_at", now,
        "duration_ms", (json_int_t)MAX(now_ms - running->started_ms, 0), "polled",
        running->due_ms ? json_true() : NULL, "withheld", withheld);

    for (int i = 0; i < STREAM_COUNT; i++) {
        const struct tail *tail = &tails->streams[i];

        if (!withheld)
            json_object_set_new(end, names[i][0], output_of(journal, running, tail));
        json_object_set_new(end, names[i][1], json_integer((json_int_t)tail->total));
    }
    finish(journal, running, end);
}

void commands_note_end(struct journal *journal, int64_t step, const struct tails *tails,
                       const struct command_output *last)
{
    LOCKED(&journal->lock);
    struct running *running = find(journal, step);

    if (running)
        note_end(journal, running, tails, last);
}

void commands_strip_end(json_t *body)
{
    static const char *const members[] = {
        "exit_code", "signal", "timed_out", "oom_killed", "ended_at",     "duration_ms",  "polled",
        "withheld",  "reason", "stdout",    "stderr",     "stdout_bytes", "stderr_bytes", "until"
    };

    for (size_t i = 0; i < COUNT_OF(members); i++)
        json_object_del(body, members[i]);
}

static void schedule(struct running *running)
{
    int64_t now_ms = clock_monotonic_ms();

    running->due_ms =
        now_ms + CLAMP((now_ms - running->since_ms) / POLL_SHARE_OF_AGE, POLL_MIN_MS, POLL_MAX_MS);
}

void commands_unfollow(struct journal *journal, int64_t step)
{
    LOCKED(&journal->lock);
    struct running *running = find(journal, step);

    if (running)
        running->due_ms = clock_monotonic_ms();
}

void commands_hurry(struct journal *journal, uint32_t pid)
{
    LOCKED(&journal->lock);

    for (guint i = 0; i < count_running(journal); i++)
        if (running_at(journal, i)->due_ms &&
            json_get_int(running_at(journal, i)->body, "pid") == pid)
            running_at(journal, i)->due_ms = clock_monotonic_ms();
}

static bool is_due(const struct running *running, int64_t now_ms)
{
    return running->due_ms && running->due_ms <= now_ms;
}

bool commands_are_due(struct journal *journal)
{
    int64_t now_ms = clock_monotonic_ms();
    bool due = false;

    if (!g_mutex_trylock(&journal->lock))
        return false;
    for (guint i = 0; i < count_running(journal) && !due; i++)
        due = is_due(running_at(journal, i), now_ms);
    g_mutex_unlock(&journal->lock);
    return due;
}

/* The guest keeps output in a ring, so the end of a stream may come in two pieces. */
static int read_tails(struct command *command, const struct command_output *last, struct wait wait,
                      struct tails *tails, struct error *err)
{
    for (int i = 0; i < STREAM_COUNT; i++)
        command->offsets[i] = last->chunks[i].total - MIN(last->chunks[i].total, TAIL_BYTES);
    command->ended = false;
    for (int reads = 0; reads < POLL_MAX_READS && !command->ended; reads++) {
        AUTO(command_output_clear) struct command_output output = { 0 };

        if (command_read(command, READ_NO_WAIT, wait, &output, err) < 0)
            return -1;
        tails_add(tails, command, &output);
    }
    return 0;
}

struct question {
    int64_t step;
    uint32_t pid;
    bool lacks_secrets;
};

/* The guest has a command's variables only while that runs. */
static void learn_secrets(struct journal *journal, struct agent_conn *agent,
                          const struct question *question, struct wait wait)
{
    struct error ignored; /* without them, the output is not kept */
    AUTO_JSON *variables = command_variables(agent, question->pid, wait, &ignored);

    journal_hide_variables(journal, variables);

    LOCKED(&journal->lock);
    struct running *running = find(journal, question->step);
    if (!running || running->secrets || !variables)
        return;

    json_t *secrets = json_object();
    secrets_add_variables(secrets, variables);
    keep_secrets(journal, running, secrets);
}

static int poll_one(struct journal *journal, struct agent_conn *agent,
                    const struct question *question, struct wait wait, struct error *err)
{
    AUTO(command_clear) struct command command = { 0 };
    AUTO(command_output_clear) struct command_output last = { 0 };
    AUTO(tails_clear) struct tails tails = { 0 };

    if (question->lacks_secrets)
        learn_secrets(journal, agent, question, wait);
    command_attach(agent, question->pid, (const uint64_t[]){ OFFSET_NOW, OFFSET_NOW }, false,
                   &command);
    command.most_bytes = TAIL_BYTES;
    command.in_background = true;

    int result = command_read(&command, READ_NO_WAIT, wait, &last, err);
    if (result < 0 ? err->kind != ERROR_NOT_FOUND : !last.end)
        return result;
    if (result == 0 && read_tails(&command, &last, wait, &tails, err) < 0)
        return -1;

    LOCKED(&journal->lock);
    struct running *running = find(journal, question->step);
    if (running && result == 0)
        note_end(journal, running, &tails, &last);
    else if (running)
        finish(journal, running, json_pack("{s:s}", "state", "unknown"));
    return 0;
}

static GArray *take_questions(struct journal *journal, bool all)
{
    GArray *questions = g_array_new(FALSE, FALSE, sizeof(struct question));
    int64_t now_ms = all ? INT64_MAX : clock_monotonic_ms();

    LOCKED(&journal->lock);
    for (guint i = 0; i < count_running(journal); i++) {
        struct running *running = running_at(journal, i);
        const struct question question = { running->step,
                                           (uint32_t)json_get_int(running->body, "pid"),
                                           !running->secrets };

        if (!is_due(running, now_ms))
            continue;
        schedule(running);
        g_array_append_val(questions, question);
    }
    return questions;
}

void commands_poll(struct journal *journal, struct agent_conn *agent, bool all, struct wait wait)
{
    g_autoptr(GArray) questions = take_questions(journal, all);
    struct error ignored; /* a later poll asks again */

    for (guint i = 0; i < questions->len; i++)
        if (poll_one(journal, agent, &g_array_index(questions, struct question, i), wait,
                     &ignored) < 0)
            return;
}

void commands_interrupt(struct journal *journal, const char *why)
{
    LOCKED(&journal->lock);

    while (count_running(journal) > 0)
        finish(journal, running_at(journal, 0),
               json_pack("{s:s, s:s}", "state", "interrupted", "reason", why));
}

static json_t *for_mark(const struct running *running)
{
    const json_t *words = json_object_get(running->body, "argv");
    g_autofree const char **argv = g_new0(const char *, json_array_size(words) + 1);
    json_t *body = json_copy(running->body);

    for (size_t i = 0; i < json_array_size(words); i++)
        argv[i] = json_string_value(json_array_get(words, i));
    set_argv(body, NULL, NULL, argv, MARK_ARGV_BYTES);
    json_object_del(body, "time");
    json_object_set_new(body, "continues", json_integer(running->step));
    return body;
}

json_t *commands_mark(struct journal *journal, enum history_kind kind, json_t *fields)
{
    AUTO_JSON *body = fields;

    LOCKED(&journal->lock);
    if (!journal->history)
        return NULL;

    json_t *commands = json_array();
    guint count = count_running(journal);
    for (guint i = count - MIN(count, MARK_MAX_COMMANDS); i < count; i++)
        json_array_append_new(commands, for_mark(running_at(journal, i)));

    /* A new summary has a cluster publish the steps that another node's history will build on. */
    journal->summary_is_due = true;

    int64_t step = journal_append(journal, kind, body);
    return json_pack("{s:O, s:O?, s:I, s:O, s:o}", "sandbox",
                     json_object_get(journal->summary, "id"), "key",
                     json_object_get(journal->summary, "key"), "step", (json_int_t)step, "time",
                     json_object_get(body, "time"), "running", commands);
}

/* Nothing says whether such a command has had input, so it counts as having had some if it could.
 */
static struct running *take_up(struct journal *journal, int64_t step, json_t *body)
{
    struct running *running = add_running(journal, step, body);

    running->had_input = json_get_flag(body, "stdin") || json_get_flag(body, "terminal");
    if (json_array_size(json_object_get(body, "variables")) == 0)
        running->secrets = json_object();
    schedule(running);
    return running;
}

void commands_continue(struct journal *journal, const json_t *mark)
{
    const json_t *commands = json_object_get(mark, "running");

    LOCKED(&journal->lock);
    for (size_t i = 0; journal->history && i < json_array_size(commands); i++) {
        AUTO_JSON *body = json_deep_copy(json_array_get(commands, i));

        take_up(journal, journal_append(journal, STEP_COMMAND, body), body);
    }
}

void commands_adopt(struct journal *journal, int64_t step, json_t *body)
{
    const char *time = json_get_text(body, "time");
    g_autoptr(GDateTime) started = time ? g_date_time_new_from_iso8601(time, NULL) : NULL;

    LOCKED(&journal->lock);
    if (journal->history && started)
        take_up(journal, step, body)->started_ms =
            g_date_time_to_unix(started) * 1000 + g_date_time_get_microsecond(started) / 1000;
}
