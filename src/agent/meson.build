sources += files(
  'agent_conn.c',
  'command.c',
  'port.c',
  'risks.c',
  'shell.c',
)
