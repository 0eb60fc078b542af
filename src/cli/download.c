#include "cli/download.h"

#include "base/io.h"
#include "cli/output.h"

#include <fcntl.h>
#include <sys/stat.h>

struct download {
    int fd;
    struct status_line status;
};

static int save_block(void *data, const void *bytes, size_t size, struct error *err)
{
    const struct download *download = data;

    return io_write_all(download->fd, bytes, size) < 0 ? error_sys(err, errno, "write the archive")
                                                       : 0;
}

static void show_download(void *data, uint64_t bytes)
{
    status_line_tick(&((struct download *)data)->status, bytes);
}

static int download_to(struct cli *cli, const char *route, int fd, struct error *err)
{
    struct download download = { .fd = fd, .status = status_line_new("exporting", true) };
    const struct call call = { .method = "GET",
                               .path = route,
                               .receive = save_block,
                               .tick = show_download,
                               .data = &download };
    int result = cli_client(cli, err) ? client_call(cli->client, &call, NULL, err) : -1;

    status_line_clear(&download.status);
    return result;
}

/* The archive may contain secrets, so its mode is 0600. The file appears atomically. */
static int download_to_file(struct cli *cli, const char *route, const char *path, struct error *err)
{
    g_autofree char *temporary = g_strconcat(path, ".XXXXXX", NULL);
    struct stat status;

    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return error_set(err, ERROR_INVALID,
                         "%s is not a regular file; write - for standard output", path);

    AUTO(closep) int fd = g_mkstemp_full(temporary, O_WRONLY | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_sys(err, errno, "create %s", path);

    int result = download_to(cli, route, fd, err);
    if (result == 0 && (fsync(fd) < 0 || rename(temporary, path) < 0))
        result = error_sys(err, errno, "write %s", path);
    if (result < 0)
        unlink(temporary);
    return result;
}

int download_export(struct cli *cli, const char *route, struct error *err)
{
    const char *path =
        cli->args.word_count > 1 ? cli->args.words[1] : args_text(&cli->args, "output");

    if (path && strcmp(path, "-") != 0) {
        AUTO_JSON *done =
            json_pack("{s:o, s:o}", "name", json_text(cli->args.words[0]), "file", json_text(path));
        return download_to_file(cli, route, path, err) < 0 ? CLI_FAILED
                                                           : cli_print(cli, done, NULL);
    }
    if (isatty(STDOUT_FILENO) || cli->json) {
        error_set(err, ERROR_INVALID,
                  "name a FILE, or redirect standard output and leave out --json");
        return CLI_BAD_USAGE;
    }
    return download_to(cli, route, STDOUT_FILENO, err);
}
