sources += files(
  'deliverer.c',
  'payload.c',
  'post.c',
  'receiver_url.c',
  'webhooks.c',
)
