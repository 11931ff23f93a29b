# shellcheck shell=sh
# What the test scripts share. Source it from the root of the checkout.

# Downloads are kept here, outside the checkout.
export COUNTERFOIL_CACHE="${COUNTERFOIL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/counterfoil}"
mkdir -p "$COUNTERFOIL_CACHE"

# Debian puts some servers where only root looks.
export PATH="$PATH:/usr/sbin"

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

# apt_install PACKAGE...: installs the Debian packages that are missing, and starts none
# of their services. On other systems it says what to install, and fails.
apt_install() (
    if ! command -v apt-get >/dev/null; then
        echo "Install these (the names are Debian's), then run this again: $*" >&2
        exit 1
    fi
    for package; do
        shift
        status=$(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) || true
        [ "$status" = installed ] || set -- "$@" "$package"
    done
    [ $# -gt 0 ] || exit 0
    echo "Installing $*" >&2
    # A package asks this file before it starts a service. One that exists is the administrator's.
    policy=/usr/sbin/policy-rc.d
    if [ ! -e $policy ]; then
        trap 'as_root rm -f $policy' EXIT
        trap 'exit 1' HUP INT TERM
        printf '#!/bin/sh\nexit 101\n' | as_root tee $policy >/dev/null
        as_root chmod 755 $policy
    fi
    as_root apt-get update -qq || echo "Going on with the package lists at hand" >&2
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
)

# need PROGRAM:PACKAGE...: installs the package of each program that is not on PATH.
need() (
    for pair; do
        shift
        command -v "${pair%%:*}" >/dev/null || set -- "$@" "${pair#*:}"
    done
    [ $# -eq 0 ] || apt_install "$@"
)
