sources += files(
  'chores.c',
  'daemon.c',
  'endpoints.c',
  'eviction.c',
  'evictor.c',
  'key_watcher.c',
  'reaper.c',
  'routes.c',
  'sampler.c',
  'server.c',
  'ticker.c',
)
