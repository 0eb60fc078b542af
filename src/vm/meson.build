sources += files(
  'admission.c',
  'boot.c',
  'capture.c',
  'memory_cache.c',
  'mounts.c',
  'requirements.c',
  'site.c',
  'snapshot_io.c',
  'spec.c',
  'throttle.c',
  'vm.c',
)
