sources += files(
  'host_stats.c',
  'reservations.c',
)
