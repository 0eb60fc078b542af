sources += files(
  'audit.c',
  'doctor.c',
  'probes.c',
)
