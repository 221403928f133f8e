# shellcheck shell=bash disable=SC2154
# Private PostgreSQL servers under $stage, for the demo and the benchmark. Source demo.sh first.
# RABL_POSTGRES names the folder of the server's programs.

declare -A port_of

find_postgres() {
    [[ -n ${RABL_POSTGRES:-} ]] || install_missing 'postgresql=/usr/lib/postgresql/*/bin/initdb'
    local installed=(/usr/lib/postgresql/*/bin)
    PATH=${RABL_POSTGRES:-${installed[-1]}}:$PATH
}

# The server will not run as root.
as_server() {
    if ((EUID == 0)); then
        (cd / && setpriv --reuid=65534 --regid=65534 --clear-groups "$@")
    else
        "$@"
    fi
}

# start_postgres SITE SCHEMA [SETTINGS]: starts a server whose database `shop` has the schema, and
# gives rabl's role the grants that the manual lists.
start_postgres() {
    local site=$1 dir=$stage/$1-postgres
    port_of[$site]=$(free_port)
    mkdir -m 700 "$dir"
    ((EUID != 0)) || { chmod 711 "$stage" && chown 65534 "$dir"; }
    as_server initdb -D "$dir" -U postgres -A trust -E UTF8 --no-locale --no-sync >/dev/null
    printf '%s\n' "port = ${port_of[$site]}" "listen_addresses = '127.0.0.1'" \
        "unix_socket_directories = ''" "${3:-}" >>"$dir/postgresql.conf"
    as_server pg_ctl start --silent -D "$dir" -l "$dir/log"
    createdb -h 127.0.0.1 -p "${port_of[$site]}" -U postgres shop
    sql "$site" "$2"
    sql "$site" "$(sed -n '/^CREATE ROLE/,/^```/p' docs/postgres.md | sed '$d')"
}

stop_postgres() {
    local dir
    for dir in "$stage"/*-postgres; do
        [[ ! -f $dir/postmaster.pid ]] || as_server pg_ctl stop --silent -m immediate -D "$dir"
        rm -rf "$dir"
    done
}

# url_of SITE [ROLE]
url_of() {
    echo "postgres://${2:-postgres}@127.0.0.1:${port_of[$1]}/shop"
}

# sql SITE STATEMENTS
sql() {
    psql -XAtq -v ON_ERROR_STOP=1 "$(url_of "$1")" <<<"$2"
}

# start_postgres_site SITE PEER
start_postgres_site() {
    start_site "$1" "$2" "kind = \"postgres\""$'\n'"url = \"$(url_of "$1" replicator)\""
}
