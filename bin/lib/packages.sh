# shellcheck shell=bash
# Sourced by the scripts in bin/ and .ci/.

# install_missing PACKAGE=PROBE...
#
# PROBE is a command, or an absolute path or glob, whose presence shows that the
# Debian package is not needed. Without apt, this names what is missing and fails.
install_missing() {
    local pair probe missing=() as_root=()
    for pair in "$@"; do
        probe=${pair#*=}
        command -v "$probe" >/dev/null || compgen -G "/${probe#/}" >/dev/null ||
            missing+=("${pair%%=*}")
    done
    ((${#missing[@]})) || return 0

    if ! command -v apt-get >/dev/null; then
        echo "Install these first (Debian's package names): ${missing[*]}" >&2
        return 1
    fi
    ((EUID == 0)) || as_root=(sudo)
    echo "Installing with apt-get: ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# What the build and bin/private-broker need.
install_broker_and_compiler() {
    local packages=(build-essential=cc procps=ps perl=perl)
    [[ -n ${RABL_RABBITMQ:-} ]] || packages+=(rabbitmq-server=/usr/lib/rabbitmq/bin/rabbitmq-server)
    install_missing "${packages[@]}"
}
