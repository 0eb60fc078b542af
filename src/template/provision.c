#include "template/provision.h"

#include "template/steps.h"

#define DOCKER_ENABLED "/etc/systemd/system/multi-user.target.wants/docker.service"
#define NOT_FOUND ": (command )?not found"

static const struct {
    enum provision provision;
    const char *complaint; /* a pattern for what a shell or sudo says without it */
    const char *packages;
} table[] = {
    { PROVISION_TOOLS, "\\s(curl|git|ip|iptables|jq|less|ping|socat|ss|ssh|sudo)" NOT_FOUND,
      " ca-certificates curl git iproute2 iptables iputils-ping jq less openssh-client socat "
      "sudo" },
    { PROVISION_SYSTEMD, "\\ssystemctl" NOT_FOUND, " dbus systemd systemd-sysv" },
};

unsigned provision_lacked(const struct error *failure)
{
    for (size_t i = 0; failure->kind == ERROR_CANNOT_RUN && i < COUNT_OF(table); i++)
        if (g_regex_match_simple(table[i].complaint, failure->message, G_REGEX_RAW, 0))
            return table[i].provision;
    return 0;
}

bool provision_docker_is_stranded(struct build_sandbox *sandbox)
{
    AUTO(command_clear) struct command helper = { 0 };
    struct init_state init;
    struct error ignored; /* a guest that has failed also fails the step */

    return build_sandbox_ask_init(sandbox, &init, &ignored) == 0 && !init.present &&
           build_sandbox_start_helper(sandbox, (const char *[]){ "stat", DOCKER_ENABLED, NULL },
                                      NULL, &helper, &ignored) == 0 &&
           build_sandbox_end_helper(sandbox, &helper, NULL, &ignored) == 0;
}

int provision_install(struct build_sandbox *sandbox, unsigned provisions, struct error *err)
{
    g_autoptr(GString) packages = g_string_new(NULL);

    for (size_t i = 0; i < COUNT_OF(table); i++)
        if (provisions & table[i].provision)
            g_string_append(packages, table[i].packages);
    progress_report(sandbox->progress, "installing what E2B adds to an image:%s", packages->str);

    g_autofree char *text = g_strconcat(
        "export DEBIAN_FRONTEND=noninteractive && apt-get -q update && apt-get -qq -y install "
        "--no-install-recommends --no-remove --no-upgrade -o Dpkg::Options::=--force-confold",
        packages->str, NULL);
    const struct script script = { .text = text, .user = "root", .cwd = "/" };

    if (script_run(sandbox, &script, err) < 0)
        return error_wrap(err, "install what E2B adds to an image");
    return 0;
}
