sources += files(
  'client.c',
  'control_plane.c',
  'copy.c',
  'data_plane.c',
)
