#include "tests/tools/unpacker_thread.h"

#include "image/unpack_process.h"
#include "image/unpacker/jobs.h"

#include <fcntl.h>
#include <glib.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__typeof__(unpack_process_start) __wrap_unpack_process_start;

static GBytes *script;

void unpacker_thread_script(const void *records, size_t size)
{
    g_bytes_unref(script);
    script = g_bytes_new(records, size);
}

static void *serve(void *socket)
{
    jobs_serve(GPOINTER_TO_INT(socket));
    close(GPOINTER_TO_INT(socket));
    return NULL;
}

static void *ignore_jobs(void *socket)
{
    for (char block[4096]; read(GPOINTER_TO_INT(socket), block, sizeof(block)) > 0;)
        continue;
    close(GPOINTER_TO_INT(socket));
    return NULL;
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
int __wrap_unpack_process_start(uint64_t memory_bytes G_GNUC_UNUSED,
                                struct process *out G_GNUC_UNUSED, struct error *err)
{
    g_autoptr(GBytes) records = g_steal_pointer(&script);
    int ends[2];

    signal(SIGPIPE, SIG_IGN);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_sys(err, errno, "create a socket pair");
    if (records) {
        send(ends[1], g_bytes_get_data(records, NULL), g_bytes_get_size(records), MSG_DONTWAIT);
        shutdown(ends[1], SHUT_WR);
    }
    g_thread_unref(
        g_thread_new("unpacker", records ? ignore_jobs : serve, GINT_TO_POINTER(ends[1])));
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    return ends[0];
}
