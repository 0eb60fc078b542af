#include "net/names.h"

#include "base/lock.h"

enum { MAX_NAMES = 1024 };

struct known {
    uint32_t address;
    char name[];
};

struct names {
    GMutex lock;
    GQueue known; /* The latest first. */
};

static struct known *known_new(uint32_t address, const char *name)
{
    struct known *known = g_malloc(sizeof(*known) + strlen(name) + 1);

    known->address = address;
    memcpy(known->name, name, strlen(name) + 1);
    return known;
}

struct names *names_new(struct names *other)
{
    struct names *names = g_new0(struct names, 1);

    g_mutex_init(&names->lock);
    if (!other)
        return names;
    LOCKED(&other->lock);
    for (const GList *item = other->known.head; item; item = item->next) {
        const struct known *known = item->data;
        g_queue_push_tail(&names->known, known_new(known->address, known->name));
    }
    return names;
}

void names_free(struct names *names)
{
    g_queue_clear_full(&names->known, g_free);
    g_mutex_clear(&names->lock);
    g_free(names);
}

void names_add(struct names *names, uint32_t address, const char *name)
{
    LOCKED(&names->lock);
    for (GList *item = names->known.head; item; item = item->next) {
        struct known *known = item->data;

        if ((known->address == address && strcmp(known->name, name) == 0) ||
            (!item->next && names->known.length == MAX_NAMES)) {
            g_free(known);
            g_queue_delete_link(&names->known, item);
            break;
        }
    }
    g_queue_push_head(&names->known, known_new(address, name));
}

bool names_any(struct names *names, uint32_t address,
               bool (*matches)(const void *data, const char *name), const void *data)
{
    LOCKED(&names->lock);
    for (const GList *item = names->known.head; item; item = item->next) {
        const struct known *known = item->data;

        if (known->address == address && matches(data, known->name))
            return true;
    }
    return false;
}

void names_find(struct names *names, struct endpoint to, const struct policy *policy,
                char name[POLICY_NAME_BYTES])
{
    LOCKED(&names->lock);
    name[0] = '\0';
    for (const GList *item = names->known.head; item; item = item->next) {
        const struct known *known = item->data;

        if (known->address != to.address)
            continue;

        bool allowed = !policy_denies(policy, to, false, known->name);
        if (allowed || !name[0])
            g_strlcpy(name, known->name, POLICY_NAME_BYTES);
        if (allowed)
            return;
    }
}
