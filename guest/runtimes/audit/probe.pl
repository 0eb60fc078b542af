# The audit starts this before a fork. It draws once for each input line.
$| = 1;
print "perl-rand\t", rand(), "\nend\n" while <STDIN>;
