sources += files(
  'autostart.c',
  'client.c',
  'copy.c',
  'files.c',
  'processes.c',
  'sandboxes.c',
  'snapshots.c',
)
