#include "net/setup.h"

#include "base/io.h"
#include "net/policy.h"
#include "resources/host_stats.h"
#include "store/authorities.h"

#include <fcntl.h>
#include <sys/resource.h>

/* A connection has two descriptors and a thread. Guests may take half of either. */
enum { DEFAULT_CONNECTIONS = 8192, DESCRIPTORS_EACH = 4, THREADS_EACH = 2 };

static int check_ceiling(const struct config_network *settings, struct error *err)
{
    AUTO_JSON *ceiling = config_network_ceiling(settings);
    AUTO(policy_unrefp) struct policy *policy = ceiling ? policy_new(ceiling, err) : NULL;

    return !ceiling || policy ? 0 : error_wrap(err, CONFIG_FILE ": the ceiling under [network]");
}

static uint64_t soft_limit(int resource)
{
    struct rlimit limit = { .rlim_cur = RLIM_INFINITY };

    getrlimit(resource, &limit);
    return limit.rlim_cur;
}

static uint64_t most_threads(void)
{
    g_autoptr(GPtrArray) cgroups = host_stats_find_cgroups();
    uint64_t most = soft_limit(RLIMIT_NPROC);

    for (guint i = 0; i < cgroups->len; i++) {
        g_autofree char *path = g_build_filename(cgroups->pdata[i], "pids.max", NULL);
        char text[32];

        io_read_text(AT_FDCWD, path, text, sizeof(text));

        uint64_t limit = g_ascii_strtoull(text, NULL, 10); /* 0 for "max", or without the file */
        if (limit)
            most = MIN(most, limit);
    }
    return most;
}

static int settle_connections(struct config_network *settings, struct error *err)
{
    uint64_t by_threads = most_threads() / THREADS_EACH;
    uint64_t by_descriptors = soft_limit(RLIMIT_NOFILE) / DESCRIPTORS_EACH;
    uint64_t most = MIN(by_threads, by_descriptors);

    if ((uint64_t)settings->max_connections > most)
        return error_set(err, ERROR_INVALID,
                         CONFIG_FILE ": max_connections under [network] can be at most %lu, "
                                     "unless the daemon's limit on %s is raised",
                         most, by_threads < by_descriptors ? "threads" : "open files");
    if (!settings->max_connections)
        settings->max_connections = (int64_t)MIN(most, DEFAULT_CONNECTIONS);
    return 0;
}

static int load_authority(struct config_network *settings, struct catalog *catalog,
                          struct error *err)
{
    if (authorities_load(catalog, CATALOG_AUTHORITY, "ramet's broker", &settings->authority, err) <
        0)
        return -1;
    settings->authority_text = certificate_public_text(&settings->authority, err);
    return settings->authority_text ? 0 : -1;
}

int network_setup(struct config_network *settings, struct catalog *catalog, struct error *err)
{
    if (check_ceiling(settings, err) < 0 || settle_connections(settings, err) < 0)
        return -1;
    return load_authority(settings, catalog, err) < 0 ? error_wrap(err, "the brokers' authority")
                                                      : 0;
}
