sources += files(
  'boot_cache.c',
  'events.c',
  'export.c',
  'gc.c',
  'image_import.c',
  'import.c',
  'library.c',
  'origin.c',
  'snapshots.c',
)
