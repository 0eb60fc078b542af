sources += files(
  'matching.c',
  'memory.c',
  'memory_layout.c',
  'segment.c',
)
