sources += files(
  'agent_conn.c',
  'command.c',
  'facts.c',
  'port.c',
  'risks.c',
  'shell.c',
)
