sources += files(
  'area.c',
  'compare.c',
  'hunks.c',
  'side.c',
)
