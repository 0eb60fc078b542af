sources += files(
  'connect.c',
)
