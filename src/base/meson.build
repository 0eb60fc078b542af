sources += files(
  'byte_stream.c',
  'deferred.c',
  'digest.c',
  'file.c',
  'filter.c',
  'json.c',
  'log.c',
  'parallel.c',
  'process.c',
  'socket.c',
  'text.c',
  'tool_output.c',
)
