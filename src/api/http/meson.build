sources += files(
  'failure.c',
  'job.c',
  'linger.c',
  'listener.c',
  'piped.c',
  'proxy.c',
  'request.c',
  'spool.c',
)
