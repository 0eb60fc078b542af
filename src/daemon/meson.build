sources += files(
  'daemon.c',
  'dispatch.c',
  'endpoints.c',
  'evictor.c',
  'routes.c',
  'server.c',
)
