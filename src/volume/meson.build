sources += files(
  'draft.c',
  'files.c',
  'folders.c',
  'requested.c',
  'tree_cache.c',
  'volumes.c',
)
