sources += files(
  'draft.c',
  'files.c',
  'folders.c',
  'requested.c',
  'volumes.c',
)
