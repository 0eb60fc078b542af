# For the audit: started before the fork, it draws once for each input line.
$| = 1;
print "perl-rand\t", rand(), "\nend\n" while <STDIN>;
