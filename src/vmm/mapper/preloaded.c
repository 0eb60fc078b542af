/* Starts the mapper in a dynamically linked VMM, which preloads it as a library. */
#include "vmm/mapper/mapper.h"
#include "vmm/mapper/serve.h"

#include <pthread.h>
#include <signal.h>

static void *run(void *unused)
{
    pthread_setname_np(pthread_self(), MAPPER_NAME);
    mapper_serve(MAPPER_FD_PRELOADED_LISTENER);
    return unused;
}

/* The thread has all signals blocked, as QEMU expects them on its own threads. */
__attribute__((constructor)) static void start(void)
{
    pthread_t thread;
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, run, NULL) != 0)
        MAPPER_DIE("the thread that maps the guest's memory could not start");
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
