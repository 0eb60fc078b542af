sources += files(
  'failure.c',
  'job.c',
  'key_conns.c',
  'linger.c',
  'listener.c',
  'own_certificate.c',
  'peer_user.c',
  'piped.c',
  'proxy.c',
  'request.c',
  'spool.c',
)
