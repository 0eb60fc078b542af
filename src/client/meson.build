sources += files(
  'autostart.c',
  'client.c',
  'control_plane.c',
  'copy.c',
  'data_plane.c',
  'folder_pack.c',
  'over_curl.c',
  'over_socket.c',
  'volumes.c',
)
