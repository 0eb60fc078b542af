# For the audit: started before the fork, it draws once for each input line.
$stdout.sync = true
$stdin.each_line { print "ruby-rand\t#{rand}\nend\n" }
