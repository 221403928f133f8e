# shellcheck shell=bash
# The stage for a demo: two brokers and two sites, london and paris, in a folder that goes on exit.
# RABL_TEST_BINARIES names a folder with a rabld and a rablctl to use instead of building them.

source bin/lib/packages.sh
source bin/lib/ports.sh

declare -A broker_of admin_of
daemons=()

say() {
    printf '\n\033[1m== %s\033[0m\n' "$*" | if [[ -t 1 ]]; then cat; else sed 's/\x1b\[[01]m//g'; fi
}

# Builds rabl and starts the brokers. The demo's files go in $stage.
set_stage() {
    install_broker_and_compiler
    install_missing curl=curl
    if [[ -z ${RABL_TEST_BINARIES:-} ]]; then
        say "Building (some minutes, the first time)"
        cargo build --release --locked --bins
    fi
    binaries=$(cd "${RABL_TEST_BINARIES:-${CARGO_TARGET_DIR:-target}/release}" && pwd)
    PATH=$binaries:$PATH

    stage=$(mktemp -d -t rabl-demo.XXXXXX)
    trap clear_stage EXIT
    say "Starting a private RabbitMQ node for each site"
    local site starting=()
    for site in london paris; do
        bin/private-broker start "$stage/$site-broker" >"$stage/$site-broker.url" &
        starting+=($!)
    done
    wait "${starting[0]}"
    wait "${starting[1]}"
    for site in london paris; do
        broker_of[$site]=$(<"$stage/$site-broker.url")
        echo "$site: ${broker_of[$site]}"
    done
}

clear_stage() {
    local broker
    say "Cleaning up"
    ((${#daemons[@]} == 0)) || kill "${daemons[@]}" 2>/dev/null || true
    wait
    for broker in "$stage"/*-broker/; do
        bin/private-broker stop "$broker" || true
    done
    rm -rf "$stage"
}

# start_site SITE PEER STORE_SETTINGS
start_site() {
    local site=$1 peer=$2 store=$3
    admin_of[$site]=127.0.0.1:$(free_port)
    cat >"$stage/$site.toml" <<END
cluster_name = "$site"
data_dir = "$site"
brokers = ["${broker_of[$site]}"]

[store]
$store

[admin]
listen = "${admin_of[$site]}"

[peers.$peer]
brokers = ["${broker_of[$peer]}"]
END
    rabld --config "$stage/$site.toml" &>"$stage/$site.log" &
    daemons+=($!)
    until rablctl --config "$stage/$site.toml" hooks &>/dev/null; do
        if ! kill -0 "${daemons[-1]}" 2>/dev/null; then
            cat "$stage/$site.log" >&2
            echo "The daemon of $site did not start." >&2
            return 1
        fi
        sleep 0.1
    done
}

# at SITE ARGUMENT...: shows a rablctl command, and runs it.
at() {
    echo "$1\$ rablctl ${*:2}" >&2
    rablctl --config "$stage/$1.toml" "${@:2}"
}

# Prints the commands on its input as ones to try, and holds the stage until Ctrl-C.
keep_up() {
    say "Both sites stay up until Ctrl-C. In another terminal, try:"
    printf 'export PATH=%q:%s; cd %q\n' "$binaries" "\$PATH" "$stage"
    cat
    wait "${daemons[@]}"
}
