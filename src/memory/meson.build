sources += files(
  'memory.c',
  'memory_layout.c',
)
