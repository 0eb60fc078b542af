# The audit starts this before a fork. It draws once for each input line.
$stdout.sync = true
$stdin.each_line { print "ruby-rand\t#{rand}\nend\n" }
