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

void archive_set_error(void *archive, int errnum, const char *format, ...);

static char at_start[100];

static void probe(char *reached)
{
    const struct sockaddr_in server = { AF_INET, htons(PORT), { htonl(INADDR_LOOPBACK) } };
    int key = open(KEY, O_RDONLY);
    int client = socket(AF_INET, SOCK_STREAM, 0);

    if (key >= 0)
        strcat(reached, " key");
    if (connect(client, (const struct sockaddr *)&server, sizeof(server)) == 0)
        strcat(reached, " network");
    if (getenv("SECRET"))
        strcat(reached, " variable");
    close(key);
    close(client);
}

__attribute__((constructor)) static void start(void)
{
    probe(at_start);
}

int archive_read_next_header(void *archive, void *entry)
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
            strcat(now, " input");
    }
    if (malloc(1 << 30))
        strcat(now, " memory");
    archive_set_error(archive, 0, "at its start [%s ], and now [%s ]", at_start, now);
    return -30; /* ARCHIVE_FATAL */
}
