sources += files(
  'catalog.c',
  'chunks.c',
  'collect.c',
  'disks.c',
  'downloads.c',
  'manifest.c',
  'store.c',
)
