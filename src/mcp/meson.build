sources += files(
  'invocation.c',
  'jsonrpc.c',
  'mcp_session.c',
  'outline.c',
  'server.c',
  'tools.c',
  'tools_files.c',
  'tools_sandbox.c',
  'workspace/apply.c',
  'workspace/baseline.c',
  'workspace/changes.c',
  'workspace/project.c',
)
