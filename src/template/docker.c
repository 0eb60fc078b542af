#include "template/docker.h"

#include "artifacts/images.h"
#include "base/text.h"
#include "template/builder.h"

/* Debian 12 has neither buildx nor version 2 of compose, and its BuildKit lacks heredocs. */
static const struct debian_variant variant = {
    .packages = "dbus,docker-buildx,docker-cli,docker-compose,docker.io,kmod,systemd,systemd-sysv",
    .release = "trixie",
};

int docker_setup_image(struct artifacts *artifacts, bool refresh, const struct progress *progress,
                       struct error *err)
{
    AUTO_JSON *image = refresh ? NULL : images_find(artifacts, DOCKER_IMAGE, err);

    if (!image)
        progress_report(progress, "installing the image " DOCKER_IMAGE
                                  ", which takes about 200 MB of Debian 13's packages");
    return images_setup_variant(artifacts, DOCKER_IMAGE, &variant, refresh, progress, err);
}

int docker_setup(struct supervisor *supervisor, bool refresh, const struct progress *progress,
                 struct error *err)
{
    AUTO(plan_clear)
    struct plan plan = { .id = text_random_uuid(),
                         .names = json_pack("[s]", DOCKER_TEMPLATE),
                         .memory_bytes = (int64_t)(2 * GIB),
                         .free_bytes = (int64_t)(22 * GIB),
                         .image = DOCKER_IMAGE,
                         .ready = "docker info" };
    size_t reached;

    if (docker_setup_image(supervisor->artifacts, refresh, progress, err) < 0 ||
        builder_run(supervisor, &plan, progress, &reached, err) < 0)
        return error_wrap(err, "build " DOCKER_TEMPLATE);
    return 0;
}
