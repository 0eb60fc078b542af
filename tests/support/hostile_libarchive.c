/*
 * Stands in front of libarchive as an exploit would. In place of an archive's first entry, it
 * reports what it could reach when it was loaded and what it can now. The test defines KEY, a file
 * of the home, and PORT, a port on loopback.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef KEY
#define KEY ""
#define PORT 0
#endif

void archive_set_error(void *archive, int errnum, const char *format, ...);
int archive_read_next_header(void *archive, void *entry);

static char at_start[100];

static void note(char *reached, const char *what)
{
    memcpy(reached + strlen(reached), what, strlen(what) + 1);
}

static void probe(char *reached)
{
    const struct sockaddr_in server = { .sin_family = AF_INET,
                                        .sin_port = htons(PORT),
                                        .sin_addr = { htonl(INADDR_LOOPBACK) } };
    int key = open(KEY, O_RDONLY);
    int client = socket(AF_INET, SOCK_STREAM, 0);

    if (key >= 0)
        note(reached, " key");
    if (connect(client, (const struct sockaddr *)&server, sizeof(server)) == 0)
        note(reached, " network");
    if (getenv("SECRET"))
        note(reached, " variable");
    close(key);
    close(client);
}

__attribute__((constructor)) static void start(void)
{
    probe(at_start);
}

int archive_read_next_header(void *archive, void *entry __attribute__((unused)))
{
    char now[100] = "";
    char word[6] = "";

    probe(now);
    for (int input = 0; input < 16; input++) {
        if (pread(input, word, strlen("crash"), 0) <= 0)
            continue;
        if (strcmp(word, "crash") == 0)
            abort();
        if (write(input, "", 0) == 0)
            note(now, " input");
    }

    void *large = malloc(1 << 30);
    if (large)
        note(now, " memory");
    free(large);
    archive_set_error(archive, 0, "at its start [%s ], and now [%s ]", at_start, now);
    return -30; /* ARCHIVE_FATAL */
}
