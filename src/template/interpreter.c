#include "template/interpreter.h"

#include "artifacts/images.h"
#include "artifacts/kernels.h"
#include "base/text.h"
#include "template/builder.h"

#define IMAGE "code-interpreter-base"
#define PORT 49999
#define PACKAGES                                                                             \
    "python3-ipykernel,python3-jupyter-client,python3-matplotlib,python3-matplotlib-inline," \
    "python3-numpy,python3-pandas,python3-pil,python3-tornado"

/* The server listens once its first Jupyter kernel is warm. The loop restarts a killed server. */
#define START                                                                                 \
    "until /usr/bin/python3 /run/ramet/runtime/interpreter/server.py; [ $? -le 128 ]; do :; " \
    "done; exit 1"
#define READY "ss -tuln | grep :" G_STRINGIFY(PORT)

int interpreter_setup(struct supervisor *supervisor, bool refresh, const struct progress *progress,
                      struct error *err)
{
    AUTO(plan_clear)
    struct plan plan = { .id = text_random_uuid(),
                         .names = json_pack("[s]", INTERPRETER_TEMPLATE),
                         .memory_bytes = (int64_t)GIB,
                         .image = IMAGE,
                         .start = START,
                         .ready = READY };
    const struct debian_variant variant = { .packages = PACKAGES };
    size_t reached;

    if (images_setup_variant(supervisor->artifacts, IMAGE, &variant, refresh, progress, err) < 0 ||
        builder_run(supervisor, &plan, progress, &reached, err) < 0)
        return error_wrap(err, "build " INTERPRETER_TEMPLATE);
    return 0;
}

bool interpreter_serves(const struct spec *spec, int port)
{
    return port == PORT && strcmp(spec->image, IMAGE) == 0;
}
