sources += files(
  'failure.c',
  'job.c',
  'listener.c',
  'piped.c',
  'proxy.c',
  'request.c',
  'spool.c',
)
