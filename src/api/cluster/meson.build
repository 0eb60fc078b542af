sources += files(
  'dispatch.c',
  'nodes.c',
  'relay.c',
  'scheduling.c',
)
