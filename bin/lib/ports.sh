# shellcheck shell=bash

# Prints an unused port. It is below the kernel's range for outgoing connections, one of which
# could otherwise take it before its server has started.
free_port() {
    perl -MIO::Socket::INET -e '
        for (1 .. 1000) {
            my $port = 10000 + int rand 22000;
            IO::Socket::INET->new(Listen => 1, LocalAddr => "127.0.0.1:$port") or next;
            print $port;
            exit;
        }
        die "no free port on 127.0.0.1\n"'
}
