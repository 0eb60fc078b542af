sources += files(
  'commands.c',
  'history.c',
  'journal.c',
  'query.c',
  'retention.c',
  'secrets.c',
  'segments.c',
  'tables.c',
)
