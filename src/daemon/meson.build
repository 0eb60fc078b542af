sources += files(
  'daemon.c',
  'endpoints.c',
  'evictor.c',
  'reaper.c',
  'routes.c',
  'server.c',
)
