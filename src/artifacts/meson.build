sources += files(
  'artifacts.c',
  'boot_cache.c',
  'build_ids.c',
  'events.c',
  'gc.c',
  'image_import.c',
  'images.c',
  'kernels.c',
  'origin.c',
  'snapshot_image.c',
  'snapshots.c',
  'transfer.c',
)
